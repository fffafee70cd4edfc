package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"gsiw/tests/internal/harness"
)

// The tests of this file hold a command to behaving as it does without gsiwd.

func TestSignalStateIsInherited(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	const show = " grep -E ^Sig(Ign|Blk) /proc/self/status"
	for _, start := range []string{
		"env --default-signal", "env --ignore-signal", "env --block-signal",
		"env --ignore-signal=PIPE,QUIT,USR1,CHLD,TTOU --block-signal=USR2,TERM,RTMIN+3",
	} {
		alone := s.Exec(strings.Fields(start + show)...).OK().Stdout
		s.Exec(strings.Fields(start + " gsiwd run" + show)...).OK().Contains(alone)
		s.Run("", strings.Fields(start+" gsiwd run"+show)...).OK().Contains(alone)
	}
}

func TestEachSignalArrivesOnce(t *testing.T) {
	t.Parallel()
	program := harness.C(t, "signals")
	// A queued signal counts each time that it is sent, and they are passed on in order.
	const queued, last = syscall.Signal(40), syscall.Signal(41)
	for name, target := range map[string]int{"front": 1, "group": -1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run := harness.New(t).Start("gsiwd", "run", program, "count").AwaitOutput("ready")
			for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGWINCH, syscall.SIGPIPE, syscall.SIGABRT, queued} {
				if err := syscall.Kill(target*run.PID, sig); err != nil {
					t.Fatal(err)
				}
				run.AwaitOutput(fmt.Sprintf(" %d", sig))
			}
			run.Signal(last)
			run.Wait().OK().Contains("ready 15 28 13 6 40 41\n")
		})
	}
}

func processState(pid int) string {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	_, rest, _ := strings.Cut(string(stat), ") ")
	letter, _, _ := strings.Cut(rest, " ")
	return letter
}

func TestRunStopsWithCommand(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	run := s.Start("gsiwd", "run", "sh", "-c", "kill -STOP $$; echo woken")
	s.Await("the run to stop", func() bool { return processState(run.PID) == "T" })
	run.Signal(syscall.SIGCONT)
	run.Wait().OK().Contains("woken")
}

func TestClosingAPipeIsSeen(t *testing.T) {
	t.Parallel()
	harness.New(t).Exec("sh", "-c", `gsiwd run sh -c 'exec >&-; until test -e seen; do sleep 0.01; done' | { cat; touch seen; }`).OK()
}

func TestKillingFrontAndSupervisorEndsEverything(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	run, supervisor, program := spinner(t, s)
	environment, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", program))
	_, socket, _ := strings.Cut(string(environment), "GSIWD_SOCKET=")
	socket, _, _ = strings.Cut(socket, "\x00")
	if _, missing := os.Stat(socket); err != nil || missing != nil {
		t.Fatal(err, missing)
	}
	run.Signal(syscall.SIGSTOP) // so that it cannot act between the two
	if err := syscall.Kill(supervisor, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	run.Signal(syscall.SIGKILL)
	awaitGone(s, program)
	s.Await("the removal of the run's files", func() bool {
		_, err := os.Stat(filepath.Dir(socket))
		return os.IsNotExist(err)
	})
}

func TestDevicesUnderLimits(t *testing.T) {
	t.Parallel()
	s, program := harness.New(t), harness.C(t, "process")
	for _, script := range []string{
		"ulimit -n 3000; gsiwd run $0 crowded", "gsiwd run prlimit -n4096 $0 crowded",
		"ulimit -n 4096; gsiwd run $0 channels",
		"prlimit --fsize=107374182400 gsiwd run $0", "prlimit --fsize=1000000 gsiwd run $0 rings",
	} {
		s.Exec("sh", "-c", script, program).OK().Contains("done")
	}
	s.Exec("sh", "-c", "ulimit -f 8; gsiwd run $0", program).Exits(1).Contains("ulimit -f")
}

func TestOutputsMayNotShareAFile(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	const config = "trace: config\n"
	s.WriteFile("config", config)
	s.WriteFile("empty", "")
	s.Exec("sh", "-c", "ln empty hard; ln -s new dangling; cp /bin/true app").OK()
	for _, line := range []string{
		"run --trace new --pcap ./new true", "run --trace dangling --report new true", "run --config config true",
		"run --config empty --report hard true", "run --pcap app ./app", "run --trace log true >log",
		"serve --socket sock --trace new --report new",
	} {
		s.Exec("sh", "-c", "gsiwd "+line).Exits(125).Contains("are the same file")
	}
	if s.ReadFile("config") != config {
		t.Error("the config file was overwritten")
	}
	s.Exec("sh", "-c", "./app && ! test -e new").OK()
	s.Run("--trace /dev/null --pcap /dev/null --report /dev/stdout", "true").OK().Contains(`"devices"`)
}

func TestLostTraceFailsTheRun(t *testing.T) {
	t.Parallel()
	harness.New(t).Run("--trace /dev/full", "ibv_devinfo").Exits(125).Contains("no space left")
}

func TestProgramNameStaysText(t *testing.T) {
	t.Parallel()
	const name = "./a\x1b[31mb"
	harness.New(t).Run("--leaks", "sh", "-c", "ln -s $0 $1 && $1", harness.C(t, "process"), name).OK().Contains(`a\x1b[31mb left`).Lacks("\x1b")
}

// This is root in a default container.
func TestProgramChangesUser(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can change user")
	}
	s, program := harness.New(t), harness.C(t, "process")
	asRoot := func(script string) harness.Result {
		return s.Admin("setpriv", "--bounding-set=-sys_ptrace", "sh", "-c", script, program, harness.C(t, "signals"))
	}
	asRoot("gsiwd run setpriv --reuid=1 --regid=1 --clear-groups sh -c \"$0 && $1 storm\"").Contains("done\ndone").Lacks("gsiwd:")
	asRoot("gsiwd run sh -c \"$0 setuid; $0 setuid; true\" 2>&1 | grep -c -e '--cap-add SYS_PTRACE'").Matches("^1$")
	asRoot("gsiwd doctor").Matches("^warn +other users")
	s.Admin("gsiwd", "run", program, "setuid").Contains("done")
}

func TestMemoryIsAsIfPinned(t *testing.T) {
	t.Parallel()
	s, program := harness.New(t), harness.C(t, "process")
	s.Run("", program, "mprotect").OK()
	s.Run("", program, "shared", "/dev/shm").OK()
	s.Run("", program, "shared", "/var/tmp").Exits(1).Contains("Bad address", "a file on disk")
}
