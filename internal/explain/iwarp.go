package explain

import (
	"slices"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"gsiw/internal/trace"
	"gsiw/wire/iwarp"
)

const (
	maxStreams = 1 << 12  // directions followed at once
	maxEarly   = 16 << 20 // bytes held, over all of them, until what comes before is seen
	earlyCost  = 1 << 10  // charged for each such segment beyond its bytes
)

const (
	resetNote  = "the connection is aborted, and requests in progress are flushed"
	rejectNote = "the listener refuses the connection"
)

// streamKey names one direction of a TCP connection.
type streamKey struct{ hosts, ports gopacket.Flow }

func (k streamKey) reverse() streamKey { return streamKey{k.hosts.Reverse(), k.ports.Reverse()} }

// stream is one direction of a connection that started as MPA does.
type stream struct {
	key      streamKey
	from, to Party
	next     uint32         // the sequence number that is due
	early    []earlySegment // in order of sequence
	pending  []byte         // the beginning of a frame or an FPDU

	framed   bool // past the MPA frame
	answered bool // the other direction has been followed too
	crc      bool
	markers  bool // are asked of the other direction
	lost     bool // its FPDUs can no longer be found
}

type earlySegment struct {
	seq  uint32
	data []byte
}

type iwarpNarrator struct {
	emit    func(Event)
	streams map[streamKey]*stream
	early   int
}

func newIWARPNarrator(emit func(Event)) iwarpNarrator {
	return iwarpNarrator{emit: emit, streams: map[streamKey]*stream{}}
}

func (n *iwarpNarrator) segment(hosts gopacket.Flow, tcp *layers.TCP, truncated bool) {
	key := streamKey{hosts, tcp.TransportFlow()}
	if tcp.SYN {
		n.forget(key) // the ports are being used again
		return
	}
	s := n.streams[key]
	if s == nil {
		if s = n.recognize(key, tcp); s == nil {
			return
		}
	}
	if len(tcp.Payload) > 0 && !s.lost {
		n.reassemble(s, tcp.Seq, tcp.Payload)
	}
	if truncated {
		n.abandon(s, Incomplete, "the capture keeps only the start of each packet")
	}
	if tcp.FIN || tcp.RST {
		n.end(s, tcp.RST)
	}
}

// recognize starts to follow a stream at what may be an MPA frame, or at
// whatever answers one.
func (n *iwarpNarrator) recognize(key streamKey, tcp *layers.TCP) *stream {
	other := n.streams[key.reverse()]
	answer := (tcp.RST || tcp.FIN || len(tcp.Payload) > 0) && other != nil && other.framed && !other.answered
	if _, err := new(iwarp.Frame).Decode(tcp.Payload); !answer && (err != nil || len(tcp.Payload) == 0) {
		return nil
	}
	if len(n.streams) >= maxStreams {
		for _, victim := range n.streams {
			n.abandon(victim, Incomplete, "too many connections are open at once")
			n.forget(victim.key)
			break
		}
	}
	s := &stream{
		key: key, next: tcp.Seq,
		from: Party{Host: key.hosts.Src().String(), Port: uint16(tcp.SrcPort)},
		to:   Party{Host: key.hosts.Dst().String(), Port: uint16(tcp.DstPort)},
	}
	if n.streams[key] = s; other != nil {
		s.answered, other.answered = true, true
	}
	return s
}

func (n *iwarpNarrator) forget(key streamKey) {
	if s := n.streams[key]; s != nil {
		n.dropEarly(s, len(s.early))
		delete(n.streams, key)
	}
}

func (n *iwarpNarrator) dropEarly(s *stream, segments int) {
	for _, e := range s.early[:segments] {
		n.early -= len(e.data) + earlyCost
	}
	s.early = slices.Delete(s.early, 0, segments)
}

// abandon says why the rest of a stream is left out.
func (n *iwarpNarrator) abandon(s *stream, trouble Trouble, why string) {
	if !s.lost && (s.framed || s.answered) {
		n.emit(Event{From: s.from, To: s.to, Text: "the rest of this direction is left out", Trouble: trouble, Note: why})
	}
	n.dropEarly(s, len(s.early))
	s.lost, s.pending = true, nil
}

func (n *iwarpNarrator) end(s *stream, reset bool) {
	if len(s.early) > 0 {
		n.abandon(s, Incomplete, "the capture lacks some bytes of the stream")
	}
	e := Event{From: s.from, To: s.to, Text: "TCP FIN"}
	if reset {
		e.Text = "TCP RST"
		e.mark(Reset, resetNote)
	} else if len(s.pending) > 0 {
		e.mark(Malformed, "the stream ends %s into a frame or an FPDU", count(len(s.pending), "byte"))
	}
	if s.framed || s.answered {
		n.emit(e)
	}
	if n.forget(s.key); reset {
		n.forget(s.key.reverse())
	}
}

// reassemble passes on the bytes of a TCP segment in order, and once each.
func (n *iwarpNarrator) reassemble(s *stream, seq uint32, data []byte) {
	switch ahead := int32(seq - s.next); {
	case ahead > 0:
		n.holdEarly(s, seq, data)
		return
	case ahead < 0 && s.framed && len(data) > 1: // a keepalive may repeat one byte
		n.emit(Event{
			From: s.from, To: s.to, Text: "TCP segment of " + count(len(data), "byte"),
			Trouble: Retransmission, Note: "TCP sends bytes again",
		})
	}
	n.advance(s, seq, data)
	for len(s.early) > 0 && int32(s.early[0].seq-s.next) <= 0 {
		first := s.early[0]
		n.dropEarly(s, 1)
		n.advance(s, first.seq, first.data)
	}
}

func (n *iwarpNarrator) holdEarly(s *stream, seq uint32, data []byte) {
	if len(s.early) == 0 && s.framed {
		n.emit(Event{
			From: s.from, To: s.to, Text: "TCP segment of " + count(len(data), "byte"),
			Trouble: Gap, Note: count(int(seq-s.next), "byte") + " missing before it; the stream waits for them",
		})
	}
	if n.early+len(data)+earlyCost > maxEarly {
		n.abandon(s, Incomplete, "the capture lacks some bytes of the stream")
		return
	}
	i, _ := slices.BinarySearchFunc(s.early, seq, func(e earlySegment, seq uint32) int { return int(int32(e.seq - seq)) })
	s.early = slices.Insert(s.early, i, earlySegment{seq, slices.Clone(data)})
	n.early += len(data) + earlyCost
}

// advance takes the new bytes of a segment that does not start beyond s.next.
func (n *iwarpNarrator) advance(s *stream, seq uint32, data []byte) {
	data = data[min(int(s.next-seq), len(data)):]
	s.next += uint32(len(data))
	if len(s.pending) > 0 {
		s.pending = append(s.pending, data...)
		data = s.pending
	}
	for !s.lost {
		tell := n.frame
		if s.framed {
			tell = n.fpdu
		}
		used := tell(s, data)
		if used == 0 {
			break
		}
		data = data[used:]
	}
	if s.lost || len(data) == 0 {
		s.pending = nil
	} else if len(data) != len(s.pending) {
		s.pending = slices.Clone(data)
	}
}

// frame tells of the MPA frame that b starts with, and returns its length, or 0.
func (n *iwarpNarrator) frame(s *stream, b []byte) int {
	var f iwarp.Frame
	length, err := f.Decode(b)
	if err != nil {
		n.abandon(s, Malformed, err.Error())
	}
	if length == 0 {
		return 0
	}
	s.framed, s.crc, s.markers = true, f.CRC, f.Markers
	e := Event{Kind: trace.KindMPA, From: s.from, To: s.to, Text: describeFrame(&f), Bytes: b[:length]}
	if f.Reject {
		e.mark(Rejection, rejectNote)
	}
	n.emit(e)
	if other := n.streams[s.key.reverse()]; other != nil && other.framed && !f.Reject {
		s.crc = s.crc || other.crc
		other.crc = s.crc
		for _, pair := range [][2]*stream{{s, other}, {other, s}} {
			if pair[0].markers {
				n.abandon(pair[1], Incomplete, "it has MPA markers, which are not supported")
			}
		}
	}
	return length
}

// fpdu tells of the FPDU that b starts with, and returns its length, or 0.
func (n *iwarpNarrator) fpdu(s *stream, b []byte) int {
	length := iwarp.FPDULen(b)
	if length == 0 || length > len(b) {
		return 0
	}
	var l iwarp.SegmentLayer
	e := Event{Kind: trace.KindFPDU, From: s.from, To: s.to, Text: "FPDU of " + count(length, "byte"), Bytes: b[:length], hasCRC: true}
	err := l.DecodeFromBytes(e.Bytes, gopacket.NilDecodeFeedback)
	if err == nil {
		e.Text = describeSegment(&l.Segment)
	}
	switch {
	case s.crc && !l.GoodCRC():
		e.mark(BadCRC, "the CRC is wrong, so the receiver ends the stream")
	case err != nil:
		e.mark(Malformed, "%v", err)
	case l.Opcode == iwarp.Terminate:
		e.mark(Termination, "%v", l.Cause)
	}
	n.emit(e)
	if err != nil {
		n.abandon(s, Incomplete, "after a malformed FPDU the start of the next is unknown")
	}
	return length
}
