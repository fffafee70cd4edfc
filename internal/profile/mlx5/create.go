package mlx5

import (
	"cmp"
	"errors"
	"slices"

	"gsiw/internal/fault"
	"gsiw/internal/nic"
	"gsiw/internal/nic/model"
	"gsiw/internal/profile"
	"gsiw/internal/profile/mlx5/prm"
	"gsiw/internal/profile/mlx5/ring"
	"gsiw/verbs"
)

// numbered finds an object that a command names. Verbs and DEVX share the numbers.
func numbered[T any](objects map[uint32]*T, kind string, n uint32) (*T, error) {
	if objects[n] == nil {
		return nil, refuse(prm.BadResource, "the context has no %s %d", kind, n)
	}
	return objects[n], nil
}

func (c *call) pd(n uint32) (*nic.PD, error) {
	pds := c.env.PDs()
	if i := slices.IndexFunc(pds, func(pd *nic.PD) bool { return pd.Num() == n }); i >= 0 {
		return pds[i], nil
	}
	return nil, refuse(prm.BadResource, "the context has no PD %d", n)
}

// spot is a place in a UMEM.
type spot struct {
	umem   uint32
	offset uint64
}

func buffer(b []byte) spot { return spot{prm.BufferUMEM.Get(b), prm.BufferOffset.Get(b)} }

// locate finds a ring of so many bytes and its record, and keeps their UMEMs for the new object.
func (c *call) locate(entries spot, size uint64, record spot) (p ring.Place, err error) {
	find := func(what string, s spot, size uint64) (uint64, error) {
		u, err := numbered(c.umems, "UMEM", s.umem)
		switch {
		case err != nil:
			return 0, err
		case s.offset > u.length || size > u.length-s.offset:
			return 0, invalid("%s, %d bytes at offset %d, is outside the %d of UMEM %d", what, size, s.offset, u.length, u.num)
		case p.Mem != nil && p.Mem != u.mem:
			return 0, invalid("the ring and its record are in different processes")
		}
		u.users++
		p.Mem, c.made.umems = u.mem, append(c.made.umems, u)
		return u.addr + s.offset, nil
	}
	if p.Addr, err = find("the ring", entries, size); err == nil {
		p.Record, err = find("the record", record, prm.RecordSize)
	}
	return p, err
}

func (c *call) created(number uint32, verb fault.Verb, core coreObject) {
	prm.AnswerObject.Set(c.out, number)
	c.made.destroyVerb, c.made.core = verb, core
}

func (c *call) createCQ() error {
	b, o := prm.CQPart.In(c.in), c.made
	if prm.CQCollapsed.IsSet(b) || prm.CQCompressed.IsSet(b) {
		return errors.New("the device does not collapse or compress CQEs")
	}
	n, size := uint32(1)<<prm.CQLogSize.Get(b), uint32(prm.CQE.Size)<<prm.CQLogEntrySize.Get(b)
	place, err := c.locate(buffer(prm.CQRingPart.In(c.in)), uint64(n)*uint64(size), spot{prm.CQRecordUMEM.Get(b), prm.CQRecordOffset.Get(b)})
	_, uarErr := numbered(c.uars, "UAR", prm.CQUAR.Get(b))
	if err = cmp.Or(err, uarErr); err != nil {
		return err
	}
	place.Len, place.Size = n, size
	core, err := c.env.CreateCQ(nic.CQConfig{
		Entries: max(n-1, 1), Event: o.event, Notify: func() { o.raise(eventCompletion) },
		Ring: func(core *nic.CQ) (nic.CQRing, uint32, error) {
			spec := profile.CQSpec{CQ: core, Entries: n, IgnoreOverrun: prm.CQIgnoreOverrun.IsSet(b), UnreadEvents: func() int { return 0 }}
			q, err := c.newCompletionQueue(core, ring.CQConfig{Place: place, IgnoreOverrun: spec.IgnoreOverrun, UnreadEvents: spec.UnreadEvents})
			if err != nil {
				return nil, 0, err
			}
			o.close = q.Close
			return c.checker.CQ(&spec, q), n, nil
		},
	})
	if err == nil {
		c.created(core.Num(), fault.VerbDestroyCQ, core)
	}
	return err
}

var rmpOrders = map[uint32]ring.Order{0: ring.Linked, 1: ring.Cyclic}

func (c *call) createRMP() error {
	b, o := prm.WQPart.In(c.in), c.made
	order, known := rmpOrders[prm.WQType.Get(b)]
	if !known || prm.WQSignatures.IsSet(b) {
		return errors.New("the device has no striding receive queues, and no signatures")
	}
	n, size := uint32(1)<<prm.WQLogSize.Get(b), uint32(1)<<prm.WQLogStride.Get(b)
	place, err := c.locate(spot{umem: prm.WQUMEM.Get(b)}, uint64(n)*uint64(size), spot{prm.WQRecordUMEM.Get(b), prm.WQRecordOffset.Get(b)})
	pd, pdErr := c.pd(prm.WQPD.Get(b))
	if err = cmp.Or(err, pdErr); err != nil {
		return err
	}
	place.Len, place.Size = n, size
	core, err := pd.CreateSRQ(nic.SRQConfig{
		SRQAttr: nic.SRQAttr{MaxWR: max(n-1, 1), MaxSGE: max(size/prm.UnitSize, 1) - 1}, Event: o.event,
		Queue: func(core *nic.SRQ, attr *nic.SRQAttr) (nic.RecvRing, error) {
			q, err := c.newSharedQueue(core, place, order)
			if err != nil {
				return nil, err
			}
			o.close = q.Close
			return c.checker.SRQ(&profile.SRQSpec{SRQ: core, SRQAttr: *attr}, q), nil
		},
	})
	if err != nil {
		return err
	}
	core.Arm(prm.WQLimit.Get(b))
	c.created(core.Num(), fault.VerbDestroySRQ, core)
	return nil
}

// services has the value of prm.QPService for each type of QP.
var services = map[verbs.QPType]uint32{verbs.RC: 0, verbs.UC: 1, verbs.UD: 2, verbs.XRCSend: 3, verbs.DCI: 5}

func (c *call) createQP() error {
	b := prm.QPPart.In(c.in)
	cfg, err := c.qpConfig(b)
	if err != nil {
		return err
	}
	var rqLen, rqSize, sqBlocks uint32
	if prm.QPRQType.Get(b) == prm.RQOwn {
		rqLen, rqSize = 1<<prm.QPLogRQSize.Get(b), prm.UnitSize<<prm.QPLogRQStride.Get(b)
	}
	if !prm.QPNoSQ.IsSet(b) {
		sqBlocks = 1 << prm.QPLogSQSize.Get(b)
		_, err = numbered(c.uars, "UAR", prm.QPUAR.Get(b))
	}
	size := uint64(rqLen*rqSize + sqBlocks*prm.BlockSize)
	place, placeErr := c.locate(buffer(prm.QPRingPart.In(c.in)), size, spot{prm.QPRecordUMEM.Get(b), prm.QPRecordOffset.Get(b)})
	if err = cmp.Or(err, placeErr); err != nil {
		return err
	}
	place.Len, place.Size = rqLen, rqSize
	// The rings are the only limit on a request, and blocks are all that the SQ counts.
	l := c.env.Limits()
	cfg.Cap = verbs.QPCap{
		MaxSendWR: min(sqBlocks, l.MaxQPWR), MaxSendSGE: l.MaxSGE, MaxInline: l.MaxInline,
		MaxRecvWR: rqLen, MaxRecvSGE: min(rqSize/prm.UnitSize, l.MaxSGE),
	}
	return c.makeQP(prm.QPPD.Get(b), cfg, place, sqBlocks, prm.QPUser.Get(b))
}

// qpConfig finds the type of a QP, and the queues that it shares.
func (c *call) qpConfig(b []byte) (cfg nic.QPConfig, err error) {
	switch service := prm.QPService.Get(b); {
	case prm.QPSignatures.IsSet(b) || prm.QPNoRecord.IsSet(b) || prm.QPLogStreams.IsSet(b):
		return cfg, errors.New("the device has no signatures, DCI streams, or send queues without a record")
	case service == services[verbs.RC]:
		cfg.Type = verbs.RC
	case service == services[verbs.DCI] && c.env.Model().Has(model.FeatureDC):
		cfg.Type = verbs.DCI
	default:
		return cfg, invalid("DEVX makes no QPs of service type %d here", service)
	}
	send, sendErr := numbered(c.cqs, "CQ", prm.QPSendCQ.Get(b))
	recv, recvErr := numbered(c.cqs, "CQ", prm.QPRecvCQ.Get(b))
	switch kind := prm.QPRQType.Get(b); kind {
	case prm.RQOwn, prm.RQNone:
	case prm.RQShared:
		cfg.SRQ, err = numbered(c.srqs, "SRQ or RMP", prm.QPSRQ.Get(b))
	default:
		err = invalid("the device has no receive queues of type %d", kind)
	}
	cfg.SendCQ, cfg.RecvCQ = send, recv
	return cfg, cmp.Or(err, sendErr, recvErr)
}

// createDCT makes a target that is ready at once.
func (c *call) createDCT() error {
	b := prm.DCTPart.In(c.in)
	if !c.env.Model().Has(model.FeatureDC) {
		return refusal{c.errNoDC(), prm.BadOpcode}
	}
	cq, cqErr := numbered(c.cqs, "CQ", prm.DCTCQ.Get(b))
	srq, srqErr := numbered(c.srqs, "SRQ or RMP", prm.DCTSRQ.Get(b))
	if err := cmp.Or(cqErr, srqErr); err != nil {
		return err
	}
	cfg := nic.QPConfig{Type: verbs.DCT, DCKey: prm.DCTKey.Get(b), SendCQ: cq, RecvCQ: cq, SRQ: srq}
	if err := c.makeQP(prm.DCTPD.Get(b), cfg, ring.Place{}, 0, prm.DCTUser.Get(b)); err != nil {
		return err
	}
	a := verbs.QPAttr{
		State: verbs.StateInit, Access: prm.DCTRights.Get(b), Port: prm.DCTPort.Get8(b), PKeyIndex: uint16(prm.DCTPKeyIndex.Get(b)),
		PathMTU: verbs.MTU(prm.DCTMTU.Get(b)), MinRNRTimer: prm.DCTRNRTimer.Get8(b),
	}
	q := c.made.qp
	err := q.move(a, portAttrs)
	if a.State = verbs.StateRTR; err == nil {
		err = q.move(a, verbs.AttrAddr|verbs.AttrPathMTU|verbs.AttrMinRNRTimer)
	}
	if err != nil {
		return errors.Join(err, q.core.Destroy())
	}
	return nil
}

func (c *call) makeQP(pdn uint32, cfg nic.QPConfig, rq ring.Place, sqBlocks, user uint32) error {
	pd, err := c.pd(pdn)
	if err != nil {
		return err
	}
	o := c.made
	cfg.Event = o.event
	cfg.Queues = func(core *nic.QP, _ *verbs.QPCap) (nic.SendRing, nic.RecvRing, error) {
		q, err := c.newQueuePair(core, rq, sqBlocks, user)
		if err != nil {
			return nil, nil, err
		}
		o.qp, o.close = q, q.Close
		send, recv := c.checker.QP(&profile.QPSpec{QP: core, Cap: cfg.Cap}, q.sq, q.rq)
		return send, recv, nil
	}
	core, err := pd.CreateQP(cfg)
	if err == nil {
		c.created(uint32(core.Num()), fault.VerbDestroyQP, core)
	}
	return err
}

func (c *call) createKey() error {
	b := prm.KeyPart.In(c.in)
	mode, n := prm.KeyMode.Get(b), int(prm.KeyListCount.Get(prm.KeyListPart.In(c.in)))
	switch {
	case mode != prm.ModeList && mode != prm.ModeFixedList || prm.KeyOtherModes.IsSet(b) || prm.KeySignatures.IsSet(b):
		return errors.New("the device makes only indirect keys, with no signatures or crypto")
	case len(c.in) < prm.KeyEntries+n*prm.Pointer.Size:
		return refuse(prm.BadInputLength, "%d bytes do not hold %d entries", len(c.in), n)
	}
	pd, err := c.pd(prm.KeyPD.Get(b))
	if err != nil {
		return err
	}
	k, err := c.rings.NewKey(pd, b, c.in[prm.KeyEntries:][:n*prm.Pointer.Size])
	if err == nil {
		c.made.close = k.Close
		c.created(k.MW.Key().Index(), fault.VerbDeallocMW, k.MW)
	}
	return err
}
