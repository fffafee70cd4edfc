package network

import (
	"time"

	"gsiw/internal/network/socket"
)

// acceptTCP runs on the listener's goroutine.
func (l *Listener) acceptTCP(c *socket.Conn) {
	p := l.port
	p.sw.engine.Do(func() {
		if !l.open() || !p.Carries() || p.Refuses(c.Local()) {
			p.sw.engine.Outside(c.Abort, nil)
			return
		}
		s := p.newStream(c.Local(), c.Remote(), false)
		s.conn = c
		s.signal(Open, true)
		c.Start(tcpEvents{s})
		s.handler = l.accept(s)
	})
}

// deliverTCP gives a burst to the socket. After a FIN, the stream ends with the peer's.
func (s *Stream) deliverTCP(b *Burst) {
	switch e := s.port.sw.engine; b.Signal {
	case FIN:
		e.Outside(s.conn.Close, nil)
	case RST:
		e.Outside(s.conn.Abort, nil)
	default:
		e.Outside(func() { s.conn.Write(b.Wire()) }, func() { s.delivered(b) })
	}
}

// tcpEvents runs on a connection's goroutines.
type tcpEvents struct{ s *Stream }

func (e tcpEvents) do(fn func(*Stream)) {
	e.s.port.sw.engine.Do(func() {
		if !e.s.ended {
			fn(e.s)
		}
	})
}

func (e tcpEvents) Connected() {
	e.do(func(s *Stream) {
		s.local = s.conn.Local()
		s.signal(Open, false)
		s.handler.Connected()
	})
}

// Data keeps the bytes while the port is down. The machine has acknowledged them
// already, so the peer will never time out: this end does so in its place.
func (e tcpEvents) Data(data []byte) {
	for tries, again := 1, true; again; tries++ {
		var wait time.Duration
		again = false
		e.do(func(s *Stream) {
			if s.port.Carries() {
				s.port.Link.Carry(&Burst{Port: s.port, Stream: s, Inbound: true, Data: data})
			} else {
				wait, again = s.Retransmit(tries)
			}
		})
		time.Sleep(wait)
	}
}

func (e tcpEvents) Writable() { e.do((*Stream).reportSent) }

func (e tcpEvents) Closed(err error) {
	e.do(func(s *Stream) {
		if err == nil {
			s.signal(FIN, true)
		} else {
			s.signal(RST, true)
		}
		s.end(err)
	})
}
