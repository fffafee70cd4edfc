package nic

import (
	"fmt"
	"time"

	"gsiw/qp"
	"gsiw/verbs"
)

// A QP in error gets turns by the clock, since new receives ring no doorbell.
// The period doubles for as long as it finds nothing to flush.
const (
	minWatchPeriod = 500 * time.Microsecond
	maxWatchPeriod = 100 * time.Millisecond
)

// wake queues the QP for a turn.
func (q *QP) wake() {
	if !q.ready {
		q.ready = true
		q.fabric().ready.push(q)
	}
}

// hasten gives a QP that has just received, and has something to send, a turn
// ahead of the others. Its peer's timer is running.
func (q *QP) hasten() {
	if q.core.Answering() && !q.urgent {
		q.urgent = true
		q.fabric().urgent.push(q)
	}
}

// answer lets the QP send one batch of responses, and returns as turn does. The
// QP is in the ready queue too, where it finishes what is left.
func (q *QP) answer() int {
	if q.destroyed || q.port.congested() {
		return 0
	}
	q.core.Answer()
	q.port.send(q, q.fabric().batch.Packets)
	return q.endTurn()
}

// turn lets the QP send one batch, and returns its size in packets of the largest MTU.
func (q *QP) turn() int {
	f, more := q.fabric(), false
	switch {
	case q.destroyed:
		return 0
	case q.iWARP():
		more = q.turnStream()
	case q.port.congested() && !q.core.Watching():
		q.port.socket.waiting[q] = struct{}{}
		return 0
	default:
		more = q.core.Transmit(f.now, q.share.credit())
		q.port.send(q, f.batch.Packets)
	}
	if more {
		q.wake()
	}
	return q.endTurn()
}

func (q *QP) endTurn() int {
	f := q.fabric()
	q.review()
	size := f.batch.Size() / verbs.MTU4096.Bytes()
	if size > 0 {
		f.tick()
	}
	return size
}

// review brings the engine up to date with what the QP waits for. The timer is
// only ever moved earlier, so a stream of ACKs does not touch it.
func (q *QP) review() {
	if deadline := q.core.Deadline(); deadline != 0 {
		q.timer.setBy(deadline)
	}
	if q.core.Watching() {
		q.timer.setBy(q.fabric().now + max(q.watchPeriod, minWatchPeriod))
	}
	q.share.update()
}

func (q *QP) expire() {
	q.core.Expire(q.fabric().now)
	if q.core.Watching() {
		q.watchPeriod = min(2*max(q.watchPeriod, minWatchPeriod), maxWatchPeriod)
		q.wake()
	}
	q.review()
}

// qpHost is a QP as its protocol code sees it.
type qpHost struct{ *QP }

func (q qpHost) Wake() { q.wake() }

func (q qpHost) Event(e verbs.Event) {
	raise(q.cfg.Event, e)
}

func (q qpHost) Moved(from, to verbs.QPState, f *verbs.Failure) {
	if q.trace != nil {
		q.trace.moved(from, to, f)
	}
	if f != nil && f != q.failure {
		q.report(fmt.Sprintf("%v to %v", from, to), f)
	}
	if q.cfg.Moved != nil {
		q.cfg.Moved(to, f)
	}
	q.watchPeriod = 0
	if to == verbs.StateReset {
		q.closeStream()
		q.sq.Forget()
		if q.rq != nil {
			q.rq.Forget()
		}
		q.faults.tries, q.faults.olderTries = nil, nil
	}
}

func (q qpHost) Waiting(reason string) {
	q.ctx.dev.Report(Problem{PID: q.ctx.cfg.PID, QPN: q.num, What: "a request waits", Reason: reason})
}

func (q qpHost) Route(a *verbs.AHAttr) (qp.Path, error) {
	if a.Port == 0 {
		a.Port = q.port.num
	}
	_, path, err := q.ctx.dev.resolve(a)
	return path, err
}

func (q qpHost) Completed(c *verbs.Completion) {
	if q.trace != nil {
		q.trace.completed(c)
	}
	stats := &q.ctx.dev.stats
	switch {
	case c.Status == verbs.Success:
		stats.Succeeded++
		if c.Recv {
			stats.Received++
		} else {
			q.bulk = c.Length >= bulkSize
		}
	case c.Failure == nil:
		stats.Flushed++
		q.watchPeriod = 0
	default:
		stats.Failed++
		what := c.Opcode.String()
		if c.Recv {
			what = "recv"
		}
		q.report(fmt.Sprintf("%s: %v", what, c.Status), c.Failure)
	}
	q.fabric().markActive()
}

func (q *QP) report(what string, f *verbs.Failure) {
	q.failure = f
	q.fabric().report(Problem{Device: q.ctx.dev.cfg.Name, PID: q.ctx.cfg.PID, QPN: q.num, What: what, Reason: f.Reason})
}
