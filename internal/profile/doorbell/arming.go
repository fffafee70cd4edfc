package doorbell

import (
	"time"

	"gsiw/cq"
	"gsiw/internal/engine"
	"gsiw/verbs"
)

// Grace is how long an entry waits for its event when the program has asked for
// solicited ones only, but may have asked for any just before.
const Grace = 500 * time.Millisecond

// Arming decides when a CQ raises its event. A lost event hangs a program and a
// spare one is legal, so an arm that may have been overwritten counts as made.
// Entries are numbered by a count that runs free.
type Arming struct {
	wake   func()
	unread func() int
	timer  *engine.Timer

	seen, guessed cq.Arm
	waiting       bool // for the end of Grace

	end          uint32 // the count after the latest entry,
	solicitedEnd uint32 // after the latest solicited or failed one,
	announced    uint32 // and at the latest event
}

// NewArming returns that of an unarmed CQ. wake has the engine call TakeArm as for
// a solicited entry, and unread counts the events that the program has yet to read.
func (s *Scanner) NewArming(wake func(), unread func() int) *Arming {
	return &Arming{wake: wake, unread: unread, timer: s.engine.NewTimer(wake)}
}

// Close stops the timer.
func (a *Arming) Close() { a.timer.Stop() }

// Added notes an entry, and the count after it.
func (a *Arming) Added(end uint32, c *verbs.Completion) {
	if a.end = end; c.Solicited || c.Status != verbs.Success {
		a.solicitedEnd = end
	}
}

// Kind returns that of an arm that is, or is not, for solicited entries only.
func Kind(solicitedOnly bool) cq.Arm {
	if solicitedOnly {
		return cq.ArmSolicited
	}
	return cq.ArmAny
}

// Arm takes an arm that was seen. It never narrows an earlier one.
func (a *Arming) Arm(kind cq.Arm) { a.seen = max(a.seen, kind) }

// Guess takes an arm that may have been overwritten. kind is the likelier one. If
// that is ArmSolicited, other entries still raise the event, but only after Grace.
func (a *Arming) Guess(kind cq.Arm) { a.guessed = max(a.guessed, kind) }

// Guessed reports whether a Guess of this kind would change nothing.
func (a *Arming) Guessed(kind cq.Arm) bool { return a.seen == cq.ArmAny || a.guessed >= kind }

// Guessing is that of profile.CQSpec.
func (a *Arming) Guessing() bool { return a.seen == cq.Unarmed && a.guessed == cq.ArmAny }

// Backdate allows for an arm that is found late, after the program may have polled
// and gone to sleep. Entries from the given count onward answer it, but for those
// that have had an event: some programs take one with no entry behind it for an error.
func (a *Arming) Backdate(from uint32) {
	since := min(a.end-from, a.end-a.announced)
	if since > 0 && a.due(a.end-a.solicitedEnd < since) {
		a.wake()
	}
}

// due reports whether an entry raises the event now. If it may do so later, Grace starts.
func (a *Arming) due(solicited bool) bool {
	if answers(max(a.seen, a.guessed), solicited) {
		return true
	}
	if a.guessed != cq.Unarmed && !a.waiting {
		a.waiting = true
		a.timer.Set(Grace)
	}
	return false
}

func answers(kind cq.Arm, solicited bool) bool {
	return kind == cq.ArmAny || kind == cq.ArmSolicited && solicited
}

// TakeArm implements cq.ArmingWord.
func (a *Arming) TakeArm(solicited bool) bool {
	if !a.due(solicited) {
		return false
	}
	a.timer.Stop()
	a.announced, a.waiting = a.end, false
	if answers(a.seen, solicited) {
		a.seen = cq.Unarmed
	} else if a.unread() > 0 {
		return false // that event will wake the program
	}
	a.guessed = cq.Unarmed
	return true
}
