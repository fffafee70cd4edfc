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
	"time"

	"gsiw/control"
	"gsiw/internal/fault"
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
	Env        []string
	Seed       uint64
	Seeded     bool // every run depends on Seed, and not just those with a random fault
	Check      bool // the runs have --check
	Seeds      int  // how many more seeds it gets, with no fault

	Only     *fault.Rule   // if not nil, its selectors go to every fault
	Outage   time.Duration // the length of a long fault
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
	Misbehaved Outcome = "misbehaved"  // --check found an error, or its choices alone made the command fail
	NotReached Outcome = "not reached" // the command took another path, and the rule never fired
)

var outcomes = []Outcome{Survived, Failed, Crashed, Hung, Misbehaved, NotReached}

func (o Outcome) bad() bool { return o == Crashed || o == Hung || o == Misbehaved }

// Result is what one fault did.
type Result struct {
	Fault      string  `json:"fault"` // the rule, or "no fault, seed N"
	Outcome    Outcome `json:"outcome"`
	Detail     string  `json:"detail"`
	Seconds    float64 `json:"seconds"`
	Command    string  `json:"command"`          // a shell line that repeats the run
	Reproduced bool    `json:"reproduced"`       // a crash or a hang happened again with that line
	Output     string  `json:"output,omitempty"` // the end of it, after a crash or a hang

	Programs []Program         `json:"programs,omitempty"` // that crashed or hung
	Errors   []control.Finding `json:"errors,omitempty"`   // of --check
}

type sweeper struct {
	Options
	clean *run

	mu   sync.Mutex // guards Progress and done
	done int
}

// Run sweeps a command. If it is cut short, it returns the error together with
// a report of the runs so far.
func Run(ctx context.Context, o Options) (*Report, error) {
	s := &sweeper{Options: o}
	u, err := s.learn(ctx)
	if err != nil {
		return nil, err
	}
	clean := s.clean
	if s.Timeout == 0 {
		s.Timeout = (hangFactor*clean.took + hangMargin).Round(time.Second)
	}
	rules, leftOut := s.plan(u, s.MaxRuns)
	if len(rules) == 0 {
		return nil, errors.New("the command used no RDMA device, so there is nothing to sweep")
	}
	trials := s.trials(rules)
	report := &Report{Version: 1, Command: shellLine(s.Command), Clean: clean.report, checked: s.Check}
	if len(clean.errors()) > 0 {
		s.say("--check finds an error with no fault added, which every other run would repeat")
		result, err := s.judge(ctx, trial{seed: s.Seed}, clean)
		report.Results = []Result{result}
		return report, err
	}
	s.say("the clean run took %v; making %d more, each for at most %v", clean.took.Round(time.Millisecond), len(trials), s.Timeout)

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	results := make([]Result, len(trials))
	slots := make(chan struct{}, s.Jobs)
	var running sync.WaitGroup
	for i, t := range trials {
		if slots <- struct{}{}; ctx.Err() != nil {
			break
		}
		running.Go(func() {
			defer func() { <-slots }()
			if result, err := s.try(ctx, t); err != nil {
				cancel(err)
			} else {
				results[i] = result
				s.progress(result, len(trials))
			}
		})
	}
	running.Wait()
	report.Results = slices.DeleteFunc(results, func(r Result) bool { return r.Outcome == "" })
	report.LeftOut = leftOut + uint64(len(trials)-len(report.Results))
	return report, context.Cause(ctx)
}

// learn makes the clean run, whose report says what the command uses.
func (s *sweeper) learn(ctx context.Context) (u usage, err error) {
	s.say("running once with no fault added")
	if s.clean, err = s.runClean(ctx, s.CleanFlags); err != nil {
		return u, err
	}
	if u = usageOf(s.clean.report); s.Only == nil || len(u.calls) == 0 || len(s.clean.errors()) > 0 {
		return u, nil
	}
	return s.narrow(ctx, u)
}

func (s *sweeper) runClean(ctx context.Context, flags []string) (*run, error) {
	usual := s.flags(trial{seed: s.Seed})
	r, err := s.execute(ctx, job{flags: slices.Concat(usual, flags), limit: s.Timeout})
	if err != nil {
		return nil, err
	}
	switch crash, crashed := crashOf(r); {
	case len(r.errors()) > 0:
		return r, nil
	case crashed && len(crash.culprits) > 0:
		return nil, fmt.Errorf("with no fault added, %v crashed (%s)\n%s", crash.culprits[0].Program, crash.detail, r.output)
	case r.timedOut:
		return nil, fmt.Errorf("with no fault added, the command still runs after %v; raise --timeout\n%s", s.Timeout, r.output)
	case r.status != 0 || r.report == nil:
		return nil, fmt.Errorf("the command must succeed with no fault added, but ended with status %d in: %s\n%s", r.status, s.line(usual), r.output)
	}
	return r, nil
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
