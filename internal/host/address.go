package host

import (
	"net/netip"
	"slices"

	"gsiw/internal/network"
	"gsiw/internal/nic"
	"gsiw/verbs"
)

// Endpoint is one address of a port.
type Endpoint struct {
	Port *nic.Port
	Addr netip.Addr
}

// owners returns the ports that have addr, whether or not their devices are registered.
func (h *Host) owners(addr netip.Addr) (ports []*nic.Port) {
	for _, d := range h.devices {
		for _, p := range d.Ports() {
			if slices.Contains(p.Link().Addrs, addr) {
				ports = append(ports, p)
			}
		}
	}
	return ports
}

// HasCM reports whether rdma_cm can use a device.
func HasCM(d *nic.Device) bool { return !d.Model().Unspecified }

// Select returns the endpoint that a local address stands for: the one that has
// it, or else the first device's. It fails for any other address, and while
// that device is down.
func (h *Host) Select(addr netip.Addr) (Endpoint, bool) {
	addr = network.Plain(addr)
	owners := slices.DeleteFunc(h.owners(addr), func(p *nic.Port) bool { return !HasCM(p.Device()) })
	first := slices.IndexFunc(h.devices, HasCM)
	if i := slices.IndexFunc(owners, func(p *nic.Port) bool { return p.Device().Up() }); i >= 0 {
		return Endpoint{owners[i], addr}, true
	}
	if len(owners) > 0 || first < 0 || !h.devices[first].Up() || !h.isLocal(addr) {
		return Endpoint{}, false
	}
	e := Endpoint{Port: h.devices[first].Ports()[0]}
	if e.Addr = e.Port.MainAddr(addr.Is4()); !e.Addr.IsValid() {
		e.Addr = e.Port.MainAddr(!addr.Is4())
	}
	return e, e.Addr.IsValid()
}

// Has reports whether the machine has addr, or a device has, even one that is down.
func (h *Host) Has(addr netip.Addr) bool { return len(h.owners(addr)) > 0 || h.isLocal(addr) }

func (h *Host) isLocal(addr netip.Addr) bool {
	if h.Switch.Has(addr) && len(h.owners(addr)) == 0 {
		return false // another node's, even if the two share a loopback interface
	}
	return addr.IsLoopback() || addr.IsUnspecified() || h.HasAddr != nil && h.HasAddr(addr)
}

// Source returns the endpoint from which to reach dst, when the program has
// chosen none. It fails if dst is elsewhere and no device leads there.
func (h *Host) Source(dst netip.Addr) (best Endpoint, ok bool) {
	dst = network.Plain(dst)
	if len(h.owners(dst)) == 0 && !isLocalhost(dst) {
		for _, d := range h.devices {
			for _, p := range d.Ports() {
				src := p.MainAddr(dst.Is4())
				if d.Up() && HasCM(d) && src.IsValid() && (src == network.Plain(p.Listen()) || p.Net().Neighbour(verbs.GIDOf(dst)) != nil) {
					if !ok || commonBits(src, dst) > commonBits(best.Addr, dst) {
						best, ok = Endpoint{p, src}, true
					}
				}
			}
		}
	}
	if ok {
		return best, true
	}
	return h.Select(dst)
}

// commonBits returns the length of the prefix that two addresses share. The
// longest is that of the port on the destination's subnet.
func commonBits(a, b netip.Addr) (n int) {
	for n < a.BitLen() && netip.PrefixFrom(a, n+1).Contains(b) {
		n++
	}
	return n
}

// Destination returns the port on the switch that from reaches at addr, and the
// address that it has there. The port is nil for an address that is elsewhere. For a
// port that listens, the machine's other addresses are elsewhere too, as other
// daemons may have them.
func (h *Host) Destination(from *nic.Port, addr netip.Addr) (*network.Port, netip.Addr) {
	addr = network.Plain(addr)
	if to := from.Net().Neighbour(verbs.GIDOf(addr)); to != nil || from.Listen().IsValid() && !isLocalhost(addr) {
		return to, addr
	}
	if e, ok := h.Select(addr); ok && e.Port.Net().Transport == from.Net().Transport {
		return e.Port.Net(), e.Addr
	}
	return nil, addr
}

func isLocalhost(a netip.Addr) bool {
	return a.IsUnspecified() || a == netip.IPv6Loopback() || a == netip.AddrFrom4([4]byte{127, 0, 0, 1})
}
