package check

import (
	"slices"
	"time"

	"gsiw/internal/nic"
	"gsiw/internal/stack"
	"gsiw/verbs"
)

// window is what has last happened to a memory window.
type window struct{ ended stack.Stack }

func (x *context) window(key verbs.Key) *window {
	if x.windows[key.Index()] == nil {
		x.windows[key.Index()] = new(window)
	}
	return x.windows[key.Index()]
}

// noteWindows remembers the request that ends a window's present key.
func (q *queuePair) noteWindows(r *request) {
	const maxWindows = 1 << 16
	x, key := q.ctx, r.Invalidate
	switch {
	case r.Opcode == verbs.BindWindow:
		key = r.Bind.Window
	case r.Opcode == verbs.SendInv && q.peer != nil:
		x = q.peer.ctx
	case r.Opcode != verbs.LocalInv:
		return
	}
	if len(x.windows) < maxWindows {
		x.window(key).ended = r.site
	}
}

// reportUser reports a request that still needs a region which is being deregistered.
func (r *region) reportUser(site stack.Stack) {
	if w := r.findUser(); w != nil {
		w.subject().report(EndedInUse, Warning, append([]Site{at("deregistered", site)}, w.sites()...),
			"region %v was deregistered while %v was outstanding", r.key, w)
	}
}

func (r *region) serves(w *work) bool {
	return slices.ContainsFunc(w.pieces, func(p piece) bool { return p.region == r })
}

func (r *region) findUser() *work {
	const maxLooks = 256 // each may be a system call
	for i, q := range r.ctx.receivers {
		if q.pd != r.pd || !q.live() {
			continue
		}
		if i < maxLooks {
			q.look()
		}
		for _, recv := range q.waiting {
			if r.serves(&recv.work) {
				return &recv.work
			}
		}
		for _, user := range q.users {
			for _, send := range user.outstanding() {
				if user.receiving() && r.serves(&send.work) {
					return &send.work
				}
			}
		}
	}
	return nil
}

// destroyedAH reports a datagram that still needs an address handle. A request does not
// say which it was posted with, so there must be no other one for its destination.
func (x *context) destroyedAH(ah *nic.AH, site stack.Stack) {
	same := func(a verbs.AHAttr) bool { return a.DLID == ah.Attr().DLID && (!a.Global || a.DGID == ah.Attr().DGID) }
	for _, rq := range x.receivers {
		for _, q := range rq.users {
			if q.core.Peer().IsValid() || !q.receiving() {
				continue
			}
			for _, r := range q.outstanding() {
				if same(r.Dest.Addr) && !slices.ContainsFunc(x.core.AHs(), func(other *nic.AH) bool { return same(other.Attr()) }) {
					q.report(EndedInUse, Warning, append([]Site{at("destroyed", site)}, r.sites()...),
						"the address handle of %v was destroyed while that was outstanding", &r.work)
					return
				}
			}
		}
	}
}

// failed explains a request that has failed. A send request is still active then.
func (q *queuePair) failed(c *verbs.Completion) {
	var w *work
	if c.Recv && q.rq.last != nil {
		w = &q.rq.last.work
	} else if !c.Recv && len(q.active) > 0 {
		w = &q.active[0].work
	}
	switch cause := c.Failure.Cause; {
	case w == nil:
	case cause == verbs.CauseTimeout:
		q.checkUnanswered()
	case cause == verbs.CauseLength && c.Recv && c.Status == verbs.LocLenErr && q.kind != verbs.UD:
		q.report(ReceiveTooSmall, Warning, w.sites(), "%v has failed: %s", w, c.Failure.Reason)
	case cause == verbs.CauseKey && c.Status == verbs.LocProtErr:
		dead := w.dead
		if i := slices.IndexFunc(w.pieces, func(p piece) bool { return p.region.ended }); i >= 0 {
			dead = w.pieces[i].region
		}
		if dead != nil {
			q.report(EndedInUse, Error, []Site{at("deregistered", dead.endedAt), at(posted, w.site), dead.site(), w.queueSite()},
				"%v has failed, because region %v had been deregistered", w, dead.key)
		}
	}
}

// refusedKey explains why the peer has not known the R_Key of a request. On iWARP a
// write may have completed by then.
func (q *queuePair) refusedKey() {
	x, pd := q.peer.ctx, q.peer.core.PD()
	for _, r := range append(slices.Clone(q.active), q.lastRemote) {
		if r == nil || !r.hasRKey() || x.regions[keyIn{pd, r.RKey.Twin()}] != nil {
			continue
		}
		if dead := x.graveyard.find(keyIn{pd, r.RKey.Twin()}); dead != nil {
			q.report(EndedInUse, Warning, q.sites(at("deregistered", dead.endedAt), at(posted, r.site), dead.site()),
				"%v was refused, because the peer had deregistered its region", &r.work)
			return
		}
		if w := x.windows[r.RKey.Index()]; w != nil {
			q.report(EndedInUse, Warning, q.sites(at("window ended", w.ended), at(posted, r.site)),
				"%v was refused, because its window had been invalidated, bound again or freed", &r.work)
			return
		}
	}
}

// Object is what the library keeps for something that can have events.
type Object struct {
	Name string // such as "CQ 16"
	// Addr is the program's handle, and Size how far from there the library's condition variable may lie.
	Addr, Size uint64
}

// The sizes that reach the condition variables of libibverbs's objects, and of librdmacm's ids.
const (
	VerbsObjectSize = 160
	CMIDSize        = 576
)

// ackWait is how long a destroy may wait for another thread to acknowledge an event.
const ackWait = 300 * time.Millisecond

// AwaitAcks follows a destroy that has told the library of events that were read. That
// then sleeps, inside the object, until all of them are acknowledged.
func (c *Call) AwaitAcks(device *nic.Device, o Object, events uint32) {
	if c == nil || events == 0 || device == nil {
		return
	}
	s := subject{proc: c.find(c.caller), device: device}
	if s.proc == nil { // it has no context, and so is known to nothing else
		s.proc = &process{Checker: c.Checker, Process: c.caller, name: c.caller.Name()}
	}
	c.fabric.After(ackWait, func() {
		var threads []thread
		c.fabric.Outside(func() { threads = threadsOf(s.proc.PID(), false) }, func() {
			if !slices.ContainsFunc(threads, func(t thread) bool { return t.sleepsOn(span{o.Addr, o.Addr + o.Size}) }) {
				return
			}
			severity := Error
			if len(threads) > 1 {
				severity = Warning
			}
			s.report(EventNotAcked, severity, []Site{at("destroyed", c.site)},
				"the destroying of %s waits, as not all of its events were acknowledged; the program has read %d", o.Name, events)
		})
	})
}
