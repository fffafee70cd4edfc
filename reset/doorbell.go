package reset

import (
	"cmp"
	"maps"
	"slices"
)

// Kind says what a doorbell belongs to.
type Kind uint8

// The kinds of doorbell.
const (
	SQ Kind = iota
	RQ
	CQ
)

func (k Kind) String() string { return [...]string{"sq", "rq", "cq"}[k] }

// Table is the doorbell recovery table of one device. A NIC's doorbell queue
// can overflow, and then drops every doorbell. The driver keeps each queue's
// last value here, and rings them all again afterwards. That is harmless for
// one that was not lost, as values are absolute. The zero value is empty.
type Table struct {
	entries   map[*Doorbell]struct{}
	overflows int // in progress

	Dropped  uint64
	Replayed uint64
}

// Doorbell is one entry of a Table.
type Doorbell struct {
	Kind  Kind
	Queue uint32 // the QP or CQ number

	// Record reads the last value from a record that the provider keeps. If
	// it is nil, the table remembers the value itself.
	Record func() uint64
	// Watch, if not nil, sees each value before the device does.
	Watch func(value uint64, o Outcome)

	table   *Table
	deliver func(value uint64, replay bool)
	last    uint64
	rung    bool
}

// Outcome is what becomes of one value of a doorbell.
type Outcome uint8

// The outcomes.
const (
	Delivered Outcome = iota
	Dropped
	Replayed
)

func (d *Doorbell) pass(value uint64, o Outcome) {
	if d.Watch != nil {
		d.Watch(value, o)
	}
	if o != Dropped {
		d.deliver(value, o == Replayed)
	}
}

// Add registers a doorbell. deliver gives the device each value that gets through.
func (t *Table) Add(kind Kind, queue uint32, deliver func(value uint64, replay bool)) *Doorbell {
	if t.entries == nil {
		t.entries = map[*Doorbell]struct{}{}
	}
	d := &Doorbell{Kind: kind, Queue: queue, table: t, deliver: deliver}
	t.entries[d] = struct{}{}
	return d
}

// Remove takes the doorbell out of its table.
func (d *Doorbell) Remove() { delete(d.table.entries, d) }

// Ring records value and delivers it. It reports false if it was dropped.
func (d *Doorbell) Ring(value uint64) bool {
	d.last, d.rung = value, true
	if d.table.Overflowing() {
		d.table.Dropped++
		d.pass(value, Dropped)
		return false
	}
	d.pass(value, Delivered)
	return true
}

// Forget clears the last value, for a queue that starts again.
func (d *Doorbell) Forget() { d.last, d.rung = 0, false }

// Value returns what a replay would ring.
func (d *Doorbell) Value() uint64 {
	if d.Record != nil {
		return d.Record()
	}
	return d.last
}

// Entries returns the doorbells, ordered by queue and kind.
func (t *Table) Entries() []*Doorbell {
	return slices.SortedFunc(maps.Keys(t.entries), func(a, b *Doorbell) int {
		return cmp.Or(cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.Kind, b.Kind))
	})
}

// Overflow drops every doorbell until a matching Resume.
func (t *Table) Overflow() { t.overflows++ }

// Overflowing reports whether doorbells are being dropped.
func (t *Table) Overflowing() bool { return t.overflows > 0 }

// Resume ends one overflow. With replay it rings each doorbell that has ever
// been rung again; without, a queue waits for its next doorbell.
func (t *Table) Resume(replay bool) {
	t.overflows--
	if !replay {
		return
	}
	for _, d := range t.Entries() {
		if d.rung {
			t.Replayed++
			d.pass(d.Value(), Replayed)
		}
	}
}
