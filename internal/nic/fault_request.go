package nic

import (
	"fmt"

	"gsiw/internal/fault"
	"gsiw/qp"
	"gsiw/verbs"
)

// Call is a uverbs or rdma_cm command, and who makes it.
type Call struct {
	Verb   fault.Verb
	PID    int
	Device *Device // nil for an rdma_cm id that has none yet
	QP     *QP     // nil unless the command is about one
}

// Admit is asked before each command. It counts the call, and returns the error
// that a fault rule wants it to fail with.
func (f *Fabric) Admit(c Call) error {
	f.markActive()
	f.faults.verbs[c.Verb]++
	err := f.injectedError(c)
	if f.trace != nil {
		f.trace.hold()
	}
	return err
}

func (f *Fabric) injectedError(c Call) error {
	if !f.faults.set.Armed(fault.LevelVerb) {
		return nil
	}
	var subject fault.Subject
	if c.QP != nil {
		subject = c.QP.port.subject(c.QP)
	} else if c.Device != nil {
		subject.Device = c.Device.cfg.Name
	}
	subject.Verb, subject.PID = c.Verb, c.PID
	if fired := f.faults.match(fault.LevelVerb, &subject); len(fired) > 0 {
		return &verbs.Error{Errno: fired[0].Errno, Reason: injectedBy(fired[0]).Reason}
	}
	return nil
}

// Refused reports why a command failed.
func (f *Fabric) Refused(c Call, err error) {
	p := Problem{PID: c.PID, What: fmt.Sprintf("%v: %s", c.Verb, errnoName(err)), Reason: err.Error()}
	if c.Device != nil {
		p.Device = c.Device.cfg.Name
	}
	if c.QP != nil {
		p.QPN = c.QP.num
	}
	f.report(p)
}

// VerbCounts returns how often each command has been called.
func (f *Fabric) VerbCounts() [fault.NumVerbs]uint64 { return f.faults.verbs }

// Admit is Fabric.Admit for a command on the context. After a reset it gives
// EIO, except for what a program needs to drain its queues and clean up.
func (c *Context) Admit(v fault.Verb, pid int, q *QP) error {
	if err := c.dev.fabric.Admit(Call{Verb: v, PID: pid, Device: c.dev, QP: q}); err != nil {
		return err
	}
	switch v {
	case fault.VerbReqNotifyCQ, fault.VerbQueryQP, fault.VerbModifyQP, fault.VerbDetachMcast,
		fault.VerbDestroyQP, fault.VerbDestroySRQ, fault.VerbDestroyCQ, fault.VerbDestroyAH,
		fault.VerbDeallocMW, fault.VerbDeregMR, fault.VerbDeallocPD:
		return nil
	}
	return c.usable()
}

func (q qpHost) InspectSend(wr *verbs.SendWR) qp.Verdict {
	q.ctx.dev.stats.SendRequests++
	f := q.fabric()
	if !f.faults.set.Armed(fault.LevelDevice) && !f.faults.set.Armed(fault.LevelRequest) {
		return qp.Verdict{}
	}
	subject := q.port.subject(q.QP)
	if subject.Op = fault.OpOf(wr.Opcode); q.cfg.Type == verbs.UD {
		subject.Peer = wr.Dest.Addr.DGID.Addr()
	}
	for _, a := range f.faults.match(fault.LevelDevice, &subject) {
		q.before(func() { f.faults.act(a, q.port, q.QP) })
	}
	return q.judge(&subject, q.cfg.SendCQ)
}

func (q qpHost) InspectRecv() qp.Verdict {
	if !q.fabric().faults.set.Armed(fault.LevelRequest) {
		return qp.Verdict{}
	}
	subject := q.port.subject(q.QP)
	subject.Op = fault.OpRecv
	return q.judge(&subject, q.cfg.RecvCQ)
}

// judge applies the rules to a request that completes to cq.
func (q *QP) judge(subject *fault.Subject, cq *CQ) (v qp.Verdict) {
	f := q.fabric()
	for _, a := range f.faults.match(fault.LevelRequest, subject) {
		switch a.Action {
		case fault.WCError:
			if v.Status, v.Failure = a.Status, injectedBy(a); v.Status == verbs.Success {
				v.Status = verbs.GeneralErr // the vendor code decides what the provider says
			}
		case fault.RNR:
			v.NoBuffer = true
		case fault.CQOverrun:
			cq.core.Overrun()
		case fault.Stall:
			q.hold()
			if until, ok := a.Until(); ok {
				f.faults.keep(a, max(until-f.now, 1), q.unhold)
			} else {
				f.faults.keep(a, 0, q.unhold)
			}
		}
	}
	return v
}

// before has fn called before the QP starts the request that it has just taken.
func (q *QP) before(fn func()) {
	q.hold()
	q.fabric().Defer(func() {
		if !q.destroyed {
			fn()
		}
		q.unhold()
	})
}

func (q *QP) hold() {
	q.faults.holds++
	q.core.Hold(true)
}

func (q *QP) unhold() {
	q.faults.holds--
	q.core.Hold(q.faults.holds > 0)
}
