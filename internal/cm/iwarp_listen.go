package cm

import (
	"container/list"
	"net/netip"
	"slices"
	"syscall"

	"gsiw/internal/fault"
	"gsiw/internal/mad"
	"gsiw/internal/network"
	"gsiw/internal/nic"
	"gsiw/verbs"
)

// maxHalfOpen bounds the streams to one port that no program knows of: those that
// have not sent their request, and those that were refused and are slow to close.
const maxHalfOpen = 1024

type streamKey struct {
	dev  *nic.Device
	addr netip.AddrPort
}

// streamPort takes the streams to one address of an iWARP device. The
// wildcards of the two IP versions share one, as they would share a socket.
type streamPort struct {
	m *Manager
	streamKey
	listeners []*network.Listener // one for each port of the device
	users     int
	halfOpen  list.List // of *iwarpConn, oldest first
}

// listenOn lets a listener take dev's streams, if that concerns it.
func (id *ID) listenOn(dev *nic.Device) error {
	if !dev.Up() || !isIWARP(dev) || !id.serves(dev) || id.route.Space != mad.SpaceTCP {
		return nil
	}
	addr := plain(id.route.Src.Addr())
	if addr.IsUnspecified() {
		addr = netip.IPv6Unspecified()
	}
	key := streamKey{dev, netip.AddrPortFrom(addr, id.route.Src.Port())}
	p := id.m.streamPorts[key]
	if p == nil {
		p = &streamPort{m: id.m, streamKey: key}
		for _, port := range dev.Ports() {
			l, err := port.Net().Accept(key.addr, p.accept)
			if err != nil {
				p.close()
				return err
			}
			l.Takes = p.takes
			p.listeners = append(p.listeners, l)
		}
		id.m.streamPorts[key] = p
	}
	p.users++
	id.streams = append(id.streams, p)
	return nil
}

// closeStreamPorts undoes listenOn for dev, or for every device if that is nil.
func (id *ID) closeStreamPorts(dev *nic.Device) {
	id.streams = slices.DeleteFunc(id.streams, func(p *streamPort) bool {
		if dev != nil && p.dev != dev {
			return false
		}
		if p.users--; p.users == 0 {
			p.close()
		}
		return true
	})
}

func (p *streamPort) close() {
	for _, l := range p.listeners {
		l.Close()
	}
	delete(p.m.streamPorts, p.streamKey)
	for p.halfOpen.Len() > 0 {
		p.dropOldest()
	}
}

func (p *streamPort) dropOldest() { p.halfOpen.Front().Value.(*iwarpConn).drop() }

// drop ends a stream that no listener has taken.
func (c *iwarpConn) drop() {
	c.enter(ended)
	c.leavePort()
	c.stream.Abort()
}

// takes reports whether a listener wants connections to dst. The wildcard of one IP version does not want the other's.
func (p *streamPort) takes(dst netip.AddrPort) bool {
	return p.m.listener(p.dev, mad.SpaceTCP, dst) != nil
}

// accept makes room at the cost of the oldest stream, so that peers that stall
// cannot keep others out.
func (p *streamPort) accept(s *network.Stream) network.Handler {
	if p.halfOpen.Len() == maxHalfOpen {
		p.dropOldest()
	}
	c := &iwarpConn{stream: s, stage: awaitingRequest, port: p}
	c.link, c.timer = p.halfOpen.PushBack(c), p.m.host.NewTimer(c.drop)
	c.timer.Set(requestTimeout)
	return c
}

func (c *iwarpConn) onRequest() {
	s, req := c.stream, &c.frame
	listener := c.port.m.listener(c.port.dev, mad.SpaceTCP, s.Local())
	c.enter(awaitingAnswer)
	if listener == nil || req.Markers || !knownRevision(req) {
		c.refuse(nil)
		return
	}
	if own := listener.route.Src.Addr(); own.Is6() && s.Local().Addr().Is4() {
		c.port.m.host.Refused(listener.Call(fault.VerbListen), verbs.Errorf(syscall.EADDRNOTAVAIL,
			"on iWARP a listener on %v takes no IPv4, so %v was turned away: listen on 0.0.0.0", own, s.Remote()))
		c.end()
		return
	}
	route := Route{Space: mad.SpaceTCP, Src: s.Local(), Dst: s.Remote(), DGID: verbs.GIDOf(s.Remote().Addr())}
	route.place(c.port.dev.PortAt(s.Port()), verbs.GIDOf(s.Local().Addr()))
	params := Params{Private: req.PrivateData}
	params.ResponderResources, params.InitiatorDepth = peerDepths(req, readLimit(route.Device))
	var taken bool
	if c.id, taken = listener.offer(route, c, Event{Params: params}); taken {
		c.leavePort()
	} else {
		c.refuse(nil)
	}
}
