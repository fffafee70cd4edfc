package ucma

import (
	"encoding/binary"
	"net/netip"
	"strconv"

	"golang.org/x/sys/unix"

	"gsiw/internal/mad"
	"gsiw/verbs"
)

// The socket addresses, whose ports and service IDs are big-endian.
type (
	inet4 struct {
		Family uint16
		Port   [2]byte
		Addr   [4]byte
		_      [8]byte
	}
	inet6 struct {
		Family   uint16
		Port     [2]byte
		FlowInfo uint32
		Addr     [16]byte
		Scope    uint32
	}
	nativeIB struct {
		Family, PKey           uint16
		FlowInfo               uint32
		GID                    verbs.GID
		ServiceID, ServiceMask [8]byte
		Scope                  uint64
	}
)

func family(sockaddr []byte) uint16 { return binary.NativeEndian.Uint16(sockaddr) }

// checkSize refuses a size that is not that of the address's family.
func checkSize(sockaddr []byte, size uint16) error {
	var want int
	switch family(sockaddr) {
	case unix.AF_INET:
		want = unix.SizeofSockaddrInet4
	case unix.AF_INET6:
		want = unix.SizeofSockaddrInet6
	case unix.AF_IB:
		want = binary.Size(nativeIB{})
	}
	if want == 0 || int(size) != want {
		return verbs.Errorf(unix.EINVAL, "an address of family %d cannot have %d bytes", family(sockaddr), size)
	}
	return nil
}

// parseAddr decodes an IP socket address. An IPv6 scope becomes the zone.
func parseAddr(sockaddr []byte) (netip.AddrPort, error) {
	switch family(sockaddr) {
	case unix.AF_INET:
		sa := decode[inet4](sockaddr)
		return netip.AddrPortFrom(netip.AddrFrom4(sa.Addr), binary.BigEndian.Uint16(sa.Port[:])), nil
	case unix.AF_INET6:
		sa := decode[inet6](sockaddr)
		addr := netip.AddrFrom16(sa.Addr)
		if addr.IsLinkLocalUnicast() && !addr.Is4In6() {
			if sa.Scope == 0 {
				return netip.AddrPort{}, verbs.Errorf(unix.EINVAL, "the link-local address %v needs a scope", addr)
			}
			addr = addr.WithZone(strconv.FormatUint(uint64(sa.Scope), 10))
		}
		return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(sa.Port[:])), nil
	case unix.AF_IB:
		return netip.AddrPort{}, verbs.Errorf(unix.EAFNOSUPPORT, "an id needs its device's IP address, not AF_IB")
	}
	return netip.AddrPort{}, verbs.Errorf(unix.EINVAL, "address family %d is neither IPv4 nor IPv6", family(sockaddr))
}

// putAddr is the inverse of parseAddr. It returns the size of the address, or 0 if there is none.
func putAddr(sockaddr []byte, a netip.AddrPort) uint16 {
	var port [2]byte
	binary.BigEndian.PutUint16(port[:], a.Port())
	switch addr := a.Addr(); {
	case addr.Is4():
		return uint16(copy(sockaddr, encode(inet4{Family: unix.AF_INET, Port: port, Addr: addr.As4()})))
	case addr.Is6():
		scope, _ := strconv.ParseUint(addr.Zone(), 10, 32) // no zone is scope 0
		return uint16(copy(sockaddr, encode(inet6{Family: unix.AF_INET6, Port: port, Addr: addr.As16(), Scope: uint32(scope)})))
	}
	return 0
}

func putGID(sockaddr []byte, gid verbs.GID, pkey uint16, service mad.ServiceID) uint16 {
	sa := nativeIB{Family: unix.AF_IB, PKey: pkey, GID: gid, ServiceID: be64(uint64(service))}
	return uint16(copy(sockaddr, encode(sa)))
}

func beLID(lid verbs.LID) [2]byte { return [2]byte{byte(lid >> 8), byte(lid)} }

func be32(v uint32) (b [4]byte) {
	binary.BigEndian.PutUint32(b[:], v)
	return b
}

func be64(v uint64) (b [8]byte) {
	binary.BigEndian.PutUint64(b[:], v)
	return b
}

// decode reads one of this package's structures. What b lacks reads as zeros.
func decode[T any](b []byte) (v T) {
	whole := make([]byte, binary.Size(v))
	copy(whole, b)
	_, _ = binary.Decode(whole, binary.NativeEndian, &v) // whole is long enough
	return v
}

func encode[T any](v T) []byte {
	b, _ := binary.Append(nil, binary.NativeEndian, v) // T has a fixed size
	return b
}
