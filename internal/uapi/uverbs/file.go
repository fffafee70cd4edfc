// Package uverbs is /dev/infiniband/uverbsN: the commands by which libibverbs
// makes and changes objects, through write() and through ioctl().
//
// It only decodes. The engine decides what is allowed, and the device's profile
// handles the driver-private part of each command.
package uverbs

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"gsiw/internal/check"
	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/uapi"
	"gsiw/reset"
	"gsiw/verbs"
)

// File is an open device node. It implements uapi.File. It
// changes only inside the engine.
type File struct {
	dev   *nic.Device
	card  *profile.Card
	arena *uapi.Arena

	checker *check.Checker // or nil

	ctx    *nic.Context // nil until get_context
	env    *profile.Env
	driver profile.Context

	objects    map[handle]uobject
	lastHandle handle
	claimed    uint32 // objects that are queue memory, which the engine does not count

	pipelines pipelines

	channels map[uapi.FileID]*eventQueue
	// Every asynchronous queue gets the device's events, and the first one those of objects.
	asyncQueues map[uapi.FileID]*eventQueue
	async       *eventQueue
}

// Open opens the node of a device that was made from card.Model. It does not
// enter the engine.
func Open(dev *nic.Device, card *profile.Card) (*File, error) {
	arena, err := uapi.NewArena(dev.Name())
	if err != nil {
		return nil, err
	}
	return &File{
		dev: dev, card: card, arena: arena, checker: check.Of(dev.Fabric()),
		objects:     map[handle]uobject{},
		channels:    map[uapi.FileID]*eventQueue{},
		asyncQueues: map[uapi.FileID]*eventQueue{},
	}, nil
}

// Backing returns the memory that the provider maps.
func (f *File) Backing() uapi.Backing { return f.arena }

// Release gives back all that the program still holds.
func (f *File) Release() {
	f.dev.Fabric().Do(f.closeContext)
	f.arena.Close()
}

func (f *File) closeContext() {
	if f.ctx == nil {
		return
	}
	f.pipelines.clear()
	f.ctx.Close()
	// The profile sees a QP close before the queues that it uses.
	for h, o := range f.objects {
		if q, ok := o.(*queuePair); ok {
			q.rings.Close()
			delete(f.objects, h)
		}
	}
	for _, h := range slices.Backward(slices.Sorted(maps.Keys(f.objects))) {
		f.objects[h].close()
	}
	f.driver.Close()
	for _, q := range f.channels {
		q.close()
	}
	clear(f.channels)
	// As on Linux, an asynchronous queue outlives its context: a reader stays blocked.
	clear(f.asyncQueues)
	clear(f.objects)
	f.ctx, f.driver, f.async, f.claimed = nil, nil, nil, 0
}

// handle names an object within one File. It is never 0.
type handle uint32

// uobject is what a handle refers to.
type uobject interface {
	// Destroy takes the object from the engine, which may refuse.
	Destroy() error
	// close then frees what the profile holds for it.
	close()
}

// add gives a new object its handle. It is destroyed again if the program
// cannot be told of it.
func (c *call) add(o uobject) handle {
	for c.lastHandle++; c.lastHandle == 0 || c.objects[c.lastHandle] != nil; {
		c.lastHandle++
	}
	h := c.lastHandle
	c.objects[h] = o
	c.undo = func() {
		if c.objects[h] == o {
			_, _ = destroy[uobject](c, h) // if it is in use, the program has found it after all
		}
	}
	return h
}

func lookup[T uobject](c *call, h handle) (T, error) {
	o, ok := c.objects[h].(T)
	switch {
	case c.objects[h] == nil:
		return o, verbs.Errorf(unix.ENOENT, "this context has no object with handle %d", h)
	case !ok:
		return o, verbs.Errorf(unix.EINVAL, "handle %d belongs to another kind of object", h)
	}
	return o, nil
}

func destroy[T uobject](c *call, h handle) (T, error) {
	c.before(h)
	o, err := lookup[T](c, h)
	if err == nil {
		c.pipelines.clear()
		err = c.check.Destroy(c.ctx, coreOf(o), o.Destroy)
	}
	if err == nil {
		o.close()
		delete(c.objects, h)
	}
	return o, err
}

// openContext serves get_context in both its forms.
func (c *call) openContext() error {
	f, process := c.File, c.private.Process
	var release profile.Release
	var command string
	c.unlocked(func() { release, command = profile.ReleaseOf(process.PID()), process.Name() })
	if c.ctx != nil {
		return verbs.Errorf(unix.EINVAL, "the descriptor has a context already")
	}
	ctx, err := f.dev.Open(nic.ContextConfig{
		PID: process.PID(), Command: command,
		Event:  f.deviceEvent,
		Halted: func() bool { return f.driver.Halted() },
	})
	if err != nil {
		return err
	}
	warn := func(reason string) {
		f.dev.Fabric().Emit(nic.Note{Origin: ctx.Origin(), What: f.card.Name + " provider", Reason: reason})
	}
	f.env = &profile.Env{Context: ctx, Arena: f.arena, Warn: warn, Release: release}
	driver, err := f.card.Open(f.env, &c.private)
	if err != nil {
		ctx.Close()
		return err
	}
	f.ctx, f.driver, c.undo = ctx, driver, f.closeContext
	return nil
}

func (f *File) deviceEvent(e verbs.Event, port uint8) {
	for _, q := range f.asyncQueues {
		q.push(&source{element: uint64(port)}, e)
	}
	if e == verbs.EventDeviceFatal && f.dev.Phase() == reset.Removed {
		for _, q := range f.channels {
			q.end()
		}
	}
}

// objectEvents returns the function that raises the events of one object.
func (f *File) objectEvents(s *source) func(verbs.Event) {
	return func(e verbs.Event) { f.async.push(s, e) }
}

// newQueue gives the caller an event queue, which stays in set for as long as
// the program holds it.
func (c *call) newQueue(set map[uapi.FileID]*eventQueue, recordSize int) (q *eventQueue, fd int, err error) {
	c.unlocked(func() { q, fd, err = newEventQueue(c.caller, recordSize) })
	if err != nil {
		return nil, 0, err
	}
	id, fabric := q.pipe.ID(), c.dev.Fabric()
	set[id] = q
	q.pipe.OnAbandoned(func() {
		fabric.Do(func() {
			if set[id] == q {
				delete(set, id)
			}
		})
		q.close()
	})
	return q, fd, nil
}

func (c *call) newAsyncQueue() (fd int, err error) {
	q, fd, err := c.newQueue(c.asyncQueues, profile.Sizeof[asyncEventDesc]())
	if c.async == nil {
		c.async = q
	}
	return fd, err
}

func (c *call) getContext(*none) (getContextResp, error) {
	if err := c.openContext(); err != nil {
		return getContextResp{}, err
	}
	fd, err := c.newAsyncQueue()
	if err != nil {
		c.closeContext()
	}
	return getContextResp{AsyncFD: uint32(fd), NumCompVectors: numCompVectors}, err
}

func (c *call) createCompChannel(*none) (createCompChannelResp, error) {
	_, fd, err := c.newQueue(c.channels, compEventSize)
	return createCompChannelResp{FD: uint32(fd)}, err
}
