package doorbell

import (
	"bytes"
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

	slots []*Word // for the words after that, or nil
	free  []int   // offsets
}

// NewWindow returns one with room for n words at a time.
func NewWindow(e *engine.Engine, a *arena.Arena, n int) (*Window, error) {
	region, err := a.Alloc((1 + n) * wordSize)
	if err != nil {
		return nil, err
	}
	w := &Window{Scanner: NewScanner(e), Region: region}
	w.window = w
	return w, nil
}

// Add is AddWord for a free word.
func (w *Window) Add(rung func(value uint64)) *Word {
	if len(w.free) == 0 {
		w.slots = append(w.slots, nil)
		w.free = append(w.free, len(w.slots)*wordSize)
	}
	offset := w.free[len(w.free)-1]
	w.free = w.free[:len(w.free)-1]
	word := &Word{Offset: offset, scanner: w.Scanner, word: profile.Shared[atomic.Uint64](w.Region.Bytes, offset), rung: rung}
	word.Clear()
	w.slots[offset/wordSize-1] = word
	return word
}

func (w *Window) remove(word *Word) {
	word.Clear()
	w.slots[word.Offset/wordSize-1], w.free = nil, append(w.free, word.Offset)
}

// takeAll passes over blocks of empty words, so that thousands of idle queues cost little.
func (w *Window) takeAll() {
	const block = 128
	for first := 0; first < len(w.slots); first += block {
		words := w.slots[first:min(first+block, len(w.slots))]
		b := w.Region.Bytes[(1+first)*wordSize:][:len(words)*wordSize]
		if allAlike := bytes.Equal(b[wordSize:], b[:len(b)-wordSize]); allAlike && profile.Load[uint64](b) == w.Empty {
			continue
		}
		for _, word := range words {
			if word != nil {
				word.Take()
			}
		}
	}
}

// Close stops the polling, and frees the region.
func (w *Window) Close() {
	w.Scanner.Close()
	w.Region.Free()
}
