package hns

import (
	"gsiw/cq"
	"gsiw/internal/profile/doorbell"
)

// armRequest is what a CQ's doorbell carries. It waits here while doorbells are dropped.
type armRequest struct {
	seen, guessed cq.Arm
	consumed      uint32 // the consumer's index in the arm that was seen
}

// rung takes a value of the context's one register. Any store there may have
// overwritten others: a send's is found again in its record, but an arm leaves no
// trace. So every other CQ with a channel is guessed to be armed as it last was.
func (x *context) rung(value uint64) {
	n, arm := uint32(doorbellQueue.Of(value)), doorbellCommand.Of(value) == commandArm
	for _, q := range x.cqs {
		if arm && q.core.Num() == n {
			q.takeArm(value)
		} else if !q.Guessed(q.usualArm) {
			q.request.guessed = q.usualArm
			q.core.Doorbell().Ring(value)
		}
	}
	if w := x.watches[n]; w != nil && !arm {
		w.Hint()
	}
	x.scanner.Search()
}

func (q *completionQueue) takeArm(value uint64) {
	q.usualArm = doorbell.Kind(doorbellSolicited.Of(value) != 0)
	// The doorbell has the index modulo two laps.
	behind := (q.cqes.Next - uint32(doorbellConsumer.Of(value))) % (2 * q.cqes.Len)
	q.request.seen, q.request.consumed = max(q.request.seen, q.usualArm), q.cqes.Next-behind
	q.core.Doorbell().Ring(value)
}

// Rung arms the queue. A replay finds no request, unless that was dropped.
func (q *completionQueue) Rung(uint64) {
	r := q.request
	q.request = armRequest{}
	q.Arm(r.seen)
	q.Guess(r.guessed)
	if r.seen == cq.ArmSolicited {
		q.Guess(r.seen) // it may have overwritten an arm for any
	}
	switch {
	case r.seen != cq.Unarmed:
		q.Backdate(r.consumed)
	case r.guessed == cq.Unarmed:
	case q.publishedIn == q.ctx.scanner.Polls():
		q.Backdate(q.publishedFrom) // the program may have armed before these, and polled them since
		fallthrough
	default:
		if q.Pending() {
			q.Backdate(q.consumed)
		}
	}
}
