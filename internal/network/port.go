package network

import (
	"net/netip"
	"slices"
	"syscall"

	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// Receiver is the NIC behind a port.
type Receiver interface {
	// Carries reports whether anything gets in or out just now.
	Carries() bool
	// Receive takes packets that are all for one QP. They are valid only during
	// the call. from is nil unless a QP on this switch sent them.
	Receive(from *Flow, packets []rocev2.Packet)
}

// PortConfig describes a port.
type PortConfig struct {
	Receiver
	Node      string // the name of its machine, in a cluster
	Device    string // the name of its device
	Num       uint8  // and its number there
	Transport verbs.Transport
	Link      Link // that all its traffic takes, and which ends in the switch
	// Listen puts the port on the machine's network, at this one of its addresses.
	// Without it the port is private.
	Listen netip.Addr
	GID    verbs.GID // on InfiniBand
}

// Port is where a NIC is plugged into a switch.
type Port struct {
	PortConfig
	Counters Counters
	LID      verbs.LID // 0 except on InfiniBand

	sw       *Switch
	addrs    []netip.Addr
	mtu      int
	throttle *throttle // nil at full speed

	udp    *udpPort // of a RoCE port that listens
	groups map[verbs.GID]bool

	listeners map[netip.AddrPort]*Listener
	streams   map[*Stream]struct{}
	streamed  int // how many there have been
}

// AddPort returns a port with no addresses. A RoCE port that listens opens its socket.
func (s *Switch) AddPort(cfg PortConfig) (p *Port, err error) {
	p = &Port{
		PortConfig: cfg, sw: s, groups: map[verbs.GID]bool{},
		listeners: map[netip.AddrPort]*Listener{}, streams: map[*Stream]struct{}{},
	}
	if cfg.Transport == verbs.InfiniBand {
		err = s.assignLID(p)
	} else if cfg.Listen.IsValid() && cfg.Transport == verbs.RoCE {
		p.udp, err = openUDP(p)
	}
	if err != nil {
		return nil, err
	}
	s.ports = append(s.ports, p)
	return p, nil
}

// Configure gives the port its addresses, of which some may be zero, and the
// size of its largest IP packet.
func (p *Port) Configure(addrs []netip.Addr, mtu int) {
	p.addrs, p.mtu = addrs, mtu
	p.sw.index()
}

// Close unplugs the port, and closes its streams in order.
func (p *Port) Close() {
	p.endStreams((*Stream).Close)
	if p.udp != nil {
		p.udp.close()
	}
	if p.LID != 0 {
		p.sw.byLID[p.LID] = nil
	}
	p.sw.ports = slices.DeleteFunc(p.sw.ports, func(other *Port) bool { return other == p })
	p.sw.index()
}

// Plain returns an address as ports know it: not mapped, and without a zone.
func Plain(a netip.Addr) netip.Addr { return a.Unmap().WithZone("") }

// Neighbour returns the port on the switch or its trunk that p reaches at gid, or
// nil. Where several have the address, p's own comes first.
func (p *Port) Neighbour(gid verbs.GID) (found *Port) {
	for _, other := range p.sw.byGID[gid] {
		if other == p || found == nil && other.Transport == p.Transport {
			found = other
		}
	}
	if found == nil && p.Transport == verbs.RoCE {
		if far := p.sw.trunk.port(gid); far != nil && far.Transport == verbs.RoCE {
			return far
		}
	}
	return found
}

// Reach reports whether the way of a RoCE port from src to dst leaves the
// switch, or else why there is none.
func (p *Port) Reach(src, dst netip.Addr) (remote bool, err error) {
	switch to := p.Neighbour(verbs.GIDOf(dst)); {
	case dst.IsUnspecified():
		return false, verbs.Errorf(syscall.EINVAL, "the destination GID is zero")
	case dst.IsMulticast():
		return false, nil
	case src.Is4() != dst.Is4():
		return false, verbs.Errorf(syscall.EINVAL, "source GID %v and destination GID %v are of different IP versions", src, dst)
	case to != nil:
		return to.sw != p.sw, nil
	case p.udp == nil:
		return false, verbs.Errorf(syscall.ETIMEDOUT, "no device here has %v, and %s is private: give it listen= to reach others", dst, p.Device)
	case src != Plain(p.Listen):
		return false, verbs.Errorf(syscall.ENETUNREACH, "%s is on the network at %v, so it cannot reach %v from GID %v", p.Device, p.Listen, dst, src)
	}
	return true, nil
}

// Send puts the packets of a QP's turn on the link. The batch is left with other buffers.
func (p *Port) Send(from *Flow, batch *qp.Batch) {
	if len(batch.Packets) > 0 {
		b := p.take(from, batch)
		b.Packets = b.batch.Packets
		p.send(b, payloadBytes(b.Packets))
	}
}

// SendPacket puts a packet of QP1 on the link, which keeps its payload.
func (p *Port) SendPacket(packet rocev2.Packet) {
	p.send(&Burst{Port: p, Packets: []rocev2.Packet{packet}}, len(packet.Payload))
}

func (p *Port) send(b *Burst, bytes int) {
	p.sw.engine.MarkActive()
	p.Counters.SentPackets += uint64(b.Len())
	p.Counters.SentBytes += uint64(bytes)
	p.carry(b)
}

// carry puts a burst on the link, behind those that a throttle holds.
func (p *Port) carry(b *Burst) {
	if p.throttle != nil {
		p.throttle.add(b)
	} else {
		p.Link.Carry(b)
	}
}

// SeparatedFrom reports whether a fault keeps the port from another on its switch, which may be nil.
func (p *Port) SeparatedFrom(other *Port) bool {
	return p.sw.Separated != nil && other != nil && p.sw.Separated(p, other)
}

func (p *Port) receive(from *Flow, packets []rocev2.Packet) {
	if !p.Carries() {
		p.Counters.Lost += uint64(len(packets))
		return
	}
	p.Counters.received(packets)
	p.Receive(from, packets)
}

// Join has the port receive what is sent to a multicast group.
func (p *Port) Join(group verbs.GID) error {
	if p.canJoin(group) {
		if err := p.udp.socket.Join(group.Addr()); err != nil {
			return verbs.Errorf(syscall.ENOMEM, "the network does not let %s join %v: %v", p.Device, group, err)
		}
	}
	p.groups[group] = true
	return nil
}

// Leave undoes Join, if there was one.
func (p *Port) Leave(group verbs.GID) {
	if p.groups[group] && p.canJoin(group) {
		_ = p.udp.socket.Leave(group.Addr()) // it only closes a socket
	}
	delete(p.groups, group)
}

// canJoin reports whether the port has a socket that can be in the group.
func (p *Port) canJoin(group verbs.GID) bool {
	return p.udp != nil && !p.udp.closed && group.Addr().Is4() == Plain(p.Listen).Is4()
}
