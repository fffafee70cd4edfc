package check

import (
	"slices"

	"gsiw/cq"
	"gsiw/internal/fault"
	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/stack"
	"gsiw/internal/uapi"
	"gsiw/verbs"
)

// Call is one command of a program. Its methods are the hooks of uverbs and ucma,
// and do nothing on nil, which is what they have without a checker.
type Call struct {
	*Checker
	caller uapi.Process
	site   stack.Stack
	// memlock is the caller's RLIMIT_MEMLOCK, if the call registers memory.
	memlock uint64
}

// Begin notes who makes a command, and where. It returns nil for one that has no hook.
// Call it from outside.
func (c *Checker) Begin(caller uapi.Caller, verb fault.Verb) *Call {
	registers := verb == fault.VerbRegMR || verb == fault.VerbReregMR
	switch {
	case c == nil, c.opts.OnlyFork && !registers && verb != fault.VerbDeregMR:
		return nil
	case verb == fault.VerbGetCMEvent, verb == fault.VerbQueryDevice, verb == fault.VerbQueryPort, verb == fault.VerbQueryQP:
		return nil
	}
	call := &Call{Checker: c, caller: caller.Process(), site: caller.Stack(), memlock: unlimited}
	if registers && !c.opts.OnlyFork {
		call.memlock = memlockOf(call.caller.PID())
	}
	return call
}

func (c *Call) about(ctx *nic.Context) (*context, subject) {
	x, p := c.enter(ctx, c.caller)
	c.stir()
	return x, subject{proc: p, device: ctx.Device()}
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

// Arm serves req_notify_cq. It may let the engine run, which leaves a CQ that was
// destroyed meanwhile alone.
func (c *Call) Arm(core *nic.CQ, kind cq.Arm) {
	if c == nil {
		core.Arm(kind)
		return
	}
	c.cqs[core].arm(kind, c.site)
}

// QP returns the rings for the engine to use. It may lower the sizes in granted.
func (c *Call) QP(spec *profile.QPSpec, sq nic.SendRing, rq nic.RecvRing, sent verbs.QPCap, granted *verbs.QPCap) (nic.SendRing, nic.RecvRing) {
	if c == nil {
		return sq, rq
	}
	core, cfg := spec.QP, spec.QP.Config()
	x, s := c.about(core.Context())
	s.qp = core
	q := &queuePair{
		subject: s, ctx: x, core: core, ring: sq, made: c.site, kind: cfg.Type, signalAll: cfg.SignalAll,
		sendCQ: c.cqs[cfg.SendCQ], recvCQ: c.cqs[cfg.RecvCQ], limits: sent,
	}
	grant(sent, granted)
	if c.qps[core] = q; cfg.SRQ != nil {
		q.rq = c.srqs[cfg.SRQ]
		q.rq.attach(q)
		return q, rq
	}
	q.rq = &recvQueue{subject: s, ring: rq, pd: core.PD(), made: c.site, maxWR: sent.MaxRecvWR, maxSGE: sent.MaxRecvSGE}
	q.rq.open(x, spec.Keep)
	q.rq.attach(q)
	if rq == nil {
		return q, nil
	}
	return q, q.rq
}

// grant gives a QP no more requests and inline bytes than it asked for, so that a
// program which goes by the answer is right.
// A provider refuses what is beyond the answer, so the usual mistakes, inline data
// that was never asked for and a spare SGE, are left room to be seen.
func grant(sent verbs.QPCap, granted *verbs.QPCap) {
	for _, size := range []struct{ sent, granted *uint32 }{
		{&sent.MaxSendWR, &granted.MaxSendWR}, {&sent.MaxRecvWR, &granted.MaxRecvWR}, {&sent.MaxInline, &granted.MaxInline},
	} {
		if *size.sent > 0 {
			*size.granted = min(*size.granted, *size.sent)
		}
	}
}

// SRQ is as QP.
func (c *Call) SRQ(ctx *nic.Context, spec *profile.SRQSpec, ring nic.RecvRing, sent nic.SRQAttr, granted *nic.SRQAttr) nic.RecvRing {
	if c == nil {
		return ring
	}
	core := spec.SRQ
	x, s := c.about(ctx)
	q := &recvQueue{subject: s, srq: core, ring: ring, pd: core.PD(), made: c.site, maxSGE: sent.MaxSGE}
	q.open(x, spec.Keep)
	c.srqs[core] = q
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
	if c != nil {
		c.qps[core].posting = c.site
	}
}

// Modify comes before a change to a QP.
func (c *Call) Modify(core *nic.QP) {
	if c == nil {
		return
	}
	if q := c.qps[core]; q != nil && core.State() < verbs.StateRTR {
		q.connected = c.site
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
	c.fabric.Poll() // what was posted before this call is seen before it
	err := destroy()
	x.failures = slices.DeleteFunc(x.failures, func(f failedDestroy) bool { return f.object == object })
	if err != nil {
		x.failures = append(x.failures, failedDestroy{s, object, err.Error(), c.site})
		return err
	}
	switch o := object.(type) {
	case *nic.MR:
		if r, ok := o.Layout().Memory.(*region); ok {
			r.deregistered(c.site)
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
