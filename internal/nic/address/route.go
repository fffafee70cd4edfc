package address

import (
	"net/netip"
	"slices"
	"syscall"

	"gsiw/internal/network"
	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// DefaultHopLimit is that of Linux's routes.
const DefaultHopLimit = 64

const flowLabelMask = 1<<20 - 1

// MainAddr returns the port's best address in a family, or zero.
func (p *Table) MainAddr(v4 bool) (addr netip.Addr) {
	if i := p.mainIndex(v4); i >= 0 {
		addr = p.link.Addrs[i]
	}
	return addr
}

// mainIndex returns the index of the port's best address in a family, or -1.
func (p *Table) mainIndex(v4 bool) int {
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

// Resolve is Route for a QP or address handle. As Linux's ib_resolve_unicast_gid_dmac
// does, it replaces the hop limit with that of the IP route.
func (p *Table) Resolve(a *verbs.AHAttr) (qp.Path, error) {
	path, err := p.Route(a)
	if dst := a.DGID.Addr(); err == nil && p.LID() == 0 && !dst.IsMulticast() && (!path.Route.V1 || !dst.IsLinkLocalUnicast()) {
		a.HopLimit, path.Route.HopLimit = DefaultHopLimit, DefaultHopLimit
	}
	return path, err
}

// Route checks an address vector, and finds the way to its destination.
func (p *Table) Route(a *verbs.AHAttr) (qp.Path, error) {
	if p.LID() != 0 {
		return p.routeByLID(a)
	}
	if p.lone { // only the destination counts
		*a = verbs.AHAttr{Port: a.Port, DGID: a.DGID, Global: true}
	}
	if !a.Global {
		return qp.Path{}, invalid("an address on RoCE needs is_global and a GID, as it has no LIDs")
	}
	src, err := p.GID(int(a.SGIDIndex))
	if err != nil {
		return qp.Path{}, err
	}
	path := qp.Path{MTU: p.link.MTU, Route: rocev2.Route{
		Src: src, Dst: a.DGID, FlowLabel: a.FlowLabel & flowLabelMask, TrafficClass: a.TrafficClass, HopLimit: a.HopLimit,
		V1: p.IsV1(int(a.SGIDIndex)),
	}}
	if a.HopLimit == 0 {
		path.Route.HopLimit = DefaultHopLimit
	}
	path.Remote, err = p.net.Reach(src.Addr(), a.DGID.Addr())
	if path.Remote && path.Route.V1 {
		err = verbs.Errorf(syscall.ENETUNREACH, "GID index %d is of RoCE v1, which is not IP and reaches only this daemon's devices; its RoCE v2 twin is index %d",
			a.SGIDIndex, a.SGIDIndex+1)
	}
	return path, err
}
