package qp

import (
	"math"

	"gsiw/verbs"
	"gsiw/wire/iwarp"
)

// number gives an untagged segment the MSN of its message.
func (s *stream) number(seg *iwarp.Segment) *iwarp.Segment {
	msn := &s.sentMSN[seg.Opcode.Queue()]
	if seg.MO == 0 {
		*msn++
	}
	seg.MSN = *msn
	return seg
}

// transmitStream frames whole messages one after another, answers first.
func (q *QP) transmitStream(credit int) (more bool) {
	s := q.stream
	if s == nil {
		return false
	}
	if q.sending() && credit > 0 && !s.awaitRTR {
		q.frameRTR()
		if !s.midSend {
			more = q.frameAnswers()
		}
		more = more || q.frameRequests()
	}
	if s.terminate != nil {
		_, hole := q.cfg.Batch.frame(s.number(s.terminate), len(s.terminate.Payload))
		copy(hole, s.terminate.Payload)
		s.terminate = nil
	}
	return more
}

// frameRTR sends the message for which the responder waits (RFC 6581, 9.2).
func (q *QP) frameRTR() {
	s := q.stream
	if !s.sendRTR || s.midSend {
		return
	}
	s.sendRTR = false
	seg, request := &iwarp.Segment{Opcode: iwarp.Write, Last: true}, verbs.Write
	switch s.RTR {
	case iwarp.RTRSend:
		seg.Opcode, request = iwarp.Send, verbs.Send
		s.number(seg)
	case iwarp.RTRRead:
		seg.Opcode, request, s.readingRTR = iwarp.ReadRequest, verbs.Read, true
		s.number(seg)
		s.reads++
	}
	f, _ := q.cfg.Batch.frame(seg, 0)
	f.Request = request
}

func (q *QP) frameAnswers() (more bool) {
	s, b := q.stream, q.cfg.Batch
	var refused *refusal
	var at seq // the segment of the answer
	sent := 0
	for refused == nil && sent < len(s.answers) && b.frameRoom() {
		a := &s.answers[sent]
		at = seq((a.addr - a.request.TO) / uint64(s.maxPayload))
		b.mark(sent, at)
		if refused = q.frameAnswer(a); refused == nil && a.length == 0 {
			sent++
		}
	}
	if p, f := b.gather(); f != nil {
		refused, sent, at = denied(f), p.index, p.seq
	}
	b.cutFrames(len(b.Frames))
	if refused != nil {
		q.terminateFor(refused, s.answers[sent].remainder(uint64(at)*uint64(s.maxPayload)))
		return false
	}
	s.answers = s.answers[:copy(s.answers, s.answers[sent:])]
	return len(s.answers) > 0
}

// remainder returns what is left of a read request once done bytes have
// been sent, which is what a Terminate quotes (RFC 5040, 4.8).
func (a *streamAnswer) remainder(done uint64) *iwarp.Segment {
	r := a.request
	r.TO, r.SinkTO, r.ReadSize = r.TO+done, r.SinkTO+done, r.ReadSize-uint32(done)
	return &r
}

func (q *QP) frameAnswer(a *streamAnswer) *refusal {
	b, r := q.cfg.Batch, &a.request
	if a.kind == atomicResponse {
		b.frame(q.stream.number(&iwarp.Segment{Opcode: iwarp.AtomicResponse, Last: true, RequestID: r.RequestID, Original: a.original}), 0)
		return nil
	}
	n := min(a.length, q.stream.maxPayload)
	_, hole := b.frame(&iwarp.Segment{Opcode: iwarp.ReadResponse, Last: n == a.length, STag: r.SinkSTag, TO: r.SinkTO + a.addr - r.TO}, n)
	if refused := q.readForPeer(&a.response, hole); refused != nil {
		b.cutFrames(len(b.Frames) - 1)
		return refused
	}
	a.addr, a.length = a.addr+uint64(n), a.length-n
	return nil
}

func (q *QP) frameRequests() (more bool) {
	s, b := q.stream, q.cfg.Batch
	if !q.sending() {
		return false
	}
	more = q.fillStream()
	if p, f := b.gather(); f != nil {
		q.sq.at(p.index).fail(verbs.LocProtErr, f)
		q.sq.cursor, more = p.index, true
	}
	b.cutFrames(len(b.Frames))
	if !q.sending() { // a request of ours failed
		q.terminate(iwarp.RDMAPCatastrophic, nil)
		return false
	}
	return more || len(s.answers) > 0 && !s.midSend
}

func (q *QP) fillStream() (more bool) {
	s, b := q.stream, q.cfg.Batch
	for reading := false; ; {
		w := q.nextRequest(s.reads > 0)
		switch {
		case w == nil:
			return false
		case !b.frameRoom(), reading && w.Opcode != verbs.Read, !s.midSend && len(s.answers) > 0:
			return true
		case answeredOps.Has(w.Opcode) && s.ORD == 0:
			w.fail(verbs.LocQPOpErr, failure(verbs.CauseMalformed, "the connection allows no %v: its initiator depth is 0", w.Opcode))
			continue
		case answeredOps.Has(w.Opcode) && s.reads >= s.ORD:
			return false
		}
		w.started, reading = true, w.Opcode == verbs.Read
		b.mark(q.sq.cursor, 0)
		if s.midSend = !q.frameRequest(w); !s.midSend {
			q.sq.cursor++
		}
	}
}

// frameRequest adds the next FPDU of w, and reports whether it was the last.
func (q *QP) frameRequest(w *wqe) bool {
	s, b := q.stream, q.cfg.Batch
	seg, n := q.requestSegment(w)
	if !seg.Opcode.Tagged() {
		s.number(&seg)
	}
	frame, hole := b.frame(&seg, n)
	frame.Request, frame.Tag = w.Opcode, w.tag
	if answeredOps.Has(w.Opcode) {
		s.reads++
		return true
	}
	if f := q.readPayload(w, w.sent, hole); f != nil {
		b.cutFrames(len(b.Frames) - 1)
		w.fail(verbs.LocProtErr, f)
		return false
	}
	w.sent += n
	if w.Opcode == verbs.WriteImm && seg.Opcode == iwarp.Write {
		w.immediateDue = seg.Last
		return false
	}
	frame.Ends = seg.Last
	return seg.Last
}

// requestSegment returns the headers and payload length of w's next segment.
func (q *QP) requestSegment(w *wqe) (iwarp.Segment, int) {
	seg := iwarp.Segment{Last: true, STag: w.RKey, TO: w.RemoteAddr}
	solicited := w.Flags&verbs.Solicited != 0
	n := min(w.length-w.sent, q.stream.maxPayload)
	switch {
	case w.immediateDue: // RFC 7306, 6: a message of its own follows the write
		seg.Opcode, seg.Imm = pick(solicited, iwarp.ImmediateSE, iwarp.Immediate), uint64(w.Imm)<<immShift
	case w.Opcode == verbs.Read:
		seg.Opcode, seg.ReadSize, n = iwarp.ReadRequest, uint32(w.length), 0
		seg.SinkSTag, seg.SinkTO = w.sink()
	case w.Opcode == verbs.FetchAdd:
		seg.Opcode, seg.AtomicOp, n = iwarp.AtomicRequest, iwarp.FetchAdd, 0
		seg.SwapAdd, seg.CompareMask = w.CompareAdd, math.MaxUint64
	case w.Opcode == verbs.CompareSwap:
		seg.Opcode, seg.AtomicOp, n = iwarp.AtomicRequest, iwarp.CompareSwap, 0
		seg.SwapAdd, seg.SwapAddMask, seg.Compare, seg.CompareMask = w.Swap, math.MaxUint64, w.CompareAdd, math.MaxUint64
	case w.Opcode == verbs.Send:
		seg.Opcode, seg.MO, seg.Last = pick(solicited, iwarp.SendSE, iwarp.Send), uint32(w.sent), w.sent+n == w.length
	case w.Opcode == verbs.SendInv:
		seg.Opcode, seg.MO, seg.Last = pick(solicited, iwarp.SendSEInv, iwarp.SendInv), uint32(w.sent), w.sent+n == w.length
		seg.Invalidate = w.Invalidate
	default:
		seg.Opcode, seg.TO, seg.Last = iwarp.Write, seg.TO+uint64(w.sent), w.sent+n == w.length
	}
	if seg.Opcode == iwarp.AtomicRequest {
		w.requestID = q.stream.sentMSN[iwarp.RequestQueue] + 1
		seg.RequestID = w.requestID
	}
	return seg, n
}

// immShift puts the four bytes that verbs have first among the eight on the wire.
const immShift = 32

// sink names a read's buffer on the wire, as if its SGEs were end to end.
func (w *wqe) sink() (verbs.Key, uint64) {
	if len(w.SGEs) == 0 {
		return 0, 0
	}
	return w.SGEs[0].LKey, w.SGEs[0].Addr
}

func pick[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}
