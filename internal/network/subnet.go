package network

import (
	"errors"
	"net/netip"
	"slices"

	"gsiw/internal/infiniband"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// The InfiniBand ports of a switch are one subnet, and the switch is its manager.

var (
	errNoSocket   = errors.New("an InfiniBand port cannot listen: a subnet has one manager, and so ends at its daemon")
	errSubnetFull = errors.New("the InfiniBand subnet has no LID left")
)

// assignLID gives a new port the next LID, which no other port ever has.
func (s *Switch) assignLID(p *Port) error {
	p.LID = infiniband.FirstPortLID + verbs.LID(len(s.byLID))
	switch {
	case p.Listen.IsValid():
		return errNoSocket
	case p.LID == infiniband.FirstGroupLID:
		return errSubnetFull
	}
	s.byLID[p.LID] = p
	return nil
}

// PortAt returns the port that has a LID, or nil.
func (s *Switch) PortAt(lid verbs.LID) *Port { return s.byLID[lid] }

// PortAt is that of the port's switch.
func (p *Port) PortAt(lid verbs.LID) *Port { return p.sw.PortAt(lid) }

// NewGroup returns the GID of a multicast group that nobody has had before.
func (s *Switch) NewGroup() verbs.GID {
	s.groupsMade++
	return infiniband.NewGroup(s.groupsMade)
}

// next returns the one port on the switch that takes a packet from p, or nil.
func (p *Port) next(way *rocev2.Route) *Port {
	if p.LID == 0 {
		return p.Neighbour(way.Dst)
	}
	if to := p.sw.byLID[way.LRH.DLID]; to != nil && to.GID == way.Dst {
		return to
	}
	return nil
}

// toGroup reports whether a packet from p is for a multicast group.
func (p *Port) toGroup(way *rocev2.Route) bool {
	return way.Dst.Addr().IsMulticast() && (p.LID == 0 || infiniband.IsGroup(way.LRH.DLID))
}

// PeerAddr returns the IP address by which users know a destination of p. On
// InfiniBand that is the address of the port at the LID, as if it had IPoIB.
func (p *Port) PeerAddr(gid verbs.GID, lid verbs.LID) netip.Addr {
	if p.LID == 0 {
		return gid.Addr()
	}
	if to := p.sw.byLID[lid]; to != nil {
		if i := slices.IndexFunc(to.addrs, func(a netip.Addr) bool { return a.IsValid() && !a.IsLinkLocalUnicast() }); i >= 0 {
			return to.addrs[i]
		}
	}
	return gid.Addr()
}
