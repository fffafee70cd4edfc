package qp

import (
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// Modify makes a change that CheckModify allowed. path is where its address leads, if it sets one.
func (q *QP) Modify(a *verbs.QPAttr, mask verbs.QPAttrMask, path *Path) {
	to, moving := q.target(a, mask), mask&verbs.AttrState != 0
	if q.cfg.Transport == verbs.IWARP {
		mask &= verbs.AttrAccess | verbs.AttrPort
		if to > verbs.StateRTS {
			to = verbs.StateErr // Closing, Terminate and Error all end the stream
		}
	}
	q.setAttrs(a, mask)
	if path != nil {
		q.path = *path
		q.path.Route.SrcPort = rocev2.SourcePort(a.Addr.FlowLabel, q.cfg.Num, q.attr.DestQPN)
	}
	if mask&verbs.AttrRQPSN != 0 {
		q.resp.start(q.attr.RQPSN)
	}
	if mask&verbs.AttrSQPSN != 0 {
		q.req.window = maxWindow
	}
	if q.attr.State == verbs.StateRTS && to == verbs.StateSQD {
		q.attr.Draining = true
		q.attr.NotifyDrained = mask&verbs.AttrNotifyDrained != 0 && a.NotifyDrained
	}
	if to != verbs.StateReset || moving {
		q.enter(to)
	}
	q.req.restock(&q.attr)
}

func (q *QP) setAttrs(a *verbs.QPAttr, mask verbs.QPAttrMask) {
	const maxRetries = 7 // the fields have three bits
	to := &q.attr
	set(mask&verbs.AttrAccess, &to.Access, a.Access)
	set(mask&verbs.AttrPKeyIndex, &to.PKeyIndex, a.PKeyIndex)
	set(mask&verbs.AttrPort, &to.Port, a.Port)
	set(mask&verbs.AttrQKey, &to.QKey, a.QKey)
	set(mask&verbs.AttrAddr, &to.Addr, a.Addr)
	set(mask&verbs.AttrPathMTU, &to.PathMTU, a.PathMTU)
	set(mask&verbs.AttrDestQPN, &to.DestQPN, a.DestQPN)
	set(mask&verbs.AttrRQPSN, &to.RQPSN, a.RQPSN.Add(0))
	set(mask&verbs.AttrSQPSN, &to.SQPSN, a.SQPSN.Add(0))
	set(mask&verbs.AttrTimeout, &to.Timeout, a.Timeout)
	set(mask&verbs.AttrRetryCount, &to.RetryCount, min(a.RetryCount, maxRetries))
	set(mask&verbs.AttrRNRRetry, &to.RNRRetry, min(a.RNRRetry, maxRetries))
	set(mask&verbs.AttrMinRNRTimer, &to.MinRNRTimer, a.MinRNRTimer)
	set(mask&verbs.AttrMaxRdAtomic, &to.MaxRdAtomic, a.MaxRdAtomic)
	set(mask&verbs.AttrMaxDestRdAtomic, &to.MaxDestRdAtomic, a.MaxDestRdAtomic)
}

func set[T any](selected verbs.QPAttrMask, field *T, value T) {
	if selected != 0 {
		*field = value
	}
}

// enter moves to a state at the program's request.
func (q *QP) enter(to verbs.QPState) {
	switch to {
	case verbs.StateReset:
		q.moveTo(to, nil)
		q.Close()
		q.cfg.SQ.Reset()
		if q.cfg.SRQ == nil {
			q.cfg.RQ.Reset()
		}
		*q = QP{cfg: q.cfg, opts: q.opts, held: q.held}
	case verbs.StateErr:
		q.enterError(nil)
		q.flush()
		q.publish()
	default:
		q.moveTo(to, nil)
		q.cfg.Host.Wake()
	}
}

func (q *QP) moveTo(to verbs.QPState, f *verbs.Failure) {
	from := q.attr.State
	q.attr.State = to
	q.attr.Draining = q.attr.Draining && to == verbs.StateSQD
	if from != to {
		q.cfg.Host.Moved(from, to, f)
	}
}

// checkDrained ends the draining of SQD once no started request is left.
func (q *QP) checkDrained() {
	if q.attr.Draining && (q.sq.count == 0 || !q.sq.at(0).started) {
		q.attr.Draining = false
		if q.attr.NotifyDrained {
			q.cfg.Host.Event(verbs.EventSQDrained)
		}
	}
}

// Query returns the attributes, with the PSNs as they are now.
func (q *QP) Query() verbs.QPAttr {
	a := q.attr
	a.CurState = a.State
	a.SQPSN, a.RQPSN = q.psn(q.req.high), q.resp.expected
	return a
}

// FirstPSNs returns the PSNs with which the two directions started.
func (q *QP) FirstPSNs() (sq, rq verbs.PSN) { return q.attr.SQPSN, q.attr.RQPSN }

// Close lets go of what the QP shares with others, before it is destroyed.
func (q *QP) Close() {
	if s := q.cfg.SRQ; s != nil && s.flusher == q {
		s.flusher = nil
	}
}
