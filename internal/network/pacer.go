package network

import (
	"math"
	"time"

	"gsiw/internal/engine"
	"gsiw/internal/fifo"
	"gsiw/verbs"
)

const (
	// packetCost is what a full packet takes of a socket's buffer, at worst.
	packetCost = 9 << 10
	// The bounds of a pacer's limit, in packets.
	minInFlight = 32
	maxInFlight = 1024
	// pacerPatience is how long QPs wait behind packets that get no answer.
	pacerPatience = 20 * time.Millisecond
)

// pacer keeps all RC traffic to one remote address within what its socket
// buffer holds, which is taken to be as large as ours.
type pacer struct {
	sw       *Switch
	peer     verbs.GID
	members  int
	limit    int
	inFlight int
	overdue  int // of those, the ones that no longer count against the limit
	waiting  fifo.Queue[*Share]
	timer    *engine.Timer
}

func (p *pacer) room() int { return p.limit + p.overdue - p.inFlight }

// admit wakes the next waiting QP if there is room. That one's turn admits the next.
func (p *pacer) admit() {
	for p.waiting.Len() > 0 && p.room() > 0 {
		if s := p.waiting.Pop(); s.pacer == p {
			s.waiting, s.admitted = false, true
			s.sender.Wake()
			break
		}
	}
	if p.waiting.Len() > 0 && !p.timer.Running() {
		p.timer.Set(pacerPatience)
	}
}

// stopWaitingForAnswers keeps one QP whose peer has gone from holding up the others.
func (p *pacer) stopWaitingForAnswers() {
	p.overdue = p.inFlight
	p.admit()
}

// Share is a QP's part of the packets that may be on their way to a remote
// address. The zero value has no limit.
type Share struct {
	sender   *engine.Task
	pacer    *pacer
	charged  int
	waiting  bool
	admitted bool // it is this QP's turn, whoever else waits
}

// Join starts pacing a QP, if its peer is behind a socket. sender is woken when it may go on.
func (s *Share) Join(from *Port, peer verbs.GID, sender *engine.Task) {
	if from.udp == nil || from.Neighbour(peer) != nil {
		return
	}
	sw := from.sw
	p := sw.pacers[peer]
	if p == nil {
		p = &pacer{sw: sw, peer: peer, limit: min(max(from.udp.socket.ReceiveBuffer()/packetCost, minInFlight), maxInFlight)}
		p.timer = sw.engine.NewTimer(p.stopWaitingForAnswers)
		sw.pacers[peer] = p
	}
	p.members++
	*s = Share{sender: sender, pacer: p}
}

// Leave undoes Join, if there was one.
func (s *Share) Leave() {
	p := s.pacer
	if p == nil {
		return
	}
	s.charge(0)
	*s = Share{}
	p.admit()
	if p.members--; p.members == 0 {
		p.timer.Stop()
		delete(p.sw.pacers, p.peer)
	}
}

// Credit returns how many packets the QP may add in this turn.
func (s *Share) Credit() int {
	if s.pacer == nil {
		return math.MaxInt32
	}
	admitted := s.admitted
	if s.admitted = false; !admitted && s.pacer.waiting.Len() > 0 {
		return 0
	}
	return s.pacer.room()
}

func (s *Share) charge(inFlight int) {
	p := s.pacer
	if inFlight < s.charged {
		p.timer.Stop()
	}
	p.inFlight += inFlight - s.charged
	p.overdue = min(p.overdue, p.inFlight)
	s.charged = inFlight
}

// Update takes note of the QP's unanswered packets, and of whether it wants more credit.
func (s *Share) Update(inFlight int, starved bool) {
	if s.pacer == nil {
		return
	}
	s.charge(inFlight)
	if starved && !s.waiting && !s.admitted {
		s.waiting = true
		s.pacer.waiting.Push(s)
	}
	s.pacer.admit()
}
