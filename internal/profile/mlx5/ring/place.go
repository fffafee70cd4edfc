// Package ring is the queues of a ConnectX card: send, receive and completion
// rings in a program's memory, the records beside them, and the pages of
// doorbells. They are the same whether verbs or DEVX made them.
//
// Every queue has a record, which the program writes before its doorbell. So a
// doorbell is taken only to mean that records have changed, and none is lost
// when one store overwrites another.
package ring

import (
	"math/bits"
	"syscall"

	"gsiw/internal/profile/dma"
	"gsiw/internal/profile/mlx5/prm"
	"gsiw/verbs"
)

// Place is where a queue lies in a program.
type Place struct {
	Mem       dma.Space
	Addr      uint64
	Len, Size uint32 // how many entries, and the bytes in each
	Record    uint64
}

// End returns the address that follows the entries.
func (p Place) End() uint64 { return p.Addr + uint64(p.Len)*uint64(p.Size) }

func (p Place) ring(name string) dma.Ring {
	return dma.Ring{Name: name, Mem: p.Mem, Addr: p.Addr, Len: p.Len, Size: p.Size}
}

func checkRing(r *dma.Ring, logMax int) error {
	if bits.OnesCount32(r.Len) != 1 || r.Len > 1<<logMax {
		return verbs.Errorf(syscall.EINVAL, "%s has %d entries, which is not a power of two up to %d", r.Name, r.Len, 1<<logMax)
	}
	return r.Check()
}

// counter is one big-endian word of a record.
type counter struct{ dma.Record }

func (p Place) counter(queue string, offset uint64) counter {
	return counter{dma.Record{Name: "the record of " + queue, Mem: p.Mem, Addr: p.Record + offset}}
}

func (c *counter) check() error { return c.Check(prm.RecordSize / 2) }

func (c *counter) load() (uint32, error) {
	v, err := c.Load32()
	return bits.ReverseBytes32(v), err
}

func (c *counter) store(v uint32) error { return c.Store32(bits.ReverseBytes32(v)) }
