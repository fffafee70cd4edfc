package cm

import (
	"net/netip"
	"syscall"

	"gsiw/internal/infiniband"
	"gsiw/internal/mad"
	"gsiw/internal/network"
	"gsiw/verbs"
)

// On InfiniBand an IP address selects a port as IPoIB would, and the subnet
// manager's answers about paths and groups take no time.

// ipoibQKey is what OpenSM gives IPoIB's broadcast group.
const ipoibQKey verbs.QKey = 0x0b1b

// OnInfiniBand reports whether the route has a port, and that has a LID.
func (r *Route) OnInfiniBand() bool { return r.SLID != 0 }

func (r *Route) qkey() verbs.QKey {
	if r.Space == mad.SpaceIPoIB {
		return ipoibQKey
	}
	return udpQKey
}

// resolveLID aims r at the port that has its destination, if any has.
func (r *Route) resolveLID(to *network.Port) Event {
	switch dst := r.Dst.Addr(); {
	case dst.IsMulticast():
		r.DGID = infiniband.IPGroup(dst, infiniband.ByIPoIB)
		r.DLID = infiniband.GroupLID(r.DGID)
	case to == nil:
		return failure(AddrError, syscall.ETIMEDOUT, "no InfiniBand port here has the address %v, and a subnet ends at its daemon", dst)
	default:
		r.DGID, r.DLID = to.GID, to.LID
	}
	return Event{Type: AddrResolved}
}

// groupOf returns the GID of an IP address's group. The wildcard has none.
func (r *Route) groupOf(addr netip.Addr) verbs.GID {
	switch {
	case isAny(addr):
		return verbs.GID{}
	case r.Space == mad.SpaceIPoIB:
		return infiniband.IPGroup(addr, infiniband.ByIPoIB)
	}
	return infiniband.IPGroup(addr, infiniband.ByCM)
}

// JoinGID is Join for a group that is given by its GID. Zero asks for a new group.
func (id *ID) JoinGID(group verbs.GID) (Event, error) {
	route := id.route
	switch err := id.mayJoin(); {
	case err != nil:
		return Event{}, err
	case !route.OnInfiniBand():
		return Event{}, verbs.Errorf(syscall.EAFNOSUPPORT, "only on InfiniBand can a group be given by its GID: use an IP address")
	case group == verbs.GID{}:
		group = id.m.host.Switch.NewGroup()
	case !netip.AddrFrom16(group).IsMulticast():
		return Event{}, verbs.Errorf(syscall.EINVAL, "%v is not a multicast GID", group)
	}
	route.DGID, route.DLID = group, infiniband.GroupLID(group)
	return route.joined(), nil
}
