package mlx5

import (
	"errors"

	"gsiw/internal/profile"
	"gsiw/internal/profile/mlx5/prm"
	"gsiw/verbs"
)

// ecnBits lie below the DSCP in a traffic class.
const ecnBits = 2

// attributes decodes every field of a transition. The mask says which of them count.
func (c *call) attributes() verbs.QPAttr {
	b, path := prm.QPPart.In(c.in), prm.PathPart.In(c.in)
	a := verbs.QPAttr{
		Access: prm.QPRights.Get(b), Port: prm.PathPort.Get8(path), PKeyIndex: uint16(prm.PathPKeyIndex.Get(path)),
		PathMTU: verbs.MTU(prm.QPMTU.Get(b)), DestQPN: verbs.QPN(prm.QPPeer.Get(b)),
		RQPSN: verbs.PSN(prm.QPRecvPSN.Get(b)), SQPSN: verbs.PSN(prm.QPSendPSN.Get(b)),
		Timeout: prm.PathTimeout.Get8(path), RetryCount: prm.QPRetries.Get8(b), RNRRetry: prm.QPRNRRetries.Get8(b),
		MinRNRTimer: prm.QPRNRTimer.Get8(b), MaxRdAtomic: 1 << prm.QPLogReads.Get(b), MaxDestRdAtomic: 1 << prm.QPLogAnswers.Get(b),
	}
	a.Addr = verbs.AHAttr{
		Port: a.Port, Global: prm.PathGRH.IsSet(path), DGID: prm.PathDGID.Get(path), SGIDIndex: prm.PathSGIDIndex.Get8(path),
		HopLimit: prm.PathHopLimit.Get8(path), FlowLabel: prm.PathFlowLabel.Get(path),
	}
	if c.ethernet() {
		a.Addr.Global, a.Addr.SL, a.Addr.TrafficClass = true, prm.PathPriority.Get8(path), prm.PathDSCP.Get8(path)<<ecnBits
	} else {
		a.Addr.DLID, a.Addr.SL, a.Addr.TrafficClass = verbs.LID(prm.PathDLID.Get(path)), prm.PathSL.Get8(path), prm.PathTrafficClass.Get8(path)
	}
	return a
}

// transition makes a change that must set the required attributes, and may set others.
func (c *call) transition(from, to verbs.QPState, required verbs.QPAttrMask) error {
	if state := c.qp.core.State(); state != from {
		return refuse(prm.BadQPState, "the QP is in %v", state)
	}
	a, mask, optional := c.attributes(), required, prm.OptionalPart.In(c.in)
	if prm.OptionalOthers.IsSet(optional) || prm.OptionalAltPath.IsSet(optional) {
		return errors.New("of the optional parameters, the device has only the rights, the P_Key index and the RNR timer")
	}
	if changed := prm.OptionalRights.Get(optional); changed != 0 && required&verbs.AttrAccess == 0 {
		a.Access, mask = a.Access&changed|c.qp.core.Query().Access&^changed, mask|verbs.AttrAccess
	}
	if prm.OptionalRNRTimer.IsSet(optional) {
		mask |= verbs.AttrMinRNRTimer
	}
	if prm.OptionalPKey.IsSet(optional) {
		mask |= verbs.AttrPKeyIndex
	}
	if a.State = to; c.qp.core.Config().Type == verbs.DCI {
		mask &^= responderAttrs
	}
	c.checker.Modify(c.qp.core)
	return c.qp.move(a, mask)
}

func (q *queuePair) move(a verbs.QPAttr, mask verbs.QPAttrMask) error {
	mask |= verbs.AttrState
	return q.Modify(&profile.Call{}, &a, &mask, func() error { return q.core.Modify(&a, mask) })
}

const (
	portAttrs = verbs.AttrPort | verbs.AttrPKeyIndex | verbs.AttrAccess
	// responderAttrs mean nothing to a DC initiator, which has no one peer and answers none.
	responderAttrs = verbs.AttrAccess | verbs.AttrAddr | verbs.AttrDestQPN | verbs.AttrRQPSN | verbs.AttrMaxDestRdAtomic | verbs.AttrMinRNRTimer
)

func (c *call) toInit() error { return c.transition(verbs.StateReset, verbs.StateInit, portAttrs) }

func (c *call) toRTR() error {
	return c.transition(verbs.StateInit, verbs.StateRTR,
		verbs.AttrAddr|verbs.AttrPathMTU|verbs.AttrDestQPN|verbs.AttrRQPSN|verbs.AttrMaxDestRdAtomic|verbs.AttrMinRNRTimer)
}

func (c *call) toRTS() error {
	return c.transition(verbs.StateRTR, verbs.StateRTS,
		verbs.AttrTimeout|verbs.AttrRetryCount|verbs.AttrRNRRetry|verbs.AttrMaxRdAtomic|verbs.AttrSQPSN)
}

func (c *call) stayInRTS() error { return c.transition(verbs.StateRTS, verbs.StateRTS, 0) }
func (c *call) toError() error   { return c.qp.move(verbs.QPAttr{State: verbs.StateErr}, 0) }
func (c *call) toReset() error   { return c.qp.move(verbs.QPAttr{State: verbs.StateReset}, 0) }

// states has the firmware's numbers, in which SQD and SQE change places.
var states = [...]uint32{verbs.StateReset: 0, verbs.StateInit: 1, verbs.StateRTR: 2, verbs.StateRTS: 3, verbs.StateSQE: 4, verbs.StateSQD: 5, verbs.StateErr: 6}

func (c *call) queryQP() error {
	core := c.qp.core
	a, cfg := core.Query(), core.Config()
	b, path := prm.QPPart.In(c.out), prm.PathPart.In(c.out)
	for field, value := range map[prm.Field]uint32{
		prm.QPState: states[a.State], prm.QPService: services[cfg.Type], prm.QPPD: core.PD().Num(),
		prm.QPSendCQ: cfg.SendCQ.Num(), prm.QPRecvCQ: cfg.RecvCQ.Num(), prm.QPQKey: uint32(a.QKey),
		prm.QPMTU: uint32(a.PathMTU), prm.QPPeer: uint32(a.DestQPN), prm.QPSendPSN: uint32(a.SQPSN), prm.QPRecvPSN: uint32(a.RQPSN),
		prm.QPRetries: uint32(a.RetryCount), prm.QPRNRRetries: uint32(a.RNRRetry), prm.QPRNRTimer: uint32(a.MinRNRTimer),
		prm.QPLogReads: log2(uint32(a.MaxRdAtomic)), prm.QPLogAnswers: log2(uint32(a.MaxDestRdAtomic)),
	} {
		field.Set(b, value)
	}
	prm.QPRights.Set(b, a.Access)
	to := &a.Addr
	for field, value := range map[prm.Field]uint32{
		prm.PathPort: uint32(a.Port), prm.PathPKeyIndex: uint32(a.PKeyIndex), prm.PathTimeout: uint32(a.Timeout),
		prm.PathGRH: bit(to.Global && !c.ethernet()), prm.PathDLID: uint32(to.DLID), prm.PathSGIDIndex: uint32(to.SGIDIndex),
		prm.PathHopLimit: uint32(to.HopLimit), prm.PathFlowLabel: to.FlowLabel, prm.PathTrafficClass: uint32(to.TrafficClass),
		prm.PathDSCP: uint32(to.TrafficClass >> ecnBits), prm.PathSL: uint32(to.SL), prm.PathPriority: uint32(to.SL),
	} {
		field.Set(path, value)
	}
	prm.PathDGID.Set(path, to.DGID)
	return nil
}
