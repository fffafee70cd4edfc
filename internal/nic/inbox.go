package nic

import "sync"

// bulkSize is the message whose copying takes about as long as a trapped call.
const bulkSize = 32 << 10

// Streaming reports whether the QP sends large messages, for a program that has
// not waited for the last completion. Its doorbells are then best left to Post, so
// that the program posts on one core while the engine copies on another.
func (q *QP) Streaming() bool {
	f := q.fabric()
	return q.bulk && f.loop != nil && f.trace == nil && (q.core.Outstanding() > 0 || q.cfg.SendCQ.ring.Pending())
}

// inbox holds calls from those who will not wait for the fabric's lock.
type inbox struct {
	mu     sync.Mutex
	calls  []func()
	closed bool

	spare []func() // under the fabric's lock
}

// Post has fn called by whoever takes the lock next, before anything else, and
// sees that someone does. Call it without the lock, and not on virtual time.
func (f *Fabric) Post(fn func()) {
	in := &f.inbox
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closed {
		return
	}
	if in.calls = append(in.calls, fn); len(in.calls) == 1 {
		f.loop.signal()
	}
}

func (in *inbox) run() {
	in.mu.Lock()
	calls := in.calls
	in.calls = in.spare
	in.mu.Unlock()
	for _, fn := range calls {
		fn()
	}
	clear(calls)
	in.spare = calls[:0]
}

func (in *inbox) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.closed = true
}
