package qp

import (
	"math"

	"gsiw/verbs"
	"gsiw/wire/iwarp"
)

// maxSegment is the most payload in one FPDU, whatever TCP's segments could hold.
const maxSegment = 32 << 10

// maxPayload returns how much an FPDU may carry and still fit in one TCP segment
// (RFC 5044, 4.5).
func (q *QP) maxPayload() int {
	const least = 128 // MULPDU is never less
	if q.opts.MSS != nil {
		return min(max(q.opts.MSS()&^3-iwarp.Send.FPDULen(0), least), maxSegment)
	}
	return maxSegment
}

// StreamParams is what the MPA handshake agreed.
type StreamParams struct {
	CRC       bool
	IRD, ORD  int
	Initiator bool
	RTR       iwarp.RTR // the one ready-to-receive message, or 0 without peer-to-peer mode
}

// stream is the state of an iWARP QP that is connected.
type stream struct {
	StreamParams
	maxPayload        int
	sendRTR, awaitRTR bool
	readingRTR        bool // our ready-to-receive read is unanswered

	// The latest MSN on each untagged queue. The first message has 1.
	sentMSN, recvMSN [iwarp.NumQueues]uint32

	reads     int  // outstanding reads and atomics of ours
	handed    int  // requests that TCP has taken, and that are not yet complete
	midSend   bool // a request of ours is partly sent
	answers   []streamAnswer
	terminate *iwarp.Segment // waiting to be sent

	deframer  iwarp.Deframer
	inSend    bool // a send of the peer's is partly received
	inWrite   bool
	lastWrite int // bytes of the peer's latest write
}

// streamAnswer is the response to a read or atomic request of the peer's.
type streamAnswer struct {
	response
	request iwarp.Segment
}

// Connect moves an iWARP QP to RTS, on a stream whose handshake is done.
func (q *QP) Connect(p StreamParams) error {
	if q.attr.State > verbs.StateRTR {
		return invalid("a QP in %v cannot be connected", q.attr.State)
	}
	q.stream = &stream{
		StreamParams: p, maxPayload: q.maxPayload(),
		sendRTR: p.RTR != 0 && p.Initiator, awaitRTR: p.RTR != 0 && !p.Initiator,
	}
	q.attr.MaxRdAtomic, q.attr.MaxDestRdAtomic = uint8(min(p.ORD, math.MaxUint8)), uint8(min(p.IRD, math.MaxUint8))
	q.enter(verbs.StateRTS)
	return nil
}

// RepeatRTR sends the ready-to-receive message again, if that is an empty write,
// which a peer takes at any time and ignores (RFC 5041, 5.2).
func (q *QP) RepeatRTR() {
	if s := q.stream; s != nil && s.Initiator && s.RTR == iwarp.RTRWrite {
		s.sendRTR = true
		q.cfg.Host.Wake()
	}
}

// Disconnected ends a QP whose stream has closed. f is nil for an orderly close
// between messages. The oldest request gets status, unless that is a flush.
func (q *QP) Disconnected(status verbs.Status, f *verbs.Failure) {
	if q.stream == nil || q.attr.State == verbs.StateErr {
		return
	}
	if f == nil && q.stream.deframer.Partial() {
		f = failure(verbs.CauseMalformed, "the peer closed the connection in the middle of an FPDU")
	}
	q.stream = nil
	if status != verbs.WRFlushErr && q.sq.count > 0 {
		q.failSend(status, f)
	}
	q.enterError(f)
	q.flush()
	q.publish()
}

// Terminating reports whether a Terminate waits to be transmitted.
func (q *QP) Terminating() bool { return q.stream != nil && q.stream.terminate != nil }

// Sent tells the QP that TCP has taken the frames that end n more requests,
// which completes them (RFC 5040, 5.5; RFC 5041, 5.4).
func (q *QP) Sent(n int) {
	if q.stream != nil && q.sending() {
		q.stream.handed += n
		q.completeStream()
		q.publish()
	}
}

// completeStream completes the finished requests at the head of the queue.
func (q *QP) completeStream() {
	for s := q.stream; q.sq.cursor > 0; {
		if w := q.sq.at(0); !answeredOps.Has(w.Opcode) && s.handed > 0 {
			s.handed--
		} else if !w.done {
			return
		}
		q.completeSend()
		if q.sq.rung || q.sq.cursor < q.sq.count {
			q.cfg.Host.Wake()
		}
	}
}
