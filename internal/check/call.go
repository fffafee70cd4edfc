package check

import (
	"cmp"
	"math"
	"slices"
	"time"

	"gsiw/cq"
	"gsiw/internal/fault"
	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/stack"
	"gsiw/internal/transport/peers"
	"gsiw/internal/uapi"
	"gsiw/verbs"
)

// Call is one command of a program. Its methods are the hooks of uverbs and ucma,
// and do nothing on nil, which is what they have without a checker.
type Call struct {
	*Checker
	caller  uapi.Process
	site    stack.Stack
	sampler func() stack.Stack
	// memlock is the caller's RLIMIT_MEMLOCK, if the call registers memory.
	memlock uint64
	// direct names the profile whose rings the caller reads by itself, if the call makes a CQ.
	direct string
}

// Begin notes who makes a command, and where. It returns nil for one that has no hook.
// Call it from outside.
func (c *Checker) Begin(caller uapi.Caller, verb fault.Verb) *Call {
	registers := verb == fault.VerbRegMR || verb == fault.VerbReregMR
	switch {
	case c == nil, c.opts.OnlyFork && !registers && verb != fault.VerbDeregMR:
		return nil
	case verb == fault.VerbGetCMEvent:
		return &Call{Checker: c, caller: caller.Process()}
	case verb == fault.VerbQueryDevice, verb == fault.VerbQueryPort:
		return nil
	}
	call := &Call{Checker: c, caller: caller.Process(), site: caller.Stack(), memlock: unlimited}
	if registers && !c.opts.OnlyFork {
		call.memlock = memlockOf(call.caller.PID())
	}
	if verb == fault.VerbCreateQP || verb == fault.VerbCreateSRQ {
		call.sampler = caller.Sampler()
	}
	if verb == fault.VerbCreateCQ && len(call.site) > 0 {
		call.direct = c.directAccess(call.site[0].Module)
	}
	return call
}

func (c *Call) about(ctx *nic.Context) (*context, subject) {
	x, p := c.enter(ctx, c.caller)
	c.stir()
	return x, subject{proc: p, device: ctx.Device(), sampler: c.sampler}
}

// CQ returns the ring for the engine to use, and the size to tell the program. sent is
// the size that the provider sent, and channel is zero if the CQ has none.
func (c *Call) CQ(ctx *nic.Context, core *nic.CQ, ring nic.CQRing, spec *profile.CQSpec, sent uint32, channel uapi.FileID) (nic.CQRing, uint32) {
	if c == nil {
		return ring, spec.Entries
	}
	_, s := c.about(ctx)
	q := &completionQueue{subject: s, core: core, ring: ring, unpolled: spec.Unpolled, bottomless: spec.IgnoreOverrun, made: c.site}
	q.wakeups = wakeups{channel: channel, unreadEvents: spec.UnreadEvents, guessing: spec.Guessing, timer: c.fabric.NewTimer(q.lookForSleeper)}
	q.direct = q.bottomless || c.direct == ctx.Device().Profile()
	c.cqs[core] = q
	return q, q.resize(sent, spec.Entries)
}

// ResizeCQ returns the size to tell the program.
func (c *Call) ResizeCQ(core *nic.CQ, sent, granted uint32) uint32 {
	if c == nil {
		return granted
	}
	return c.cqs[core].resize(sent, granted)
}

// Arm serves req_notify_cq. All that was kept back completes first, as it would have on a
// kind device, so a program that does not poll again loses its wake-up every time.
func (c *Call) Arm(core *nic.CQ, kind cq.Arm) {
	if c == nil {
		core.Arm(kind)
		return
	}
	if c.Before(core); c.cqs[core] != nil {
		c.cqs[core].arm(kind, c.site)
	}
}

// QP returns the rings for the engine to use.
func (c *Call) QP(spec *profile.QPSpec, sq nic.SendRing, rq nic.RecvRing, sent verbs.QPCap) (nic.SendRing, nic.RecvRing) {
	if c == nil {
		return sq, rq
	}
	core, cfg := spec.QP, spec.QP.Config()
	x, s := c.about(core.Context())
	s.qp = core
	q := &queuePair{
		subject: s, ctx: x, core: core, ring: sq, made: c.site, kind: cfg.Type, signalAll: cfg.SignalAll,
		sendCQ: c.cqs[cfg.SendCQ], recvCQ: c.cqs[cfg.RecvCQ], limits: limitsOf(sent, spec.Cap, c.cqs[cfg.SendCQ].software()),
	}
	if c.qps[core] = q; cfg.SRQ != nil {
		q.rq = c.srqs[cfg.SRQ]
		q.rq.attach(q)
		return q, rq
	}
	q.rq = &recvQueue{subject: s, ring: rq, pd: core.PD(), made: c.site, maxWR: sent.MaxRecvWR, maxSGE: q.limits.MaxRecvSGE}
	q.rq.open(x, spec.Keep)
	q.rq.attach(q)
	if rq == nil {
		return q, nil
	}
	return q, q.rq
}

// limitsOf returns the sizes to hold a QP to.
func limitsOf(sent, granted verbs.QPCap, software bool) verbs.QPCap {
	sent.MaxSendSGE, sent.MaxRecvSGE = limitOf(sent.MaxSendSGE, granted.MaxSendSGE, software), limitOf(sent.MaxRecvSGE, granted.MaxRecvSGE, software)
	sent.MaxInline = limitOf(sent.MaxInline, granted.MaxInline, software)
	return sent
}

// limitOf returns no limit unless the device has been generous. A provider for hardware
// enforces its own, which may be higher, and a program that writes WQEs by itself knows the card's.
func limitOf(sent, granted uint32, software bool) uint32 {
	if software || granted > sent {
		return sent
	}
	return math.MaxInt32
}

// Grant returns the sizes to answer create_qp with: no more requests and inline bytes
// than were asked for, so that a program which goes by the answer is right. A provider
// refuses what is beyond the answer, so the usual mistakes, inline data that was never
// asked for and a spare SGE, are left room to be seen.
func (c *Call) Grant(sent, granted verbs.QPCap) verbs.QPCap {
	if c != nil {
		granted.MaxSendWR = min(granted.MaxSendWR, cmp.Or(sent.MaxSendWR, granted.MaxSendWR))
		granted.MaxRecvWR = min(granted.MaxRecvWR, cmp.Or(sent.MaxRecvWR, granted.MaxRecvWR))
		granted.MaxInline = min(granted.MaxInline, cmp.Or(sent.MaxInline, granted.MaxInline))
	}
	return granted
}

// Query follows query_qp, which tells the program how much room there really is.
func (c *Call) Query(core *nic.QP) {
	if c == nil || c.qps[core] == nil {
		return
	}
	q, told := c.qps[core], core.Config().Cap
	l := &q.limits
	l.MaxSendWR, l.MaxSendSGE, l.MaxInline = max(l.MaxSendWR, told.MaxSendWR), max(l.MaxSendSGE, told.MaxSendSGE), max(l.MaxInline, told.MaxInline)
	q.rq.maxWR, q.rq.maxSGE = max(q.rq.maxWR, told.MaxRecvWR), max(q.rq.maxSGE, told.MaxRecvSGE)
}

// SRQ is as CQ.
func (c *Call) SRQ(ctx *nic.Context, spec *profile.SRQSpec, ring nic.RecvRing, sent nic.SRQAttr, granted *nic.SRQAttr) nic.RecvRing {
	if c == nil {
		return ring
	}
	core := spec.SRQ
	x, s := c.about(ctx)
	q := &recvQueue{subject: s, srq: core, ring: ring, pd: core.PD(), made: c.site, maxSGE: limitOf(sent.MaxSGE, granted.MaxSGE, spec.Keep != nil)}
	q.open(x, spec.Keep)
	c.srqs[core] = q
	q.completeTo(c.cqs[core.CQ()]) // which only one for XRC has
	granted.MaxWR = c.ResizeSRQ(core, sent.MaxWR, granted.MaxWR)
	return q
}

// ResizeSRQ is as ResizeCQ.
func (c *Call) ResizeSRQ(core *nic.SRQ, sent, granted uint32) uint32 {
	if c == nil {
		return granted
	}
	q := c.srqs[core]
	if q.maxWR = max(sent, granted); q.free == nil { // a provider for hardware rounds up by itself
		return granted
	}
	q.maxWR = min(sent, granted)
	return q.maxWR
}

// Post comes before a doorbell that is a command, and says where its requests were posted.
func (c *Call) Post(core *nic.QP) {
	if c != nil && c.qps[core] != nil {
		c.qps[core].posting = c.site
	}
}

// Modify comes before a change to a QP.
func (c *Call) Modify(core *nic.QP) {
	if c == nil {
		return
	}
	if q := c.qps[core]; q != nil && core.State() < verbs.StateRTR && !q.iWARP() {
		q.connected = c.site
	}
}

// TakeCMEvent comes before the program hears from rdma_cm, which on a NIC is after the
// completions of all that has ended by then.
func (c *Call) TakeCMEvent() {
	if c != nil && c.find(c.caller) != nil {
		c.find(c.caller).releaseCompletions()
	}
}

// Before comes before an object of the engine is destroyed, or a QP or CQ is changed. Any
// NIC would get on with the requests that use it during the call, so they are let go. It
// may let the engine run, after which the object has to be looked up again.
func (c *Call) Before(object any) {
	if c == nil {
		return
	}
	c.fabric.Poll() // what was posted before this call is seen before it
	uses := func(*queuePair) bool { return false }
	switch o := object.(type) {
	case *nic.QP:
		uses = func(q *queuePair) bool { return q.core == o }
	case *nic.CQ:
		uses = func(q *queuePair) bool { return c.cqs[o] != nil && q.completesTo(c.cqs[o]) }
	case *nic.MR:
		if r, ok := o.Layout().Memory.(*region); ok {
			r.reportUser(c.site)
			uses = func(q *queuePair) bool {
				return slices.ContainsFunc(q.waiting, func(w *request) bool { return r.serves(&w.work) })
			}
		}
	}
	released := c.hurry(uses)
	if o, ok := object.(*nic.QP); ok && o.Config().Type == verbs.SRD {
		// SRD keeps each request a little longer, to shuffle them.
		c.fabric.Yield(func() { time.Sleep(peers.MaxShuffle) })
		released = true
	}
	if released {
		c.fabric.Yield(func() {})
	}
	if o, ok := object.(*nic.CQ); ok && c.cqs[o] != nil && c.cqs[o].proc.withholds(c.cqs[o]) {
		c.cqs[o].proc.releaseCompletions()
	}
}

// Destroy calls destroy, which ends an object or fails. object is the engine's, or
// else anything that tells it from others.
func (c *Call) Destroy(ctx *nic.Context, object any, destroy func() error) error {
	if c == nil {
		return destroy()
	}
	x, s := c.about(ctx)
	s.proc.suspect = nil
	err := destroy()
	x.failures = slices.DeleteFunc(x.failures, func(f failedDestroy) bool { return f.object == object })
	if err != nil {
		x.failures = append(x.failures, failedDestroy{s, object, err.Error(), c.site})
		return err
	}
	switch o := object.(type) {
	case *nic.MR:
		if r, ok := o.Layout().Memory.(*region); ok {
			r.end(c.site)
		}
	case *nic.MW:
		x.window(o.Key()).ended = c.site
	case *nic.AH:
		x.destroyedAH(o, c.site)
	case *nic.SRQ:
		c.forgetSRQ(o)
	case *nic.CQ:
		c.forgetCQ(o)
	}
	return nil
}
