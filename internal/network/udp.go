package network

import (
	"slices"
	"time"

	"gsiw/internal/engine"
	"gsiw/internal/fifo"
	"gsiw/internal/network/socket"
	"gsiw/wire/rocev2"
)

const (
	socketRetry = 200 * time.Microsecond
	// maxBacklog bounds the bursts that wait for room in a socket.
	maxBacklog = 1024
)

// udpPort is a RoCE port's way onto the machine's network. When the socket is
// full, QPs wait rather than lose packets.
type udpPort struct {
	port    *Port
	socket  *socket.UDP
	backlog fifo.Queue[*Burst]
	waiting map[*engine.Task]struct{}
	retry   *engine.Timer
	closed  bool

	sending        *Burst // nil if the socket is free
	write, written func() // made once, so that sending allocates nothing
}

func openUDP(p *Port) (u *udpPort, err error) {
	u = &udpPort{port: p, waiting: map[*engine.Task]struct{}{}}
	u.write, u.written = u.writeBurst, u.wroteBurst
	u.retry = p.sw.engine.NewTimer(u.start)
	u.socket, err = socket.ListenUDP(p.Listen, u.receive)
	return u, err
}

// close first sends what waits, as far as there is room: it may be a last ACK.
func (u *udpPort) close() {
	left := u.backlog
	u.closed, u.backlog = true, fifo.Queue[*Burst]{}
	u.retry.Stop()
	u.port.sw.engine.Outside(func() {
		for left.Len() > 0 {
			if b := left.Pop(); !b.Corrupt {
				u.socket.Send(b.Packets)
			}
		}
		_ = u.socket.Close()
	}, nil)
}

// Congested reports whether the port's socket is behind. If so, it wakes sender
// once it has caught up.
func (p *Port) Congested(sender *engine.Task) bool {
	u := p.udp
	if u == nil || u.backlog.Len() == 0 && !u.retry.Running() {
		return false
	}
	u.waiting[sender] = struct{}{}
	return true
}

func (u *udpPort) send(b *Burst) {
	switch {
	case u.closed || u.backlog.Len() == maxBacklog:
		u.port.Counters.Lost += uint64(b.Len())
	case u.sending == nil:
		u.sending = b
		u.start()
		return
	default:
		u.backlog.Push(b.Part(0, b.Len())) // which is smaller
	}
	b.Release()
}

func (u *udpPort) start() { u.port.sw.engine.Outside(u.write, u.written) }

// writeBurst runs outside the engine, and leaves what the socket has no room for.
func (u *udpPort) writeBurst() {
	if b := u.sending; b.Corrupt {
		u.socket.SendRaw(b.Packets[0].Route, b.Wire())
		b.Packets = nil
	} else {
		b.Packets = b.Packets[u.socket.Send(b.Packets):]
	}
}

func (u *udpPort) wroteBurst() {
	if u.sending.Len() > 0 && !u.closed {
		u.retry.Set(socketRetry)
		return
	}
	u.sending.Release()
	if u.sending = u.backlog.Pop(); u.sending != nil {
		u.start()
		return
	}
	for sender := range u.waiting {
		sender.Wake()
	}
	clear(u.waiting)
}

// receive runs on the socket's goroutine.
func (u *udpPort) receive(packets []rocev2.Packet, malformed int) {
	p := u.port
	p.sw.engine.Do(func() {
		p.Counters.Malformed += uint64(malformed)
		// Multicast from another port of the switch has come in memory already.
		if len(p.groups) > 0 {
			packets = slices.DeleteFunc(packets, func(in rocev2.Packet) bool {
				return in.Route.Dst.Addr().IsMulticast() && p.Neighbour(in.Route.Src) != nil
			})
		}
		if !u.closed && len(packets) > 0 {
			p.Link.Carry(&Burst{Port: p, Inbound: true, Packets: packets})
		}
	})
}
