// Package fifo is a first-in, first-out queue.
package fifo

// Queue allocates only to grow. The zero value is empty.
type Queue[T any] struct {
	ring  []T // its length is a power of two
	head  int
	count int
}

// Len returns the number of values.
func (q *Queue[T]) Len() int { return q.count }

// Front returns the place of the oldest value, which there must be.
func (q *Queue[T]) Front() *T { return &q.ring[q.head] }

// Push adds a value.
func (q *Queue[T]) Push(v T) {
	if q.count == len(q.ring) {
		grown := make([]T, max(4, 2*q.count))
		n := copy(grown, q.ring[q.head:])
		copy(grown[n:], q.ring[:q.head])
		q.ring, q.head = grown, 0
	}
	q.ring[(q.head+q.count)&(len(q.ring)-1)] = v
	q.count++
}

// Pop takes the oldest value, or returns zero if there is none.
func (q *Queue[T]) Pop() (v T) {
	if q.count > 0 {
		v, q.ring[q.head] = q.ring[q.head], v
		q.head = (q.head + 1) & (len(q.ring) - 1)
		q.count--
	}
	return v
}
