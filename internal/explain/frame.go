package explain

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"gsiw/internal/infiniband"
	"gsiw/wire/rocev2"
)

// linkHeaders gives each link type's header length, and where in the header
// the EtherType is, if it has one.
var linkHeaders = map[uint16]struct{ length, etherType int }{
	0:   {4, noEtherType}, // BSD loopback
	1:   {14, 12},         // Ethernet
	12:  {0, noEtherType}, // raw IP, by its old number
	101: {0, noEtherType}, // raw IP
	108: {4, noEtherType}, // OpenBSD loopback
	113: {16, 14},         // Linux cooked
	228: {0, noEtherType}, // IPv4
	229: {0, noEtherType}, // IPv6
	276: {20, 0},          // Linux cooked, version 2
}

const (
	noEtherType    = -1
	vlanTagLen     = 4
	etherTypeQinQ  = 0x9100 // from before 802.1ad
	ipv6NextHeader = 6      // an offset

	// maxFlows bounds each table of what is remembered about queue pairs and streams.
	maxFlows = 1 << 16
)

// narrator turns frames into events.
type narrator struct {
	yield   func(Event, error) bool
	stopped bool
	record  int
	frame   frame

	unknownLinks map[uint16]bool
	roce         roceNarrator
	iwarp        iwarpNarrator

	ip4       layers.IPv4
	ip6       layers.IPv6
	udp       layers.UDP
	tcp       layers.TCP
	truncated bool // the frame lacks some of the bytes that its headers count
}

func tellFrames(next func() (frame, error)) Story {
	return func(yield func(Event, error) bool) {
		n := &narrator{yield: yield, unknownLinks: map[uint16]bool{}}
		n.roce, n.iwarp = newRoCENarrator(n.emit), newIWARPNarrator(n.emit)
		for !n.stopped {
			f, err := next()
			switch {
			case err == io.EOF:
				return
			case errors.Is(err, io.ErrUnexpectedEOF):
				n.emit(Event{Trouble: Incomplete, Note: "the file is cut short after " + count(n.record, "packet")})
				return
			case err != nil:
				yield(Event{}, fmt.Errorf("after %s: %w", count(n.record, "packet"), err))
				return
			}
			n.record, n.frame = n.record+1, f
			n.tell()
		}
	}
}

func (n *narrator) emit(e Event) {
	e.Record, e.Time = n.record, n.frame.time
	n.stopped = n.stopped || !n.yield(e, nil)
}

// SetTruncated implements gopacket.DecodeFeedback.
func (n *narrator) SetTruncated() { n.truncated = true }

func (n *narrator) tell() {
	n.truncated = false
	if b, ok := infiniband.Captured(n.frame.linkType, n.frame.data); ok {
		n.roce.infiniBand(b)
		return
	}
	ip, protocol := n.decodeIP(n.stripLinkHeader())
	switch protocol {
	case layers.IPProtocolUDP:
		if n.udp.DecodeFromBytes(ip.LayerPayload(), n) == nil && n.udp.DstPort == rocev2.Port {
			var l rocev2.Layer
			l.SetNetworkLayers(ip, &n.udp)
			n.roce.datagram(l.Route, l.IPID, n.udp.Payload, n.truncated)
		}
	case layers.IPProtocolTCP:
		if n.tcp.DecodeFromBytes(ip.LayerPayload(), n) == nil {
			n.iwarp.segment(ip.NetworkFlow(), &n.tcp, n.truncated)
		}
	}
}

// stripLinkHeader returns the IP packet in the frame, if there is one.
func (n *narrator) stripLinkHeader() []byte {
	b, linkType := n.frame.data, n.frame.linkType
	header, known := linkHeaders[linkType]
	if !known && !n.unknownLinks[linkType] {
		n.unknownLinks[linkType] = true
		n.emit(Event{Trouble: Incomplete, Note: fmt.Sprintf("link type %d is not Ethernet, InfiniBand, Linux cooked or raw IP, so its packets are left out", linkType)})
	}
	if !known || len(b) < header.length {
		return nil
	}
	if header.etherType == noEtherType {
		return b[header.length:]
	}
	kind, b := b[header.etherType:], b[header.length:]
	for ; len(b) >= vlanTagLen; kind, b = b[2:], b[vlanTagLen:] {
		switch layers.EthernetType(binary.BigEndian.Uint16(kind)) {
		case layers.EthernetTypeIPv4, layers.EthernetTypeIPv6:
			return b
		case layers.EthernetTypeDot1Q, layers.EthernetTypeQinQ, etherTypeQinQ:
		default:
			return nil
		}
	}
	return nil
}

// decodeIP returns no protocol for a fragment, or for what is not IP.
func (n *narrator) decodeIP(b []byte) (gopacket.NetworkLayer, layers.IPProtocol) {
	if len(b) <= ipv6NextHeader {
		return nil, 0
	}
	switch version := b[0] >> 4; {
	case version == 4 && n.ip4.DecodeFromBytes(b, n) == nil && n.ip4.NextLayerType() != gopacket.LayerTypeFragment:
		return &n.ip4, n.ip4.Protocol
	case version == 6 && layers.IPProtocol(b[ipv6NextHeader]) != layers.IPProtocolIPv6HopByHop && n.ip6.DecodeFromBytes(b, n) == nil:
		return &n.ip6, n.ip6.NextHeader
	}
	return nil, 0
}

// remember stores an entry in a table of at most limit entries, at the cost of any other.
func remember[K comparable, V any](table map[K]V, limit int, key K, value V) {
	if _, present := table[key]; !present && len(table) >= limit {
		for other := range table {
			delete(table, other)
			break
		}
	}
	table[key] = value
}
