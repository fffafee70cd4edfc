package nic

import (
	"net/netip"
	"slices"
	"syscall"

	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// defaultHopLimit is that of Linux's routes.
const defaultHopLimit = 64

// Endpoint is one address of a port.
type Endpoint struct {
	Port  *Port
	Index int // in Link.Addrs
}

// Addr returns the endpoint's address.
func (e Endpoint) Addr() netip.Addr { return e.Port.link.Addrs[e.Index] }

func (f *Fabric) indexPorts() {
	clear(f.ports)
	for _, d := range f.devices {
		for _, p := range d.ports {
			for _, a := range p.link.Addrs {
				if a.IsValid() {
					f.ports[verbs.GIDOf(a)] = append(f.ports[verbs.GIDOf(a)], p)
				}
			}
		}
	}
}

// neighbour returns the port of this fabric that p reaches at gid, or nil. Where
// several have the address, p's own comes first.
func (p *Port) neighbour(gid verbs.GID) *Port {
	var found *Port
	for _, other := range p.dev.fabric.ports[gid] {
		if other == p {
			return p
		}
		if found == nil && other.dev.cfg.Model.Transport == p.dev.cfg.Model.Transport {
			found = other
		}
	}
	return found
}

// mainIndex returns the index of the port's best address in a family, or -1.
func (p *Port) mainIndex(v4 bool) int {
	addrs := p.link.Addrs
	if i := slices.Index(addrs, plain(p.listen)); p.listen.IsValid() && i >= 0 && addrs[i].Is4() == v4 {
		return i
	}
	inFamily := func(a netip.Addr) bool { return a.IsValid() && a.Is4() == v4 }
	if i := slices.IndexFunc(addrs, func(a netip.Addr) bool { return inFamily(a) && !a.IsLinkLocalUnicast() }); i >= 0 {
		return i
	}
	return slices.IndexFunc(addrs, inFamily)
}

// Owner returns the endpoint of a registered device that has exactly addr.
func (f *Fabric) Owner(addr netip.Addr) (Endpoint, bool) {
	addr = plain(addr)
	for _, p := range f.ports[verbs.GIDOf(addr)] {
		if p.dev.Up() {
			return Endpoint{p, slices.Index(p.link.Addrs, addr)}, true
		}
	}
	return Endpoint{}, false
}

// Select returns the endpoint that a local address stands for: the one that has
// it, or else the first device's. It fails for any other address, and while
// that device is down.
func (f *Fabric) Select(addr netip.Addr) (Endpoint, bool) {
	addr = plain(addr)
	if len(f.ports[verbs.GIDOf(addr)]) > 0 {
		return f.Owner(addr)
	}
	if len(f.devices) == 0 || !f.devices[0].Up() || !f.IsLocal(addr) {
		return Endpoint{}, false
	}
	p := f.devices[0].ports[0]
	i := p.mainIndex(addr.Is4())
	if i < 0 {
		i = p.mainIndex(!addr.Is4())
	}
	return Endpoint{p, i}, i >= 0
}

// IsLocal reports whether addr is one of the machine's.
func (f *Fabric) IsLocal(addr netip.Addr) bool {
	return addr.IsLoopback() || addr.IsUnspecified() || f.opts.IsLocal != nil && f.opts.IsLocal(addr)
}

// Destination returns the endpoint of this fabric that p reaches at addr. It
// fails for an address that is elsewhere. For a port that listens, the machine's
// other addresses are elsewhere too, as other daemons may have them.
func (p *Port) Destination(addr netip.Addr) (Endpoint, bool) {
	addr = plain(addr)
	if other := p.neighbour(verbs.GIDOf(addr)); other != nil {
		return Endpoint{other, slices.Index(other.link.Addrs, addr)}, true
	}
	if p.listen.IsValid() && !isLocalhost(addr) {
		return Endpoint{}, false
	}
	e, ok := p.dev.fabric.Select(addr)
	return e, ok && e.Port.dev.cfg.Model.Transport == p.dev.cfg.Model.Transport
}

func isLocalhost(a netip.Addr) bool {
	return a.IsUnspecified() || a == netip.IPv6Loopback() || a == netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

// Source returns the endpoint from which to reach dst, when the program has
// chosen none. It fails if dst is elsewhere and no device is on the network.
func (f *Fabric) Source(dst netip.Addr) (Endpoint, bool) {
	dst = plain(dst)
	if len(f.ports[verbs.GIDOf(dst)]) == 0 && !isLocalhost(dst) {
		for _, d := range f.devices {
			for _, p := range d.ports {
				if i := p.mainIndex(dst.Is4()); d.Up() && i >= 0 && p.link.Addrs[i] == plain(p.listen) {
					return Endpoint{p, i}, true
				}
			}
		}
	}
	return f.Select(dst)
}

// resolve is route for an address vector that a program gives to the kernel, which
// replaces its hop limit by that of the IP route (ib_resolve_unicast_gid_dmac).
func (d *Device) resolve(a *verbs.AHAttr) (*Port, qp.Path, error) {
	p, path, err := d.route(a)
	if dst := a.DGID.Addr(); err == nil && !dst.IsMulticast() && (!path.Route.V1 || !dst.IsLinkLocalUnicast()) {
		a.HopLimit, path.Route.HopLimit = defaultHopLimit, defaultHopLimit
	}
	return p, path, err
}

// route checks an address vector, and finds the way to its destination.
func (d *Device) route(a *verbs.AHAttr) (*Port, qp.Path, error) {
	p, err := d.Port(a.Port)
	if err != nil {
		return nil, qp.Path{}, err
	}
	if !a.Global {
		return nil, qp.Path{}, invalid("an address on RoCE needs is_global and a GID, as it has no LIDs")
	}
	src, err := p.GID(int(a.SGIDIndex))
	if err != nil {
		return nil, qp.Path{}, err
	}
	const flowLabelMask = 1<<20 - 1
	path := qp.Path{MTU: p.link.MTU, Route: rocev2.Route{
		Src: src, Dst: a.DGID, FlowLabel: a.FlowLabel & flowLabelMask, TrafficClass: a.TrafficClass, HopLimit: a.HopLimit,
		V1: p.IsV1(int(a.SGIDIndex)),
	}}
	if a.HopLimit == 0 {
		path.Route.HopLimit = defaultHopLimit
	}
	path.Remote, err = p.reach(src.Addr(), a.DGID.Addr())
	if path.Remote && path.Route.V1 {
		err = verbs.Errorf(syscall.ENETUNREACH, "GID index %d is of RoCE v1, which is not IP and reaches only this daemon's devices; its RoCE v2 twin is index %d",
			a.SGIDIndex, a.SGIDIndex+1)
	}
	return p, path, err
}

// reach reports whether the way from src to dst is over the network.
func (p *Port) reach(src, dst netip.Addr) (remote bool, err error) {
	switch {
	case dst.IsUnspecified():
		return false, invalid("the destination GID is zero")
	case dst.IsMulticast():
		return false, nil
	case src.Is4() != dst.Is4():
		return false, invalid("source GID %v and destination GID %v are of different IP versions", src, dst)
	case p.neighbour(verbs.GIDOf(dst)) != nil:
		return false, nil
	case p.socket == nil:
		return false, verbs.Errorf(syscall.ETIMEDOUT, "no device here has %v, and %s is private: give it listen= to reach others", dst, p.dev.cfg.Name)
	case src != plain(p.listen):
		return false, verbs.Errorf(syscall.ENETUNREACH, "%s is on the network at %v, so it cannot reach %v from GID %v", p.dev.cfg.Name, p.listen, dst, src)
	}
	return true, nil
}
