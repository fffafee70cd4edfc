// Package hns is the profile of HiSilicon's hip08 and hip09. The provider
// allocates every ring, and the records that hold their indices, in private
// memory. CQEs change hands by an owner bit, and doorbells are stores to a mapped
// page: one register for the whole context, or with direct WQE a page for each SQ.
package hns

import (
	"maps"
	"math"
	"math/bits"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"

	"gsiw/internal/arena"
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
	Name:       "hns",
	DeviceName: "hns_%d",
	Module:     "hns_roce_hw_v2",
	DriverID:   12,
	ABIVersion: 1,
	Library:    "hns",
	Package:    "ibverbs-providers",
	Transports: []verbs.Transport{verbs.RoCE},
	Keys: []profile.Key{
		{Name: "chip", Choices: []string{"hip09", "hip08"}, Help: "the generation; hip08 has no UD"},
		{Name: "cqe_size", Choices: []string{"auto", "32", "64"}, Help: "bytes in a CQE; auto is 64 on hip09 and 32 on hip08"},
		{Name: "direct_wqe", Choices: []string{"auto", "on", "off"}, Help: "a doorbell page for each SQ; auto is on for hip09 on arm64"},
	},
	New: newCard,
}

// chip is what differs between the generations.
type chip struct {
	version     uint32 // by which the provider tells them apart
	revision    uint8  // of the PCI function
	cqeSize     uint32
	spareSGEs   uint32 // in each receive, for endOfList
	directWQE   bool
	lacks       model.Feature
	caps        profile.DeviceCaps
	maxCQPeriod uint16
}

var chips = map[string]chip{
	"hip08": {version: 0x100, revision: 0x21, cqeSize: 32, spareSGEs: 1, lacks: model.FeatureUD, maxCQPeriod: 65},
	"hip09": {version: 0x130, revision: 0x30, cqeSize: 64, directWQE: pushWorks, caps: profile.CapMemMgtExtensions, maxCQPeriod: math.MaxUint16},
}

// To push a direct WQE the provider asks for a copy of 32 bytes in steps of 64,
// which runs on until it faults. Only the code for arm64 ignores the length.
const pushWorks = runtime.GOARCH == "arm64"

var (
	pushCrashes    = &profile.Bug{Effect: "except on arm64, posting a single request to a QP with direct WQE crashes the program"}
	inlineOverruns = &profile.Bug{
		Effect:  "inline data does not wrap at the end of the extended SGE ring, so it overwrites the receive queue and the message arrives damaged",
		FixedIn: 46,
	}
)

const (
	vendorHuawei = 0x19e5
	part100GE    = 0xa226
)

func newCard(t verbs.Transport, options map[string]string) *profile.Card {
	chip := chips[options["chip"]]
	switch options["cqe_size"] {
	case "32":
		chip.cqeSize = 32
	case "64":
		chip.cqeSize = 64
	}
	if choice := options["direct_wqe"]; choice != "auto" {
		chip.directWQE = choice == "on"
	}
	m := model.Full(t).Without(chip.lacks | model.FeatureUC | model.FeatureMulticast |
		model.FeatureResizeCQ | model.FeatureResizeSRQ | model.FeatureODP | model.FeatureSQD)
	m.Features |= model.FeatureXRC
	m.Opcodes = qp.Opcodes(slices.Collect(maps.Values(sendOpcodes))...)
	failures := slices.Sorted(maps.Keys(statusCodes))[1:]
	m.SendStatuses, m.RecvStatuses, m.VendorCodes = failures, failures, true
	m.Limits.MaxQPWR, m.Limits.MaxSRQWR, m.Limits.MaxInline = maxLen, maxLen, 1024
	return &profile.Card{
		Model: m,
		Claims: profile.Claims{
			DeviceCaps: profile.CapPortActiveEvent | profile.CapRCRNRNakGen | profile.CapXRC | chip.caps, PortCaps: profile.PortCM,
			PageSizes: profile.AnyPageSize, MaxMessage: qp.MaxMessage, MaxPKeys: 1, MaxCQPeriod: chip.maxCQPeriod,
		},
		VendorID:        vendorHuawei,
		PartID:          part100GE,
		HWVersion:       chip.version,
		FirmwareVersion: 1 << 32,
		Firmware:        "1.0.0000",
		PCI:             &profile.PCI{Vendor: vendorHuawei, Device: part100GE, Revision: chip.revision, Driver: "hns3"},
		Width:           2,  // 4X
		Speed:           32, // EDR
		Open:            chip.open,
	}
}

type context struct {
	profile.Base
	chip
	env       *profile.Env
	extSGE    bool          // configExtSGE was granted
	page      *arena.Region // with the register
	resetPage *arena.Region // nil unless the provider knows of it

	scanner *doorbell.Scanner
	watches map[uint32]*doorbell.Watch // by QPN, of the SQs that ring the register
	cqs     []*completionQueue         // those with a channel
}

func (h chip) open(env *profile.Env, c *profile.Call) (_ profile.Context, err error) {
	x := &context{chip: h, env: env, watches: map[uint32]*doorbell.Watch{}}
	if x.page, err = env.Arena.AllocAt(0, hwPageSize); err != nil {
		return nil, err
	}
	x.scanner = doorbell.NewScanner(env.Device().Fabric().Engine)
	x.scanner.Repeat = true
	x.scanner.AddWord(profile.Shared[atomic.Uint64](x.page.Bytes, registerOffset), x.rung)
	l := x.env.Limits()
	resp := contextResp{
		QPTableSize:  powerOfTwo(numbers.First + l.MaxQP),
		SRQTableSize: powerOfTwo(numbers.First + l.MaxSRQ),
		CQESize:      h.cqeSize,
		Config:       profile.Load[contextReq](c.In).Config & configExtSGE,
		MaxInline:    l.MaxInline,
	}
	x.extSGE = resp.Config != 0
	// A provider asks for the page only by leaving room for its offset.
	if profile.NeedRoom[contextResp](c) == nil {
		if x.resetPage, err = env.Arena.Alloc(hwPageSize); err != nil {
			x.Close()
			return nil, err
		}
		x.ready().Store(1)
		resp.ResetPage = x.resetPage.Offset
	}
	profile.Store(c.Out, resp)
	return x, nil
}

// ready is hw_ready of the reset page.
func (x *context) ready() *atomic.Uint32 { return profile.Shared[atomic.Uint32](x.resetPage.Bytes, 0) }

// Halted clears hw_ready for good. The provider then refuses posts, ignores its
// CQs, and makes up a flush for each outstanding request.
func (x *context) Halted() bool {
	if x.resetPage != nil {
		x.ready().Store(0)
	}
	return x.resetPage != nil
}

func (x *context) Close() {
	x.scanner.Close()
	x.page.Free()
	x.resetPage.Free()
}

func (x *context) AllocPD(c *profile.Call, pd *nic.PD) error {
	profile.Store(c.Out, allocPDResp{PDN: pd.Num()})
	return nil
}

// CreateAH makes up a locally administered address. The device routes by GID, but
// a provider that is given no MAC looks for a neighbour on the real network.
func (x *context) CreateAH(c *profile.Call, ah *nic.AH) error {
	gid := ah.Attr().DGID
	profile.Store(c.Out, createAHResp{MAC: [6]byte{2, 0, gid[12], gid[13], gid[14], gid[15]}})
	return checkSL(ah.Attr().SL)
}

func checkSL(sl uint8) error {
	if sl > maxSL {
		return verbs.Errorf(syscall.EINVAL, "sl is %d, and hns has none above %d", sl, maxSL)
	}
	return nil
}

// The provider holds a request against the limits itself, and then rounds it up.

func (x *context) AskedEntries(sent uint32) uint32 { return unround(sent, minLen) }

func (x *context) AskedCap(sent verbs.QPCap) verbs.QPCap {
	sent.MaxRecvWR, sent.MaxRecvSGE = unround(sent.MaxRecvWR, minLen), x.askedSGEs(sent.MaxRecvSGE)
	return sent
}

func (x *context) AskedSRQ(sent nic.SRQAttr) nic.SRQAttr {
	sent.MaxSGE = x.askedSGEs(sent.MaxSGE)
	return sent
}

func (x *context) askedSGEs(sent uint32) uint32 {
	return max(unround(sent, 1), x.spareSGEs) - x.spareSGEs
}

// unround returns the least request that rounds up to n: a power of two, no less than floor.
func unround(n, floor uint32) uint32 {
	if n <= floor {
		return min(n, 1)
	}
	return n/2 + 1
}

func powerOfTwo(n uint32) uint32 { return 1 << bits.Len32(max(n, 1)-1) }

// checkSize refuses a dimension of a ring that the hardware could not be told.
func checkSize(what string, n, most uint32) error {
	if bits.OnesCount32(n) != 1 || n > most {
		return verbs.Errorf(syscall.EINVAL, "%s is %d, and not a power of two up to %d", what, n, most)
	}
	return nil
}
