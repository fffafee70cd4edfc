package qedr

import "gsiw/cq"

// arming is a CQ's request for an event. The provider repeats its arm flags in
// every doorbell, until the program reads an event; that clears them in silence.
type arming struct {
	wake         func() // has the engine call TakeArm, and raise the event
	unreadEvents func() int

	armed        cq.Arm
	unread       int    // events, when we last looked
	solicitedEnd uint32 // the count of entries up to the last solicited one
	announced    uint32 // and up to the last event
}

// arm takes the flags of a doorbell.
func (a *arming) arm(flags uint64) {
	switch {
	case flags&armAny != 0:
		a.armed = cq.ArmAny
	case flags&armSolicited != 0:
		a.armed = max(a.armed, cq.ArmSolicited)
	case a.eventWasRead():
		// If the program armed before it read an older event, this doorbell has
		// overwritten the arm. There is no telling, and an event too many is harmless.
		a.armed = cq.ArmAny
	}
}

func (a *arming) eventWasRead() bool {
	before := a.unread
	if before > 0 {
		a.unread = a.unreadEvents()
	}
	return a.unread < before
}

// fire disarms, if a completion of this kind is to raise the event.
func (a *arming) fire(solicited bool) bool {
	if a.armed == cq.Unarmed || a.armed == cq.ArmSolicited && !solicited {
		return false
	}
	a.armed = cq.Unarmed
	a.unread++
	return true
}
