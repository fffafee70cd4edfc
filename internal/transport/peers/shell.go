package peers

import (
	"syscall"

	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/iwarp"
	"gsiw/wire/rocev2"
)

// shell is the Host, the Observer and the send queue of QP.QP.
type shell struct {
	qp.Host
	qp.Observer
	q *QP
}

func (s shell) Moved(from, to verbs.QPState, f *verbs.Failure) {
	s.Host.Moved(from, to, f)
	if to == verbs.StateErr || to == verbs.StateReset {
		s.q.closeAll()
	}
}

// Fetch gives the shell its one request, or in the error state all that are left.
func (s shell) Fetch(wr *verbs.SendWR) (bool, error) {
	q := s.q
	if q.State() != verbs.StateErr && !q.local || len(q.waiting) == 0 && q.fetch() == nil {
		return false, nil
	}
	r := q.waiting[0]
	*wr, q.verdict, q.waiting, q.local = r.SendWR, r.verdict, q.waiting[1:], false
	q.outstanding--
	return true, nil
}

func (s shell) InspectSend(*verbs.SendWR) qp.Verdict { return s.q.verdict }
func (s shell) FetchedSend(*verbs.SendWR) qp.Tag     { return 0 }

func (s shell) Retire() bool {
	s.q.retire()
	return false
}

func (s shell) Reset() {
	if s.q.sends = (sends{held: s.q.held}); s.q.cfg.Type != verbs.DCT {
		s.q.cfg.SQ.Reset()
	}
}

// shellRQ is the receive queue of SRD. DC has none but a DCT's SRQ.
type shellRQ struct{ q *QP }

func (s shellRQ) Fetch(wr *verbs.RecvWR) (bool, error) {
	switch q := s.q; {
	case !q.srd():
		return false, nil
	case q.spare != nil:
		*wr, q.spare = *q.spare, nil
		return true, nil
	default:
		return q.cfg.RQ.Fetch(wr)
	}
}

func (s shellRQ) Reset() {
	if s.q.spare = nil; s.q.srd() {
		s.q.cfg.RQ.Reset()
	}
}

type move struct {
	of       verbs.QPType
	from, to verbs.QPState
}

const (
	portAttrs = verbs.AttrPKeyIndex | verbs.AttrPort
	sendAttrs = verbs.AttrTimeout | verbs.AttrRetryCount | verbs.AttrRNRRetry | verbs.AttrMaxRdAtomic | verbs.AttrSQPSN
	rtrAttrs  = verbs.AttrAddr | verbs.AttrPathMTU | verbs.AttrDestQPN | verbs.AttrRQPSN | verbs.AttrMaxDestRdAtomic | verbs.AttrMinRNRTimer
)

// dcMoves are those of Linux's mlx5, besides the moves to RESET and ERR. ofRC is
// what RC would require, with which the shell is asked to check the values.
var dcMoves = map[move]struct{ required, optional, ofRC verbs.QPAttrMask }{
	{verbs.DCI, verbs.StateReset, verbs.StateInit}: {portAttrs, 0, verbs.AttrAccess},
	{verbs.DCI, verbs.StateInit, verbs.StateInit}:  {0, portAttrs, 0},
	{verbs.DCI, verbs.StateInit, verbs.StateRTR}:   {verbs.AttrPathMTU, verbs.AttrPKeyIndex | verbs.AttrAddr, rtrAttrs},
	{verbs.DCI, verbs.StateRTR, verbs.StateRTS}:    {sendAttrs, verbs.AttrMinRNRTimer, 0},
	{verbs.DCI, verbs.StateRTS, verbs.StateRTS}:    {0, verbs.AttrMinRNRTimer, 0},
	{verbs.DCT, verbs.StateReset, verbs.StateInit}: {portAttrs | verbs.AttrAccess, 0, 0},
	{verbs.DCT, verbs.StateInit, verbs.StateRTR}:   {verbs.AttrMinRNRTimer | verbs.AttrAddr | verbs.AttrPathMTU, 0, rtrAttrs},
}

// CheckModify refuses a change that the state machine does not allow.
func (q *QP) CheckModify(a *verbs.QPAttr, mask verbs.QPAttrMask) error {
	m := move{q.cfg.Type, q.State(), q.State()}
	if mask&verbs.AttrState != 0 {
		m.to = a.State
	}
	switch {
	case q.srd() && m.from == verbs.StateRTR && m.to == verbs.StateRTS:
		return q.QP.CheckModify(a, mask&^verbs.AttrRNRRetry)
	case q.srd() || m.to == verbs.StateReset || m.to >= verbs.StateErr:
		return q.QP.CheckModify(a, mask)
	}
	rule, ok := dcMoves[m]
	if !ok {
		return verbs.Errorf(syscall.EINVAL, "a %v cannot move from %v to %v", m.of, m.from, m.to)
	}
	if missing, extra := rule.required&^mask, mask&^(rule.required|rule.optional|verbs.AttrState); missing|extra != 0 {
		return verbs.Errorf(syscall.EINVAL, "%v to %v on a %v lacks the attributes %#x, and does not take %#x", m.from, m.to, m.of, uint32(missing), uint32(extra))
	}
	filled := *a
	if filled.DestQPN = 0; mask&verbs.AttrMinRNRTimer == 0 {
		filled.MinRNRTimer = 0
	}
	return q.QP.CheckModify(&filled, mask|rule.ofRC)
}

// Modify makes a change that CheckModify allowed.
func (q *QP) Modify(a *verbs.QPAttr, mask verbs.QPAttrMask, _ *qp.Path) {
	if q.srd() && q.State() == verbs.StateRTR && mask&verbs.AttrRNRRetry == 0 {
		withDefault := *a
		withDefault.RNRRetry = retryForever
		a, mask = &withDefault, mask|verbs.AttrRNRRetry
	}
	q.QP.Modify(a, mask, nil)
}

type voidRing struct{}

func (voidRing) Push(*verbs.Completion) bool { return true }
func (voidRing) Publish()                    {}
func (voidRing) Pending() bool               { return false }

type unobserved struct{}

func (unobserved) FetchedSend(*verbs.SendWR) qp.Tag { return 0 }
func (unobserved) FetchedRecv(*verbs.RecvWR)        {}
func (unobserved) Numbered(qp.Tag, verbs.PSN, int)  {}
func (unobserved) Packet(*rocev2.Packet)            {}
func (unobserved) Segment(iwarp.Segment)            {}
func (unobserved) Expired(bool, verbs.PSN)          {}
