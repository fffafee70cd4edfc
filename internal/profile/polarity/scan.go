package polarity

import (
	"slices"
	"time"

	"gsiw/verbs"
)

const (
	// A queue stays warm for this many doorbells after its last request.
	warmLooks = 16

	// A look at a cold queue costs about a microsecond, so the sweep earns them
	// slowly while doorbells keep coming. It earns faster once they stop, as they
	// do when a program is waiting for it, and for each queue that it finds.
	busyPeriod  = 64 * time.Microsecond
	quietPeriod = 8 * time.Microsecond
	quietAfter  = 5 * time.Millisecond
	findReward  = 16
	maxCredit   = 1024
	minSweep    = 64 // looks that are worth a system call
)

// scanner finds the send queues whose doorbells were overwritten by another's.
// Any doorbell may have hidden any other, so each is followed by a look at the
// next valid bit of every queue: at once for the warm ones, and by a paced sweep
// for the rest, so that idle queues do not slow a busy one.
type scanner struct {
	all, warm []*sendQueue

	cursor, owed int // the sweep's place in all, and how far it has yet to go
	credit       int
	earned       time.Duration // when credit was last added
	rung         time.Duration // when the last doorbell was found

	batch []*sendQueue
	segs  []verbs.Segment
}

func (s *scanner) add(q *sendQueue) {
	q.place = len(s.all)
	s.all = append(s.all, q)
}

func (s *scanner) remove(q *sendQueue) {
	last := s.all[len(s.all)-1]
	s.all[q.place], last.place = last, q.place
	s.all = slices.Delete(s.all, len(s.all)-1, len(s.all))
	if s.owed > 0 {
		s.owed = len(s.all) // the queue that moved may now be behind the cursor
	}
	if q.warmth > 0 {
		s.warm = slices.DeleteFunc(s.warm, func(other *sendQueue) bool { return other == q })
	}
}

// ring passes a doorbell to the engine.
func (s *scanner) ring(q *sendQueue) {
	if q.doorbell.Ring(q.next) {
		q.drained = false
	}
	if q.warmth == 0 {
		s.warm = append(s.warm, q)
	}
	q.warmth = warmLooks
}

func (s *scanner) afterDoorbell(now time.Duration) {
	s.owed, s.rung = len(s.all), now
	s.warm = slices.DeleteFunc(s.warm, func(q *sendQueue) bool {
		if q.waiting() {
			s.batch = append(s.batch, q)
			q.warmth--
		}
		return q.warmth == 0
	})
	s.look()
}

// sweep looks at as many cold queues as it can afford, and reports whether it rang any.
func (s *scanner) sweep(now time.Duration) bool {
	if s.owed == 0 {
		return false
	}
	period := busyPeriod
	if now-s.rung > quietAfter {
		period = quietPeriod
	}
	looks := (now - s.earned) / period
	s.earned += looks * period
	if s.credit = int(min(time.Duration(s.credit)+looks, maxCredit)); s.credit < min(s.owed, minSweep) {
		return false
	}
	for ; s.owed > 0 && s.credit > 0; s.owed-- {
		s.cursor = (s.cursor + 1) % len(s.all)
		if q := s.all[s.cursor]; q.warmth == 0 && q.waiting() {
			s.batch = append(s.batch, q)
			s.credit--
		}
	}
	found := s.look()
	s.credit += found * findReward
	return found > 0
}

// look reads the valid bits of the batch together, and rings the queues that have
// a request. One that cannot be read is rung too, and so fails in the engine.
func (s *scanner) look() (found int) {
	for rest := s.batch; len(rest) > 0; {
		mem := rest[0].ring.Mem
		s.segs = s.segs[:0]
		for i := 0; i < len(rest) && rest[i].ring.Mem == mem; i++ {
			s.segs = append(s.segs, rest[i].peek())
		}
		n, err := mem.Read(s.segs)
		for i, q := range rest[:min(n+1, len(s.segs))] {
			if i == n && err != nil || q.peeked() {
				s.ring(q)
				found++
			}
			rest = rest[1:]
		}
	}
	clear(s.batch)
	s.batch = s.batch[:0]
	return found
}
