package nic

import (
	"errors"
	"net/netip"
	"syscall"

	"gsiw/internal/link"
	"gsiw/verbs"
)

// Listener accepts streams for an iWARP device.
type Listener struct {
	dev    *Device
	addr   netip.AddrPort
	accept func(*Stream) StreamHandler
	tcp    []*link.Listener
}

// Listen accepts streams to addr, which may be a wildcard and must have a port:
// in memory, and over TCP on each port that listens at that address. An IPv6
// wildcard takes IPv4 too, unless that has a listener of its own. accept returns
// the handler of a new stream, or nil to refuse it. A reset closes the listener.
func (d *Device) Listen(addr netip.AddrPort, accept func(*Stream) StreamHandler) (*Listener, error) {
	addr = netip.AddrPortFrom(plain(addr.Addr()), addr.Port())
	if d.listeners[addr] != nil {
		return nil, verbs.Errorf(syscall.EADDRINUSE, "%s already has a listener on %v", d.cfg.Name, addr)
	}
	l := &Listener{dev: d, addr: addr, accept: accept}
	for _, p := range d.ports {
		if !p.listen.IsValid() || !covers(addr.Addr(), plain(p.listen)) {
			continue
		}
		at := netip.AddrPortFrom(p.listen, addr.Port())
		tcp, err := link.ListenTCP(at, func(c *link.Conn) { l.acceptTCP(p, c) })
		if err != nil {
			l.Close()
			errno := syscall.EADDRINUSE
			errors.As(err, &errno)
			return nil, verbs.Errorf(errno, "%s cannot listen on TCP %v: %v", d.cfg.Name, at, errno)
		}
		l.tcp = append(l.tcp, tcp)
	}
	d.listeners[addr] = l
	return l, nil
}

func covers(bound, addr netip.Addr) bool {
	return bound == addr || bound.IsUnspecified() && (bound.Is6() || addr.Is4())
}

// Close stops listening. Accepted streams live on.
func (l *Listener) Close() {
	if l.open() {
		delete(l.dev.listeners, l.addr)
	}
	for _, tcp := range l.tcp {
		_ = tcp.Close()
	}
	l.tcp = nil
}

func (l *Listener) open() bool { return l.dev.listeners[l.addr] == l }

// acceptTCP runs on the listener's goroutine.
func (l *Listener) acceptTCP(p *Port, c *link.Conn) {
	f := l.dev.fabric
	f.Lock()
	defer f.Unlock()
	if !l.open() || !p.carries() {
		c.Abort()
		return
	}
	s := p.newStream(c.Local(), c.Remote(), false)
	s.conn = c
	s.startCapture()
	c.Start(tcpEvents{s})
	if s.handler = l.accept(s); s.handler == nil {
		s.Abort()
	}
}

func (d *Device) listenerFor(addr netip.AddrPort) *Listener {
	for _, a := range []netip.Addr{addr.Addr(), netip.IPv4Unspecified(), netip.IPv6Unspecified()} {
		if l := d.listeners[netip.AddrPortFrom(a, addr.Port())]; l != nil && covers(a, addr.Addr()) {
			return l
		}
	}
	return nil
}

// Dial starts a stream from an iWARP port. Connected or Closed follows, the
// latter with ECONNREFUSED if nothing listens, and ETIMEDOUT or another error if
// nothing is there. Over TCP the machine chooses the local port number.
func (p *Port) Dial(local, remote netip.AddrPort, h StreamHandler) *Stream {
	s := p.newStream(local, remote, true)
	s.handler = h
	to, here := p.Destination(remote.Addr())
	switch {
	case !p.carries() || here && !to.Port.carries() || !here && !p.listen.IsValid():
		s.end(syscall.ETIMEDOUT)
	case here:
		p.dev.fabric.Defer(func() { s.connectTo(to.Port) })
	default:
		s.conn = link.DialTCP(netip.AddrPortFrom(p.listen, 0), remote, tcpEvents{s})
	}
	return s
}

func (s *Stream) connectTo(p *Port) {
	if s.ended || s.closing {
		s.end(nil)
		return
	}
	l := p.dev.listenerFor(s.remote)
	if l == nil {
		s.end(syscall.ECONNREFUSED)
		return
	}
	peer := p.newStream(s.remote, s.local, false)
	if peer.handler = l.accept(peer); peer.handler == nil {
		peer.end(nil)
		s.end(syscall.ECONNREFUSED)
		return
	}
	s.startCapture()
	s.peer, peer.peer, peer.tap = peer, s, s.tap
	s.handler.Connected()
}

// tcpEvents runs on a connection's goroutines.
type tcpEvents struct{ s *Stream }

func (e tcpEvents) locked(fn func(*Stream)) {
	f := e.s.fabric()
	f.Lock()
	defer f.Unlock()
	if !e.s.ended {
		fn(e.s)
	}
}

func (e tcpEvents) Connected() {
	e.locked(func(s *Stream) {
		s.local = s.conn.Local()
		s.startCapture()
		s.handler.Connected()
	})
}

// Data waits for a port that is down, which leaves the bytes with TCP.
func (e tcpEvents) Data(b []byte) {
	for {
		var resume chan struct{}
		e.locked(func(s *Stream) {
			if !s.port.carries() {
				resume = make(chan struct{})
				s.fabric().after(firstRetransmit, func() { close(resume) })
				return
			}
			s.capture(!s.client, b)
			s.receive(b, true)
		})
		if resume == nil {
			return
		}
		<-resume
	}
}

func (e tcpEvents) Writable() { e.locked((*Stream).pump) }

func (e tcpEvents) Closed(err error) {
	e.locked(func(s *Stream) {
		s.captureEnd(!s.client, err == nil)
		s.end(err)
	})
}
