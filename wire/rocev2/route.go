package rocev2

import (
	"strconv"

	"gsiw/verbs"
)

// Route is what the IP and UDP headers say about a packet. It is an IPv4
// route if Dst is an IPv4-mapped address.
type Route struct {
	Src, Dst     verbs.GID
	FlowLabel    uint32
	SrcPort      uint16
	TrafficClass uint8 // the TOS byte of IPv4
	HopLimit     uint8 // the TTL of IPv4
	// V1 marks a packet of RoCE v1, which has a GRH in place of IP and UDP. Only
	// [Packet.PutGRH] heeds it.
	V1 bool
	// LRH is zero except on InfiniBand, which has the same transport headers.
	LRH LRH
}

// LRH is what InfiniBand's local route header says about a packet.
type LRH struct {
	SLID, DLID verbs.LID
	SL         uint8
	Global     bool // a GRH follows it, with the route's GIDs
}

// HasGRH reports whether the route's GIDs are on the wire.
func (r *Route) HasGRH() bool { return r.LRH.SLID == 0 || r.LRH.Global }

// From names the sender: by its LID on InfiniBand, and else by its address.
func (r *Route) From() string { return r.name(r.LRH.SLID, r.Src) }

// To names the receiver as From does the sender.
func (r *Route) To() string { return r.name(r.LRH.DLID, r.Dst) }

func (r *Route) name(lid verbs.LID, gid verbs.GID) string {
	if r.LRH == (LRH{}) {
		return gid.String()
	}
	return "LID " + strconv.Itoa(int(lid))
}

const (
	ipv4Len = 20
	ipv6Len = 40
	udpLen  = 8

	ipv4IDOffset       = 4
	ipv4ChecksumOffset = 10
	ipv4InGID          = 12 // where an IPv4-mapped GID has the address

	dontFragment  = 0x4000
	protocolUDP   = 17
	protocolIBA   = 0x1b // the next header of a GRH
	flowLabelMask = 1<<20 - 1
)

// SourcePort returns the UDP source port that Linux gives a connection, which
// spreads flows over the paths of a network. It is the same in both directions.
func SourcePort(flowLabel uint32, local, remote verbs.QPN) uint16 {
	if flowLabel == 0 {
		v := uint64(local) * uint64(remote)
		v ^= v >> 20
		v ^= v >> 40
		flowLabel = uint32(v)
	}
	flowLabel &= flowLabelMask
	return 0xc000 | uint16(flowLabel&0x3fff^flowLabel>>14)
}

func (r *Route) isIPv4() bool {
	return [ipv4InGID]byte(r.Dst[:]) == [ipv4InGID]byte{10: 0xff, 11: 0xff}
}

// AppendHeaders appends the IP and UDP headers for a UDP payload of n bytes.
// The UDP checksum is zero, as a NIC sends it (A17.3.2.4).
func (r *Route) AppendHeaders(dst []byte, n int, ipID uint16) []byte {
	if r.isIPv4() {
		dst = r.appendIPv4(dst, n, ipID)
		putIPv4Checksum(dst[len(dst)-ipv4Len:])
	} else {
		dst = r.appendIPv6(dst, n)
	}
	return r.appendUDP(dst, n, 0)
}

// appendIPv4 leaves the checksum all ones, which is how the ICRC sees it.
func (r *Route) appendIPv4(b []byte, n int, id uint16) []byte {
	b = append(b, 4<<4|ipv4Len/4, r.TrafficClass)
	b = be.AppendUint16(b, uint16(ipv4Len+udpLen+n))
	b = be.AppendUint16(b, id)
	b = be.AppendUint16(b, dontFragment)
	b = append(b, r.HopLimit, protocolUDP, 0xff, 0xff)
	b = append(b, r.Src[ipv4InGID:]...)
	return append(b, r.Dst[ipv4InGID:]...)
}

func putIPv4Checksum(h []byte) {
	be.PutUint16(h[ipv4ChecksumOffset:], 0)
	var sum uint32
	for i := 0; i < ipv4Len; i += 2 {
		sum += uint32(be.Uint16(h[i:]))
	}
	sum = sum&0xffff + sum>>16
	be.PutUint16(h[ipv4ChecksumOffset:], ^uint16(sum+sum>>16))
}

func (r *Route) appendIPv6(b []byte, n int) []byte { return r.appendGRH(b, udpLen+n, protocolUDP) }

func (r *Route) appendGRH(b []byte, n int, next uint8) []byte {
	b = be.AppendUint32(b, 6<<28|uint32(r.TrafficClass)<<20|r.FlowLabel&flowLabelMask)
	b = be.AppendUint16(b, uint16(n))
	b = append(b, next, r.HopLimit)
	b = append(b, r.Src[:]...)
	return append(b, r.Dst[:]...)
}

func (r *Route) appendUDP(b []byte, n int, checksum uint16) []byte {
	b = be.AppendUint16(b, r.SrcPort)
	b = be.AppendUint16(b, Port)
	b = be.AppendUint16(b, uint16(udpLen+n))
	return be.AppendUint16(b, checksum)
}
