// Package rxe is the profile of Linux's software RoCE driver. The device
// allocates every ring, and the provider maps it. The send doorbell and arming
// are commands, so nothing has to be polled.
package rxe

import (
	"fmt"
	"math/bits"
	"syscall"

	"gsiw/internal/nic"
	"gsiw/internal/nic/model"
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
	m := model.Full(t)
	m.VendorCodes = true
	m.Quirks = model.Quirks{
		RefusedAccess: verbs.ZeroBased | verbs.HugeTLB, DropsLongDatagrams: true,
		ArmsNewSRQ: true, BoundRegionIsInvalid: true, WindowsHoldQP: true,
	}
	ceiling := m.Limits
	m.Limits.MaxCQE, m.Limits.MaxSRQSGE = 1<<15-1, 27
	return &profile.Card{
		Model:       m,
		Ceiling:     ceiling,
		SendCommand: true,
		ArmCommand:  true,
		Claims: profile.Claims{
			DeviceCaps: profile.CapBadPKeyCounter | profile.CapBadQKeyCounter | profile.CapPortActiveEvent |
				profile.CapSysImageGUID | profile.CapRCRNRNakGen | profile.CapSRQResize | profile.CapMemWindow |
				profile.CapMemMgtExtensions | profile.CapMemWindowType2B | profile.CapAtomicWrite |
				profile.CapFlushGlobal | profile.CapFlushPersistent,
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

func (x *context) address(num uint32, pd *nic.PD) (verbs.AHAttr, error) {
	switch ah := x.env.AH(num); {
	case ah == nil:
		return verbs.AHAttr{}, fmt.Errorf("a datagram names address handle %d, which does not exist", num)
	case ah.PD() != pd:
		return verbs.AHAttr{}, fmt.Errorf("a datagram names address handle %d, which belongs to another protection domain than the QP", num)
	default:
		return ah.Attr(), nil
	}
}

func (x *context) CreateCQ(c *profile.Call, spec *profile.CQSpec) (_ profile.CQ, err error) {
	q := &completionQueue{ctx: x}
	spec.Unpolled = q.unpolled
	spec.Entries, err = q.Resize(c, spec.Entries)
	return q, err
}

type queuePair struct {
	sq sendQueue
	rq recvQueue
}

func (x *context) CreateQP(c *profile.Call, spec *profile.QPSpec) (_ profile.QP, err error) {
	if err = profile.NeedRoom[createQPResp](c); err != nil {
		return nil, err
	}
	q, size, limits := &queuePair{sq: sendQueue{env: x.env}}, &spec.Cap, x.env.Limits()
	// SGEs and inline data share their room, which an atomic write needs too.
	room := max(size.MaxSendSGE*sgeSize, size.MaxInline)
	size.MaxSendSGE, size.MaxInline = min(room/sgeSize, limits.MaxSGE), min(room, limits.MaxInline)
	q.sq.room = max(room, sgeSize)
	if spec.QP.Config().Type == verbs.UD {
		q.sq.address = func(num uint32) (verbs.AHAttr, error) { return x.address(num, spec.QP.PD()) }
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
	spec.Keep = q.rq.keep
	profile.Store(c.Out, createQPResp{RQ: q.rq.info(), SQ: q.sq.info()})
	return q, nil
}

func (x *context) newRecvQueue(maxWR, maxSGE uint32) (q recvQueue, err error) {
	q.maxSGE = maxSGE
	q.ring, err = newRing(x.env.Arena, maxWR, profile.Sizeof[recvWQE]()+int(maxSGE)*sgeSize)
	return q, err
}

func (q *queuePair) Queues() (nic.SendRing, nic.RecvRing) { return &q.sq, &q.rq }

// Modify rounds the read depths up to powers of two.
func (q *queuePair) Modify(_ *profile.Call, attr *verbs.QPAttr, _ *verbs.QPAttrMask, apply func() error) error {
	for _, depth := range []*uint8{&attr.MaxRdAtomic, &attr.MaxDestRdAtomic} {
		if *depth > 0 && uint32(*depth) <= q.sq.env.Limits().MaxQPRdAtom {
			*depth = 1 << bits.Len8(*depth-1)
		}
	}
	return apply()
}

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
	spec.MaxSGE = max(spec.MaxSGE, 1)
	if q.recvQueue, err = x.newRecvQueue(spec.MaxWR, spec.MaxSGE); err != nil {
		return nil, err
	}
	spec.MaxWR, spec.Keep = q.granted(), q.keep
	profile.Store(c.Out, createSRQResp{Ring: q.info()})
	return q, nil
}

func (q *sharedQueue) granted() uint32 { return min(q.mask, q.ctx.env.Limits().MaxSRQWR) }

// Resize moves the posted receives to a new ring, which the provider then maps.
func (q *sharedQueue) Resize(c *profile.Call, maxWR uint32) (uint32, error) {
	posted := uint32(q.Len()) + q.taken
	if capacityFor(maxWR) < posted {
		return 0, verbs.Errorf(syscall.EINVAL, "the SRQ holds %d receives, and cannot shrink to %d", posted, maxWR)
	}
	next, err := q.ctx.newRecvQueue(maxWR, q.maxSGE)
	if err != nil {
		return 0, err
	}
	info, addr := next.info(), profile.Load[modifySRQReq](c.In).MmapInfoAddr
	reply := profile.Bytes(&info)
	if err = c.Process.CheckRange(addr, uint64(len(reply)), true); err == nil {
		_, err = c.Process.Write([]verbs.Segment{{Addr: addr, Data: reply}})
	}
	if err != nil {
		next.Close()
		return 0, verbs.Errorf(syscall.EFAULT, "the new ring's offset cannot be written to %#x", addr)
	}
	next.copyFrom(&q.ring, q.consumer, posted)
	next.taken, next.kept = q.taken, q.kept
	q.Close()
	q.recvQueue = next
	return q.granted(), nil
}
