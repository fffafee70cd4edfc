package ctlproto

import (
	"bufio"
	"encoding/json"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// echo answers with the ids that it is given, and greets whoever attaches.
type echo struct{}

func (echo) Handle(r Request) (Reply, error) { return Reply{IDs: r.IDs}, nil }
func (echo) Attach(conn *net.UnixConn)       { _, _ = io.WriteString(conn, "hello") }

func listen(t *testing.T, path string) *Server {
	t.Helper()
	s, err := Listen(path, echo{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func dial(t *testing.T, path string) *net.UnixConn {
	t.Helper()
	conn, err := Dial(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

var exchanges = [][2]string{
	{`{"op":"clear","ids":[3]}`, `{"ok":true,"ids":[3]}`},
	{"\r\n\ufeff{\"op\":\"clear\"}\r", `{"ok":true}`},
	{`status`, "one line of JSON"},
	{`{"op":"clear","id":3}`, `unknown field \"id\"`},
	{`{"op":"clear","rules":["drop"]}`, `clear takes no \"rules\"`},
	{`{"op":"inject"}`, `inject needs \"rules\"`},
	{`{"op":"stat"}`, "choose from inject, clear, status"},
	{`{"op":"status"} {"op":"status"}`, "one request"},
}

func TestEachLineGetsOneAnswer(t *testing.T) {
	s := listen(t, filepath.Join(t.TempDir(), "s"))
	conn := dial(t, s.path)
	replies := bufio.NewReader(conn)
	for _, e := range append(exchanges, [2]string{strings.Repeat("x", maxRequest), "at most 262144 bytes"}) {
		_, _ = io.WriteString(conn, e[0]+"\n") // the last one is cut off
		if got, err := replies.ReadString('\n'); err != nil || !strings.Contains(got, e[1]) {
			t.Errorf("%.40q gets %q, %v; want %q", e[0], got, err, e[1])
		}
	}
}

func TestAttachHandsOverTheConnection(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("too-long-for-a-sockaddr", 6))
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	conn := dial(t, listen(t, filepath.Join(dir, "s")).path)
	if _, err := Call(conn, Request{Op: Attach}); err != nil {
		t.Fatal(err)
	}
	if rest, err := io.ReadAll(conn); string(rest) != "hello" {
		t.Errorf("then came %q, %v", rest, err)
	}
}

func TestOnlyTheOwnerIsAdmitted(t *testing.T) {
	s := listen(t, filepath.Join(t.TempDir(), "s"))
	if info, err := os.Stat(s.path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is %v, %v", info, err)
	}
	s.mu.Lock()
	s.owner++
	s.mu.Unlock()
	if _, err := Call(dial(t, s.path), Request{Op: Status}); err == nil || !strings.Contains(err.Error(), "admits only user") {
		t.Errorf("another user got %v", err)
	}
}

func TestListenReplacesOnlyADeadSocket(t *testing.T) {
	dir := t.TempDir()
	live, file := listen(t, filepath.Join(dir, "live")), filepath.Join(dir, "file")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{live.path: "another daemon", file: "not a socket", dir + "/no/s": "no such file"} {
		if _, err := Listen(path, echo{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
	if err := live.listener.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := Call(dial(t, listen(t, live.path).path), Request{Op: Status}); err != nil {
		t.Error(err)
	}
}

func FuzzParseRequest(f *testing.F) {
	for _, e := range exchanges {
		f.Add([]byte(e[0]))
	}
	f.Add([]byte(`{"op":"inject","rules":["reset"]}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		r, err := ParseRequest(line)
		if err != nil {
			return
		}
		sent, _ := json.Marshal(r)
		again, err := ParseRequest(sent)
		if err != nil || again.Op != r.Op || !slices.Equal(again.Rules, r.Rules) || !slices.Equal(again.IDs, r.IDs) {
			t.Fatalf("%q is sent as %s, which reads as %+v, %v", line, sent, again, err)
		}
	})
}
