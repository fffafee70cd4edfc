package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// nobody is the user and group that programs run as when the tests start as root.
const nobody = 65534

var adminCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_RAW}

// A Sandbox is one machine, as far as a test can tell. Its network has lo, and
// the interface [MainInterface], which leads nowhere.
//
// Where the system allows no namespaces, tests take turns on the real network.
type Sandbox struct {
	// Dir is the working, home and temporary directory of every program.
	Dir string
	// Env is the environment of programs started from now on.
	Env []string
	// Timeout bounds each wait.
	Timeout time.Duration

	t       testing.TB
	calls   chan func() // run on the thread that is inside the namespaces
	network string      // the namespace's identity, or "" without one
	serial  atomic.Int32
}

// New returns a sandbox that lasts as long as the test.
func New(t testing.TB) *Sandbox {
	t.Helper()
	Gsiwd(t)
	dir, err := os.MkdirTemp(binDir, "")
	if err != nil {
		t.Fatal(err)
	}
	s := &Sandbox{
		Dir:     dir,
		Env:     []string{"PATH=" + searchPath(), "HOME=" + dir, "TMPDIR=" + dir, "LC_ALL=C"},
		Timeout: 2 * time.Minute,
		t:       t,
		calls:   make(chan func()),
	}
	s.Env = append(s.Env, checkedEnv()...)
	if core := RDMACore(); core != "" {
		s.Env = append(s.Env, "LD_LIBRARY_PATH="+filepath.Join(core, "lib"))
	}
	go func() {
		runtime.LockOSThread() // never unlocked, so that the thread ends with the sandbox
		for call := range s.calls {
			call()
		}
	}()
	t.Cleanup(func() {
		s.killStragglers()
		close(s.calls)
		s.check(os.RemoveAll(dir))
	})
	s.own(dir)
	s.isolate()
	return s
}

// Do calls f inside the sandbox's network, where it may open sockets and
// configure interfaces. An error fails the test.
func (s *Sandbox) Do(f func() error) {
	s.t.Helper()
	done := make(chan error)
	s.calls <- func() { done <- f() }
	s.check(<-done)
}

func (s *Sandbox) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// own gives a file to the user that programs run as.
func (s *Sandbox) own(path string) {
	s.t.Helper()
	if os.Geteuid() == 0 {
		s.check(os.Chown(path, nobody, nobody))
	}
}

// Path returns the path of a file in the sandbox's directory.
func (s *Sandbox) Path(name string) string { return filepath.Join(s.Dir, name) }

// WriteFile makes an executable file in the sandbox's directory, and returns its path.
func (s *Sandbox) WriteFile(name, content string) string {
	s.t.Helper()
	// A child forked while the file is open would make it fail to execute, with ETXTBSY.
	syscall.ForkLock.RLock()
	err := os.WriteFile(s.Path(name), []byte(content), 0o755)
	syscall.ForkLock.RUnlock()
	s.check(err)
	s.own(s.Path(name))
	return s.Path(name)
}

// ReadFile returns the content of a file in the sandbox's directory.
func (s *Sandbox) ReadFile(name string) string {
	s.t.Helper()
	content, err := os.ReadFile(s.Path(name))
	s.check(err)
	return string(content)
}

// SmallDisk returns a directory that has room for one page.
func (s *Sandbox) SmallDisk() string {
	s.t.Helper()
	s.NeedNamespace()
	dir := s.Path("disk")
	s.check(os.Mkdir(dir, 0o777))
	s.Do(func() error { return unix.Mount("tmpfs", dir, "tmpfs", 0, "size=1") })
	return dir
}

// Run runs `gsiwd run FLAGS -- ARGV` to its end. Flags are separated by spaces.
func (s *Sandbox) Run(flags string, argv ...string) Result {
	s.t.Helper()
	if !strings.Contains(argv[0], "/") {
		Tool(s.t, argv[0])
	}
	return s.Exec(runCommand(flags, argv...)...)
}

func runCommand(flags string, argv ...string) []string {
	return append(strings.Fields("gsiwd run "+withChecks(flags)+" --"), argv...)
}

// Exec runs a program, such as "gsiwd", to its end, outside any `gsiwd run`.
func (s *Sandbox) Exec(argv ...string) Result {
	s.t.Helper()
	return s.Start(argv...).Wait()
}

// Start starts a program outside any `gsiwd run`.
func (s *Sandbox) Start(argv ...string) *Process {
	s.t.Helper()
	return s.start(argv, func(*exec.Cmd) {})
}

// Admin runs a program, such as ip or nft, with power over the sandbox's
// network. It must succeed.
func (s *Sandbox) Admin(argv ...string) Result {
	s.t.Helper()
	s.NeedNamespace()
	return s.start(argv, func(cmd *exec.Cmd) {
		cmd.SysProcAttr.Credential = nil
		cmd.SysProcAttr.AmbientCaps = adminCaps
	}).Wait().OK()
}

func (s *Sandbox) start(argv []string, adjust func(*exec.Cmd)) *Process {
	s.t.Helper()
	p := s.newProcess(argv)
	cmd, closeFiles, err := p.launch.command()
	s.check(err)
	defer closeFiles()
	if os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	adjust(cmd)
	s.Do(cmd.Start)
	p.PID = cmd.Process.Pid
	go func() { p.exited(exitStatus(cmd.Wait())) }()
	return p
}

// Await polls until the condition holds, and fails the test if it never does.
func (s *Sandbox) Await(what string, condition func() bool) {
	s.t.Helper()
	deadline := time.Now().Add(s.Timeout)
	for pause := time.Millisecond; !condition(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("waited %v for %s", s.Timeout, what)
		}
		time.Sleep(pause)
	}
}

// Tshark returns, for each packet of a capture that a display filter selects,
// a line with the given fields separated by tabs, or else its summary.
func (s *Sandbox) Tshark(capture, filter string, fields ...string) []string {
	s.t.Helper()
	argv := []string{"tshark", "-n", "-r", capture, "-Y", filter}
	// These guess at protocols inside payloads, and then call test patterns malformed.
	for _, guess := range []string{"rpcordma", "smb_direct", "iser", "nvme-rdma", "smc", "infiniband_sdp", "lnet", "fcoib"} {
		argv = append(argv, "--disable-protocol", guess)
	}
	if len(fields) > 0 {
		argv = append(argv, "-T", "fields")
	}
	for _, field := range fields {
		argv = append(argv, "-e", field)
	}
	return strings.FieldsFunc(s.Exec(argv...).OK().Stdout, func(r rune) bool { return r == '\n' })
}

// killStragglers ends what is left in the sandbox's network, such as a program
// that put itself in the background. Only this test can have started it.
func (s *Sandbox) killStragglers() {
	if s.network == "" {
		return
	}
	for _, pid := range allProcesses() {
		if network, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", pid)); network == s.network {
			_ = unix.Kill(pid, unix.SIGKILL) // it may have ended by now
		}
	}
}
