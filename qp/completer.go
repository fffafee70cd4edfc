package qp

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

const (
	retryForever = 7 // as an RNR retry count
	// minRemoteTimeout covers a peer that is a process and may not be running.
	// NICs too have a floor under the ACK time-out (IBTA 9.7.6.1.3).
	minRemoteTimeout = 50 * time.Millisecond
	longRNRWait      = 100 * time.Millisecond
)

func (q *QP) ackTimeout() time.Duration {
	if q.attr.Timeout == 0 {
		return 0
	}
	t := 4096 * time.Nanosecond << q.attr.Timeout
	if q.path.Remote {
		return max(t, minRemoteTimeout)
	}
	return t
}

func (q *QP) startACKTimer(now time.Duration) {
	q.req.deadline = 0
	if t := q.ackTimeout(); t > 0 && q.InFlight() > 0 {
		q.req.deadline = now + t
	}
}

// Deadline returns when Expire is next due, or 0 if it is not.
func (q *QP) Deadline() time.Duration { return q.req.deadline }

// Expire runs the ACK or RNR timer, if it is due.
func (q *QP) Expire(now time.Duration) {
	r := &q.req
	if r.deadline == 0 || now < r.deadline {
		return
	}
	r.deadline = 0
	if o := q.cfg.Observer; o != nil {
		o.Expired(r.rnrWait, q.psn(r.acked))
	}
	if r.rnrWait {
		r.rnrWait = false
		q.cfg.Host.Wake()
		return
	}
	r.goneBack, r.probing = false, true
	q.retry(verbs.CauseTimeout)
	q.publish()
}

func (q *QP) receiveResponse(now time.Duration, p *rocev2.Packet) {
	r := &q.req
	before := r.acked
	n := r.acked + seq(p.PSN.Sub(q.psn(r.acked)))
	if !q.sending() || n < r.acked || n >= r.high {
		q.noteMismatch(p, n)
		return // a duplicate, or a ghost (IBTA 9.7.5.1.5)
	}
	// Any response acknowledges all before it, but cannot stand in for the
	// answer to a read or atomic, which must then have been lost.
	plain := p.Opcode.Op() == rocev2.Acknowledge
	if plain && p.Syndrome.IsACK() {
		n++
	}
	complete := q.advance(n)
	if complete && !plain {
		q.receiveAnswer(p)
	}
	if r.acked > before && q.sending() {
		q.progress(now, int(r.acked-before))
	}
	switch {
	case !complete:
		q.retry(verbs.CauseReadGap)
	case plain && p.Syndrome.IsRNR():
		q.receiveRNR(now, p.Syndrome.RNRDelay())
	case plain && !p.Syndrome.IsACK():
		q.receiveNAK(p.Syndrome)
	}
}

// noteMismatch looks at a response that answers nothing outstanding, for a sign
// that the two QPs were given different PSNs.
func (q *QP) noteMismatch(p *rocev2.Packet, n seq) {
	switch r := &q.req; {
	case p.Opcode.Op() != rocev2.Acknowledge || q.InFlight() == 0:
	case p.Syndrome == rocev2.NAKSequence && n < 0:
		r.mismatch, r.theirPSN = true, p.PSN
	case p.Syndrome.IsACK() && n >= r.high:
		r.mismatch, r.theirPSN = true, p.PSN.Add(1)
	}
}

// advance acknowledges the packets before n. It stops, and reports false, at a
// request that needs an answer of its own.
func (q *QP) advance(n seq) bool {
	for q.req.acked < n {
		w := q.sq.at(0)
		if answeredOps.Has(w.Opcode) {
			return false
		}
		q.acknowledge(w, min(n, w.end))
	}
	return true
}

func (q *QP) acknowledge(w *wqe, n seq) {
	r := &q.req
	r.acked, r.next = n, max(r.next, n)
	if len(r.reads) > 0 && r.reads[0] <= n {
		r.reads = slices.Delete(r.reads, 0, 1)
	}
	if n == w.end {
		q.completeSend()
	}
}

func (q *QP) progress(now time.Duration, packets int) {
	r := &q.req
	r.restock(&q.attr)
	r.goneBack, r.probing, r.rnrWait, r.rnrWaited, r.mismatch = false, false, false, 0, false
	r.window = min(maxWindow, r.window+(packets+ackEvery-1)/ackEvery)
	q.startACKTimer(now)
	if q.sq.rung || q.sq.cursor < q.sq.count {
		q.cfg.Host.Wake()
	}
}

// receiveAnswer takes the next response to the oldest request.
func (q *QP) receiveAnswer(p *rocev2.Packet) {
	r, b, w := &q.req, q.cfg.Batch, q.sq.at(0)
	offset := int(r.acked-w.first) * q.attr.PathMTU.Bytes()
	data, isAtomic := p.Payload, p.Opcode.Op() == rocev2.AtomicAcknowledge
	var expected bool
	switch w.Opcode {
	case verbs.Read:
		expected = !isAtomic && len(data) == min(q.attr.PathMTU.Bytes(), w.length-offset)
	case verbs.AtomicWrite, verbs.Flush:
		expected = !isAtomic && len(data) == 0
	case verbs.CompareSwap, verbs.FetchAdd:
		expected, data = isAtomic, binary.NativeEndian.AppendUint64(b.operand[:0], p.Original)
	}
	if !expected {
		q.abandon(verbs.BadRespErr, failure(verbs.CauseMalformed, "%v of %d bytes is no answer to this %v", p.Opcode, len(p.Payload), w.Opcode))
		return
	}
	r.placing = true
	if f := b.addSGEs(q.cfg.PD, w.SGEs, offset, data, verbs.LocalWrite); f != nil {
		q.abandon(verbs.LocProtErr, f)
		return
	}
	if r.acked+1 == w.end {
		b.dma.EndMessage()
		if !q.placeResponses() {
			return
		}
	}
	q.acknowledge(w, r.acked+1)
}

// placeResponses writes the queued responses, which all answer the oldest request.
func (q *QP) placeResponses() bool {
	if !q.req.placing {
		return true
	}
	q.req.placing = false
	_, f := q.cfg.Batch.dma.Write()
	if f != nil {
		q.failSend(verbs.LocProtErr, f)
	}
	return f == nil
}

// abandon fails the oldest request, with whatever was queued for its buffer.
func (q *QP) abandon(status verbs.Status, f *verbs.Failure) {
	if q.req.placing {
		q.req.placing = false
		q.cfg.Batch.dma.Discard()
	}
	q.failSend(status, f)
}

func (q *QP) receiveRNR(now time.Duration, delay time.Duration) {
	r := &q.req
	if r.rnrWait {
		return
	}
	q.cfg.Counters.RcvdRNRErr++
	if r.rnrRetries == 0 {
		q.cfg.Counters.RNRRetryExceeded++
		q.abandon(verbs.RNRRetryExcErr, failure(verbs.CauseRNR,
			"QP %d at %v had no receive posted, through %d retries that each waited %v",
			q.attr.DestQPN, q.path.Route.To(), q.attr.RNRRetry, delay))
		return
	}
	if r.rnrRetries != retryForever {
		r.rnrRetries--
	}
	q.goBack()
	r.retries = q.attr.RetryCount // the peer is there
	r.rnrWait, r.probing, r.deadline = true, true, now+delay
	q.noteRNRWait(delay)
}

// noteRNRWait speaks up once when waiting becomes long, since with endless
// retries no completion ever will.
func (q *QP) noteRNRWait(delay time.Duration) {
	before := q.req.rnrWaited
	switch q.req.rnrWaited += delay; {
	case before >= longRNRWait || q.req.rnrWaited < longRNRWait:
	case before == 0:
		q.cfg.Host.Waiting(fmt.Sprintf("no receive was posted; this RNR timer waits %d ms", delay.Milliseconds()))
	default:
		q.cfg.Host.Waiting(fmt.Sprintf("no receive was posted; this RNR timer of %v has run again and again for %d ms", delay, longRNRWait.Milliseconds()))
	}
}

func (q *QP) receiveNAK(s rocev2.Syndrome) {
	status, what := verbs.BadRespErr, "sent a NAK with a reserved code"
	switch s {
	case rocev2.NAKSequence:
		q.cfg.Counters.RcvdSeqErr++
		q.retry(verbs.CauseSequence)
		return
	case rocev2.NAKInvalidRequest:
		status, what = verbs.RemInvReqErr, "found the request invalid: too long for its receive, or not enabled on that QP"
	case rocev2.NAKRemoteAccess:
		status, what = verbs.RemAccessErr, "refused the R_Key, its bounds or its rights"
	case rocev2.NAKRemoteOperation:
		status, what = verbs.RemOpErr, "failed on its own receive buffer"
	}
	q.abandon(status, failure(verbs.CauseNone, "QP %d at %v %s", q.attr.DestQPN, q.path.Route.To(), what))
}

// retry sends everything from the oldest unacknowledged packet again, if the
// retry count allows.
func (q *QP) retry(cause verbs.Cause) {
	r := &q.req
	if r.goneBack || r.rnrWait {
		return
	}
	if r.retries == 0 {
		q.cfg.Counters.RetryExceeded++
		q.abandon(verbs.RetryExcErr, failure(cause, "QP %d at %v %s", q.attr.DestQPN, q.path.Route.To(), q.whyRetriesFailed(cause)))
		return
	}
	q.cfg.Counters.CompleterRetry++
	r.retries--
	r.window = max(minWindow, min(r.window, 2*q.InFlight())/2)
	r.goneBack = true
	q.goBack()
	q.cfg.Host.Wake()
}

// whyRetriesFailed says what the peer did.
func (q *QP) whyRetriesFailed(cause verbs.Cause) string {
	r, tries := &q.req, q.attr.RetryCount+1
	switch ours := q.psn(r.acked); {
	case r.mismatch && ours.Sub(r.theirPSN) < 0:
		return fmt.Sprintf("expects PSN %d, and took PSN %d for a duplicate: this QP's sq_psn is behind its rq_psn", r.theirPSN, ours)
	case r.mismatch:
		return fmt.Sprintf("expects PSN %d, and refused PSN %d as out of sequence: this QP's sq_psn is ahead of its rq_psn", r.theirPSN, ours)
	case cause == verbs.CauseSequence:
		return fmt.Sprintf("still missed PSN %d after %d tries, and sent a sequence NAK", ours, tries)
	case cause == verbs.CauseReadGap:
		return fmt.Sprintf("answered later requests, but its response to PSN %d was still missing after %d tries", ours, tries)
	default:
		return fmt.Sprintf("did not answer PSN %d in %d tries, %v apart", ours, tries, q.ackTimeout())
	}
}

func (q *QP) goBack() {
	r := &q.req
	r.next, r.reads, r.deadline = r.acked, r.reads[:0], 0
	q.sq.cursor = 0
}
