package qedr

import (
	"sync/atomic"
	"time"

	"gsiw/internal/arena"
	"gsiw/internal/engine"
	"gsiw/internal/profile"
	"gsiw/internal/profile/doorbell"
	"gsiw/reset"
)

const (
	doorbellSize = 8
	icidBits     = 16
	recheckDelay = time.Millisecond

	// scratchDoorbell is a word of the window that nothing reads.
	scratchDoorbell = 0
)

// window is the doorbell BAR of a context. The card has one address for all queues of a kind.
type window struct {
	*doorbell.Window
	engine   *engine.Engine
	arena    *arena.Arena
	recovery bool // the provider keeps records
}

func newWindow(e *engine.Engine, arena *arena.Arena, recovery bool) (*window, error) {
	w, err := doorbell.NewWindow(e, arena, 2*maxQP+maxCQ)
	return &window{w, e, arena, recovery}, err
}

// bell is one queue's word of the window, and its db_rec page.
type bell struct {
	*doorbell.Word
	record  *arena.Region // nil without recovery
	entry   *reset.Doorbell
	last    uint64
	recheck *engine.Timer // runs while the record lags behind the word
}

// add gives a word and a record to an entry of the recovery table.
func (w *window) add(entry *reset.Doorbell) (d *bell, err error) {
	d = &bell{entry: entry}
	d.recheck = w.engine.NewTimer(func() {
		if value := d.replayValue(); value>>icidBits == d.last>>icidBits {
			entry.Ring(value)
		}
	})
	if w.recovery {
		if d.record, err = w.arena.Alloc(doorbellSize); err != nil {
			return nil, err
		}
		entry.Record = d.replayValue
	}
	d.Word = w.Add(d.ring)
	return d, nil
}

// offsets returns where the word is in the window, and where to map the record.
func (d *bell) offsets() (word uint32, record uint64) {
	if d.record != nil {
		record = d.record.Offset
	}
	return uint32(d.Offset), record
}

func (d *bell) icid() uint16 { return uint16(d.entry.Queue) }

func (d *bell) ring(value uint64) {
	d.last = value
	d.entry.Ring(value)
}

func (d *bell) recorded() *atomic.Uint64 { return profile.Shared[atomic.Uint64](d.record.Bytes, 0) }

// replayValue reads the record. If the provider is between its store to the word and
// that to the record, the replay is repeated.
func (d *bell) replayValue() uint64 {
	value := d.recorded().Load()
	if value>>icidBits != d.last>>icidBits {
		d.recheck.Set(recheckDelay)
	}
	return value
}

// clear is for a queue that starts again, as the provider leaves its old values.
func (d *bell) clear() {
	d.last = 0
	d.Clear()
	d.recheck.Stop()
	if d.record != nil {
		d.recorded().Store(0)
	}
}

// remove does nothing to a nil doorbell.
func (d *bell) remove() {
	if d == nil {
		return
	}
	d.Remove()
	d.recheck.Stop()
	d.entry.Record = nil
	d.record.Free()
}
