package profile

import (
	"gsiw/internal/nic/model"
	"gsiw/verbs"
)

// Claims are what a card's Linux driver says of it in query_device and
// query_port, besides its limits.
type Claims struct {
	DeviceCaps DeviceCaps
	PortCaps   PortCaps

	PageSizes    uint64 // a bit for each
	MaxMessage   uint32 // or 0 for that of a datagram
	MaxResRdAtom uint32
	MaxPKeys     uint16
	LID          uint16
	MaxVLs       uint8 // coded as in struct ibv_port_attr
	// MaxCQPeriod is in microseconds. It is 0 on a card that has no ibv_modify_cq.
	MaxCQPeriod uint16

	// The clock in which completions are stamped, on a card that has one.
	ClockKHz, ClockMask uint64
	// IgnoresOverruns is set if a CQ can be made to write on when it is full.
	IgnoresOverruns bool
	// BlocksOwnMulticast is set if a QP can be made not to hear itself in a group.
	BlocksOwnMulticast bool
}

// AnyPageSize is each power of two from 4 KiB to 2 GiB.
const AnyPageSize = 0xfffff000

// DeviceCaps is enum ib_uverbs_device_cap_flags, less what gsiwd never has,
// such as path migration.
type DeviceCaps uint64

// The flags of a device.
const (
	CapBadPKeyCounter   DeviceCaps = 1 << 1
	CapBadQKeyCounter   DeviceCaps = 1 << 2
	CapCurrQPStateMod   DeviceCaps = 1 << 7
	CapPortActiveEvent  DeviceCaps = 1 << 10
	CapSysImageGUID     DeviceCaps = 1 << 11
	CapRCRNRNakGen      DeviceCaps = 1 << 12
	CapSRQResize        DeviceCaps = 1 << 13
	CapMemWindow        DeviceCaps = 1 << 17
	CapXRC              DeviceCaps = 1 << 20
	CapMemMgtExtensions DeviceCaps = 1 << 21
	CapMemWindowType2B  DeviceCaps = 1 << 24
	CapFlushGlobal      DeviceCaps = 1 << 38
	CapFlushPersistent  DeviceCaps = 1 << 39
	CapAtomicWrite      DeviceCaps = 1 << 40
)

// PortCaps is enum ib_uverbs_query_port_cap_flags, less the flags for management
// datagrams, which no port of gsiwd's answers.
type PortCaps uint32

// The flags of a port.
const (
	PortCM     PortCaps = 1 << 16
	PortIPGIDs PortCaps = 1 << 26
)

// Caps returns the flags that the driver claims, less those that a device of
// the model cannot honour.
func (c *Claims) Caps(m *model.Model) DeviceCaps {
	caps := c.DeviceCaps
	for flag, works := range map[DeviceCaps]bool{
		CapRCRNRNakGen:     m.Transport != verbs.IWARP,
		CapSRQResize:       m.Has(model.FeatureResizeSRQ),
		CapMemWindow:       m.Has(model.FeatureWindows),
		CapMemWindowType2B: m.Has(model.FeatureWindows2),
		CapXRC:             m.Has(model.FeatureXRC),
		CapAtomicWrite:     m.Opcodes.Has(verbs.AtomicWrite),
	} {
		if !works {
			caps &^= flag
		}
	}
	return caps
}
