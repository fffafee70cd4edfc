// Package doorbell finds the doorbells that a provider rings by a plain store,
// and decides when a CQ that is armed that way raises its event.
//
// A card sees every store. A poller sees only the last one at each address, and
// sees it late. A [Scanner] makes up for the first, and an [Arming] for both. They
// read shared pages and the program's memory, and leave all ringing to the profile.
package doorbell

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"gsiw/internal/engine"
	"gsiw/verbs"
)

// Scanner polls the doorbells of one context.
//
// Where queues share a doorbell, one store may hide any number of others. The
// profile then calls Search, and each watched queue is checked in the program's
// memory: the recently used ones at once, and the idle ones by a sweep that is
// paced so that they do not slow a busy queue.
type Scanner struct {
	// Empty is what a word holds until the provider stores to it.
	Empty uint64
	// Repeat makes searches recur at doubling intervals. It is for a provider that
	// writes its record after the doorbell, and may be preempted in between.
	Repeat bool

	engine *engine.Engine
	polls  uint64
	found  bool // since the last Poll

	words  []*Word
	window *Window // or nil

	watches, recent []*Watch
	woken           []*Watch // idle until just now
	searchedAt      time.Duration
	searchAt, pause time.Duration // of the next search
	cursor, unswept int
	credit          int
	creditedAt      time.Duration

	batch []*Watch
	segs  []verbs.Segment
}

const (
	wordSize = 8
	pageSize = 4096
	never    = time.Duration(1<<63 - 1)

	// A queue counts as recent for this many searches after its last request.
	recentSearches = 16

	// Programs often use their queues in the order of creation. So when an idle one
	// wakes, this many before it are checked at once.
	neighbours = 16

	minPause, maxPause = 50 * time.Microsecond, time.Second

	// The sweep pays pageCost for each page that it reads, which takes about a
	// microsecond, and 1 for each further queue there. It earns a page in each
	// busyPeriod, or in each quietPeriod once doorbells have stopped, as they do
	// when a program is waiting. A queue that it finds earns a reward.
	pageCost    = 64
	busyPeriod  = 64 * time.Microsecond
	quietPeriod = 8 * time.Microsecond
	quietAfter  = 5 * time.Millisecond
	reward      = 16 * pageCost
	maxCredit   = 1024 * pageCost
	minSweep    = 64 // pages that are worth a system call
)

// NewScanner returns a scanner that the engine polls until Close.
func NewScanner(e *engine.Engine) *Scanner {
	s := &Scanner{engine: e, credit: maxCredit}
	e.AddPoller(s)
	return s
}

// Close stops the polling.
func (s *Scanner) Close() { s.engine.RemovePoller(s) }

// Polls counts the polls that have ended.
func (s *Scanner) Polls() uint64 { return s.polls }

// Poll reports whether any doorbell was found since the last call.
func (s *Scanner) Poll() (found bool) {
	for _, w := range s.words {
		w.Take()
	}
	if s.window != nil {
		s.window.takeAll()
	}
	if now := s.engine.Now(); len(s.watches) > 0 {
		if now >= s.searchAt {
			s.search(now)
		}
		s.addNeighbours()
		for s.sweep(now); len(s.batch) > 0; s.addNeighbours() {
			s.read()
		}
	}
	s.polls++
	found, s.found = s.found, false
	return found
}

// Word is a doorbell in a page that the provider maps.
type Word struct {
	// Offset is that in the Region of its Window, if it has one.
	Offset int

	scanner *Scanner
	word    *atomic.Uint64
	rung    func(value uint64)
}

// AddWord empties a word, and has rung called with each value that is found there.
func (s *Scanner) AddWord(word *atomic.Uint64, rung func(value uint64)) *Word {
	w := &Word{scanner: s, word: word, rung: rung}
	s.words = append(s.words, w)
	w.Clear()
	return w
}

// Take looks at the word now. It empties it, as a value may be stored twice.
func (w *Word) Take() {
	if w.word.Load() == w.scanner.Empty { // which, unlike a swap, leaves the line in the program's cache
		return
	}
	if value := w.word.Swap(w.scanner.Empty); value != w.scanner.Empty {
		w.scanner.found = true
		w.rung(value)
	}
}

// Clear drops a value that has not been taken.
func (w *Word) Clear() { w.word.Store(w.scanner.Empty) }

// Remove undoes AddWord or Window.Add.
func (w *Word) Remove() {
	if s := w.scanner; w.Offset > 0 {
		s.window.remove(w)
	} else {
		s.words = slices.DeleteFunc(s.words, func(other *Word) bool { return other == w })
	}
}

// Queue is one whose requests can be found without its doorbell.
type Queue interface {
	// Probe returns the address of the record or valid bit that tells of a new
	// request, or false if the device would find one by itself.
	Probe() (addr uint64, ok bool)
	// Look gets the bytes from there to the end of the aligned word, or nil if they
	// cannot be read. If they are news, it rings the queue's doorbell.
	Look(b []byte) (rang bool)
}

// Watch is a Queue in a scanner.
type Watch struct {
	scanner *Scanner
	mem     verbs.Memory
	queue   Queue
	index   int
	recent  int // searches until it counts as idle

	probed  uint64 // the poll, from 1, in which it was last in a batch
	swept   bool   // and whether the sweep put it there
	addr    uint64
	segment int
}

// Watch adds a queue to the searches.
func (s *Scanner) Watch(mem verbs.Memory, q Queue) *Watch {
	w := &Watch{scanner: s, mem: mem, queue: q, index: len(s.watches)}
	s.watches = append(s.watches, w)
	return w
}

// Hint marks the queue as recently used.
func (w *Watch) Hint() {
	if w.recent == 0 {
		w.scanner.recent, w.scanner.woken = append(w.scanner.recent, w), append(w.scanner.woken, w)
	}
	w.recent = recentSearches
}

// Remove undoes Scanner.Watch.
func (w *Watch) Remove() {
	s, last := w.scanner, len(w.scanner.watches)-1
	s.watches[w.index], s.watches[last].index = s.watches[last], w.index
	s.watches, w.queue = slices.Delete(s.watches, last, last+1), nil
	if s.unswept > 0 {
		s.unswept = last // the queue that moved may now be behind the cursor
	}
}

// Search has every watched queue checked, starting in the present or next Poll.
func (s *Scanner) Search() { s.searchedAt, s.searchAt, s.pause = s.engine.Now(), 0, minPause }

// search starts a sweep, and puts the recent queues in the batch.
func (s *Scanner) search(now time.Duration) {
	s.unswept, s.searchAt = len(s.watches), never
	if s.Repeat {
		s.searchAt, s.pause = now+s.pause, min(max(2*s.pause, minPause), maxPause)
	}
	s.recent = slices.DeleteFunc(s.recent, func(w *Watch) bool {
		if w.queue != nil && (w.recent == 1 || s.probe(w)) {
			w.recent-- // at 0 it is left to the sweep
		}
		return w.queue == nil || w.recent == 0
	})
}

func (s *Scanner) probe(w *Watch) (ok bool) {
	if w.probed == s.polls+1 {
		return false
	}
	if w.addr, ok = w.queue.Probe(); ok {
		s.batch, w.probed, w.swept = append(s.batch, w), s.polls+1, false
	}
	return ok
}

func (s *Scanner) addNeighbours() {
	n := len(s.watches)
	for _, w := range s.woken {
		for i := 1; i <= min(neighbours, n-1); i++ {
			if other := s.watches[(w.index+n-i)%n]; other.recent == 0 {
				s.probe(other)
			}
		}
	}
	s.woken = slices.Delete(s.woken, 0, len(s.woken))
}

// sweep adds as many idle queues as it can pay for.
func (s *Scanner) sweep(now time.Duration) {
	if s.unswept == 0 {
		return
	}
	period := busyPeriod
	if now-s.searchedAt > quietAfter {
		period = quietPeriod
	}
	pages := (now - s.creditedAt) / period
	s.creditedAt += pages * period
	if s.credit = min(s.credit+int(pages)*pageCost, maxCredit); s.credit < min(s.unswept, minSweep)*pageCost {
		return
	}
	for page := uint64(0); s.unswept > 0 && s.credit > 0; s.unswept-- {
		s.cursor = (s.cursor + 1) % len(s.watches)
		w := s.watches[s.cursor]
		if w.recent > 0 || !s.probe(w) {
			continue
		}
		w.swept = true
		if s.credit--; w.addr/pageSize != page {
			page, s.credit = w.addr/pageSize, s.credit+1-pageCost
		}
	}
}

// read shows each queue of the batch its word, with one call for each process.
func (s *Scanner) read() {
	slices.SortFunc(s.batch, func(a, b *Watch) int { return cmp.Compare(a.addr, b.addr) })
	for rest := s.batch; len(rest) > 0; {
		group := s.gather(rest)
		n, _ := group[0].mem.Read(s.segs) // segment n has failed, if there is one
		for _, w := range group {
			if w.segment > n {
				break
			}
			var b []byte
			if seg := s.segs[w.segment]; w.segment < n {
				b = seg.Data[w.addr-seg.Addr:][:wordSize-w.addr%wordSize]
			}
			if rest = rest[1:]; w.queue.Look(b) {
				if s.found = true; w.swept {
					s.credit += reward
				}
				w.Hint()
			}
		}
	}
	s.batch = slices.Delete(s.batch, 0, len(s.batch))
}

// gather makes a segment for each page of the leading watches that share a process,
// and returns those. It takes whole words, since the kernel may tear a shorter copy.
func (s *Scanner) gather(watches []*Watch) []*Watch {
	s.segs = s.segs[:0]
	for i, w := range watches {
		if w.mem != watches[0].mem {
			return watches[:i]
		}
		word := w.addr &^ (wordSize - 1)
		if n := len(s.segs); i == 0 || word/pageSize != s.segs[n-1].Addr/pageSize {
			s.segs = slices.Grow(s.segs, 1)[:n+1] // with the buffer that it had before
			s.segs[n].Addr = word
		}
		w.segment = len(s.segs) - 1
		seg := &s.segs[w.segment]
		length := int(word + wordSize - seg.Addr)
		seg.Data = slices.Grow(seg.Data[:0], length)[:length]
	}
	return watches
}
