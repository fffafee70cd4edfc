// Package zxdh is the profile of ZTE's DingHai, whose provider is called zrdma.
// It follows rdma-core pull request 1611, which no release has merged.
package zxdh

import (
	"math/bits"

	"gsiw/internal/nic/model"
	"gsiw/internal/profile"
	"gsiw/internal/profile/polarity"
	"gsiw/qp"
	"gsiw/verbs"
)

// Profile describes the driver.
var Profile = &profile.Profile{
	Name:       "zxdh",
	DeviceName: "zrdma%d",
	Module:     "zrdma",
	DriverID:   21,
	ABIVersion: abiVersion,
	Library:    "zrdma",
	Transports: []verbs.Transport{verbs.RoCE},
	New:        newCard,
}

func newCard(t verbs.Transport, _ map[string]string) *profile.Card {
	m := model.Full(t).Without(model.FeatureUC | model.FeatureAtomics | model.FeatureODP | model.FeatureResizeSRQ)
	m.Opcodes = qp.Opcodes(verbs.Send, verbs.SendImm, verbs.SendInv, verbs.Write, verbs.WriteImm, verbs.Read,
		verbs.BindWindow, verbs.LocalInv)
	m.SendStatuses, m.RecvStatuses, m.VendorCodes = statuses, statuses, true
	l := &m.Limits
	l.MaxSGE, l.MaxSGERd, l.MaxSRQSGE, l.MaxInline = maxFragments, maxFragments, maxFragments, maxInline
	l.MaxQPWR, l.MaxSRQWR = maxQPWR, polarity.MaxRing-1
	pci := &profile.PCI{Vendor: 0x1cf2, Device: 0x8049} // E312
	return &profile.Card{
		Model: m,
		// No kernel has the driver. The flags are those of irdma, from which it descends.
		Claims: profile.Claims{
			DeviceCaps: profile.CapMemWindow | profile.CapMemMgtExtensions | profile.CapRCRNRNakGen, PortCaps: profile.PortCM | profile.PortIPGIDs,
			PageSizes: 4<<10 | 2<<20 | 1<<30, MaxMessage: qp.MaxMessage, MaxPKeys: 1,
		},
		VendorID: uint32(pci.Vendor),
		PartID:   uint32(pci.Device),
		PCI:      pci,
		Width:    2,  // 4X
		Speed:    32, // EDR
		Open:     open,
	}
}

var sendAsWrite = &profile.Bug{Effect: "a send with immediate is reported as IBV_WC_RECV_RDMA_WITH_IMM"}

type context struct {
	*polarity.Context
	// retiring finds a CQ by its field of that name.
	retiring map[uint64]*completionQueue
}

func open(env *profile.Env, c *profile.Call) (profile.Context, error) {
	shared, err := polarity.NewContext(env, &layout)
	if err != nil {
		return nil, err
	}
	l := env.Limits()
	profile.Store(c.Out, contextResp{
		MaxPDs: l.MaxPD, MaxQPs: l.MaxQP, KernelVersion: abiVersion, DoorbellType: doorbellsInBAR,
		Features: featureResizeCQ, ChipRevision: chipRevision,
		// The two doorbells are at different offsets, so they can share a page.
		SendPageOffset: shared.Page.Offset, ArmPageOffset: shared.Page.Offset,
		MaxFragments: l.MaxSGE, MaxReadSGEs: l.MaxSGERd, MaxInline: l.MaxInline,
		MaxSQQuanta: polarity.MaxRing, MaxRQUnits: polarity.MaxRing << maxRQShift,
		MaxSRQSlots: polarity.MaxRing, MaxSRQWR: l.MaxSRQWR, MinCQSize: 1,
		MaxCQSize: max(uint32(1)<<bits.Len32(l.MaxCQE-1), polarity.MinCQ), // the provider rounds up before it compares
	})
	return &context{Context: shared, retiring: map[uint64]*completionQueue{}}, nil
}

func (x *context) ClaimMR(c *profile.Call, addr, _ uint64) (func(), error) {
	if profile.Load[regMRReq](c.In).Type == memoryForData {
		return nil, nil
	}
	return func() {
		if q := x.retiring[addr]; q != nil {
			q.retired()
		}
	}, nil
}

// sqShift returns the log of the quanta that the provider allows for each WQE.
func sqShift(c verbs.QPCap) uint32 {
	switch {
	case c.MaxSendSGE <= 1 && c.MaxInline <= 24:
		return 1
	case c.MaxSendSGE < 8 && c.MaxInline <= 86:
		return 2
	}
	return maxSQShift
}

// recvStride returns the size of a receive WQE: a header and a list, rounded up.
func recvStride(sges uint32) uint32 {
	shift := 1
	for shift < maxRQShift && sges >= 1<<shift {
		shift++
	}
	return fragmentSize << shift
}

// leastFor returns the least that the provider would have rounded up to a ring.
func leastFor(wqes uint32) uint32 {
	if wqes <= minWQEs {
		return min(wqes, 1)
	}
	return wqes / 2
}

func (x *context) AskedCap(c verbs.QPCap) verbs.QPCap {
	c.MaxSendWR, c.MaxRecvWR = leastFor(c.MaxSendWR), leastFor(c.MaxRecvWR)
	return x.Lenient(c, maxQPWR)
}

// CreateQP leaves the SGE and inline sizes alone. The provider works out its
// shifts again from the response, when the rings are already allocated.
func (x *context) CreateQP(c *profile.Call, spec *profile.QPSpec) (profile.QP, error) {
	size := &spec.Cap
	q, err := x.NewQP(c, polarity.QPConfig{
		Spec:  spec,
		Codec: &codec{context: x, datagrams: spec.QP.Config().Type == verbs.UD},
		SQLen: size.MaxSendWR << sqShift(*size), RQLen: size.MaxRecvWR, RQStride: recvStride(size.MaxRecvSGE),
		SendCQ: spec.SendCQ.(*completionQueue).CQ, RecvCQ: spec.RecvCQ.(*completionQueue).CQ,
		Caps: capWriteImm | capSendImm,
	})
	if err != nil {
		return nil, err
	}
	size.MaxSendWR, size.MaxRecvWR = size.MaxSendWR-1, max(size.MaxRecvWR, 1)-1
	return q, nil
}
