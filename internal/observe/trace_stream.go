package observe

import (
	"encoding/binary"
	"slices"

	"gsiw/internal/fifo"
	"gsiw/internal/network"
	"gsiw/internal/nic"
	"gsiw/internal/trace"
	"gsiw/qp"
	"gsiw/wire/iwarp"
)

// ulpduOffset is where the headers of an FPDU start, after its length.
const ulpduOffset = 2

func isAnswer(op iwarp.Opcode) bool { return op == iwarp.ReadResponse || op == iwarp.AtomicResponse }

func isAnswered(op iwarp.Opcode) bool { return op == iwarp.ReadRequest || op == iwarp.AtomicRequest }

// oldest returns the front of a queue, if any, and takes it off if last is set.
func oldest(ids *fifo.Queue[trace.ID], last bool) trace.ID {
	if last || ids.Len() == 0 {
		return ids.Pop()
	}
	return *ids.Front()
}

// framed gives each answer the tag of its request.
func (o *qpTracer) framed(e nic.Framed) {
	for i := range e.Frames {
		if f := &e.Frames[i]; isAnswer(f.Opcode) {
			f.Tag = qp.Tag(oldest(&o.owed, (*iwarp.Control)(f.Data[ulpduOffset:]).Last()))
		} else if isAnswered(f.Opcode) && e.Stream.Peer() == nil {
			o.asked.Push(trace.ID(f.Tag))
		}
	}
}

func (o *qpTracer) segmentArrived(e nic.SegmentArrived) {
	if o.arriving = trace.ID(e.Tag); e.Stream.Peer() == nil {
		o.arriving = o.requestOf(&e.Segment)
		o.add(fpduRecord(streamRecord(e.Stream, true), e.Segment.Append(nil, false), o.arriving))
	}
	if isAnswered(e.Segment.Opcode) {
		o.owed.Push(o.arriving)
	}
}

// requestOf returns the request that a segment from another machine makes or answers.
func (o *qpTracer) requestOf(seg *iwarp.Segment) trace.ID {
	switch {
	case isAnswer(seg.Opcode):
		return oldest(&o.asked, seg.Last)
	case seg.Opcode == iwarp.Terminate:
		return 0
	case o.unfinished == 0:
		o.unfinished = o.newID()
	}
	id := o.unfinished
	if seg.Last {
		o.unfinished = 0
	}
	return id
}

// streamBurst records all but inbound FPDUs, whose boundaries only their QP knows.
func (t *tracer) streamBurst(b *network.Burst) {
	r := streamRecord(b.Stream, b.Inbound)
	r.Fate, r.Retry = fateOf(b), b.Retry && b.Fate != network.Released
	switch {
	case b.Signal == network.FIN:
		r.Kind, r.Op = trace.KindTCP, trace.OpFIN
	case b.Signal == network.RST:
		r.Kind, r.Op = trace.KindTCP, trace.OpRST
	case b.Inbound && b.Stream.Flow() == nil:
		if n, _ := new(iwarp.Frame).Decode(b.Data); n > 0 { // it has come in one piece
			r.Kind, r.Bytes = trace.KindMPA, slices.Clone(b.Data[:n])
		}
	case !b.Inbound && len(b.Data) > 0 && len(b.Frames) == 0:
		r.Kind, r.Bytes = trace.KindMPA, slices.Clone(b.Data)
	}
	if r.Kind != "" {
		t.add(r)
	}
	for _, f := range b.Frames {
		t.add(fpduRecord(r, f.Data, trace.ID(f.Tag)))
	}
}

func streamRecord(s *network.Stream, inbound bool) trace.Record {
	r := trace.Record{Node: s.Port().Node, Device: s.Port().Device, Src: s.Local().String(), Dst: s.Remote().String()}
	if inbound {
		r.Inbound, r.Src, r.Dst = true, r.Dst, r.Src
	}
	if f := s.Flow(); f != nil {
		r.PID, r.QPN = f.PID, f.QPN
	}
	if peer := s.Peer(); peer != nil {
		if r.PeerNode, r.PeerDevice = peer.Port().Node, peer.Port().Device; peer.Flow() != nil {
			r.PeerQPN = peer.Flow().QPN
		}
	}
	return r
}

func fpduRecord(r trace.Record, fpdu []byte, request trace.ID) trace.Record {
	op := (*iwarp.Control)(fpdu[ulpduOffset:]).Opcode()
	payload := max(0, int(binary.BigEndian.Uint16(fpdu))-op.HeaderLen())
	if r.Kind, r.Op, r.Request, r.Length = trace.KindFPDU, op.String(), request, uint64(payload); op != iwarp.Terminate {
		payload = min(payload, tracedPayload)
	}
	r.Bytes = slices.Clone(fpdu[:min(len(fpdu), ulpduOffset+op.HeaderLen()+payload)])
	return r
}
