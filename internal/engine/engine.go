// Package engine is what makes a NIC go: one lock, a clock, timers, and queues
// of tasks that take turns. It knows nothing of RDMA, and imports nothing that does.
//
// Other goroutines enter by Do or Post. Every other method is called from inside,
// that is with the lock held, and so is every callback. What may block, such as
// a write to a socket or a file, is handed to Outside, and a call for another engine to Visit.
package engine

import (
	"sync"
	"sync/atomic"
	"time"

	"gsiw/internal/fifo"
)

// Engine runs tasks and timers, one at a time.
type Engine struct {
	mu      sync.Mutex
	waiting atomic.Int32 // for mu

	epoch  time.Time
	now    time.Duration // as of the latest look at the clock
	timers timerHeap
	loop   *loop // nil on virtual time

	inbox    inbox
	ready    [numPriorities]fifo.Queue[*Task]
	deferred fifo.Queue[func()]
	pollers  []Poller

	outside sync.Mutex // held while errands are run, and taken before mu
	errands fifo.Queue[errand]
	visits  fifo.Queue[visit]
}

// New returns an engine on real time, with a goroutine that Close ends.
func New() (e *Engine, err error) {
	e = NewVirtual()
	if e.loop, err = newLoop(e); err != nil {
		return nil, err
	}
	go e.loop.run()
	return e, nil
}

// NewVirtual returns an engine whose clock only Advance moves. It is for one
// goroutine, which may call any method without Do.
func NewVirtual() *Engine { return &Engine{epoch: time.Now()} }

// Close stops the engine's goroutine. Call it from outside.
func (e *Engine) Close() {
	if e.loop != nil {
		e.inbox.close()
		e.loop.stop()
	}
}

// Do calls fn with the lock held. It then does the work that is due, up to about
// a megabyte, and leaves the rest to the engine's goroutine. A doorbell so
// moves its message without waking another thread.
func (e *Engine) Do(fn func()) {
	e.enter()
	defer e.leave()
	fn()
}

// Get is Do for a function that has a result.
func Get[T any](e *Engine, fn func() T) T {
	e.enter()
	defer e.leave()
	return fn()
}

// Yield lets others in while a function that Do has called does something slow.
// Whatever that function has looked at may have changed afterwards.
func (e *Engine) Yield(slow func()) {
	e.leave()
	defer e.enter()
	slow()
}

func (e *Engine) enter() {
	if !e.mu.TryLock() {
		e.waiting.Add(1)
		e.mu.Lock()
		e.waiting.Add(-1)
	}
	e.tick()
	e.inbox.run()
}

func (e *Engine) leave() {
	e.run()
	if e.loop != nil {
		e.loop.review()
	}
	e.mu.Unlock()
}

// errand is a call to make without the lock, and one to make with it afterwards.
type errand struct{ call, done func() }

// Outside has call made without the lock, and then done with it. Either may be
// nil. Calls keep their order, and are made before the present Do returns.
// They must not enter the engine, except by Post.
func (e *Engine) Outside(call, done func()) { e.errands.Push(errand{call, done}) }

// runErrands first waits for a goroutine that is doing the same.
func (e *Engine) runErrands() {
	if !e.outside.TryLock() {
		e.mu.Unlock()
		e.outside.Lock()
		e.enter()
	}
	defer e.outside.Unlock()
	for e.errands.Len() > 0 {
		next := e.errands.Pop()
		if next.call != nil {
			e.mu.Unlock()
			next.call()
			e.enter()
		}
		if next.done != nil {
			next.done()
		}
	}
}

// Defer has fn called soon, when nothing else is in progress. Calls keep their order.
func (e *Engine) Defer(fn func()) { e.deferred.Push(fn) }

// Deferred returns how many such calls are waiting.
func (e *Engine) Deferred() int { return e.deferred.Len() }

// Virtual reports whether the clock moves only by Advance.
func (e *Engine) Virtual() bool { return e.loop == nil }

// Now returns the time since the engine was made. It stands still during a turn.
func (e *Engine) Now() time.Duration { return e.now }

// Time returns Now by the wall clock.
func (e *Engine) Time() time.Time { return e.epoch.Add(e.now) }

func (e *Engine) tick() {
	if e.loop != nil {
		e.now = time.Since(e.epoch)
	}
}

// Advance lets d of virtual time pass, and does all the work that falls in it.
// Call it without Do.
func (e *Engine) Advance(d time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for end := e.now + d; ; {
		for e.Poll() || e.busy() {
			e.run()
		}
		when, ok := e.timers.next()
		if !ok || when > end {
			e.now = end
			return
		}
		e.now = when
	}
}

// Idle reports whether the engine has no work and no timer.
func (e *Engine) Idle() bool { return !e.busy() && e.timers.Len() == 0 }
