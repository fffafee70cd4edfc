package qp

import "gsiw/verbs"

// flushBudget bounds one round of flushing, since a program can post as fast
// as the device flushes.
const flushBudget = 1024

// enterError moves to ERR. The flushes follow in Transmit.
func (q *QP) enterError(f *verbs.Failure) {
	if q.attr.State != verbs.StateErr {
		q.req.deadline = 0
		q.resp.queue = nil
		q.moveTo(verbs.StateErr, f)
	}
	q.cfg.Host.Wake()
}

// Fail moves the QP to ERR for a reason that belongs to no request, and raises e.
func (q *QP) Fail(e verbs.Event, f *verbs.Failure) {
	if q.attr.State != verbs.StateErr {
		q.enterError(f)
		q.cfg.Host.Event(e)
	}
}

// Halt stops the QP for good, when its device resets. It writes no completion
// until Flush is called.
func (q *QP) Halt() {
	q.halted, q.silent, q.stream = true, true, nil
	q.enterError(nil)
	q.resp.queue = nil
}

// Flush makes a halted QP flush all that is or will be posted, to its SRQ too.
func (q *QP) Flush() {
	q.silent = false
	q.cfg.Host.Wake()
}

// Watching reports whether Transmit must be called from time to time: receives
// ring no doorbell, and neither does a consumer that makes room for flushes.
func (q *QP) Watching() bool {
	return !q.silent && (q.attr.State == verbs.StateErr || q.attr.State == verbs.StateSQE)
}

// flush completes posted requests in order with WR_FLUSH_ERR, as far as the CQs
// have room. It reports whether it ran out of budget.
func (q *QP) flush() bool {
	if !q.Watching() {
		return false
	}
	more := q.flushSends()
	return q.attr.State == verbs.StateErr && q.flushRecvs() || more
}

func (q *QP) flushSends() bool {
	for range flushBudget {
		if q.sq.count == 0 {
			if w, _ := q.fetchSend(); w == nil {
				return false
			}
		}
		c := q.sendCompletion(verbs.WRFlushErr, nil)
		if !q.cfg.SendCQ.Offer(c) {
			return false
		}
		q.retire(c)
	}
	return true
}

func (q *QP) flushRecvs() bool {
	for range flushBudget {
		if !q.rq.taken && !q.takeForFlush() {
			return false
		}
		c := &q.cfg.Batch.completion
		*c = q.recvCompletion(verbs.Send)
		c.Status, c.Length = verbs.WRFlushErr, 0
		if !q.cfg.RecvCQ.Offer(c) {
			return false
		}
		q.rq.taken = false
		q.cfg.Host.Completed(c)
	}
	return true
}

// takeForFlush takes the next receive that is this QP's to flush. An SRQ
// outlives its QPs, unless the whole device is gone.
func (q *QP) takeForFlush() bool {
	if s := q.cfg.SRQ; s != nil {
		if !q.rq.lastWQE {
			q.rq.lastWQE = true
			q.publish()
			q.cfg.Host.Event(verbs.EventLastWQEReached)
		}
		if !q.halted || !s.claimFlush(q) {
			return false
		}
	}
	ok, _ := q.fetchRecv()
	return ok
}
