// Package sweep runs a command once for each point at which its device could
// fail, and says how the command took it.
package sweep

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gsiw/control"
)

const (
	// Unless told otherwise, a run has hung once it takes hangFactor times as
	// long as the clean one, plus hangMargin for retries to run out.
	hangFactor = 10
	hangMargin = 10 * time.Second

	// confirmations is how many more runs a finding gets to happen again.
	confirmations = 2

	// failedToRun is the status with which `gsiwd run` reports its own failure.
	failedToRun = 125
)

// Options say what to sweep.
type Options struct {
	Gsiwd      string   // the binary to run
	Flags      []string // of each `gsiwd run`
	CleanFlags []string // added for the clean run
	Command    []string

	Depths   []uint64      // how many work requests pass before a fault; by default, a spread
	MaxRuns  int           // how many fault points to try
	Jobs     int           // how many runs at once
	Timeout  time.Duration // after which a run has hung; by default, from the clean run
	Progress io.Writer
}

// Outcome is how a command took a fault.
type Outcome string

// The outcomes.
const (
	Survived   Outcome = "survived"
	Failed     Outcome = "failed cleanly"
	Crashed    Outcome = "crashed"
	Hung       Outcome = "hung"
	NotReached Outcome = "not reached" // the command took another path, and the rule never fired
)

var outcomes = []Outcome{Survived, Failed, Crashed, Hung, NotReached}

func (o Outcome) bad() bool { return o == Crashed || o == Hung }

// Result is what one fault did.
type Result struct {
	Fault      string  `json:"fault"`
	Outcome    Outcome `json:"outcome"`
	Detail     string  `json:"detail"`
	Seconds    float64 `json:"seconds"`
	Command    string  `json:"command"`          // a shell line that repeats the run
	Reproduced bool    `json:"reproduced"`       // a crash or a hang happened again with that line
	Output     string  `json:"output,omitempty"` // the end of it, after a crash or a hang
}

type sweeper struct {
	Options
	mu   sync.Mutex // guards Progress and done
	done int
}

// Run sweeps a command. If it is cut short, it returns the error together with
// a report of the runs so far.
func Run(ctx context.Context, o Options) (*Report, error) {
	s := &sweeper{Options: o}
	clean, err := s.learn(ctx)
	if err != nil {
		return nil, err
	}
	if s.Timeout == 0 {
		s.Timeout = (hangFactor*clean.took + hangMargin).Round(time.Second)
	}
	rules, leftOut := plan(clean.report, s.Depths, s.MaxRuns)
	if len(rules) == 0 {
		return nil, errors.New("the command used no RDMA device, so there is nothing to sweep")
	}
	s.say("the clean run took %v; trying %d faults, each for at most %v", clean.took.Round(time.Millisecond), len(rules), s.Timeout)

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	results := make([]Result, len(rules))
	slots := make(chan struct{}, s.Jobs)
	var running sync.WaitGroup
	for i, rule := range rules {
		if slots <- struct{}{}; ctx.Err() != nil {
			break
		}
		running.Go(func() {
			defer func() { <-slots }()
			if result, err := s.try(ctx, rule.String()); err != nil {
				cancel(err)
			} else {
				results[i] = result
				s.progress(result, len(rules))
			}
		})
	}
	running.Wait()
	results = slices.DeleteFunc(results, func(r Result) bool { return r.Outcome == "" })
	return &Report{
		Version: 1, Command: shellLine(s.Command), Results: results, Clean: clean.report,
		LeftOut: leftOut + uint64(len(rules)-len(results)),
	}, context.Cause(ctx)
}

// learn makes the clean run, whose report says what the command uses.
func (s *sweeper) learn(ctx context.Context) (*run, error) {
	s.say("running once with no fault added")
	r, err := s.execute(ctx, slices.Concat(s.Flags, s.CleanFlags))
	switch {
	case err != nil:
		return nil, err
	case r.timedOut:
		return nil, fmt.Errorf("with no fault added, the command still runs after %v; raise --timeout\n%s", s.Timeout, r.output)
	case r.status != 0 || r.report == nil:
		return nil, fmt.Errorf("the command must succeed with no fault added, but ended with status %d\n%s", r.status, r.output)
	}
	return r, nil
}

func (s *sweeper) try(ctx context.Context, rule string) (Result, error) {
	flags := slices.Concat(s.Flags, []string{"--fault", rule})
	r, err := s.execute(ctx, flags)
	if err != nil {
		return Result{}, err
	}
	result := Result{
		Fault: rule, Seconds: r.took.Round(time.Millisecond).Seconds(),
		Command: shellLine(slices.Concat([]string{"gsiwd", "run"}, flags, []string{"--"}, s.Command)),
	}
	if r.report == nil && r.status == failedToRun {
		return Result{}, fmt.Errorf("gsiwd itself failed in: %s\n%s", result.Command, r.output)
	}
	if result.Outcome, result.Detail = s.classify(r, rule); !result.Outcome.bad() {
		return result, nil
	}
	result.Output = r.output
	for i := 0; i < confirmations && !result.Reproduced; i++ {
		again, err := s.execute(ctx, flags)
		if err != nil {
			return Result{}, err
		}
		outcome, _ := s.classify(again, rule)
		result.Reproduced = outcome == result.Outcome
	}
	return result, nil
}

// crashSignals are those that a program's own mistake raises.
var crashSignals = []syscall.Signal{unix.SIGSEGV, unix.SIGBUS, unix.SIGABRT, unix.SIGILL, unix.SIGFPE, unix.SIGTRAP, unix.SIGSYS}

// runtimeCrash finds crashes that end in an ordinary exit status: a panic of Go
// or Rust, or a sanitizer's report.
var runtimeCrash = regexp.MustCompile(`(?m)^goroutine \d+ .*\[running.*\]:$|^thread '.*' .*panicked at|^SUMMARY: AddressSanitizer: [a-zA-Z]\S*`)

func (s *sweeper) classify(r *run, rule string) (Outcome, string) {
	signal := syscall.Signal(r.status - 128)
	detail := fmt.Sprintf("status %d", r.status)
	switch {
	case r.timedOut:
		return Hung, fmt.Sprintf("still running after %v", s.Timeout)
	case slices.Contains(crashSignals, signal):
		return Crashed, unix.SignalName(signal)
	case r.status != 0 && runtimeCrash.MatchString(r.output):
		return Crashed, detail + " after a panic or a memory error"
	case r.report != nil && !slices.ContainsFunc(r.report.Rules, func(c control.Rule) bool { return c.Text == rule && c.Fired != 0 }):
		return NotReached, detail
	case r.status != 0:
		return Failed, detail
	}
	return Survived, detail
}

func (s *sweeper) progress(r Result, total int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.done++
	s.say("[%*d/%d] %-14s  %s", len(fmt.Sprint(total)), s.done, total, r.Outcome, r.Fault)
}

func (s *sweeper) say(format string, args ...any) {
	_, _ = fmt.Fprintf(s.Progress, format+"\n", args...) // the report matters, and progress does not
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// shellLine quotes arguments for a POSIX shell.
func shellLine(args []string) string {
	words := slices.Clone(args)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}
