package nic

import (
	"net/netip"
	"slices"
	"syscall"

	"gsiw/internal/network"
	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// defaultHopLimit is that of Linux's routes.
const defaultHopLimit = 64

const flowLabelMask = 1<<20 - 1

// MainAddr returns the port's best address in a family, or zero.
func (p *Port) MainAddr(v4 bool) (addr netip.Addr) {
	if i := p.mainIndex(v4); i >= 0 {
		addr = p.link.Addrs[i]
	}
	return addr
}

// mainIndex returns the index of the port's best address in a family, or -1.
func (p *Port) mainIndex(v4 bool) int {
	addrs := p.link.Addrs
	if i := slices.Index(addrs, network.Plain(p.net.Listen)); p.net.Listen.IsValid() && i >= 0 && addrs[i].Is4() == v4 {
		return i
	}
	inFamily := func(a netip.Addr) bool { return a.IsValid() && a.Is4() == v4 }
	if i := slices.IndexFunc(addrs, func(a netip.Addr) bool { return inFamily(a) && !a.IsLinkLocalUnicast() }); i >= 0 {
		return i
	}
	return slices.IndexFunc(addrs, inFamily)
}

// resolve is route for a QP or address handle. As Linux's ib_resolve_unicast_gid_dmac
// does, it replaces the hop limit with that of the IP route.
func (d *Device) resolve(a *verbs.AHAttr) (*Port, qp.Path, error) {
	p, path, err := d.route(a)
	if dst := a.DGID.Addr(); err == nil && p.LID() == 0 && !dst.IsMulticast() && (!path.Route.V1 || !dst.IsLinkLocalUnicast()) {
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
	if p.LID() != 0 {
		path, err := p.routeByLID(a)
		return p, path, err
	}
	if d.cfg.Model.Unspecified { // only the destination counts
		*a = verbs.AHAttr{Port: a.Port, DGID: a.DGID, Global: true}
	}
	if !a.Global {
		return nil, qp.Path{}, invalid("an address on RoCE needs is_global and a GID, as it has no LIDs")
	}
	src, err := p.GID(int(a.SGIDIndex))
	if err != nil {
		return nil, qp.Path{}, err
	}
	path := qp.Path{MTU: p.link.MTU, Route: rocev2.Route{
		Src: src, Dst: a.DGID, FlowLabel: a.FlowLabel & flowLabelMask, TrafficClass: a.TrafficClass, HopLimit: a.HopLimit,
		V1: p.IsV1(int(a.SGIDIndex)),
	}}
	if a.HopLimit == 0 {
		path.Route.HopLimit = defaultHopLimit
	}
	path.Remote, err = p.net.Reach(src.Addr(), a.DGID.Addr())
	if path.Remote && path.Route.V1 {
		err = verbs.Errorf(syscall.ENETUNREACH, "GID index %d is of RoCE v1, which is not IP and reaches only this daemon's devices; its RoCE v2 twin is index %d",
			a.SGIDIndex, a.SGIDIndex+1)
	}
	return p, path, err
}
