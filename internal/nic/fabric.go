// Package nic puts the protocol code together as devices: objects and limits,
// ports and addresses, events, faults, and the loop that moves packets.
//
// The devices of a Fabric are linked in memory and share one lock. Everything
// here but New, Lock, Post and Close is called with that lock held, and so is
// every callback. A callback must not change or destroy objects: it uses Defer.
package nic

import (
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gsiw/internal/capture"
	"gsiw/internal/fault"
	"gsiw/internal/trace"
	"gsiw/qp"
	"gsiw/verbs"
)

// Options configure a Fabric.
type Options struct {
	// Virtual runs the fabric on a clock that only Advance moves, with no
	// goroutine. Its devices must be private.
	Virtual bool
	Seed    uint64          // of random faults
	Capture *capture.Writer // if not nil, it gets every packet
	Trace   *trace.Writer   // if not nil, it gets every step
	// IsLocal reports whether the machine has an address. Loopback always counts.
	IsLocal func(netip.Addr) bool
	// Problem, if not nil, hears the reason for each refused verb and error.
	Problem func(Problem)
	// Leak, if not nil, hears what each program has left undestroyed.
	Leak func(Problem)
}

// Problem is something that went wrong for a program.
type Problem struct {
	Device string
	PID    int
	QPN    verbs.QPN // 0 if none
	What   string    // the verb and errno, the status, or the state change
	Reason string
}

// Fabric is a group of devices, and the engine that runs them.
type Fabric struct {
	opts    Options
	mu      sync.Mutex
	waiting atomic.Int32 // for mu

	epoch  time.Time
	now    time.Duration // as of the latest look at the clock
	timers timerHeap
	loop   *loop // nil on virtual time

	devices    []*Device
	ports      map[verbs.GID][]*Port
	watchers   []func(*Device, Change)
	nextIndex  uint32
	qpOrder    int
	lastStream uint64

	inbox    inbox
	batch    *qp.Batch
	ready    fifo[*QP]
	urgent   fifo[*QP] // they have just received, and so owe an answer
	deferred fifo[func()]
	pollers  map[Poller]struct{}
	pacers   map[verbs.GID]*pacer

	faults faultState
	trace  *tracer // nil if there is none
}

// New returns a fabric with no devices. Close ends it.
func New(opts Options) (*Fabric, error) {
	f := &Fabric{
		opts:    opts,
		epoch:   time.Now(),
		ports:   map[verbs.GID][]*Port{},
		batch:   qp.NewBatch(),
		pollers: map[Poller]struct{}{},
		pacers:  map[verbs.GID]*pacer{},
	}
	f.startTrace()
	f.faults.init(f, fault.NewSet(opts.Seed))
	if !opts.Virtual {
		var err error
		if f.loop, err = newLoop(f); err != nil {
			return nil, err
		}
		go f.loop.run()
	}
	return f, nil
}

// Lock takes the fabric's lock.
func (f *Fabric) Lock() {
	if !f.mu.TryLock() {
		f.waiting.Add(1)
		f.mu.Lock()
		f.waiting.Add(-1)
	}
	f.tick()
	f.inbox.run()
}

// Unlock runs the engine for a bounded while, leaves the rest to the fabric's
// own goroutine, and releases the lock.
func (f *Fabric) Unlock() {
	if f.trace != nil {
		f.trace.release(nil)
	}
	f.run()
	if f.loop != nil {
		f.loop.review()
	}
	f.mu.Unlock()
}

// Close stops the engine and closes the devices' sockets. Call it without the lock.
func (f *Fabric) Close() {
	f.Lock()
	for _, d := range f.devices {
		d.close()
	}
	f.Unlock()
	if f.loop != nil {
		f.inbox.close()
		f.loop.stop()
	}
}

// Now returns the time since the fabric was made.
func (f *Fabric) Now() time.Duration { return f.now }

func (f *Fabric) tick() {
	if !f.opts.Virtual {
		f.now = time.Since(f.epoch)
	}
}

func (f *Fabric) wallTime() time.Time { return f.epoch.Add(f.now) }

// Defer has the engine call fn soon, when nothing else is in progress. Calls
// keep their order.
func (f *Fabric) Defer(fn func()) { f.deferred.push(fn) }

// Devices returns every device, whatever its phase, in the order of AddDevice.
func (f *Fabric) Devices() []*Device { return slices.Clone(f.devices) }

// Change is what happened to a device.
type Change uint8

// The changes.
const (
	Registered   Change = iota // added, or back from a reset
	Unregistered               // reset or removed
	PortChanged                // link state, MTU or GIDs
)

// Watch has fn told of each change from now on. fn may use the fabric freely.
func (f *Fabric) Watch(fn func(*Device, Change)) { f.watchers = append(f.watchers, fn) }

func (f *Fabric) announce(d *Device, c Change) {
	if f.trace != nil {
		f.trace.device(d, c)
	}
	for _, fn := range f.watchers {
		fn(d, c)
	}
}

func (f *Fabric) report(p Problem) {
	if f.opts.Problem != nil {
		f.opts.Problem(p)
	}
}
