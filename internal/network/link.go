// Package network carries what NICs send: RoCE packets, and the byte streams of
// iWARP. A Switch joins the ports of one engine in memory, and reaches other
// machines by UDP and TCP.
//
// Everything travels as a Burst along a Link. Faults, the trace and the capture
// are links that wrap another, and the switch is the last:
//
//	port -> faults -> trace -> capture -> switch -> the peer's port, on a later turn
//
// What comes from a socket takes the same way, marked Inbound.
//
// The package owns addresses, buffers in flight and sockets. It knows no QP, and
// never looks into a program. All of it runs inside the engine.
package network

import (
	"slices"

	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/iwarp"
	"gsiw/wire/rocev2"
)

// Link carries bursts.
type Link interface {
	// Carry takes over b, which the caller must not touch again. Unless b is
	// inbound, no receiver hears of it before Carry returns.
	Carry(b *Burst)
}

// Flow is what a link can know of the QP that sends.
type Flow struct {
	PID     int
	Command string
	Order   int // among all QPs, from 1
	QPN     verbs.QPN
	// The PSNs with which its requests started, and those of its peer.
	FirstPSN, PeerFirstPSN verbs.PSN
	// Failure is why the QP has stopped. A NAK has no room for that, but a peer
	// in memory can look here.
	Failure *verbs.Failure
}

// Fate is what a fault has made of a burst. One that it withholds still goes
// down the link, so that a trace can show it.
type Fate uint8

// The fates.
const (
	Sent       Fate = iota
	Dropped         // withheld for good
	Held            // withheld, to come again as Released
	Released        // after it was Held
	Duplicated      // a Duplicate follows
	Duplicate
)

// Signal is a step in the life of a stream.
type Signal uint8

// The signals.
const (
	Open  Signal = iota + 1 // connected; in memory only the client sends it
	FIN                     // closed in order
	RST                     // reset
	Ended                   // the stream's last burst, for links that keep state
)

// Burst is what one sender has made in one turn. It has packets, or else a stream.
type Burst struct {
	Port    *Port // that sends it or, if it is inbound, receives it
	Flow    *Flow // nil for the connection manager, and if it is inbound
	Inbound bool  // from a socket, and valid only during Carry
	Fate    Fate
	Corrupt bool // one bit flips, under the CRC of its one packet or frame

	Packets []rocev2.Packet

	Stream *Stream
	Signal Signal     // or else there is Data
	Data   []byte     // Frames end to end, a handshake message, or whatever has come in
	Frames []qp.Frame // of a QP
	Index  int        // of its first frame among the stream's
	Retry  bool       // TCP is sending it again

	unsealed bool      // the frames have no CRCs yet
	batch    *qp.Batch // holds its bytes, if they are from the pool
}

// Leaves reports whether the burst is on the wire at all.
func (b *Burst) Leaves() bool {
	return b.Fate != Dropped && b.Fate != Held && (b.Inbound || b.Stream != nil || b.Port.Carries())
}

// Wire returns the bytes of a stream's burst, or the UDP payload of the first
// packet, as the receiver gets them.
func (b *Burst) Wire() []byte {
	data := b.Data
	switch {
	case b.Stream == nil:
		data = b.Packets[0].Append(nil, 0)
	case b.unsealed:
		iwarp.Seal(data, true)
		b.unsealed = false
	}
	if b.Corrupt {
		data = slices.Clone(data)
		data[len(data)/2] ^= 1
	}
	return data
}

// Len returns the number of packets or frames. A handshake message counts as one.
func (b *Burst) Len() int {
	if b.Stream == nil {
		return len(b.Packets)
	}
	return max(len(b.Frames), 1)
}

// Part returns a copy of the packets or frames from i to before j, which
// outlives b.
func (b *Burst) Part(i, j int) *Burst {
	p := *b
	p.batch, p.Index = nil, b.Index+i
	switch {
	case b.Stream == nil:
		p.Packets = slices.Clone(b.Packets[i:j])
		for k := range p.Packets {
			p.Packets[k].Payload = slices.Clone(p.Packets[k].Payload)
		}
	case len(b.Frames) == 0:
		p.Data = slices.Clone(b.Data)
	default:
		p.Frames = slices.Clone(b.Frames[i:j])
		start := frameBytes(b.Frames[:i])
		p.Data = slices.Clone(b.Data[start:][:frameBytes(p.Frames)])
		for k, rest := 0, p.Data; k < len(p.Frames); k++ {
			n := len(p.Frames[k].Data)
			p.Frames[k].Data, rest = rest[:n], rest[n:]
		}
	}
	return &p
}

func frameBytes(frames []qp.Frame) (n int) {
	for i := range frames {
		n += len(frames[i].Data)
	}
	return n
}

// maxSpare bounds the pool. Two bursts are enough unless a socket is slow.
const maxSpare = 8

// take returns a burst that has the contents of a QP's batch, and leaves the
// batch with other buffers.
func (p *Port) take(from *Flow, batch *qp.Batch) (b *Burst) {
	s := p.sw
	if n := len(s.spare); n > 0 {
		b, s.spare = s.spare[n-1], s.spare[:n-1]
	} else {
		b = &Burst{batch: qp.NewBatch()}
	}
	*b.batch, *batch = *batch, *b.batch
	*b = Burst{Port: p, Flow: from, batch: b.batch}
	return b
}

// Release is for the last owner of a burst, and gives its buffers back to the pool.
func (b *Burst) Release() {
	if s := b.Port.sw; b.batch != nil && len(s.spare) < maxSpare {
		*b = Burst{batch: b.batch}
		s.spare = append(s.spare, b)
	}
}
