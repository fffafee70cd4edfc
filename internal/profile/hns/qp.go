package hns

import (
	"cmp"
	"sync/atomic"
	"syscall"

	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/profile/dma"
	"gsiw/verbs"
)

// queuePair is a profile.QP.
type queuePair struct {
	profile.BaseQP
	ctx            *context
	core           *nic.QP
	sq             sendQueue
	rq             recvQueue
	sendCQ, recvCQ *completionQueue
}

func (x *context) CreateQP(c *profile.Call, spec *profile.QPSpec) (_ profile.QP, err error) {
	req := profile.Load[createQPReq](c.In)
	if err = cmp.Or(profile.NeedRoom[createQPResp](c), checkGeometry(&req, &spec.Cap)); err != nil {
		return nil, err
	}
	q := &queuePair{ctx: x, core: spec.QP, sendCQ: spec.SendCQ.(*completionQueue), recvCQ: spec.RecvCQ.(*completionQueue)}
	q.sq.env, q.sq.doorbell, q.sq.ud = x.env, spec.QP.SQDoorbell(), spec.QP.Config().Type == verbs.UD
	q.sq.xrc = spec.QP.Config().Type == verbs.XRCSend
	if err = q.locate(c.Process, &req, &spec.Cap); err != nil {
		return nil, err
	}
	resp := createQPResp{Flags: hasSQRecord}
	if q.rq.wqes.Len > 0 {
		resp.Flags |= hasRQRecord
	}
	if x.directWQE {
		if q.sq.page, err = x.env.Arena.Alloc(directPageSize); err != nil {
			return nil, err
		}
		resp.Flags, resp.DirectPage = resp.Flags|hasDirectWQE, q.sq.page.Offset
		if !pushWorks {
			x.env.Met(pushCrashes)
		}
		q.sq.word = x.scanner.AddWord(profile.Shared[atomic.Uint64](q.sq.page.Bytes, 0), q.sq.pushed)
	} else {
		x.watches[uint32(spec.QP.Num())] = x.scanner.Watch(c.Process, &q.sq)
	}
	profile.Store(c.Out, resp)
	return q, nil
}

func checkGeometry(req *createQPReq, size *verbs.QPCap) error {
	if req.LogSQSize != logWQESize {
		return verbs.Errorf(syscall.EINVAL, "log_sq_stride is %d, not %d", req.LogSQSize, logWQESize)
	}
	err := checkSize("the SQ's length", 1<<req.LogSQLen, maxLen)
	if size.MaxRecvWR == 0 {
		return err
	}
	return cmp.Or(err, checkSize("the RQ's length", size.MaxRecvWR, maxLen), checkSize("max_recv_sge", size.MaxRecvSGE, maxRecvSegments))
}

// locate finds the three rings, which follow each other in one buffer.
func (q *queuePair) locate(mem dma.Space, req *createQPReq, size *verbs.QPCap) error {
	end := req.Buffer
	next := func(name string, n, entrySize uint32) dma.Ring {
		r := dma.Ring{Name: name, Mem: mem, Addr: end, Len: n, Size: entrySize}
		end += (uint64(n)*uint64(entrySize) + hwPageSize - 1) &^ (hwPageSize - 1)
		return r
	}
	sq, rq := &q.sq, &q.rq
	sq.wqes.Ring = next("the send queue", 1<<req.LogSQLen, wqeSize)
	sq.ext.Ring = next("the extended SGE ring", extLen(sq.wqes.Len, size, sq.ud, q.ctx.extSGE), segmentSize)
	rq.wqes.Ring = next("the receive queue", size.MaxRecvWR, size.MaxRecvSGE*segmentSize)
	sq.record = dma.Record{Name: "the SQ's record", Mem: mem, Addr: req.SQRecord}
	rq.record = dma.Record{Name: "the RQ's record", Mem: mem, Addr: req.RQRecord}

	buffer := dma.Ring{Name: "the QP's buffer", Mem: mem, Addr: req.Buffer, Len: uint32((end - req.Buffer) / hwPageSize), Size: hwPageSize}
	err := cmp.Or(buffer.Check(), sq.record.Check(recordSize))
	if rq.wqes.Len == 0 {
		return err
	}
	return cmp.Or(err, rq.record.Check(recordSize))
}

// extLen returns the length of the extended ring. The provider does not send
// it, so both sides must work it out alike.
func extLen(sqLen uint32, size *verbs.QPCap, ud, extSGE bool) uint32 {
	perWQE, inline := size.MaxSendSGE, size.MaxInline/segmentSize
	if !ud {
		perWQE = max(perWQE, rcSegments) - rcSegments
	}
	if extSGE && (ud || inline > rcSegments) {
		perWQE = max(perWQE, inline, 1)
	}
	if perWQE == 0 {
		return 0
	}
	return max(sqLen*powerOfTwo(perWQE), hwPageSize/segmentSize)
}

func (q *queuePair) Queues() (nic.SendRing, nic.RecvRing) { return &q.sq, &q.rq }

// Modify does the kernel driver's share of a transition.
func (q *queuePair) Modify(_ *profile.Call, attr *verbs.QPAttr, mask *verbs.QPAttrMask, apply func() error) error {
	if err := q.check(attr, *mask); err != nil {
		return err
	}
	moving := *mask&verbs.AttrState != 0
	if moving && attr.State == verbs.StateErr {
		q.sq.takeRecord()
	}
	err := apply()
	if err == nil && moving && attr.State == verbs.StateReset {
		q.leaveCQs()
	}
	return err
}

// check refuses what the driver does, and other drivers do not.
func (q *queuePair) check(attr *verbs.QPAttr, mask verbs.QPAttrMask) error {
	switch active := q.ctx.env.ActiveMTU(q.core); {
	case mask&verbs.AttrState != 0 && attr.State == verbs.StateSQD:
		return verbs.Errorf(syscall.EINVAL, "hns has no SQD state")
	case mask&verbs.AttrPathMTU != 0 && attr.PathMTU > active && attr.PathMTU <= verbs.MTU4096:
		return verbs.Errorf(syscall.EINVAL, "path_mtu of %d bytes is above the port's active MTU of %d", attr.PathMTU.Bytes(), active.Bytes())
	case mask&verbs.AttrAddr != 0:
		return checkSL(attr.Addr.SL)
	}
	return nil
}

func (q *queuePair) leaveCQs() {
	q.recvCQ.discount(q.core.Num())
	if q.sendCQ != q.recvCQ {
		q.sendCQ.discount(q.core.Num())
	}
}

func (q *queuePair) Close() {
	q.leaveCQs()
	if n := uint32(q.core.Num()); q.sq.page == nil {
		q.ctx.watches[n].Remove()
		delete(q.ctx.watches, n)
	} else {
		q.sq.word.Remove()
		q.sq.page.Free()
	}
}
