package qp

import (
	"gsiw/verbs"
	"gsiw/wire/iwarp"
	"gsiw/wire/rocev2"
)

// Tag is what an Observer knows a send request by.
type Tag uint64

// Observer follows the work of a QP more closely than its Host does, for a
// trace. It changes nothing, and must not call back into the QP.
type Observer interface {
	// FetchedSend and FetchedRecv see each request as it leaves its queue, even
	// one that makes no sense or is only flushed. Those of a queue reach
	// Host.Completed in the same order.
	FetchedSend(*verbs.SendWR) Tag
	FetchedRecv(*verbs.RecvWR)
	// Numbered gives the PSNs of a RoCE request.
	Numbered(request Tag, first verbs.PSN, packets int)
	// Packet and Segment see what has arrived, before the QP acts on it.
	Packet(*rocev2.Packet)
	Segment(iwarp.Segment)
	// Expired reports the ACK or RNR timer, and the oldest PSN without an answer.
	Expired(rnr bool, oldest verbs.PSN)
}

// fetchSend is sendQueue.fetch, as the Observer sees it.
func (q *QP) fetchSend() (*wqe, error) {
	w, err := q.sq.fetch(q.cfg.SQ)
	if o := q.cfg.Observer; o != nil && w != nil {
		w.tag = o.FetchedSend(&w.SendWR)
	}
	return w, err
}

// fetchRecv is recvQueue.fetch, as the Observer sees it.
func (q *QP) fetchRecv() (bool, error) {
	ok, err := q.rq.fetch(q.cfg.RQ)
	if o := q.cfg.Observer; o != nil && ok {
		o.FetchedRecv(&q.rq.wr)
	}
	return ok, err
}
