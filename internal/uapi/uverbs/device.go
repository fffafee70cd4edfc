package uverbs

import (
	"cmp"
	"encoding/binary"
	"math"

	"golang.org/x/sys/unix"

	"gsiw/internal/infiniband"
	"gsiw/internal/nic"
	"gsiw/internal/nic/model"
	"gsiw/internal/profile"
	"gsiw/internal/uapi/ibdev"
	"gsiw/verbs"
)

const (
	// numCompVectors is only a bound on comp_vector, as there are no interrupts.
	numCompVectors = 8
	atomicHCA      = 1

	linkInfiniBand  = 1
	linkEthernet    = 2
	portGRHRequired = 1 << 0
)

// bitIf returns bit if set, and otherwise 0.
func bitIf[T uint32 | uint64](set bool, bit T) T { return T(flag(set)) * bit }

func (f *File) quirks() *model.Quirks { return &f.dev.Model().Quirks }

func (f *File) iWARP() bool { return f.dev.Model().Transport == verbs.IWARP }

func (c *call) queryDevice(*none) (queryDeviceResp, error) { return c.deviceAttr(), nil }

func (c *call) deviceAttr() queryDeviceResp {
	m := c.dev.Model()
	l, caps := &m.Limits, c.card.Caps(m)
	resp := queryDeviceResp{
		FWVer: c.card.FirmwareVersion, VendorID: c.card.VendorID, VendorPartID: c.card.PartID, HWVer: c.card.HWVersion,
		CapFlags: uint32(caps), PageSizeCap: c.card.PageSizes, PhysicalPortsCnt: uint8(len(c.dev.Ports())),
		MaxPD: l.MaxPD, MaxMR: l.MaxMR, MaxMRSize: l.MaxMRSize, MaxAH: l.MaxAH,
		MaxMW:    bitIf(caps&(profile.CapMemWindow|profile.CapMemWindowType2B) != 0, l.MaxMW),
		MaxPKeys: c.card.MaxPKeys, LocalCAAckDelay: m.AckDelay,
		MaxCQ: l.MaxCQ, MaxCQE: l.MaxCQE,
		MaxQP: l.MaxQP, MaxQPWR: l.MaxQPWR, MaxSGE: l.MaxSGE, MaxSGERd: l.MaxSGERd,
		MaxQPRdAtom: l.MaxQPRdAtom, MaxQPInitRdAtom: l.MaxQPInitRdAtom,
		MaxResRdAtom: min(l.MaxQP*l.MaxQPRdAtom, c.card.MaxResRdAtom),
		AtomicCap:    bitIf[uint32](m.Has(model.FeatureAtomics), atomicHCA),
		MaxSRQ:       l.MaxSRQ, MaxSRQWR: l.MaxSRQWR, MaxSRQSGE: l.MaxSRQSGE,
		MaxMcastGrp: l.MaxMcastGrp, MaxMcastQPAttach: l.MaxMcastQPAttach, MaxTotalMcastQPAttach: l.MaxTotalMcastQPAttach,
	}
	binary.BigEndian.PutUint64(resp.NodeGUID[:], c.dev.GUID())
	resp.SysImageGUID = resp.NodeGUID
	return resp
}

func (c *call) exQueryDevice(req *exQueryDeviceReq) (exQueryDeviceResp, error) {
	if *req != (exQueryDeviceReq{}) {
		return exQueryDeviceResp{}, verbs.Errorf(unix.EINVAL, "the query sets comp_mask or a reserved field")
	}
	m := c.dev.Model()
	resp := exQueryDeviceResp{Base: c.deviceAttr(), exResp: extendedEnd[exQueryDeviceResp](c), ODP: pagingCaps(m), CapFlags: uint64(c.card.Caps(m))}
	resp.ClockMask, resp.ClockKHz = c.card.ClockMask, c.card.ClockKHz
	if resp.MaxCQPeriod = c.card.MaxCQPeriod; resp.MaxCQPeriod > 0 {
		resp.MaxCQCount = math.MaxUint16
	}
	if c.card.QueryDevice != nil {
		c.card.QueryDevice(c.env, &c.private)
	}
	return resp, nil
}

// pagingCaps offers on-demand paging for every operation that the model has,
// since no region is ever pinned.
func pagingCaps(m *model.Model) odpCaps {
	if !m.Has(model.FeatureODP) {
		return odpCaps{}
	}
	messages := odpSend | odpRecv | bitIf[uint32](m.Has(model.FeatureSRQ), odpSRQRecv)
	return odpCaps{
		General: odpSupport | odpImplicit,
		RC: messages | odpWrite | odpRead | bitIf[uint32](m.Has(model.FeatureAtomics), odpAtomic) |
			bitIf[uint32](m.Opcodes.Has(verbs.AtomicWrite), odpAtomicWrite),
		UC: bitIf(m.Has(model.FeatureUC), messages|odpWrite),
		UD: bitIf(m.Has(model.FeatureUD), messages),
	}
}

func (c *call) port(n uint64) (*nic.Port, error) {
	if n > math.MaxUint8 {
		return nil, verbs.Errorf(unix.EINVAL, "%s has no port %d", c.dev.Name(), n)
	}
	return c.dev.Port(uint8(n))
}

func (c *call) queryPort(req *queryPortReq) (queryPortResp, error) {
	return c.portAttr(uint64(req.Port))
}

func (c *call) portAttr(n uint64) (queryPortResp, error) {
	p, err := c.port(n)
	if err != nil {
		return queryPortResp{}, err
	}
	state, physical := ibdev.Port{Up: p.Active(), SubnetLID: p.LID()}.State()
	counters := p.Net().Counters
	resp := queryPortResp{
		State: state.Value, PhysState: physical.Value, LinkLayer: linkEthernet,
		CapFlags: uint32(c.card.PortCaps), MaxMsgSize: cmp.Or(c.card.MaxMessage, uint32(max(p.Link().MTU.Bytes(), p.MaxDatagram()))), MaxVLNum: c.card.MaxVLs, LID: cmp.Or(p.LID(), verbs.LID(c.card.LID)), GIDTableLen: uint32(p.GIDTableLen()),
		MaxMTU: verbs.MTU4096, ActiveMTU: p.Link().MTU, ActiveWidth: c.card.Width, ActiveSpeed: c.card.Speed,
		BadPKeys: uint32(counters.BadPKey), QKeyViolations: uint32(counters.QKeyViolations),
	}
	if p.LID() != 0 {
		resp.LinkLayer, resp.PKeyTableLen = linkInfiniBand, uint16(len(p.PKeys()))
		resp.SMLID, resp.SubnetTimeout = infiniband.ManagerLID, infiniband.Timeout
	} else if c.dev.Model().Unspecified {
		resp.LinkLayer, resp.PKeyTableLen, resp.LMC = 0, 1, 1
	} else if !c.iWARP() {
		resp.PKeyTableLen, resp.Flags = 1, portGRHRequired
	}
	return resp, nil
}

// gidEntry is struct ib_uverbs_gid_entry.
type gidEntry struct {
	GID                        verbs.GID
	Index, Port, Type, IfIndex uint32
}

// These are of enum ib_uverbs_gid_type. That of InfiniBand and iWARP is 0.
const gidTypeRoCEv1, gidTypeRoCEv2 = 1, 2

func (c *call) gidEntry(p *nic.Port, index int) (gidEntry, error) {
	gid, err := p.GID(index)
	if p.LID() != 0 || c.dev.Model().Unspecified {
		return gidEntry{GID: gid, Index: uint32(index), Port: uint32(p.Num())}, err
	}
	return gidEntry{
		GID: gid, Index: uint32(index), Port: uint32(p.Num()), IfIndex: uint32(p.Link().IfIndex),
		Type: bitIf[uint32](p.IsV1(index), gidTypeRoCEv1) | bitIf[uint32](!c.iWARP() && !p.IsV1(index), gidTypeRoCEv2),
	}, err
}
