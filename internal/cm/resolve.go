package cm

import (
	"net/netip"
	"syscall"

	"gsiw/internal/infiniband"
	"gsiw/internal/mad"
	"gsiw/verbs"
)

// What Linux's rdma_cm uses on RoCE.
const (
	hopLimit                   = 64
	packetLifetime mad.Timeout = 16
	udpQKey        verbs.QKey  = 0x01234567
	flowLabelMask              = 1<<20 - 1
)

// errNotSupp is the kernel's own ENOTSUPP, for which libc has no name.
const errNotSupp syscall.Errno = 524

// ResolveAddr makes dst the id's destination, after binding it to src if it is
// idle. Src may be the zero value. It raises AddrResolved or AddrError.
func (id *ID) ResolveAddr(src, dst netip.AddrPort) error {
	if !src.IsValid() {
		src = unspecified(dst.Addr())
	}
	if err := id.ensureBound("resolve an address", src); err != nil {
		return err
	}
	if id.route.Src.Addr().Is4() != dst.Addr().Is4() {
		return verbs.Errorf(syscall.EINVAL, "%v and %v are of different IP versions", id.route.Src.Addr(), dst.Addr())
	}
	route := id.route
	route.Dst = dst
	if dst.Addr() == netip.IPv4Unspecified() {
		route.Dst = netip.AddrPortFrom(loopback4, dst.Port())
	} else if dst.Addr().IsUnspecified() {
		route.Dst = netip.AddrPortFrom(loopback6, dst.Port())
	}
	e := id.m.resolveDst(&route)
	if e.Type == AddrResolved {
		id.route, id.state = route, StateAddrResolved
	}
	id.raise(e)
	return nil
}

// ResolveRoute chooses the path, and raises RouteResolved.
func (id *ID) ResolveRoute() error {
	if err := id.expect("resolve a route", StateAddrResolved); err != nil {
		return err
	}
	if r := &id.route; !isIWARP(r.Device) {
		r.HasPath, r.HopLimit, r.TrafficClass, r.MTU = true, hopLimit, id.tos, r.Port.Link().MTU
		r.FlowLabel = (uint32(r.Src.Port())*31 + uint32(r.Dst.Port())) & flowLabelMask
		r.Lifetime = packetLifetime
		if r.OnInfiniBand() {
			r.HopLimit, r.TrafficClass, r.FlowLabel, r.Lifetime = 0, 0, 0, infiniband.Timeout
		} else if id.ackTimeoutSet && id.ackTimeout > 0 {
			r.Lifetime = min(id.ackTimeout, maxTimeout) - 1
		}
	}
	id.state = StateRouteResolved
	id.raise(Event{Type: RouteResolved})
	return nil
}

// Join returns the MulticastJoin event that tells how to send to a group. To
// receive, the caller attaches its queue pair to the event's GID.
func (id *ID) Join(group netip.Addr) (Event, error) {
	switch err := id.mayJoin(); {
	case err != nil:
		return Event{}, err
	case isIWARP(id.route.Device):
		return Event{}, verbs.Errorf(syscall.ENOSYS, "iWARP has no multicast")
	case id.route.OnInfiniBand():
		return id.JoinGID(id.route.groupOf(group))
	case group.Is6() && !group.IsUnspecified():
		return Event{}, verbs.Errorf(errNotSupp, "Linux's rdma_cm joins no IPv6 group on RoCEv2: use IPv4, or ibv_attach_mcast alone")
	case !plain(group).IsMulticast() || plain(group).Is4() != id.route.SGID.Addr().Is4():
		return Event{}, verbs.Errorf(syscall.EINVAL, "%v is not a multicast address that %v can join", group, id.route.SGID)
	}
	route := id.route
	route.DGID, route.HopLimit = verbs.GIDOf(group), hopLimit
	return route.joined(), nil
}

func (id *ID) mayJoin() error {
	err := id.expect("join a multicast group", StateBound, StateAddrResolved)
	if err == nil {
		err = id.placed()
	}
	if err == nil && id.qpType != verbs.UD {
		err = verbs.Errorf(syscall.EINVAL, "only a UD id can join a multicast group")
	}
	return err
}

func (r *Route) joined() Event {
	return Event{Type: MulticastJoin, Params: Params{QPN: verbs.MulticastQPN}, Addr: r.addr(), QKey: r.qkey()}
}
