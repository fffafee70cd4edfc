package qedr

import (
	"slices"

	"gsiw/internal/profile/dma"
	"gsiw/verbs"
)

// The private parts of commands mirror rdma/qedr-abi.h.

// flagDoorbellRecovery is QEDR_ALLOC_UCTX_DB_REC.
const flagDoorbellRecovery = 1 << 1

type contextReq struct{ Flags, _ uint32 }

type contextResp struct {
	DoorbellOffset                         uint64
	DoorbellSize                           uint32
	MaxSendWR, MaxRecvWR, MaxSRQWR         uint32
	SendElements, RecvElements, SRQMaxSGEs uint32 // for each request
	MaxCQEs                                uint32
	// These describe DPM, which stays off: it pushes requests through one address
	// that all QPs share, where polling would miss some.
	_ [16]byte
}

type allocPDResp struct{ ID, _ uint32 }

type extent struct{ Addr, Length uint64 }

type createCQReq struct{ Ring extent }

type createCQResp struct {
	Doorbell uint32
	ICID, _  uint16
	Record   uint64
}

type createQPReq struct {
	HandleHigh, HandleLow uint32
	SQ, RQ                extent
}

type createQPResp struct {
	QPN                verbs.QPN
	Atomics            uint32
	SQDoorbell         uint32
	SQICID, _          uint16
	RQDoorbell         uint32
	RQICID, _          uint16
	RQDoorbell2, _     uint32
	SQRecord, RQRecord uint64
}

type createSRQReq struct {
	Producers uint64
	Ring      extent
}

type createSRQResp struct {
	ID uint16
	_  [6]byte
}

// The rest mirrors the provider's qelr_hsi_rdma.h.

const (
	elementSize = 16 // a WQE is a run of elements
	cqeSize     = 32

	maxSGE    = 4
	maxInline = 256
	maxWR     = 1<<15 - 1 // half the range of a WQE counter

	sendHeaderElements = 2
	atomicElements     = 4
	maxSendElements    = sendHeaderElements + maxInline/elementSize
)

// Doorbells. Each starts with the queue's ICID, which we never make 0.
var (
	doorbellWQEs = dma.Bytes(2, 2) // of an SQ or RQ: how many were ever posted
	doorbellArm  = dma.Bytes(2, 1)
	doorbellCQEs = dma.Bytes(4, 4) // how many were ever consumed

	producedWQEs = dma.Bytes(4, 2) // of an SRQ's producer pair, the part that we need
)

// The values of doorbellArm.
const (
	armSolicited = 1 << 3
	armAny       = 1 << 4
)

// The first two elements of a send WQE, and the third of an atomic.
var (
	sendImmediate = dma.Bytes(0, 4) // or the key to invalidate
	sendLength    = dma.Bytes(4, 4)
	sendType      = dma.Bytes(12, 1)
	sendSignaled  = dma.Bit(0).At(13)
	sendFence     = dma.Bit(1).At(13)
	sendSolicited = dma.Bit(3).At(13)
	sendInline    = dma.Bit(4).At(13)
	sendSize      = dma.Bytes(14, 1) // in elements
	sendPrevSize  = dma.Bytes(15, 1)
	sendRemote    = dma.Bytes(16, 8)
	sendRKey      = dma.Bytes(24, 4)
	atomicCompare = dma.Bytes(32, 8)
	atomicSwapAdd = dma.Bytes(40, 8)
)

// opcodes is indexed by sendType.
var opcodes = []verbs.Opcode{
	verbs.Send, verbs.SendImm, verbs.SendInv, verbs.Write, verbs.WriteImm, verbs.Read, verbs.CompareSwap, verbs.FetchAdd,
}

// sgeFormat is the layout of an SGE, of which each kind of queue has its own.
type sgeFormat struct{ addr, length, key dma.Field }

var (
	sendSGE = sgeFormat{length: dma.Bytes(0, 4), addr: dma.Bytes(4, 8), key: dma.Bytes(12, 4)}
	recvSGE = sgeFormat{addr: dma.Bytes(0, 8), length: dma.Bytes(8, 4), key: dma.Bits(25, 0).At(12)}
	srqSGE  = sgeFormat{addr: dma.Bytes(0, 8), length: dma.Bytes(8, 4), key: dma.Bytes(12, 4)}

	recvNumSGE = dma.Bits(28, 26).At(12) // in the first SGE

	srqID     = dma.Bytes(0, 8) // in the element before the SGEs
	srqNumSGE = dma.Bytes(8, 1)
)

// appendAll adds the SGE in each of the elements.
func (f sgeFormat) appendAll(sges []verbs.SGE, elements []byte) []verbs.SGE {
	for e := range slices.Chunk(elements, elementSize) {
		sges = append(sges, verbs.SGE{Addr: f.addr.Get(e), Length: f.length.Get32(e), LKey: verbs.Key(f.key.Get(e))})
	}
	return sges
}

const cqeFlagsOffset = 30

// A CQE. The requester's has only cqeSendWQEs before the handle and the flags.
var (
	cqeSendWQEs   = dma.Bytes(0, 2) // how many have finished, this one included
	cqeSRQID      = dma.Bytes(0, 8)
	cqeHandle     = dma.Bytes(8, 8) // the provider's pointer to its QP
	cqeImmediate  = dma.Bytes(16, 4)
	cqeLength     = dma.Bytes(20, 4)
	cqeRecvWQEs   = dma.Bytes(28, 2) // as cqeSendWQEs, and read only for a flush
	cqeToggle     = dma.Bit(0).At(cqeFlagsOffset)
	cqeType       = dma.Bits(2, 1).At(cqeFlagsOffset)
	cqeInvalidate = dma.Bit(3).At(cqeFlagsOffset)
	cqeHasImm     = dma.Bit(4).At(cqeFlagsOffset)
	cqeIsWrite    = dma.Bit(5).At(cqeFlagsOffset)
	cqeStatus     = dma.Bytes(31, 1)
)

// The values of cqeType.
const (
	typeRequester = iota
	typeRQ
	typeSRQ
	typeXRC
)

// statusTable is how the provider reads cqeStatus.
type statusTable struct {
	byCode   []verbs.Status
	fallback verbs.Status // for one that is not in the table
}

var (
	sendStatuses = statusTable{fallback: verbs.GeneralErr, byCode: []verbs.Status{
		verbs.Success, verbs.BadRespErr, verbs.LocLenErr, verbs.LocQPOpErr, verbs.LocProtErr, verbs.MWBindErr,
		verbs.RemInvReqErr, verbs.RemAccessErr, verbs.RemOpErr, verbs.RNRRetryExcErr, verbs.RetryExcErr,
		verbs.WRFlushErr, verbs.GeneralErr,
	}}
	// The provider takes any code beyond these for a success.
	recvStatuses = statusTable{fallback: verbs.LocQPOpErr, byCode: []verbs.Status{
		verbs.Success, verbs.LocAccessErr, verbs.LocLenErr, verbs.LocQPOpErr, verbs.LocProtErr, verbs.MWBindErr,
		verbs.RemInvRDReqErr, verbs.WRFlushErr,
	}}
)

func (t statusTable) errors() []verbs.Status { return t.byCode[1:] }

func (t statusTable) codeOf(s verbs.Status) uint8 {
	if code := slices.Index(t.byCode, s); code >= 0 {
		return uint8(code)
	}
	return t.codeOf(t.fallback)
}

// code returns the cqeStatus of c. Of a raw vendor code only the low byte fits.
func (t statusTable) code(c *verbs.Completion) uint8 {
	if c.Failure != nil && c.Failure.Vendor != 0 {
		return uint8(c.Failure.Vendor)
	}
	return t.codeOf(c.Status)
}
