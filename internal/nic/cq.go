package nic

import (
	"fmt"

	"gsiw/cq"
	"gsiw/internal/nic/model"
	"gsiw/reset"
	"gsiw/verbs"
)

// CQConfig describes a completion queue.
type CQConfig struct {
	Entries uint32
	// Ring makes the ring, once the request is accepted and has its number. It
	// returns how many entries it granted.
	Ring   func(*CQ) (CQRing, uint32, error)
	Notify func() // raises a completion event
	Event  func(verbs.Event)
}

// CQ is a completion queue.
type CQ struct {
	ctx      *Context
	num      uint32
	entries  uint32
	core     *cq.CQ
	ring     CQRing
	event    func(verbs.Event)
	doorbell *reset.Doorbell
	users    map[*QP]struct{}
	srqs     int // of XRC, that complete to it

	arms, armsSeen uint64 // count the arming commands, to make their values absolute
}

// CreateCQ makes a completion queue.
func (c *Context) CreateCQ(cfg CQConfig) (q *CQ, err error) {
	if err = c.checkEntries(cfg.Entries); err != nil {
		return nil, err
	}
	q = &CQ{ctx: c, event: cfg.Event, users: map[*QP]struct{}{}}
	if q.num, err = c.registry.cqs.Add(q); err != nil {
		return nil, err
	}
	q.doorbell = c.dev.doorbells.Add(reset.CQ, q.num, q.deliver)
	if q.ring, q.entries, err = cfg.Ring(q); err != nil {
		q.release()
		return nil, err
	}
	if cfg.Notify == nil {
		cfg.Notify = func() {}
	}
	core := cq.Config{Ring: q.ring, Notify: cfg.Notify, Overrun: q.overrun}
	if f := c.dev.fabric; f.Steps {
		core.Notify = func() { f.Emit(Notified{c.Origin(), q}); cfg.Notify() }
		core.Pushed = func() { f.Emit(Pushed{c.Origin(), q, dump(q.ring)}) }
		f.watchDoorbell(q.doorbell, c.Origin())
		f.Emit(Created{Origin: c.Origin(), CQ: q})
	}
	q.core = cq.New(core)
	c.cqs[q.num] = q
	return q, nil
}

func (c *Context) checkEntries(n uint32) error {
	if err := c.usable(); err != nil {
		return err
	}
	if n == 0 {
		return invalid("a CQ needs at least one entry")
	}
	return model.Within("cqe", n, "max_cqe", c.limits().MaxCQE)
}

// Num returns the queue's number on its device.
func (q *CQ) Num() uint32 { return q.num }

// Entries returns the granted size.
func (q *CQ) Entries() uint32 { return q.entries }

// Users returns how many QPs complete to the queue.
func (q *CQ) Users() int { return len(q.users) }

// Doorbell returns the queue's entry in the recovery table. A ring that keeps its
// own arming rings it with values of its own, and Arm is then never called.
func (q *CQ) Doorbell() *reset.Doorbell { return q.doorbell }

const armBits = 2

// Arm asks for an event, by way of the doorbell.
func (q *CQ) Arm(a cq.Arm) {
	q.arms++
	q.doorbell.Ring(q.arms<<armBits | uint64(a))
}

// Publish shows the consumer entries that its ring added by itself, and raises
// the event if the queue is armed.
func (q *CQ) Publish() {
	q.ring.Publish()
	q.core.Wake()
}

func (q *CQ) deliver(value uint64, replay bool) {
	if q.arms == 0 {
		q.ring.Rung(value)
		return
	}
	if value>>armBits == q.armsSeen {
		return
	}
	q.armsSeen = value >> armBits
	if a := cq.Arm(value & (1<<armBits - 1)); replay {
		q.core.ArmLate(a)
	} else {
		q.core.Arm(a)
	}
}

// Resize checks the new size, and has resize change the ring. That keeps the
// entries or fails, and returns how many entries it granted.
func (q *CQ) Resize(entries uint32, resize func() (uint32, error)) error {
	if err := q.ctx.allow(model.FeatureResizeCQ, "ibv_resize_cq"); err != nil {
		return err
	}
	if err := q.ctx.checkEntries(entries); err != nil {
		return err
	}
	granted, err := resize()
	if err == nil {
		q.entries = granted
	}
	return err
}

// Raise gives the program an asynchronous event about the queue.
func (q *CQ) Raise(e verbs.Event) {
	q.ctx.dev.fabric.raise(Raised{Origin: q.ctx.Origin(), Event: e, CQ: q}, q.event)
}

// Overrun makes the queue act as if it had no room for a completion.
func (q *CQ) Overrun() { q.core.Overrun() }

// overrun fails the QPs that can no longer complete (IBTA 11.6.3.2).
func (q *CQ) overrun() {
	q.Raise(verbs.EventCQErr)
	f := &verbs.Failure{Cause: verbs.CauseLength, Reason: fmt.Sprintf("CQ %d overran its %d entries", q.num, q.entries)}
	q.ctx.dev.fabric.Defer(func() {
		for _, user := range inOrder(q.users) {
			user.core.Fail(verbs.EventQPFatal, f)
		}
	})
}

// Destroy frees the queue, unless a QP uses it.
func (q *CQ) Destroy() error {
	if len(q.users) > 0 {
		return busy("CQ %d is still used by %d QPs", q.num, len(q.users))
	}
	if q.srqs > 0 {
		return busy("CQ %d is still used by %d XRC SRQs", q.num, q.srqs)
	}
	q.release()
	return nil
}

func (q *CQ) release() {
	q.doorbell.Remove()
	delete(q.ctx.cqs, q.num)
	q.ctx.registry.cqs.Remove(q.num)
}
