package nic

import (
	"encoding/binary"
	"fmt"
	"math"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// With pollers the loop naps for a share of the time that it has been idle.
const (
	minNap   = 40 * time.Microsecond // with less, the loop uses up its share of a core and must wait for a tick
	maxNap   = 50 * time.Millisecond // a wake-up with cold caches can cost 300 µs
	napShare = 32

	never = time.Duration(math.MaxInt64)
)

// loop is the goroutine that runs timers and pollers, and the work that the
// other holders of the lock leave over. It sleeps in the kernel, as Go's own
// timers are too coarse for naps. Its fields are under the fabric's lock.
type loop struct {
	f        *Fabric
	wakeFD   int
	sleepEnd time.Duration // 0 while it is awake, or has been woken
	active   time.Duration // when there was last any work
	stopped  bool
	done     chan struct{}
}

func newLoop(f *Fabric) (*loop, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("make the engine's eventfd: %w", err)
	}
	return &loop{f: f, wakeFD: fd, done: make(chan struct{})}, nil
}

func (l *loop) run() {
	defer close(l.done)
	runtime.LockOSThread() // for the timer slack, which ends with the thread
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0)
	f := l.f
	for {
		f.Lock()
		if l.stopped {
			f.mu.Unlock()
			return
		}
		l.sleepEnd = 0
		found := f.poll()
		f.run()
		f.tick()
		end := l.nextWake()
		if found {
			end = f.now // a program on another core may have answered already
		}
		if end <= f.now && f.waiting.Load() > 0 {
			end = never // the waiter goes first, and wakes us if work is left
		}
		l.sleepEnd = end
		nap := end - f.now
		f.mu.Unlock()
		if nap > 0 {
			l.sleep(nap)
		}
	}
}

func (l *loop) nextWake() time.Duration {
	f := l.f
	if f.busy() {
		return f.now
	}
	end := never
	if when, ok := f.timers.next(); ok {
		end = when
	}
	if len(f.pollers) > 0 {
		end = min(end, f.now+min(max((f.now-l.active)/napShare, minNap), maxNap))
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
	l.signal()
}

// signal ends the loop's present or next sleep. It needs no lock.
func (l *loop) signal() {
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _ = unix.Write(l.wakeFD, one[:]) // fails only if a wake-up is pending
}

func (l *loop) sleep(d time.Duration) {
	timeout := unix.NsecToTimespec(int64(d))
	fds := [1]unix.PollFd{{Fd: int32(l.wakeFD), Events: unix.POLLIN}}
	if n, _ := unix.Ppoll(fds[:], &timeout, nil); n > 0 {
		var count [8]byte
		_, _ = unix.Read(l.wakeFD, count[:])
	}
}

func (l *loop) stop() {
	l.f.mu.Lock()
	first := !l.stopped
	if l.stopped = true; first {
		l.wake()
	}
	l.f.mu.Unlock()
	<-l.done
	if first {
		_ = unix.Close(l.wakeFD)
	}
}

// markActive notes that programs are at work, so that pollers look often.
func (f *Fabric) markActive() {
	if f.loop != nil {
		f.loop.active = f.now
	}
}
