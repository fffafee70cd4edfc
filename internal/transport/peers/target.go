package peers

import (
	"fmt"
	"time"

	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

const (
	// linger is how long a target keeps a silent context, whose Close may have been lost.
	linger = time.Minute
	// maxContexts bounds what Connects can make a QP hold.
	maxContexts = 1 << 14
	readDepth   = 128
	srdAccess   = verbs.RemoteRead | verbs.RemoteWrite
)

// target is the receiving end of a context.
type target struct {
	context
	key uint64
	nak *rocev2.Packet // with which it has failed

	// SRD
	stranger  bool       // the peer may not read or write
	unwelcome bool       // and has tried
	barred    bool       // after an RNR
	verdict   qp.Verdict // on the message that is taking a receive
}

// admits reports whether the QP takes requests that come with a key.
func (q *QP) admits(key uint64) bool {
	want, state := q.opts.DCKey, q.State()
	if q.srd() {
		want = uint64(q.Query().QKey)
	}
	return key == want && q.cfg.Type != verbs.DCI && state >= verbs.StateRTR && state != verbs.StateErr
}

// accept answers a Connect. A DCT, like the card, is silent unless it accepts.
func (q *QP) accept(p *rocev2.Packet) {
	offer, ok := rocev2.ParseOffer(p.Payload)
	if !ok || len(q.contexts) >= maxContexts {
		q.cfg.Counters.Discarded++
		return
	}
	if !q.admits(offer.Key) {
		if q.cfg.Counters.QKeyViolations++; q.srd() {
			q.post(reply(p, rocev2.Refuse))
		} else if q.admits(q.opts.DCKey) {
			q.opts.Refused(fmt.Sprintf("QP %d at %v has the DC key %#x, which is not this target's, and gets no answer", p.SrcQPN, p.Route.From(), offer.Key))
		}
		return
	}
	t, answer, own := &target{key: offer.Key}, reply(p, rocev2.Accept), q.Query()
	q.add(t, answer.Route, p.SrcQPN)
	answer.Contexts.Target = t.number
	if t.numbers = answer.Contexts; q.srd() {
		own.Access, own.MinRNRTimer = srdAccess, 8 // minRNRWait
	}
	t.open(noSends{}, targetRQ{t}, verbs.QPAttr{
		Access: own.Access, MinRNRTimer: own.MinRNRTimer, PathMTU: offer.MTU, RQPSN: p.PSN, MaxDestRdAtomic: readDepth,
	}, qp.Path{Route: answer.Route})
	q.post(answer)
	q.expireBy(t.deadline())
}

func (t *target) receive(packets []rocev2.Packet) bool {
	q := t.q
	switch op := packets[0].Opcode.Op(); {
	case packets[0].Contexts != t.numbers || op.IsResponse():
		return false
	case op == rocev2.Close:
		t.close()
	case op.IsControl():
	case !q.admits(t.key):
		t.close()
		return false
	case t.nak != nil: // which may have been lost
		q.post(*t.nak)
	default:
		t.checkStranger()
		if t.deliver(packets); t.rc.Answering() {
			q.answering = t
		}
	}
	return true
}

func (t *target) checkStranger() {
	if knows := t.q.opts.Knows; knows != nil && knows(t.route.Dst) == t.stranger {
		a := verbs.QPAttr{Access: srdAccess}
		if t.stranger = !t.stranger; t.stranger {
			a.Access = 0
		}
		if t.rc.State() != verbs.StateErr {
			t.rc.Modify(&a, verbs.AttrAccess, nil)
		}
	}
}

func (t *target) transmit() {
	t.run(0)
	packets := t.q.cfg.Batch.Packets
	if len(packets) == 0 || t.rc.State() != verbs.StateErr {
		return
	}
	if p := &packets[len(packets)-1]; p.Syndrome.IsNAK() {
		if t.unwelcome {
			p.Syndrome = rocev2.NAKRemoteOperation
		}
		nak := *p
		t.nak = &nak
	}
}

func (t *target) Moved(_, _ verbs.QPState, f *verbs.Failure) {
	if f == nil {
		return
	}
	reason := f.Reason
	if t.unwelcome = t.stranger && f.Cause == verbs.CauseRights; t.unwelcome {
		reason = "a peer may read and write only if this QP's domain has an address handle for it"
	}
	t.q.opts.Refused(fmt.Sprintf("it came from QP %d at %v: %s", t.peer, t.route.To(), reason))
}

func (t *target) deadline() time.Duration { return t.used + linger }
func (t *target) expire()                 { t.close(); t.q.publish() }

// close completes the receive of a message that was cut short.
func (t *target) close() {
	if t.remove(); t.q.State() != verbs.StateReset {
		t.rc.Modify(&verbs.QPAttr{State: verbs.StateErr}, verbs.AttrState, nil)
	}
}

func (t *target) Completed(c *verbs.Completion) {
	c.SrcQPN, c.SGID, c.SLID, c.SL = t.peer, t.route.Dst, t.route.LRH.DLID, t.route.LRH.SL
	if c.Status == verbs.WRFlushErr && t.q.State() != verbs.StateErr {
		reason := fmt.Sprintf("the message from QP %d at %v was cut short", t.peer, t.route.To())
		c.Status, c.Failure = verbs.RemAbortErr, &verbs.Failure{Reason: reason}
	}
	t.q.completeRecv(c)
}

func (t *target) InspectRecv() qp.Verdict {
	if t.q.srd() {
		return t.verdict
	}
	return t.Host.InspectRecv()
}

// targetRQ is the receive queue of an SRD target.
type targetRQ struct{ *target }

// Fetch keeps a receive back from a message that a fault finds no buffer for, so
// that another context can have it.
func (t targetRQ) Fetch(wr *verbs.RecvWR) (bool, error) {
	if t.barred || t.rc.State() == verbs.StateErr {
		return false, nil
	}
	ok, err := shellRQ{t.q}.Fetch(wr)
	if t.verdict = (qp.Verdict{}); ok && err == nil {
		if t.verdict = t.Host.InspectRecv(); t.verdict.NoBuffer {
			spare := *wr
			t.q.spare, *wr, ok = &spare, verbs.RecvWR{}, false
		}
	}
	t.barred = !ok
	return ok, err
}

func (targetRQ) Reset() {}

type noSends struct{}

func (noSends) Fetch(*verbs.SendWR) (bool, error) { return false, nil }
func (noSends) Retire() bool                      { return false }
func (noSends) Reset()                            {}
