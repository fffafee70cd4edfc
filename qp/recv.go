package qp

import (
	"cmp"
	"encoding/binary"

	"gsiw/verbs"
)

// recvQueue holds the receive that is being filled.
type recvQueue struct {
	wr       verbs.RecvWR
	taken    bool
	capacity int
	offset   int
	lastWQE  bool // QP_LAST_WQE_REACHED has been raised
}

func (r *recvQueue) fetch(source RecvQueue) (bool, error) {
	r.wr = verbs.RecvWR{SGEs: r.wr.SGEs[:0]}
	ok, err := source.Fetch(&r.wr)
	r.taken, r.capacity, r.offset = ok, totalLength(r.wr.SGEs), 0
	return ok, err
}

// refusal is why the responder cannot carry out a request.
type refusal struct {
	kind    refusalKind
	failure *verbs.Failure
	status  verbs.Status // for the receive that was taken; if Success, it is flushed
	blamed  bool         // a receive has completed with the error already
}

type refusalKind uint8

const (
	noBuffer       refusalKind = iota
	invalidRequest             // the requester's fault
	accessDenied               // its key does not allow it
	localFault                 // our own program's fault
)

func invalidRequestf(cause verbs.Cause, format string, args ...any) *refusal {
	return &refusal{kind: invalidRequest, failure: failure(cause, format, args...)}
}

func denied(f *verbs.Failure) *refusal {
	if f == nil {
		return nil
	}
	return &refusal{kind: accessDenied, failure: f}
}

var errNoBuffer = &refusal{kind: noBuffer, failure: failure(verbs.CauseRNR, "a message arrived and no receive was posted")}

// delivery is a message whose payload waits in the batch's DMA list. Nothing
// acknowledges or completes it until that has been written.
type delivery struct {
	segments   int       // length of the list at its end
	next       verbs.PSN // of the packet after it
	completion verbs.Completion
}

// recvRefusal is a refusal that the receive in progress completes with.
func recvRefusal(status verbs.Status, f *verbs.Failure) *refusal {
	kind := localFault
	switch status {
	case verbs.LocLenErr:
		kind = invalidRequest
	case verbs.LocAccessErr:
		kind = accessDenied
	}
	return &refusal{kind: kind, failure: f, status: status}
}

// takeRecv claims a receive for an arriving message.
func (q *QP) takeRecv() *refusal {
	q.rq.offset = 0
	if !q.rq.taken { // UC keeps the receive of a message that it gave up
		ok, err := q.fetchRecv()
		if err != nil {
			return recvRefusal(verbs.LocQPOpErr, failure(verbs.CauseMalformed, "%v", err))
		}
		if !ok {
			return errNoBuffer
		}
		if q.cfg.SRQ != nil {
			q.cfg.SRQ.checkLimit()
		}
	}
	v := q.cfg.Host.InspectRecv()
	if v.NoBuffer {
		return errNoBuffer // the receive stays taken, for the next try
	}
	if v.Failure != nil {
		return recvRefusal(v.Status, v.Failure)
	}
	return nil
}

// placeSend queues the next bytes of a send for the receive's buffer.
func (q *QP) placeSend(data []byte) *refusal {
	r, pd := &q.rq, q.cfg.PD
	if end := r.offset + len(data); end > r.capacity {
		f := failure(verbs.CauseLength, "a message of at least %d bytes arrived for a receive of %d", end, r.capacity)
		return recvRefusal(verbs.LocLenErr, f)
	}
	if q.cfg.SRQ != nil {
		pd = q.cfg.SRQ.pd
	}
	if f := q.cfg.Batch.addSGEs(pd, r.wr.SGEs, r.offset, data, verbs.LocalWrite); f != nil {
		return recvRefusal(verbs.LocProtErr, f)
	}
	r.offset += len(data)
	return nil
}

// placeWrite queues the next bytes of an RDMA write, of which length remain.
func (q *QP) placeWrite(key verbs.Key, addr uint64, length int, data []byte) *refusal {
	if length == 0 { // IBTA C9-88, RFC 5041 section 5.2: the key is not looked at
		return nil
	}
	span, f := q.cfg.PD.Remote(q.cfg.Num, key, addr, length, verbs.RemoteWrite)
	if f == nil {
		q.cfg.Batch.dma.Add(span, data)
	}
	return denied(f)
}

func (q *QP) recvCompletion(op verbs.Opcode) verbs.Completion {
	return verbs.Completion{ID: q.rq.wr.ID, Opcode: op, Recv: true, Length: uint32(q.rq.offset), QPN: q.cfg.Num}
}

// deliver ends a message. c is zero if it took no receive.
func (q *QP) deliver(c verbs.Completion, next verbs.PSN) {
	b := q.cfg.Batch
	q.rq.taken = q.rq.taken && !c.Recv
	b.deliveries = append(b.deliveries, delivery{b.dma.Len(), next, c})
}

// commit writes the queued payloads and completes their messages. If memory has
// gone, it returns why, having completed only what came before, and advances
// done to the PSN at fault. inSend tells what an unfinished message is.
func (q *QP) commit(done *verbs.PSN, inSend bool) *refusal {
	b := q.cfg.Batch
	deliveries := b.deliveries
	b.deliveries = b.deliveries[:0]
	written, f := b.dma.Write()
	var r *refusal
	for i := range deliveries {
		d := &deliveries[i]
		c := &d.completion
		switch {
		case d.segments <= written:
			*done = d.next
		case r == nil:
			r = unwritable(f, c.Recv && c.Opcode != verbs.WriteImm)
			c.Status, c.Failure = cmp.Or(r.status, verbs.LocAccessErr), f
			r.status, r.blamed = verbs.Success, c.Recv
		default:
			c.Status = verbs.WRFlushErr
		}
		if c.Recv {
			q.completeRecv(c)
		}
	}
	if f != nil && r == nil {
		r = unwritable(f, inSend)
	}
	return r
}

func unwritable(f *verbs.Failure, send bool) *refusal {
	if send {
		return recvRefusal(verbs.LocProtErr, f)
	}
	return denied(f)
}

func (q *QP) completeRecv(c *verbs.Completion) {
	q.cfg.Counters.RDMARecvs++
	q.cfg.RecvCQ.Post(c)
	q.cfg.Host.Completed(c)
}

// failRecv completes the receive that was taken with r's status, if both exist.
func (q *QP) failRecv(r *refusal) bool {
	if !q.rq.taken || r.status == verbs.Success {
		return false
	}
	c := &q.cfg.Batch.completion
	*c = q.recvCompletion(verbs.Send)
	c.Status, c.Failure = r.status, r.failure
	q.rq.taken = false
	q.completeRecv(c)
	return true
}

// failResponder moves to ERR. The program learns why from its receive if there
// is one to blame, and otherwise from an event (IBTA 9.9.3).
func (q *QP) failResponder(r *refusal) {
	event := verbs.EventQPFatal
	switch {
	case r.blamed || q.failRecv(r):
		q.enterError(r.failure)
		return
	case r.kind == invalidRequest:
		event = verbs.EventQPReqErr
	case r.kind == accessDenied:
		event = verbs.EventQPAccessErr
	}
	q.Fail(event, r.failure)
}

// atomic applies change to eight bytes, and returns their old value. It is
// atomic among the operations of this device, as IBV_ATOMIC_HCA promises. The
// DMA list must be empty.
func (q *QP) atomic(key verbs.Key, addr uint64, change func(old uint64) uint64) (uint64, *refusal) {
	if addr%atomicSize != 0 {
		return 0, invalidRequestf(verbs.CauseMalformed, "atomic address %#x is not a multiple of 8", addr)
	}
	b := q.cfg.Batch
	span, f := q.cfg.PD.Remote(q.cfg.Num, key, addr, atomicSize, verbs.RemoteAtomic)
	if f != nil {
		return 0, denied(f)
	}
	b.dma.Add(span, b.operand[:])
	if _, f = b.dma.Read(); f != nil {
		return 0, denied(f)
	}
	old := binary.NativeEndian.Uint64(b.operand[:])
	if value := change(old); value != old {
		binary.NativeEndian.PutUint64(b.operand[:], value)
		b.dma.Add(span, b.operand[:])
		_, f = b.dma.Write()
	}
	return old, denied(f)
}
