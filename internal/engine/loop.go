package engine

import (
	"math"
	"runtime"
	"time"
)

// With pollers the loop naps for a share of the time that it has been idle.
const (
	minNap   = 40 * time.Microsecond // with less, the loop uses up its share of a core and must wait for a tick
	maxNap   = 50 * time.Millisecond // a wake-up with cold caches can cost 300 µs
	napShare = 32
	// While a core is free, the loop takes no nap for this long after any work.
	spinTime = 500 * time.Microsecond
	// Go preempts a goroutine that has not yielded for 10 ms. Its monitor thread then
	// wakes every 20 µs for a while, and takes a core from the programs.
	yieldTime = 5 * time.Millisecond

	never = time.Duration(math.MaxInt64)
)

// loop is the goroutine that runs timers and pollers, and the work that the
// other holders of the lock leave over. Its fields are under the engine's lock.
type loop struct {
	e        *Engine
	alarm    alarm
	sleepEnd time.Duration // 0 while it is awake, or has been woken
	active   time.Duration // when there was last any work
	stopped  bool
	done     chan struct{}
	cores    cores // only for the loop's goroutine
}

func newLoop(e *Engine) (*loop, error) {
	a, err := newAlarm()
	if err != nil {
		return nil, err
	}
	return &loop{e: e, alarm: a, done: make(chan struct{})}, nil
}

func (l *loop) run() {
	defer close(l.done)
	l.cores.open()
	defer l.cores.close()
	e := l.e
	for yielded := time.Duration(0); ; {
		e.enter()
		if l.sleepEnd = 0; l.stopped {
			e.mu.Unlock()
			return
		}
		found := e.Poll()
		e.run()
		e.tick()
		end := l.nextWake()
		if found {
			end = e.now // a program on another core may have answered already
		}
		if end <= e.now && e.waiting.Load() > 0 {
			end = never // the waiter goes first, and wakes us if work is left
		}
		now := e.now
		eager := len(e.pollers) > 0 && now-l.active < spinTime && end != never
		if eager && l.cores.free() && e.waiting.Load() == 0 {
			end = now
		}
		l.sleepEnd = end
		if end <= now {
			l.sleepEnd = 0
		}
		e.mu.Unlock()
		if eager && !found {
			l.cores.look(now)
		}
		switch {
		case end-now > yieldTime:
			l.alarm.rest(end - now)
		case now-yielded > yieldTime:
			yielded = now
			runtime.Gosched()
			fallthrough
		default:
			l.alarm.nap(end - now)
		}
	}
}

func (l *loop) nextWake() time.Duration {
	e := l.e
	if e.busy() {
		return e.now
	}
	end := never
	if when, ok := e.timers.next(); ok {
		end = when
	}
	if len(e.pollers) > 0 {
		end = min(end, e.now+min(max((e.now-l.active)/napShare, minNap), maxNap))
	}
	return end
}

// review wakes the loop if it would now sleep too long.
func (l *loop) review() {
	if l.sleepEnd > 0 && l.nextWake() < l.sleepEnd-minNap {
		l.wake()
	}
}

func (l *loop) wake() {
	l.sleepEnd = 0
	l.alarm.ring()
}

func (l *loop) stop() {
	l.e.mu.Lock()
	first := !l.stopped
	if l.stopped = true; first {
		l.wake()
	}
	l.e.mu.Unlock()
	<-l.done
	if first {
		l.alarm.close()
	}
}
