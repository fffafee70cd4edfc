package inject

import (
	"time"

	"gsiw/internal/engine"
	"gsiw/internal/fault"
	"gsiw/internal/network"
	"gsiw/verbs"
)

const (
	// reorderWait is how long a reordered packet waits for one to overtake it.
	reorderWait = time.Millisecond
	// maxHeld bounds the delayed and reordered packets. More are lost.
	maxHeld = 1 << 14
)

// link applies the packet rules. A burst on which none fires goes on whole.
type link struct {
	*Injector
	next network.Link

	held      int                      // delayed and reordered packets
	reordered map[sender]*engine.Timer // releases a packet that waits to be overtaken
	streams   map[*network.Stream]*streamQueue
}

// sender is one whose packets can overtake each other.
type sender struct {
	port *network.Port
	flow *network.Flow
}

// Wrap returns a link that passes what the rules leave of each burst to next.
func (in *Injector) Wrap(next network.Link) network.Link {
	return &link{Injector: in, next: next, reordered: map[sender]*engine.Timer{}, streams: map[*network.Stream]*streamQueue{}}
}

func (l *link) Carry(b *network.Burst) {
	switch {
	case b.Inbound:
		l.next.Carry(b)
	case b.Stream != nil:
		l.carryStream(b)
	case l.set.Armed(fault.LevelPacket) || len(l.reordered) > 0:
		l.carryPackets(b)
	default:
		l.next.Carry(b)
	}
}

// fate is what the rules do to one transmission.
type fate struct {
	lost, duplicate, reorder, corrupt, disconnect bool
	delay                                         time.Duration
}

func fateOf(fired []*fault.Active) (f fate) {
	for _, a := range fired {
		f.lost = f.lost || a.Action == fault.Drop
		f.duplicate = f.duplicate || a.Action == fault.Duplicate
		f.reorder = f.reorder || a.Action == fault.Reorder
		f.corrupt = f.corrupt || a.Action == fault.Corrupt
		f.disconnect = f.disconnect || a.Action == fault.Disconnect
		f.delay += a.By
	}
	return f
}

func burstSubject(b *network.Burst) fault.Subject {
	s := fault.Subject{Node: b.Port.Node, Device: b.Port.Device, Port: b.Port.Num}
	if f := b.Flow; f != nil {
		s.PID, s.Command, s.QP, s.QPN = f.PID, f.Command, f.Order, f.QPN
	}
	return s
}

// pass sends on a copy of the packets or frames from i to before j.
func (l *link) pass(b *network.Burst, i, j int, f network.Fate) {
	if i < j {
		part := b.Part(i, j)
		part.Fate = f
		l.next.Carry(part)
	}
}

func (l *link) carryPackets(b *network.Burst) {
	s, from, passed := burstSubject(b), sender{b.Port, b.Flow}, 0
	for i := range b.Packets {
		l.describePacket(&s, b, i)
		fired := l.set.Match(fault.LevelPacket, l.fabric.Now(), &s)
		if len(fired) > 0 || len(l.reordered) > 0 && l.reordered[from] != nil {
			l.pass(b, passed, i, network.Sent)
			l.strike(b.Part(i, i+1), fateOf(l.announce(fired, &s)))
			passed = i + 1
		}
	}
	if passed == 0 {
		l.next.Carry(b)
		return
	}
	l.pass(b, passed, b.Len(), network.Sent)
	b.Release()
}

// strike does to a burst of one packet what the rules ask for.
func (l *link) strike(b *network.Burst, f fate) {
	from := sender{b.Port, b.Flow}
	overtaken := l.reordered[from]
	switch {
	case f.lost:
		l.pass(b, 0, 1, network.Dropped)
		return
	case f.corrupt:
		b.Corrupt = true
		l.pass(b, 0, 1, network.Sent)
		b.Corrupt = false
	case f.reorder && overtaken == nil:
		if t := l.hold(b, reorderWait+f.delay, func() { delete(l.reordered, from) }); t != nil {
			l.reordered[from] = t
		}
		return
	case f.delay > 0:
		l.hold(b, f.delay, func() {})
	case f.duplicate:
		l.pass(b, 0, 1, network.Duplicated)
	default:
		l.next.Carry(b)
	}
	if f.duplicate {
		l.pass(b, 0, 1, network.Duplicate)
	}
	if overtaken != nil {
		overtaken.Set(0)
	}
}

// hold sends a packet later, and returns the timer that does so, unless too many are held.
func (l *link) hold(b *network.Burst, d time.Duration, released func()) *engine.Timer {
	if l.held == maxHeld {
		l.pass(b, 0, 1, network.Dropped)
		return nil
	}
	l.held++
	l.pass(b, 0, 1, network.Held)
	return l.fabric.After(d, func() {
		l.held--
		released()
		l.pass(b, 0, 1, network.Released)
	})
}

// describePacket completes the subject of a burst for one of its packets.
func (l *link) describePacket(s *fault.Subject, b *network.Burst, i int) {
	p := &b.Packets[i]
	if s.Peer, s.Op = b.Port.PeerAddr(p.Route.Dst, p.Route.LRH.DLID), packetOp(p); b.Flow == nil {
		return
	}
	first := b.Flow.FirstPSN
	if p.Opcode.Op().IsResponse() {
		first = b.Flow.PeerFirstPSN
	}
	if l.tries[s.QP] == nil {
		l.tries[s.QP] = tries{}
	}
	s.PSN, s.Try = int(p.PSN.Add(-int(first))), l.tries[s.QP].count(s.Op, p.PSN)
	s.Length = l.sizeOf(s)
}

// maxTries is how many packets of a kind a QP's tries remember, which is more than a window.
const maxTries = 1 << 13

// tries counts how often a QP has sent each packet. A PSN has its place in a
// ring, which doubles rather than forget one.
type tries map[fault.Op][]try

type try struct {
	psn verbs.PSN
	n   uint32
}

// count returns which transmission of a packet this is.
func (t tries) count(op fault.Op, psn verbs.PSN) int {
	ring := t[op]
	place := func() *try { return &ring[int(psn)&(len(ring)-1)] }
	for len(ring) == 0 || len(ring) < maxTries && place().n > 0 && place().psn != psn {
		old := ring
		ring = make([]try, max(1, 2*len(old)))
		for _, earlier := range old {
			if earlier.n > 0 {
				ring[int(earlier.psn)&(len(ring)-1)] = earlier
			}
		}
		t[op] = ring
	}
	if place().psn != psn {
		*place() = try{psn: psn}
	}
	place().n++
	return int(place().n)
}
