// Package vm gives tests and benchmarks a Linux guest with the kernel's own
// Soft-RoCE and SoftiWARP devices, on the network of a sandbox.
//
//	s := harness.New(t)
//	guest := vm.Boot(t, s)
//	s.Exec(guest.Command("ibv_devinfo")...).OK().Contains("rxe0", "siw0")
//
// The guest is that of the script refvm, whose environment variables apply. It
// sees this machine's files read-only, and may write to those of any sandbox.
package vm

import (
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"gsiw/tests/internal/harness"
)

// The two ends of the Ethernet between the sandbox and the guest.
const (
	HostInterface  = "tap0"
	HostAddr       = "192.0.2.1"
	HostAddr6      = "2001:db8::1"
	GuestInterface = "eth0"
	GuestAddr      = "192.0.2.2"
	GuestAddr6     = "2001:db8::2"
)

const (
	relayAddr = GuestAddr + ":22"
	lifetime  = 2 * time.Hour
)

//go:embed refvm
var refvm string

// A Guest is a running virtual machine. It starts with rxe0 and siw0.
type Guest struct{ relay string }

// Boot starts a guest that lasts as long as the test, which must be that of s.
// If the test fails, the guest's kernel log is printed.
func Boot(t testing.TB, s *harness.Sandbox) *Guest {
	t.Helper()
	g := &Guest{relay: s.Path("relay")}
	build := exec.Command("go", "build", "-buildvcs=false", "-o", g.relay, "gsiw/tests/interop/vm/relay")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if text, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", build, err, text)
	}
	s.Admin("ip", "tuntap", "add", HostInterface, "mode", "tap", "user", strconv.Itoa(os.Geteuid()))
	s.Admin("ip", "address", "add", HostAddr+"/24", "dev", HostInterface)
	s.Admin("ip", "address", "add", HostAddr6+"/64", "dev", HostInterface, "nodad")
	s.Admin("ip", "link", "set", HostInterface, "up")

	ended := g.start(t, s)
	s.Await("the guest to boot", func() bool {
		select {
		case <-ended:
			t.Fatal("the guest did not boot")
		default:
		}
		return strings.Contains(s.ReadFile("refvm.log"), "ready\n")
	})
	s.Exec(g.Command("ip", "address", "add", GuestAddr6+"/64", "dev", GuestInterface)...).OK()
	return g
}

// start runs refvm as ourselves, since it keeps its kernel in our home directory.
func (g *Guest) start(t testing.TB, s *harness.Sandbox) (ended chan struct{}) {
	t.Helper()
	log, err := os.Create(s.Path("refvm.log"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = log.Close() }()
	built := filepath.Dir(harness.Gsiwd(t))
	cmd := exec.Command(s.WriteFile("refvm", refvm), "--tap", HostInterface, "--addr", GuestAddr+"/24",
		"--share", built, "--timeout", strconv.Itoa(int(lifetime.Seconds())), "--", g.relay, "serve", relayAddr)
	cmd.Env = append(os.Environ(), "REFVM_CONSOLE="+s.WriteFile("console.log", ""))
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}

	// The sandbox's network leads nowhere, so the kernel is fetched from outside it.
	if text, err := exec.Command(cmd.Path, "--prepare").CombinedOutput(); err != nil {
		t.Fatalf("refvm --prepare: %v\n%s", err, text)
	}
	s.Do(cmd.Start)
	ended = make(chan struct{})
	go func() {
		_ = cmd.Wait() // it only ever ends by our signal, or with a message in the log
		close(ended)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // it may have ended by now
		<-ended
		if t.Failed() {
			t.Logf("refvm:\n%s\nthe guest's console:\n%s", s.ReadFile("refvm.log"), s.ReadFile("console.log"))
		}
	})
	return ended
}

// Command returns a command for the sandbox that runs argv in the guest, as
// root, and has its output and status. Killing the one kills the other.
func (g *Guest) Command(argv ...string) []string {
	return append([]string{g.relay, "run", relayAddr}, argv...)
}

// Use leaves the guest with one new device, "rxe0" or "siw0" for the driver
// "rxe" or "siw". With both on one interface rdma_cm would always pick rxe0.
func (g *Guest) Use(s *harness.Sandbox, driver string) {
	const script = `for d in $(ls /sys/class/infiniband); do rdma link delete "$d"; done; rdma link add "$1"0 type "$1" netdev "$2"`
	s.Exec(g.Command("sh", "-ec", script, "sh", driver, GuestInterface)...).OK()
}
