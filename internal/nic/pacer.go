package nic

import (
	"math"
	"time"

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
	peer     verbs.GID
	members  int
	limit    int
	inFlight int
	forgiven int // of those, the ones that are no longer waited for
	waiting  fifo[*QP]
	timer    *Timer
}

func (p *pacer) room() int { return p.limit + p.forgiven - p.inFlight }

// admit wakes the next waiting QP if there is room. That one's turn admits the next.
func (p *pacer) admit() {
	for p.waiting.len() > 0 && p.room() > 0 {
		q := p.waiting.pop()
		if q.share.pacer == p {
			q.share.waiting, q.share.admitted = false, true
			q.wake()
			break
		}
	}
	if p.waiting.len() > 0 && !p.timer.running() {
		p.timer.Set(pacerPatience)
	}
}

// forgive keeps one QP whose peer has gone from holding up the others.
func (p *pacer) forgive() {
	p.forgiven = p.inFlight
	p.admit()
}

// share is a QP's part in a pacer. The zero value has no limit.
type share struct {
	qp       *QP
	pacer    *pacer
	charged  int
	waiting  bool
	admitted bool // it is this QP's turn, whoever else waits
}

func (s *share) join(q *QP, peer verbs.GID) {
	f := q.fabric()
	p := f.pacers[peer]
	if p == nil {
		p = &pacer{peer: peer, limit: min(max(q.port.socket.udp.ReceiveBuffer()/packetCost, minInFlight), maxInFlight)}
		p.timer = f.NewTimer(p.forgive)
		f.pacers[peer] = p
	}
	p.members++
	*s = share{qp: q, pacer: p}
}

func (s *share) leave() {
	p := s.pacer
	if p == nil {
		return
	}
	f := s.qp.fabric()
	s.charge(0)
	*s = share{}
	p.admit()
	if p.members--; p.members == 0 {
		p.timer.Stop()
		delete(f.pacers, p.peer)
	}
}

// credit returns how many packets the QP may add in this turn.
func (s *share) credit() int {
	if s.pacer == nil {
		return math.MaxInt32
	}
	admitted := s.admitted
	if s.admitted = false; !admitted && s.pacer.waiting.len() > 0 {
		return 0
	}
	return s.pacer.room()
}

func (s *share) charge(inFlight int) {
	p := s.pacer
	if inFlight < s.charged {
		p.timer.Stop()
	}
	p.inFlight += inFlight - s.charged
	p.forgiven = min(p.forgiven, p.inFlight)
	s.charged = inFlight
}

func (s *share) update() {
	if s.pacer == nil {
		return
	}
	s.charge(s.qp.core.InFlight())
	if s.qp.core.Starved() && !s.waiting && !s.admitted {
		s.waiting = true
		s.pacer.waiting.push(s.qp)
	}
	s.pacer.admit()
}
