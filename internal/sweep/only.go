package sweep

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"gsiw/control"
	"gsiw/internal/fault"
	"gsiw/verbs"
)

// ParseOnly reads selectors such as "comm=server,node=a+b" into a rule.
func ParseOnly(text string) (fault.Rule, error) {
	const keys = "comm node dev"
	for word := range strings.SplitSeq(text, ",") {
		key, _, _ := strings.Cut(strings.ToLower(word), "=")
		if !slices.Contains(strings.Fields(keys), strings.TrimSpace(key)) {
			return fault.Rule{}, fmt.Errorf("%q selects nothing; use comm=NAME, node=NAME or dev=NAME", word)
		}
	}
	return fault.Parse(fault.Stall.String() + "," + text)
}

// usage is what the faults can strike.
type usage struct {
	calls           map[string]uint64 // by verb
	sends, receives uint64
	iWARP           bool

	victims  []string // nodes
	allSends uint64   // set off the faults of nodes, which may send nothing themselves
}

func usageOf(clean *control.Status) usage {
	u := usage{calls: clean.Verbs}
	for _, d := range clean.Devices {
		u.sends += d.Work.Sends
		u.receives += d.Work.Receives
		u.iWARP = u.iWARP || d.Transport == verbs.IWARP.String()
	}
	if u.allSends = u.sends; len(clean.Nodes) > 1 {
		for _, n := range clean.Nodes {
			u.victims = append(u.victims, n.Name)
		}
	}
	return u
}

// narrow reduces the usage to what Only selects. It makes another run, in which
// rules that never fire do the counting, so that they count as the faults will.
func (s *sweeper) narrow(ctx context.Context, u usage) (usage, error) {
	counter := func(action fault.Action, v fault.Verb) string {
		r := keptTo(s.Only, fault.Rule{Action: action, Verb: v, After: fault.Optional[uint64]{Value: math.MaxInt64, Set: true}})
		if v != 0 {
			r.Errno = likelyErrno(v)
		}
		return r.String()
	}
	flags := []string{"--fault", counter(fault.Stall, 0), "--fault", counter(fault.RNR, 0)}
	for v := fault.VerbOpenDevice; v < fault.NumVerbs; v++ {
		if u.calls[v.String()] != 0 {
			flags = append(flags, "--fault", counter(fault.VerbError, v))
		}
	}
	s.say("running again, to count what --only selects")
	r, err := s.runClean(ctx, flags)
	if err != nil {
		return u, err
	}
	matched := map[string]uint64{}
	for _, rule := range r.report.Rules {
		matched[rule.Text] = rule.Matched
	}
	u.sends, u.receives, u.calls = matched[counter(fault.Stall, 0)], matched[counter(fault.RNR, 0)], map[string]uint64{}
	for v := fault.VerbOpenDevice; v < fault.NumVerbs; v++ {
		if n := matched[counter(fault.VerbError, v)]; n != 0 {
			u.calls[v.String()] = n
		}
	}
	seen := slices.Concat(r.ended, r.running, r.untraced)
	if len(u.calls) == 0 {
		return u, fmt.Errorf("--only selects nothing that the command did; the programs that used a device are %s", namesOf(seen))
	}
	u.victims = slices.DeleteFunc(u.victims, func(node string) bool {
		runs := func(p life) bool { return p.Node == node && s.Only.Command.SelectsCommand(p.Name) }
		return s.Only.Device != "" || !s.Only.Node.Selects(node) || s.Only.Command != "" && !slices.ContainsFunc(seen, runs)
	})
	return u, nil
}

// keptTo gives a rule the selectors of only.
func keptTo(only *fault.Rule, r fault.Rule) fault.Rule {
	if only != nil {
		r.Node, r.Command, r.Device = only.Node, only.Command, only.Device
	}
	return r
}

func namesOf(lives []life) string {
	var names []string
	for _, p := range lives {
		names = append(names, strings.TrimSuffix(printable(p.Name)+" on "+printable(p.Node), " on "))
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ", ")
}
