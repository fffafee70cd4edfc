//go:build interop

package interop

import (
	"strings"

	"gsiw/tests/internal/harness"
	"gsiw/tests/interop/vm"
)

// These tests run gsiwd itself in the guest, which has two things that a build
// machine may lack: Yama, and RDMA devices of the kernel's own.

// asUser returns a command that runs argv in the guest without privilege.
func (r rig) asUser(argv ...string) []string {
	return r.guest.Command(append(strings.Fields("setpriv --reuid 65534 --regid 65534 --clear-groups"), argv...)...)
}

// runInside runs a script under `gsiwd run FLAGS` in the guest. It must succeed.
func (r rig) runInside(flags, script string) harness.Result {
	r.t.Helper()
	argv := append([]string{harness.Gsiwd(r.t), "run"}, strings.Fields(flags)...)
	return r.Exec(r.asUser(append(argv, "--", "bash", "-o", "pipefail", "-ec", script)...)...).OK()
}

// transfer moves checked data between two processes of one run. The launcher,
// if any, is a command that starts the server.
func (r rig) transfer(flags, launcher string) {
	r.t.Helper()
	peer, place := r.peerProgram()+" write ", " "+vm.GuestAddr+" "+newPort()
	server, client := peer+"server"+place, peer+"client"+place
	r.runInside(flags, launcher+" "+server+" | { read -r; "+client+"; cat; }").Contains("ok\nok\n")
}

// serveInside starts a daemon in the guest, and returns the flag that attaches to it.
func (r rig) serveInside(spec string) (flag string) {
	r.t.Helper()
	socket := "/tmp/gsiwd-" + newPort() + ".sock"
	r.Start(r.asUser(harness.Gsiwd(r.t), "serve", "--device", spec, "--socket", socket)...).AwaitOutput("ready")
	return "--attach " + socket
}

func testInside(r rig) {
	r.inGuest("sh", "-c", "echo 1 >/proc/sys/kernel/yama/ptrace_scope").OK()
	r.run("yama", testYama)
	r.run("real-devices", testRealDevices)
}

func testYama(r rig) {
	// Without this the rest would also pass on a kernel that restricts nothing.
	r.Exec(r.asUser("sh", "-c", "head -c 0 /proc/$$/mem; true")...).Contains("Permission denied")

	r.run("doctor", func(r rig) { r.Exec(r.asUser(harness.Gsiwd(r.t), "doctor")...).OK() })
	for _, profile := range []string{"rxe", "siw"} {
		r.run("run-"+profile, func(r rig) { r.transfer("--device "+profile, "") })
		r.run("attach-"+profile, func(r rig) { r.transfer(r.serveInside(profile), "") })
	}
	// Yama lets us reach descendants only, and an orphan must remain one.
	const orphan = "setsid --fork"
	r.run("run-orphan", func(r rig) { r.transfer("", orphan) })
	r.run("attach-orphan", func(r rig) { r.transfer(r.serveInside("rxe"), orphan) })
}

func testRealDevices(r rig) {
	const list = "ibv_devices; rdma dev; rdma link; rdma resource; grep . /sys/class/infiniband_verbs/*/ibdev; " +
		"ls /sys/class/infiniband /dev/infiniband"
	theirs := []string{"rxe0", "siw0", "uverbs1", "umad0"}
	r.Exec(r.asUser("sh", "-ec", list)...).OK().Contains(theirs...)

	r.run("hidden-from-run", func(r rig) { r.runInside("--device rxe,name=ours", list).Contains("ours").Lacks(theirs...) })
	r.run("hidden-from-attach", func(r rig) { r.runInside(r.serveInside("rxe,name=ours"), list).Contains("ours").Lacks(theirs...) })
	r.run("hidden-by-name", func(r rig) {
		r.runInside("", "for f in /dev/infiniband/{uverbs1,umad0} /sys/class/infiniband/siw0; do test ! -e $f; done")
	})
	r.run("port-taken", func(r rig) {
		r.Exec(r.asUser(harness.Gsiwd(r.t), "run", "--device", "rxe,listen="+vm.GuestAddr, "--", "true")...).
			Exits(125).Contains(vm.GuestAddr+":4791", "address already in use")
	})
	// Ours has the name, the address and the device node of the kernel's rxe0.
	r.run("namesake", func(r rig) {
		const counter = "/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts"
		r.transfer("--device rxe", "")
		r.inGuest("cat", counter).OK().Matches(`^0$`)
	})
}
