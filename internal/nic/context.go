package nic

import (
	"cmp"
	"maps"
	"slices"
	"syscall"

	"gsiw/internal/nic/model"
	"gsiw/verbs"
)

// ContextConfig describes a program's use of a device.
type ContextConfig struct {
	PID     int
	Command string
	// Event raises an event about the device, or about a port.
	Event func(e verbs.Event, port uint8)
	// Halted, if not nil, is called when a reset has stopped the device. It
	// reports true if the provider makes up its own flushes, so that the device
	// must write no more completions.
	Halted func() bool
}

// Context owns the objects that one program has on a device.
type Context struct {
	dev      *Device
	num      uint32
	cfg      ContextConfig
	registry *registry
	dead     bool
	ownFlush bool

	pds  map[uint32]*PD
	mrs  map[uint32]*MR
	mws  map[uint32]*MW
	cqs  map[uint32]*CQ
	srqs map[uint32]*SRQ
	ahs  map[uint32]*AH
	qps  map[*QP]struct{}

	xrcds []*XRCD
}

// Open returns a new context.
func (d *Device) Open(cfg ContextConfig) (*Context, error) {
	if !d.Up() {
		return nil, d.goneError()
	}
	c := &Context{
		dev: d, num: d.opened, cfg: cfg, registry: d.registry,
		pds: map[uint32]*PD{}, mrs: map[uint32]*MR{}, mws: map[uint32]*MW{}, cqs: map[uint32]*CQ{},
		srqs: map[uint32]*SRQ{}, ahs: map[uint32]*AH{}, qps: map[*QP]struct{}{},
	}
	d.fabric.step(Created{Origin: c.Origin(), Context: c})
	d.opened++
	d.contexts = append(d.contexts, c)
	return c, nil
}

func (d *Device) goneError() error {
	return verbs.Errorf(syscall.EIO, "%s has been reset or removed: destroy what is left, and open it again", d.cfg.Name)
}

// Close destroys all that the context still holds. Nothing touches its queues afterwards.
func (c *Context) Close() {
	c.dev.fabric.Emit(Closing{c.Origin(), c})
	// In this order nothing is busy, and no QP has windows to search.
	destroyAll(c.mws)
	c.closeXRCQPs()
	for _, q := range c.QPs() {
		q.destroy()
	}
	destroyAll(c.ahs)
	destroyAll(c.srqs)
	for _, d := range slices.Clone(c.xrcds) {
		_ = d.Destroy()
	}
	destroyAll(c.cqs)
	destroyAll(c.mrs)
	destroyAll(c.pds)
	c.dev.contexts = slices.DeleteFunc(c.dev.contexts, func(other *Context) bool { return other == c })
	if d := c.dev; len(d.contexts) == 0 {
		d.registry = d.newRegistry() // tables never shrink
	}
}

func destroyAll[T interface{ Destroy() error }](objects map[uint32]T) {
	for _, o := range byNumber(objects) {
		_ = o.Destroy()
	}
}

func byNumber[T any](objects map[uint32]T) []T {
	list := make([]T, 0, len(objects))
	for _, n := range slices.Sorted(maps.Keys(objects)) {
		list = append(list, objects[n])
	}
	return list
}

// Device returns the device that the context is on.
func (c *Context) Device() *Device { return c.dev }

// Origin returns the context's device and process.
func (c *Context) Origin() Origin { return Origin{Device: c.dev, PID: c.cfg.PID} }

// Num returns how many contexts the device had opened before this one.
func (c *Context) Num() uint32 { return c.num }

// PID returns the process that opened the context.
func (c *Context) PID() int { return c.cfg.PID }

// Command returns that process's name.
func (c *Context) Command() string { return c.cfg.Command }

// Dead reports whether a reset or removal has cut the context off.
func (c *Context) Dead() bool { return c.dead }

// PDs returns the context's protection domains.
func (c *Context) PDs() []*PD { return byNumber(c.pds) }

// MRs returns the context's memory regions.
func (c *Context) MRs() []*MR { return byNumber(c.mrs) }

// MWs returns the context's memory windows.
func (c *Context) MWs() []*MW { return byNumber(c.mws) }

// CQs returns the context's completion queues.
func (c *Context) CQs() []*CQ { return byNumber(c.cqs) }

// SRQs returns the context's shared receive queues.
func (c *Context) SRQs() []*SRQ { return byNumber(c.srqs) }

// AHs returns the context's address handles.
func (c *Context) AHs() []*AH { return byNumber(c.ahs) }

// QPs returns the context's queue pairs, oldest first.
func (c *Context) QPs() []*QP { return inOrder(c.qps) }

// AH returns the context's address handle with number n, or nil.
func (c *Context) AH(n uint32) *AH { return c.ahs[n] }

func (c *Context) usable() error {
	if c.dead {
		return c.dev.goneError()
	}
	return nil
}

// allow refuses a verb on a dead context, or one that needs a missing feature.
func (c *Context) allow(f model.Feature, what string) error {
	return cmp.Or(c.usable(), c.dev.require(f, what))
}

func (c *Context) limits() *model.Limits { return &c.dev.cfg.Model.Limits }

func (c *Context) raise(e verbs.Event, port uint8) {
	if c.dev.fabric.step(Raised{Origin: c.Origin(), Event: e, Port: port}); c.cfg.Event != nil {
		c.cfg.Event(e, port)
	}
}

// inOrder returns a set of QPs in their order of creation.
func inOrder(qps map[*QP]struct{}) []*QP {
	return slices.SortedFunc(maps.Keys(qps), func(a, b *QP) int { return a.Order() - b.Order() })
}
