package sweep

import (
	"iter"
	"slices"
	"strings"
	"syscall"
	"time"

	"gsiw/internal/fault"
	"gsiw/verbs"
)

const (
	// defaultDepths is how many depths each fault among work requests is tried at.
	defaultDepths = 5

	// shortFlap is within the retries of almost any QP.
	shortFlap = 20 * time.Millisecond
	// lossRate seldom uses up seven retries. It is tried where there are requests enough to hit.
	lossRate, lossRequests = 0.05, 50
)

// series is one fault at several points, the most telling first.
type series struct {
	rule   fault.Rule
	points iter.Seq[uint64]
	length uint64
}

// plan returns at most limit rules to try on a command with that usage,
// and how many more there would be. The series take turns, so that a
// small limit still tries each fault once.
func (o *Options) plan(u usage, limit int) (rules []fault.Rule, leftOut uint64) {
	var rounds [][]fault.Rule
	var total uint64
	for _, s := range slices.Concat(o.workSeries(u), o.nodeSeries(u), o.verbSeries(u)) {
		total += s.length
		round := 0
		for after := range s.points {
			if round == limit || uint64(round) == s.length {
				break
			}
			if round == len(rounds) {
				rounds = append(rounds, nil)
			}
			s.rule.After = fault.Optional[uint64]{Value: after, Set: true}
			rounds[round] = append(rounds[round], s.rule)
			round++
		}
	}
	rules = slices.Concat(rounds...)
	rules = rules[:min(limit, len(rules))]
	return rules, total - uint64(len(rules))
}

func (o *Options) verbSeries(u usage) (all []series) {
	for v := fault.VerbOpenDevice; v < fault.NumVerbs; v++ {
		if calls := u.calls[v.String()]; calls != 0 {
			rule := fault.Rule{Action: fault.VerbError, Verb: v, Errno: likelyErrno(v)}
			all = append(all, series{keptTo(o.Only, rule), spread(calls), calls})
		}
	}
	return all
}

// likelyErrno picks what a real kernel would most plausibly fail with.
func likelyErrno(v fault.Verb) syscall.Errno {
	switch action, _, _ := strings.Cut(strings.TrimPrefix(v.String(), "rdma_"), "_"); action {
	case "open", "create", "alloc", "reg", "rereg", "resize", "attach", "join":
		return syscall.ENOMEM
	}
	return syscall.EIO
}

// atDepths returns the series of a rule that strikes among so many requests.
func (o *Options) atDepths(rule fault.Rule, requests uint64) series {
	if len(o.Depths) == 0 {
		return series{rule, spread(requests), min(requests, defaultDepths)}
	}
	reached := slices.DeleteFunc(slices.Clone(o.Depths), func(d uint64) bool { return d >= requests })
	return series{rule, slices.Values(reached), uint64(len(reached))}
}

func (o *Options) workSeries(u usage) []series {
	sendStatus := verbs.RetryExcErr
	if u.iWARP {
		sendStatus = verbs.RemAccessErr // iWARP leaves retries to TCP
	}
	at := func(rule fault.Rule, requests uint64) series { return o.atDepths(keptTo(o.Only, rule), requests) }
	return []series{
		at(fault.Rule{Action: fault.Reset}, u.sends),
		at(fault.Rule{Action: fault.PortDown}, u.sends),
		at(fault.Rule{Action: fault.WCError, Status: sendStatus}, u.sends),
		at(fault.Rule{Action: fault.WCError, Status: verbs.LocLenErr, Op: fault.OpRecv}, u.receives),
		at(fault.Rule{Action: fault.PortDown, For: shortFlap}, u.sends),
		at(fault.Rule{Action: fault.PortDown, For: o.Outage}, u.sends),
		at(fault.Rule{Action: fault.Drop}, u.sends),
		{keptTo(o.Only, fault.Rule{Action: fault.Drop, Prob: lossRate}), spread(1), min(u.sends/lossRequests, 1)},
	}
}

// nodeSeries has a partition and a freeze end, since programs may rightly wait for that.
func (o *Options) nodeSeries(u usage) (all []series) {
	for _, node := range u.victims {
		for _, rule := range []fault.Rule{{Action: fault.Partition, For: o.Outage}, {Action: fault.Kill}, {Action: fault.Freeze, For: o.Outage}} {
			rule.Targets = fault.Names(node)
			all = append(all, o.atDepths(rule, u.allSends))
		}
	}
	return all
}

// spread yields each number below n once: the first, the last, and then the
// middle of every gap that remains.
func spread(n uint64) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		if n == 0 || !yield(0) || n == 1 || !yield(n-1) {
			return
		}
		type gap struct{ low, high uint64 }
		for gaps := []gap{{0, n - 1}}; len(gaps) > 0; gaps = gaps[1:] {
			g := gaps[0]
			middle := g.low + (g.high-g.low)/2
			if middle == g.low {
				continue
			}
			if !yield(middle) {
				return
			}
			gaps = append(gaps, gap{g.low, middle}, gap{middle, g.high})
		}
	}
}
