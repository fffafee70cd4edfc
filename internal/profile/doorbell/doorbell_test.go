package doorbell

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"gsiw/cq"
	"gsiw/internal/arena"
	"gsiw/internal/engine"
	"gsiw/internal/profile/dma/dmatest"
	"gsiw/verbs"
)

func newScanner() *Scanner {
	return NewScanner(engine.NewVirtual())
}

func TestAWordIsFoundEachTimeUntilRemoved(t *testing.T) {
	s := newScanner()
	s.Empty = 9
	var words [3]atomic.Uint64
	var rung [3]int
	var added []*Word
	for i := range words {
		added = append(added, s.AddWord(&words[i], func(uint64) { rung[i]++ }))
	}
	added[0].Remove()
	for range 2 {
		words[0].Store(0)
		words[2].Store(0)
		if !s.Poll() || s.Poll() {
			t.Fatal("a store was missed, or found twice")
		}
	}
	if rung != [3]int{0, 0, 2} {
		t.Errorf("the words were rung %v times", rung)
	}
}

func TestEachWordOfAWindowIsFound(t *testing.T) {
	const words = 300
	a, err := arena.New("test")
	if err != nil {
		t.Fatal(err)
	}
	defer a.Close()
	w, err := NewWindow(engine.NewVirtual(), a, words)
	if err != nil {
		t.Fatal(err)
	}
	w.Empty = 9
	var added []*Word
	var rung []int
	for i := range words {
		added = append(added, w.Add(func(uint64) { rung = append(rung, i) }))
	}
	for i, word := range added {
		word.word.Store(0)
		if rung = nil; !w.Poll() || w.Poll() || !slices.Equal(rung, []int{i}) {
			t.Fatalf("a store to word %d rang %v", i, rung)
		}
	}
	added[1].Remove()
	for _, word := range added { // all alike, but not empty
		word.word.Store(0)
	}
	if rung = nil; !w.Poll() || len(rung) != words-1 {
		t.Errorf("%d of %d words were rung", len(rung), words-1)
	}
}

// record is a queue whose record is one byte.
type record struct {
	addr       uint64
	seen       byte
	unreadable bool
}

func (r *record) Probe() (uint64, bool) { return r.addr, true }

func (r *record) Look(b []byte) bool {
	if r.unreadable = b == nil; r.unreadable || b[0] == r.seen {
		return false
	}
	r.seen = b[0]
	return true
}

func watchRecords(s *Scanner, mem *dmatest.Process, n, stride int) []record {
	records, base := make([]record, n), mem.Alloc(n*stride)
	for i := range records {
		records[i].addr = base + uint64(i*stride)
		s.Watch(mem, &records[i])
	}
	return records
}

func TestOneSearchReadsEveryRecordOfAFewPages(t *testing.T) {
	s, mem := newScanner(), &dmatest.Process{}
	records, lost := watchRecords(s, mem, 8000, 4), record{addr: 8}
	s.Watch(mem, &lost)
	s.Poll()
	mem.At(records[4321].addr, 1)[0], mem.Reads = 7, 0
	if s.Poll() {
		t.Fatal("a record was read with no doorbell")
	}
	if s.Search(); !s.Poll() || records[4321].seen != 7 || records[4322].seen != 0 || !lost.unreadable || mem.Reads != 2 {
		t.Errorf("%d reads gave %+v and %+v", mem.Reads, records[4321], lost)
	}
}

func TestIdleQueuesAreSweptAtAPace(t *testing.T) {
	s, mem := newScanner(), &dmatest.Process{}
	records := watchRecords(s, mem, 3000, pageSize)
	last := &records[0] // the cursor starts after it
	mem.At(last.addr, 1)[0] = 1
	for s.Search(); last.seen == 0 && s.engine.Now() < time.Second; {
		s.engine.Advance(100 * time.Microsecond)
	}
	if took := s.engine.Now(); took < quietAfter || took > 50*time.Millisecond {
		t.Errorf("the last queue was found after %v", took)
	}
	mem.At(last.addr, 1)[0] = 2
	if s.Search(); !s.Poll() {
		t.Error("a recent queue had to wait for the sweep")
	}
}

func TestQueuesUsedInOrderNeedNoSweep(t *testing.T) {
	s, mem := newScanner(), &dmatest.Process{}
	records := watchRecords(s, mem, 3000, pageSize)
	for i := 2000; i <= 2100; i++ {
		mem.At(records[i].addr, 1)[0] = 1
	}
	s.watches[2100].Hint()
	s.Search()
	if s.Poll(); records[2000].seen == 0 {
		t.Error("the first of a run of overwritten doorbells was left to the sweep")
	}
}

func TestArming(t *testing.T) {
	const plain, solicited = false, true
	var s *Scanner
	var a *Arming
	var events, unread int
	take := func(solicited bool) {
		if a.TakeArm(solicited) {
			events++
		}
	}
	add := func(solicited bool) {
		a.Added(a.end+1, &verbs.Completion{Solicited: solicited})
		take(solicited)
	}
	for name, c := range map[string]struct {
		play        func()
		soon, later int // events at once, and after Grace
	}{
		"never armed":             {func() { add(solicited) }, 0, 0},
		"one event for one arm":   {func() { a.Arm(cq.ArmAny); add(plain); add(plain) }, 1, 1},
		"never narrowed":          {func() { a.Arm(cq.ArmAny); a.Arm(cq.ArmSolicited); add(plain) }, 1, 1},
		"certainly solicited":     {func() { a.Arm(cq.ArmSolicited); add(plain) }, 0, 0},
		"probably solicited":      {func() { a.Guess(cq.ArmSolicited); add(plain) }, 0, 1},
		"solicited within Grace":  {func() { a.Guess(cq.ArmSolicited); add(plain); add(solicited) }, 1, 1},
		"guessed, with no entry":  {func() { a.Guess(cq.ArmSolicited); a.Backdate(0) }, 0, 0},
		"guessed, and late":       {func() { add(plain); a.Guess(cq.ArmSolicited); a.Backdate(0) }, 0, 1},
		"guessed behind an event": {func() { unread = 1; a.Guess(cq.ArmAny); add(plain) }, 0, 0},
		"late":                    {func() { add(plain); a.Arm(cq.ArmAny); a.Backdate(0) }, 1, 1},
		"late, and all polled":    {func() { add(plain); a.Arm(cq.ArmAny); a.Backdate(1) }, 0, 0},
		"again before the poll":   {func() { a.Arm(cq.ArmAny); add(plain); a.Arm(cq.ArmAny); a.Backdate(0) }, 1, 1},
		"closed":                  {func() { a.Guess(cq.ArmSolicited); add(plain); a.Close() }, 0, 0},
	} {
		s, events, unread = newScanner(), 0, 0
		a = s.NewArming(func() { take(solicited) }, func() int { return unread })
		c.play()
		soon := events
		if s.engine.Advance(Grace); soon != c.soon || events != c.later {
			t.Errorf("%s: %d events and then %d, want %d and %d", name, soon, events, c.soon, c.later)
		}
	}
}
