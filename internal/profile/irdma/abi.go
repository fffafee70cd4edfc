package irdma

import (
	"gsiw/internal/profile/dma"
	"gsiw/internal/profile/polarity"
)

// The structures of <rdma/irdma-abi.h> that zxdh does not share.

const abiVersion = 5

// Up to this release, providers send only the first 8 bytes of contextReq.
const lastShortRequest = 47

type contextReq struct {
	_    [8]byte
	Mask uint64
}

const supportsWQEFormat2 = 1 << 3

// Newer providers have room for a comp_mask after this. Left zero, it has them
// send ring sizes to create_qp, as the old ones do.
type contextResp struct {
	MaxPDs, MaxQPs, _                    uint32
	KernelVersion                        uint8
	_                                    [3]uint8
	Features, DoorbellOffset             uint64
	MaxFragments, MaxReadSGEs, MaxInline uint32
	MaxRQQuanta, MaxSQQuanta             uint32
	MinCQSize, MaxCQSize                 uint32
	SQChunk                              uint16
	HardwareRevision, _                  uint8
}

const (
	generation2 = 2

	featureRTSEvent = 1 << 0
	featureResizeCQ = 1 << 1
)

type regMRReq struct{ Type uint16 }

const memoryForData = 0 // the other types are queues

// What a QP can do.
const (
	capWriteImm = 1 << iota
	capSendImm
	capRoCE
)

// The limits of the card, and the provider's rules for sizing rings.
const (
	maxFragments = 13
	maxInline    = 101
	maxQPWR      = (polarity.MaxRing - sqReserved) / chunkQuanta
	maxCQE       = 1<<20 - 2
	maxMessage   = 1<<31 - 1
	groupSize    = 8 // QPs in a multicast group

	chunkQuanta      = 8   // no WQE crosses a multiple of this
	sqReserved       = 258 // quanta
	minWQEs          = 8
	connectionQuanta = 3 // on iWARP, where the kernel sends its MPA frame and first message
)

// The opcodes of a send WQE.
const (
	opWrite            = 0x00
	opRead             = 0x01
	opSend             = 0x03
	opSendInv          = 0x04
	opSendSolicited    = 0x05
	opSendSolicitedInv = 0x06
	opBind             = 0x08
	opLocalInv         = 0x0a
	opNOP              = 0x0c
	opWriteSolicited   = 0x0d
)

// The first quantum of a WQE. Its header is the last word.
var (
	wqeImm        = dma.Bytes(0, 4)
	wqeInvalidate = dma.Bytes(8, 4) // of opLocalInv
	wqeRemoteAddr = dma.Bytes(16, 8)
	wqeQKey       = dma.Bytes(16, 4)
	wqeDestQPN    = dma.Bytes(20, 3)

	wqeKey       = dma.Bits(31, 0).At(24)
	wqeAH        = dma.Bits(16, 0).At(24)
	wqeOpcode    = dma.Bits(37, 32).At(24)
	wqeExtra     = dma.Bits(41, 38).At(24) // fragments after the first, or after the immediate
	wqeHasImm    = dma.Bit(47).At(24)
	wqeInlineLen = dma.Bits(55, 48).At(24)
	wqeInline    = dma.Bit(57).At(24)
	wqeFences    = dma.Bits(61, 60).At(24)
	wqeSignalled = dma.Bit(62).At(24)
	wqeValid     = dma.Bit(63).At(24)

	bindAddr      = dma.Bytes(0, 8)
	bindWindow    = dma.Bytes(8, 4)
	bindRegion    = dma.Bytes(12, 4)
	bindLength    = dma.Bytes(16, 8)
	bindRead      = dma.Bit(50).At(24)
	bindWrite     = dma.Bit(51).At(24)
	bindByAddress = dma.Bit(53).At(24)
)

// A fragment. The first is at byte 0, and the others follow the header.
var (
	fragmentAddr   = dma.Bytes(0, 8)
	fragmentKey    = dma.Bytes(8, 4)
	fragmentLength = dma.Bits(62, 32).At(8)
)

const fragmentSize = 16

// Inline data fills the second word, and each later quantum up to its valid bit.
const (
	inlineOffset     = 8
	inlineInFirst    = 8
	inlinePerQuantum = polarity.Quantum - 1
)

const cqeSize = 32

// A CQE. One with an immediate takes a second slot.
var (
	cqeLength = dma.Bytes(0, 4)
	cqeHandle = dma.Bytes(8, 8)
	cqeKey    = dma.Bytes(16, 4) // or the sender of a datagram
	cqeQPN    = dma.Bytes(20, 3)

	cqeCode      = dma.Bits(31, 0).At(24)
	cqeIndex     = dma.Bits(46, 32).At(24) // in quanta, on either queue
	cqeExtended  = dma.Bit(50).At(24)
	cqeHasKey    = dma.Bit(53).At(24) // or that the datagram came by IPv4
	cqeSolicited = dma.Bit(54).At(24)
	cqeError     = dma.Bit(55).At(24)
	cqeOpcode    = dma.Bits(61, 56).At(24)
	cqeSend      = dma.Bit(62).At(24)
	cqeValid     = dma.Bit(63).At(24)

	// In the second slot.
	cqeImm    = dma.Bytes(0, 4)
	cqeHasImm = dma.Bit(62).At(24)
)

// The opcodes of a receive's CQE. The card gives the BTH opcode, which newer
// providers misread on an extended CQ, so only the one that matters is kept.
const (
	opReceivedWriteImm = 0x0b // RDMA WRITE Only with Immediate
	opReceived         = 0x3e // the provider's own code for a receive
)

// The first word of a CQ's shadow area is the next slot to poll. This is another.
const armWordOffset = 32

var (
	// The count has 14 bits, but disarming rewrites the byte with the higher ones.
	armResizes = dma.Bits(7, 0)
	armAny     = dma.Bit(14)
	armSet     = dma.Bit(15)
)

var layout = polarity.Layout{
	SendDoorbell: 0, ArmDoorbell: 0x40,
	SendValid: wqeValid, RecvValid: wqeValid,
	CQEValid: cqeValid, CQEIndex: cqeIndex, CQEHandle: cqeHandle, CQESlots: cqeLayouts,
}
