package check

import (
	"errors"
	"maps"
	"slices"
	"syscall"

	"gsiw/internal/nic"
	"gsiw/internal/stack"
	"gsiw/internal/uapi"
	"gsiw/verbs"
)

// process is one program image, with all that it has on every device.
type process struct {
	*Checker
	uapi.Process
	name     string
	contexts []*context

	pinned      map[*region]struct{} // its regions, less those that are paged on demand
	lockedBytes uint64

	incoming claims   // what the NIC has yet to write
	watches  []*watch // what the program must not write
	veil     *veil
	posts    uint64 // send requests so far
	receives uint64

	schedule
	suspect   *suspect
	explained bool // a finding says better why it may have failed
}

// context is a nic.Context.
type context struct {
	*Checker
	core  *nic.Context
	users []*process // more than one after a fork

	receivers []*recvQueue
	graveyard graveyard
	windows   map[uint32]*window // by the index of their keys
	failures  []failedDestroy
}

// failedDestroy is an object that the program has failed to destroy.
type failedDestroy struct {
	subject
	object any
	reason string
	site   stack.Stack
}

// find returns the record of a process, or nil.
func (c *Checker) find(p uapi.Process) *process {
	for _, known := range c.processes[p.PID()] {
		if known.Process == p {
			return known
		}
	}
	return nil
}

// enter returns the records of a context, and of a process that uses it.
func (c *Checker) enter(core *nic.Context, caller uapi.Process) (*context, *process) {
	x := c.contexts[core]
	if x == nil {
		x = &context{Checker: c, core: core, windows: map[uint32]*window{}}
		c.contexts[core] = x
	}
	p := c.find(caller)
	if p == nil {
		p = &process{Checker: c, Process: caller, name: caller.Name(), pinned: map[*region]struct{}{}}
		p.startSchedule()
		c.processes[p.PID()] = append(c.processes[p.PID()], p)
	}
	if !slices.Contains(x.users, p) {
		x.users, p.contexts = append(x.users, p), append(p.contexts, x)
	}
	return x, p
}

// alive reports whether the image still exists. Call it from outside.
func (p *process) alive() bool {
	_, err := p.Read([]verbs.Segment{{Data: make([]byte, 1)}})
	return !errors.Is(err, syscall.ESRCH)
}

// close forgets a context, before the engine destroys what is left in it.
func (x *context) close() {
	x.reportFailures()
	for _, p := range x.users {
		p.keepSuspect()
	}
	for _, core := range x.core.QPs() {
		if q := x.qps[core]; q != nil {
			q.destroyed()
		}
	}
	for _, core := range x.core.SRQs() {
		x.forgetSRQ(core)
	}
	for _, core := range x.core.CQs() {
		x.forgetCQ(core)
	}
	for _, m := range x.core.MRs() {
		if r, ok := m.Layout().Memory.(*region); ok {
			r.end(nil)
		}
	}
	for _, p := range x.users {
		if p.contexts = without(p.contexts, x); len(p.contexts) == 0 {
			p.releaseAll()
			p.endEpisode()
			x.processes[p.PID()] = without(x.processes[p.PID()], p)
		}
	}
	maps.DeleteFunc(x.processes, func(_ int, list []*process) bool { return len(list) == 0 })
	delete(x.contexts, x.core)
}

func (x *context) reportFailures() {
	for _, f := range x.failures {
		f.report(DestroyIgnored, Warning, []Site{at("destroyed", f.site)}, "a destroy failed and was not repeated: %s", f.reason)
	}
	x.failures = nil
}

// keepSuspect is for a process that has ended without cleaning up.
func (p *process) keepSuspect() {
	const maxSuspects = 16
	if p.suspect != nil {
		p.suspects = append(p.suspects[max(0, len(p.suspects)+1-maxSuspects):], *p.suspect)
		p.suspect = nil
	}
}
