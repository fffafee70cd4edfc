package network

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"syscall"

	"gsiw/internal/network/socket"
	"gsiw/verbs"
)

// Listener accepts streams for an iWARP port.
type Listener struct {
	// Takes, if not nil, narrows a wildcard to the addresses for which it reports true.
	Takes func(netip.AddrPort) bool

	port   *Port
	addr   netip.AddrPort
	accept func(*Stream) Handler
	tcp    *socket.Listener // nil unless the port is on the network at addr
}

// Accept takes the streams to addr, which may be a wildcard and must have a port
// number: in memory, and over TCP if the port listens at that address. An IPv6
// wildcard takes IPv4 too, unless that has a listener of its own. accept returns
// the handler of a new stream.
func (p *Port) Accept(addr netip.AddrPort, accept func(*Stream) Handler) (l *Listener, err error) {
	addr = netip.AddrPortFrom(Plain(addr.Addr()), addr.Port())
	if p.listeners[addr] != nil {
		return nil, verbs.Errorf(syscall.EADDRINUSE, "%s already has a listener on %v", p.Device, addr)
	}
	l = &Listener{port: p, addr: addr, accept: accept}
	if at := netip.AddrPortFrom(p.Listen, addr.Port()); p.Listen.IsValid() && covers(addr.Addr(), Plain(p.Listen)) {
		if l.tcp, err = socket.ListenTCP(at, l.acceptTCP); err != nil {
			errno := syscall.EADDRINUSE
			errors.As(err, &errno)
			return nil, verbs.Errorf(errno, "%s cannot listen on TCP %v: %v", p.Device, at, errno)
		}
	}
	p.listeners[addr] = l
	return l, nil
}

func covers(bound, addr netip.Addr) bool {
	return bound == addr || bound.IsUnspecified() && (bound.Is6() || addr.Is4())
}

// Close stops listening. Accepted streams live on.
func (l *Listener) Close() {
	if l.open() {
		if delete(l.port.listeners, l.addr); l.tcp != nil {
			_ = l.tcp.Close()
		}
	}
}

func (l *Listener) open() bool { return l.port.listeners[l.addr] == l }

func (p *Port) listenerFor(addr netip.AddrPort) *Listener {
	for _, a := range []netip.Addr{addr.Addr(), netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		if l := p.listeners[netip.AddrPortFrom(a, addr.Port())]; l != nil && covers(a, addr.Addr()) && l.takes(addr) {
			return l
		}
	}
	return nil
}

func (l *Listener) takes(addr netip.AddrPort) bool { return l.Takes == nil || l.Takes(addr) }

// Refuses reports whether the port would answer a connection to addr with a reset.
func (p *Port) Refuses(addr netip.AddrPort) bool {
	return p.listenerFor(netip.AddrPortFrom(Plain(addr.Addr()), addr.Port())) == nil
}

// Dial starts a stream to a port on the switch or, if to is nil, over TCP, where
// the machine chooses the local port number. Connected or Closed follows, the
// latter with ECONNREFUSED if nothing listens, and ETIMEDOUT or another error if
// nothing is there.
func (p *Port) Dial(to *Port, local, remote netip.AddrPort, h Handler) *Stream {
	s := p.newStream(local, remote, true)
	s.handler = h
	switch {
	case !p.Carries() || to != nil && !to.Carries() || p.SeparatedFrom(to) || to == nil && !p.Listen.IsValid():
		s.end(syscall.ETIMEDOUT)
	case to != nil:
		p.sw.engine.Defer(func() { s.connectTo(to) })
	default:
		s.conn = socket.DialTCP(netip.AddrPortFrom(p.Listen, 0), remote, tcpEvents{s})
	}
	return s
}

func (s *Stream) connectTo(p *Port) {
	l := p.listenerFor(s.remote)
	switch {
	case !s.Open():
		s.end(nil)
		return
	case l == nil:
		s.end(syscall.ECONNREFUSED)
		return
	}
	peer := p.newStream(s.remote, s.local, false)
	peer.handler = l.accept(peer)
	s.peer, peer.peer = peer, s
	s.signal(Open, false)
	s.handler.Connected()
}

// Reset closes the port's listeners and resets its streams, as the machine's TCP
// does when the NIC has gone.
func (p *Port) Reset() { p.endStreams((*Stream).Abort) }

func (p *Port) endStreams(end func(*Stream)) {
	for _, l := range p.listeners {
		l.Close()
	}
	for _, s := range slices.SortedFunc(maps.Keys(p.streams), func(a, b *Stream) int { return a.order - b.order }) {
		end(s)
	}
}
