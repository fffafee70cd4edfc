package mad

import (
	"fmt"
	"net/netip"
)

// PortSpace is a set of 65,536 ports, as in enum rdma_port_space.
type PortSpace uint16

// The port spaces.
const (
	SpaceIPoIB PortSpace = 0x0002
	SpaceTCP   PortSpace = 0x0106
	SpaceUDP   PortSpace = 0x0111
	SpaceIB    PortSpace = 0x013f
)

func (s PortSpace) String() string {
	switch s {
	case SpaceIPoIB:
		return "IPoIB"
	case SpaceTCP:
		return "TCP"
	case SpaceUDP:
		return "UDP"
	case SpaceIB:
		return "IB"
	}
	return fmt.Sprintf("%#x", uint16(s))
}

// ServiceID names what a REQ or a SIDRReq wants to reach.
type ServiceID uint64

// IPService returns the service ID of a port (A11.3).
func IPService(s PortSpace, port uint16) ServiceID { return ServiceID(s)<<16 | ServiceID(port) }

// Port is the inverse of IPService.
func (id ServiceID) Port() (s PortSpace, port uint16, ok bool) {
	return PortSpace(id >> 16), uint16(id), id>>32 == 0
}

func (id ServiceID) String() string {
	if space, port, ok := id.Port(); ok {
		return fmt.Sprintf("%v port %d", space, port)
	}
	return fmt.Sprintf("service %#x", uint64(id))
}

// IPHeaderSize is how much of a request's private data an IPHeader takes.
const IPHeaderSize = 36

// IPHeader opens the private data of a request for an IP service (A11.4).
type IPHeader struct {
	Src netip.AddrPort
	Dst netip.Addr
}

type rawIPHeader struct {
	version, ipVersion uint8
	port               uint16
	src, dst           [16]byte // an IPv4 address is the last four
}

func (h *rawIPHeader) layout(c *cursor) {
	field(c, &h.version, 8)
	field(c, &h.ipVersion, 4)
	c.skip(4)
	field(c, &h.port, 16)
	c.bytes(h.src[:])
	c.bytes(h.dst[:])
}

// Bytes returns h as it is on the wire.
func (h IPHeader) Bytes() []byte {
	raw := rawIPHeader{ipVersion: 6, port: h.Src.Port(), src: h.Src.Addr().As16(), dst: h.Dst.As16()}
	if h.Dst.Is4() {
		raw.ipVersion = 4
		clear(raw.src[:12])
		clear(raw.dst[:12])
	}
	c := &cursor{buf: make([]byte, IPHeaderSize), encode: true}
	raw.layout(c)
	return c.buf
}

// ParseIPHeader splits private data into the header and the program's share.
func ParseIPHeader(private []byte) (IPHeader, []byte, error) {
	if len(private) < IPHeaderSize {
		return IPHeader{}, nil, fmt.Errorf("%d bytes are too few for an IP CM header", len(private))
	}
	var raw rawIPHeader
	raw.layout(&cursor{buf: private})
	if raw.version != 0 || raw.ipVersion != 4 && raw.ipVersion != 6 {
		return IPHeader{}, nil, fmt.Errorf("IP CM version %#x for IP version %d is unknown", raw.version, raw.ipVersion)
	}
	addr := func(b [16]byte) netip.Addr {
		if raw.ipVersion == 4 {
			return netip.AddrFrom4([4]byte(b[12:]))
		}
		return netip.AddrFrom16(b)
	}
	return IPHeader{Src: netip.AddrPortFrom(addr(raw.src), raw.port), Dst: addr(raw.dst)}, private[IPHeaderSize:], nil
}
