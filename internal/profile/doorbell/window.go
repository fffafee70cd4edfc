package doorbell

import (
	"sync/atomic"

	"gsiw/internal/arena"
	"gsiw/internal/engine"
	"gsiw/internal/profile"
)

// Window is a Scanner for a provider that is told where each queue's doorbell is.
// Each gets a word of its own, so that no store hides another queue's. The words
// lie together, so that a look at all of them is cheap.
type Window struct {
	*Scanner
	// Region starts with a word that nothing reads.
	Region *arena.Region

	last int
	free []int
}

// NewWindow returns one with room for n words at a time.
func NewWindow(e *engine.Engine, a *arena.Arena, n int) (*Window, error) {
	region, err := a.Alloc((1 + n) * wordSize)
	if err != nil {
		return nil, err
	}
	return &Window{Scanner: NewScanner(e), Region: region}, nil
}

// Add is AddWord for a free word.
func (w *Window) Add(rung func(value uint64)) *Word {
	if len(w.free) == 0 {
		w.last += wordSize
		w.free = append(w.free, w.last)
	}
	offset := w.free[len(w.free)-1]
	w.free = w.free[:len(w.free)-1]
	word := w.AddWord(profile.Shared[atomic.Uint64](w.Region.Bytes, offset), rung)
	word.Offset, word.window = offset, w
	return word
}

// Close stops the polling, and frees the region.
func (w *Window) Close() {
	w.Scanner.Close()
	w.Region.Free()
}
