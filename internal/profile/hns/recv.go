package hns

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"

	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/profile/dma"
	"gsiw/verbs"
)

// maxRecvSegments is max_sge with hip08's spare, rounded up.
const maxRecvSegments = 64

// recvQueue is a nic.RecvRing. It has no doorbell but its record, which is read
// when a message finds no receive among those already known.
type recvQueue struct {
	nic.SelfIndexed
	wqes    dma.Reader
	record  dma.Record
	fetched uint32
	waiting uint32
	lastRecv
}

func (q *recvQueue) Fetch(wr *verbs.RecvWR) (ok bool, err error) {
	if q.waiting == 0 && q.wqes.Len > 0 {
		q.waiting, err = postedAfter(&q.record, q.fetched, q.wqes.Len)
	}
	if q.waiting == 0 {
		return false, err
	}
	wqe, err := q.wqes.Entries(q.fetched, 1, q.waiting)
	if err != nil {
		return false, err
	}
	wr.ID, wr.SGEs = uint64(uint16(q.fetched)), appendSGEs(wr.SGEs, wqe)
	q.fetched++
	q.waiting--
	q.last = wqe
	return true, nil
}

func (q *recvQueue) Len() int {
	if q.wqes.Len == 0 {
		return 0
	}
	n, _ := postedAfter(&q.record, q.fetched, q.wqes.Len) // Fetch reports what is wrong
	return int(n)
}

// postedAfter returns how far the head in a record is beyond index.
func postedAfter(record *dma.Record, index, room uint32) (uint32, error) {
	head, err := record.Load32()
	if err != nil {
		return 0, err
	}
	n := uint32(uint16(head - index))
	if n > room {
		return 0, fmt.Errorf("%s counts %d new receives, and there is room for %d", record.Name, n, room)
	}
	return n, nil
}

// Reset clears the record, as in sendQueue.
func (q *recvQueue) Reset() {
	q.fetched, q.waiting = 0, 0
	if q.wqes.Len > 0 {
		q.wqes.Forget()
		_ = q.record.Store32(0) // if this fails, so does every read of it
	}
}

const (
	// vacant marks a slot of the index ring that holds no receive.
	vacant = 1<<32 - 1
	// srqBatch is how many indices are looked through, or WQEs read, in one call.
	srqBatch = 64
)

// sharedQueue is a profile.SRQ. The provider writes a receive to any free WQE,
// and adds that WQE's number to the index ring.
//
// Before rdma-core 49 it keeps no record, and its doorbell can be overwritten
// unseen. But it never reads the index ring, so the device marks the slots that
// it has emptied, and finds the head as the first slot that is still marked.
type sharedQueue struct {
	nic.SelfIndexed
	profile.FixedSize
	wqes    dma.Ring
	indices dma.Ring
	record  *dma.Record // or nil

	taken   uint32   // from the index ring
	waiting []uint32 // the numbers of WQEs that were taken and not yet fetched
	ahead   []byte   // copies of the first of those
	buffer  []byte   // behind ahead
	lastRecv
}

func (x *context) CreateSRQ(c *profile.Call, spec *profile.SRQSpec) (profile.SRQ, error) {
	req, n := profile.Load[createSRQReq](c.In), powerOfTwo(spec.MaxWR)
	q := &sharedQueue{
		wqes:    dma.Ring{Name: "the SRQ", Mem: c.Process, Addr: req.Buffer, Len: n, Size: spec.MaxSGE * segmentSize},
		indices: dma.Ring{Name: "the SRQ's index ring", Mem: c.Process, Addr: req.Indices, Len: n, Size: indexSize},
	}
	err := cmp.Or(checkSize("the SRQ's length", n, maxLen), checkSize("max_sge", spec.MaxSGE, maxRecvSegments),
		q.wqes.Check(), q.indices.Check())
	if err != nil {
		return nil, err
	}
	if req.Flags&hasRecord != 0 {
		q.record = &dma.Record{Name: "the SRQ's record", Mem: c.Process, Addr: req.Record}
		err = q.record.Check(recordSize)
	} else {
		err = q.vacate(n)
	}
	if err != nil {
		return nil, err
	}
	spec.MaxWR = min(n, x.env.Limits().MaxSRQWR)
	profile.Store(c.Out, createSRQResp{SRQN: spec.SRQ.Num(), Flags: req.Flags & hasRecord})
	return q, nil
}

// vacate marks the next n slots.
func (q *sharedQueue) vacate(n uint32) error {
	return q.indices.Write(q.taken, bytes.Repeat(binary.LittleEndian.AppendUint32(nil, vacant), int(n)))
}

// take empties the index ring into waiting.
func (q *sharedQueue) take() error {
	room := func() uint32 { return q.indices.Len - uint32(len(q.waiting)) }
	if q.record != nil {
		n, err := postedAfter(q.record, q.taken, room())
		if err == nil {
			_, err = q.takeUpTo(n)
		}
		return err
	}
	for {
		if n, err := q.takeUpTo(min(srqBatch, room())); n < srqBatch {
			return err
		}
	}
}

// takeUpTo takes at most n indices, and returns how many there were.
func (q *sharedQueue) takeUpTo(n uint32) (uint32, error) {
	indices := make([]uint32, n)
	slots := make([]byte, n*indexSize)
	if err := q.indices.Read(q.taken, slots); err != nil {
		return 0, err
	}
	for i := range indices {
		// A slot that was read while it was being filled counts as vacant too.
		if indices[i] = binary.LittleEndian.Uint32(slots[i*indexSize:]); indices[i] >= q.wqes.Len {
			if q.record != nil {
				return 0, fmt.Errorf("%s names WQE %d of %d", q.indices.Name, indices[i], q.wqes.Len)
			}
			n = uint32(i)
			break
		}
	}
	if q.record == nil {
		if err := q.vacate(n); err != nil {
			return 0, err
		}
	}
	q.waiting = append(q.waiting, indices[:n]...)
	q.taken += n
	return n, nil
}

// readAhead copies the first of the waiting WQEs.
func (q *sharedQueue) readAhead() error {
	size := int(q.wqes.Size)
	segs := make([]verbs.Segment, min(len(q.waiting), srqBatch))
	q.buffer = append(q.buffer[:0], make([]byte, len(segs)*size)...)
	for i := range segs {
		segs[i] = verbs.Segment{Addr: q.wqes.Slot(q.waiting[i]), Data: q.buffer[i*size:][:size]}
	}
	if _, err := q.wqes.Mem.Read(segs); err != nil {
		return fmt.Errorf("cannot read %s: %w", q.wqes.Name, err)
	}
	q.ahead = q.buffer
	return nil
}

func (q *sharedQueue) Fetch(wr *verbs.RecvWR) (bool, error) {
	if len(q.waiting) == 0 {
		if err := q.take(); len(q.waiting) == 0 {
			return false, err
		}
	}
	if len(q.ahead) == 0 {
		if err := q.readAhead(); err != nil {
			return false, err
		}
	}
	q.last = q.ahead[:q.wqes.Size]
	wr.ID, wr.SGEs = uint64(q.waiting[0]), appendSGEs(wr.SGEs, q.last)
	q.waiting, q.ahead = q.waiting[1:], q.ahead[q.wqes.Size:]
	return true, nil
}

func (q *sharedQueue) Len() int {
	_ = q.take() // Fetch reports what is wrong, once it gets that far
	return len(q.waiting)
}

func (q *sharedQueue) Reset() {}
func (q *sharedQueue) Close() {}
