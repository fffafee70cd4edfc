package tests

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"gsiw/tests/internal/harness"
)

func TestExitStatus(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.Run("", "sh", "-c", "exit 7").Exits(7)
	s.Run("", "sh", "-c", "kill -SEGV $$").Exits(128 + int(syscall.SIGSEGV))
	s.Exec("gsiwd", "run", "--", "no-such-program").Exits(127).Contains("no-such-program: command not found")
	s.Exec("gsiwd", "run", "--", "/etc/passwd").Exits(126).Contains("permission denied")
	s.Run("", s.WriteFile("script", "echo no interpreter line")).OK().Contains("no interpreter line")
}

func TestCommandInherits(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.Exec("sh", "-c", `echo in | gsiwd run -- sh -c 'cat; echo three >&3' 3>&1`).OK().Contains("in\nthree\n")
	descriptors := s.Exec("ls", "-m", "/proc/self/fd").OK().Stdout
	s.Run("", "ls", "-m", "/proc/self/fd").OK().Matches("^" + descriptors)
	s.Exec("sh", "-c", "ulimit -Sn 512; gsiwd run -- sh -c 'ulimit -Sn'").OK().Contains("512")
	s.Run("", "chrt", "-p", "0").OK().Contains("SCHED_BATCH")
	s.Run("--keep-scheduler", "chrt", "-p", "0").OK().Contains("SCHED_OTHER")
}

// The device has room for one queue pair, so each program must have given back
// its own by the time that the next one asks.
func TestEndedProcessGivesBack(t *testing.T) {
	t.Parallel()
	program := harness.C(t, "process")
	h := harness.New(t).Host("--device rxe,max_qp=1")
	for _, mode := range []string{"exit", "exec", "fork"} {
		h.Run(program, mode).OK().Contains("done")
	}
	holder := h.Start(program, "spin").AwaitOutput("spinning")
	h.Run(program).Exits(1).Contains("ibv_create_qp")
	holder.Signal(syscall.SIGKILL)
	holder.Wait()
	h.Run(program).OK()
}

func TestDaemonOutlivesCommand(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.Exec("sh", "-c", "gsiwd run -- $0 daemon | cat", harness.C(t, "process")).OK()
	s.WriteFile("go", "")
	s.Await("the daemon's transfer", func() bool {
		log, _ := os.ReadFile(s.Path("log"))
		return string(log) == "done\n"
	})
}

func TestSignalsReachCommand(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	const script = `trap 'ibv_devices; exit 3' INT TERM; echo ready; while sleep 0.05; true; do :; done`
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		p := s.Start("gsiwd", "run", "--", "sh", "-c", script).AwaitOutput("ready")
		p.Signal(sig)
		p.Wait().Exits(3).Contains("rxe0")
	}

	// Ctrl-C, typed at a terminal, must spare the supervisor.
	s.WriteFile("command", script)
	s.Exec("sh", "-c", `{ until grep -qs ready log; do sleep 0.05; done; printf '\003'; until grep -q rxe0 log; do sleep 0.05; done; } |
		SHELL=/bin/sh script -qefc 'exec gsiwd run -- ./command' log`).Exits(3).Contains("rxe0")
}

// The supervisor must have left the process group before the command's first instruction.
func TestCommandSignalsItsGroupAtOnce(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"", "--nodes 2"} {
		harness.New(t).Exec("sh", "-c", `for i in $(seq 20); do
			setsid -w gsiwd run `+flags+` -- sh -c 'trap "" INT; kill -INT 0; ibv_devices' || exit
		done`).OK().Contains("rxe0")
	}
}

// spinner starts a program that polls for ever, under a shell, and returns
// the run, the supervisor's pid and the program's.
func spinner(t *testing.T, s *harness.Sandbox, flags ...string) (run *harness.Process, supervisor, program int) {
	t.Helper()
	argv := append(append([]string{"gsiwd", "run"}, flags...), "--", "sh", "-c", "echo $PPID; $0 spin; exit", harness.C(t, "process"))
	run = s.Start(argv...).AwaitOutput("spinning")
	if _, err := fmt.Sscanf(run.Output(), "%d\nspinning %d", &supervisor, &program); err != nil {
		t.Fatal(err)
	}
	return run, supervisor, program
}

func awaitGone(s *harness.Sandbox, pid int) {
	s.Await(fmt.Sprint("the end of process ", pid), func() bool { return processState(pid) == "" || processState(pid) == "Z" })
}

func TestSupervisorDeathEndsPrograms(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	run, supervisor, program := spinner(t, s)
	if err := syscall.Kill(supervisor, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	run.Wait().Exits(125).Contains("the supervisor died")
	awaitGone(s, program)
}

func TestKillingRunEndsEverything(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	run, supervisor, program := spinner(t, s)
	run.Signal(syscall.SIGKILL)
	awaitGone(s, program)
	awaitGone(s, supervisor)
}

func TestDaemonDeathEndsAttachedSpinner(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	daemon := s.Start("gsiwd", "serve", "--socket", "sock").AwaitOutput("ready")
	run, _, _ := spinner(t, s, "--attach", "sock")
	daemon.Signal(syscall.SIGKILL)
	if result := run.Wait().Contains("still holds a device"); result.Status == 0 {
		t.Error("the run succeeded without its daemon")
	}
}

func TestNestedRun(t *testing.T) {
	t.Parallel()
	harness.New(t).Run("--device siw", "gsiwd", "run", "--", "ibv_devices").OK().Contains("siw0")
}

// A shell's SIGCHLD handler must not make its file tests fail with EINTR.
func TestChildrenDoNotDisturbPathCalls(t *testing.T) {
	t.Parallel()
	harness.New(t).Run("", "sh", "-c", `for i in $(seq 200); do : & for j in 1 2 3 4; do [ -e /etc/passwd ] || echo wrong; done; done; wait`).
		OK().Lacks("wrong")
}

func TestAwkwardPrograms(t *testing.T) {
	t.Parallel()
	program := harness.C(t, "process")
	for name, argv := range map[string][]string{
		"signals":    {program, "signals"},
		"limit 1024": {"sh", "-c", "ulimit -n 1024; $0 many", program},
		"gdb":        {"gdb", "-nx", "-batch", "-ex", "break transfer", "-ex", "run", "-ex", "continue", program},
		"strace":     {"strace", "-f", "-o", "/dev/null", program, "fork"},
		"valgrind":   {"sh", "-c", "ulimit -n 1024; valgrind -q --undef-value-errors=no --error-exitcode=9 $0", program},
		"static":     {harness.C(t, "process", "-static", "-DRDMA_STATIC_PROVIDERS=rxe", "-l:librxe-rdmav34.a", "-libverbs", "-lnl-route-3", "-lnl-3")},
		"asan":       {"sh", "-c", "ASAN_OPTIONS=detect_leaks=0 $0", harness.C(t, "process", "-fsanitize=address")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			harness.New(t).Run("", argv...).OK().Matches("^done$")
		})
	}
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.Exec("gsiwd", "doctor").OK().Matches(`^ok +seccomp listener`, `^ok +memory access`, `^ok +rxe provider`)
	s.Run("", "gsiwd", "doctor").OK().Matches(`^warn +outer supervisor`)
	s.Exec("sh", "-c", "ulimit -n 256; gsiwd doctor").Exits(1).Matches(`^FAIL +descriptors`)

	// Under a filter that a container might have, run says what doctor says.
	for call, advice := range map[string]string{
		"seccomp":          "allow the seccomp system call",
		"process_vm_readv": "allow process_vm_readv",
	} {
		deny := harness.C(t, "deny", "-DCALL=SYS_"+call)
		s.Exec(deny, "gsiwd", "doctor").Exits(1).Contains(advice)
		s.Exec(deny, "gsiwd", "run", "--", "true").Exits(125).Contains(advice)
	}
}
