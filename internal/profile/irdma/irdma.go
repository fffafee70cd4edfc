// Package irdma is the profile of Intel's E810, the second generation that the
// irdma driver serves, on RoCE or iWARP.
package irdma

import (
	"cmp"
	"syscall"

	"gsiw/internal/nic"
	"gsiw/internal/nic/model"
	"gsiw/internal/profile"
	"gsiw/internal/profile/polarity"
	"gsiw/qp"
	"gsiw/verbs"
)

// Profile describes the driver.
var Profile = &profile.Profile{
	Name:       "irdma",
	DeviceName: "irdma%d",
	Module:     "irdma",
	DriverID:   9,
	ABIVersion: abiVersion,
	Library:    "irdma",
	Package:    "ibverbs-providers",
	Transports: []verbs.Transport{verbs.RoCE, verbs.IWARP},
	Keys: []profile.Key{{
		Name:    "retry_status",
		Choices: []string{"retry_exc_err", "fatal_err"},
		Help:    "the status after too many retries; fatal_err is what the driver gave before it knew that event",
	}},
	New: newCard,
}

func newCard(t verbs.Transport, options map[string]string) *profile.Card {
	d := driver{iWARP: t == verbs.IWARP, retriesAreFatal: options["retry_status"] == "fatal_err"}
	pci := &profile.PCI{Vendor: 0x8086, Device: 0x1592, Revision: 2, Driver: "ice"} // E810-C for QSFP
	model := d.model(t)
	ceiling := model.Limits
	l := &model.Limits
	l.MaxMRSize, l.MaxQPRdAtom = 1<<45, 127
	l.MaxMcastQPAttach, l.MaxTotalMcastQPAttach = min(l.MaxMcastQPAttach, groupSize), l.MaxMcastGrp*groupSize
	claims := profile.Claims{
		DeviceCaps: profile.CapMemWindow | profile.CapMemMgtExtensions | profile.CapRCRNRNakGen, PortCaps: profile.PortCM,
		PageSizes: 4<<10 | 2<<20 | 1<<30, MaxMessage: maxMessage, LID: 1,
	}
	if !d.iWARP {
		claims.PortCaps, claims.MaxPKeys = claims.PortCaps|profile.PortIPGIDs, 1
	}
	return &profile.Card{
		Model:           model,
		Ceiling:         ceiling,
		Claims:          claims,
		VendorID:        uint32(pci.Vendor),
		PartID:          uint32(pci.Device),
		HWVersion:       uint32(pci.Revision),
		FirmwareVersion: 1<<32 | 71,
		Firmware:        "1.71",
		PCI:             pci,
		Width:           2,  // 4X
		Speed:           32, // EDR
		Open:            d.open,
	}
}

func (d driver) model(t verbs.Transport) model.Model {
	m := model.Full(t).Without(model.FeatureUC | model.FeatureSRQ | model.FeatureAtomics | model.FeatureODP)
	m.Opcodes = qp.Opcodes(verbs.Send, verbs.SendInv, verbs.Write, verbs.WriteImm, verbs.Read, verbs.BindWindow, verbs.LocalInv)
	if !d.iWARP {
		m.Opcodes |= qp.Opcodes(verbs.SendImm)
	}
	m.SendStatuses, m.RecvStatuses, m.VendorCodes = d.statuses(), d.statuses(), true
	m.AckDelay = 0 // the driver never sets it
	l := &m.Limits
	l.MaxSGE, l.MaxSGERd, l.MaxInline = maxFragments, maxFragments, maxInline
	l.MaxQPWR, l.MaxCQE = maxQPWR, maxCQE
	return m
}

var (
	plainWriteImm = &profile.Bug{
		Effect: "ibv_poll_cq reports a write with immediate as IBV_WC_RECV, not as IBV_WC_RECV_RDMA_WITH_IMM", FixedIn: 52,
	}
	lengthWraps = &profile.Bug{
		Effect: "it cuts the length of an SGE to 31 bits, so one of 2 GiB, which is above max_msg_sz, is empty; an empty one was posted in a region of that size",
	}
)

type context struct {
	*polarity.Context
	driver
	hugeRegions map[verbs.Key]bool // those that an SGE above maxMessage fits in
}

func (d driver) open(env *profile.Env, c *profile.Call) (profile.Context, error) {
	shared, err := polarity.NewContext(env, &layout)
	if err != nil {
		return nil, err
	}
	d.knowsRNR = profile.Load[contextReq](c.In).Mask&supportsWQEFormat2 != 0
	if len(c.In) < profile.Sizeof[contextReq]() {
		env.Release = cmp.Or(env.Release, lastShortRequest)
	}
	l := env.Limits()
	profile.Store(c.Out, contextResp{
		MaxPDs: l.MaxPD, MaxQPs: l.MaxQP, KernelVersion: abiVersion, HardwareRevision: generation2,
		Features: featureRTSEvent | featureResizeCQ, DoorbellOffset: shared.Page.Offset,
		MaxFragments: l.MaxSGE, MaxReadSGEs: l.MaxSGERd, MaxInline: l.MaxInline,
		MaxRQQuanta: polarity.MaxRing, MaxSQQuanta: polarity.MaxRing, SQChunk: chunkQuanta,
		MinCQSize: 1, MaxCQSize: l.MaxCQE + 1,
	})
	return &context{shared, d, map[verbs.Key]bool{}}, nil
}

func (x *context) RegMR(_ *profile.Call, m *nic.MR) error {
	if m.Layout().Length > maxMessage {
		x.hugeRegions[m.Key()] = true
	}
	return nil
}

func (x *context) ClaimMR(c *profile.Call, _, _ uint64) (func(), error) {
	if profile.Load[regMRReq](c.In).Type == memoryForData {
		return nil, nil
	}
	return func() {}, nil
}

// shift returns the log of the quanta that the provider allows for each WQE.
func shift(fragments, inline uint32) uint32 {
	switch {
	case fragments <= 1 && inline <= 8:
		return 0
	case fragments < 4 && inline <= 39:
		return 1
	case fragments < 8 && inline <= 101:
		return 2
	}
	return 3
}

// shifts counts an immediate as one more fragment of a send.
func shifts(c verbs.QPCap) (sq, rq uint32) {
	return shift(c.MaxSendSGE+1, c.MaxInline), shift(c.MaxRecvSGE, 0)
}

// AskedCap returns the least that the provider would have rounded up to the rings sent.
func (x *context) AskedCap(c verbs.QPCap) verbs.QPCap {
	sq, _ := shifts(c)
	c.MaxSendWR -= min(c.MaxSendWR, c.MaxSendWR/2+sqReserved>>sq)
	if c.MaxRecvWR /= 2; c.MaxRecvWR <= minWQEs/2 {
		c.MaxRecvWR = 0
	}
	return x.Lenient(c, maxQPWR)
}

// CreateQP leaves the SGE and inline sizes alone. Old providers work out their
// shifts again from the response, when the rings are already allocated.
func (x *context) CreateQP(c *profile.Call, spec *profile.QPSpec) (profile.QP, error) {
	sq, rq := shifts(spec.Cap)
	cfg := polarity.QPConfig{
		Spec:  spec,
		Codec: &codec{context: x, datagrams: spec.QP.Config().Type == verbs.UD, rqShift: rq},
		SQLen: spec.Cap.MaxSendWR << sq, RQLen: spec.Cap.MaxRecvWR, RQStride: polarity.Quantum << rq,
		SendCQ: spec.SendCQ.(*completionQueue).CQ, RecvCQ: spec.RecvCQ.(*completionQueue).CQ,
		Caps: capRoCE | capSendImm | capWriteImm,
	}
	switch {
	case x.iWARP:
		cfg.Caps, cfg.SQStart = capWriteImm, connectionQuanta
	case spec.QP.Config().Type == verbs.UD:
		cfg.Caps &^= capWriteImm
	}
	q, err := x.NewQP(c, cfg)
	if err != nil {
		return nil, err
	}
	spec.Cap.MaxSendWR, spec.Cap.MaxRecvWR = (max(cfg.SQLen, sqReserved)-sqReserved)>>sq, cfg.RQLen-1
	return &queuePair{QP: q, core: spec.QP}, nil
}

type queuePair struct {
	*polarity.QP
	core  *nic.QP
	spent bool // it was in use, and has been moved to RESET
}

// Modify refuses a second life, since the driver takes RESET for the card's error state.
func (q *queuePair) Modify(_ *profile.Call, attr *verbs.QPAttr, mask *verbs.QPAttrMask, apply func() error) error {
	if q.spent && *mask&verbs.AttrState != 0 && attr.State >= verbs.StateInit && attr.State <= verbs.StateRTS {
		return verbs.Errorf(syscall.EINVAL, "irdma cannot use QP %d again after RESET: destroy it, and create another", q.core.Num())
	}
	used := q.core.State() != verbs.StateReset
	err := apply()
	q.spent = q.spent || used && q.core.State() == verbs.StateReset
	return err
}

func (x *context) CreateSRQ(*profile.Call, *profile.SRQSpec) (profile.SRQ, error) {
	return nil, verbs.Errorf(syscall.EOPNOTSUPP, "this generation of irdma has no shared receive queues")
}
