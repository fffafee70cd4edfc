package rxe

import (
	"encoding/binary"
	"syscall"

	"gsiw/internal/profile"
	"gsiw/verbs"
)

const overshootWarning = "the program's CQ index has passed the device's, so it may see stale or miss new completions. " +
	"The rxe provider does that before rdma-core 55, when ibv_end_poll follows an ibv_next_poll that found nothing"

// completionQueue is a profile.CQ. Its ring has at least two slots to spare,
// so that a consumer that has gone one too far does not look like a full ring.
type completionQueue struct {
	ring
	ctx      *context
	capacity uint32
	consumer uint32 // as last seen
	visible  uint32 // entries from there on that are published
	staged   uint32 // and those after them that are not
	warned   bool
}

// follow catches up with the consumer. It ignores an index that cannot be, so
// the queue then fills and overruns.
func (q *completionQueue) follow() {
	consumer := q.header.Consumer.Load()
	switch taken := (consumer - q.consumer) & q.mask; {
	case consumer > q.mask:
	case taken <= q.visible:
		q.consumer, q.visible = consumer, q.visible-taken
	case taken == q.visible+1 && q.staged == 0:
		// Give up the slot that it skipped, and the ring is empty again.
		q.consumer, q.visible = consumer, 0
		q.header.Producer.Store(consumer)
		if !q.warned {
			q.warned = true
			q.ctx.env.Warn(overshootWarning)
		}
	}
}

func (q *completionQueue) full() bool { return q.visible+q.staged >= q.capacity }

func (q *completionQueue) Push(c *verbs.Completion) bool {
	if q.staged == 0 || q.full() {
		q.follow()
	}
	if q.full() {
		return false
	}
	profile.Store(q.slot(q.consumer+q.visible+q.staged), encodeCQE(c))
	q.staged++
	return true
}

func (q *completionQueue) Publish() {
	q.visible, q.staged = q.visible+q.staged, 0
	q.header.Producer.Store((q.consumer + q.visible) & q.mask)
}

func (q *completionQueue) Pending() bool { return q.unpolled() > 0 }

func (q *completionQueue) unpolled() int {
	q.follow()
	return int(q.visible + q.staged)
}

// TakeArm has nothing to take, as arming is a command.
func (q *completionQueue) TakeArm(bool) bool { return false }

// Resize moves the entries, if any, to a new ring, which the provider then maps.
func (q *completionQueue) Resize(c *profile.Call, entries uint32) (uint32, error) {
	if err := profile.NeedRoom[mmapInfo](c); err != nil {
		return 0, err
	}
	if q.region != nil && q.Pending() && entries < q.visible {
		return 0, verbs.Errorf(syscall.EINVAL, "the CQ holds %d completions, and cannot shrink to %d", q.visible, entries)
	}
	capacity := min(capacityFor(entries), q.ctx.env.Limits().MaxCQE)
	next, err := newRing(q.ctx.env.Arena, capacity+1, profile.Sizeof[cqe]())
	if err != nil {
		return 0, err
	}
	next.copyFrom(&q.ring, q.consumer, q.visible)
	q.Close()
	q.ring, q.capacity, q.consumer = next, capacity, 0
	profile.Store(c.Out, q.info())
	return capacity, nil
}

func encodeCQE(c *verbs.Completion) cqe {
	e := cqe{ID: c.ID, Status: uint32(c.Status), Length: c.Length, QPN: c.QPN, SrcQPN: c.SrcQPN}
	if c.Failure != nil {
		e.VendorErr = c.Failure.Vendor
	}
	if !c.Recv {
		e.Opcode = wcOpcodes[c.Opcode]
		return e
	}
	e.Opcode = wcRecv
	if c.GRH {
		e.Flags, e.SL = wcGRH, slIPv6
		if c.IPv4 {
			e.SL = slIPv4
		}
	}
	switch c.Opcode {
	case verbs.WriteImm:
		e.Opcode = wcRecvWriteImm
		fallthrough
	case verbs.SendImm:
		e.Flags |= wcWithImm
		binary.BigEndian.PutUint32(e.ImmOrKey[:], c.Imm)
	case verbs.SendInv:
		e.Flags |= wcWithInv
		profile.Store(e.ImmOrKey[:], c.Invalidated)
	}
	return e
}
