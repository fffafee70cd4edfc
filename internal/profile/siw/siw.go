// Package siw is the profile of Linux's software iWARP driver. The device
// allocates every ring, and the provider maps it. Entries change hands by a
// valid flag, and the send doorbell is a command.
package siw

import (
	"os"
	"syscall"

	"gsiw/internal/nic"
	"gsiw/internal/nic/model"
	"gsiw/internal/profile"
	"gsiw/qp"
	"gsiw/verbs"
)

// Profile describes the driver.
var Profile = &profile.Profile{
	Name:       "siw",
	DeviceName: "siw%d",
	Module:     "siw",
	DriverID:   18,
	ABIVersion: 1,
	Library:    "siw",
	Package:    "ibverbs-providers",
	Transports: []verbs.Transport{verbs.IWARP},
	New:        newCard,
}

func newCard(t verbs.Transport, _ map[string]string) *profile.Card {
	// Linux's siw has none of these.
	m := model.Full(t).Without(model.FeatureAtomics | model.FeatureWindows | model.FeatureWindows2 |
		model.FeatureResizeCQ | model.FeatureResizeSRQ | model.FeatureRereg | model.FeatureODP)
	m.Opcodes = qp.Opcodes(verbs.Send, verbs.SendInv, verbs.Write, verbs.Read)
	m.SendStatuses, m.RecvStatuses = statuses[1:], statuses[1:]
	m.Handshake = model.Handshake{ConnectBlocks: true, RejectResets: true, EchoesDepths: true}
	m.Quirks = model.Quirks{
		ArmsNewSRQ: true, EchoesSizes: true, FlushesOnDestroy: true,
		QueriedAccess: verbs.LocalWrite | verbs.RemoteWrite | verbs.RemoteRead,
	}
	l := &m.Limits
	l.MaxSGE, l.MaxSRQSGE, l.MaxSGERd, l.MaxInline = maxSGE, maxSGE, 1, maxInline
	return &profile.Card{
		Model:       m,
		SendCommand: true,
		Claims: profile.Claims{
			DeviceCaps: profile.CapMemMgtExtensions, PortCaps: profile.PortCM,
			PageSizes: uint64(os.Getpagesize()), MaxMessage: qp.MaxMessage, MaxResRdAtom: l.MaxQP * l.MaxQPRdAtom,
		},
		Description: "Software iWARP stack",
		VendorID:    0x626d74,
		PartID:      1,
		Width:       1, // 1X
		Speed:       1, // SDR
		Open:        open,
	}
}

type context struct {
	profile.Base
	env *profile.Env
}

func open(env *profile.Env, c *profile.Call) (profile.Context, error) {
	profile.Store(c.Out, contextResp{DeviceID: env.Device().Index()})
	return &context{env: env}, nil
}

func (x *context) RegMR(c *profile.Call, m *nic.MR) error {
	if m.Layout().Length == 0 {
		return verbs.Errorf(syscall.EINVAL, "siw has no region of no bytes")
	}
	profile.Store(c.Out, regMRResp{STag: m.Key()})
	return nil
}

func (x *context) CreateCQ(c *profile.Call, spec *profile.CQSpec) (profile.CQ, error) {
	if err := profile.NeedRoom[createCQResp](c); err != nil {
		return nil, err
	}
	e, err := newEntries[cqe](x.env.Arena, spec.Entries, cqControlSize)
	if err != nil {
		return nil, err
	}
	spec.Entries = min(uint32(e.n), x.env.Limits().MaxCQE)
	profile.Store(c.Out, createCQResp{ID: spec.CQ.Num(), Len: uint32(e.n), Offset: e.region.Offset})
	q := newCompletionQueue(e)
	spec.Unpolled = q.unpolled
	return q, nil
}

type queuePair struct {
	core *nic.QP
	sq   sendQueue
	rq   recvQueue
}

func (x *context) CreateQP(c *profile.Call, spec *profile.QPSpec) (_ profile.QP, err error) {
	if err = profile.NeedRoom[createQPResp](c); err != nil {
		return nil, err
	}
	q, size := &queuePair{core: spec.QP}, &spec.Cap
	if size.MaxSendWR == 0 {
		return nil, verbs.Errorf(syscall.EINVAL, "max_send_wr is 0, and siw has no QP without a send queue")
	}
	if q.sq.entries, err = newEntries[sqe](x.env.Arena, size.MaxSendWR, 0); err != nil {
		return nil, err
	}
	resp := createQPResp{QPN: spec.QP.Num(), SQLen: uint32(q.sq.n), SQOffset: q.sq.region.Offset}
	if spec.SRQ == nil {
		if q.rq.entries, err = newEntries[rqe](x.env.Arena, size.MaxRecvWR, 0); err != nil {
			q.Close()
			return nil, err
		}
		spec.Keep = q.rq.keep
		if resp.RQOffset = q.rq.region.Offset; size.MaxRecvWR > 0 {
			resp.RQLen = uint32(q.rq.n)
		}
	}
	limits := x.env.Limits()
	size.MaxSendWR, size.MaxRecvWR = min(resp.SQLen, limits.MaxQPWR), min(resp.RQLen, limits.MaxQPWR)
	size.MaxInline = limits.MaxInline
	profile.Store(c.Out, resp)
	return q, nil
}

func (q *queuePair) Queues() (nic.SendRing, nic.RecvRing) { return &q.sq, &q.rq }

// Modify ignores a move that siw does not make. Before a connection it makes only
// the one to ERR, and it never leaves ERR.
func (q *queuePair) Modify(_ *profile.Call, attr *verbs.QPAttr, mask *verbs.QPAttrMask, apply func() error) error {
	switch from, to := q.core.State(), attr.State; {
	case from < verbs.StateRTS && (to == verbs.StateInit || to == verbs.StateRTS || to == verbs.StateErr):
	case from >= verbs.StateRTS && to > verbs.StateRTS:
	default:
		*mask &^= verbs.AttrState
	}
	return apply()
}

// DoorbellValue counts the requests that were fetched before this doorbell.
func (q *queuePair) DoorbellValue() uint64 { return uint64(q.sq.head + q.sq.fetched) }

func (q *queuePair) Close() {
	q.sq.Close()
	q.rq.Close()
}

func (x *context) CreateSRQ(c *profile.Call, spec *profile.SRQSpec) (_ profile.SRQ, err error) {
	if err = profile.NeedRoom[createSRQResp](c); err != nil {
		return nil, err
	}
	if spec.Limit > spec.MaxWR {
		return nil, verbs.Errorf(syscall.EINVAL, "srq_limit %d is above max_wr %d", spec.Limit, spec.MaxWR)
	}
	q := &recvQueue{}
	if q.entries, err = newEntries[rqe](x.env.Arena, spec.MaxWR, 0); err != nil {
		return nil, err
	}
	spec.MaxWR, spec.Keep = min(uint32(q.n), x.env.Limits().MaxSRQWR), q.keep
	profile.Store(c.Out, createSRQResp{Len: uint32(q.n), Offset: q.region.Offset})
	return q, nil
}
