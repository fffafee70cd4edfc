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

// joinSubnetGroup is Join on InfiniBand, where the wildcard asks for a new group.
func (id *ID) joinSubnetGroup(group netip.Addr) (Event, error) {
	route := id.route
	switch {
	case isAny(group):
		route.DGID = id.m.host.Switch.NewGroup()
	case route.Space == mad.SpaceIPoIB:
		route.DGID = infiniband.IPGroup(group, infiniband.ByIPoIB)
	default:
		route.DGID = infiniband.IPGroup(group, infiniband.ByCM)
	}
	route.DLID = infiniband.GroupLID(route.DGID)
	return route.joined(), nil
}
