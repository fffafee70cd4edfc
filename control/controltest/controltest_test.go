package controltest

import (
	"fmt"
	"strings"
	"testing"

	"go.uber.org/zap"

	"gsiw/internal/ctlproto"
	"gsiw/internal/daemon"
	"gsiw/internal/spec"
)

// startDaemon does for this test what `gsiwd run` does for its command.
func startDaemon(t *testing.T) {
	t.Helper()
	devices, err := spec.ParseAll(nil)
	if err != nil {
		t.Fatal(err)
	}
	d, err := daemon.New(daemon.Options{Devices: devices, Log: zap.NewNop()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = d.Close() })
	socket, err := d.Listen("")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = socket.Close() })
	t.Setenv(ctlproto.SocketVariable, socket.Path)
}

func TestARuleLastsAsLongAsItsTest(t *testing.T) {
	startDaemon(t)
	t.Run("inner", func(t *testing.T) {
		Inject(t, "remove")
		if d := Status(t).Devices[0]; d.Up || d.State != "removed" {
			t.Errorf("the device is %s", d.State)
		}
	})
	if s := Status(t); !s.Devices[0].Up || len(s.Rules) != 0 {
		t.Errorf("afterwards the device is %s, and the rules are %v", s.Devices[0].State, s.Rules)
	}
}

// lenient is a test that notes its errors instead of failing.
type lenient struct {
	testing.TB
	errors string
}

func (l *lenient) Errorf(format string, args ...any) { l.errors += fmt.Sprintf(format, args...) }

func TestARuleThatNeverFiresFailsItsTest(t *testing.T) {
	startDaemon(t)
	inner := new(lenient)
	t.Run("inner", func(t *testing.T) {
		inner.TB = t
		Inject(inner, "drop")
	})
	if !strings.Contains(inner.errors, `"drop" never fired`) {
		t.Errorf("the test was told %q", inner.errors)
	}
}
