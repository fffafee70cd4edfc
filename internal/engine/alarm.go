package engine

import (
	"encoding/binary"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// alarm is a sleep that others can end. It may end early, too.
type alarm struct {
	timerFD, eventFD int
	rung             chan struct{}
}

func newAlarm() (a alarm, err error) {
	a.rung = make(chan struct{}, 1)
	if a.timerFD, err = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC); err != nil {
		return a, fmt.Errorf("make the engine's timerfd: %w", err)
	}
	if a.eventFD, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		_ = unix.Close(a.timerFD)
		return a, fmt.Errorf("make the engine's eventfd: %w", err)
	}
	return a, nil
}

// ring ends the present or next sleep. Any goroutine may call it.
func (a alarm) ring() {
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _ = unix.Write(a.eventFD, one[:]) // fails only if a wake-up is pending
	select {
	case a.rung <- struct{}{}:
	default:
	}
}

// rest is a long sleep, and may end a millisecond late. In a system call it would keep
// other goroutines from its processor, and Go's monitor thread awake, for 10 ms.
func (a alarm) rest(d time.Duration) {
	select {
	case <-a.rung:
	case <-time.After(d):
	}
}

// nap is a short sleep. Go's own timers are too coarse for it, and so is the time-out
// of a poll, which has 50 µs of slack.
func (a alarm) nap(d time.Duration) {
	if d <= 0 {
		return
	}
	_ = unix.TimerfdSettime(a.timerFD, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil) // which also clears it
	fds := [...]unix.PollFd{{Fd: int32(a.eventFD), Events: unix.POLLIN}, {Fd: int32(a.timerFD), Events: unix.POLLIN}}
	if _, _ = unix.Ppoll(fds[:], nil, nil); fds[0].Revents != 0 {
		var count [8]byte
		_, _ = unix.Read(a.eventFD, count[:])
	}
}

func (a alarm) close() {
	_ = unix.Close(a.timerFD)
	_ = unix.Close(a.eventFD)
}
