package sweep

import (
	"context"
	"fmt"
	"slices"
	"time"

	"gsiw/internal/fault"
)

// trial is one run after the clean one.
type trial struct {
	rule *fault.Rule // nil for none
	seed uint64
}

func (t trial) text() string {
	if t.rule == nil {
		return ""
	}
	return t.rule.String()
}

// trials puts the seeds first, since what fails without a fault matters most.
func (s *sweeper) trials(rules []fault.Rule) (all []trial) {
	for i := range uint64(s.Seeds) {
		all = append(all, trial{seed: s.Seed + 1 + i})
	}
	for i := range rules {
		all = append(all, trial{&rules[i], s.Seed})
	}
	return all
}

// flags returns those of a trial, with the seed if it needs one.
func (s *sweeper) flags(t trial) []string {
	flags := slices.Clone(s.Flags)
	if s.Seeded || s.Check || t.rule != nil && t.rule.Prob != 0 {
		flags = append(flags, "--seed", fmt.Sprint(t.seed))
	}
	if t.rule != nil {
		flags = append(flags, "--fault", t.text())
	}
	return flags
}

// line returns the shell's line for a run.
func (s *sweeper) line(flags []string) string {
	return shellLine(slices.Concat([]string{"gsiwd", "run"}, flags, []string{"--"}, s.Command))
}

func (s *sweeper) job(t trial) job {
	j := job{flags: s.flags(t), limit: s.Timeout, awaits: func(p life, r *run) bool { return s.mustEnd(p, r, t.text()) }}
	if t.rule != nil {
		j.limit += t.rule.For.Truncate(time.Second)
	}
	return j
}

func (s *sweeper) try(ctx context.Context, t trial) (Result, error) {
	r, err := s.execute(ctx, s.job(t))
	if err != nil {
		return Result{}, err
	}
	if r.report == nil && r.status == failedToRun {
		return Result{}, fmt.Errorf("gsiwd itself failed in: %s\n%s", s.line(s.flags(t)), r.output)
	}
	return s.judge(ctx, t, r)
}

// judge returns the result of a run. If that is bad, it tries to make it happen again.
func (s *sweeper) judge(ctx context.Context, t trial, r *run) (Result, error) {
	v := s.classify(r, t.text())
	result := Result{
		Fault: t.text(), Outcome: v.outcome, Detail: v.detail, Programs: programs(v.culprits), Errors: r.errors(),
		Seconds: r.took.Round(time.Millisecond).Seconds(), Command: s.line(s.flags(t)),
	}
	if t.rule == nil {
		result.Fault = fmt.Sprint("no fault, seed ", t.seed)
	}
	if !result.Outcome.bad() {
		return result, nil
	}
	result.Output = r.output
	for i := 0; i < confirmations && !result.Reproduced; i++ {
		again, err := s.execute(ctx, s.job(t))
		if err != nil {
			return result, err
		}
		result.Reproduced = s.classify(again, t.text()).outcome == result.Outcome
	}
	return result, nil
}
