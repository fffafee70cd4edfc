package qedr

import (
	"fmt"
	"syscall"

	"gsiw/internal/profile/dma"
	"gsiw/verbs"
)

// maxRingLen is above any ring that the device's limits call for.
const maxRingLen = 1 << 24

// newRing checks a ring that the provider has allocated, for at least need entries.
func newRing(name string, mem dma.Space, at extent, size, need uint32) (dma.Ring, error) {
	n := at.Length / uint64(size)
	if n < uint64(need) || n > maxRingLen {
		return dma.Ring{}, verbs.Errorf(syscall.EINVAL, "%s has %d entries, and needs from %d to %d", name, n, need, maxRingLen)
	}
	r := dma.Ring{Name: name, Mem: mem, Addr: at.Addr, Len: uint32(n), Size: size}
	return r, r.Check()
}

// wqeCount is a running count of WQEs.
type wqeCount uint16

// chain is a ring of elements, of any length, that holds WQEs of varying size.
// Nothing in it marks a WQE as ready: the provider only says how many it has posted.
type chain struct {
	reader      dma.Reader
	maxElements uint32 // in one WQE
	cursor      uint32 // the element that the next WQE starts at
	last        []byte // the WQE before it

	posted, fetched wqeCount
	copied          wqeCount // the WQEs that were complete before the reader's copy was made
}

func newChain(name string, mem dma.Space, at extent, depth, maxElements uint32) (chain, error) {
	ring, err := newRing(name, mem, at, elementSize, depth*maxElements)
	return chain{reader: dma.Reader{Ring: ring}, maxElements: maxElements}, err
}

// advanceTo notes the provider's count, unless a later one has been seen.
func (c *chain) advanceTo(posted wqeCount) {
	if posted-c.posted <= maxWR {
		c.posted = posted
	}
}

func (c *chain) waiting() int { return int(c.posted - c.fetched) }

// next takes one of the waiting WQEs, and has size tell its elements from the
// first. An error with a WQE means that it makes no sense, and one without that
// the ring cannot be read.
func (c *chain) next(size func(first []byte) uint32) (wqe []byte, err error) {
	if c.fetched == c.copied {
		c.reader.Forget()
		c.copied = c.posted
	}
	ahead := uint32(c.copied-c.fetched) * c.maxElements
	if wqe, err = c.reader.Entries(c.cursor, 1, ahead); err != nil {
		return nil, err
	}
	n := size(wqe)
	if n == 0 || n > c.maxElements {
		err = fmt.Errorf("a WQE in %s claims %d elements, not from 1 to %d", c.reader.Name, n, c.maxElements)
	} else if wqe, err = c.reader.Entries(c.cursor, n, ahead); err != nil {
		return nil, err
	}
	c.cursor = (c.cursor + n) % c.reader.Len
	c.fetched++
	c.last = wqe
	return wqe, err
}

func (c *chain) rewind() { c.cursor, c.posted, c.fetched, c.copied = 0, 0, 0, 0 }
