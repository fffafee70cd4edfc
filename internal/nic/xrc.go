package nic

import (
	"maps"
	"slices"
	"syscall"

	"gsiw/internal/nic/model"
	"gsiw/internal/transport/xrc"
	"gsiw/verbs"
)

// XRCFile tells apart the files by which programs share XRC domains. Zero is none.
type XRCFile struct{ Dev, Ino uint64 }

type xrcDomain struct {
	file     XRCFile
	openings int
	srqs     xrc.Domain
	targets  map[*QP]struct{}
}

// XRCD is one context's opening of an XRC domain.
type XRCD struct {
	ctx    *Context
	shared *xrcDomain
	qps    map[*OpenQP]struct{}
	srqs   int
}

// OpenXRCD opens the domain of a file, with the O_CREAT and O_EXCL of open(2).
// With no file it makes one that is private.
func (c *Context) OpenXRCD(file XRCFile, flags int) (*XRCD, error) {
	if err := c.allow(model.FeatureXRC, "XRC"); err != nil {
		return nil, err
	}
	shared, named := c.registry.xrcds[file], file != XRCFile{}
	switch {
	case named && shared == nil && flags&syscall.O_CREAT == 0:
		return nil, verbs.Errorf(syscall.EAGAIN, "the file has no XRC domain on %s, and the flags lack O_CREAT", c.dev.Name())
	case shared != nil && flags&syscall.O_EXCL != 0:
		return nil, invalid("the file has an XRC domain already, and the flags have O_EXCL")
	case len(c.xrcds) >= int(c.limits().MaxPD):
		return nil, verbs.Errorf(syscall.ENOMEM, "the context has opened %d XRC domains", len(c.xrcds))
	case shared == nil:
		if shared = (&xrcDomain{file: file, srqs: xrc.Domain{}, targets: map[*QP]struct{}{}}); named {
			c.registry.xrcds[file] = shared
		}
	}
	shared.openings++
	d := &XRCD{ctx: c, shared: shared, qps: map[*OpenQP]struct{}{}}
	c.xrcds = append(c.xrcds, d)
	return d, nil
}

// Destroy closes the opening, unless something was made or opened through it.
func (d *XRCD) Destroy() error {
	if len(d.qps)+d.srqs > 0 {
		return busy("the XRC domain still has %d QPs and %d SRQs of this opening", len(d.qps), d.srqs)
	}
	d.ctx.xrcds = slices.DeleteFunc(d.ctx.xrcds, func(other *XRCD) bool { return other == d })
	if d.shared.openings--; d.shared.openings == 0 {
		delete(d.ctx.registry.xrcds, d.shared.file)
	}
	return nil
}

// OpenQP is a handle on a QP of type XRCRecv, which lives as long as any does.
// The QP counts as its oldest handle's context's, and its events go to all.
type OpenQP struct {
	*QP
	xrcd  *XRCD
	event func(verbs.Event)
}

// CreateQP makes a QP of type XRCRecv, in the RESET state.
func (d *XRCD) CreateQP(event func(verbs.Event)) (*OpenQP, error) {
	c := d.ctx
	// It has no domain or CQ of its own. These stand in, and nothing else knows of them.
	pd, unused := &PD{ctx: c}, &CQ{ctx: c, users: map[*QP]struct{}{}}
	q, err := pd.CreateQP(QPConfig{
		Type: verbs.XRCRecv, SendCQ: unused, RecvCQ: unused, domain: d.shared,
		Queues: func(*QP, *verbs.QPCap) (SendRing, RecvRing, error) { return nil, nil, nil },
	})
	if err != nil {
		return nil, err
	}
	q.cfg.Event = func(e verbs.Event) {
		for _, h := range q.handles {
			h.event(e)
		}
	}
	d.shared.targets[q] = struct{}{}
	return d.OpenQP(q.num, event)
}

// OpenQP returns another handle on a QP of the domain.
func (d *XRCD) OpenQP(n verbs.QPN, event func(verbs.Event)) (*OpenQP, error) {
	q := d.ctx.registry.qps.Get(uint32(n))
	if _, ok := d.shared.targets[q]; !ok {
		return nil, invalid("the XRC domain has no receiving QP %d", n)
	}
	h := &OpenQP{q, d, event}
	q.handles, d.qps[h] = append(q.handles, h), struct{}{}
	return h, nil
}

// Destroy closes the handle, and destroys the QP with the last.
func (h *OpenQP) Destroy() error {
	q := h.QP
	delete(h.xrcd.qps, h)
	if q.handles = slices.DeleteFunc(q.handles, func(other *OpenQP) bool { return other == h }); len(q.handles) == 0 {
		delete(h.xrcd.shared.targets, q)
		q.destroy()
		return nil
	}
	delete(q.ctx.qps, q)
	q.ctx = q.handles[0].xrcd.ctx
	q.ctx.qps[q], q.pump.Flow.PID, q.pump.Flow.Command = struct{}{}, q.ctx.cfg.PID, q.ctx.cfg.Command
	return nil
}

// closeXRCQPs closes the context's handles.
func (c *Context) closeXRCQPs() {
	for _, d := range c.xrcds {
		for _, h := range slices.SortedFunc(maps.Keys(d.qps), func(a, b *OpenQP) int { return a.Order() - b.Order() }) {
			_ = h.Destroy() // which never refuses
		}
	}
}

// flushesSRQ reports whether q is the one to flush an SRQ of its domain after a
// reset: the oldest that the SRQ's provider knows, or else the oldest.
func (q *QP) flushesSRQ(n uint32) bool {
	c, targets := q.ctx.registry.srqs.Get(n).pd.ctx, inOrder(q.cfg.domain.targets)
	known := slices.IndexFunc(targets, func(t *QP) bool {
		return slices.ContainsFunc(t.handles, func(h *OpenQP) bool { return h.xrcd.ctx == c })
	})
	return !c.ownFlush && q == targets[max(known, 0)]
}

// joinDomain lets requests name the queue.
func (s *SRQ) joinDomain() {
	s.xrcd.srqs++
	s.cq.srqs++
	s.xrcd.shared.srqs[s.num] = &xrc.SRQ{Num: s.num, Queue: s.queue, PD: s.pd.core, CQ: s.cq.core, Taken: func() {
		if limit := s.core.Limit(); limit > 0 && s.queue.Len() < int(limit) {
			s.core.SetLimit(0)
			s.Raise(verbs.EventSRQLimitReached)
		}
	}}
}

func (s *SRQ) leaveDomain() {
	s.xrcd.srqs--
	s.cq.srqs--
	delete(s.xrcd.shared.srqs, s.num)
}

// SRQ returns the queue that the QP's receives come from, if that is shared.
// For XRC it is that of the latest.
func (q *QP) SRQ() *SRQ {
	if q.target != nil {
		return q.ctx.registry.srqs.Get(q.target.LatestSRQ())
	}
	return q.cfg.SRQ
}

// RecvCQ returns the queue on which the QP's latest receive completes.
func (q *QP) RecvCQ() *CQ {
	if s := q.SRQ(); s != nil && s.cq != nil {
		return s.cq
	}
	return q.cfg.RecvCQ
}
