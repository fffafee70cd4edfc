// Package ctlproto is the protocol of the control socket, for both of its
// ends: one line of JSON asks, and one answers. See docs/control.md.
package ctlproto

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// SocketVariable names the socket in the environment of a command under `gsiwd run`.
const SocketVariable = "GSIWD_SOCKET"

// Op is what a request asks for.
type Op string

// The requests.
const (
	Inject Op = "inject"
	Clear  Op = "clear"
	Status Op = "status"
	Attach Op = "attach" // after the reply, the connection carries system calls
)

// Request is one line from a client.
type Request struct {
	Op    Op       `json:"op"`
	Rules []string `json:"rules,omitempty"`
	IDs   []uint64 `json:"ids,omitempty"`
}

// Reply is the answer to a Request.
type Reply struct {
	OK     bool            `json:"ok"`
	Error  string          `json:"error,omitempty"`
	IDs    []uint64        `json:"ids,omitempty"`
	Status json.RawMessage `json:"status,omitempty"`
}

// ParseRequest reads one line. An unknown field is an error: a misspelt "ids"
// would otherwise clear every rule.
func ParseRequest(line []byte) (Request, error) {
	var r Request
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(line, []byte("\ufeff"))))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&r); err != nil {
		return r, fmt.Errorf(`a request is one line of JSON, such as {"op":"status"}: %w`, err)
	}
	if _, err := decoder.Token(); err != io.EOF {
		return r, errors.New("a line holds one request")
	}
	switch {
	case r.Op != Inject && r.Op != Clear && r.Op != Status && r.Op != Attach:
		return r, fmt.Errorf("unknown op %q; choose from inject, clear, status", r.Op)
	case r.Op == Inject && len(r.Rules) == 0:
		return r, errors.New(`inject needs "rules"`)
	case r.Op != Inject && r.Rules != nil:
		return r, fmt.Errorf(`%s takes no "rules"`, r.Op)
	case r.Op != Clear && r.IDs != nil:
		return r, fmt.Errorf(`%s takes no "ids"`, r.Op)
	}
	return r, nil
}

// Dial connects to a daemon's socket.
func Dial(ctx context.Context, path string) (*net.UnixConn, error) {
	var conn net.Conn
	err := withAddress(path, func(address string) (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", address)
		return err
	})
	switch {
	case errors.Is(err, os.ErrPermission):
		return nil, fmt.Errorf("%s admits only the user who started the daemon: %w", path, cause(err))
	case err != nil:
		return nil, fmt.Errorf("no daemon at %s: %w", path, cause(err))
	}
	return conn.(*net.UnixConn), nil
}

// Call sends a request and waits for the reply. A refusal is an error.
func Call(conn net.Conn, request Request) (Reply, error) {
	// A daemon that turns us away says why before it hangs up, so read in any case.
	sendErr := json.NewEncoder(conn).Encode(request)
	var from io.Reader = conn
	if request.Op == Attach {
		from = byteReader{conn}
	}
	var reply Reply
	if err := json.NewDecoder(from).Decode(&reply); err != nil {
		return reply, fmt.Errorf("the daemon did not answer: %w", errors.Join(sendErr, err))
	}
	if !reply.OK {
		return reply, errors.New(reply.Error)
	}
	if request.Op == Attach {
		_, err := io.ReadFull(from, make([]byte, len("\n")))
		return reply, err
	}
	return reply, nil
}

// byteReader keeps a decoder from reading ahead into the protocol that follows.
type byteReader struct{ io.Reader }

func (r byteReader) Read(p []byte) (int, error) { return r.Reader.Read(p[:min(len(p), 1)]) }

// withAddress calls use with a name for path that fits in a sockaddr_un, which
// the workspace of a CI job may not.
func withAddress(path string, use func(address string) error) error {
	if strings.HasPrefix(path, "@") {
		path = "./" + path // a file, where Go would see an abstract address
	}
	if len(path) < len(unix.RawSockaddrUnix{}.Path) {
		return use(path)
	}
	dir, err := os.OpenFile(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}

// cause strips the wrappers that would repeat the socket's path.
func cause(err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return errno
	}
	return err
}
