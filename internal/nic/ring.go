package nic

import (
	"gsiw/cq"
	"gsiw/internal/trace"
	"gsiw/qp"
)

// Ring is what a device needs of any queue, besides its entries.
type Ring interface {
	// Rung takes the value of each doorbell that gets through, such as a producer
	// index. The recovery table may bring the last one again.
	Rung(value uint64)
	trace.Dumper
}

// SendRing is a send queue, in its provider's format.
type SendRing interface {
	qp.SendQueue
	qp.Backlog // which answers 0 if it cannot tell
	Ring
}

// RecvRing is a receive queue, shared or not.
type RecvRing interface {
	qp.SharedQueue // whose Len is -1 if it cannot tell, as only an unshared one may
	Ring
}

// CQRing is a completion queue.
type CQRing interface {
	cq.Ring
	cq.ArmingWord // which answers false if the queue is armed through CQ.Arm
	Ring
}

// SelfIndexed is the Rung of a ring that tells by itself how far it is filled.
type SelfIndexed struct{}

// Rung implements Ring.
func (SelfIndexed) Rung(uint64) {}
