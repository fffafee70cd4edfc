package intercept

import (
	"runtime"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"gsiw/internal/uapi"
)

const (
	// stallTime is how long one call may keep the others waiting, give or take
	// as much again, before another worker is started.
	stallTime  = 10 * time.Millisecond
	maxWorkers = 64

	// yieldTime is below the 10 ms after which Go preempts a goroutine. Its monitor
	// thread would then wake every 20 µs for a while, and upset the hand-off.
	yieldTime = 5 * time.Millisecond
)

// server answers the trapped calls of one process tree.
//
// A worker receives a call and serves it on the same thread. There is normally
// one, because the kernel wakes every thread that waits on a listener.
type server struct {
	listener listener
	kernel   uapi.Kernel
	log      *zap.Logger
	traps    map[int32]trap
	settles  bool // see listener.settle
	handsOff bool // see listener.wakeOnSameCPU

	tracer     *tracer
	noPtrace   bool // see Options
	restartAll bool

	overlay   overlay
	processes processTable
	files     *fileTable
	sockets   socketTable
	numbers   numberHints
	users     *users

	workers   atomic.Int32
	receiving atomic.Int32  // workers that are waiting for a call
	received  atomic.Uint64 // calls so far
	dozing    atomic.Bool   // the watchdog waits for wake
	wake      chan struct{}
	done      chan struct{}
}

func newServer(l listener, kernel uapi.Kernel, tracer *tracer, opts Options) (*server, error) {
	overlay, err := newOverlay(kernel.Root())
	if err != nil {
		return nil, err
	}
	files, err := newFileTable()
	if err != nil {
		return nil, err
	}
	s := &server{
		listener: l, kernel: kernel, log: opts.Log, settles: dropsResponses(),
		handsOff: l.wakeOnSameCPU(true),
		traps:    map[int32]trap{},
		tracer:   tracer, noPtrace: opts.NoPtrace, restartAll: opts.RestartAll,
		overlay: overlay, files: files, users: &tracer.users,
		wake: make(chan struct{}, 1), done: make(chan struct{}),
	}
	if s.log == nil {
		s.log = zap.NewNop()
	}
	for _, t := range allTraps() {
		s.traps[int32(t.nr)] = t
	}
	tracer.stopped = s.mendCall
	s.workers.Store(1)
	go s.work()
	go s.watch()
	return s, nil
}

// close releases what the programs held. They must all have gone.
func (s *server) close() {
	close(s.done)
	s.files.close()
}

// work serves calls until another worker has taken its place.
func (s *server) work() {
	defer s.workers.Add(-1)
	c := &call{server: s}
	var sleeps sleepCount
	yielded := time.Now()
	for s.receiving.CompareAndSwap(0, 1) {
		if !s.listener.receive(&c.notification) {
			return // still counted as receiving, so that none follows
		}
		s.receiving.Store(0)
		s.received.Add(1)
		if s.dozing.Load() && s.dozing.CompareAndSwap(true, false) {
			s.wake <- struct{}{}
		}
		c.borrowedCPU = s.handsOff && sleeps.update()
		if s.users.mixed.Load() {
			s.users.as(c.thread(), func() { c.answer(s.traps[c.nr].serve(c)) })
		} else {
			c.answer(s.traps[c.nr].serve(c))
		}
		if time.Since(yielded) > yieldTime {
			runtime.Gosched()
			yielded = time.Now()
		}
	}
}

// watch starts a worker whenever all the others seem stuck, say behind a busy
// engine. It sleeps while the programs make no calls.
func (s *server) watch() {
	for {
		seen := s.received.Load()
		time.Sleep(stallTime)
		switch {
		case s.received.Load() != seen:
		case s.receiving.Load() != 0:
			if !s.doze(seen) {
				return
			}
		case s.workers.Load() < maxWorkers:
			s.workers.Add(1)
			go s.work()
		}
	}
}

// doze waits until more than seen calls have come, or else the server closes.
func (s *server) doze(seen uint64) bool {
	s.dozing.Store(true)
	if s.received.Load() != seen && s.dozing.CompareAndSwap(true, false) {
		return true
	}
	select {
	case <-s.wake:
		return true
	case <-s.done:
		return false
	}
}
