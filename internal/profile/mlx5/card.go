// Package mlx5 is the profile of NVIDIA's ConnectX-5. It serves the driver's
// part of each verb, and the ioctl objects that the driver adds.
//
// The program allocates every ring, whose formats are in the package prm. The
// package ring reads and writes them.
package mlx5

import (
	"maps"
	"slices"

	"gsiw/internal/nic/model"
	"gsiw/internal/profile"
	"gsiw/internal/profile/mlx5/prm"
	"gsiw/internal/profile/mlx5/ring"
	"gsiw/qp"
	"gsiw/verbs"
)

// Profile describes the driver.
var Profile = &profile.Profile{
	Name:       "mlx5",
	DeviceName: "mlx5_%d",
	Module:     "mlx5_ib",
	DriverID:   1,
	ABIVersion: 1,
	Library:    "mlx5",
	Package:    "ibverbs-providers",
	Transports: []verbs.Transport{verbs.RoCE, verbs.InfiniBand},
	New:        newCard,
}

const (
	pciVendor   = 0x15b3
	ieeeVendor  = 0x02c9
	connectX5   = 0x1017
	logMaxReads = 4
	maxSGE      = 30
)

func newModel(t verbs.Transport) model.Model {
	m := model.Full(t).Without(model.FeatureODP | model.FeatureSQD)
	m.Features |= model.FeatureXRC | model.FeatureDEVX | model.FeatureDC
	m.Opcodes = qp.Opcodes(slices.Collect(maps.Keys(prm.Opcodes))...)
	failures := slices.Sorted(maps.Keys(prm.Syndromes))
	m.SendStatuses, m.RecvStatuses, m.VendorCodes = failures, failures, true
	m.AckDelay = 16
	l := &m.Limits
	l.MaxQPWR, l.MaxSRQWR, l.MaxCQE = 1<<prm.LogMaxQueue, 1<<prm.LogMaxQueue-1, 1<<prm.LogMaxCQ-1
	l.MaxSGE, l.MaxSGERd, l.MaxSRQSGE = maxSGE, maxSGE, prm.MaxRecvWQE/prm.UnitSize-1
	l.MaxInline = uint32(prm.MaxSendWQE - prm.Control.Size - prm.Inline.Size)
	l.MaxQPRdAtom, l.MaxQPInitRdAtom = 1<<logMaxReads, 1<<logMaxReads
	return m
}

func newCard(t verbs.Transport, _ map[string]string) *profile.Card {
	model := newModel(t)
	card := &profile.Card{
		Model: model,
		Claims: profile.Claims{
			DeviceCaps: profile.CapBadPKeyCounter | profile.CapBadQKeyCounter | profile.CapPortActiveEvent | profile.CapSysImageGUID |
				profile.CapRCRNRNakGen | profile.CapXRC | profile.CapMemWindow | profile.CapMemWindowType2B | profile.CapMemMgtExtensions,
			PortCaps:  profile.PortCM | profile.PortIPGIDs,
			PageSizes: ^uint64(ring.UARSize - 1), MaxMessage: 1 << prm.LogMaxMessage,
			MaxResRdAtom: model.Limits.MaxQP << logMaxReads, MaxPKeys: 128, MaxCQPeriod: 1<<12 - 1,
			ClockKHz: ring.ClockKHz, ClockMask: ring.ClockMask, IgnoresOverruns: true, BlocksOwnMulticast: true,
		},
		VendorID:        ieeeVendor,
		PartID:          connectX5,
		FirmwareVersion: 16<<32 | 35<<16 | 4030,
		Firmware:        "16.35.4030",
		PCI:             &profile.PCI{Vendor: pciVendor, Device: connectX5, Subsystem: 0x0007, Driver: "mlx5_core"},
		Attributes:      map[string]string{"hca_type": "MT4119", "hw_rev": "0x0", "board_id": "MT_0000000008"},
		Width:           2,  // 4X
		Speed:           32, // EDR
		Open:            open,
		Methods:         methods,
		RoCEv1:          true,
		HWCounters:      roceCounters,
	}
	if t == verbs.InfiniBand {
		const fourLanes = 3
		card.RoCEv1, card.HWCounters, card.PortCaps, card.MaxVLs = false, counters, profile.PortCM, fourLanes
	}
	return card
}
