package sweep

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gsiw/control"
	"gsiw/internal/check"
	"gsiw/verbs"
)

// verdict is how a command took a fault, and which of its programs are to blame.
type verdict struct {
	outcome  Outcome
	detail   string
	culprits []life
}

// crashSignals are those that a program's own mistake raises.
var crashSignals = []syscall.Signal{unix.SIGSEGV, unix.SIGBUS, unix.SIGABRT, unix.SIGILL, unix.SIGFPE, unix.SIGTRAP, unix.SIGSYS}

// runtimeCrashes end in an ordinary exit status: a panic of Go or Rust, or a sanitizer's report.
var runtimeCrashes = []struct {
	output *regexp.Regexp
	code   int
}{
	{regexp.MustCompile(`(?m)^goroutine \d+ .*\[running.*\]:$`), 2},
	{regexp.MustCompile(`(?m)^thread '.*' .*panicked at`), 101},
	{regexp.MustCompile(`(?m)^SUMMARY: AddressSanitizer: [a-zA-Z]\S*`), 1},
}

// classify puts a crash first, since its peers often hang. Without a rule, a
// command has no reason to fail.
func (s *sweeper) classify(r *run, rule string) verdict {
	if v, crashed := crashOf(r); crashed {
		return v
	}
	stopped := those(r.ended, s.stoppedByTimer)
	detail := fmt.Sprintf("status %d", r.status)
	switch {
	case r.timedOut:
		return verdict{Hung, fmt.Sprintf("still running after %v", r.limit), r.running}
	case len(stopped) > 0:
		return verdict{Hung, fmt.Sprintf("ended by the command's own time limit, after %v", stopped[0].Took.Round(time.Second)), stopped}
	case len(r.errors()) > 0:
		return verdict{outcome: Misbehaved, detail: codesOf(r.errors())}
	case rule == "" && r.status != 0:
		return verdict{outcome: Misbehaved, detail: detail}
	case rule != "" && r.report != nil && r.firing(rule) == nil:
		return verdict{outcome: NotReached, detail: detail}
	case r.status != 0:
		return verdict{outcome: Failed, detail: detail}
	}
	return verdict{outcome: Survived, detail: detail}
}

func crashOf(r *run) (v verdict, crashed bool) {
	if dead := those(r.ended, func(p life) bool { return slices.Contains(crashSignals, p.Signal) }); len(dead) > 0 {
		return verdict{Crashed, unix.SignalName(dead[0].Signal), dead}, true
	}
	if signal := syscall.Signal(r.status - 128); slices.Contains(crashSignals, signal) {
		return verdict{outcome: Crashed, detail: unix.SignalName(signal)}, true
	}
	for _, c := range runtimeCrashes {
		status, dead := r.status, those(r.ended, func(p life) bool { return p.Code == c.code })
		if len(dead) > 0 {
			status = c.code
		}
		if status != 0 && c.output.MatchString(r.output) {
			return verdict{Crashed, fmt.Sprintf("status %d after a panic or a memory error", status), dead}, true
		}
	}
	return v, false
}

// stoppedByTimer reports whether alarm(2) or timeout(1) has ended a program that
// needs neither in the clean run. The latter also passes on a script's kill,
// which does not take so long to come.
func (s *sweeper) stoppedByTimer(p life) bool {
	timed := func(p life) bool {
		return p.Signal == unix.SIGALRM || p.Signal == unix.SIGTERM && p.Parent == "timeout"
	}
	return timed(p) && p.Took > s.clean.took+lingerTime/2 &&
		!slices.ContainsFunc(s.clean.ended, func(usual life) bool { return usual.Name == p.Name && timed(usual) })
}

// mustEnd reports whether a program that COMMAND has left running is hung if it
// stays. A daemon is not, nor a server whose client failed before it called.
func (s *sweeper) mustEnd(p life, r *run, rule string) bool {
	if r.report == nil || slices.ContainsFunc(s.clean.running, func(daemon life) bool { return daemon.Name == p.Name }) {
		return false
	}
	if fired := r.firing(rule); fired != nil && fired.PID == p.PID {
		return true
	}
	return slices.ContainsFunc(r.report.Devices, func(d control.Device) bool {
		return slices.ContainsFunc(d.QPs, func(q control.QP) bool {
			return q.PID == p.PID && q.State != verbs.StateReset.String() && q.State != verbs.StateInit.String()
		})
	})
}

// errors returns the findings that fail a run.
func (r *run) errors() []control.Finding {
	if r.report == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(r.report.Findings), func(f control.Finding) bool { return f.Severity != string(check.Error) })
}

func codesOf(findings []control.Finding) string {
	var codes []string
	for _, f := range findings {
		if !slices.Contains(codes, f.Code) {
			codes = append(codes, f.Code)
		}
	}
	return strings.Join(codes, ", ")
}

// firing returns the report on a rule, if that has fired.
func (r *run) firing(rule string) *control.Rule {
	for i, c := range r.report.Rules {
		if c.Text == rule && c.Fired != 0 {
			return &r.report.Rules[i]
		}
	}
	return nil
}
