package daemon

import (
	"fmt"
	"slices"
	"strings"

	"gsiw/internal/nic"
)

// maxProblems bounds the different problems that are remembered.
const maxProblems = 1000

// Problem is a refused verb or a failed request, and how often it happened.
type Problem struct {
	nic.Problem // the first time
	Count       int
}

func (p Problem) String() string {
	where := []string{p.Device}
	if p.PID != 0 {
		where = append(where, fmt.Sprint("pid ", p.PID))
	}
	if p.QPN != 0 {
		where = append(where, fmt.Sprint("QP ", p.QPN))
	}
	text := fmt.Sprintf("%s: %s: %s", strings.TrimSpace(strings.Join(where, " ")), p.What, p.Reason)
	if p.Count > 1 {
		text += fmt.Sprintf(" (%d times)", p.Count)
	}
	return strings.TrimPrefix(text, ": ")
}

// problemLog folds problems that differ only in their process and QP.
type problemLog struct {
	list   []Problem
	places map[nic.Problem]int // in list
}

// add reports whether the problem is of a new kind, and was kept.
func (l *problemLog) add(p nic.Problem) bool {
	kind := nic.Problem{Device: p.Device, What: p.What, Reason: p.Reason}
	if n, seen := l.places[kind]; seen {
		l.list[n].Count++
		return false
	}
	if len(l.list) == maxProblems {
		return false
	}
	if l.places == nil {
		l.places = map[nic.Problem]int{}
	}
	l.places[kind] = len(l.list)
	l.list = append(l.list, Problem{p, 1})
	return true
}

func (d *Daemon) noteProblem(p nic.Problem) {
	if d.problems.add(p) {
		d.log.Info(Problem{p, 1}.String())
	}
}

func (d *Daemon) noteLeak(p nic.Problem) { d.log.Warn(Problem{p, 1}.String()) }

// Problems returns what has gone wrong for programs, oldest first.
func (d *Daemon) Problems() []Problem {
	d.Fabric.Lock()
	defer d.Fabric.Unlock()
	return slices.Clone(d.problems.list)
}
