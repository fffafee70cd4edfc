package engine

import (
	"container/heap"
	"time"
)

// Timer calls a function from the engine, when nothing else is in progress.
type Timer struct {
	heap  *timerHeap
	now   *time.Duration
	fn    func()
	when  time.Duration
	order uint64 // breaks ties, so that a run on virtual time repeats
	index int    // in the heap, or -1
}

// NewTimer returns a stopped timer.
func (e *Engine) NewTimer(fn func()) *Timer {
	return &Timer{heap: &e.timers, now: &e.now, fn: fn, index: -1}
}

// After returns a timer that fires once after d.
func (e *Engine) After(d time.Duration, fn func()) *Timer {
	t := e.NewTimer(fn)
	t.Set(d)
	return t
}

// Set makes the timer fire once after d, whether or not it was running.
func (t *Timer) Set(d time.Duration) { t.SetAt(*t.now + d) }

// SetAt is Set for a time on the engine's clock.
func (t *Timer) SetAt(when time.Duration) {
	t.heap.added++
	t.when, t.order = when, t.heap.added
	if t.Running() {
		heap.Fix(t.heap, t.index)
	} else {
		heap.Push(t.heap, t)
	}
}

// SetBy makes sure that the timer fires no later than when.
func (t *Timer) SetBy(when time.Duration) {
	if !t.Running() || when < t.when {
		t.SetAt(when)
	}
}

// Stop keeps the timer from firing.
func (t *Timer) Stop() {
	if t.Running() {
		heap.Remove(t.heap, t.index)
	}
}

// Running reports whether the timer is set to fire.
func (t *Timer) Running() bool { return t.index >= 0 }

type timerHeap struct {
	timers []*Timer
	added  uint64
}

func (h *timerHeap) next() (time.Duration, bool) {
	if len(h.timers) == 0 {
		return 0, false
	}
	return h.timers[0].when, true
}

func (h *timerHeap) due(now time.Duration) bool {
	when, ok := h.next()
	return ok && when <= now
}

func (h *timerHeap) fire() {
	t := h.timers[0]
	t.Stop()
	t.fn()
}

func (h *timerHeap) Len() int { return len(h.timers) }

func (h *timerHeap) Less(i, j int) bool {
	a, b := h.timers[i], h.timers[j]
	return a.when < b.when || a.when == b.when && a.order < b.order
}

func (h *timerHeap) Swap(i, j int) {
	h.timers[i], h.timers[j] = h.timers[j], h.timers[i]
	h.timers[i].index, h.timers[j].index = i, j
}

func (h *timerHeap) Push(x any) {
	t := x.(*Timer)
	t.index = len(h.timers)
	h.timers = append(h.timers, t)
}

func (h *timerHeap) Pop() any {
	last := len(h.timers) - 1
	t := h.timers[last]
	h.timers[last], h.timers, t.index = nil, h.timers[:last], -1
	return t
}
