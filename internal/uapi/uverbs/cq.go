package uverbs

import (
	"golang.org/x/sys/unix"

	"gsiw/cq"
	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/verbs"
)

type completionQueue struct {
	*nic.CQ
	ring        profile.CQ
	channel     *eventQueue // nil if it has none
	comp, async source
}

func (q *completionQueue) close() { q.ring.Close() }

func (c *call) createCQ(req *createCQReq) (createCQResp, error) { return c.newCQ(req, 0) }

func (c *call) exCreateCQ(req *exCreateCQReq) (exCreateCQResp, error) {
	if req.CompMask != 0 || req.Reserved != 0 {
		return exCreateCQResp{}, verbs.Errorf(unix.EINVAL, "the request sets comp_mask or a reserved field")
	}
	resp, err := c.newCQ(&req.createCQReq, req.Flags)
	return exCreateCQResp{resp, extendedEnd[exCreateCQResp](c)}, err
}

// enum ib_uverbs_ex_create_cq_flags.
const cqTimestamps, cqIgnoreOverrun = 1 << 0, 1 << 1

func (c *call) newCQ(req *createCQReq, flags uint32) (resp createCQResp, err error) {
	switch {
	case req.CompVector >= numCompVectors:
		return resp, verbs.Errorf(unix.EINVAL, "comp_vector %d is not below num_comp_vectors, which is %d", req.CompVector, numCompVectors)
	case flags&^(bitIf[uint32](c.card.ClockKHz != 0, cqTimestamps)|bitIf[uint32](c.card.IgnoresOverruns, cqIgnoreOverrun)) != 0:
		return resp, verbs.Errorf(unix.EOPNOTSUPP, "%s does not support CQ flags %#x", c.dev.Name(), flags)
	}
	q := &completionQueue{comp: source{element: req.UserHandle}, async: source{element: req.UserHandle}}
	if q.channel, err = c.channel(int(req.CompChannel)); err != nil {
		return resp, err
	}
	q.CQ, err = c.ctx.CreateCQ(nic.CQConfig{
		Entries: c.driver.AskedEntries(req.CQE),
		Notify:  func() { q.channel.push(&q.comp, 0) },
		Event:   c.objectEvents(&q.async),
		Ring: func(core *nic.CQ) (_ nic.CQRing, _ uint32, err error) {
			spec := profile.CQSpec{
				CQ: core, Entries: req.CQE, HasChannel: q.channel != nil, IgnoreOverrun: flags&cqIgnoreOverrun != 0,
				UnreadEvents: func() int { return q.channel.unread(&q.comp) },
			}
			if q.ring, err = c.driver.CreateCQ(&c.private, &spec); err != nil {
				return nil, 0, err
			}
			ring, entries := c.check.CQ(c.ctx, core, q.ring, &spec, req.CQE, q.channel.id())
			return ring, entries, nil
		},
	})
	if err != nil {
		return resp, err
	}
	return createCQResp{c.add(q), q.Entries()}, nil
}

// channel returns the completion channel behind a descriptor, or nil for none.
func (c *call) channel(fd int) (*eventQueue, error) {
	if fd < 0 {
		return nil, nil
	}
	if id, err := c.caller.Identify(fd); err == nil && c.channels[id] != nil {
		return c.channels[id], nil
	}
	return nil, verbs.Errorf(unix.EBADF, "descriptor %d is not a completion channel of this context", fd)
}

func (c *call) resizeCQ(req *resizeCQReq) (resizeCQResp, error) {
	c.before(req.CQ)
	c.unlocked(func() {}) // the requests that it has let go run first
	q, err := lookup[*completionQueue](c, req.CQ)
	if err != nil {
		return resizeCQResp{}, err
	}
	err = q.Resize(c.driver.AskedEntries(req.CQE), func() (granted uint32, err error) {
		if granted, err = q.ring.Resize(&c.private, req.CQE); err == nil {
			granted = c.check.ResizeCQ(q.CQ, req.CQE, granted)
		}
		return granted, err
	})
	return resizeCQResp{CQE: q.Entries()}, err
}

// modifyCQ has nothing to change. Its count and period say how long an event may
// be held back, and the device never holds one.
func (c *call) modifyCQ(req *modifyCQReq) (none, error) {
	_, err := lookup[*completionQueue](c, req.CQ)
	switch {
	case req.Mask == 0 || req.Reserved != 0:
		err = verbs.Errorf(unix.EINVAL, "the request sets no attribute, or a reserved field")
	case req.Mask != cqModerate:
		err = verbs.Errorf(unix.EOPNOTSUPP, "a CQ has no attributes %#x", req.Mask&^cqModerate)
	case err == nil && c.card.MaxCQPeriod == 0:
		err = verbs.Errorf(unix.EOPNOTSUPP, "%s does not moderate completion events", c.dev.Name())
	}
	return none{}, err
}

func (c *call) reqNotifyCQ(req *reqNotifyCQReq) (none, error) {
	q, err := lookup[*completionQueue](c, req.CQ)
	if err != nil {
		return none{}, err
	}
	if !c.card.ArmCommand {
		return none{}, verbs.Errorf(unix.EOPNOTSUPP, "a CQ of %s is armed by a store to memory", c.dev.Name())
	}
	if req.SolicitedOnly != 0 {
		c.check.Arm(q.CQ, cq.ArmSolicited)
	} else {
		c.check.Arm(q.CQ, cq.ArmAny)
	}
	return none{}, nil
}

func (c *call) destroyCQ(req *paddedHandleReq) (destroyCQResp, error) {
	q, err := destroy[*completionQueue](c, req.Handle)
	if err != nil {
		return destroyCQResp{}, err
	}
	return destroyCQResp{c.withdraw(q.channel, &q.comp, "CQ", q.Num()), c.withdraw(c.async, &q.async, "CQ", q.Num())}, nil
}
