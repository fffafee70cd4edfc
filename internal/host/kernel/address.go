package kernel

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"gsiw/internal/netdev"
	"gsiw/internal/nic/address"
	"gsiw/internal/spec"
	"gsiw/verbs"
)

// A binding ties a port to the machine's network.
type binding struct {
	netdev   string
	mac      [6]byte
	local    netip.Addr // link-local
	addr     netip.Addr // zero if the port has all its interface's addresses
	follows  bool       // whether it takes on the interface's MTU and link state
	mtu      verbs.MTU  // the most, if it follows
	roceV1   bool
	ethernet bool // so that its packets must fit the interface's MTU
}

// A planner hands out addresses, so that no two ports have the same by accident.
type planner struct {
	host     netdev.Host
	owners   map[netip.Addr][]spec.Device // those that asked for an address
	lent     map[string]bool              // interfaces whose MAC address a port has
	ports    byte
	borrowed bool       // whether a private device has had its chance of the main interface
	spare    netip.Addr // the last loopback address handed out
}

// bind returns a binding for each port of each device.
func bind(specs []spec.Device, host netdev.Host) ([][]binding, error) {
	p := &planner{
		host: host, owners: map[netip.Addr][]spec.Device{}, lent: map[string]bool{},
		spare: netip.AddrFrom4([4]byte{127, 0, 0, 1}),
	}
	bindings := make([][]binding, len(specs))
	// Addresses that were asked for go first, so that the defaults avoid them.
	for i, s := range specs {
		if s.Addr.IsValid() || s.Listen.IsValid() || s.Netdev != "" {
			b, err := p.asked(s)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", s.Name, err)
			}
			bindings[i] = append(bindings[i], b)
		}
	}
	for i, s := range specs {
		for len(bindings[i]) < s.Ports {
			bindings[i] = append(bindings[i], p.unasked(s, len(bindings[i]) == 0))
		}
	}
	return bindings, nil
}

// bindInOrder gives each port the next interface.
func bindInOrder(specs []spec.Device, host netdev.Host) ([][]binding, error) {
	p := &planner{lent: map[string]bool{}}
	bindings := make([][]binding, len(specs))
	next := host.Interfaces
	for i, s := range specs {
		for _, iface := range next[:s.Ports] {
			addr, _ := iface.IPv4()
			bindings[i] = append(bindings[i], p.newBinding(s, iface, addr))
		}
		next = next[s.Ports:]
	}
	return bindings, nil
}

// asked binds a device's first port as its addr, netdev and listen keys say.
func (p *planner) asked(s spec.Device) (binding, error) {
	addr := s.Addr
	if s.Listen.IsValid() {
		addr = s.Listen.WithZone("")
	}
	iface, local := p.host.Owner(addr)
	switch named, exists := p.host.Named(s.Netdev); {
	case s.Netdev != "" && !exists:
		return binding{}, fmt.Errorf("netdev=%s: no such interface; choose from %s", s.Netdev, strings.Join(p.host.Names(), ", "))
	case s.Listen.IsValid() && !local:
		return binding{}, fmt.Errorf("listen=%v is not a local address; choose from %s", s.Listen, localAddrs(p.host))
	case s.Listen.IsValid() && exists && !named.Has(addr) && named.Name != iface.Name:
		return binding{}, fmt.Errorf("listen=%v is an address of %s, not of netdev=%s", s.Listen, iface.Name, s.Netdev)
	case exists:
		iface = named
	case !local:
		iface = p.host.Loopback()
	}
	b := p.newBinding(s, iface, addr)
	b.follows = !s.Addr.IsValid()
	for _, a := range b.addrs(iface)[1:] {
		for _, other := range p.owners[a] {
			if other.Model.Transport == s.Model.Transport {
				return binding{}, fmt.Errorf("%s has the address %v already", other.Name, a)
			}
		}
		p.owners[a] = append(p.owners[a], s)
	}
	return b, nil
}

func localAddrs(host netdev.Host) string {
	var all []string
	for _, i := range host.Interfaces {
		for _, a := range i.Addrs {
			all = append(all, a.Addr().String())
		}
	}
	return strings.Join(append(all, "any of 127.0.0.0/8"), ", ")
}

// unasked gives a private port an address. The first device's is the machine's
// own, because libfabric, UCX and the hns provider look its interface up.
func (p *planner) unasked(s spec.Device, firstPort bool) binding {
	if firstPort && !p.borrowed {
		p.borrowed = true
		main := p.host.Main()
		addr, ok := main.IPv4()
		if !ok {
			addr = p.spare
		}
		if p.owners[addr] == nil {
			return p.newBinding(s, main, addr)
		}
	}
	for p.spare = p.spare.Next(); p.owners[p.spare] != nil; {
		p.spare = p.spare.Next()
	}
	return p.newBinding(s, p.host.Loopback(), p.spare)
}

func (p *planner) newBinding(s spec.Device, iface netdev.Interface, addr netip.Addr) binding {
	b := binding{netdev: iface.Name, mac: iface.MAC, addr: addr, mtu: s.MTU, roceV1: s.RoCEv1, ethernet: s.Model.Transport != verbs.InfiniBand}
	first := !p.lent[iface.Name]
	p.lent[iface.Name] = true
	if !first || b.mac == [6]byte{} {
		// Locally administered. The count keeps ours apart, and the address keeps
		// them apart from other daemons'.
		tail := addr.As16()
		b.mac = [6]byte{0x02, p.ports, tail[12], tail[13], tail[14], tail[15]}
	}
	p.ports++

	local := [16]byte{0xfe, 0x80}
	binary.BigEndian.PutUint64(local[8:], guidOf(b.mac))
	b.local = netip.AddrFrom16(local)
	if n := slices.IndexFunc(iface.Addrs, func(a netip.Prefix) bool { return isLinkLocal6(a.Addr()) }); first && n >= 0 {
		b.local = iface.Addrs[n].Addr()
	}
	if isLinkLocal6(addr) {
		b.local = addr
	}
	return b
}

func isLinkLocal6(a netip.Addr) bool { return a.Is6() && a.IsLinkLocalUnicast() }

// guidOf returns the modified EUI-64 of a MAC address (RFC 4291, appendix A).
func guidOf(mac [6]byte) uint64 {
	return binary.BigEndian.Uint64([]byte{mac[0] ^ 0x02, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]})
}

// addrs returns the port's addresses: link-local, then IPv4, then IPv6.
func (b binding) addrs(iface netdev.Interface) []netip.Addr {
	var addrs []netip.Addr
	switch {
	case !b.addr.IsValid():
		for _, a := range iface.Addrs {
			addrs = append(addrs, a.Addr())
		}
		slices.SortStableFunc(addrs, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	case !b.follows || b.addr.IsLoopback() || iface.Has(b.addr):
		addrs = append(addrs, b.addr)
	}
	return append([]netip.Addr{b.local}, slices.DeleteFunc(addrs, func(a netip.Addr) bool { return a == b.local })...)
}

// link returns the state of the port on the given network. An address that is
// in the GID table already keeps its place.
func (b binding) link(host netdev.Host, table []netip.Addr) address.Link {
	iface, _ := host.Named(b.netdev) // one that has gone is down, and has no address
	l := address.Link{Netdev: b.netdev, IfIndex: iface.Index, MAC: b.mac, MTU: b.mtu, Addrs: refill(table, b.addrs(iface)), RoCEv1: b.roceV1}
	if b.follows {
		l.Down, l.IPMTU = !iface.Up, iface.MTU
		// Linux leaves this much room for the headers (iboe_get_mtu).
		const headers = 40 + 8 + 12 + 4 + 28 + 4
		for b.ethernet && l.MTU > verbs.MTU256 && l.MTU.Bytes()+headers > iface.MTU {
			l.MTU--
		}
	}
	return l
}

// refill returns a copy of table that holds the given addresses, and no others.
func refill(table, addrs []netip.Addr) []netip.Addr {
	table = slices.Clone(table)
	for i, a := range table {
		if !slices.Contains(addrs, a) {
			table[i] = netip.Addr{}
		}
	}
	for _, a := range addrs {
		if slices.Contains(table, a) {
			continue
		}
		if free := slices.Index(table, netip.Addr{}); free >= 0 {
			table[free] = a
		} else {
			table = append(table, a)
		}
	}
	return table
}
