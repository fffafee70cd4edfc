package sweep

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"gsiw/control"
)

func TestSpreadVisitsEachPointOnceEndsFirst(t *testing.T) {
	if got := slices.Collect(spread(9)); !slices.Equal(got[:5], []uint64{0, 8, 4, 2, 6}) {
		t.Errorf("the order is %v", got)
	}
	for n := range uint64(40) {
		got := slices.Compact(slices.Sorted(spread(n)))
		if uint64(len(got)) != n || uint64(len(slices.Collect(spread(n)))) != n || n > 0 && got[n-1] != n-1 {
			t.Errorf("spread(%d) covers %v", n, got)
		}
	}
}

func TestPlanTriesEachFaultBeforeRepeatingOne(t *testing.T) {
	clean := &control.Status{
		Devices: []control.Device{{Transport: "roce", Work: control.Work{Sends: 100}}},
		Verbs:   map[string]uint64{"reg_mr": 1_000_000, "rdma_connect": 1},
	}
	o := Options{Depths: []uint64{7, 100}, Outage: time.Second}
	rules, leftOut := o.plan(usageOf(clean), 10)
	want := "[reset,after=7 port-down,after=7 wc-error,status=retry_exc_err,after=7 " +
		"port-down,after=7,for=20ms port-down,after=7,for=1s drop,after=7 drop,after=0,prob=0.05 " +
		"verb-error,verb=reg_mr,errno=ENOMEM,after=0 verb-error,verb=rdma_connect,errno=EIO,after=0 " +
		"verb-error,verb=reg_mr,errno=ENOMEM,after=999999]"
	if fmt.Sprint(rules) != want || leftOut != 999_998 {
		t.Errorf("planned %v, and left out %d", rules, leftOut)
	}
}

func TestPlanBreaksEachNode(t *testing.T) {
	only, err := ParseOnly("node=b")
	o := Options{Only: &only, Depths: []uint64{3}, Outage: time.Second}
	rules, _ := o.plan(usage{calls: map[string]uint64{"alloc_pd": 1}, victims: []string{"b"}, allSends: 9}, 10)
	want := "[partition,nodes=b,after=3,for=1s kill,node=b,after=3 freeze,node=b,after=3,for=1s " +
		"verb-error,verb=alloc_pd,errno=ENOMEM,node=b,after=0]"
	if fmt.Sprint(rules) != want || err != nil {
		t.Errorf("planned %v: %v", rules, err)
	}
}

func TestClassify(t *testing.T) {
	fired := &control.Status{Rules: []control.Rule{{Text: "reset", Fired: 1}}}
	idle := &control.Status{Rules: []control.Rule{{Text: "reset"}, {Text: "drop", Fired: 1}}}
	for _, c := range []struct {
		run  run
		want Outcome
	}{
		{run{report: fired}, Survived},
		{run{report: fired, status: 1}, Failed},
		{run{report: fired, status: 143}, Failed},
		{run{report: fired, status: 134}, Crashed},
		{run{report: fired, status: 2, output: "panic: x\n\ngoroutine 1 [running]:\n"}, Crashed},
		{run{report: fired, status: 1, output: "SUMMARY: AddressSanitizer: heap-use-after-free"}, Crashed},
		{run{report: fired, status: 1, output: "SUMMARY: AddressSanitizer: 8 byte(s) leaked"}, Failed},
		{run{status: 137, timedOut: true}, Hung},
		{run{report: idle}, NotReached},
		{run{report: &control.Status{Findings: []control.Finding{{Severity: "error"}}}, status: 1}, Misbehaved},
		{run{report: &control.Status{Findings: []control.Finding{{Severity: "warning"}}, Rules: fired.Rules}}, Survived},
		{run{report: fired, ended: []life{{}, {Signal: syscall.SIGBUS}}}, Crashed},
		{run{timedOut: true, ended: []life{{Signal: syscall.SIGSEGV}}}, Crashed},
		{run{report: fired, ended: []life{{Code: 101}}, output: "thread 'main' panicked at x"}, Crashed},
		{run{report: fired, ended: []life{{Code: 101}}}, Survived},
		{run{report: fired, ended: []life{{Signal: syscall.SIGALRM, Took: time.Minute}}}, Hung},
		{run{report: fired, ended: []life{{Signal: syscall.SIGTERM, Took: time.Minute, Parent: "timeout"}}}, Hung},
		{run{report: fired, ended: []life{{Signal: syscall.SIGTERM, Parent: "timeout"}}}, Survived},
		{run{report: fired, ended: []life{{Signal: syscall.SIGTERM, Took: time.Minute, Parent: "mpirun"}}}, Survived},
	} {
		if got := (&sweeper{clean: new(run)}).classify(&c.run, "reset").outcome; got != c.want {
			t.Errorf("%+v counts as %s, want %s", c.run, got, c.want)
		}
	}
}

func TestFailingWithNoFaultIsNotClean(t *testing.T) {
	if got := (&sweeper{clean: new(run)}).classify(&run{report: new(control.Status), status: 1}, ""); !got.outcome.bad() {
		t.Errorf("it counts as %s", got.outcome)
	}
}

func TestShellLineSurvivesAShell(t *testing.T) {
	args := []string{"a b", "it's", "", "$HOME", "*", "~", "drop,prob=1%"}
	out, err := exec.Command("sh", "-c", `printf '%s|' `+shellLine(args)).Output()
	if want := strings.Join(args, "|") + "|"; err != nil || string(out) != want {
		t.Errorf("the shell saw %q, %v", out, err)
	}
}
