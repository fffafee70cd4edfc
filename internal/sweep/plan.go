package sweep

import (
	"iter"
	"slices"
	"strings"
	"syscall"

	"gsiw/control"
	"gsiw/internal/fault"
	"gsiw/verbs"
)

// defaultDepths is how many depths each fault among work requests is tried at.
const defaultDepths = 5

// series is one fault at several points, the most telling first.
type series struct {
	rule   fault.Rule
	points iter.Seq[uint64]
	length uint64
}

// plan returns at most limit rules to try on a program that did what clean
// shows, and how many more there would be. The series take turns, so that a
// small limit still tries each fault once.
func plan(clean *control.Status, depths []uint64, limit int) (rules []fault.Rule, leftOut uint64) {
	var rounds [][]fault.Rule
	var total uint64
	for _, s := range append(workSeries(clean, depths), verbSeries(clean)...) {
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

func verbSeries(clean *control.Status) (all []series) {
	for v := fault.VerbOpenDevice; v < fault.NumVerbs; v++ {
		if calls := clean.Verbs[v.String()]; calls != 0 {
			all = append(all, series{fault.Rule{Action: fault.VerbError, Verb: v, Errno: likelyErrno(v)}, spread(calls), calls})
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

func workSeries(clean *control.Status, depths []uint64) []series {
	var sends, receives uint64
	sendStatus := verbs.RetryExcErr
	for _, d := range clean.Devices {
		sends += d.Work.Sends
		receives += d.Work.Receives
		if d.Transport == verbs.IWARP.String() {
			sendStatus = verbs.RemAccessErr // iWARP leaves retries to TCP
		}
	}
	at := func(rule fault.Rule, requests uint64) series {
		if len(depths) == 0 {
			return series{rule, spread(requests), min(requests, defaultDepths)}
		}
		reached := slices.DeleteFunc(slices.Clone(depths), func(d uint64) bool { return d >= requests })
		return series{rule, slices.Values(reached), uint64(len(reached))}
	}
	return []series{
		at(fault.Rule{Action: fault.Reset}, sends),
		at(fault.Rule{Action: fault.PortDown}, sends),
		at(fault.Rule{Action: fault.WCError, Status: sendStatus}, sends),
		at(fault.Rule{Action: fault.WCError, Status: verbs.LocLenErr, Op: fault.OpRecv}, receives),
	}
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
