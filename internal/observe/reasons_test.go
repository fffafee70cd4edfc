package observe

import (
	"fmt"
	"syscall"
	"testing"

	"gsiw/internal/cm"
	"gsiw/internal/fault"
	"gsiw/internal/nic"
	"gsiw/verbs"
)

func refusal(format string, n int) nic.Refused {
	return nic.Refused{Origin: nic.Origin{PID: 7}, Verb: fault.VerbCreateQP, Err: verbs.Errorf(syscall.EINVAL, format, n)}
}

func expect(t *testing.T, problems []Problem, want ...string) {
	t.Helper()
	if fmt.Sprintf("%q", problems) != fmt.Sprintf("%q", want) {
		t.Errorf("got  %q\nwant %q", problems, want)
	}
}

func TestProbesFoldAndTheLatestComesLast(t *testing.T) {
	told := 0
	r := Reasons{Tell: func(Problem) { told++ }}
	for size := 4096; size > 512; size /= 2 {
		r.Observe(nic.Waiting{Reason: "for a receive"})
		r.Observe(refusal("max_inline_data %d is too much", size))
	}
	r.Observe(nic.Waiting{Reason: "for a receive"})
	expect(t, r.Problems(),
		"pid 7: create_qp: EINVAL: max_inline_data 1024 is too much (3 times with various numbers, as when a library probes for a limit)",
		"a request waits: for a receive (4 times)")
	if told != 2 {
		t.Errorf("told of %d problems", told)
	}
}

func TestManyVictimsLeaveRoomForTheCause(t *testing.T) {
	var r Reasons
	r.Observe(nic.Note{What: "provider", Reason: "the cause"})
	for qpn := range 100 {
		r.Observe(nic.Waiting{Reason: fmt.Sprint("for QP ", qpn)})
	}
	expect(t, Alike(r.Problems()), "provider: the cause", "a request waits: for QP 99 (and 99 like it)")
}

func TestOnlyTheLatestProblemsAreKept(t *testing.T) {
	var r Reasons
	for n := range 2 * maxProblems {
		r.Observe(nic.Waiting{Reason: fmt.Sprint(n)})
	}
	if all := r.Problems(); len(all) != maxProblems || all[0].Reason != fmt.Sprint(maxProblems) {
		t.Errorf("%d problems, from %v", len(all), all[0])
	}
}

func TestAProgramsNameCannotDriveTheTerminal(t *testing.T) {
	var leaks []Problem
	Leaks(func(p Problem) { leaks = append(leaks, p) }).Observe(cm.Leaked{Command: "é\x1b[2J\n", IDs: 2})
	expect(t, leaks, `é\x1b[2J\n left undestroyed: 2 rdma_cm ids`)
}
