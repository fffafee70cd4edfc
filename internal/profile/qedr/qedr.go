// Package qedr is the profile of the QLogic and Marvell FastLinQ cards. The
// provider allocates every ring in private memory. Its doorbells are stores of
// running counts, and it copies each to a record from which a lost one is replayed.
package qedr

import (
	"fmt"

	"gsiw/internal/nic"
	"gsiw/internal/nic/model"
	"gsiw/internal/profile"
	"gsiw/internal/profile/dma"
	"gsiw/qp"
	"gsiw/verbs"
)

// Profile describes the driver.
var Profile = &profile.Profile{
	Name:       "qedr",
	DeviceName: "qedr%d",
	Module:     "qedr",
	DriverID:   11,
	ABIVersion: 8,
	Library:    "qedr",
	Package:    "ibverbs-providers",
	Transports: []verbs.Transport{verbs.RoCE, verbs.IWARP},
	New:        newCard,
}

// The card is a QL41000.
const (
	pciVendor = 0x1077
	pciDevice = 0x8070
)

const (
	maxQP = 1 << 13 // an ICID has 16 bits, and each queue's record is a mapping of ours
	maxCQ = 1 << 14
	maxMR = 1 << 17 // a key in an RQ has 26 bits
)

func newCard(t verbs.Transport, _ map[string]string) *profile.Card {
	protocol, pkeys := "RoCE", uint16(1)
	if t == verbs.IWARP {
		protocol, pkeys = "iWARP", 0
	}
	model := newModel(t)
	ceiling := model.Limits
	lowerToDriver(&model)
	return &profile.Card{
		Model:   model,
		Ceiling: ceiling,
		Claims: profile.Claims{
			DeviceCaps: profile.CapCurrQPStateMod | profile.CapRCRNRNakGen | profile.CapMemMgtExtensions, PortCaps: profile.PortIPGIDs,
			PageSizes: profile.AnyPageSize, MaxMessage: qp.MaxMessage, MaxPKeys: pkeys, MaxVLs: 4,
		},
		Description:     "QLogic 579xx RoCE HCA",
		VendorID:        pciVendor,
		PartID:          pciDevice,
		FirmwareVersion: 8<<24 | 59<<16 | 1<<8,
		Firmware:        "8.59.1.0",
		PCI:             &profile.PCI{Vendor: pciVendor, Device: pciDevice, Driver: "qede"},
		Attributes:      map[string]string{"hw_rev": "0x0", "hca_type": fmt.Sprintf("FastLinQ QL%x %s", pciDevice, protocol)},
		Width:           1,  // 1X
		Speed:           32, // EDR, for 25 Gb/s
		Open:            open,
	}
}

func newModel(t verbs.Transport) model.Model {
	m := model.Full(t).Without(model.AllFeatures &^ (model.FeatureSRQ | model.FeatureAtomics | model.FeatureSQD))
	m.Opcodes = qp.Opcodes(opcodes...)
	if t == verbs.IWARP {
		m = m.Without(model.FeatureAtomics)
		m.Opcodes &^= qp.Opcodes(verbs.SendImm, verbs.WriteImm)
	}
	m.SendStatuses, m.RecvStatuses, m.VendorCodes = sendStatuses.errors(), recvStatuses.errors(), true
	m.AckDelay, m.Handshake = 15, model.Handshake{EchoesDepths: true}
	l := &m.Limits
	l.MaxSGE, l.MaxSGERd, l.MaxSRQSGE, l.MaxInline = maxSGE, maxSGE, maxSGE, maxInline
	l.MaxQPWR, l.MaxSRQWR = maxWR, maxWR
	l.MaxQP, l.MaxCQ, l.MaxSRQ, l.MaxMR = maxQP, maxCQ, maxQP, maxMR
	return m
}

// lowerToDriver applies the limits of Linux's qed that the rings do not need.
func lowerToDriver(m *model.Model) {
	l := &m.Limits
	l.MaxMR, l.MaxMRSize, l.MaxQPRdAtom, l.MaxQPInitRdAtom = maxMR-2, 1<<40, 32, 32
	if m.Transport == verbs.IWARP {
		l.MaxInline, l.MaxCQ = 128, l.MaxQP
	}
}

var (
	deadQPsCQEs   = &profile.Bug{Effect: "the CQEs of a QP that is reset or destroyed stay in the CQ, and on the card polling them corrupts memory; gsiwd has the provider skip them"}
	lostWithInv   = &profile.Bug{Effect: "a receive that invalidated a key lacks IBV_WC_WITH_INV"}
	falseSuccess  = &profile.Bug{Effect: "a receive whose status code is above 7 is reported as a success"}
	spareReceives = &profile.Bug{Effect: "it takes more receives than max_recv_wr, and then reports wrong wr_ids"}
)

type context struct {
	profile.Base
	*window
	env *profile.Env
	qps map[verbs.QPN]*queuePair
}

func open(env *profile.Env, c *profile.Call) (profile.Context, error) {
	l := env.Limits()
	recovery := profile.Load[contextReq](c.In).Flags&flagDoorbellRecovery != 0
	w, err := newWindow(env.Device().Fabric().Engine, env.Arena, recovery)
	if err != nil {
		return nil, err
	}
	profile.Store(c.Out, contextResp{
		DoorbellOffset: w.Region.Offset, DoorbellSize: uint32(len(w.Region.Bytes)),
		MaxSendWR: l.MaxQPWR, MaxRecvWR: l.MaxQPWR, MaxSRQWR: l.MaxSRQWR, MaxCQEs: l.MaxCQE,
		SendElements: maxSendElements, RecvElements: maxSGE, SRQMaxSGEs: maxSGE,
	})
	return &context{window: w, env: env, qps: map[verbs.QPN]*queuePair{}}, nil
}

func (x *context) AllocPD(c *profile.Call, pd *nic.PD) error {
	profile.Store(c.Out, allocPDResp{ID: pd.Num()})
	return nil
}

func (x *context) CreateCQ(c *profile.Call, spec *profile.CQSpec) (profile.CQ, error) {
	if err := profile.NeedRoom[createCQResp](c); err != nil {
		return nil, err
	}
	ring, err := newRing("the completion queue", c.Process, profile.Load[createCQReq](c.In).Ring, cqeSize, spec.Entries+1)
	if err != nil {
		return nil, err
	}
	q := &completionQueue{
		writer: dma.Writer{Ring: ring, Valid: cqeToggle}, qps: x.qps, env: x.env,
		Arming: x.NewArming(spec.CQ.Publish, spec.UnreadEvents), unreadEvents: spec.UnreadEvents,
	}
	if q.bell, err = x.add(spec.CQ.Doorbell()); err != nil {
		return nil, err
	}
	spec.Entries = min(ring.Len-1, x.env.Limits().MaxCQE)
	resp := createCQResp{ICID: q.bell.icid()}
	resp.Doorbell, resp.Record = q.bell.offsets()
	profile.Store(c.Out, resp)
	return q, nil
}

func (x *context) CreateSRQ(c *profile.Call, spec *profile.SRQSpec) (_ profile.SRQ, err error) {
	req := profile.Load[createSRQReq](c.In)
	q := &sharedQueue{producers: dma.Record{Name: "the SRQ's producer pair", Mem: c.Process, Addr: req.Producers}}
	if q.chain, err = newChain("the shared receive queue", c.Process, req.Ring, spec.MaxWR, maxSRQElements); err != nil {
		return nil, err
	}
	if err = q.producers.Check(producersSize); err != nil {
		return nil, err
	}
	spec.MaxSGE = x.env.Limits().MaxSRQSGE
	profile.Store(c.Out, createSRQResp{ID: uint16(spec.SRQ.Num())})
	return q, nil
}

func (x *context) Close() { x.Window.Close() }
