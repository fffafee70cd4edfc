package dma

import (
	"fmt"

	"gsiw/verbs"
)

// Writer fills a ring whose consumer takes entries in order, each once its valid
// bit has the value of the current lap. The caller keeps track of the room.
type Writer struct {
	Ring
	Valid Field  // one bit
	Next  uint32 // the index of the entry that Stage returns next

	staged []byte
	segs   []verbs.Segment
	last   [1]byte
}

// OddLap reports whether entry Next falls in the second, fourth, ... lap.
func (w *Writer) OddLap() bool { return w.Next/w.Len%2 == 1 }

// Stage returns entry Next, zeroed, and advances. The caller fills in all of it,
// the valid bit too, before it stages another.
func (w *Writer) Stage() []byte {
	w.Next++
	w.staged = append(w.staged, make([]byte, w.Size)...)
	return w.staged[len(w.staged)-int(w.Size):]
}

// Staged returns how many entries wait for Flush.
func (w *Writer) Staged() uint32 { return uint32(len(w.staged)) / w.Size }

// Flush writes the staged entries in one call, or loses them. The consumer cannot
// pass the first, so only that one's valid bit has to be written after the rest.
func (w *Writer) Flush() error {
	first, b := w.Next-w.Staged(), w.staged
	w.staged = b[:0]
	if err := w.holds(uint64(len(b))); err != nil || len(b) == 0 {
		return err
	}
	offset := w.Valid.low / 8
	w.last[0] = b[offset]
	w.Valid.SetBool(b, !w.Valid.IsSet(b))
	w.segs = append(w.Append(w.segs[:0], first, b),
		verbs.Segment{Addr: w.Slot(first) + uint64(offset), Data: w.last[:], Ordered: true})
	if _, err := w.Mem.Write(w.segs); err != nil {
		return fmt.Errorf("cannot write %s: %w", w.Name, err)
	}
	return nil
}
