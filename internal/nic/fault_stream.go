package nic

import (
	"fmt"
	"slices"
	"time"

	"gsiw/internal/fault"
	"gsiw/internal/trace"
	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/iwarp"
)

// TCP hides loss from iWARP. A lost FPDU holds up its stream until it is sent
// again, each time after twice as long, and the connection fails when
// streamTries are used up.
const (
	firstRetransmit = 10 * time.Millisecond
	streamTries     = 8
)

// chunk is an FPDU or a handshake frame that has not left yet.
type chunk struct {
	data   []byte
	op     fault.Op
	index  int  // among the stream's FPDUs
	ends   bool // a request
	tries  int
	due    time.Duration
	passed bool // the rules have seen it, and only delayed it

	// For the trace.
	handshake bool
	tag       qp.Tag
}

var answerOps = map[iwarp.Opcode]fault.Op{
	iwarp.ReadResponse:   fault.OpReadResponse,
	iwarp.AtomicResponse: fault.OpAtomicAck,
	iwarp.Terminate:      fault.OpTerminate,
}

func (s *Stream) queueFrames(frames []qp.Frame) {
	for _, frame := range frames {
		op, ok := answerOps[frame.Opcode]
		if !ok {
			op = fault.OpOf(frame.Request)
		}
		s.out.push(chunk{data: slices.Clone(frame.Data), op: op, index: s.frames, ends: frame.Ends, tag: frame.Tag})
		s.frames++
	}
	s.fabric().Defer(s.pump)
}

// pump sends the chunks that may leave, in order, and then does what waited for them.
func (s *Stream) pump() {
	for s.out.len() > 0 && s.depart(s.out.front()) {
		c := s.out.pop()
		if c.ends {
			s.written++
		}
		if s.trace != nil {
			s.trace.leaving(&c)
		}
		s.transmit(c.data, true)
		s.reportSent()
	}
	s.reportSent()
	switch {
	case s.out.len() > 0 || s.ended:
	case s.qp != nil:
		s.qp.wake()
	case s.closing && !s.closed:
		s.finishClose()
	}
}

// depart reports whether c leaves now. If not, the timer is set or the stream has ended.
func (s *Stream) depart(c *chunk) bool {
	f := s.fabric()
	if c.due <= f.now && !c.passed {
		c.tries++
		s.judge(c)
	} else if c.due <= f.now && s.trace != nil {
		s.trace.sent(c, trace.Released)
	}
	if !s.ended && c.due > f.now {
		s.timer.setAt(c.due)
	}
	return !s.ended && c.due <= f.now
}

// judge decides what becomes of one transmission of c.
func (s *Stream) judge(c *chunk) {
	f := s.fabric()
	fate := fate{lost: !s.passable()}
	if !fate.lost && c.op != 0 {
		subject := s.port.subject(s.qp)
		subject.Peer, subject.Op, subject.PSN, subject.Try = s.remote.Addr(), c.op, c.index, c.tries
		fate = f.faults.fateOf(&subject)
	}
	if s.trace != nil {
		s.trace.sent(c, fate.traced(true))
	}
	switch {
	case fate.disconnect:
		s.detach(verbs.WRFlushErr, injected("a fault rule reset the connection"))
		s.Abort()
	case fate.lost && c.tries == streamTries:
		s.port.counters.RetryExceeded++
		s.detach(verbs.RetryExcErr, &verbs.Failure{
			Cause: verbs.CauseTimeout, Reason: fmt.Sprintf("TCP had no answer from %v in %d tries", s.remote, c.tries),
		})
		s.Abort()
	case fate.lost:
		s.port.counters.Lost++
		s.port.counters.CompleterRetry++
		c.due = f.now + firstRetransmit<<(c.tries-1)
	default:
		c.passed, c.due = true, f.now+fate.delay
		if fate.reorder { // TCP holds back what overtook it
			c.due += reorderWait
		}
		if fate.duplicate && s.peer != nil { // and discards a copy
			s.peer.port.counters.DuplicateRequest++
		}
		if fate.corrupt {
			c.data[len(c.data)/2] ^= 1
		}
	}
}
