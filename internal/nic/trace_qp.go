package nic

import (
	"gsiw/internal/trace"
	"gsiw/qp"
	"gsiw/verbs"
)

// qpTracer follows the requests of one QP. It is a qp.Observer.
type qpTracer struct {
	*tracer
	qp *QP
	sq qp.SendQueue
	rq qp.RecvQueue

	sends, recvs fifo[tracedRequest] // fetched, and not complete
	arriving     trace.ID            // the request that the QP is receiving

	own, foreign spans         // RoCE: its requests, and those from another machine
	stream       *streamTracer // iWARP
}

type tracedRequest struct{ id, cause trace.ID }

func (t *tracer) watchQP(q *QP, sq qp.SendQueue, rq qp.RecvQueue) *qpTracer {
	t.made = trace.Record{QPN: q.num, Type: q.cfg.Type.String()}
	o := &qpTracer{tracer: t, qp: q, sq: sq, rq: rq}
	q.cfg.Event = t.events(o.record(trace.KindEvent, ""), q.cfg.Event)
	t.watchDoorbell(q.sq, o.record(trace.KindDoorbell, ""))
	if s := q.cfg.SRQ; s != nil {
		o.rq = s.queue
	} else {
		t.watchDoorbell(q.rq, o.record(trace.KindDoorbell, ""))
	}
	return o
}

func (o *qpTracer) record(kind trace.Kind, op string) trace.Record {
	r := o.qp.ctx.record(kind, op)
	r.QPN = o.qp.num
	return r
}

func (o *qpTracer) moved(from, to verbs.QPState, f *verbs.Failure) {
	r := o.record(trace.KindState, "")
	if r.From, r.To = from.String(), to.String(); f != nil {
		r.Reason = f.Reason
	}
	o.add(r)
	if to == verbs.StateReset {
		o.sends, o.recvs, o.own, o.foreign = fifo[tracedRequest]{}, fifo[tracedRequest]{}, nil, nil
	}
}

func (o *qpTracer) FetchedSend(wr *verbs.SendWR) qp.Tag {
	r := o.record(trace.KindWQE, wr.Opcode.String())
	r.Queue, r.Request, r.WRID = "sq", o.newID(), trace.Hex(wr.ID)
	r.Length, r.Addr, r.Key = sgeBytes(wr.SGEs)+uint64(len(wr.Data)), trace.Hex(wr.RemoteAddr), trace.Hex(wr.RKey)
	r.Flags = flagNames(uint32(wr.Flags), []string{"fence", "signaled", "solicited", "inline"})
	o.sends.push(tracedRequest{id: r.Request})
	e := dump(r, o.sq)
	o.add(e.Record, e.layouts...)
	return qp.Tag(r.Request)
}

func (o *qpTracer) FetchedRecv(wr *verbs.RecvWR) {
	r := o.record(trace.KindWQE, trace.OpRecv)
	r.Queue, r.Request, r.WRID, r.Length = "rq", o.newID(), trace.Hex(wr.ID), sgeBytes(wr.SGEs)
	if o.qp.State() != verbs.StateErr { // or it is only being flushed
		r.Cause = o.arriving
	}
	if s := o.qp.cfg.SRQ; s != nil {
		r.SRQ = s.num
	}
	o.recvs.push(tracedRequest{r.Request, r.Cause})
	e := dump(r, o.rq)
	o.add(e.Record, e.layouts...)
}

func sgeBytes(sges []verbs.SGE) (n uint64) {
	for _, sge := range sges {
		n += uint64(sge.Length)
	}
	return n
}

func (o *qpTracer) completed(c *verbs.Completion) {
	r, queue := o.record(trace.KindDone, c.Opcode.String()), &o.sends
	if r.Queue = "sq"; c.Recv {
		r.Op, r.Queue, queue = trace.OpRecv, "rq", &o.recvs
	}
	if queue.len() > 0 {
		request := queue.pop()
		r.Request, r.Cause = request.id, request.cause
	}
	r.WRID, r.Length, r.Status = trace.Hex(c.ID), uint64(c.Length), c.Status.String()
	if c.Failure != nil {
		r.Reason = c.Failure.Reason
	}
	cqe := o.pushed
	if o.pushed = (traced{}); cqe.Kind != "" {
		r.Kind, r.CQ, r.Bytes, r.Parts = cqe.Kind, cqe.CQ, cqe.Bytes, cqe.Parts
	}
	o.add(r, cqe.layouts...)
}

func (o *qpTracer) Expired(rnr bool, oldest verbs.PSN) {
	r := o.record(trace.KindTimer, trace.OpACK)
	if rnr {
		r.Op = trace.OpRNR
	}
	r.PSN, r.Request = oldest, o.own.find(oldest).request()
	o.add(r)
}
