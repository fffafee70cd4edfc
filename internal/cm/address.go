package cm

import (
	"net/netip"
	"strconv"
	"syscall"

	"gsiw/internal/infiniband"
	"gsiw/internal/mad"
	"gsiw/internal/nic"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// Route is an id's two addresses, and the path between them.
type Route struct {
	Space    mad.PortSpace
	Src, Dst netip.AddrPort

	// These are known once an address has selected a device. The GIDs are
	// those of the ports that Src and Dst stand for, such as the first
	// device's for 127.0.0.1.
	Device     *nic.Device
	Port       *nic.Port
	SGID, DGID verbs.GID
	SLID, DLID verbs.LID  // on InfiniBand
	portAddr   netip.Addr // the port's address that Src stands for

	// These are known, except on iWARP, once the route is resolved.
	HasPath      bool
	FlowLabel    uint32
	HopLimit     uint8
	TrafficClass uint8
	MTU          verbs.MTU
	Lifetime     mad.Timeout // of a packet
}

func (r *Route) place(port *nic.Port, sgid verbs.GID) {
	r.Device, r.Port, r.SGID, r.portAddr = port.Device(), port, sgid, sgid.Addr()
	if r.SLID = port.LID(); r.OnInfiniBand() {
		r.SGID = port.Net().GID
	}
}

// addr returns the address vector. It looks the GID up anew, as it may have moved.
func (r *Route) addr() verbs.AHAttr {
	if r.OnInfiniBand() && !infiniband.IsGroup(r.DLID) { // within a subnet only a group needs a GRH
		return verbs.AHAttr{DLID: r.DLID, Port: r.Port.Num()}
	}
	return verbs.AHAttr{
		DLID: r.DLID, DGID: r.DGID, SGIDIndex: uint8(r.Port.GIDIndex(r.SGID)),
		FlowLabel: r.FlowLabel, HopLimit: r.HopLimit, TrafficClass: r.TrafficClass, Port: r.Port.Num(), Global: true,
	}
}

func (r *Route) sendMAD(m mad.MAD) {
	r.Port.SendMAD(rocev2.Route{
		Src: r.SGID, Dst: r.DGID, FlowLabel: r.FlowLabel, TrafficClass: r.TrafficClass, LRH: rocev2.LRH{SLID: r.SLID, DLID: r.DLID},
	}, m.Bytes())
}

// scoped gives a link-local address the zone of the route's interface.
func (r *Route) scoped(a netip.AddrPort) netip.AddrPort {
	if !a.Addr().IsLinkLocalUnicast() {
		return a
	}
	return netip.AddrPortFrom(a.Addr().WithZone(strconv.Itoa(r.Port.Link().IfIndex)), a.Port())
}

// unreachable returns the event for a destination that is sure never to answer.
func (m *Manager) unreachable(r *Route) (Event, bool) {
	if to, _ := m.host.Destination(r.Port, r.DGID.Addr()); to != nil || r.Port.Listen().IsValid() {
		return Event{}, false
	}
	return failure(Unreachable, syscall.ETIMEDOUT, "no device here of its kind has %v, and %s is private: give it listen= to reach others",
		r.DGID, r.Device.Name()), true
}

func isIWARP(dev *nic.Device) bool { return dev.Model().Transport == verbs.IWARP }

// selectDevice gives r the device that its source address selects.
func (m *Manager) selectDevice(r *Route) error {
	addr := plain(r.Src.Addr())
	e, ok := m.host.Select(addr)
	switch {
	case !ok && !m.host.Has(addr) && r.Src.Addr().Zone() == "":
		return verbs.Errorf(syscall.EADDRNOTAVAIL, "no interface of this machine has the address %v", addr)
	case r.Space == mad.SpaceIPoIB && (!ok || e.Port.LID() == 0):
		return verbs.Errorf(syscall.EINVAL, noIPoIB)
	case !ok:
		return verbs.Errorf(syscall.ENODEV, "no registered device has the address %v", addr)
	}
	r.place(e.Port, verbs.GIDOf(e.Addr))
	return nil
}

const noIPoIB = "RDMA_PS_IPOIB needs InfiniBand: use RDMA_PS_UDP"

// resolveDst finds the GID of r's destination and, unless r has one, a device that
// reaches it. It returns the AddrResolved or AddrError event.
func (m *Manager) resolveDst(r *Route) Event {
	dst := r.Dst.Addr()
	chosen := r.Device == nil
	if chosen {
		e, ok := m.host.Source(dst)
		if !ok { // only a connection will show that nobody is there
			e, ok = m.host.Select(unspecified(plain(dst)).Addr())
		}
		if r.Space == mad.SpaceIPoIB && (!ok || e.Port.LID() == 0) {
			return failure(AddrError, syscall.EINVAL, noIPoIB)
		}
		if !ok {
			return failure(AddrError, syscall.ENODEV, "no registered device reaches %v", dst)
		}
		r.place(e.Port, verbs.GIDOf(e.Addr))
	}
	src := r.portAddr
	r.DGID = verbs.GIDOf(dst)
	to, addr := m.host.Destination(r.Port, dst)
	if to != nil {
		if r.DGID = verbs.GIDOf(addr); to == r.Port.Net() {
			src = dst
		}
	}
	if r.portAddr.Is4() != r.DGID.Addr().Is4() {
		return failure(AddrError, syscall.ENETUNREACH, "%s cannot reach %v from %v", r.Device.Name(), dst, r.portAddr)
	}
	if chosen {
		if dst.Is4In6() {
			src = netip.AddrFrom16(src.As16())
		}
		r.Src = r.scoped(netip.AddrPortFrom(src, r.Src.Port()))
	}
	if r.OnInfiniBand() {
		return r.resolveLID(to)
	}
	return Event{Type: AddrResolved}
}
