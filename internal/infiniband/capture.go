package infiniband

import (
	"encoding/binary"
	"time"

	"gsiw/wire/rocev2"
)

// The link types of captures. Wireshark reads only the first, in which each
// packet is a record of Endace's format. NVIDIA's ibdump writes that too.
const (
	LinkTypeERF = 197
	LinkTypeRaw = 247
)

// erfHeader starts a record.
type erfHeader struct {
	Time                     [8]byte // seconds, with 32 bits of fraction; unlike the rest, little-endian
	Type, Flags              uint8
	Length, Lost, WireLength uint16
}

const (
	erfHeaderLen    = 16
	erfExtensionLen = 8
	erfInfiniBand   = 21
	erfMore         = 0x80 // of the type, and of an extension's first byte: an extension follows
	erfAnyLength    = 0x04
)

// AppendRecord appends a packet as a capture of LinkTypeERF has it.
func AppendRecord(b []byte, t time.Time, p *rocev2.Packet) []byte {
	start := len(b)
	b = Append(append(b, make([]byte, erfHeaderLen)...), p)
	h := erfHeader{Type: erfInfiniBand, Flags: erfAnyLength, Length: uint16(len(b) - start), WireLength: uint16(len(b) - start - erfHeaderLen)}
	binary.LittleEndian.PutUint64(h.Time[:], uint64(t.Unix())<<32|uint64(t.Nanosecond())<<32/uint64(time.Second))
	_, _ = binary.Encode(b[start:], be, &h) // there is room
	return b
}

// Captured returns what follows a record's own headers, and whether that is an InfiniBand packet.
func Captured(linkType uint16, record []byte) ([]byte, bool) {
	if linkType != LinkTypeERF {
		return record, linkType == LinkTypeRaw
	}
	var h erfHeader
	if _, err := binary.Decode(record, be, &h); err != nil || h.Type&^erfMore != erfInfiniBand {
		return nil, false
	}
	b := record[erfHeaderLen:]
	for kind := h.Type; kind&erfMore != 0 && len(b) >= erfExtensionLen; {
		kind, b = b[0], b[erfExtensionLen:]
	}
	return b, true
}
