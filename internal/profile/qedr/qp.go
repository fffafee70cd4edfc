package qedr

import (
	"syscall"

	"gsiw/internal/nic"
	"gsiw/internal/nic/model"
	"gsiw/internal/profile"
	"gsiw/verbs"
)

type queuePair struct {
	profile.BaseQP
	ctx    *context
	core   *nic.QP
	handle uint64
	shared bool // it has an SRQ, and no rq

	sq             sendQueue
	rq             recvQueue
	sendCQ, recvCQ *completionQueue
}

func (x *context) CreateQP(c *profile.Call, spec *profile.QPSpec) (profile.QP, error) {
	if err := profile.NeedRoom[createQPResp](c); err != nil {
		return nil, err
	}
	req, limits, size := profile.Load[createQPReq](c.In), x.env.Limits(), &spec.Cap
	q := &queuePair{
		ctx: x, core: spec.QP, handle: uint64(req.HandleHigh)<<32 | uint64(req.HandleLow), shared: spec.SRQ != nil,
		sendCQ: spec.SendCQ.(*completionQueue), recvCQ: spec.RecvCQ.(*completionQueue),
	}
	*size = verbs.QPCap{
		MaxSendWR: max(size.MaxSendWR, 1), MaxSendSGE: limits.MaxSGE, MaxInline: limits.MaxInline,
		MaxRecvWR: max(size.MaxRecvWR, 1), MaxRecvSGE: limits.MaxSGE,
	}
	if q.shared {
		size.MaxRecvWR, size.MaxRecvSGE = 0, 0
	}
	if err := q.makeQueues(c, &req, size); err != nil {
		q.sq.bell.remove()
		return nil, err
	}
	x.qps[spec.QP.Num()] = q
	profile.Store(c.Out, q.response())
	return q, nil
}

func (q *queuePair) makeQueues(c *profile.Call, req *createQPReq, size *verbs.QPCap) (err error) {
	q.sq.depth = size.MaxSendWR
	if q.sq.chain, err = newChain("the send queue", c.Process, req.SQ, size.MaxSendWR, maxSendElements); err != nil {
		return err
	}
	if q.sq.bell, err = q.ctx.add(q.core.SQDoorbell()); err != nil || q.shared {
		return err
	}
	if q.rq.chain, err = newChain("the receive queue", c.Process, req.RQ, size.MaxRecvWR, maxSGE); err != nil {
		return err
	}
	q.rq.depth, q.rq.env = size.MaxRecvWR, q.ctx.env
	q.rq.bell, err = q.ctx.add(q.core.RQDoorbell())
	return err
}

func (q *queuePair) response() createQPResp {
	// iWARP's second receive doorbell carries a constant.
	resp := createQPResp{QPN: q.core.Num(), SQICID: q.sq.bell.icid(), RQDoorbell2: scratchDoorbell}
	resp.SQDoorbell, resp.SQRecord = q.sq.bell.offsets()
	if !q.shared {
		resp.RQICID = q.rq.bell.icid()
		resp.RQDoorbell, resp.RQRecord = q.rq.bell.offsets()
	}
	if q.ctx.env.Model().Has(model.FeatureAtomics) {
		resp.Atomics = 1
	}
	return resp
}

func (q *queuePair) Queues() (nic.SendRing, nic.RecvRing) {
	if q.shared {
		return &q.sq, nil
	}
	return &q.sq, &q.rq
}

func (q *queuePair) Modify(_ *profile.Call, attr *verbs.QPAttr, mask *verbs.QPAttrMask, apply func() error) error {
	iWARP := q.ctx.env.Model().Transport == verbs.IWARP
	if iWARP && *mask&(verbs.AttrAddr|verbs.AttrPathMTU) != 0 {
		return verbs.Errorf(syscall.EINVAL, "over iWARP a QP of qedr takes neither an address nor a path_mtu")
	}
	if *mask&verbs.AttrPathMTU != 0 && attr.PathMTU <= verbs.MTU4096 {
		attr.PathMTU = min(attr.PathMTU, q.ctx.env.ActiveMTU(q.core)) // as the driver does, in silence
	}
	if *mask&verbs.AttrState == 0 || attr.State != verbs.StateReset {
		return apply()
	}
	if iWARP {
		return verbs.Errorf(syscall.EOPNOTSUPP, "over iWARP the qedr provider never rewinds its rings, so a QP cannot be reset")
	}
	err := apply()
	if err == nil {
		q.voidCompletions(typeRequester, typeRQ)
	}
	return err
}

func (q *queuePair) voidCompletions(kinds ...uint64) {
	q.sendCQ.void(q, kinds...)
	if q.recvCQ != q.sendCQ {
		q.recvCQ.void(q, kinds...)
	}
}

func (q *queuePair) Close() {
	q.voidCompletions(typeRequester, typeRQ, typeSRQ)
	q.sq.bell.remove()
	q.rq.bell.remove()
	delete(q.ctx.qps, q.core.Num())
}
