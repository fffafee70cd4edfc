package tests

import (
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
)

func TestSignalsActAsOnLinux(t *testing.T) {
	t.Parallel()
	program := harness.C(t, "signals")
	for name := range strings.FieldsSeq("storm blocking sigchld ignored job-control") {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			harness.New(t).Run("", program, name).OK().Contains("done")
		})
	}
	t.Run("attached", func(t *testing.T) {
		t.Parallel()
		s := harness.New(t)
		s.Start("gsiwd", "serve", "--socket", "sock").AwaitOutput("ready")
		s.Run("--attach sock --restart-syscalls", "sh", "-c", "$0 storm && $0 blocking", program).OK()
	})
}

// A thread has room for one tracer, so gsiwd must give way.
func TestDebuggersOfTracedPrograms(t *testing.T) {
	t.Parallel()
	program := harness.C(t, "signals")
	const started = `$0 debugged & until test -d ready; do sleep 0.01; done; `
	for name, c := range map[string]struct{ program, script, want string }{
		"gdb -p":    {program, started + `gdb -nx -batch -p $! -ex 'thread apply all bt'; touch go; wait $!`, "in idle"},
		"strace -p": {program, started + `strace -fo log -p $! & until grep -qs access log; do sleep 0.01; done; touch go; wait; cat log`, "exited with 0"},
		"strace -f": {program, `strace -f $0 ignored || true`, "SIGCHLD"},
		"valgrind":  {program, `valgrind -q $0 sigchld`, "done"},
		"lsan":      {harness.C(t, "signals", "-fsanitize=address"), `! $0 leak`, "detected memory leaks"},
		"tsan":      {harness.C(t, "signals", "-fsanitize=thread"), `setarch -R $0 job-control`, "done"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			harness.New(t).Run("", "sh", "-c", c.script, c.program).OK().Contains(c.want)
		})
	}
}

func TestWithoutPtrace(t *testing.T) {
	t.Parallel()
	s, program, deny := harness.New(t), harness.C(t, "signals"), harness.C(t, "deny", "-DCALL=SYS_ptrace")
	s.Exec("gsiwd", "doctor").OK().Matches(`^ok +ptrace`)
	s.Run("", program, "flags").OK().Contains("ALRM:0 CHLD:0")
	s.Exec(deny, "gsiwd", "doctor").OK().Matches(`^warn +ptrace .*EINTR`)
	s.Exec(deny, "gsiwd", "run", program, "flags").OK().Contains("ALRM:0 CHLD:1")
	s.Exec(deny, "gsiwd", "run", "--restart-syscalls", program, "flags").OK().Contains("ALRM:1 CHLD:1")
	s.Run("--no-ptrace", "sh", "-c", "grep TracerPid /proc/$$/status; true").OK().Contains("TracerPid:\t0\n")
}
