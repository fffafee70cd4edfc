package nic

import (
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"gsiw/internal/capture"
	"gsiw/internal/fault"
	"gsiw/internal/link"
	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/iwarp"
)

// StreamHandler hears what happens to a stream. It may use the fabric freely.
type StreamHandler interface {
	// Connected says that Dial has succeeded.
	Connected()
	// Data gives the next bytes, until a QP is attached. They are valid only during the call.
	Data([]byte)
	// Closed is the last call, and comes whichever side or QP ended the stream.
	// The error is nil for an orderly close. An attached QP is in ERR by then.
	Closed(error)
}

// Stream is one end of an iWARP connection, in memory or over TCP. The
// connection manager does the MPA handshake on it, and then attaches a QP.
type Stream struct {
	id            uint64
	port          *Port
	local, remote netip.AddrPort
	client        bool
	handler       StreamHandler

	peer  *Stream    // in memory
	conn  *link.Conn // or else this
	tap   *capture.Stream
	trace *streamTracer // nil if there is none

	qp     *QP
	crc    bool
	frames int // sent so far

	prompt *Timer // runs until the peer's first FPDU; nil if there is no need

	out     fifo[chunk] // waits for its turn, or for a fault to pass
	timer   *Timer
	written int // requests whose frames are in conn's backlog

	closing bool // close once out is empty
	closed  bool // that is done
	ended   bool // the handler is or will be told
}

func (p *Port) newStream(local, remote netip.AddrPort, client bool) *Stream {
	f := p.dev.fabric
	f.lastStream++
	s := &Stream{
		id: f.lastStream, port: p, client: client,
		local:  netip.AddrPortFrom(plain(local.Addr()), local.Port()),
		remote: netip.AddrPortFrom(plain(remote.Addr()), remote.Port()),
	}
	s.timer = f.NewTimer(s.pump)
	if f.trace != nil {
		s.trace = &streamTracer{tracer: f.trace, stream: s}
	}
	p.dev.streams[s] = struct{}{}
	return s
}

func (s *Stream) fabric() *Fabric { return s.port.dev.fabric }

// Port returns the port that the stream is on.
func (s *Stream) Port() *Port { return s.port }

// Local returns our address.
func (s *Stream) Local() netip.AddrPort { return s.local }

// Remote returns the peer's address.
func (s *Stream) Remote() netip.AddrPort { return s.remote }

// Write sends a handshake frame. op is what fault rules know it as, or 0.
func (s *Stream) Write(b []byte, op fault.Op) {
	if !s.closing && !s.ended {
		s.out.push(chunk{data: slices.Clone(b), op: op, handshake: true})
		s.fabric().Defer(s.pump)
	}
}

// Close ends the stream in order, after what has been written. An attached QP
// moves to ERR.
func (s *Stream) Close() {
	if !s.closing {
		s.closing = true
		s.detach(verbs.WRFlushErr, nil)
		s.fabric().Defer(s.pump)
	}
}

// Abort resets the connection.
func (s *Stream) Abort() {
	if s.ended {
		return
	}
	s.captureEnd(s.client, false)
	s.end(syscall.ECONNRESET)
	if s.conn != nil {
		s.conn.Abort()
	} else if peer := s.peer; peer != nil {
		s.fabric().Defer(func() { peer.end(syscall.ECONNRESET) })
	}
}

// finishClose sends the FIN. Over TCP the stream ends with the peer's.
func (s *Stream) finishClose() {
	s.closed = true
	s.captureEnd(s.client, true)
	if s.conn != nil {
		s.conn.Close()
		return
	}
	if s.peer != nil {
		s.captureEnd(!s.client, true)
		s.peer.end(nil)
	}
	s.end(nil)
}

func (s *Stream) end(err error) {
	if s.ended {
		return
	}
	s.ended, s.out = true, fifo[chunk]{}
	s.timer.Stop()
	s.stopPrompting()
	delete(s.port.dev.streams, s)
	var f *verbs.Failure
	if err != nil {
		f = &verbs.Failure{Reason: fmt.Sprintf("the connection to %v was lost: %v", s.remote, err)}
	}
	s.detach(verbs.WRFlushErr, f)
	s.fabric().Defer(func() {
		if s.handler != nil {
			s.handler.Closed(err)
		}
	})
}

func (s *Stream) detach(status verbs.Status, f *verbs.Failure) {
	if q := s.qp; q != nil {
		s.qp, q.stream = nil, nil
		q.core.Disconnected(status, f)
		q.review()
	}
}

// Attach moves an iWARP QP to RTS on a stream whose handshake is done. early is
// what arrived after the peer's MPA frame. The stream closes when the QP fails,
// moves to SQD, ERR or RESET, or is destroyed.
func (q *QP) Attach(s *Stream, p qp.StreamParams, early []byte) error {
	switch {
	case q.ctx.dead:
		return q.ctx.usable()
	case q.ctx.dev != s.port.dev:
		return invalid("QP %d is not on %s, which has the connection", q.num, s.port.dev.cfg.Name)
	case s.closing || s.ended:
		return verbs.Errorf(syscall.ECONNRESET, "the connection to %v has closed", s.remote)
	}
	if err := q.core.Connect(p); err != nil {
		return err
	}
	q.stream, q.port, q.peer = s, s.port, s.remote.Addr()
	q.core.SetCounters(&s.port.counters.Counters)
	s.qp, s.crc = q, p.CRC
	if s.trace != nil {
		s.trace.qp, q.trace.stream = q, s.trace
	}
	if s.conn != nil && p.Initiator {
		s.startPrompting()
	}
	if len(early) > 0 {
		s.receive(early, true)
	}
	return nil
}

// closeStream lets go of the stream, for a QP that needs no telling.
func (q *QP) closeStream() {
	if s := q.stream; s != nil {
		s.qp, q.stream = nil, nil
		s.Close()
	}
}

func (q *QP) turnStream() (more bool) {
	s, f, credit := q.stream, q.fabric(), 0
	if s != nil && s.out.len() == 0 && !s.backlogged() {
		credit = 1
	}
	more = q.core.Transmit(f.now, credit)
	if len(f.batch.Frames) > 0 && s != nil {
		s.sendFrames(f.batch)
	}
	if q.State() == verbs.StateErr && !q.core.Terminating() {
		q.closeStream()
	}
	return more
}

func (s *Stream) backlogged() bool { return s.conn != nil && s.conn.Backlog() > 0 }

func (s *Stream) passable() bool { return s.port.carries() && (s.peer == nil || s.peer.port.carries()) }

func (s *Stream) sendFrames(b *qp.Batch) {
	f, data := s.fabric(), b.Stream()
	f.markActive()
	s.port.counters.SentPackets += uint64(len(b.Frames))
	s.port.counters.SentBytes += uint64(len(data))
	if s.trace != nil {
		s.trace.tag(b.Frames)
	}
	if s.out.len() > 0 || f.faults.set.Armed(fault.LevelPacket) || !s.passable() {
		iwarp.Seal(data, s.crc)
		s.queueFrames(b.Frames)
		return
	}
	// Bytes that go straight to another QP, unseen, need no CRC.
	sealed := s.peer == nil || s.peer.qp == nil || s.tap != nil
	iwarp.Seal(data, s.crc && sealed)
	for i := range b.Frames {
		if b.Frames[i].Ends {
			s.written++
		}
	}
	s.frames += len(b.Frames)
	if s.trace != nil {
		s.trace.sentAll(b.Frames)
	}
	s.transmit(data, sealed)
	s.reportSent()
}

func (s *Stream) transmit(data []byte, sealed bool) {
	s.capture(s.client, data)
	if s.conn != nil {
		s.conn.Write(data)
	} else if s.peer != nil {
		s.peer.receive(data, sealed)
	}
}

// reportSent completes the requests that have left this process.
func (s *Stream) reportSent() {
	if n := s.written; n > 0 && s.qp != nil && !s.backlogged() {
		s.written = 0
		s.qp.core.Sent(n)
	}
}

func (s *Stream) receive(data []byte, sealed bool) {
	s.port.counters.RcvdPackets++
	s.port.counters.RcvdBytes += uint64(len(data))
	switch {
	case s.qp != nil:
		s.stopPrompting()
		s.qp.core.ReceiveStream(data, sealed)
		s.qp.review()
	case !s.closing && !s.ended:
		if s.trace != nil {
			s.trace.arrivedHandshake(data)
		}
		s.handler.Data(data)
	}
}

func (s *Stream) startCapture() {
	f, client, server := s.fabric(), s.local, s.remote
	if !s.client {
		client, server = server, client
	}
	if f.opts.Capture != nil {
		s.tap = f.opts.Capture.Stream(f.wallTime(), client, server)
	}
}

func (s *Stream) capture(fromClient bool, data []byte) {
	if s.tap != nil {
		s.tap.Data(s.fabric().wallTime(), fromClient, data)
	}
}

func (s *Stream) captureEnd(fromClient, orderly bool) {
	if s.trace != nil {
		s.trace.ended(fromClient == s.client, orderly)
	}
	switch {
	case s.tap == nil:
	case orderly:
		s.tap.FIN(s.fabric().wallTime(), fromClient)
	default:
		s.tap.RST(s.fabric().wallTime(), fromClient)
	}
}
