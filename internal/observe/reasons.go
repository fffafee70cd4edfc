package observe

import (
	"container/list"
	"regexp"

	"gsiw/internal/nic"
	"gsiw/verbs"
)

// maxProblems bounds the different problems that are remembered, and that are told.
const maxProblems = 1000

// Reasons is an observer that remembers why things have failed. It folds
// problems that differ only in their process and QP, and refusals that differ in
// their numbers and nodes too: libraries find a device's limits by asking for too much.
type Reasons struct {
	// Tell, if not nil, hears of each problem that is not folded into an earlier one.
	Tell func(Problem)

	recent folder
	told   int
	blamed *verbs.Failure // of the latest failed request, whose QP stops for the same reason
}

// Observe implements nic.Observer.
func (r *Reasons) Observe(event nic.Event) {
	switch e := event.(type) {
	case nic.Completed:
		if e.Completion.Failure != nil {
			r.blamed = e.Completion.Failure
		}
	case nic.Moved:
		if e.Failure == r.blamed {
			return
		}
	}
	if p, ok := problemOf(event); ok && r.recent.add(p, p.Code == Refused) && r.Tell != nil && r.told < maxProblems {
		r.told++
		r.Tell(p)
	}
}

// Problems returns what has gone wrong, in the order in which each last happened.
func (r *Reasons) Problems() []Problem { return r.recent.problems() }

// Alike folds problems further, whatever the numbers in their reasons. A hundred
// QPs that fail for one cause then leave room for the cause.
func Alike(problems []Problem) []Problem {
	var f folder
	for _, p := range problems {
		f.add(p, true)
	}
	return f.problems()
}

// folder keeps the latest problem of each sort.
type folder struct {
	order  list.List // of folded, latest last
	places map[sort]*list.Element
}

type sort struct {
	Kind
	node, device string
}

type folded struct {
	sort    sort
	problem Problem
}

var numbers = regexp.MustCompile(`\b(0x[0-9a-f]+|[0-9]+)\b`)

// add reports whether the problem is of a new sort.
func (f *folder) add(p Problem, anyNumbers bool) bool {
	s := sort{p.Kind, p.Node, p.Device}
	if anyNumbers {
		s.node, s.Reason = "", numbers.ReplaceAllString(p.Reason, "#")
	}
	place, seen := f.places[s]
	switch {
	case seen:
		old := f.order.Remove(place).(folded).problem
		p.Count, p.Varied = p.Count+old.Count, p.Varied || old.Varied || p.Reason != old.Reason
	case f.places == nil:
		f.places = map[sort]*list.Element{}
	case len(f.places) == maxProblems:
		delete(f.places, f.order.Remove(f.order.Front()).(folded).sort)
	}
	f.places[s] = f.order.PushBack(folded{s, p})
	return !seen
}

func (f *folder) problems() (all []Problem) {
	for e := f.order.Front(); e != nil; e = e.Next() {
		all = append(all, e.Value.(folded).problem)
	}
	return all
}
