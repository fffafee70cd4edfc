//go:build interop

// Package interop tests gsiwd against a Linux kernel in a virtual machine:
// across a network from its rxe and siw, and inside it.
package interop

import (
	"os"
	"testing"

	"gsiw/tests/internal/harness"
	"gsiw/tests/interop/vm"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// A rig is a sandbox with the guest on its network.
type rig struct {
	*harness.Sandbox
	t     *testing.T
	guest *vm.Guest
}

// run runs a subtest on the same guest.
func (r rig) run(name string, test func(rig)) {
	r.t.Run(name, func(t *testing.T) { test(rig{r.Sub(t), t, r.guest}) })
}

// inGuest runs a command in the guest, as root, to its end.
func (r rig) inGuest(argv ...string) harness.Result {
	r.t.Helper()
	return r.Exec(r.guest.Command(argv...)...)
}

func (r rig) peerProgram() string {
	r.t.Helper()
	return harness.C(r.t, "peer", "c/meet.c", "-lrdmacm")
}

// One test holds all the others, so that the guest boots once.
func TestLinux(t *testing.T) {
	s := harness.New(t)
	r := rig{s, t, vm.Boot(t, s)}
	t.Log("guest kernel:", r.inGuest("uname", "-r").OK().Stdout)

	r.run("inside", testInside)
	r.run("rxe", testRoCE)
	r.run("siw", testIWARP)
}
