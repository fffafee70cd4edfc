package hns

import "gsiw/cq"

// arm is a request for an event.
type arm struct {
	seen cq.Arm // what a doorbell was seen to ask for
	// suspected is set when another store may have hidden an arm. It is taken
	// for the stronger kind, so that a wake-up may be spurious but is never lost.
	suspected bool
}

// arming is the part of a completionQueue that decides on events.
type arming struct {
	unreadEvents func() int

	armed arm
	asked arm    // but not yet through the doorbell, which an overflow holds up
	from  uint32 // the consumer's index in asked.seen

	solicitedEnd uint32 // the index after the latest solicited entry
	announced    uint32 // an event has followed every entry before this index
	publishedIn  uint64 // the context's count of polls at the latest entry
}

// ask takes an arming doorbell.
func (q *completionQueue) ask(doorbell uint64) {
	kind := cq.ArmAny
	if doorbellSolicited.Of(doorbell) != 0 {
		kind = cq.ArmSolicited
	}
	// The doorbell has the index modulo two laps.
	behind := (q.cqes.Next - uint32(doorbellConsumer.Of(doorbell))) % (2 * q.cqes.Len)
	q.asked.seen, q.from = max(q.asked.seen, kind), q.cqes.Next-behind
	q.core.Doorbell().Ring(doorbell)
}

// suspect takes any other doorbell, which may have overwritten one for q.
func (q *completionQueue) suspect(doorbell uint64) {
	if !q.armed.suspected && q.armed.seen != cq.ArmAny {
		q.asked.suspected = true
		q.core.Doorbell().Ring(doorbell)
	}
}

// Rung arms the queue. A replay finds nothing asked, unless that was dropped.
func (q *completionQueue) Rung(uint64) {
	asked := q.asked
	q.asked = arm{}
	q.armed = arm{max(q.armed.seen, asked.seen), q.armed.suspected || asked.suspected}
	if q.overdue(asked) {
		q.core.Publish()
	}
}

// overdue reports whether an arm is answered by an entry that is there already.
// The hardware tells by the consumer's index in the doorbell. An entry that has
// had its event gets no second: programs arm before they poll, and some take an
// event with no entry behind it for an error.
func (q *completionQueue) overdue(a arm) bool {
	since := min(q.cqes.Next-q.from, q.cqes.Next-q.announced)
	switch {
	case a.seen == cq.ArmAny && since > 0:
		return true
	case a.seen == cq.ArmSolicited && q.cqes.Next-q.solicitedEnd < since:
		return true
	case !a.suspected || q.announced == q.cqes.Next:
		return false
	}
	// A hidden arm was made since the poll before this one, at an unknown index.
	return q.publishedIn == q.ctx.polls || q.Pending()
}

// TakeArm implements cq.ArmingWord.
func (q *completionQueue) TakeArm(solicited bool) bool {
	certain := q.armed.seen == cq.ArmAny || q.armed.seen == cq.ArmSolicited && solicited
	if !certain && !q.armed.suspected {
		return false
	}
	q.announced = q.cqes.Next
	if !certain && q.unreadEvents() > 0 {
		return false // that one will wake the program
	}
	if q.armed.suspected = false; certain {
		q.armed.seen = cq.Unarmed
	}
	return true
}
