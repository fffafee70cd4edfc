package qedr

import (
	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/profile/dma"
	"gsiw/verbs"
)

// recvQueue is a nic.RecvRing. Its IDs are counts, as in sendQueue.
type recvQueue struct {
	chain
	bell  *bell
	depth uint32
	env   *profile.Env
}

func (q *recvQueue) Rung(value uint64) {
	q.advanceTo(wqeCount(doorbellWQEs.Of(value)))
	// The provider counts elements, and so lets more requests in than it has wr_ids for.
	if q.waiting() > int(q.depth)+1 {
		q.env.Met(spareReceives)
	}
}

func (q *recvQueue) Fetch(wr *verbs.RecvWR) (bool, error) {
	if q.waiting() == 0 {
		q.bell.Take() // the message may be quicker than the poller
	}
	if q.waiting() == 0 {
		return false, nil
	}
	wqe, err := q.next(recvNumSGE.Get32)
	if wr.ID = uint64(q.fetched); err == nil {
		wr.SGEs = recvSGE.appendAll(wr.SGEs, wqe)
	}
	return wqe != nil, err
}

// Len returns how many requests wait.
func (q *recvQueue) Len() int {
	q.bell.Take()
	return q.waiting()
}

func (q *recvQueue) Reset() {
	q.rewind()
	q.bell.clear()
}

// sharedQueue is a profile.SRQ. It has no doorbell: the device reads the
// provider's counts from memory when it needs them.
type sharedQueue struct {
	nic.SelfIndexed
	profile.FixedSize
	chain
	producers dma.Record
}

const (
	maxSRQElements = 1 + maxSGE
	producersSize  = 8
)

func (q *sharedQueue) refresh() error {
	pair, err := q.producers.Load64()
	if err == nil {
		q.advanceTo(wqeCount(producedWQEs.Of(pair)))
	}
	return err
}

func (q *sharedQueue) Fetch(wr *verbs.RecvWR) (bool, error) {
	if q.waiting() == 0 {
		if err := q.refresh(); err != nil || q.waiting() == 0 {
			return false, err
		}
	}
	wqe, err := q.next(func(header []byte) uint32 { return 1 + srqNumSGE.Get32(header) })
	if wqe == nil {
		return false, err
	}
	if wr.ID = srqID.Get(wqe); err == nil {
		wr.SGEs = srqSGE.appendAll(wr.SGEs, wqe[elementSize:])
	}
	return true, err
}

func (q *sharedQueue) Len() int {
	_ = q.refresh() // Fetch reports a failure, once the known requests are used up
	return q.waiting()
}

func (q *sharedQueue) Reset() {}
func (q *sharedQueue) Close() {}
