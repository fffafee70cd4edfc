//go:build full

package explain

import (
	"bufio"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"testing"
	"time"
)

// browser is one tab of a headless Chromium, driven over the DevTools pipe.
type browser struct {
	t       *testing.T
	in      *bufio.Reader
	out     *os.File
	lastID  int
	session string
}

type object = map[string]any

func newBrowser(t *testing.T) *browser {
	t.Helper()
	commands, out, err1 := os.Pipe()
	in, answers, err2 := os.Pipe()
	// Not t.TempDir, which fails the test if a child of the browser is slow to let go.
	profile, err3 := os.MkdirTemp("", "gsiwd-chromium")
	cmd := exec.Command("chromium", "--headless", "--remote-debugging-pipe", "--user-data-dir="+profile, "--window-size=1360,860",
		"--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // without which root cannot start it
	}
	cmd.ExtraFiles = []*os.File{commands, answers}
	if err := errors.Join(err1, err2, err3, cmd.Start(), commands.Close(), answers.Close(), in.SetDeadline(time.Now().Add(10*time.Minute))); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = out.Close() // at which it quits
		defer time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
		_, _, _ = cmd.Wait(), in.Close(), os.RemoveAll(profile)
	})
	b := &browser{t: t, in: bufio.NewReader(in), out: out}
	target := b.call("Target.createTarget", object{"url": "about:blank"})
	b.session = b.call("Target.attachToTarget", object{"targetId": target["targetId"], "flatten": true})["sessionId"].(string)
	for _, domain := range []string{"Page", "Runtime", "Log"} {
		b.call(domain+".enable", object{})
	}
	return b
}

type message struct {
	ID        int    `json:"id"`
	SessionID string `json:"sessionId,omitempty"`
	Method    string `json:"method"`
	Params    object `json:"params"`
	Result    object `json:"result,omitempty"`
	Error     object `json:"error,omitempty"`
}

func (b *browser) send(method string, params object) {
	b.t.Helper()
	b.lastID++
	text, _ := json.Marshal(message{ID: b.lastID, SessionID: b.session, Method: method, Params: params})
	if _, err := b.out.Write(append(text, 0)); err != nil {
		b.t.Fatal(err)
	}
}

// receive fails the test on any exception, dialog, or complaint about the page.
func (b *browser) receive() (m message) {
	b.t.Helper()
	text, err := b.in.ReadBytes(0)
	if err == nil {
		err = json.Unmarshal(text[:len(text)-1], &m)
	}
	if err != nil {
		b.t.Fatal(err)
	}
	if m.Error != nil || m.Result["exceptionDetails"] != nil ||
		m.Method == "Runtime.exceptionThrown" || m.Method == "Log.entryAdded" || m.Method == "Page.javascriptDialogOpening" {
		b.t.Fatalf("%s", text)
	}
	return m
}

func (b *browser) call(method string, params object) object {
	b.t.Helper()
	for b.send(method, params); ; {
		if m := b.receive(); m.ID == b.lastID {
			return m.Result
		}
	}
}

func (b *browser) open(path string) {
	b.t.Helper()
	b.call("Page.navigate", object{"url": "file://" + path})
	b.eval(`new Promise(done => document.readyState === "complete" ? done() : addEventListener("load", () => done()))`)
}

// eval returns the value of a JavaScript expression, as JSON unless it is a string.
func (b *browser) eval(expression string) string {
	b.t.Helper()
	value := b.call("Runtime.evaluate", object{"expression": expression, "returnByValue": true, "awaitPromise": true})["result"].(object)["value"]
	if s, ok := value.(string); ok {
		return s
	}
	text, _ := json.Marshal(value)
	return string(text)
}

func (b *browser) press(keys ...string) {
	b.t.Helper()
	for _, key := range keys {
		event := object{"type": "keyDown", "key": key}
		if len(key) == 1 {
			event["text"] = key
		}
		b.call("Input.dispatchKeyEvent", event)
		b.call("Input.dispatchKeyEvent", object{"type": "keyUp", "key": key})
	}
}
