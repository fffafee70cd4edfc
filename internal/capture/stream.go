package capture

import (
	"encoding/binary"
	"hash/crc32"
	"net/netip"
	"slices"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"gsiw/wire/iwarp"
)

const (
	// maxSegment is the most TCP payload that fits an IPv4 packet, in whole words.
	maxSegment = (1<<16 - 1 - 20 - 20) &^ 3
	// The largest window that TCP can offer, so that it never looks full.
	window      = 1<<16 - 1
	windowScale = 14
	hopLimit    = 64
)

// Stream is a made-up TCP connection around the bytes of an iWARP stream.
//
// Each MPA frame and FPDU starts a TCP segment, as RFC 5044 asks of a sender
// and as Wireshark needs. So the beginning of one is held back until the rest
// has come, or the stream ends.
type Stream struct {
	w              *Writer
	client, server side
	reset          bool
}

// side is one direction of a stream.
type side struct {
	addr     netip.AddrPort
	seq      uint32
	acked    uint32
	held     []byte
	framed   bool // past the MPA frame
	garbage  bool // not MPA, so nothing is held
	finished bool
}

// Stream records the handshake of a new connection.
func (w *Writer) Stream(t time.Time, client, server netip.AddrPort) *Stream {
	// A new first sequence number tells this connection from an earlier one between the same ports.
	w.streams++
	seq := crc32.ChecksumIEEE(binary.BigEndian.AppendUint32(nil, w.streams))
	s := &Stream{w: w, client: side{addr: client, seq: seq}, server: side{addr: server, seq: ^seq}}
	options := []layers.TCPOption{
		{OptionType: layers.TCPOptionKindMSS, OptionData: binary.BigEndian.AppendUint16(nil, maxSegment)},
		{OptionType: layers.TCPOptionKindWindowScale, OptionData: []byte{windowScale}},
	}
	s.segment(t, true, layers.TCP{SYN: true, Options: options}, nil)
	s.segment(t, false, layers.TCP{SYN: true, ACK: true, Options: options}, nil)
	s.segment(t, true, layers.TCP{ACK: true}, nil)
	return s
}

func (s *Stream) sides(fromClient bool) (from, to *side) {
	if fromClient {
		return &s.client, &s.server
	}
	return &s.server, &s.client
}

// Data records the next bytes of one direction, cut anywhere.
func (s *Stream) Data(t time.Time, fromClient bool, b []byte) {
	from, _ := s.sides(fromClient)
	if s.reset || from.finished {
		return
	}
	if len(from.held) > 0 {
		b = append(from.held, b...)
	}
	for n := from.nextRecord(b); n > 0; n = from.nextRecord(b) {
		s.push(t, fromClient, b[:n])
		b = b[n:]
	}
	from.held = append(from.held[:0], b...)
}

// nextRecord returns the length of the whole frame or FPDU that b starts with, or 0.
func (d *side) nextRecord(b []byte) int {
	if !d.framed && !d.garbage {
		n, err := new(iwarp.Frame).Decode(b)
		if d.framed, d.garbage = n > 0, err != nil; !d.garbage {
			return n
		}
	}
	if d.garbage {
		return len(b)
	}
	if n := iwarp.FPDULen(b); n <= len(b) {
		return n
	}
	return 0
}

func (s *Stream) push(t time.Time, fromClient bool, b []byte) {
	for chunk := range slices.Chunk(b, maxSegment) {
		s.segment(t, fromClient, layers.TCP{ACK: true, PSH: true}, chunk)
		if from, _ := s.sides(fromClient); from.seq-from.acked >= maxSegment {
			s.segment(t, !fromClient, layers.TCP{ACK: true}, nil)
		}
	}
}

// FIN records the orderly end of one direction.
func (s *Stream) FIN(t time.Time, fromClient bool) {
	from, _ := s.sides(fromClient)
	if s.reset || from.finished {
		return
	}
	s.push(t, fromClient, from.held)
	from.finished, from.held = true, nil
	s.segment(t, fromClient, layers.TCP{FIN: true, ACK: true}, nil)
	s.segment(t, !fromClient, layers.TCP{ACK: true}, nil)
}

// RST records that one side has reset the connection.
func (s *Stream) RST(t time.Time, fromClient bool) {
	if s.reset {
		return
	}
	s.reset = true
	s.push(t, true, s.client.held)
	s.push(t, false, s.server.held)
	s.segment(t, fromClient, layers.TCP{RST: true, ACK: true}, nil)
}

// segment records one TCP segment, of which tcp has the flags and options.
func (s *Stream) segment(t time.Time, fromClient bool, tcp layers.TCP, payload []byte) {
	from, to := s.sides(fromClient)
	tcp.SrcPort, tcp.DstPort = layers.TCPPort(from.addr.Port()), layers.TCPPort(to.addr.Port())
	tcp.Seq, tcp.Window = from.seq, window
	if tcp.ACK {
		tcp.Ack, to.acked = to.seq, to.seq
	}
	from.seq += uint32(len(payload))
	if tcp.SYN || tcp.FIN {
		from.seq++
	}
	src, dst := from.addr.Addr().Unmap(), to.addr.Addr().Unmap()
	ip := ipLayer(src, dst)
	_ = tcp.SetNetworkLayerForChecksum(ip) // these fail only for layers of another kind
	_ = gopacket.SerializeLayers(s.w.segment, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true},
		ip, &tcp, gopacket.Payload(payload))
	s.w.write(t, append(s.w.ethernetHeader(src, dst), s.w.segment.Bytes()...))
}

type networkLayer interface {
	gopacket.NetworkLayer
	gopacket.SerializableLayer
}

func ipLayer(src, dst netip.Addr) networkLayer {
	from, to := src.As16(), dst.As16()
	if dst.Is4() {
		return &layers.IPv4{
			Version: 4, Flags: layers.IPv4DontFragment, TTL: hopLimit, Protocol: layers.IPProtocolTCP,
			SrcIP: from[12:], DstIP: to[12:],
		}
	}
	return &layers.IPv6{Version: 6, HopLimit: hopLimit, NextHeader: layers.IPProtocolTCP, SrcIP: from[:], DstIP: to[:]}
}
