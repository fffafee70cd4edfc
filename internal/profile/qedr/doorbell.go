package qedr

import (
	"sync/atomic"

	"gsiw/internal/arena"
	"gsiw/internal/profile"
	"gsiw/reset"
)

const (
	doorbellSize = 8
	icidBits     = 16

	// scratchDoorbell is a word of the window that nothing reads.
	scratchDoorbell = 0
	windowWords     = 1 + 2*maxQP + maxCQ
)

// window is the doorbell BAR of a context. The card has one address for all
// queues of a kind. We give each queue its own word, so that no store hides another
// queue's, and keep the words together, so that a look at all of them is cheap.
type window struct {
	arena    *arena.Arena
	region   *arena.Region
	words    *[windowWords]atomic.Uint64
	recovery bool // the provider keeps records

	bells []*doorbell // by word; nil if it is free
	free  []int
	rung  bool // since the last Poll
	// lagging are doorbells whose replay ran between the provider's store to the
	// window and that to the record, with the value that was replayed.
	lagging map[*doorbell]uint64
}

func newWindow(arena *arena.Arena, recovery bool) (*window, error) {
	region, err := arena.Alloc(windowWords * doorbellSize)
	if err != nil {
		return nil, err
	}
	return &window{
		arena: arena, region: region, words: profile.Shared[[windowWords]atomic.Uint64](region.Bytes, 0), recovery: recovery,
		bells: []*doorbell{scratchDoorbell: nil}, lagging: map[*doorbell]uint64{},
	}, nil
}

// Poll implements nic.Poller.
func (w *window) Poll() bool {
	words := w.words[:len(w.bells)]
	for i := range words {
		if words[i].Load() != 0 && w.bells[i] != nil {
			w.bells[i].take()
		}
	}
	for d, replayed := range w.lagging {
		if value := d.recorded().Load(); value != replayed {
			delete(w.lagging, d)
			d.entry.Ring(value)
		}
	}
	rung := w.rung
	w.rung = false
	return rung
}

// doorbell is one queue's word of the window, and its db_rec page.
type doorbell struct {
	window *window
	index  int
	record *arena.Region // nil without recovery
	entry  *reset.Doorbell
	last   uint64
}

// add gives a word and a record to an entry of the recovery table.
func (w *window) add(entry *reset.Doorbell) (d *doorbell, err error) {
	d = &doorbell{window: w, entry: entry}
	if w.recovery {
		if d.record, err = w.arena.Alloc(doorbellSize); err != nil {
			return nil, err
		}
		entry.Record = d.replayValue
	}
	if n := len(w.free); n > 0 {
		d.index, w.free = w.free[n-1], w.free[:n-1]
	} else {
		d.index, w.bells = len(w.bells), append(w.bells, nil)
	}
	w.bells[d.index] = d
	w.words[d.index].Store(0)
	return d, nil
}

// offsets returns where the word is in the window, and where to map the record.
func (d *doorbell) offsets() (word uint32, record uint64) {
	if d.record != nil {
		record = d.record.Offset
	}
	return uint32(d.index * doorbellSize), record
}

func (d *doorbell) icid() uint16 { return uint16(d.entry.Queue) }

// take rings what the provider has stored, if anything. It empties the word,
// because arming a CQ twice at one place stores the same value.
func (d *doorbell) take() {
	if word := &d.window.words[d.index]; word.Load() != 0 {
		d.last, d.window.rung = word.Swap(0), true
		d.entry.Ring(d.last)
	}
}

func (d *doorbell) recorded() *atomic.Uint64 { return profile.Shared[atomic.Uint64](d.record.Bytes, 0) }

func (d *doorbell) replayValue() uint64 {
	value := d.recorded().Load()
	if value>>icidBits != d.last>>icidBits {
		d.window.lagging[d] = value
	}
	return value
}

// clear is for a queue that starts again, as the provider leaves its old values.
func (d *doorbell) clear() {
	d.last = 0
	d.window.words[d.index].Store(0)
	delete(d.window.lagging, d)
	if d.record != nil {
		d.recorded().Store(0)
	}
}

// remove does nothing to a nil doorbell.
func (d *doorbell) remove() {
	if d == nil {
		return
	}
	w := d.window
	delete(w.lagging, d)
	w.bells[d.index], w.free = nil, append(w.free, d.index)
	d.entry.Record = nil
	d.record.Free()
}
