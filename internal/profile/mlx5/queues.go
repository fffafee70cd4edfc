package mlx5

import (
	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/profile/mlx5/prm"
	"gsiw/internal/profile/mlx5/ring"
	"gsiw/verbs"
)

// completionQueue is a profile.CQ.
type completionQueue struct {
	*ring.CQ
	ctx *context
}

func (x *context) CreateCQ(c *profile.Call, spec *profile.CQSpec) (profile.CQ, error) {
	req := profile.Load[createCQReq](c.In)
	if req.Compression != 0 || req.Flags&^cqNamesUAR != 0 {
		return nil, unsupported("%s does not compress or pad CQEs, or stamp them with the time of day", x.env.Device().Name())
	}
	cfg := ring.CQConfig{
		Place:         ring.Place{Mem: c.Process, Addr: req.Buffer, Len: spec.Entries + 1, Size: req.CQESize, Record: req.Record},
		IgnoreOverrun: spec.IgnoreOverrun,
	}
	if spec.HasChannel {
		cfg.UnreadEvents = spec.UnreadEvents
	}
	q, err := x.rings.NewCQ(spec.CQ, cfg)
	if err != nil {
		return nil, err
	}
	profile.Store(c.Out, numberResp{spec.CQ.Num()})
	return &completionQueue{q, x}, nil
}

func (q *completionQueue) Resize(c *profile.Call, sent uint32) (uint32, error) {
	req := profile.Load[resizeCQReq](c.In)
	return sent, q.CQ.Resize(ring.Place{Mem: c.Process, Addr: req.Buffer, Len: sent + 1, Size: uint32(req.CQESize)})
}

// sharedQueue is a profile.SRQ.
type sharedQueue struct{ *ring.RQ }

var errSignatures = unsupported("the device does not check the signatures of WQEs; unset MLX5_QP_SIGNATURE and MLX5_SRQ_SIGNATURE")

// signatures is a flag of QPs and of SRQs.
const signatures = 1 << 0

func (x *context) CreateSRQ(c *profile.Call, spec *profile.SRQSpec) (profile.SRQ, error) {
	req := profile.Load[createSRQReq](c.In)
	if req.Flags&signatures != 0 {
		return nil, errSignatures
	}
	q, err := ring.NewRQ(ring.Place{
		Mem: c.Process, Addr: req.Buffer, Record: req.Record,
		Len: powerOfTwo(spec.MaxWR + 1), Size: powerOfTwo(1+max(spec.MaxSGE, 1)) * prm.UnitSize,
	}, ring.Linked)
	if err != nil {
		return nil, err
	}
	profile.Store(c.Out, numberResp{spec.SRQ.Num()})
	return &sharedQueue{q}, nil
}

// Resize gives Linux's errno, which is not the one for a missing feature.
func (*sharedQueue) Resize(*profile.Call, uint32) (uint32, error) {
	return 0, invalid("mlx5 cannot resize an SRQ")
}

func (*sharedQueue) Close() {}

// queuePair is a profile.QP.
type queuePair struct {
	profile.BaseQP
	core *nic.QP
	sq   *ring.SQ
	rq   *ring.RQ
}

func (x *context) CreateQP(c *profile.Call, spec *profile.QPSpec) (profile.QP, error) {
	req := profile.Load[createQPReq](c.In)
	switch unknown := req.Flags &^ harmlessQPFlags; {
	case unknown&signatures != 0:
		return nil, errSignatures
	case unknown != 0:
		return nil, unsupported("%s does not support the driver's QP flags %#x", x.env.Device().Name(), unknown)
	}
	rq := ring.Place{Mem: c.Process, Addr: req.Buffer, Len: req.RQLen, Size: 1 << req.LogRQSize, Record: req.Record}
	return x.newQueuePair(spec.QP, rq, req.SQBlocks, req.User)
}

// newQueuePair makes the rings of a QP, whose send queue follows its receive queue.
func (x *context) newQueuePair(core *nic.QP, rq ring.Place, sqBlocks, user uint32) (q *queuePair, err error) {
	q = &queuePair{core: core}
	if q.rq, err = ring.NewRQ(rq, ring.Plain); err != nil {
		return nil, err
	}
	sq := ring.Place{Mem: rq.Mem, Addr: rq.End(), Len: sqBlocks, Record: rq.Record}
	service := ring.Service{Type: core.Config().Type, Ethernet: x.env.Model().Transport == verbs.RoCE}
	q.sq, err = x.rings.NewSQ(core, sq, service, user)
	return q, err
}

func (q *queuePair) Queues() (nic.SendRing, nic.RecvRing) { return q.sq, q.rq }

func (q *queuePair) Modify(_ *profile.Call, attr *verbs.QPAttr, mask *verbs.QPAttrMask, apply func() error) error {
	if *mask&verbs.AttrState != 0 && attr.State == verbs.StateErr {
		q.sq.TakeRecord()
	}
	return apply()
}

func (q *queuePair) Close() { q.sq.Close() }
