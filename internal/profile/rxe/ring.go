package rxe

import (
	"fmt"
	"math/bits"

	"gsiw/internal/arena"
	"gsiw/internal/nic"
	"gsiw/internal/profile"
)

// ring is a queue in memory that the program maps. It has a power of two of
// slots, of which one always stays free. The program can write all of it, so
// the geometry and our own index are kept here, and its index is checked.
type ring struct {
	nic.SelfIndexed
	region   *arena.Region
	header   *ringHeader
	slots    []byte
	slotLog2 int
	mask     uint32
}

// newRing returns a ring that holds at least n entries of the given size.
func newRing(arena *arena.Arena, n uint32, entrySize int) (ring, error) {
	r := ring{slotLog2: bits.Len(uint(entrySize - 1)), mask: capacityFor(n)}
	headerSize := profile.Sizeof[ringHeader]()
	var err error
	if r.region, err = arena.Alloc(headerSize + int(r.mask+1)<<r.slotLog2); err != nil {
		return ring{}, err
	}
	r.header, r.slots = profile.Shared[ringHeader](r.region.Bytes, 0), r.region.Bytes[headerSize:]
	r.header.Log2SlotSize, r.header.IndexMask = uint32(r.slotLog2), r.mask
	return r, nil
}

// capacityFor returns how many entries the smallest ring for n of them holds.
func capacityFor(n uint32) uint32 { return 1<<bits.Len32(n) - 1 }

func (r *ring) info() mmapInfo {
	if r.region == nil {
		return mmapInfo{}
	}
	return mmapInfo{Offset: r.region.Offset, Size: uint32(len(r.region.Bytes))}
}

func (r *ring) slot(i uint32) []byte {
	return r.slots[int(i&r.mask)<<r.slotLog2:][:1<<r.slotLog2]
}

func (r *ring) Close() { r.region.Free() }

// copyFrom fills the first slots of r with n entries of old, from index first.
func (r *ring) copyFrom(old *ring, first, n uint32) {
	for i := range n {
		copy(r.slot(i), old.slot(first+i))
	}
	r.header.Producer.Store(n)
}

// workRing is a ring that the program fills.
type workRing struct {
	ring
	consumer uint32 // the oldest slot that is not free
	taken    uint32 // slots from there on that have been read
}

// waiting returns how many entries are posted and not yet taken.
func (r *workRing) waiting() (uint32, error) {
	producer := r.header.Producer.Load()
	posted := (producer - r.consumer) & r.mask
	if producer > r.mask || posted < r.taken {
		return 0, fmt.Errorf("a work queue of %d slots has been overwritten: its producer index is %#x", r.mask+1, producer)
	}
	return posted - r.taken, nil
}

// take returns the next posted slot, or nil.
func (r *workRing) take() ([]byte, error) {
	if n, err := r.waiting(); n == 0 {
		return nil, err
	}
	r.taken++
	return r.lastTaken(), nil
}

// lastTaken returns the slot that take last returned. If it has been released,
// it is the one that the program leaves free.
func (r *workRing) lastTaken() []byte { return r.slot(r.consumer + r.taken - 1) }

// release frees the oldest taken slot.
func (r *workRing) release() {
	r.taken--
	r.consumer = (r.consumer + 1) & r.mask
	r.header.Consumer.Store(r.consumer)
}

// Reset passes over whatever is posted.
func (r *workRing) Reset() {
	r.consumer, r.taken = r.header.Producer.Load()&r.mask, 0
	r.header.Consumer.Store(r.consumer)
}
