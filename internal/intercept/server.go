package intercept

import (
	"cmp"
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

// common is what the servers of one process share.
type common struct {
	log     *zap.Logger
	traps   map[int32]trap
	mustPin bool // see listener.pinCaller

	tracer     *tracer
	watcher    Watcher // may be nil
	noPtrace   bool    // see Options
	restartAll bool
	changes    uapi.Watcher

	processes processTable
	files     *fileTable
	sockets   socketTable
	numbers   numberHints
	users     *users
}

func newCommon(tracer *tracer, opts Options) (*common, error) {
	files, err := newFileTable()
	if err != nil {
		return nil, err
	}
	c := &common{
		log: cmp.Or(opts.Log, zap.NewNop()), traps: map[int32]trap{}, mustPin: dropsResponses(),
		tracer: tracer, watcher: opts.Watcher, noPtrace: opts.NoPtrace, restartAll: opts.RestartAll, changes: opts.Changes, files: files, users: &tracer.users,
	}
	for _, t := range append(allTraps(opts.Changes), identityTraps()...) {
		c.traps[int32(t.nr)] = t
	}
	tracer.stopped = (&server{common: c}).mendCall
	return c, nil
}

// server answers the calls that one filter traps.
//
// A worker receives a call and serves it on the same thread. There is normally
// one, because the kernel wakes every thread that waits on a listener.
type server struct {
	*common
	listener listener
	handsOff bool // see listener.wakeOnSameCPU
	kernel   uapi.Kernel
	overlay  overlay
	identity Identity
	aliases  aliasTable

	workers   atomic.Int32
	receiving atomic.Int32  // workers that are waiting for a call
	received  atomic.Uint64 // calls so far
	dozing    atomic.Bool   // the watchdog waits for wake
	wake      chan struct{}
	done      chan struct{} // closed when there can be no more calls
}

// serve takes over a listener, and answers its calls until its programs have gone.
func (c *common) serve(l listener, kernel uapi.Kernel, identity Identity) error {
	overlay, err := newOverlay(kernel.Root())
	if err != nil {
		closeFD(int(l))
		return err
	}
	s := &server{
		common: c, listener: l, handsOff: l.wakeOnSameCPU(true), kernel: kernel, overlay: overlay, identity: identity,
		wake: make(chan struct{}, 1), done: make(chan struct{}),
	}
	s.workers.Store(1)
	go s.work()
	go s.watch()
	return nil
}

// work serves calls until another worker has taken its place.
func (s *server) work() {
	defer s.workers.Add(-1)
	c := &call{server: s}
	var sleeps sleepCount
	yielded := time.Now()
	for s.receiving.CompareAndSwap(0, 1) {
		if !s.listener.receive(&c.notification) {
			close(s.done)
			closeFD(int(s.listener))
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
