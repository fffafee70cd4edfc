package qedr

import (
	"encoding/binary"
	"fmt"

	"gsiw/verbs"
)

// sendQueue is a nic.SendRing. The provider keeps each wr_id to itself, so a
// request's ID is the count of WQEs up to it, which is what its CQE has to say.
type sendQueue struct {
	chain
	bell     *bell
	depth    uint32
	retired  wqeCount
	reported wqeCount // covered by a CQE
	prevSize uint32
}

func (q *sendQueue) Rung(value uint64) { q.advanceTo(wqeCount(doorbellWQEs.Of(value))) }

func (q *sendQueue) Fetch(wr *verbs.SendWR) (bool, error) {
	if q.waiting() == 0 {
		q.bell.Take()
	}
	if q.waiting() == 0 {
		return false, nil
	}
	if n := uint32(q.posted - q.retired); n > q.depth {
		return false, fmt.Errorf("the doorbell counts %d requests in a send queue of %d", n, q.depth)
	}
	wqe, err := q.next(sendSize.Get32)
	if wr.ID = uint64(q.fetched); err != nil {
		return wqe != nil, err
	}
	want := q.prevSize
	q.prevSize = sendSize.Get32(wqe)
	// An atomic always claims one SGE. With any other number we lose our place.
	if got := sendPrevSize.Get32(wqe); got != want {
		return true, fmt.Errorf("a WQE says that the one before it has %d elements, not %d", got, want)
	}
	return true, parseSend(wqe, wr)
}

func (q *sendQueue) Unfetched() int { return q.waiting() }

func (q *sendQueue) Retire() bool {
	q.retired++
	return false
}

func (q *sendQueue) Reset() {
	q.rewind()
	q.retired, q.reported, q.prevSize = 0, 0, 0
	q.bell.clear()
}

func parseSend(wqe []byte, wr *verbs.SendWR) error {
	kind, elements := sendType.Get(wqe), len(wqe)/elementSize
	if kind >= uint64(len(opcodes)) {
		return fmt.Errorf("a WQE has the unknown type %d", kind)
	}
	wr.Opcode, wr.Flags = opcodes[kind], parseFlags(wqe)
	atomic := isAtomic(wr.Opcode)
	if elements < sendHeaderElements || atomic && elements != atomicElements {
		return fmt.Errorf("a %v WQE cannot have %d elements", wr.Opcode, elements)
	}
	if wr.Flags&verbs.Inline != 0 && (atomic || wr.Opcode == verbs.Read) {
		return fmt.Errorf("a %v WQE cannot have inline data", wr.Opcode)
	}
	wr.RemoteAddr, wr.RKey = sendRemote.Get(wqe), verbs.Key(sendRKey.Get(wqe))
	data := wqe[sendHeaderElements*elementSize:]
	switch wr.Opcode {
	case verbs.SendImm, verbs.WriteImm:
		wr.Imm = sendImmediate.Get32(wqe)
	case verbs.SendInv:
		wr.Invalidate = verbs.Key(sendImmediate.Get(wqe))
	case verbs.CompareSwap:
		wr.CompareAdd, wr.Swap, data = atomicCompare.Get(wqe), atomicSwapAdd.Get(wqe), data[elementSize:]
	case verbs.FetchAdd:
		wr.CompareAdd, data = atomicSwapAdd.Get(wqe), data[elementSize:]
	}
	if wr.Flags&verbs.Inline != 0 {
		return parseInline(data, sendLength.Get32(wqe), wr)
	}
	if n := len(data) / elementSize; n > maxSGE {
		return fmt.Errorf("a request has %d SGEs, and the device takes %d", n, maxSGE)
	}
	wr.SGEs = sendSGE.appendAll(wr.SGEs, data)
	return nil
}

func isAtomic(op verbs.Opcode) bool { return op == verbs.CompareSwap || op == verbs.FetchAdd }

func parseFlags(wqe []byte) (flags verbs.SendFlags) {
	if sendSignaled.IsSet(wqe) {
		flags |= verbs.Signaled
	}
	if sendFence.IsSet(wqe) {
		flags |= verbs.Fence
	}
	if sendSolicited.IsSet(wqe) {
		flags |= verbs.Solicited
	}
	if sendInline.IsSet(wqe) {
		flags |= verbs.Inline
	}
	return flags
}

// parseInline undoes the provider's reversal of each group of eight bytes.
func parseInline(data []byte, length uint32, wr *verbs.SendWR) error {
	if uint64(length) > uint64(len(data)) {
		return fmt.Errorf("a request has %d bytes of inline data, and room for %d", length, len(data))
	}
	for i := 0; i < int(length); i += 8 {
		wr.Data = binary.BigEndian.AppendUint64(wr.Data, binary.LittleEndian.Uint64(data[i:]))
	}
	wr.Data = wr.Data[:length]
	return nil
}
