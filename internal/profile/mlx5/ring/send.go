package ring

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"gsiw/internal/fifo"
	"gsiw/internal/nic"
	"gsiw/internal/profile/dma"
	"gsiw/internal/profile/doorbell"
	"gsiw/internal/profile/mlx5/prm"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

// SQ is a nic.SendRing. It is counted in blocks, of which a WQE takes one or more.
type SQ struct {
	owner   *Owner
	core    *nic.QP
	service Service
	user    uint32 // by which the program finds the QP, given a CQE
	blocks  dma.Reader
	record  counter
	watch   *doorbell.Watch // nil if the queue is empty

	rung, head uint16 // the latest head that was found, and that got through
	fetched    uint32
	last       []byte // for Dump

	taken, retired uint32 // count requests
	remaps         fifo.Queue[pendingRemap]
}

// pendingRemap waits for the end of a request, which is when the engine binds its key.
type pendingRemap struct {
	remap
	request uint32
}

// NewSQ returns the send queue of a QP, which has one even if p has no blocks.
func (o *Owner) NewSQ(core *nic.QP, p Place, service Service, user uint32) (*SQ, error) {
	const name = "the send queue"
	p.Size = prm.BlockSize
	q := &SQ{
		owner: o, core: core, service: service, user: user,
		blocks: dma.Reader{Ring: p.ring(name)}, record: p.counter(name, prm.SendCounter),
	}
	if p.Len > 0 {
		if err := cmp.Or(checkRing(&q.blocks.Ring, prm.LogMaxQueue), q.record.check()); err != nil {
			return nil, err
		}
		q.watch = o.scanner.Watch(p.Mem, q)
	}
	o.sqs[core.Num()] = q
	return q, nil
}

// Close stops looking for the queue's doorbells.
func (q *SQ) Close() {
	if delete(q.owner.sqs, q.core.Num()); q.watch != nil {
		q.watch.Remove()
	}
}

// Probe implements doorbell.Queue.
func (q *SQ) Probe() (addr uint64, ok bool) { return q.record.Addr, true }

// Look implements doorbell.Queue.
func (q *SQ) Look(record []byte) (rang bool) {
	return record != nil && q.ring(uint16(binary.BigEndian.Uint32(record)))
}

func (q *SQ) ring(head uint16) (news bool) {
	if news = head != q.rung; news {
		q.rung = head
		q.core.SQDoorbell().Ring(uint64(head))
	}
	return news
}

// Rung implements nic.Ring.
func (q *SQ) Rung(head uint64) { q.head = uint16(head) }

// TakeRecord is how the card learns what to flush, whatever became of the doorbells.
func (q *SQ) TakeRecord() {
	if q.watch == nil {
		return
	}
	if head, err := q.record.load(); err == nil {
		q.ring(uint16(head))
		q.Rung(uint64(head))
	}
}

// read returns the WQE that starts at block i, of so many that are posted from there.
func read(ring *dma.Reader, i, posted uint32) (wqe []byte, blocks uint32, err error) {
	if posted > ring.Len {
		return nil, 0, fmt.Errorf("a doorbell puts %d blocks in a send queue of %d", posted, ring.Len)
	}
	if wqe, err = ring.Entries(i, 1, posted); err != nil {
		return nil, 0, err
	}
	size := prm.ControlUnits.Get(wqe) * prm.UnitSize
	if blocks = max(1, (size+prm.BlockSize-1)/prm.BlockSize); blocks > posted {
		return nil, 0, fmt.Errorf("a send request of %d blocks runs past the %d that were posted", blocks, posted)
	}
	if wqe, err = ring.Entries(i, blocks, posted); err != nil {
		return nil, 0, err
	}
	return wqe[:size], blocks, nil
}

// Fetch implements qp.SendQueue.
func (q *SQ) Fetch(wr *verbs.SendWR) (bool, error) {
	posted := uint32(q.head - uint16(q.fetched))
	if posted == 0 {
		return false, nil
	}
	wqe, blocks, err := read(&q.blocks, q.fetched, posted)
	if err != nil {
		return false, err
	}
	wr.ID, q.last = uint64(uint16(q.fetched)), wqe
	q.fetched += blocks
	p := parser{Service: q.service, keys: q.owner.keys, rest: wqe}
	if err = p.request(wr); err == nil && p.remap.key != nil && p.remap.key.pd == q.core.PD() {
		p.remap.key.planned = p.remap.to
		q.remaps.Push(pendingRemap{p.remap, q.taken})
	}
	q.taken++
	return true, err
}

// Unfetched implements qp.Backlog, by walking the WQEs. It counts those whose doorbell was dropped, too.
func (q *SQ) Unfetched() (n int) {
	ring := dma.Reader{Ring: q.blocks.Ring}
	for i := q.fetched; uint16(i) != q.rung; n++ {
		_, blocks, err := read(&ring, i, uint32(q.rung-uint16(i)))
		if err != nil {
			break
		}
		i += blocks
	}
	return n
}

// Retire implements qp.SendQueue. The program frees blocks by the CQEs alone.
func (q *SQ) Retire() bool {
	if q.remaps.Len() > 0 && q.remaps.Front().request == q.retired {
		q.endRemap(q.core.State() == verbs.StateRTS)
	}
	q.retired++
	return false
}

// endRemap ends the oldest remap, which has either run or never will.
func (q *SQ) endRemap(ran bool) {
	if r := q.remaps.Pop(); ran {
		r.key.current = r.to
	} else {
		r.key.planned = r.key.current
	}
}

// Reset implements qp.SendQueue. The provider clears the record only after the
// command, and until then another QP's doorbell would make its count look like new work.
func (q *SQ) Reset() {
	q.rung, q.head, q.fetched, q.retired = 0, 0, 0, q.taken
	for q.remaps.Len() > 0 {
		q.endRemap(false)
	}
	if q.blocks.Forget(); q.watch != nil {
		_ = q.record.store(0) // if this fails, so does every read of it
	}
}

// Dump implements trace.Dumper.
func (q *SQ) Dump(e *trace.Entry) {
	p := parser{Service: q.service, keys: q.owner.keys, rest: q.last, dump: e}
	_ = p.request(&verbs.SendWR{}) // Fetch has reported it
}
