// Package local is the provider for code in this process: queues and memory
// that are plain Go values. Everything here is used under the fabric's lock.
package local

import (
	"slices"
	"syscall"

	"gsiw/cq"
	"gsiw/internal/fifo"
	"gsiw/internal/nic"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

// Memory is a buffer as an address space, in which an address is an offset.
type Memory struct{ Bytes []byte }

func (m *Memory) Read(segs []verbs.Segment) (int, error) {
	return m.each(segs, func(ours, theirs []byte) { copy(ours, theirs) })
}

func (m *Memory) Write(segs []verbs.Segment) (int, error) {
	return m.each(segs, func(ours, theirs []byte) { copy(theirs, ours) })
}

func (m *Memory) each(segs []verbs.Segment, move func(ours, theirs []byte)) (int, error) {
	size := uint64(len(m.Bytes))
	for i, s := range segs {
		if s.Addr > size || uint64(len(s.Data)) > size-s.Addr {
			return i, syscall.EFAULT
		}
		move(s.Data, m.Bytes[s.Addr:][:len(s.Data)])
	}
	return len(segs), nil
}

// plain is the nic.Ring of a queue that has no format to show in a trace.
type plain struct{ nic.SelfIndexed }

func (plain) Dump(*trace.Entry) {}

// SendQueue holds up to Depth send requests, from posting to completion.
type SendQueue struct {
	plain
	Depth   int
	posted  fifo.Queue[verbs.SendWR]
	fetched int
}

// Post adds a copy of wr.
func (q *SendQueue) Post(wr verbs.SendWR) error {
	if q.posted.Len()+q.fetched >= q.Depth {
		return verbs.Errorf(syscall.ENOMEM, "the send queue is full at %d requests", q.Depth)
	}
	wr.SGEs, wr.Data = slices.Clone(wr.SGEs), slices.Clone(wr.Data)
	q.posted.Push(wr)
	return nil
}

// Fetch implements qp.SendQueue.
func (q *SendQueue) Fetch(wr *verbs.SendWR) (bool, error) {
	if q.posted.Len() == 0 {
		return false, nil
	}
	*wr = q.posted.Pop()
	q.fetched++
	return true, nil
}

// Unfetched implements qp.Backlog.
func (q *SendQueue) Unfetched() int { return q.posted.Len() }

// Retire implements qp.SendQueue.
func (q *SendQueue) Retire() bool {
	q.fetched--
	return false
}

// Reset implements qp.SendQueue.
func (q *SendQueue) Reset() { *q = SendQueue{Depth: q.Depth} }

// RecvQueue holds up to Depth receives. It serves as an SRQ too.
type RecvQueue struct {
	plain
	Depth  int
	posted fifo.Queue[verbs.RecvWR]
}

// Post adds a copy of wr.
func (q *RecvQueue) Post(wr verbs.RecvWR) error {
	if q.posted.Len() >= q.Depth {
		return verbs.Errorf(syscall.ENOMEM, "the receive queue is full at %d requests", q.Depth)
	}
	wr.SGEs = slices.Clone(wr.SGEs)
	q.posted.Push(wr)
	return nil
}

// Fetch implements qp.RecvQueue.
func (q *RecvQueue) Fetch(wr *verbs.RecvWR) (bool, error) {
	if q.posted.Len() == 0 {
		return false, nil
	}
	*wr = q.posted.Pop()
	return true, nil
}

// Reset implements qp.RecvQueue.
func (q *RecvQueue) Reset() { *q = RecvQueue{Depth: q.Depth} }

// Len implements qp.SharedQueue.
func (q *RecvQueue) Len() int { return q.posted.Len() }

// Ring is a valid-bit ring together with its consumer.
type Ring struct {
	*cq.ValidRing
	plain
	slots slots
	next  int
}

// NewRing returns a ring of n entries.
func NewRing(n int) *Ring {
	s := make(slots, n)
	return &Ring{ValidRing: cq.NewValidRing(s), slots: s}
}

// TakeArm has nothing to take, as the queue is armed through nic.CQ.Arm.
func (r *Ring) TakeArm(bool) bool { return false }

// Take reaps the oldest completion, if there is one.
func (r *Ring) Take() (verbs.Completion, bool) {
	s := &r.slots[r.next]
	if !s.valid {
		return verbs.Completion{}, false
	}
	s.valid, r.next = false, (r.next+1)%len(r.slots)
	return s.completion, true
}

type slots []struct {
	completion verbs.Completion
	valid      bool
}

func (s slots) Len() int                         { return len(s) }
func (s slots) Store(i int, c *verbs.Completion) { s[i].completion = *c }
func (s slots) Valid(i int) bool                 { return s[i].valid }
func (s slots) SetValid(i int, valid bool)       { s[i].valid = valid }
