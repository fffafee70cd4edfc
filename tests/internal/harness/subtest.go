package harness

import (
	"os"
	"slices"
	"testing"
)

// Sub returns a sandbox for a subtest, with a directory of its own on the
// network of s. It is for sharing something costly, such as a virtual machine.
func (s *Sandbox) Sub(t testing.TB) *Sandbox {
	t.Helper()
	dir, err := os.MkdirTemp(s.Dir, "")
	sub := &Sandbox{Dir: dir, Env: slices.Clone(s.Env), Timeout: s.Timeout, t: t, calls: s.calls}
	sub.check(err)
	sub.own(dir)
	return sub
}
