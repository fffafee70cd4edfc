package nic

import (
	"slices"

	"gsiw/internal/trace"
	"gsiw/qp"
	"gsiw/wire/iwarp"
)

// streamTracer follows one end of a stream. An FPDU names no request, but TCP
// keeps them in order, and answers come in the order of what they answer.
type streamTracer struct {
	*tracer
	stream *Stream
	qp     *QP // which it keeps after the stream has let go

	coming  fifo[trace.ID] // FPDUs from a peer in memory, sent and not yet seen
	asked   fifo[trace.ID] // our reads and atomics
	owed    fifo[trace.ID] // the peer's
	foreign trace.ID       // the unfinished request from another machine
}

func isAnswer(op iwarp.Opcode) bool { return op == iwarp.ReadResponse || op == iwarp.AtomicResponse }

func isAnswered(op iwarp.Opcode) bool { return op == iwarp.ReadRequest || op == iwarp.AtomicRequest }

// oldest returns the front of a queue, if any, and takes it off if last is set.
func oldest(ids *fifo[trace.ID], last bool) trace.ID {
	switch {
	case ids.len() == 0:
		return 0
	case last:
		return ids.pop()
	}
	return *ids.front()
}

// ulpduOffset is where the headers of an FPDU start, after its length.
const ulpduOffset = 2

// tag gives each answer the tag of its request.
func (t *streamTracer) tag(frames []qp.Frame) {
	for i := range frames {
		if f := &frames[i]; isAnswer(f.Opcode) {
			f.Tag = qp.Tag(oldest(&t.owed, (*iwarp.Control)(f.Data[ulpduOffset:]).Last()))
		} else if isAnswered(f.Opcode) && t.stream.peer == nil {
			t.asked.push(trace.ID(f.Tag))
		}
	}
}

func (t *streamTracer) record(kind trace.Kind, op string, inbound bool) trace.Record {
	s := t.stream
	r := trace.Record{Kind: kind, Op: op, Device: s.port.dev.cfg.Name, Src: s.local.String(), Dst: s.remote.String()}
	if inbound {
		r.Inbound, r.Src, r.Dst = true, r.Dst, r.Src
	}
	if t.qp != nil {
		r.PID, r.QPN = t.qp.ctx.cfg.PID, t.qp.num
	}
	if s.peer != nil {
		if r.PeerDevice = s.peer.port.dev.cfg.Name; s.peer.trace.qp != nil {
			r.PeerQPN = s.peer.trace.qp.num
		}
	}
	return r
}

func (t *streamTracer) fpduRecord(fpdu []byte, request trace.ID, inbound bool) trace.Record {
	op := (*iwarp.Control)(fpdu[ulpduOffset:]).Opcode()
	r := t.record(trace.KindFPDU, op.String(), inbound)
	payload := max(0, int(fpdu[0])<<8|int(fpdu[1])-op.HeaderLen())
	if r.Request, r.Length = request, uint64(payload); op != iwarp.Terminate {
		payload = min(payload, tracedPayload)
	}
	r.Bytes = slices.Clone(fpdu[:min(len(fpdu), ulpduOffset+op.HeaderLen()+payload)])
	return r
}

// sent records one transmission of a chunk.
func (t *streamTracer) sent(c *chunk, fate trace.Fate) {
	r := t.record(trace.KindMPA, "", false)
	if c.handshake {
		r.Bytes = slices.Clone(c.data)
	} else {
		r = t.fpduRecord(c.data, trace.ID(c.tag), false)
	}
	r.Fate, r.Retry = fate, c.tries > 1 && fate != trace.Released
	t.add(r)
}

// leaving is called for each chunk that gets through.
func (t *streamTracer) leaving(c *chunk) {
	if peer := t.stream.peer; peer != nil && !c.handshake {
		peer.trace.coming.push(trace.ID(c.tag))
	}
}

// sentAll records frames that no rule has looked at.
func (t *streamTracer) sentAll(frames []qp.Frame) {
	for _, f := range frames {
		c := chunk{data: f.Data, tag: f.Tag}
		t.sent(&c, "")
		t.leaving(&c)
	}
}

// arrivedHandshake records an MPA frame from the network, if it has come in one piece.
func (t *streamTracer) arrivedHandshake(b []byte) {
	if n, _ := new(iwarp.Frame).Decode(b); n > 0 && t.stream.peer == nil {
		r := t.record(trace.KindMPA, "", true)
		r.Bytes = slices.Clone(b[:n])
		t.add(r)
	}
}

func (t *streamTracer) ended(ours, orderly bool) {
	if r := t.record(trace.KindTCP, trace.OpRST, !ours); ours || t.stream.peer == nil {
		if orderly {
			r.Op = trace.OpFIN
		}
		t.add(r)
	}
}

func (o *qpTracer) Segment(seg iwarp.Segment) {
	t := o.stream
	if t.stream.peer != nil {
		o.arriving = oldest(&t.coming, true)
	} else {
		o.arriving = t.requestOf(&seg)
		t.add(t.fpduRecord(seg.Append(nil, false), o.arriving, true))
	}
	if isAnswered(seg.Opcode) {
		t.owed.push(o.arriving)
	}
}

// requestOf returns the request that a segment from the network makes or answers.
func (t *streamTracer) requestOf(seg *iwarp.Segment) trace.ID {
	switch {
	case isAnswer(seg.Opcode):
		return oldest(&t.asked, seg.Last)
	case seg.Opcode == iwarp.Terminate:
		return 0
	case t.foreign == 0:
		t.foreign = t.newID()
	}
	id := t.foreign
	if seg.Last {
		t.foreign = 0
	}
	return id
}
