package nic

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// runBudget bounds one hold of the lock. A turn costs one, and one more for
// each packetsPerCost packets, so that the budget is about a megabyte.
const (
	runBudget      = 64
	packetsPerCost = 4
)

// run does the work that is due, within the budget. Answers go before timers,
// so that a busy engine does not time out on itself.
func (f *Fabric) run() {
	for spent := 0; spent < runBudget; spent++ {
		switch {
		case f.urgent.len() > 0:
			q := f.urgent.pop()
			q.urgent = false
			spent += q.answer() / packetsPerCost
		case f.deferred.len() > 0:
			f.deferred.pop()()
		case f.timers.due(f.now):
			f.timers.fire()
		case f.ready.len() > 0:
			q := f.ready.pop()
			q.ready = false
			spent += q.turn() / packetsPerCost
		default:
			return
		}
	}
}

func (f *Fabric) busy() bool {
	return f.deferred.len()+f.urgent.len()+f.ready.len() > 0 || f.timers.due(f.now)
}

// Advance lets d of virtual time pass, and does all the work that falls in it.
func (f *Fabric) Advance(d time.Duration) {
	end := f.now + d
	for {
		for f.poll() || f.busy() {
			f.run()
		}
		when, ok := f.timers.next()
		if !ok || when > end {
			f.now = end
			return
		}
		f.now = when
	}
}

// Poller looks for doorbells that are plain stores to memory.
type Poller interface {
	// Poll rings the doorbells that it finds, and reports whether there were
	// any. It runs every few dozen microseconds while the fabric is busy, and
	// every few milliseconds otherwise, so it should make no system call.
	Poll() bool
}

// AddPoller has the engine call p until RemovePoller.
func (f *Fabric) AddPoller(p Poller) {
	f.pollers[p] = struct{}{}
	f.markActive()
}

// RemovePoller undoes AddPoller.
func (f *Fabric) RemovePoller(p Poller) { delete(f.pollers, p) }

func (f *Fabric) poll() (found bool) {
	for p := range f.pollers {
		found = p.Poll() || found
	}
	if found {
		f.tick() // the doorbell may be newer than the clock, and its timers must not run short
		f.markActive()
	}
	return found
}

// inOrder returns a set of QPs in their order of creation.
func inOrder(qps map[*QP]struct{}) []*QP {
	return slices.SortedFunc(maps.Keys(qps), func(a, b *QP) int { return cmp.Compare(a.order, b.order) })
}

// Idle reports whether the engine has no work, no timer and no open stream.
func (f *Fabric) Idle() bool {
	streams := slices.ContainsFunc(f.devices, func(d *Device) bool { return len(d.streams)+len(d.listeners) > 0 })
	return !f.busy() && f.timers.Len() == 0 && len(f.pacers) == 0 && !streams
}
