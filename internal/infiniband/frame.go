package infiniband

import (
	"encoding/binary"
	"errors"
	"hash/crc32"

	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

const (
	lrhLen = 8
	grhLen = 40

	// The LRH says what follows it (7.7.6).
	nextBTH, nextGRH = 2, 3
	nextMask         = 3
	wordsMask        = 1<<11 - 1
	flowLabelMask    = 1<<20 - 1
)

// Append appends a packet as it is on the link: LRH, any GRH, the transport's
// headers and payload, ICRC and VCRC. Every SL has virtual lane 0.
func Append(b []byte, p *rocev2.Packet) []byte {
	start, h := len(b), p.Route.LRH
	next, length := byte(nextBTH), lrhLen+p.Len()
	if h.Global {
		next, length = nextGRH, length+grhLen
	}
	b = be.AppendUint16(append(b, 0, h.SL<<4|next), uint16(h.DLID))
	b = be.AppendUint16(be.AppendUint16(b, uint16(length/4)), uint16(h.SLID))
	if h.Global {
		var grh [grhLen]byte
		p.PutGRH(&grh)
		b = append(b, grh[:]...)
	}
	b = p.Append(b, 0)
	b = b[:len(b)-rocev2.ICRCLen] // which is RoCE's
	b = binary.LittleEndian.AppendUint32(b, icrc(b[start:]))
	return binary.LittleEndian.AppendUint16(b, vcrc(b[start:]))
}

// Frame is a packet from the link.
type Frame struct {
	Route rocev2.Route // without a GRH it has no GIDs
	// Transport runs from the BTH through the ICRC, as rocev2.Packet.Decode takes it.
	Transport []byte
	Truncated bool // the capture ends before the ICRC does
	GoodICRC  bool
}

var (
	errShort = errors.New("the packet is shorter than its route headers")
	errRaw   = errors.New("the packet is raw, and has no InfiniBand transport")
)

// Parse reads a packet that starts at the LRH. The VCRC, which each hop makes anew, is not looked at.
func Parse(b []byte) (f Frame, err error) {
	if len(b) < lrhLen {
		return f, errShort
	}
	r, next := &f.Route, b[1]&nextMask
	r.LRH = rocev2.LRH{SL: b[1] >> 4, DLID: verbs.LID(be.Uint16(b[2:])), SLID: verbs.LID(be.Uint16(b[6:])), Global: next == nextGRH}
	length := 4 * int(be.Uint16(b[4:])&wordsMask)
	f.Truncated, b = len(b) < length, b[:min(len(b), max(length, lrhLen))]
	switch {
	case next < nextBTH:
		return f, errRaw
	case len(b) < routeLen(b):
		return f, errShort
	case r.LRH.Global:
		grh := b[lrhLen:]
		first := be.Uint32(grh)
		r.TrafficClass, r.FlowLabel, r.HopLimit = uint8(first>>20), first&flowLabelMask, grh[7]
		r.Src, r.Dst = verbs.GID(grh[8:]), verbs.GID(grh[24:])
	}
	f.Transport = b[routeLen(b):]
	if end := len(b) - rocev2.ICRCLen; !f.Truncated && len(f.Transport) >= rocev2.BTHLen+rocev2.ICRCLen {
		f.GoodICRC = icrc(b[:end]) == binary.LittleEndian.Uint32(b[end:])
	}
	return f, nil
}

// routeLen returns where a packet's BTH starts.
func routeLen(packet []byte) int {
	if packet[1]&nextMask == nextGRH {
		return lrhLen + grhLen
	}
	return lrhLen
}

// icrc hashes a packet with ones in each field that a switch or a router may change (7.8.1).
func icrc(packet []byte) uint32 {
	const (
		virtualLane = 0xf0 // of the LRH's first byte
		hopLimit    = lrhLen + 7
		congestion  = 4 // a byte of the BTH
	)
	bth := routeLen(packet)
	masked := append([]byte(nil), packet[:bth+rocev2.BTHLen]...)
	masked[0] |= virtualLane
	masked[bth+congestion] = 0xff
	if bth > lrhLen {
		be.PutUint64(masked, 1<<64-1)
		be.PutUint32(masked[lrhLen:], be.Uint32(masked[lrhLen:])|(1<<28-1)) // all but the version
		masked[hopLimit] = 0xff
	}
	return crc32.Update(crc32.ChecksumIEEE(masked), crc32.IEEETable, packet[len(masked):])
}

// vcrcTable is of the polynomial 0x100b, with its bits reversed (7.8.2). The
// table of a narrower CRC is made in the same way as one of 32 bits.
var vcrcTable = crc32.MakeTable(0xd008)

func vcrc(packet []byte) uint16 {
	crc := uint16(0xffff)
	for _, b := range packet {
		crc = uint16(vcrcTable[byte(crc)^b]) ^ crc>>8
	}
	return ^crc
}
