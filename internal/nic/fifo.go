package nic

// fifo is a queue that allocates only to grow. The zero value is empty.
type fifo[T any] struct {
	ring  []T // its length is a power of two
	head  int
	count int
}

func (q *fifo[T]) len() int { return q.count }

func (q *fifo[T]) front() *T { return &q.ring[q.head] }

func (q *fifo[T]) push(v T) {
	if q.count == len(q.ring) {
		grown := make([]T, max(4, 2*q.count))
		n := copy(grown, q.ring[q.head:])
		copy(grown[n:], q.ring[:q.head])
		q.ring, q.head = grown, 0
	}
	q.ring[(q.head+q.count)&(len(q.ring)-1)] = v
	q.count++
}

func (q *fifo[T]) pop() T {
	var zero T
	v := q.ring[q.head]
	q.ring[q.head] = zero
	q.head = (q.head + 1) & (len(q.ring) - 1)
	q.count--
	return v
}
