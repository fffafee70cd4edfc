// Package verbs is the vocabulary that every layer of gsiwd shares: work
// requests, completions, attributes, events and the memory they refer to.
//
// Where libibverbs has an enumeration, the values here are the same.
package verbs

import (
	"fmt"
	"net/netip"
)

// QPN is a 24-bit queue pair number.
type QPN uint32

// Queue pair numbers with a fixed meaning.
const (
	GSIQPN       QPN = 1        // carries connection management
	MulticastQPN QPN = 0xffffff // the destination of every multicast packet
)

// PSN is a 24-bit packet sequence number. It wraps, so order PSNs with Sub.
type PSN uint32

const psnMask = 1<<24 - 1

// Add returns the PSN n packets after p.
func (p PSN) Add(n int) PSN { return (p + PSN(n)) & psnMask }

// Sub returns how many packets p is after q, or a negative count if it is before.
func (p PSN) Sub(q PSN) int { return int(int32((p-q)<<8) >> 8) }

// Key names a memory region or window: an L_Key, R_Key or STag. Its low byte
// is a tag that changes when the index above it is used again.
type Key uint32

// Index returns the part of the key that the device chose.
func (k Key) Index() uint32 { return uint32(k >> 8) }

// Twin returns the other key of a region that has TwoKeys.
func (k Key) Twin() Key { return k ^ 0x80 }

func (k Key) String() string { return fmt.Sprintf("%#x", uint32(k)) }

// QKey is the password of a UD queue pair.
type QKey uint32

// GID is a port's global address. On RoCEv2 it is an IPv6 or IPv4-mapped address.
type GID [16]byte

// GIDOf returns the GID of an IP address.
func GIDOf(a netip.Addr) GID { return a.As16() }

// Addr returns the IP address that g stands for.
func (g GID) Addr() netip.Addr { return netip.AddrFrom16(g).Unmap() }

func (g GID) String() string { return g.Addr().String() }

// LID is a port's or a multicast group's address within an InfiniBand subnet. None has 0.
type LID uint16

// MTU is a path MTU in its encoded form.
type MTU uint8

// The path MTUs.
const (
	MTU256 MTU = 1 + iota
	MTU512
	MTU1024
	MTU2048
	MTU4096
)

// Bytes returns the most payload that one packet carries.
func (m MTU) Bytes() int { return 128 << m }

// Transport is the protocol that a device speaks.
type Transport uint8

// The transports.
const (
	RoCE Transport = iota
	IWARP
	InfiniBand
)

func (t Transport) String() string { return name(t, []string{"roce", "iwarp", "ib"}) }

// Access is a set of rights to a region, window or queue pair.
type Access uint32

// The access flags.
const (
	LocalWrite Access = 1 << iota
	RemoteWrite
	RemoteRead
	RemoteAtomic
	WindowBind
	ZeroBased
	OnDemand
	HugeTLB
	FlushGlobal
	FlushPersistent

	LocalKey Access = 1 << 30 // of a window that serves in an SGE too, and that any QP can invalidate; libibverbs has none
	TwoKeys  Access = 1 << 31 // a region's R_Key is the Twin of its L_Key; libibverbs has none
)

func name[T ~uint8](v T, names []string) string {
	if int(v) < len(names) && names[v] != "" {
		return names[v]
	}
	return fmt.Sprint(uint8(v))
}
