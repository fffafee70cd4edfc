package mlx5

import (
	"gsiw/internal/nic"
	"gsiw/internal/nic/model"
	"gsiw/internal/profile"
	"gsiw/internal/profile/mlx5/prm"
	"gsiw/internal/profile/mlx5/ring"
	"gsiw/verbs"
)

// completionQueue is a profile.CQ.
type completionQueue struct {
	*ring.CQ
	ctx *context
	num uint32
}

func (x *context) CreateCQ(c *profile.Call, spec *profile.CQSpec) (profile.CQ, error) {
	req := profile.Load[createCQReq](c.In)
	if req.Compression != 0 || req.Flags&^cqNamesUAR != 0 {
		return nil, unsupported("%s does not compress or pad CQEs, or stamp them with the time of day", x.env.Device().Name())
	}
	cfg := ring.CQConfig{
		Place:         ring.Place{Mem: c.Process, Addr: req.Buffer, Len: spec.Entries + 1, Size: req.CQESize, Record: req.Record},
		IgnoreOverrun: spec.IgnoreOverrun, Resizable: true,
	}
	if spec.HasChannel {
		cfg.UnreadEvents = spec.UnreadEvents
	}
	q, err := x.newCompletionQueue(spec.CQ, cfg)
	if err != nil {
		return nil, err
	}
	profile.Store(c.Out, numberResp{spec.CQ.Num()})
	return q, nil
}

func (x *context) newCompletionQueue(core *nic.CQ, cfg ring.CQConfig) (*completionQueue, error) {
	q, err := x.rings.NewCQ(core, cfg)
	if err != nil {
		return nil, err
	}
	x.cqs[core.Num()] = core
	return &completionQueue{q, x, core.Num()}, nil
}

func (q *completionQueue) Close() {
	q.CQ.Close()
	delete(q.ctx.cqs, q.num)
}

func (q *completionQueue) Resize(c *profile.Call, sent uint32) (uint32, error) {
	req := profile.Load[resizeCQReq](c.In)
	return sent, q.CQ.Resize(ring.Place{Mem: c.Process, Addr: req.Buffer, Len: sent + 1, Size: uint32(req.CQESize)})
}

// sharedQueue is a profile.SRQ.
type sharedQueue struct {
	*ring.RQ
	ctx *context
	num uint32
}

var errSignatures = unsupported("the device does not check the signatures of WQEs; unset MLX5_QP_SIGNATURE and MLX5_SRQ_SIGNATURE")

// signatures is a flag of QPs and of SRQs.
const signatures = 1 << 0

func (x *context) CreateSRQ(c *profile.Call, spec *profile.SRQSpec) (profile.SRQ, error) {
	req := profile.Load[createSRQReq](c.In)
	if req.Flags&signatures != 0 {
		return nil, errSignatures
	}
	q, err := x.newSharedQueue(spec.SRQ, ring.Place{
		Mem: c.Process, Addr: req.Buffer, Record: req.Record,
		Len: powerOfTwo(spec.MaxWR + 1), Size: powerOfTwo(1+max(spec.MaxSGE, 1)) * prm.UnitSize,
	}, ring.Linked)
	if err != nil {
		return nil, err
	}
	if spec.CQ != nil {
		x.rings.XRCUsers[q.num] = req.User
	}
	profile.Store(c.Out, numberResp{spec.SRQ.Num()})
	return q, nil
}

func (x *context) newSharedQueue(core *nic.SRQ, p ring.Place, order ring.Order) (*sharedQueue, error) {
	q, err := ring.NewRQ(p, order)
	if err != nil {
		return nil, err
	}
	x.srqs[core.Num()] = core
	return &sharedQueue{q, x, core.Num()}, nil
}

// Resize gives Linux's errno, which is not the one for a missing feature.
func (*sharedQueue) Resize(*profile.Call, uint32) (uint32, error) {
	return 0, invalid("mlx5 cannot resize an SRQ")
}

func (q *sharedQueue) Close() {
	delete(q.ctx.srqs, q.num)
	delete(q.ctx.rings.XRCUsers, q.num)
}

// queuePair is a profile.QP.
type queuePair struct {
	profile.BaseQP
	core *nic.QP
	sq   *ring.SQ
	rq   *ring.RQ
}

func (x *context) DriverQP(c *profile.Call) (verbs.QPType, uint64, error) {
	req := profile.Load[createQPReq](c.In)
	switch kind := req.Flags & (qpTarget | qpInitiator); {
	case !x.env.Model().Has(model.FeatureDC):
		return 0, 0, profile.Routine{Err: x.errNoDC()} // UCX finds out by trying
	case kind == qpTarget:
		return verbs.DCT, req.DCKey, nil
	case kind == qpInitiator:
		return verbs.DCI, 0, nil
	}
	return 0, 0, invalid("a QP of the driver's own type is either a DC target or a DC initiator")
}

func (x *context) errNoDC() error { return unsupported("%s has no DC", x.env.Device().Name()) }

func (x *context) CreateQP(c *profile.Call, spec *profile.QPSpec) (profile.QP, error) {
	req := profile.Load[createQPReq](c.In)
	switch unknown := req.Flags &^ knownQPFlags; {
	case unknown&signatures != 0:
		return nil, errSignatures
	case unknown != 0:
		return nil, unsupported("%s does not support the driver's QP flags %#x", x.env.Device().Name(), unknown)
	}
	rq := ring.Place{Mem: c.Process, Addr: req.Buffer, Len: req.RQLen, Size: 1 << req.LogRQSize, Record: req.Record}
	if rq.Len > 0 { // the provider takes these from query_qp
		spec.Cap.MaxRecvWR, spec.Cap.MaxRecvSGE = rq.Len, rq.Size/prm.UnitSize
	}
	q, err := x.newQueuePair(spec.QP, rq, req.SQBlocks, req.User)
	if err != nil {
		return nil, err
	}
	return q, nil
}

// newQueuePair makes the rings of a QP, whose send queue follows its receive queue.
func (x *context) newQueuePair(core *nic.QP, rq ring.Place, sqBlocks, user uint32) (q *queuePair, err error) {
	q = &queuePair{core: core}
	if q.rq, err = ring.NewRQ(rq, ring.Plain); err != nil {
		return nil, err
	}
	sq := ring.Place{Mem: rq.Mem, Addr: rq.End(), Len: sqBlocks, Record: rq.Record}
	service := ring.Service{Type: core.Config().Type, Ethernet: x.ethernet()}
	q.sq, err = x.rings.NewSQ(core, sq, service, user)
	return q, err
}

func (q *queuePair) Queues() (nic.SendRing, nic.RecvRing) { return q.sq, q.rq }

func (q *queuePair) Modify(c *profile.Call, attr *verbs.QPAttr, mask *verbs.QPAttrMask, apply func() error) error {
	if q.core.Config().Type == verbs.DCT {
		profile.Store(c.Out, modifyQPResp{Length: uint32(profile.Sizeof[modifyQPResp]()), Number: uint32(q.core.Num())})
	}
	if *mask&verbs.AttrState != 0 && attr.State == verbs.StateErr {
		q.sq.TakeRecord()
	}
	return apply()
}

func (q *queuePair) Close() { q.sq.Close() }
