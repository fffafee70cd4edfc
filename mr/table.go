// Package mr guards memory: protection domains, regions, windows, and the
// checks that turn a key and an address into a place in a program.
package mr

import (
	"fmt"
	"syscall"

	"gsiw/verbs"
)

// firstIndex keeps keys clear of 0 and 0x100, which providers use for "no key".
const firstIndex = 2

// Table holds the keys of one device. The zero value is empty.
type Table struct {
	slots []slot
	free  []uint32 // oldest first, so that a stale key stays invalid for long
}

type slot struct {
	grant *grant
	tag   uint8 // of the slot's next key
}

// PD is a protection domain. A key works only on QPs of its own domain.
type PD struct{ table *Table }

// NewPD returns an empty protection domain.
func (t *Table) NewPD() *PD { return &PD{table: t} }

// grant is what a key allows: the part that regions and windows share.
type grant struct {
	key    verbs.Key
	pd     *PD
	valid  bool
	start  Span
	iova   uint64 // the address by which requests name start
	length uint64
	access verbs.Access

	region *Region // exactly one of these is set
	window *Window
}

func (t *Table) insert(g *grant) {
	var i uint32
	if len(t.free) > 0 {
		i, t.free = t.free[0], t.free[1:]
	} else {
		i = uint32(len(t.slots))
		t.slots = append(t.slots, slot{})
	}
	t.slots[i].grant = g
	g.key = verbs.Key(i+firstIndex)<<8 | verbs.Key(t.slots[i].tag)
}

func (t *Table) remove(g *grant) {
	i := g.key.Index() - firstIndex
	t.slots[i] = slot{tag: uint8(g.key) + 1}
	t.free = append(t.free, i)
}

// at returns the grant with key's index, whatever its tag.
func (t *Table) at(key verbs.Key) *grant {
	if i := key.Index() - firstIndex; i < uint32(len(t.slots)) {
		return t.slots[i].grant
	}
	return nil
}

func failure(cause verbs.Cause, format string, args ...any) *verbs.Failure {
	return &verbs.Failure{Cause: cause, Reason: fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error {
	return verbs.Errorf(syscall.EINVAL, format, args...)
}
