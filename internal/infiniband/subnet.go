// Package infiniband has what InfiniBand adds to the transport that it shares
// with RoCE: the addresses of a subnet, partitions, and the link's framing.
// Clauses are those of the InfiniBand Architecture Specification, volume 1.
//
// It keeps no state. The switch of package network is the subnet, and its manager.
package infiniband

import (
	"encoding/binary"
	"hash/crc32"
	"net/netip"

	"gsiw/verbs"
)

var be = binary.BigEndian

// The LIDs of a subnet (4.1.3).
const (
	ManagerLID    verbs.LID = 1 // the switch's own, where the subnet manager runs
	FirstPortLID  verbs.LID = 2
	FirstGroupLID verbs.LID = 0xc000
	PermissiveLID verbs.LID = 0xffff
)

// What OpenSM gives a subnet unless it is told otherwise.
const (
	SubnetPrefix uint64 = 0xfe80 << 48
	// Timeout is the log of a packet's lifetime, in units of 4.096 µs.
	Timeout = 18
)

// The lengths of a port's tables, as on ConnectX.
const (
	GIDTableLen  = 8
	PKeyTableLen = 128
)

// IsGroup reports whether a LID is a multicast group's.
func IsGroup(lid verbs.LID) bool { return lid >= FirstGroupLID && lid != PermissiveLID }

// GID returns the GID that the subnet gives a GUID.
func GID(guid uint64) (gid verbs.GID) {
	be.PutUint64(gid[:], SubnetPrefix)
	be.PutUint64(gid[8:], guid)
	return gid
}

// GUID is the converse of GID.
func GUID(gid verbs.GID) uint64 { return be.Uint64(gid[8:]) }

// GroupLID returns the LID of a multicast group. Groups may share one, since a
// port tells them apart by GID.
func GroupLID(group verbs.GID) verbs.LID {
	return FirstGroupLID + verbs.LID(crc32.ChecksumIEEE(group[:])%uint32(PermissiveLID-FirstGroupLID))
}

// A multicast GID starts with this, and then has a signature that says who made it.
const (
	linkLocalGroup = 0xff12
	signatureIPv4  = 0x4000 // and a Joiner
	signatureIPv6  = 0x6000
	signatureSA    = 0xa01b // 15.2.5.17.2
)

// A Joiner has groups of its own for IP addresses.
type Joiner uint16

// The joiners.
const (
	ByIPoIB Joiner = 0x1b
	ByCM    Joiner = 0x01
)

// IPGroup returns the group of an IP address in the default partition (RFC 4391,
// section 4). An address that NewGroup made stands for itself.
func IPGroup(addr netip.Addr, by Joiner) (group verbs.GID) {
	ip := addr.As16()
	if addr.Is6() && addr.IsMulticast() && be.Uint16(ip[2:]) == signatureSA {
		return ip
	}
	be.PutUint16(group[0:], linkLocalGroup)
	be.PutUint16(group[4:], uint16(DefaultPKey))
	if addr.Is4() {
		const groupBits = 1<<28 - 1
		be.PutUint16(group[2:], signatureIPv4|uint16(by))
		be.PutUint32(group[12:], be.Uint32(ip[12:])&groupBits)
	} else {
		be.PutUint16(group[2:], signatureIPv6|uint16(by))
		copy(group[6:], ip[6:])
	}
	return group
}

// NewGroup returns the GID that the subnet manager gives a group that was asked for without one.
func NewGroup(serial uint32) (group verbs.GID) {
	be.PutUint16(group[0:], linkLocalGroup)
	be.PutUint16(group[2:], signatureSA)
	be.PutUint64(group[4:], SubnetPrefix)
	be.PutUint32(group[12:], serial)
	return group
}

// PKey names a partition in its low 15 bits. The top bit marks a full member.
type PKey uint16

const (
	// DefaultPKey is a full member's of the partition that every port starts in.
	DefaultPKey PKey = 0xffff
	fullMember  PKey = 0x8000
)

// Valid reports whether k names a partition at all.
func (k PKey) Valid() bool { return k&^fullMember != 0 }

// Admits reports whether the holder of k takes a packet that carries other.
// Limited members can talk only to full ones (10.9.3).
func (k PKey) Admits(other PKey) bool {
	return k.Valid() && k|fullMember == other|fullMember && (k|other)&fullMember != 0
}
