package observe

import (
	"slices"

	"gsiw/internal/fifo"
	"gsiw/internal/nic"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

// qpTracer ties each step of a QP to the request that it belongs to.
type qpTracer struct {
	*tracer
	qp *nic.QP

	sends, recvs []tracedRequest // fetched, and not complete
	arriving     trace.ID        // the request that the QP is receiving

	own, foreign spans // RoCE: its requests, and those from another machine

	// iWARP. An FPDU names no request, but TCP keeps them in order, and answers
	// come in the order of what they answer.
	asked      fifo.Queue[trace.ID] // our reads and atomics, of another machine
	owed       fifo.Queue[trace.ID] // the peer's
	unfinished trace.ID             // a request from another machine
}

type tracedRequest struct {
	id, cause trace.ID
	wrID      uint64
}

// observe completes r, which says whom the event concerns, and adds it.
func (o *qpTracer) observe(event nic.Event, r trace.Record) {
	switch e := event.(type) {
	case nic.Moved:
		if r.Kind, r.From, r.To = trace.KindState, e.From.String(), e.To.String(); e.Failure != nil {
			r.Reason = e.Failure.Reason
		}
		if o.add(r); e.To == verbs.StateReset {
			*o = qpTracer{tracer: o.tracer, qp: o.qp}
		}
	case nic.Destroyed:
		delete(o.qps, o.qp.Order())
	case nic.Fetched:
		o.fetched(e, r)
	case nic.Completed:
		o.completed(e.Completion, r)
	case nic.Numbered:
		o.own.add(span{id: trace.ID(e.Tag), first: e.First, packets: e.Packets})
	case nic.PacketArrived:
		o.packetArrived(e.Packet)
	case nic.Framed:
		o.framed(e)
	case nic.SegmentArrived:
		o.segmentArrived(e)
	case nic.Expired:
		if r.Kind, r.Op, r.PSN, r.Request = trace.KindTimer, trace.OpACK, e.Oldest, o.own.find(e.Oldest).request(); e.RNR {
			r.Op = trace.OpRNR
		}
		o.add(r)
	}
}

func (o *qpTracer) fetched(e nic.Fetched, r trace.Record) {
	r.Kind, r.Request, r.Bytes, r.Parts = trace.KindWQE, trace.ID(e.Tag), e.WQE.Bytes, e.WQE.Parts
	if wr := e.Send; wr != nil {
		r.Op, r.Queue, r.WRID = wr.Opcode.String(), "sq", trace.Hex(wr.ID)
		r.Length, r.Addr, r.Key = sgeBytes(wr.SGEs)+uint64(len(wr.Data)), trace.Hex(wr.RemoteAddr), trace.Hex(wr.RKey)
		r.Flags = flagNames(uint32(wr.Flags), []string{"fence", "signaled", "solicited", "inline"})
		r.SRQ = wr.RemoteSRQ
		o.sends = append(o.sends, tracedRequest{id: r.Request, wrID: wr.ID})
	} else {
		r.Op, r.Queue, r.WRID, r.Length = trace.OpRecv, "rq", trace.Hex(e.Recv.ID), sgeBytes(e.Recv.SGEs)
		if o.qp.State() != verbs.StateErr { // or it is only being flushed
			r.Cause = o.arriving
		}
		if s := o.qp.SRQ(); s != nil {
			r.SRQ = s.Num()
		}
		o.recvs = append(o.recvs, tracedRequest{r.Request, r.Cause, e.Recv.ID})
	}
	o.add(r, e.WQE.Layouts...)
}

func sgeBytes(sges []verbs.SGE) (n uint64) {
	for _, sge := range sges {
		n += uint64(sge.Length)
	}
	return n
}

func (o *qpTracer) completed(c *verbs.Completion, r trace.Record) {
	queue := &o.sends
	if r.Kind, r.Op, r.Queue = trace.KindDone, c.Opcode.String(), "sq"; c.Recv {
		r.Op, r.Queue, queue = trace.OpRecv, "rq", &o.recvs
	}
	// It is the oldest, unless the QP has many peers.
	if i := slices.IndexFunc(*queue, func(r tracedRequest) bool { return r.wrID == c.ID }); i >= 0 {
		r.Request, r.Cause = (*queue)[i].id, (*queue)[i].cause
		copy((*queue)[1:], (*queue)[:i])
		*queue = (*queue)[1:]
	}
	r.WRID, r.Length, r.Status = trace.Hex(c.ID), uint64(c.Length), c.Status.String()
	if c.Failure != nil {
		r.Reason = c.Failure.Reason
	}
	pushed := o.pushed
	if o.pushed = (nic.Pushed{}); pushed.CQ != nil {
		r.Kind, r.CQ, r.Bytes, r.Parts = trace.KindCQE, pushed.CQ.Num(), pushed.CQE.Bytes, pushed.CQE.Parts
	}
	o.add(r, pushed.CQE.Layouts...)
}
