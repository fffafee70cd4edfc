package network

import (
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"gsiw/internal/network/socket"
	"gsiw/qp"
	"gsiw/verbs"
)

// Handler hears what happens to a stream: it is the connection manager. It may
// use the NIC freely.
type Handler interface {
	// Connected says that Dial has succeeded.
	Connected()
	// Data gives the next bytes, until a QP is attached. They are valid only during the call.
	Data([]byte)
	// Closed is the last call, and comes whichever side or QP ended the stream.
	// The error is nil for an orderly close. An attached QP is in ERR by then.
	Closed(error)
}

// Consumer is the QP on a stream.
type Consumer interface {
	// Receive takes the next bytes. From a peer in memory they are whole frames,
	// which may be unsealed: without their CRCs.
	Receive(data []byte, frames []qp.Frame, unsealed bool)
	// Sent says that all that was sent has left, and how many requests it ended.
	Sent(requests int)
	// Disconnected is as in qp.QP. The stream has let go of the consumer by then.
	Disconnected(verbs.Status, *verbs.Failure)
}

// Stream is one end of an iWARP connection, in memory or over TCP. The
// connection manager does the MPA handshake on it, and then attaches a QP.
type Stream struct {
	port          *Port
	order         int // among the port's
	local, remote netip.AddrPort
	client        bool
	handler       Handler

	peer *Stream      // in memory
	conn *socket.Conn // or else this

	consumer Consumer
	flow     *Flow // of the consumer, even when that has gone
	crc      bool
	frames   int // sent so far

	onLink   int // bytes that the link has yet to deliver
	requests int // that it has delivered, and the consumer has not heard of

	closing bool // our FIN is on its way
	ended   bool // the handler is or will be told
}

func (p *Port) newStream(local, remote netip.AddrPort, client bool) *Stream {
	p.streamed++
	s := &Stream{
		port: p, order: p.streamed, client: client,
		local:  netip.AddrPortFrom(Plain(local.Addr()), local.Port()),
		remote: netip.AddrPortFrom(Plain(remote.Addr()), remote.Port()),
	}
	p.streams[s] = struct{}{}
	return s
}

// Port returns the port that the stream is on.
func (s *Stream) Port() *Port { return s.port }

// Local returns our address.
func (s *Stream) Local() netip.AddrPort { return s.local }

// Remote returns the peer's address.
func (s *Stream) Remote() netip.AddrPort { return s.remote }

// Client reports whether this end made the connection.
func (s *Stream) Client() bool { return s.client }

// Peer returns the other end if that is in memory, or nil.
func (s *Stream) Peer() *Stream { return s.peer }

// Flow describes the QP that is or was attached. It is nil before that.
func (s *Stream) Flow() *Flow { return s.flow }

// Passable reports whether the ports of both ends, as far as they are here, carry traffic.
func (s *Stream) Passable() bool {
	return s.port.Carries() && (s.peer == nil || s.peer.port.Carries() && !s.Separated())
}

// Separated reports whether not even a FIN or a reset reaches the other end.
func (s *Stream) Separated() bool { return s.peer != nil && s.port.SeparatedFrom(s.peer.port) }

// MSS returns the most bytes in one TCP segment.
func (s *Stream) MSS() int {
	const ipv4, ipv6, tcpWithTimestamps = 20, 40, 32
	mss := s.port.mtu - ipv6 - tcpWithTimestamps
	if s.local.Addr().Is4() {
		mss += ipv6 - ipv4
	}
	if s.peer != nil {
		return mss - max(0, s.port.mtu-s.peer.port.mtu)
	}
	return min(mss, s.conn.MSS())
}

// Attach gives the stream's bytes to a QP from now on.
func (s *Stream) Attach(c Consumer, flow *Flow, crc bool) { s.consumer, s.flow, s.crc = c, flow, crc }

// Detach lets go of a QP that needs no telling.
func (s *Stream) Detach() { s.consumer = nil }

func (s *Stream) disconnect(status verbs.Status, f *verbs.Failure) {
	if c := s.consumer; c != nil {
		s.consumer = nil
		c.Disconnected(status, f)
	}
}

// Open reports whether the stream still takes data.
func (s *Stream) Open() bool { return !s.closing && !s.ended }

// Busy reports whether what was sent is still on its way out. If so, Sent follows.
func (s *Stream) Busy() bool { return s.onLink > 0 || s.conn != nil && s.conn.Backlog() > 0 }

// Write sends a handshake message.
func (s *Stream) Write(message []byte) {
	if s.Open() {
		s.onLink += len(message)
		s.port.carry(&Burst{Port: s.port, Flow: s.flow, Stream: s, Data: slices.Clone(message)})
	}
}

// Frames returns how many frames the stream has been given.
func (s *Stream) Frames() int { return s.frames }

// Send puts the frames of a QP's turn on the link. The batch is left with other buffers.
func (s *Stream) Send(batch *qp.Batch) {
	if len(batch.Frames) > 0 {
		b := s.port.take(s.flow, batch)
		b.Stream, b.Data, b.Frames, b.Index, b.unsealed = s, b.batch.Stream(), b.batch.Frames, s.frames, s.crc
		s.frames += len(b.Frames)
		s.onLink += len(b.Data)
		s.port.send(b, len(b.Data))
	}
}

func (s *Stream) signal(signal Signal, inbound bool) {
	s.port.Link.Carry(&Burst{Port: s.port, Stream: s, Signal: signal, Inbound: inbound})
}

// Close ends the stream in order, after what has been sent. An attached QP moves to ERR.
func (s *Stream) Close() {
	if s.Open() {
		s.closing = true
		s.disconnect(verbs.WRFlushErr, nil)
		s.port.carry(&Burst{Port: s.port, Stream: s, Signal: FIN})
	}
}

// Abort resets the connection.
func (s *Stream) Abort() {
	if !s.ended {
		s.signal(RST, false)
		s.end(syscall.ECONNRESET)
	}
}

// Fail is Abort, with the status for an attached QP's oldest request, and the reason.
func (s *Stream) Fail(status verbs.Status, f *verbs.Failure) {
	s.disconnect(status, f)
	s.Abort()
}

// Retransmit is what TCP does once a segment has been lost in so many tries: it
// returns how long to wait for the next, or gives the connection up.
func (s *Stream) Retransmit(tries int) (wait time.Duration, again bool) {
	const firstWait, maxTries = 10 * time.Millisecond, 8
	if tries < maxTries {
		s.port.Counters.CompleterRetry++
		return firstWait << (tries - 1), true
	}
	s.port.Counters.RetryExceeded++
	s.Fail(verbs.RetryExcErr, &verbs.Failure{
		Cause: verbs.CauseTimeout, Reason: fmt.Sprintf("TCP had no answer from %v in %d tries", s.remote, tries),
	})
	return 0, false
}

func (s *Stream) end(err error) {
	if s.ended {
		return
	}
	s.ended = true
	delete(s.port.streams, s)
	s.signal(Ended, false)
	var f *verbs.Failure
	if err != nil {
		f = &verbs.Failure{Reason: fmt.Sprintf("the connection to %v was lost: %v", s.remote, err)}
	}
	s.disconnect(verbs.WRFlushErr, f)
	s.port.sw.engine.Defer(func() {
		if s.handler != nil {
			s.handler.Closed(err)
		}
	})
}

// deliver takes one of the stream's bursts from the switch to the other end.
func (s *Stream) deliver(b *Burst) {
	switch {
	case b.Signal == Open || b.Signal == Ended || b.Signal == RST && s.Separated():
	case s.conn != nil:
		s.deliverTCP(b)
	case b.Signal == RST && s.peer != nil:
		s.peer.end(syscall.ECONNRESET)
	case b.Signal != 0:
		if s.peer != nil {
			s.peer.end(nil)
		}
		s.end(nil)
	case s.peer.ended: // its reset was lost, and it answers with another
		s.end(syscall.ECONNRESET)
	default:
		s.peer.receive(b)
		s.delivered(b)
	}
}

func (s *Stream) delivered(b *Burst) {
	s.onLink -= len(b.Data)
	for i := range b.Frames {
		if b.Frames[i].Ends {
			s.requests++
		}
	}
	b.Release()
	s.reportSent()
}

// reportSent completes the requests that have left this process.
func (s *Stream) reportSent() {
	if s.consumer != nil && (s.conn == nil || s.conn.Backlog() == 0) {
		n := s.requests
		s.requests = 0
		s.consumer.Sent(n)
	}
}

func (s *Stream) receive(b *Burst) {
	if b.Signal != 0 {
		return // its socket says what has happened
	}
	s.port.Counters.RcvdPackets++
	s.port.Counters.RcvdBytes += uint64(len(b.Data))
	data := b.Data
	if b.Corrupt || s.consumer == nil { // otherwise nothing on the way can change them, and they need no CRC
		data = b.Wire()
	}
	if s.consumer != nil {
		s.consumer.Receive(data, b.Frames, b.unsealed)
	} else if s.Open() {
		s.handler.Data(data)
	}
}
