package network

import (
	"net/netip"
	"slices"

	"gsiw/internal/engine"
	"gsiw/internal/fifo"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// Switch joins ports. It is the link at the end of every port's own.
type Switch struct {
	// Separated, if not nil, reports whether all that passes between two ports is lost.
	Separated func(a, b *Port) bool

	engine *engine.Engine
	trunk  *Trunk // or nil
	ports  []*Port
	byGID  map[verbs.GID][]*Port

	byLID      map[verbs.LID]*Port // nil for one that has been unplugged
	groupsMade uint32

	queue     fifo.Queue[*Burst]
	deliver   *engine.Task
	spare     []*Burst
	crossings fifo.Queue[*crossing] // spare ones

	pacers map[verbs.GID]*pacer
}

// NewSwitch returns a switch with no ports.
func NewSwitch(e *engine.Engine) *Switch {
	s := &Switch{engine: e, byGID: map[verbs.GID][]*Port{}, byLID: map[verbs.LID]*Port{}, pacers: map[verbs.GID]*pacer{}}
	s.deliver = e.NewTask(engine.Arrival, s.deliverAll)
	return s
}

// Engine returns the engine that the switch runs in.
func (s *Switch) Engine() *engine.Engine { return s.engine }

// Idle reports whether no port has a stream, a listener or a remote peer.
func (s *Switch) Idle() bool {
	return len(s.pacers) == 0 && !slices.ContainsFunc(s.ports, func(p *Port) bool { return len(p.streams)+len(p.listeners) > 0 })
}

// Has reports whether a port here or on the trunk has an address.
func (s *Switch) Has(addr netip.Addr) bool {
	gid := verbs.GIDOf(addr)
	return len(s.byGID[gid]) > 0 || s.trunk.port(gid) != nil
}

func (s *Switch) index() {
	clear(s.byGID)
	for _, p := range s.ports {
		if p.LID != 0 {
			s.byGID[p.GID] = append(s.byGID[p.GID], p)
		}
		for _, a := range p.addrs {
			if gid := verbs.GIDOf(a); a.IsValid() && !slices.Contains(s.byGID[gid], p) {
				s.byGID[gid] = append(s.byGID[gid], p)
			}
		}
	}
	if s.trunk != nil {
		s.trunk.list(s)
	}
}

// Carry implements Link.
func (s *Switch) Carry(b *Burst) {
	switch {
	case b.Inbound && b.Stream == nil:
		for packets := b.Packets; len(packets) > 0; {
			run := firstRun(packets)
			b.Port.receive(nil, run)
			packets = packets[len(run):]
		}
	case b.Inbound:
		b.Stream.receive(b)
	case b.Leaves():
		s.queue.Push(b)
		s.deliver.Wake()
	default:
		if b.Fate != Held {
			b.Port.Counters.Lost += uint64(b.Len())
		}
		b.Release()
	}
}

func (s *Switch) deliverAll() (moved int) {
	for s.queue.Len() > 0 {
		b := s.queue.Pop()
		if moved += len(b.Data) + payloadBytes(b.Packets); b.Stream != nil {
			b.Stream.deliver(b)
		} else {
			s.route(b)
		}
	}
	return moved
}

// route gives each packet to the ports here that it is for, or else to the socket.
func (s *Switch) route(b *Burst) {
	from, remote := b.Port, b.Packets[:0]
	for packets := b.Packets; len(packets) > 0; {
		run := firstRun(packets)
		packets = packets[len(run):]
		way := run[0].Route
		switch to := from.next(&way); {
		case from.SeparatedFrom(to):
			from.Counters.Lost += uint64(len(run))
		case to != nil && to.sw != s && len(run) == b.Len():
			s.forward(b, to)
			return
		case to != nil && to.sw != s:
			end := b.Len() - len(packets)
			s.forward(b.Part(end-len(run), end), to)
		case to != nil && b.Corrupt:
			to.Counters.Malformed++
		case to != nil:
			to.receive(b.Flow, run)
		case from.toGroup(&way):
			for _, member := range s.ports {
				if member.groups[way.Dst] && member.Transport == from.Transport && !b.Corrupt && !from.SeparatedFrom(member) {
					member.receive(b.Flow, run)
				}
			}
			if from.canJoin(way.Dst) && way.Src == verbs.GIDOf(from.Listen) {
				remote = append(remote, run...)
			}
		case from.udp != nil:
			remote = append(remote, run...)
		default:
			from.Counters.Lost += uint64(len(run))
		}
	}
	if b.Packets = remote; len(remote) > 0 {
		from.udp.send(b)
	} else {
		b.Release()
	}
}

// firstRun returns the packets at the front that go to the same QP as the first.
func firstRun(packets []rocev2.Packet) []rocev2.Packet {
	n := 1
	for n < len(packets) && packets[n].DestQPN == packets[0].DestQPN && packets[n].Route.Dst == packets[0].Route.Dst &&
		packets[n].Route.LRH == packets[0].Route.LRH {
		n++
	}
	return packets[:n]
}

func payloadBytes(packets []rocev2.Packet) (n int) {
	for i := range packets {
		n += len(packets[i].Payload)
	}
	return n
}
