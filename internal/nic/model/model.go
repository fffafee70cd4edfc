// Package model says what a kind of device can do: its limits, its features and
// its quirks. A profile fills one in, and a device refuses what is beyond it.
package model

import (
	"gsiw/qp"
	"gsiw/verbs"
)

// Limits are the most of each thing that a device has. The tags give the names
// in ibv_device_attr, and in ibv_qp_cap for inline data.
type Limits struct {
	MaxMRSize             uint64 `attr:"max_mr_size"`
	MaxQP                 uint32 `attr:"max_qp"`
	MaxQPWR               uint32 `attr:"max_qp_wr"`
	MaxSGE                uint32 `attr:"max_sge"`
	MaxSGERd              uint32 `attr:"max_sge_rd"`
	MaxInline             uint32 `attr:"max_inline_data"`
	MaxCQ                 uint32 `attr:"max_cq"`
	MaxCQE                uint32 `attr:"max_cqe"`
	MaxMR                 uint32 `attr:"max_mr"`
	MaxPD                 uint32 `attr:"max_pd"`
	MaxQPRdAtom           uint32 `attr:"max_qp_rd_atom"`
	MaxQPInitRdAtom       uint32 `attr:"max_qp_init_rd_atom"`
	MaxMW                 uint32 `attr:"max_mw"`
	MaxMcastGrp           uint32 `attr:"max_mcast_grp"`
	MaxMcastQPAttach      uint32 `attr:"max_mcast_qp_attach"`
	MaxTotalMcastQPAttach uint32 `attr:"max_total_mcast_qp_attach"`
	MaxAH                 uint32 `attr:"max_ah"`
	MaxSRQ                uint32 `attr:"max_srq"`
	MaxSRQWR              uint32 `attr:"max_srq_wr"`
	MaxSRQSGE             uint32 `attr:"max_srq_sge"`
}

// Feature is a set of things that not every device can do.
type Feature uint32

// The features.
const (
	FeatureUC Feature = 1 << iota
	FeatureUD
	FeatureMulticast
	FeatureSRQ
	FeatureResizeSRQ
	FeatureResizeCQ
	FeatureAtomics
	FeatureWindows  // of type 1
	FeatureWindows2 // of type 2
	FeatureRereg
	FeatureODP
	FeatureSQD

	// FeatureXRC is not in AllFeatures, as it needs more of a profile's rings.
	FeatureXRC

	AllFeatures = FeatureXRC - 1
)

// The features that only mlx5 has.
const (
	FeatureDEVX Feature = 1 << 29 // programs can send commands to the firmware
	FeatureDC   Feature = 1 << 30
)

// Model is what a kind of device can do.
//
// Objects are numbered from numbers.First to below numbers.First plus their limit,
// and a key's index is below numbers.First plus MaxMR and MaxMW.
type Model struct {
	Transport verbs.Transport
	// Unspecified is efa's kind of port. Its packets are RoCE's, but to Linux it has no
	// link layer, no interface and no rdma_cm, and its one GID is its main address.
	Unspecified bool

	Limits    Limits
	Features  Feature
	Opcodes   qp.OpcodeSet
	AckDelay  uint8     // local_ca_ack_delay: the log of the longest wait before an ACK is sent
	Handshake Handshake // on iWARP
	Quirks    Quirks

	// The errors that its completions can express, and so a fault rule can ask
	// for. nil means all of them.
	SendStatuses, RecvStatuses []verbs.Status
	VendorCodes                bool // whether they can carry a raw vendor code
}

// Handshake is where Linux's iWARP drivers differ in what rdma_cm reports.
type Handshake struct {
	ConnectBlocks bool // rdma_connect waits for TCP, and itself fails if nothing listens
	RejectResets  bool // a reject has the status ECONNRESET, not ECONNREFUSED
	EchoesDepths  bool // the connecting side is told the reply's read depths, not those it asked for
}

// Has reports whether the model has all of the features.
func (m *Model) Has(f Feature) bool { return m.Features&f == f }

// Without returns the model less some features, and less what depends on them.
func (m Model) Without(f Feature) Model {
	m.Features &^= f
	l := &m.Limits
	if !m.Has(FeatureUD) {
		m.Features &^= FeatureMulticast
		l.MaxAH = 0
	}
	if !m.Has(FeatureMulticast) {
		l.MaxMcastGrp, l.MaxMcastQPAttach, l.MaxTotalMcastQPAttach = 0, 0, 0
	}
	if !m.Has(FeatureSRQ) {
		m.Features &^= FeatureResizeSRQ | FeatureXRC | FeatureDC
		l.MaxSRQ, l.MaxSRQWR, l.MaxSRQSGE = 0, 0, 0
	}
	if !m.Has(FeatureAtomics) {
		m.Opcodes &^= qp.Opcodes(verbs.CompareSwap, verbs.FetchAdd, verbs.AtomicWrite)
	}
	if m.Features&(FeatureWindows|FeatureWindows2) == 0 {
		l.MaxMW = 0
	}
	return m
}

// Full returns a model that can do all that the engine can on a transport.
func Full(t verbs.Transport) Model {
	m := Model{
		Transport: t,
		Features:  AllFeatures,
		Opcodes:   ^qp.OpcodeSet(0),
		Limits: Limits{
			// A ring may be a mapping, of which a process gets 65,530 by default.
			// With two for each QP, these three can be reached together.
			MaxQP: 1 << 14, MaxCQ: 1 << 14, MaxSRQ: 1 << 13,

			MaxPD: 1 << 15, MaxMR: 1 << 18, MaxMW: 1 << 16, MaxAH: 1<<15 - 1, MaxMRSize: 1<<64 - 1,
			MaxQPWR: 1 << 15, MaxSRQWR: 1 << 15, MaxCQE: 1 << 20,
			MaxSGE: 32, MaxSGERd: 32, MaxSRQSGE: 32, MaxInline: 512, MaxQPRdAtom: 128, MaxQPInitRdAtom: 128,
			MaxMcastGrp: 1024, MaxMcastQPAttach: 56, MaxTotalMcastQPAttach: 1024 * 56,
		},
	}
	if t == verbs.IWARP {
		return m.Without(FeatureUC | FeatureUD | FeatureSQD)
	}
	m.AckDelay = 15
	return m
}
