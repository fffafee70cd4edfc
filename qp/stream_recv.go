package qp

import (
	"encoding/binary"

	"gsiw/verbs"
	"gsiw/wire/iwarp"
)

// ReceiveStream takes the next bytes of an iWARP QP's stream, cut anywhere.
// Unless checkCRC is set they have not left this process, and carry no CRC.
func (q *QP) ReceiveStream(data []byte, checkCRC bool) {
	s := q.stream
	if s == nil || !q.receiving() {
		return
	}
	s.deframer.CRC = s.CRC && checkCRC
	s.deframer.Feed(data)
	var seg iwarp.Segment
	for q.receiving() {
		ok, err := s.deframer.Next(&seg)
		if cause, bad := err.(iwarp.Cause); bad {
			q.violate(cause, nil)
		}
		if !ok {
			break
		}
		if q.cfg.Observer != nil {
			q.cfg.Observer.Segment(seg)
		}
		q.receiveSegment(&seg)
	}
	q.settleStream()
	q.publish()
}

// settleStream writes what has been received. It reports false if the QP has failed.
func (q *QP) settleStream() bool {
	if !q.placeResponses() {
		q.terminate(iwarp.RDMAPCatastrophic, nil)
	}
	var unused verbs.PSN
	if refused := q.commit(&unused, !q.stream.inWrite); refused != nil {
		q.terminateFor(refused, nil)
	}
	return q.receiving()
}

// terminate queues the stream's one Terminate message.
func (q *QP) terminate(cause iwarp.Cause, culprit *iwarp.Segment) {
	if s := q.stream; s.terminate == nil && s.sentMSN[iwarp.TerminateQueue] == 0 {
		t := iwarp.NewTerminate(cause, culprit)
		s.terminate = &t
	}
}

// violate ends the stream over a breach of the protocol.
func (q *QP) violate(cause iwarp.Cause, culprit *iwarp.Segment) {
	if q.settleStream() {
		q.terminate(cause, culprit)
		q.Fail(verbs.EventQPFatal, failure(verbs.CauseMalformed, "the stream from the peer is damaged: %v", cause))
	}
}

// terminateFor ends the stream over a request that cannot be carried out. iWARP
// has no RNR, so a missing receive is one too.
func (q *QP) terminateFor(r *refusal, culprit *iwarp.Segment) {
	q.terminate(terminateCause(r, culprit), culprit)
	q.failResponder(r)
}

// terminateCause follows RFC 5040, 4.8 and RFC 5041, 7.2.
func terminateCause(r *refusal, culprit *iwarp.Segment) iwarp.Cause {
	tagged := culprit != nil && culprit.Opcode.Tagged()
	switch {
	case r.kind == noBuffer:
		return iwarp.DDPNoBuffer
	case r.kind == localFault:
		return iwarp.DDPCatastrophic
	case r.status == verbs.LocLenErr:
		return iwarp.DDPTooLong
	case r.kind == invalidRequest:
		return iwarp.RDMAPStreamFailed
	case r.status == verbs.LocAccessErr:
		return iwarp.RDMAPInvalidateDenied
	}
	switch r.failure.Cause {
	case verbs.CauseKey:
		return pick(tagged, iwarp.DDPInvalidSTag, iwarp.RDMAPInvalidSTag)
	case verbs.CauseBounds:
		return pick(tagged, iwarp.DDPBounds, iwarp.RDMAPBounds)
	case verbs.CausePD:
		return pick(tagged, iwarp.DDPForeignSTag, iwarp.RDMAPForeignSTag)
	case verbs.CauseRights: // DDP checks a write, and has no code for rights
		return pick(tagged, iwarp.DDPInvalidSTag, iwarp.RDMAPAccessRights)
	}
	return iwarp.RDMAPProtectionUnknown
}

func (q *QP) receiveSegment(seg *iwarp.Segment) {
	s := q.stream
	if seg.Opcode == iwarp.Terminate {
		q.receiveTerminate(seg)
		return
	}
	if cause, ok := q.checkOrder(seg); !ok {
		q.violate(cause, seg)
		return
	}
	if s.awaitRTR {
		s.awaitRTR = false
		q.cfg.Host.Wake()
		if s.RTR == iwarp.RTRSend && seg.Opcode == iwarp.Send && seg.Last && len(seg.Payload) == 0 {
			return // it takes no receive
		}
	}
	if seg.Opcode == iwarp.ReadResponse || seg.Opcode == iwarp.AtomicResponse {
		if q.req.placing || q.settleStream() {
			q.receiveStreamAnswer(seg)
		}
		return
	}
	if q.req.placing && !q.settleStream() {
		return
	}
	if refused := q.receiveStreamRequest(seg); refused != nil && q.settleStream() {
		q.terminateFor(refused, seg)
	}
}

// checkOrder checks an untagged segment's MSN and offset. TCP keeps the order,
// so each must follow the one before.
func (q *QP) checkOrder(seg *iwarp.Segment) (iwarp.Cause, bool) {
	if seg.Opcode.Tagged() {
		return 0, true
	}
	s, queue := q.stream, seg.Opcode.Queue()
	offset := 0
	if queue == iwarp.SendQueue && s.inSend {
		offset = q.rq.offset
	}
	switch {
	case seg.MSN != s.recvMSN[queue]+1:
		return iwarp.DDPInvalidMSN, false
	case int(seg.MO) != offset, !seg.Last && queue != iwarp.SendQueue:
		return iwarp.DDPInvalidMO, false
	case seg.Last:
		s.recvMSN[queue]++
	}
	return 0, true
}

func (q *QP) receiveStreamRequest(seg *iwarp.Segment) *refusal {
	s := q.stream
	switch seg.Opcode {
	case iwarp.Write:
		if !s.inWrite {
			s.lastWrite = 0
		}
		if refused := q.placeWrite(seg.STag, seg.TO, len(seg.Payload), seg.Payload); refused != nil {
			return refused
		}
		s.lastWrite, s.inWrite = s.lastWrite+len(seg.Payload), !seg.Last
		if seg.Last {
			q.cfg.Batch.dma.EndMessage()
			q.deliver(verbs.Completion{}, 0)
		}
		return nil
	case iwarp.ReadRequest, iwarp.AtomicRequest:
		if !q.settleStream() {
			return nil
		}
		return q.receiveStreamAnswered(seg)
	case iwarp.Immediate, iwarp.ImmediateSE:
		return q.receiveImmediate(seg)
	}
	return q.receiveStreamSend(seg)
}

func (q *QP) receiveStreamSend(seg *iwarp.Segment) *refusal {
	s, op := q.stream, pick(seg.Opcode.Invalidates(), verbs.SendInv, verbs.Send)
	if !s.inSend {
		if refused := q.takeRecv(); refused != nil {
			return refused
		}
	}
	s.inSend = !seg.Last
	if refused := q.placeSend(seg.Payload); refused != nil || !seg.Last {
		return refused
	}
	c := q.recvCompletion(op)
	c.Solicited = seg.Opcode.Solicited()
	if op == verbs.SendInv {
		if refused := q.invalidateForPeer(seg.Invalidate); refused != nil {
			return refused
		}
		c.Invalidated = seg.Invalidate
	}
	q.deliver(c, 0)
	return nil
}

func (q *QP) receiveImmediate(seg *iwarp.Segment) *refusal {
	s := q.stream
	if s.inSend || !seg.Last {
		return invalidRequestf(verbs.CauseMalformed, "immediate data must be a message of its own")
	}
	if refused := q.takeRecv(); refused != nil {
		return refused
	}
	c := q.recvCompletion(verbs.WriteImm)
	c.Imm, c.Length, c.Solicited = uint32(seg.Imm>>immShift), uint32(s.lastWrite), seg.Opcode.Solicited()
	s.lastWrite = 0
	q.deliver(c, 0)
	return nil
}

// receiveStreamAnswered carries out a read or atomic request.
func (q *QP) receiveStreamAnswered(seg *iwarp.Segment) (refused *refusal) {
	s := q.stream
	depth := s.IRD
	if s.RTR == iwarp.RTRRead {
		depth = max(depth, 1)
	}
	a := streamAnswer{request: *seg}
	switch {
	case len(s.answers) >= depth:
		return invalidRequestf(verbs.CauseMalformed, "more reads and atomics arrived than the %d responder resources agreed", s.IRD)
	case seg.Opcode == iwarp.ReadRequest:
		a.response = response{kind: readResponse, pd: q.cfg.PD, key: seg.STag, addr: seg.TO, length: int(seg.ReadSize)}
		refused = q.readForPeer(&a.response, nil)
	default:
		a.response = response{kind: atomicResponse, addr: seg.TO}
		a.original, refused = q.atomic(seg.STag, seg.TO, seg.Apply)
	}
	if refused == nil {
		s.answers = append(s.answers, a)
		q.cfg.Host.Wake()
	}
	return refused
}

// receiveStreamAnswer takes a segment of the response to the oldest request.
func (q *QP) receiveStreamAnswer(seg *iwarp.Segment) {
	s, b := q.stream, q.cfg.Batch
	if s.readingRTR && seg.Opcode == iwarp.ReadResponse && seg.Last && len(seg.Payload) == 0 {
		s.readingRTR = false
		s.reads--
		q.cfg.Host.Wake()
		return
	}
	// The answer shows that the peer has all that was sent before its request.
	for q.sq.cursor > 0 && !answeredOps.Has(q.sq.at(0).Opcode) && s.reads > 0 {
		s.handed--
		q.completeSend()
	}
	if q.sq.cursor == 0 || s.reads == 0 {
		q.violate(iwarp.RDMAPBadOpcode, seg)
		return
	}
	w := q.sq.at(0)
	data, expected := w.match(seg, b)
	if !expected {
		q.abandon(verbs.BadRespErr, failure(verbs.CauseMalformed, "the peer's %v is no answer to this %v", seg.Opcode, w.Opcode))
		q.terminate(pick(seg.Opcode.Tagged(), iwarp.DDPInvalidSTag, iwarp.RDMAPBadOpcode), seg)
		return
	}
	q.req.placing = true
	if f := b.addSGEs(q.cfg.PD, w.SGEs, w.received, data, verbs.LocalWrite); f != nil {
		q.abandon(verbs.LocProtErr, f)
		q.terminate(iwarp.RDMAPCatastrophic, nil)
		return
	}
	w.received += len(data)
	if !seg.Last {
		return
	}
	b.dma.EndMessage()
	if q.settleStream() {
		w.done = true
		s.reads--
		q.completeStream()
	}
}

// match returns what seg holds for w's buffer, if it is w's next answer.
func (w *wqe) match(seg *iwarp.Segment, b *Batch) (data []byte, ok bool) {
	if seg.Opcode == iwarp.AtomicResponse {
		return binary.NativeEndian.AppendUint64(b.operand[:0], seg.Original), w.Opcode != verbs.Read && seg.RequestID == w.requestID
	}
	key, addr := w.sink()
	end := w.received + len(seg.Payload)
	placed := w.length == 0 || seg.STag == key && seg.TO == addr+uint64(w.received)
	return seg.Payload, w.Opcode == verbs.Read && placed && end <= w.length && (!seg.Last || end == w.length)
}

// receiveTerminate ends the QP. A send or write has completed by now, so only a
// read or atomic can still carry the error.
func (q *QP) receiveTerminate(seg *iwarp.Segment) {
	if !q.settleStream() {
		return
	}
	q.stream.sentMSN[iwarp.TerminateQueue]++ // never answer it with another
	f := failure(verbs.CauseNone, "the peer terminated the connection: %v", seg.Cause)
	culprit, quoted := seg.Culprit()
	// Type 0 is a fault of the peer's own, whatever the code (RFC 5040, 4.8).
	ours := seg.Cause.Layer() == 0 && seg.Cause.Type() != 0 && (!quoted || !culprit.Opcode.Tagged() && culprit.Opcode.Queue() == iwarp.RequestQueue)
	switch {
	case ours && q.sq.cursor > 0 && answeredOps.Has(q.sq.at(0).Opcode):
		q.failSend(pick(seg.Cause.IsProtection(), verbs.RemAccessErr, verbs.RemInvReqErr), f)
	case seg.Cause.IsProtection():
		q.Fail(verbs.EventQPAccessErr, f)
	default:
		q.Fail(verbs.EventQPFatal, f)
	}
}
