package nic

import (
	"slices"
	"time"

	"gsiw/internal/link"
	"gsiw/wire/rocev2"
)

const (
	socketRetry = 200 * time.Microsecond
	// maxBacklog bounds, in packets, what waits for room in a socket.
	maxBacklog = 1024
)

// socket is a RoCE port's way onto the network. When it is full, QPs wait
// rather than lose packets.
type socket struct {
	port    *Port
	udp     *link.UDP
	backlog []rocev2.Packet
	waiting map[*QP]struct{}
	retry   *Timer
	closed  bool
}

func openSocket(p *Port) (s *socket, err error) {
	s = &socket{port: p, waiting: map[*QP]struct{}{}}
	s.retry = p.dev.fabric.NewTimer(s.drain)
	s.udp, err = link.ListenUDP(p.listen, s.receive)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (s *socket) close() {
	if !s.closed {
		s.closed, s.backlog = true, nil
		_ = s.udp.Close()
	}
}

func (s *socket) full() bool { return len(s.backlog) > 0 }

func (p *Port) congested() bool { return p.socket != nil && p.socket.full() }

func (s *socket) send(packets []rocev2.Packet) {
	if s.closed {
		return
	}
	if !s.full() {
		packets = packets[s.udp.Send(packets):]
	}
	for i := range packets {
		if len(s.backlog) == maxBacklog {
			s.port.counters.Lost++
			continue
		}
		s.backlog = append(s.backlog, clonePacket(&packets[i]))
		s.retry.setBy(s.port.dev.fabric.now + socketRetry)
	}
}

func clonePacket(p *rocev2.Packet) rocev2.Packet {
	c := *p
	c.Payload = slices.Clone(p.Payload)
	return c
}

func (s *socket) drain() {
	if s.full() {
		s.backlog = slices.Delete(s.backlog, 0, s.udp.Send(s.backlog))
	}
	if s.full() {
		s.retry.Set(socketRetry)
		return
	}
	for _, q := range inOrder(s.waiting) {
		q.wake()
	}
	clear(s.waiting)
}

// receive runs on the socket's goroutine.
func (s *socket) receive(packets []rocev2.Packet, malformed int) {
	p, f := s.port, s.port.dev.fabric
	f.Lock()
	defer f.Unlock()
	p.counters.Malformed += uint64(malformed)
	for !s.closed && len(packets) > 0 {
		run := packets[:runLength(packets)]
		packets = packets[len(run):]
		// Multicast from another port of ours has come in memory already.
		if p.neighbour(run[0].Route.Src) == nil || !run[0].Route.Dst.Addr().IsMulticast() {
			f.record(run)
			if f.trace != nil {
				f.trace.arrived(p, run)
			}
			p.receive(run)
		}
	}
}
