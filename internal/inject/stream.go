package inject

import (
	"gsiw/internal/engine"
	"gsiw/internal/fault"
	"gsiw/internal/fifo"
	"gsiw/internal/network"
	"gsiw/verbs"
)

// streamQueue is what TCP makes of faults. It hides them from iWARP, so an FPDU
// that is lost or late holds up all that follows it. A stream has a queue only
// while something waits.
type streamQueue struct {
	*link
	stream *network.Stream
	timer  *engine.Timer
	bursts fifo.Queue[*network.Burst]

	// Of the first frame that is left.
	tries   int
	delayed *network.Burst // that frame, if the rules have seen it and only delayed it
}

func (l *link) carryStream(b *network.Burst) {
	q := l.streams[b.Stream]
	switch {
	case b.Signal == network.Ended && q != nil:
		q.timer.Stop()
		delete(l.streams, b.Stream)
		l.next.Carry(b)
	case b.Signal != 0 && (b.Signal != network.FIN || q == nil && !b.Stream.Separated()):
		l.next.Carry(b)
	case q != nil:
		q.bursts.Push(b)
	case b.Stream.Passable() && !l.set.Armed(fault.LevelPacket):
		l.next.Carry(b)
	default:
		// A fault may end the connection, which must wait until its sender has finished.
		q = &streamQueue{link: l, stream: b.Stream}
		q.bursts.Push(b)
		q.timer = l.fabric.After(0, q.pump)
		l.streams[b.Stream] = q
	}
}

// pump sends what may leave, in order.
func (q *streamQueue) pump() {
	if b := q.delayed; b != nil {
		q.delayed = nil
		q.pass(b, 0, 1, network.Released)
	}
	for q.streams[q.stream] == q && !q.timer.Running() {
		switch {
		case q.bursts.Len() == 0:
			delete(q.streams, q.stream)
		case (*q.bursts.Front()).Signal != 0 && q.stream.Separated():
			q.tries++
			q.retransmit()
		case (*q.bursts.Front()).Signal != 0:
			q.next.Carry(q.bursts.Pop())
		default:
			q.sendSome(*q.bursts.Front())
		}
	}
}

func (q *streamQueue) retransmit() {
	if wait, again := q.stream.Retransmit(q.tries); again {
		q.timer.Set(wait)
	}
}

// sendSome takes the oldest burst as far as the first frame that something happens to.
func (q *streamQueue) sendSome(b *network.Burst) {
	s := burstSubject(b)
	s.Peer = q.stream.Remote().Addr()
	for i := range b.Len() {
		q.tries++
		s.Op, s.PSN, s.Try = frameOp(b, i), b.Index+i, q.tries
		s.Length = q.sizeOf(&s)
		var fired []*fault.Active
		passable := q.stream.Passable()
		if passable {
			fired = q.set.Match(fault.LevelPacket, q.fabric.Now(), &s)
		}
		if passable && len(fired) == 0 && q.tries == 1 {
			q.tries = 0
			continue
		}
		q.pass(b, 0, i, network.Sent)
		f := fateOf(q.announce(fired, &s))
		if f.lost = f.lost || !passable; q.strike(b.Part(i, i+1), f) {
			q.tries, i = 0, i+1
		}
		if i < b.Len() {
			*q.bursts.Front() = b.Part(i, b.Len())
		} else {
			q.bursts.Pop()
		}
		b.Release()
		return
	}
	q.next.Carry(q.bursts.Pop())
}

// strike does to a burst of one frame what the rules ask for, and reports whether it gets through.
func (q *streamQueue) strike(b *network.Burst, f fate) bool {
	b.Retry, b.Corrupt = q.tries > 1, f.corrupt
	if f.reorder { // TCP holds back what overtook it
		f.delay += reorderWait
	}
	switch {
	case f.disconnect:
		q.pass(b, 0, 1, network.Dropped)
		q.stream.Fail(verbs.WRFlushErr, &verbs.Failure{Cause: verbs.CauseInjected, Reason: "a fault rule reset the connection"})
		return false
	case f.lost:
		q.pass(b, 0, 1, network.Dropped)
		q.retransmit()
		return false
	case f.delay > 0:
		q.pass(b, 0, 1, network.Held)
		q.delayed = b
		q.timer.Set(f.delay)
	case f.duplicate:
		q.pass(b, 0, 1, network.Duplicated)
	default:
		q.next.Carry(b)
	}
	if peer := q.stream.Peer(); f.duplicate && peer != nil { // whose TCP discards the copy
		peer.Port().Counters.DuplicateRequest++
	}
	return true
}
