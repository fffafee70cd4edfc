package inject

import (
	"gsiw/internal/fault"
	"gsiw/internal/nic"
	"gsiw/qp"
	"gsiw/verbs"
)

// Call implements nic.Faults.
func (in *Injector) Call(c nic.Call) error {
	if !in.set.Armed(fault.LevelVerb) && !in.set.Armed(fault.LevelDevice) {
		return nil
	}
	var s fault.Subject
	if c.QP != nil {
		s = subject(c.QP.Port(), c.QP)
	} else if c.Device != nil {
		s.Device = c.Device.Name()
	}
	s.Node, s.Verb, s.PID, s.Command = c.Origin().Node(), c.Verb, c.PID, c.Command
	for _, a := range in.match(fault.LevelDevice, &s) {
		in.actOnCall(a, c)
	}
	if fired := in.match(fault.LevelVerb, &s); len(fired) > 0 {
		return &verbs.Error{Errno: fired[0].Errno, Reason: failure(fired[0]).Reason}
	}
	return nil
}

// Send implements nic.Faults.
func (in *Injector) Send(q *nic.QP, wr *verbs.SendWR) qp.Verdict {
	in.noteSize(q, wr)
	if !in.set.Armed(fault.LevelDevice) && !in.set.Armed(fault.LevelRequest) {
		return qp.Verdict{}
	}
	s := subject(q.Port(), q)
	s.Length = fault.Optional[uint64]{Value: lengthOf(wr), Set: true}
	if s.Op = fault.OpOf(wr.Opcode); q.Config().Type == verbs.UD || q.HasPeers() {
		s.Peer = q.Port().Net().PeerAddr(wr.Dest.Addr.DGID, wr.Dest.Addr.DLID)
	}
	for _, a := range in.match(fault.LevelDevice, &s) {
		release := q.Hold() // so that the action comes before the request starts
		in.fabric.Defer(func() {
			if !q.Destroyed() {
				in.act(a, q.Port(), q)
			}
			release()
		})
	}
	return in.judge(&s, q, q.Config().SendCQ)
}

// Recv implements nic.Faults.
func (in *Injector) Recv(q *nic.QP) qp.Verdict {
	if !in.set.Armed(fault.LevelRequest) {
		return qp.Verdict{}
	}
	s := subject(q.Port(), q)
	s.Op = fault.OpRecv
	return in.judge(&s, q, q.RecvCQ())
}

// judge applies the rules to a request that completes to cq.
func (in *Injector) judge(s *fault.Subject, q *nic.QP, cq *nic.CQ) (v qp.Verdict) {
	for _, a := range in.match(fault.LevelRequest, s) {
		switch a.Action {
		case fault.WCError:
			if v.Status, v.Failure = a.Status, failure(a); v.Status == verbs.Success {
				v.Status = verbs.GeneralErr // the vendor code decides what the provider says
			}
		case fault.RNR:
			v.NoBuffer = true
		case fault.CQOverrun:
			cq.Overrun()
		case fault.Stall:
			length := a.For
			if until, ok := a.Until(); ok {
				length = max(until-in.fabric.Now(), 1)
			}
			in.keep(a, length, q.Hold())
		}
	}
	return v
}
