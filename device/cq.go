package device

import (
	"context"
	"errors"

	"gsiw/cq"
	"gsiw/internal/local"
	"gsiw/internal/nic"
	"gsiw/verbs"
)

// ErrOverrun is returned by a CQ that had no room for a completion, once those
// that it holds have been taken.
var ErrOverrun = errors.New("device: the CQ has overrun")

// CQ is a completion queue.
type CQ struct {
	dev     *Device
	cq      *local.CQ
	changed chan struct{} // closed, and made anew, to wake those who wait
	overrun bool
	closed  bool
}

// NewCQ makes a completion queue with room for entries completions.
func (d *Device) NewCQ(entries uint32) (*CQ, error) {
	q := &CQ{dev: d, changed: make(chan struct{})}
	overrun := func(e verbs.Event) {
		q.overrun = q.overrun || e == verbs.EventCQErr
		q.wake()
	}
	err := d.do(nil, func() (err error) {
		q.cq, err = local.NewCQ(d.ctx, nic.CQConfig{Entries: entries, Notify: q.wake, Event: overrun})
		return err
	})
	if err != nil {
		return nil, err
	}
	return q, nil
}

func (q *CQ) wake() {
	close(q.changed)
	q.changed = make(chan struct{})
}

// Poll takes the oldest completion, and reports whether there was one.
func (q *CQ) Poll() (verbs.Completion, bool, error) { return q.take(func() {}) }

func (q *CQ) take(ifEmpty func()) (c verbs.Completion, ok bool, err error) {
	err = q.dev.do(&q.closed, func() error {
		if c, ok = q.cq.Ring.Take(); ok {
			return nil
		}
		if q.overrun {
			return ErrOverrun
		}
		ifEmpty()
		return nil
	})
	return c, ok, err
}

// Wait takes the oldest completion, and blocks until there is one.
func (q *CQ) Wait(ctx context.Context) (verbs.Completion, error) {
	for {
		var changed chan struct{}
		c, ok, err := q.take(func() {
			changed = q.changed
			q.cq.Arm(cq.ArmAny)
		})
		if ok || err != nil {
			return c, err
		}
		select {
		case <-changed:
		case <-q.dev.closed:
		case <-ctx.Done():
			return c, ctx.Err()
		}
	}
}

// Close destroys the queue, unless a QP uses it.
func (q *CQ) Close() error {
	return q.dev.do(&q.closed, func() error {
		err := q.cq.Destroy()
		q.closed = err == nil
		q.wake()
		return err
	})
}
