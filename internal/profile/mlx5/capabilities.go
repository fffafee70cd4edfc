package mlx5

import (
	"math/bits"

	"gsiw/internal/infiniband"
	"gsiw/internal/nic/model"
	"gsiw/internal/profile/mlx5/prm"
	"gsiw/internal/profile/mlx5/ring"
)

// queryCaps answers with zeros for a group of which the device has nothing.
func (c *call) queryCaps() error {
	part, known := prm.CapGroups[prm.RequestModifier.Get(c.in)>>1]
	if !known {
		return nil
	}
	c.Command = &prm.Command{Name: c.Name, Out: []prm.Part{part}}
	if err := c.checkSizes(); err != nil {
		return err
	}
	caps := c.generalCaps
	if part.Layout == prm.AtomicCaps {
		caps = c.atomicCaps
	}
	for field, value := range caps() {
		field.Set(part.In(c.out), value)
	}
	return nil
}

// log2 rounds down, and gives 0 for 0.
func log2(n uint32) uint32 { return uint32(bits.Len32(max(n, 1)) - 1) }

func bit(set bool) uint32 {
	if set {
		return 1
	}
	return 0
}

func (x *context) generalCaps() map[prm.Field]uint32 {
	m, l := x.env.Model(), x.env.Limits()
	return map[prm.Field]uint32{
		prm.CapLogMaxQP: log2(l.MaxQP), prm.CapLogMaxCQ: log2(l.MaxCQ), prm.CapLogMaxSRQ: log2(l.MaxSRQ), prm.CapLogMaxRMP: log2(l.MaxSRQ),
		prm.CapLogMaxPD: log2(l.MaxPD), prm.CapLogMaxKey: log2(l.MaxMR),
		prm.CapLogMaxQPSize: log2(l.MaxQPWR), prm.CapLogMaxCQSize: log2(l.MaxCQE + 1), prm.CapLogMaxSRQSize: log2(l.MaxSRQWR + 1),
		prm.CapLogReads: log2(l.MaxQPInitRdAtom), prm.CapLogAnswers: log2(l.MaxQPRdAtom),
		prm.CapLogReadsDC: log2(l.MaxQPInitRdAtom), prm.CapLogAnswersDC: log2(l.MaxQPRdAtom),
		prm.CapMaxSendWQE: prm.MaxSendWQE, prm.CapMaxDCWQE: prm.MaxSendWQE, prm.CapMaxRecvWQE: prm.MaxRecvWQE,
		prm.CapLogMaxMessage: prm.LogMaxMessage, prm.CapCQEVersion: cqeVersion, prm.CapClockKHz: ring.ClockKHz,
		prm.CapPorts: uint32(len(x.env.Device().Ports())), prm.CapEthernet: bit(x.ethernet()), prm.CapRoCE: bit(x.ethernet()),
		prm.CapRC: 1, prm.CapDC: bit(m.Has(model.FeatureDC)), prm.CapIgnoreOverrun: 1, prm.CapCompactAV: 1,
		prm.CapAtomic: bit(m.Has(model.FeatureAtomics)), prm.CapFixedBufferSize: bit(m.Has(model.FeatureWindows)),
	}
}

func (x *context) atomicCaps() map[prm.Field]uint32 {
	const swapAndAdd, eightBytes = 3, 8
	if !x.env.Model().Has(model.FeatureAtomics) {
		return nil
	}
	return map[prm.Field]uint32{
		prm.CapAtomicHostOrder: 1, prm.CapAtomicOperations: swapAndAdd, prm.CapAtomicSizes: eightBytes, prm.CapAtomicSizesDC: eightBytes,
	}
}

// queryVPort tells a program that uses DEVX alone its LID.
func (c *call) queryVPort() error {
	request, device := prm.VPortRequestPart.In(c.in), c.env.Device()
	if c.ethernet() {
		return refuse(prm.BadOpcode, "%s is on Ethernet, and the command is for InfiniBand", device.Name())
	}
	if prm.VPortOther.IsSet(request) {
		return invalid("%s has no virtual functions", device.Name())
	}
	port, err := device.Port(max(prm.VPortNum.Get8(request), 1))
	if err != nil {
		return err
	}
	var state, physical uint32 = prm.PortDown, prm.PortPolling
	if port.Active() {
		state, physical = prm.PortActive, prm.PortLinkUp
	}
	out, counters := prm.VPortPart.In(c.out), port.Net().Counters
	for field, value := range map[prm.Field]uint32{
		prm.VPortState: state, prm.VPortOwnState: state, prm.VPortPhysicalState: physical,
		prm.VPortLID: uint32(port.LID()), prm.VPortManagerLID: uint32(infiniband.ManagerLID), prm.VPortSubnetTimeout: infiniband.Timeout,
		prm.VPortQKeyViolations: uint32(counters.QKeyViolations), prm.VPortPKeyViolations: uint32(counters.BadPKey),
	} {
		field.Set(out, min(value, field.Max()))
	}
	prm.VPortSystemGUID.Set(out, device.GUID())
	prm.VPortNodeGUID.Set(out, device.GUID())
	prm.VPortGUID.Set(out, infiniband.GUID(port.Net().GID))
	return nil
}
