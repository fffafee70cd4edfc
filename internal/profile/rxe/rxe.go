// Package rxe is the profile of Linux's software RoCE driver. The device
// allocates every ring, and the provider maps it. The send doorbell and arming
// are commands, so nothing has to be polled.
package rxe

import (
	"syscall"

	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/qp"
	"gsiw/verbs"
)

// Profile describes the driver.
var Profile = &profile.Profile{
	Name:       "rxe",
	DeviceName: "rxe%d",
	Module:     "rdma_rxe",
	DriverID:   14,
	ABIVersion: 2,
	Library:    "rxe",
	Package:    "ibverbs-providers",
	Transports: []verbs.Transport{verbs.RoCE},
	New:        newCard,
}

func newCard(t verbs.Transport, _ map[string]string) *profile.Card {
	model := nic.FullModel(t)
	model.VendorCodes = true
	ceiling := model.Limits
	model.Limits.MaxCQE, model.Limits.MaxSRQSGE = 1<<15-1, 27
	return &profile.Card{
		Model:       model,
		Ceiling:     ceiling,
		SendCommand: true,
		ArmCommand:  true,
		Claims: profile.Claims{
			DeviceCaps: profile.CapBadPKeyCounter | profile.CapBadQKeyCounter | profile.CapPortActiveEvent |
				profile.CapSysImageGUID | profile.CapRCRNRNakGen | profile.CapSRQResize | profile.CapMemWindow |
				profile.CapMemMgtExtensions | profile.CapMemWindowType2B | profile.CapAtomicWrite,
			PortCaps: profile.PortCM, PageSizes: profile.AnyPageSize, MaxMessage: qp.MaxMessage,
			MaxResRdAtom: 0x3f000, MaxPKeys: 64, MaxVLs: 1,
		},
		Description: "rxe",
		VendorID:    0xffffff,
		Width:       1, // 1X
		Speed:       1, // SDR
		Open:        func(env *profile.Env, _ *profile.Call) (profile.Context, error) { return &context{env: env}, nil },
	}
}

type context struct {
	profile.Base
	env *profile.Env
}

func (x *context) CreateAH(c *profile.Call, ah *nic.AH) error {
	profile.Store(c.Out, createAHResp{Num: ah.Num()})
	return profile.NeedRoom[createAHResp](c)
}

func (x *context) address(num uint32) (verbs.AHAttr, bool) {
	if ah := x.env.AH(num); ah != nil {
		return ah.Attr(), true
	}
	return verbs.AHAttr{}, false
}

func (x *context) CreateCQ(c *profile.Call, spec *profile.CQSpec) (_ profile.CQ, err error) {
	q := &completionQueue{ctx: x}
	spec.Entries, err = q.Resize(c, spec.Entries)
	return q, err
}

type queuePair struct {
	profile.BaseQP
	sq sendQueue
	rq recvQueue
}

func (x *context) CreateQP(c *profile.Call, spec *profile.QPSpec) (_ profile.QP, err error) {
	if err = profile.NeedRoom[createQPResp](c); err != nil {
		return nil, err
	}
	q, size, limits := &queuePair{sq: sendQueue{env: x.env}}, &spec.Cap, x.env.Limits()
	// SGEs and inline data share their room, which an atomic write needs too.
	size.MaxSendSGE = max(size.MaxSendSGE, (size.MaxInline+sgeSize-1)/sgeSize, 1)
	q.sq.room = size.MaxSendSGE * sgeSize
	size.MaxSendSGE, size.MaxInline = min(size.MaxSendSGE, limits.MaxSGE), min(q.sq.room, limits.MaxInline)
	if spec.QP.Config().Type == verbs.UD {
		q.sq.address = x.address
	}
	if q.sq.ring, err = newRing(x.env.Arena, size.MaxSendWR, profile.Sizeof[sendWQE]()+int(q.sq.room)); err != nil {
		return nil, err
	}
	if spec.SRQ == nil {
		if q.rq, err = x.newRecvQueue(size.MaxRecvWR, size.MaxRecvSGE); err != nil {
			q.Close()
			return nil, err
		}
	}
	size.MaxSendWR, size.MaxRecvWR = min(q.sq.mask, limits.MaxQPWR), min(q.rq.mask, limits.MaxQPWR)
	profile.Store(c.Out, createQPResp{RQ: q.rq.info(), SQ: q.sq.info()})
	return q, nil
}

func (x *context) newRecvQueue(maxWR, maxSGE uint32) (q recvQueue, err error) {
	q.maxSGE = maxSGE
	q.ring, err = newRing(x.env.Arena, maxWR, profile.Sizeof[recvWQE]()+int(maxSGE)*sgeSize)
	return q, err
}

func (q *queuePair) Queues() (nic.SendRing, nic.RecvRing) { return &q.sq, &q.rq }

func (q *queuePair) DoorbellValue() uint64 { return uint64(q.sq.header.Producer.Load()) }

func (q *queuePair) Close() {
	q.sq.Close()
	q.rq.Close()
}

type sharedQueue struct {
	recvQueue
	ctx *context
}

func (x *context) CreateSRQ(c *profile.Call, spec *profile.SRQSpec) (_ profile.SRQ, err error) {
	if err = profile.NeedRoom[createSRQResp](c); err != nil {
		return nil, err
	}
	q := &sharedQueue{ctx: x}
	if q.recvQueue, err = x.newRecvQueue(spec.MaxWR, spec.MaxSGE); err != nil {
		return nil, err
	}
	spec.MaxWR = q.granted()
	profile.Store(c.Out, createSRQResp{Ring: q.info()})
	return q, nil
}

func (q *sharedQueue) granted() uint32 { return min(q.mask, q.ctx.env.Limits().MaxSRQWR) }

// Resize moves the posted receives to a new ring, which the provider then maps.
func (q *sharedQueue) Resize(c *profile.Call, maxWR uint32) (uint32, error) {
	posted := uint32(q.Len())
	if maxWR < posted {
		return 0, verbs.Errorf(syscall.EINVAL, "the SRQ holds %d receives, and cannot shrink to %d", posted, maxWR)
	}
	next, err := q.ctx.newRecvQueue(maxWR, q.maxSGE)
	if err != nil {
		return 0, err
	}
	info, addr := next.info(), profile.Load[modifySRQReq](c.In).MmapInfoAddr
	if _, err := c.Process.Write([]verbs.Segment{{Addr: addr, Data: profile.Bytes(&info)}}); err != nil {
		next.Close()
		return 0, verbs.Errorf(syscall.EFAULT, "the new ring's offset cannot be written to %#x", addr)
	}
	next.copyFrom(&q.ring, q.consumer, posted)
	q.Close()
	q.recvQueue = next
	return q.granted(), nil
}
