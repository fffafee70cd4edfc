package ring

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"

	"gsiw/internal/nic"
	"gsiw/internal/profile/dma"
	"gsiw/internal/profile/mlx5/prm"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

// Order is the way in which a receive queue is walked.
type Order uint8

// The orders.
const (
	Plain  Order = iota // an RQ: entry after entry
	Linked              // an SRQ whose entries each name the next
	Cyclic              // an SRQ whose links are ignored
)

// RQ is a nic.RecvRing, shared or not. It has no doorbell but its record, which
// is read when a message finds no receive among those already known.
type RQ struct {
	nic.SelfIndexed
	wqes   dma.Reader
	record counter
	order  Order

	next    uint32 // the entry to fetch, which runs free unless it comes from a link
	fetched uint16
	waiting uint32
	last    []byte // for Dump
}

// NewRQ returns a queue of the entries at p, which may be none.
func NewRQ(p Place, order Order) (*RQ, error) {
	name := "the receive queue"
	if order != Plain {
		name = "the SRQ"
	}
	q := &RQ{wqes: dma.Reader{Ring: p.ring(name)}, record: p.counter(name, prm.RecvCounter), order: order}
	if p.Len == 0 && order == Plain {
		return q, nil
	}
	if least := uint32(q.header() + prm.UnitSize); p.Size < least || p.Size > prm.MaxRecvWQE {
		return nil, verbs.Errorf(syscall.EINVAL, "%s has entries of %d bytes, and the card takes %d to %d", name, p.Size, least, prm.MaxRecvWQE)
	}
	return q, cmp.Or(checkRing(&q.wqes.Ring, prm.LogMaxQueue), q.record.check())
}

// header returns the size of what comes before the pointers of an entry.
func (q *RQ) header() int {
	if q.order == Plain {
		return 0
	}
	return prm.Link.Size
}

// posted returns how many receives the record counts beyond those fetched.
func (q *RQ) posted() (uint32, error) {
	if q.wqes.Len == 0 {
		return 0, nil
	}
	head, err := q.record.load()
	if err != nil {
		return 0, err
	}
	n := uint32(uint16(head) - q.fetched)
	if n > q.wqes.Len {
		return 0, fmt.Errorf("%s counts %d new receives, and there is room for %d", q.record.Name, n, q.wqes.Len)
	}
	return n, nil
}

// Fetch implements qp.RecvQueue. It reads ahead as if the links led straight on.
// Of that copy it uses only entries that were posted when the record was read,
// and those are final, links and all.
func (q *RQ) Fetch(wr *verbs.RecvWR) (ok bool, err error) {
	if q.waiting == 0 {
		q.wqes.Forget()
		if q.waiting, err = q.posted(); q.waiting == 0 {
			return false, err
		}
	}
	if q.order == Linked && q.next >= q.wqes.Len {
		return false, fmt.Errorf("a link of %s names entry %d of %d", q.wqes.Name, q.next, q.wqes.Len)
	}
	if q.last, err = q.wqes.Entries(q.next, 1, q.waiting); err != nil {
		return false, err
	}
	wr.ID = uint64(uint16(q.next))
	for b := range slices.Chunk(q.last[q.header():], prm.UnitSize) {
		if prm.PointerKey.Get(b) == prm.EndOfList {
			break
		}
		wr.SGEs = append(wr.SGEs, pointer(b))
	}
	if q.next++; q.order == Linked {
		q.next = prm.LinkNext.Get(q.last)
	}
	q.fetched++
	q.waiting--
	return true, nil
}

// Len implements qp.SharedQueue.
func (q *RQ) Len() int {
	n, _ := q.posted() // Fetch reports what is wrong
	return int(n)
}

// Reset implements qp.RecvQueue. It clears the record, as in SQ.
func (q *RQ) Reset() {
	q.next, q.fetched, q.waiting = 0, 0, 0
	if q.wqes.Len > 0 {
		_ = q.record.store(0) // if this fails, so does every read of it
	}
}

// Dump implements trace.Dumper. It stops after the pointer that ends the list.
func (q *RQ) Dump(e *trace.Entry) {
	e.Add(&prm.Link.Layout, q.last[:q.header()])
	for b := range slices.Chunk(q.last[q.header():], prm.UnitSize) {
		if e.Add(&prm.Pointer.Layout, b); prm.PointerKey.Get(b) == prm.EndOfList {
			return
		}
	}
}
