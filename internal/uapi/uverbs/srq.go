package uverbs

import (
	"cmp"

	"golang.org/x/sys/unix"

	"gsiw/internal/nic"
	"gsiw/internal/nic/model"
	"gsiw/internal/profile"
	"gsiw/verbs"
)

type sharedQueue struct {
	*nic.SRQ
	ring  profile.SRQ
	async source
}

func (s *sharedQueue) close() { s.ring.Close() }

func (c *call) createSRQ(req *createSRQReq) (createSRQResp, error) {
	return c.addSRQ(req, &xrcDomain{}, &completionQueue{})
}

func (c *call) addSRQ(req *createSRQReq, xrcd *xrcDomain, cq *completionQueue) (createSRQResp, error) {
	pd, err := lookup[*domain](c, req.PD)
	if err != nil {
		return createSRQResp{}, err
	}
	s := &sharedQueue{async: source{element: req.UserHandle}}
	s.SRQ, err = pd.CreateSRQ(nic.SRQConfig{
		SRQAttr: c.driver.AskedSRQ(nic.SRQAttr(req.srqAttr)),
		XRCD:    xrcd.XRCD, CQ: cq.CQ,
		Event: c.objectEvents(&s.async),
		Queue: func(core *nic.SRQ, granted *nic.SRQAttr) (_ nic.RecvRing, err error) {
			spec := profile.SRQSpec{SRQ: core, CQ: cq.ring, SRQAttr: nic.SRQAttr(req.srqAttr)}
			if s.ring, err = c.driver.CreateSRQ(&c.private, &spec); err != nil {
				return nil, err
			}
			*granted = spec.SRQAttr
			return c.check.SRQ(c.ctx, &spec, s.ring, nic.SRQAttr(req.srqAttr), granted), nil
		},
	})
	if err != nil {
		return createSRQResp{}, err
	}
	resp := createSRQResp{Handle: c.add(s), MaxWR: s.Attr().MaxWR, MaxSGE: s.Attr().MaxSGE}
	if xrcd.XRCD != nil {
		resp.Num = s.Num()
	}
	if c.quirks().ArmsNewSRQ {
		s.Arm(req.Limit)
	}
	if c.quirks().EchoesSizes {
		resp.MaxWR = req.MaxWR
	}
	return resp, nil
}

func (c *call) createXSRQ(req *createXSRQReq) (createSRQResp, error) {
	basic := &createSRQReq{req.UserHandle, req.PD, req.srqAttr}
	switch {
	case req.Type == srqBasic:
		return c.createSRQ(basic)
	case req.Type != srqXRC || !c.dev.Model().Has(model.FeatureXRC):
		return createSRQResp{}, verbs.Errorf(unix.EOPNOTSUPP, "%s has no SRQs of type %d", c.dev.Name(), req.Type)
	}
	xrcd, xrcdErr := lookup[*xrcDomain](c, req.XRCD)
	cq, cqErr := lookup[*completionQueue](c, req.CQ)
	if err := cmp.Or(xrcdErr, cqErr); err != nil {
		return createSRQResp{}, err
	}
	return c.addSRQ(basic, xrcd, cq)
}

func (c *call) modifySRQ(req *modifySRQReq) (none, error) {
	s, err := lookup[*sharedQueue](c, req.SRQ)
	if err != nil {
		return none{}, err
	}
	if req.Mask&srqMaxWR != 0 {
		err = s.Resize(req.MaxWR, func() (uint32, error) {
			if err := checkLimits(req, s.Attr()); err != nil {
				return 0, err
			}
			granted, err := s.ring.Resize(&c.private, req.MaxWR)
			if err != nil {
				return 0, err
			}
			return c.check.ResizeSRQ(s.SRQ, req.MaxWR, granted), nil
		})
	}
	if err == nil && req.Mask&srqLimit != 0 {
		err = s.SetLimit(req.Limit)
	}
	return none{}, err
}

// checkLimits holds the old limit and the new against both sizes, since a resize cannot be taken back.
func checkLimits(req *modifySRQReq, old nic.SRQAttr) error {
	switch size := min(req.MaxWR, old.MaxWR); {
	case old.Limit > req.MaxWR:
		return verbs.Errorf(unix.EINVAL, "max_wr %d is below the armed srq_limit of %d", req.MaxWR, old.Limit)
	case req.Mask&srqLimit != 0 && req.Limit > size:
		return verbs.Errorf(unix.EINVAL, "srq_limit %d is above the SRQ's size of %d", req.Limit, size)
	}
	return nil
}

func (c *call) querySRQ(req *paddedHandleReq) (querySRQResp, error) {
	s, err := lookup[*sharedQueue](c, req.Handle)
	if err != nil {
		return querySRQResp{}, err
	}
	return querySRQResp{srqAttr: srqAttr(s.Attr())}, nil
}

func (c *call) destroySRQ(req *paddedHandleReq) (destroyResp, error) {
	s, err := destroy[*sharedQueue](c, req.Handle)
	if err != nil {
		return destroyResp{}, err
	}
	return destroyResp{c.withdraw(c.async, &s.async, "SRQ", s.Num())}, nil
}
