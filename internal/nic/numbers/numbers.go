// Package numbers hands out the numbers of a device's objects, one table for each kind.
package numbers

import (
	"syscall"

	"gsiw/verbs"
)

// First is the lowest number of a QP or any other object. Those below it are
// special on the wire, or mean "none" to a provider.
const First = 16

// Table goes round before it uses a number again, so that a late packet does not reach a new QP.
type Table[T any] struct {
	what  string // the limit's name
	limit uint32
	used  map[uint32]*T
	next  uint32
}

// New returns a table with room for limit objects.
func New[T any](what string, limit uint32) Table[T] {
	return Table[T]{what: what, limit: limit, used: map[uint32]*T{}}
}

// Add gives v the next free number.
func (t *Table[T]) Add(v *T) (uint32, error) {
	if uint32(len(t.used)) >= t.limit {
		return 0, verbs.Errorf(syscall.ENOMEM, "the device is at its %s of %d", t.what, t.limit)
	}
	for {
		n := First + t.next
		if t.Skip(1); t.used[n] == nil {
			t.used[n] = v
			return n, nil
		}
	}
}

// Get returns the object with a number, or nil.
func (t *Table[T]) Get(n uint32) *T { return t.used[n] }

// Remove frees a number.
func (t *Table[T]) Remove(n uint32) { delete(t.used, n) }

// Len returns how many numbers are in use.
func (t *Table[T]) Len() int { return len(t.used) }

// Skip passes over n numbers.
func (t *Table[T]) Skip(n uint32) { t.next = (t.next + n) % max(t.limit, 1) }

// Follow goes on where an earlier table has stopped.
func (t *Table[T]) Follow(earlier *Table[T]) { t.next = earlier.next }
