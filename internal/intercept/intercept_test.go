package intercept_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"gsiw/internal/attach"
	"gsiw/internal/intercept"
	"gsiw/internal/uapi"
)

// A copy of the test binary under one of these names runs its arguments on the
// fake kernel: directly, or through a connection.
const (
	direct   = "run-direct"
	attached = "run-attached"
)

// bin holds those copies and the probe, where any user can reach them.
var bin string

func TestMain(m *testing.M) {
	if name := filepath.Base(os.Args[0]); name == direct || name == attached {
		os.Exit(intercept.Supervise(func() int { return supervise(name) }))
	}
	bin = must(os.MkdirTemp("", "intercept"))
	check(os.Chmod(bin, 0o755))
	check(os.WriteFile(filepath.Join(bin, direct), must(os.ReadFile("/proc/self/exe")), 0o755))
	check(os.Symlink(direct, filepath.Join(bin, attached)))
	code := 1
	if out, err := exec.Command("cc", "-g", "-Wall", "-pthread", "-o", filepath.Join(bin, "probe"), "testdata/probe.c").CombinedOutput(); err != nil {
		fmt.Printf("cannot compile the probe: %v\n%s", err, out)
	} else {
		code = m.Run()
	}
	check(os.RemoveAll(bin))
	os.Exit(code)
}

func supervise(mode string) int {
	root := must(os.MkdirTemp("", "tree"))
	defer func() { check(os.RemoveAll(root)) }()
	var kernel uapi.Kernel = newFakeKernel(root)
	if mode == attached {
		ends := must(syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0))
		go func(k uapi.Kernel) { check(attach.Serve(context.Background(), unixConn(ends[0]), k, nil)) }(kernel)
		kernel = must(attach.NewClient(unixConn(ends[1])))
	}
	tree, err := intercept.Start(kernel, intercept.Options{Args: os.Args[1:]})
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return intercept.ExitCode(err)
	}
	tree.Detach(tree.Wait())
	tree.WaitAll()
	return 0
}

func unixConn(fd int) *net.UnixConn {
	f := os.NewFile(uintptr(fd), "socket")
	defer func() { check(f.Close()) }()
	return must(net.FileConn(f)).(*net.UnixConn)
}

// run runs a command as an unprivileged user, and returns its output.
func run(t testing.TB, mode string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, filepath.Join(bin, mode), args...)
	cmd.Dir, cmd.WaitDelay = bin, 10*time.Second
	cmd.Env = []string{"PATH=" + bin + ":/usr/bin:/bin", "LC_ALL=C", "GORACE=atexit_sleep_ms=0"}
	if os.Getuid() == 0 {
		const nobody = 65534
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

func TestCalls(t *testing.T) {
	for _, mode := range []string{direct, attached} {
		for scenario := range strings.FieldsSeq("device descriptors release exec fork main-exits blocking storm stall netlink chdir stack") {
			t.Run(mode+"/"+scenario, func(t *testing.T) { run(t, mode, "probe", scenario) })
		}
	}
}

func TestSampler(t *testing.T) { run(t, direct, "probe", "sample") }

func TestPaths(t *testing.T) {
	const class, fake0 = "/sys/class/infiniband", "/sys/devices/virtual/infiniband/fake0"
	for script, want := range map[string]string{
		"echo " + class + "/*":                               class + "/fake0 " + class + "/fake1",
		"cat //sys/./class/../class/infiniband/fake0/node_*": "1: CA",
		"cat " + class + "/fake0/counters/rx":                "fresh",
		"cat " + class + "/fake1/device/vendor":              "0x19e5",
		"realpath " + class + "/fake0":                       fake0,
		"realpath " + class + "/fake1/device":                "/sys/devices/pci0e00:00/0e00:00:01.0",
		"realpath " + fake0 + "/subsystem":                   class,
		"find " + class + " -type l -name '*0'":              class + "/fake0",
		"find " + class + "/fake0/ -name rx":                 class + "/fake0/counters/rx",
		"ls -l " + class + " | grep -o 'fake0 ->.*'":         "fake0 -> ../../devices/virtual/infiniband/fake0",
		"ls -la /dev/infiniband | grep -c '^crw-rw-rw-'":     "2",
		"stat -c %t:%T /dev/infiniband/uverbs0":              "e7:c0",
		"test -d " + fake0 + "/outside/mm && echo yes":       "yes",
		"test -w " + fake0 + "/node_type || echo no":         "no",
		"cd /sys/class && ls infiniband/fake0/counters":      "rx",
		"cd " + class + " && cat fake0/node_type && pwd":     "1: CA\n" + class,
		"cd /dev/infiniband && test -c uverbs0 && echo *":    "rdma_cm uverbs0",

		"cat " + fake0 + "/loop 2>&1 | grep -o 'Too many'":            "Too many",
		"cat " + fake0 + "/node_type/ 2>&1 | grep -o 'Not a dir'":     "Not a dir",
		"cat " + class + "/../../../etc/passwd 2>&1 | grep -o 'No s'": "No s",
	} {
		if got := run(t, direct, "sh", "-c", script); got != want {
			t.Errorf("%s\nprinted %q, want %q", script, got, want)
		}
	}
}

// BenchmarkDoorbell measures a trapped write, there and back.
func BenchmarkDoorbell(b *testing.B) {
	for _, mode := range []string{direct, attached} {
		b.Run(mode, func(b *testing.B) { run(b, mode, "probe", "doorbells", strconv.Itoa(b.N)) })
	}
}
