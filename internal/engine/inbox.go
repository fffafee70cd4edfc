package engine

import "sync"

// inbox holds calls from those who will not wait for the engine's lock.
type inbox struct {
	mu     sync.Mutex
	calls  []func()
	closed bool

	spare []func() // under the engine's lock
}

// Post has fn called by whoever takes the lock next, before anything else, and
// sees that someone does. Call it from outside, and not on virtual time.
func (e *Engine) Post(fn func()) {
	in := &e.inbox
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closed {
		return
	}
	if in.calls = append(in.calls, fn); len(in.calls) == 1 {
		e.loop.alarm.ring()
	}
}

// add is Post for one who is about to take the lock.
func (in *inbox) add(fn func()) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !in.closed {
		in.calls = append(in.calls, fn)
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
