package cq

import "gsiw/verbs"

// Slots is the storage of a ValidRing, in the consumer's format.
type Slots interface {
	Len() int
	// Store writes everything of slot i except its valid bit.
	Store(i int, c *verbs.Completion)
	// Valid and SetValid are atomic, and order the rest of the slot.
	Valid(i int) bool
	SetValid(i int, valid bool)
}

// ValidRing is a Ring with no shared index. The device fills a slot and sets
// its valid bit; the consumer reaps slots in order and clears the bit.
type ValidRing struct {
	slots  Slots
	put    int // the next slot to fill
	staged int // filled before put, but not yet valid
}

// NewValidRing returns a ring over slots, none of which is valid.
func NewValidRing(slots Slots) *ValidRing { return &ValidRing{slots: slots} }

// behind returns the slot n places before put.
func (r *ValidRing) behind(n int) int { return (r.put + r.slots.Len() - n) % r.slots.Len() }

// Push implements Ring.
func (r *ValidRing) Push(c *verbs.Completion) bool {
	if r.staged == r.slots.Len() || r.slots.Valid(r.put) {
		return false
	}
	r.slots.Store(r.put, c)
	r.put = (r.put + 1) % r.slots.Len()
	r.staged++
	return true
}

// Publish implements Ring.
func (r *ValidRing) Publish() {
	for ; r.staged > 0; r.staged-- {
		r.slots.SetValid(r.behind(r.staged), true)
	}
}

// Pending implements Ring. Slots are reaped in order, so the newest one tells.
func (r *ValidRing) Pending() bool { return r.staged > 0 || r.slots.Valid(r.behind(1)) }

// Reap clears the slots that the consumer left, and returns their number.
func (r *ValidRing) Reap() int {
	n := 0
	for ; n < r.slots.Len() && r.slots.Valid(r.behind(n+1)); n++ {
		r.slots.SetValid(r.behind(n+1), false)
	}
	return n
}
