package hns

import (
	"gsiw/internal/profile/dma"
	"gsiw/verbs"
)

// The structures of <rdma/hns-abi.h>. An older provider sends, and has room for,
// only the start of each.

type contextReq struct{ Config, _ uint32 }

// configExtSGE sizes the extended ring for inline data as well as for SGEs.
const configExtSGE = 1 << 0

type contextResp struct {
	QPTableSize, CQESize uint32
	SRQTableSize, _      uint32
	Config, MaxInline    uint32
	_                    uint64 // the kinds of congestion control
	ResetPage            uint64 // rdma-core pull request 1504
}

type allocPDResp struct{ PDN uint32 }

type createAHResp struct {
	MAC [6]byte
	_   [2]byte
}

type createCQReq struct {
	Buffer, Record uint64
	CQESize, _     uint32
}

type createCQResp struct{ CQN, Flags uint64 }

type createSRQReq struct {
	Buffer, Record, Indices uint64
	Flags, _                uint32
}

type createSRQResp struct{ SRQN, Flags uint32 }

// hasRecord is the only flag of a CQ or an SRQ.
const hasRecord = 1 << 0

type createQPReq struct {
	Buffer, RQRecord    uint64
	LogSQLen, LogSQSize uint8
	_                   [6]byte
	SQRecord            uint64
}

type createQPResp struct{ Flags, DirectPage uint64 }

// enum hns_roce_qp_cap_flags.
const (
	hasRQRecord  = 1 << 0
	hasSQRecord  = 1 << 1
	hasDirectWQE = 1 << 5
)

// The rest is the hardware's, as in the provider's hns_roce_u_hw_v2.h.

const (
	hwPageSize     = 4096 // to which each part of a QP's buffer is padded
	directPageSize = 64 << 10
	registerOffset = 0x230 // in the page at offset 0

	minLen     = 64      // of an SQ, an RQ or a CQ
	maxLen     = 1 << 15 // of a work queue, whose indices have 16 bits
	logWQESize = 6
	wqeSize    = 1 << logWQESize
	recordSize = 4
	indexSize  = 4
	maxSL      = 7
)

// A doorbell is one 64-bit store.
var (
	doorbellQueue     = dma.Bits(23, 0)
	doorbellCommand   = dma.Bits(27, 24)
	doorbellHead      = dma.Bits(47, 32)
	doorbellConsumer  = dma.Bits(55, 32) // also the width of a CQ's record
	doorbellSolicited = dma.Bit(56)
)

const commandArm = 4

// segment is an SGE.
type segment struct {
	Length uint32
	LKey   verbs.Key
	Addr   uint64
}

const segmentSize = 16

// endOfList follows the last segment of a receive on hip08.
var endOfList = segment{Length: 1 << 31}

// The fields that every send WQE has.
var (
	wqeOpcode    = dma.Bits(4, 0)
	wqeSignalled = dma.Bit(8)
	wqeFence     = dma.Bits(10, 9) // fence or strong order: IBV_SEND_FENCE has been both
	wqeSolicited = dma.Bit(11)
	wqeInline    = dma.Bit(12)
	wqeHead      = dma.Bits(30, 15) // of a direct WQE
	wqeDirect    = dma.Bit(31)
	wqeLength    = dma.Bytes(4, 4)
	wqeImmOrKey  = dma.Bytes(8, 4)
	xrcSRQN      = dma.Bits(119, 96)
	wqeNumSGE    = dma.Bits(127, 120)
	wqeExtStart  = dma.Bits(151, 128)
	wqeExtInline = dma.Bit(159)
)

// An RC WQE ends with room for two segments, or their size in inline data.
const (
	rcSegments = 2
	rcRoom     = wqeSize - rcSegments*segmentSize // its offset
)

var (
	rcRKey       = dma.Bytes(20, 4)
	rcRemoteAddr = dma.Bytes(24, 8)

	atomicSwapOrAdd = dma.Bytes(48, 8)
	atomicCompare   = dma.Bytes(56, 8)

	bindLength = dma.Bytes(12, 8)
	bindAtomic = dma.Bit(258)
	bindRead   = dma.Bit(259)
	bindWrite  = dma.Bit(260)
)

var (
	udQKey      = dma.Bytes(24, 4)
	udQPN       = dma.Bits(247, 224)
	udHopLimit  = dma.Bits(279, 272)
	udDSCP      = dma.Bits(287, 280)
	udFlowLabel = dma.Bits(307, 288)
	udSL        = dma.Bits(311, 308)
	udGIDIndex  = dma.Bytes(46, 1)

	// Short inline data borrows these bytes, among them half of the length.
	udInlineBytes  = []int{6, 7, 15, 16, 17, 18, 20, 21}
	udInlineLength = dma.Bytes(4, 2)
)

const udGIDOffset = 48

// sendOpcodes is keyed by the opcode of a WQE, which its CQE repeats.
var sendOpcodes = map[uint64]verbs.Opcode{
	0x0: verbs.Send, 0x1: verbs.SendInv, 0x2: verbs.SendImm, 0x3: verbs.Write, 0x4: verbs.WriteImm,
	0x5: verbs.Read, 0x6: verbs.CompareSwap, 0x7: verbs.FetchAdd, 0xb: verbs.LocalInv, 0xc: verbs.BindWindow,
}

// recvOpcodes is indexed by the opcode of a receive's CQE.
var recvOpcodes = []verbs.Opcode{verbs.WriteImm, verbs.Send, verbs.SendImm, verbs.SendInv}

// A CQE of 64 bytes has only padding after these.
var (
	cqeOpcode    = dma.Bits(4, 0)
	cqeRecv      = dma.Bit(6)
	cqeOwner     = dma.Bit(7) // 1 on the first lap
	cqeStatus    = dma.Bits(15, 8)
	cqeIndex     = dma.Bits(31, 16)
	cqeImmOrKey  = dma.Bytes(4, 4)
	cqeSRQN      = dma.Bits(87, 64)
	cqeQPN       = dma.Bits(119, 96)
	cqeSubStatus = dma.Bits(127, 120) // vendor_err
	cqeLength    = dma.Bytes(16, 4)
	cqePortType  = dma.Bits(209, 208)
	cqeSourceQPN = dma.Bits(247, 224)
	cqeGRH       = dma.Bit(254)
)

const (
	portTypeIPv4 = 1
	portTypeIPv6 = 2
)

// statusCodes is the provider's table, backwards.
var statusCodes = map[verbs.Status]uint64{
	verbs.Success:        0x00,
	verbs.LocLenErr:      0x01,
	verbs.LocQPOpErr:     0x02,
	verbs.LocProtErr:     0x04,
	verbs.WRFlushErr:     0x05,
	verbs.MWBindErr:      0x06,
	verbs.BadRespErr:     0x10,
	verbs.LocAccessErr:   0x11,
	verbs.RemInvReqErr:   0x12,
	verbs.RemAccessErr:   0x13,
	verbs.RemOpErr:       0x14,
	verbs.RetryExcErr:    0x15,
	verbs.RNRRetryExcErr: 0x16,
	verbs.RemAbortErr:    0x22,
	verbs.GeneralErr:     0x23,
	verbs.RemInvRDReqErr: 0x24,
}

// The parts of the vendor code in a fault rule.
var (
	vendorStatus    = dma.Bits(7, 0)
	vendorSubStatus = dma.Bits(15, 8)
)
