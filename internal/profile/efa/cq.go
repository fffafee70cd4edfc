package efa

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"sync/atomic"
	"syscall"

	"gsiw/cq"
	"gsiw/internal/arena"
	"gsiw/internal/profile"
	"gsiw/internal/profile/doorbell"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

// completionQueue is a profile.CQ. The phase of its entries is 1 on the first lap.
type completionQueue struct {
	profile.FixedSize
	*doorbell.Arming
	ctx       *context
	ring      *arena.Region
	word      *doorbell.Word
	len, size uint32

	produced, consumed uint32
	heads              []uint32 // the first word of each entry that is not published
	events             uint64
	last               [wideCQESize]byte
}

func (x *context) CreateCQ(c *profile.Call, spec *profile.CQSpec) (_ profile.CQ, err error) {
	req := profile.Load[createCQReq](c.In)
	if req.EntrySize != cqeSize && req.EntrySize != wideCQESize || req.SubCQs != 1 || bits.OnesCount32(spec.Entries) != 1 {
		return nil, verbs.Errorf(syscall.EINVAL, "a CQ cannot be %d arrays of %d entries of %d bytes", req.SubCQs, spec.Entries, req.EntrySize)
	}
	q := &completionQueue{ctx: x, len: spec.Entries, size: req.EntrySize}
	if q.ring, err = x.env.Arena.Alloc(int(q.len * q.size)); err != nil {
		return nil, err
	}
	q.Arming, q.word = x.doorbells.NewArming(spec.CQ.Publish, spec.UnreadEvents), x.addDoorbell(spec.CQ.Doorbell())
	spec.Guessing = q.Guessing
	resp := createCQResp{Mask: cqHasDoorbell, Ring: q.ring.Offset, RingBytes: uint64(len(q.ring.Bytes)), Number: uint16(spec.CQ.Num())}
	resp.DoorbellPage, resp.Doorbell = x.locate(q.word)
	profile.Store(c.Out, resp)
	return q, nil
}

func (q *completionQueue) Close() {
	q.Arming.Close()
	q.word.Remove()
	q.ring.Free()
}

func (q *completionQueue) published() uint32 { return q.produced - uint32(len(q.heads)) }

func (q *completionQueue) entry(i uint32) []byte { return q.ring.Bytes[i%q.len*q.size:][:q.size] }

// Rung takes a doorbell, which an arm stores, and so does each poll that finds something.
func (q *completionQueue) Rung(value uint64) {
	// The count has 16 bits, so the largest CQ looks empty when it is full, and cannot overrun.
	left := uint32(uint16(uint64(q.published()) - doorbellCount.Of(value)))
	q.consumed = q.published() - min(left, q.published()-q.consumed)
	if doorbellArm.Of(value) != 0 {
		q.Arm(cq.ArmAny)
	} else if doorbellSequence.Of(value) == q.events%4 {
		q.Guess(cq.ArmAny) // with no event unread, the poll may have overwritten an arm
	}
	q.Backdate(q.consumed)
}

func (q *completionQueue) TakeArm(solicited bool) bool {
	q.word.Take()
	due := q.Arming.TakeArm(solicited)
	if due {
		q.events++
	}
	return due
}

func (q *completionQueue) Pending() bool { return q.produced != q.consumed }

func (q *completionQueue) Push(c *verbs.Completion) bool {
	if q.produced-q.consumed == q.len {
		if q.word.Take(); q.produced-q.consumed == q.len {
			return false
		}
	}
	e := q.last[:]
	clear(e)
	q.encode(e, c)
	cqePhase.SetBool(e, q.produced/q.len%2 == 0)
	const head = 4
	copy(q.entry(q.produced)[head:], e[head:])
	q.heads = append(q.heads, binary.LittleEndian.Uint32(e))
	q.produced++
	q.Added(q.produced, c)
	return true
}

func (q *completionQueue) Publish() {
	q.word.Take() // before a poll of these entries can overwrite an arm
	for i, head := range q.heads {
		profile.Shared[atomic.Uint32](q.entry(q.published()+uint32(i)), 0).Store(head)
	}
	q.heads = q.heads[:0]
}

func (q *completionQueue) Dump(e *trace.Entry) { e.Add(cqeLayout, q.last[:q.size]) }

func (q *completionQueue) encode(e []byte, c *verbs.Completion) {
	status, known := statusCodes[c.Status]
	if !known {
		status = statusCodes[verbs.LocQPOpErr]
	}
	if c.Failure != nil {
		status = cmp.Or(uint64(c.Failure.Vendor)&cqeStatus.Max(), status)
	}
	cqeID.Set(e, c.ID)
	cqeStatus.Set(e, status)
	cqeQPN.Set(e, uint64(c.QPN))
	write := c.Opcode == verbs.Write || c.Opcode == verbs.WriteImm
	if write {
		cqeOpcode.Set(e, opWrite)
	} else if c.Opcode == verbs.Read {
		cqeOpcode.Set(e, opRead)
	}
	if !c.Recv {
		cqeQueue.Set(e, queueSend)
		return
	}
	cqeQueue.Set(e, queueRecv)
	cqeLength.Set(e, uint64(c.Length))
	cqeSourceQPN.Set(e, uint64(c.SrcQPN))
	cqeHasImm.SetBool(e, c.Opcode == verbs.SendImm || c.Opcode == verbs.WriteImm)
	cqeImm.Set(e, uint64(c.Imm))
	if h := q.ctx.handles[peer{q.ctx.domains[c.QPN], c.SGID}]; h != nil {
		cqeHandle.Set(e, uint64(h.number))
	} else {
		cqeHandle.Set(e, unknownHandle)
		copy(e[cqeSize:], c.SGID[:])
	}
	if write {
		cqeLengthHigh.Set(e, uint64(c.Length>>16))
	}
}
