// Package cq is the completion queue: posting, arming and overrun, over a ring
// in whatever format its consumer reads.
package cq

import "gsiw/verbs"

// Ring is where a consumer finds completions.
type Ring interface {
	// Push adds c, or reports false if the consumer has left no room. The
	// entry stays invisible until Publish.
	Push(c *verbs.Completion) bool
	// Publish shows the consumer every entry that was pushed.
	Publish()
	// Pending reports whether the consumer has entries left to take.
	Pending() bool
}

// ArmingWord is a Ring whose consumer arms it by a store that rings no doorbell.
type ArmingWord interface {
	// TakeArm is called after Publish. If the word asks for an event on a
	// completion of this kind, it disarms the word and reports true.
	TakeArm(solicited bool) bool
}

// Arm says which completion is to raise the next event.
type Arm uint8

// The ways to arm, weakest first.
const (
	Unarmed      Arm = iota
	ArmSolicited     // a solicited receive, or an error
	ArmAny
)

// Config describes a completion queue.
type Config struct {
	Ring          Ring
	IgnoreOverrun bool   // lose completions that do not fit, and carry on
	Notify        func() // raises a completion event
	Overrun       func() // called once, when the queue becomes unusable
	Pushed        func() // if not nil, called for each entry that the ring has taken
}

// CQ is a completion queue.
type CQ struct {
	cfg    Config
	word   ArmingWord
	armed  Arm
	broken bool

	unpublished bool
	solicited   bool // among the unpublished
}

// New returns an unarmed queue.
func New(cfg Config) *CQ {
	word, _ := cfg.Ring.(ArmingWord)
	return &CQ{cfg: cfg, word: word}
}

// Offer adds c, or reports false if it must wait for room. A queue that has
// overrun swallows everything.
func (q *CQ) Offer(c *verbs.Completion) bool {
	if q.broken {
		return true
	}
	if !q.cfg.Ring.Push(c) {
		return false
	}
	if q.cfg.Pushed != nil {
		q.cfg.Pushed()
	}
	q.unpublished = true
	q.solicited = q.solicited || c.Solicited || c.Status != verbs.Success
	return true
}

// Post adds c, and overruns the queue if there is no room.
func (q *CQ) Post(c *verbs.Completion) {
	if !q.Offer(c) && !q.cfg.IgnoreOverrun {
		q.Overrun()
	}
}

// Overrun makes the queue unusable. What it already holds can still be polled.
func (q *CQ) Overrun() {
	if !q.broken {
		q.broken = true
		q.cfg.Overrun()
	}
}

// Publish shows the consumer what was added, and raises the event if the queue
// is armed for any of it.
func (q *CQ) Publish() {
	if !q.unpublished {
		return
	}
	q.cfg.Ring.Publish()
	solicited := q.solicited
	q.unpublished, q.solicited = false, false
	q.fire(solicited)
}

func (q *CQ) fire(solicited bool) {
	due := q.armed == ArmAny || q.armed == ArmSolicited && solicited
	if due || q.word != nil && q.word.TakeArm(solicited) {
		q.armed = Unarmed
		q.cfg.Notify()
	}
}

// Arm asks for one event. It never narrows an earlier request.
func (q *CQ) Arm(a Arm) { q.armed = max(q.armed, a) }

// ArmLate is Arm for a request that is seen some time after it was made. The
// consumer may have polled and gone to sleep since, so a waiting entry raises
// the event at once.
func (q *CQ) ArmLate(a Arm) {
	q.Arm(a)
	if a != Unarmed && q.cfg.Ring.Pending() {
		q.Wake()
	}
}

// Wake raises the event if the queue is armed at all.
func (q *CQ) Wake() { q.fire(true) }
