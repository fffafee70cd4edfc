package nic

import (
	"cmp"

	"gsiw/internal/nic/model"
	"gsiw/qp"
	"gsiw/verbs"
)

// SRQAttr is the size and limit of a shared receive queue.
type SRQAttr struct{ MaxWR, MaxSGE, Limit uint32 }

// SRQConfig describes a shared receive queue.
type SRQConfig struct {
	SRQAttr
	// These two make it a queue of XRC.
	XRCD *XRCD
	CQ   *CQ
	// Queue makes the ring, once the request is accepted and has its number. It
	// may raise the sizes in granted.
	Queue func(s *SRQ, granted *SRQAttr) (RecvRing, error)
	Event func(verbs.Event)
}

// SRQ is a shared receive queue.
type SRQ struct {
	pd    *PD
	num   uint32
	attr  SRQAttr
	core  *qp.SRQ
	queue RecvRing
	event func(verbs.Event)
	users int
	xrcd  *XRCD
	cq    *CQ
}

// CreateSRQ makes a shared receive queue. As in libibverbs, its limit is not
// armed until SetLimit.
func (pd *PD) CreateSRQ(cfg SRQConfig) (s *SRQ, err error) {
	c := pd.ctx
	err = cmp.Or(
		c.allow(model.FeatureSRQ, "shared receive queues"),
		c.checkSRQSize(cfg.MaxWR),
		model.Within("max_sge", cfg.MaxSGE, "max_srq_sge", c.limits().MaxSRQSGE))
	if err != nil {
		return nil, err
	}
	s = &SRQ{pd: pd, attr: cfg.SRQAttr, event: cfg.Event, xrcd: cfg.XRCD, cq: cfg.CQ}
	if s.num, err = c.registry.srqs.Add(s); err != nil {
		return nil, err
	}
	if s.queue, err = cfg.Queue(s, &s.attr); err != nil {
		c.registry.srqs.Remove(s.num)
		return nil, err
	}
	s.core = qp.NewSRQ(s.queue, pd.core, func() { s.Raise(verbs.EventSRQLimitReached) })
	c.dev.fabric.step(Created{Origin: c.Origin(), SRQ: s})
	if c.srqs[s.num] = s; s.xrcd != nil {
		s.joinDomain()
	}
	pd.users++
	return s, nil
}

func (c *Context) checkSRQSize(maxWR uint32) error {
	if maxWR == 0 {
		return invalid("an SRQ needs room for at least one receive")
	}
	return model.Within("max_wr", maxWR, "max_srq_wr", c.limits().MaxSRQWR)
}

// Num returns the queue's number on its device.
func (s *SRQ) Num() uint32 { return s.num }

// PD returns the queue's domain.
func (s *SRQ) PD() *PD { return s.pd }

// CQ returns where the receives of an XRC queue complete, and nil for any other.
func (s *SRQ) CQ() *CQ { return s.cq }

// Attr returns the granted sizes and the armed limit.
func (s *SRQ) Attr() SRQAttr {
	return SRQAttr{MaxWR: s.attr.MaxWR, MaxSGE: s.attr.MaxSGE, Limit: s.core.Limit()}
}

// Raise gives the program an asynchronous event about the queue.
func (s *SRQ) Raise(e verbs.Event) {
	c := s.pd.ctx
	c.dev.fabric.raise(Raised{Origin: c.Origin(), Event: e, SRQ: s}, s.event)
}

// SetLimit arms the limit event.
func (s *SRQ) SetLimit(n uint32) error {
	if err := s.pd.ctx.usable(); err != nil {
		return err
	}
	if n > s.attr.MaxWR {
		return invalid("srq_limit %d is above the SRQ's size of %d", n, s.attr.MaxWR)
	}
	s.core.SetLimit(n)
	return nil
}

// Arm is SetLimit with no check.
func (s *SRQ) Arm(n uint32) { s.core.SetLimit(n) }

// Resize is as CQ.Resize.
func (s *SRQ) Resize(maxWR uint32, resize func() (uint32, error)) error {
	c := s.pd.ctx
	if err := cmp.Or(c.allow(model.FeatureResizeSRQ, "resizing an SRQ"), c.checkSRQSize(maxWR)); err != nil {
		return err
	}
	granted, err := resize()
	if err == nil {
		s.attr.MaxWR = granted
	}
	return err
}

// Destroy frees the queue, unless a QP uses it.
func (s *SRQ) Destroy() error {
	if s.users > 0 {
		return busy("SRQ %d is still used by %d QPs", s.num, s.users)
	}
	if s.pd.users--; s.xrcd != nil {
		s.leaveDomain()
	}
	delete(s.pd.ctx.srqs, s.num)
	s.pd.ctx.registry.srqs.Remove(s.num)
	return nil
}
