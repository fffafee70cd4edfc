// Package efa is the profile of AWS's Elastic Fabric Adapter, which has UD and SRD.
// The device allocates every ring. Each queue has a doorbell word of its own, to
// which the provider stores a running count.
package efa

import (
	"maps"
	"os"
	"slices"
	"syscall"

	"gsiw/internal/network"
	"gsiw/internal/nic"
	"gsiw/internal/nic/model"
	"gsiw/internal/nic/numbers"
	"gsiw/internal/profile"
	"gsiw/internal/profile/doorbell"
	"gsiw/qp"
	"gsiw/verbs"
)

// Profile describes the driver.
var Profile = &profile.Profile{
	Name:       "efa",
	DeviceName: "efa_%d",
	Module:     "efa",
	DriverID:   17,
	ABIVersion: 1,
	Library:    "efa",
	Package:    "ibverbs-providers",
	Transports: []verbs.Transport{verbs.RoCE},
	Keys: []profile.Key{
		{Name: "reorder", Choices: []string{"off", "on"}, Help: "SRD delivers and completes out of order, as the seed decides"},
		{Name: "part", Choices: []string{"efa2", "efa1"}, Help: "the generation, by its PCI device id"},
	},
	New: newCard,
}

const (
	vendorAmazon = 0x1d0f

	maxQP, maxCQ           = 1 << 13, 1 << 13
	maxSendWR, maxRecvWR   = 1 << 12, 1 << 15
	maxSendSGE, maxRecvSGE = 2, 3
	mtu                    = 8928
	maxRDMA                = 1 << 30
)

func newCard(t verbs.Transport, options map[string]string) *profile.Card {
	part := map[string]uint16{"efa1": 0xefa1, "efa2": 0xefa2}[options["part"]]
	m := model.Full(t).Without(model.AllFeatures &^ (model.FeatureUD | model.FeatureSQD))
	m.Unspecified, m.AckDelay, m.Quirks.Shuffles = true, 0, options["reorder"] == "on"
	m.Quirks.MaxDatagram = mtu
	m.Opcodes = qp.Opcodes(verbs.Send, verbs.SendImm, verbs.Read, verbs.Write, verbs.WriteImm)
	failures := slices.Sorted(maps.Keys(statusCodes))[1:]
	m.SendStatuses, m.RecvStatuses, m.VendorCodes = failures, failures, true
	l := &m.Limits
	l.MaxQP, l.MaxCQ, l.MaxCQE, l.MaxQPWR = maxQP, maxCQ, 1<<16, maxSendWR
	l.MaxSGE, l.MaxSGERd, l.MaxInline, l.MaxQPRdAtom, l.MaxQPInitRdAtom = maxSendSGE, 1, wqeSize-wqeDataOffset, 0, 0
	l.MaxMR = 1<<16 - numbers.First // an lkey has 24 bits
	return &profile.Card{
		Model:       m,
		Claims:      profile.Claims{PageSizes: profile.AnyPageSize, MaxPKeys: 1, MaxVLs: 1},
		VendorID:    vendorAmazon,
		PartID:      uint32(part),
		HWVersion:   uint32(part),
		Firmware:    "0.0.0.0",
		PCI:         &profile.PCI{Vendor: vendorAmazon, Device: part, Subsystem: part},
		Width:       2,  // 4X
		Speed:       32, // EDR
		HWCounters:  counters,
		QueryDevice: queryDevice,
		Methods:     map[profile.MethodID]*profile.Method{{Object: 7, Method: 0x1000}: queryMR},
		Open:        open,
	}
}

func counters(c *network.Counters) []profile.Counter {
	return []profile.Counter{
		{Name: "tx_bytes", Value: c.SentBytes}, {Name: "tx_pkts", Value: c.SentPackets},
		{Name: "rx_bytes", Value: c.RcvdBytes}, {Name: "rx_pkts", Value: c.RcvdPackets},
		{Name: "rx_drops", Value: c.Discarded + c.NoQP + c.QKeyViolations},
		{Name: "send_wrs", Value: c.RDMASends}, {Name: "recv_wrs", Value: c.RDMARecvs},
	}
}

// recvLimits returns those of a receive queue, which are above a send queue's unless the user has lowered them.
func recvLimits(l *model.Limits) (wrs, sges uint32) {
	if wrs, sges = l.MaxQPWR, l.MaxSGE; wrs == maxSendWR {
		wrs = maxRecvWR
	}
	if sges == maxSendSGE {
		sges = maxRecvSGE
	}
	return wrs, sges
}

func queryDevice(env *profile.Env, c *profile.Call) {
	l := env.Limits()
	wrs, sges := recvLimits(l)
	profile.Store(c.Out, deviceResp{
		MaxSendWR: l.MaxQPWR, MaxRecvWR: wrs, MaxSendSGE: uint16(l.MaxSGE), MaxRecvSGE: uint16(sges),
		MaxRDMA: maxRDMA, Caps: capRead | capWrite | capRNRRetry | capCQEvents | capSourceGID,
	})
}

// queryMR answers efadv_query_mr: no region is reached over a special interconnect.
var queryMR = &profile.Method{
	Attrs: profile.AttrSpecs{
		queryMRHandle: profile.Handle, queryMRValidity: profile.Output(2, 2),
		queryMRValidity + 1: profile.Output(2, 2), queryMRValidity + 2: profile.Output(2, 2), queryMRValidity + 3: profile.Output(2, 2),
	},
	Run: func(_ profile.Context, io profile.Ioctl) error {
		_, err := profile.Lookup[*nic.MR](io, queryMRHandle)
		io.Reply(queryMRValidity, make([]byte, 2))
		return err
	},
}

type context struct {
	profile.Base
	env       *profile.Env
	doorbells *doorbell.Window
	domains   map[verbs.QPN]*nic.PD

	handles    map[peer]*handle
	byNumber   map[uint16]*handle
	lastHandle uint16
}

// handle is the card's address handle, which all those of one domain for one GID share.
// A receive names its sender by it.
type handle struct {
	peer
	number uint16
	users  int
}

type peer struct {
	pd  *nic.PD
	gid verbs.GID
}

func open(env *profile.Env, c *profile.Call) (profile.Context, error) {
	w, err := doorbell.NewWindow(env.Device().Fabric().Engine, env.Arena, 2*maxQP+maxCQ)
	if err != nil {
		return nil, err
	}
	w.Empty = 1<<64 - 1 // a count may be 0
	l := env.Limits()
	profile.Store(c.Out, contextResp{
		Commands: commandQueryDevice | commandCreateAH, SubCQs: 1, MaxInline: uint16(l.MaxInline), MaxSQBytes: l.MaxQPWR * wqeSize,
	})
	return &context{env: env, doorbells: w, domains: map[verbs.QPN]*nic.PD{}, handles: map[peer]*handle{}, byNumber: map[uint16]*handle{}}, nil
}

func (x *context) Close() { x.doorbells.Close() }

// locate returns the page that the provider maps for a word, and its offset there.
func (x *context) locate(w *doorbell.Word) (page uint64, offset uint32) {
	offset = uint32(w.Offset % os.Getpagesize())
	return x.doorbells.Region.Offset + uint64(w.Offset) - uint64(offset), offset
}

func (x *context) AllocPD(c *profile.Call, pd *nic.PD) error {
	profile.Store(c.Out, numberResp{Number: uint16(pd.Num())})
	return nil
}

func (x *context) RegMR(_ *profile.Call, m *nic.MR) error {
	const required = 1<<20 - 1 // the flags that a driver may not ignore
	if extra := m.Layout().Access & required &^ (verbs.LocalWrite | verbs.RemoteRead | verbs.RemoteWrite); extra != 0 {
		return verbs.Errorf(syscall.EOPNOTSUPP, "a region of efa cannot have the access flags %#x", uint32(extra))
	}
	return nil
}

func (x *context) CreateAH(c *profile.Call, ah *nic.AH) error {
	p := peer{ah.PD(), ah.Attr().DGID}
	h := x.handles[p]
	if h == nil {
		for x.lastHandle++; x.lastHandle == unknownHandle || x.byNumber[x.lastHandle] != nil; {
			x.lastHandle++
		}
		h = &handle{peer: p, number: x.lastHandle}
		x.handles[p], x.byNumber[h.number] = h, h
	}
	h.users++
	ah.Destroyed = func() {
		if h.users--; h.users == 0 {
			delete(x.handles, p)
			delete(x.byNumber, h.number)
		}
	}
	profile.Store(c.Out, numberResp{Number: h.number})
	return nil
}

func (x *context) CreateSRQ(*profile.Call, *profile.SRQSpec) (profile.SRQ, error) {
	return nil, verbs.Errorf(syscall.EOPNOTSUPP, "efa has no SRQs")
}
