// Package harness runs gsiwd and real programs for the end-to-end tests.
//
// A test makes a [Sandbox]: a directory and a network of its own, in which
// everything runs as an unprivileged user, is bounded in time, and ends with
// the test. One command is enough for many tests:
//
//	harness.New(t).Run("--device siw", "ibv_devinfo").OK().Contains("iWARP")
//
// A [Host] is one `gsiwd run` in which a test starts programs one by one, and a
// [Pair] is two devices, in one of three topologies, for a server and its client.
//
// GSIW_TEST_RDMA_CORE names a build directory or installation prefix of
// rdma-core to use in place of the system's. GSIW_TEST_GSIWD names a gsiwd
// binary to test in place of one built from this tree.
package harness

import (
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	roleVariable = "GSIW_TEST_ROLE"
	roleAgent    = "agent"
	roleTests    = "tests"

	systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
)

// binDir holds what the tests build, where the unprivileged user can run it.
var binDir string

// Sandboxes move threads into namespaces. The main thread, which /proc/self
// describes, must never be one of them.
func init() { runtime.LockOSThread() }

// Main runs a package's tests, and returns the status for TestMain to exit with.
func Main(m *testing.M) int {
	switch role := os.Getenv(roleVariable); {
	case role == roleAgent:
		return serveAgent(os.Stdin, os.Stdout)
	case role == "" && os.Geteuid() != 0 && userNamespacesWork():
		return exitStatus(inUserNamespace(append([]string{"/proc/self/exe"}, os.Args[1:]...)...).Run())
	}
	var err error
	if binDir, err = os.MkdirTemp("/tmp", "gsiw-test-"); err == nil {
		defer func() { _ = os.RemoveAll(binDir) }()
		err = errors.Join(os.Chmod(binDir, 0o755), chooseNetwork())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return m.Run()
}

// inUserNamespace prepares a command that keeps our ids, but may make networks.
func inUserNamespace(argv ...string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), roleVariable+"="+roleTests)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}},
		AmbientCaps: adminCaps,
		Pdeathsig:   syscall.SIGKILL,
	}
	return cmd
}

// userNamespacesWork tries one, since some systems grant it without its capabilities.
func userNamespacesWork() bool {
	probe := inUserNamespace("unshare", "--net", "true")
	probe.Stdout, probe.Stderr = nil, nil
	return probe.Run() == nil
}

// exitStatus turns the result of waiting for a command into a shell's number.
func exitStatus(err error) int {
	var exit *exec.ExitError
	switch {
	case err == nil:
		return 0
	case !errors.As(err, &exit):
		return -1
	}
	if status := exit.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal())
	}
	return exit.ExitCode()
}

// RDMACore returns the rdma-core tree under test, or "" for the system's.
func RDMACore() string { return os.Getenv("GSIW_TEST_RDMA_CORE") }

func searchPath() string {
	if core := RDMACore(); core != "" {
		return binDir + ":" + filepath.Join(core, "bin") + ":" + filepath.Join(core, "sbin") + ":" + systemPath
	}
	return binDir + ":" + systemPath
}

// Tool returns the path of a program, and fails the test if it is not installed.
func Tool(t testing.TB, name string) string {
	t.Helper()
	switch {
	case name == "gsiwd":
		return Gsiwd(t)
	case strings.Contains(name, "/"):
		return name
	}
	for _, dir := range filepath.SplitList(searchPath()) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path
		}
	}
	t.Fatalf("%s is not installed; `make deps` installs what the tests need", name)
	return ""
}

var builds sync.Map // from a name to a func() error that builds it once

// build runs, once for each name, the command that makes a file in binDir.
func build(t testing.TB, name string, command func(out string) *exec.Cmd) string {
	t.Helper()
	out := filepath.Join(binDir, name)
	once, _ := builds.LoadOrStore(name, sync.OnceValue(func() error {
		if err := errors.Join(os.MkdirAll(filepath.Dir(out), 0o755), os.Chmod(filepath.Dir(out), 0o755)); err != nil {
			return err
		}
		cmd := command(out)
		if text, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%v: %w\n%s", cmd, err, text)
		}
		return os.Chmod(out, 0o755)
	}))
	if err := once.(func() error)(); err != nil {
		t.Fatal(err)
	}
	return out
}

// Gsiwd returns the path of the binary under test.
func Gsiwd(t testing.TB) string {
	t.Helper()
	return build(t, "gsiwd", func(out string) *exec.Cmd {
		if given := os.Getenv("GSIW_TEST_GSIWD"); given != "" {
			return exec.Command("cp", given, out)
		}
		return goBuild(out, "gsiw/cmd/gsiwd")
	})
}

// Go builds the program in tests/go/NAME, and returns its path.
func Go(t testing.TB, name string) string {
	t.Helper()
	return build(t, name, func(out string) *exec.Cmd { return goBuild(out, "gsiw/tests/go/"+name) })
}

func goBuild(out, pkg string) *exec.Cmd {
	cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-o", out, pkg)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	return cmd
}

// C compiles tests/c/NAME.c against libibverbs and librdmacm, and returns the
// program's path. Flags go to the compiler.
func C(t testing.TB, name string, flags ...string) string {
	t.Helper()
	cc := Tool(t, "cc")
	return build(t, strings.ReplaceAll(name+strings.Join(flags, ""), "/", "_"), func(out string) *exec.Cmd {
		args := []string{"-O1", "-g", "-Wall", "-Werror", "-pthread", "-o", out, filepath.Join("c", name+".c")}
		if core := RDMACore(); core != "" {
			lib := filepath.Join(core, "lib")
			args = append(args, "-I"+filepath.Join(core, "include"), "-L"+lib, "-Wl,-rpath-link,"+lib)
		}
		args = append(args, "-Wl,--as-needed", "-lrdmacm", "-libverbs")
		return exec.Command(cc, append(args, flags...)...)
	})
}

// Compile compiles tests/c/FILE with a compiler of the test's choice, such as mpicc,
// and returns the program's path. Flags go to the compiler.
func Compile(t testing.TB, compiler, file string, flags ...string) string {
	t.Helper()
	path := Tool(t, compiler)
	name, _, _ := strings.Cut(filepath.Base(file), ".") // which rules and findings know it by
	return build(t, fmt.Sprintf("%x/%s", crc32.ChecksumIEEE(fmt.Append(nil, path, flags)), name), func(out string) *exec.Cmd {
		return exec.Command(path, append([]string{"-O1", "-Wall", "-Werror", "-o", out, filepath.Join("c", file)}, flags...)...)
	})
}
