package zxdh

import (
	"gsiw/internal/profile/dma"
	"gsiw/internal/profile/polarity"
)

// The structures of <rdma/zxdh-abi.h> that irdma does not share.

const abiVersion = 5

type contextResp struct {
	MaxPDs, MaxQPs, _                    uint32
	KernelVersion, DoorbellType          uint8
	_                                    uint16
	Features                             uint64
	SendPageOffset, ArmPageOffset        uint64
	_                                    [2]uint64
	MaxFragments, MaxReadSGEs, MaxInline uint32
	MaxRQUnits, MaxSRQSlots, MaxSQQuanta uint32
	MaxSRQWR, MinCQSize, MaxCQSize       uint32
	_                                    uint16
	_, ChipRevision                      uint8
}

const (
	doorbellsInBAR  = 1
	featureResizeCQ = 1 << 1
	// For earlier chips the provider splits some reads in two.
	chipRevision = 2
)

type regMRReq struct{ Type uint32 }

const memoryForData = 0 // the other types are queues

type createSRQReq struct{ Buffer, _, List, Record uint64 }

type createSRQResp struct{ ID, Size, ListSize, _ uint32 }

// What a QP can do.
const (
	capWriteImm = 1 << iota
	capSendImm
)

// The limits of the card, and the provider's rules for sizing rings.
const (
	maxFragments = 30 // and an immediate
	maxInline    = 217
	maxQPWR      = polarity.MaxRing>>maxSQShift - 1

	maxSQShift = 3
	maxRQShift = 5
	minWQEs    = 64
)

// The opcodes of a send WQE.
const (
	opNOP         = 0x00
	opSend        = 0x01
	opSendImm     = 0x02
	opSendInv     = 0x03
	opWrite       = 0x04
	opWriteImm    = 0x05
	opRead        = 0x06
	opBind        = 0x07
	opLocalInv    = 0x09
	opDatagram    = 0x0a
	opDatagramImm = 0x0b
)

// The first quantum of a send WQE. Its header is the first word.
var (
	wqeKey       = dma.Bits(31, 0)
	wqeHasImm    = dma.Bit(52)
	wqeSolicited = dma.Bit(53)
	wqeFences    = dma.Bits(55, 54)
	wqeSignalled = dma.Bit(56)
	wqeOpcode    = dma.Bits(62, 57)
	wqeValid     = dma.Bit(63)

	wqeAddr       = dma.Bytes(8, 8)
	wqeLongest    = dma.Bit(0).At(16) // the length is 1<<31
	wqeLength     = dma.Bits(31, 1).At(16)
	wqeLKey       = dma.Bytes(20, 4)
	wqeRemoteAddr = dma.Bytes(24, 8)

	wqeAH      = dma.Bits(18, 0)
	wqeQKey    = dma.Bytes(24, 4)
	wqeDestQPN = dma.Bytes(28, 3)

	bindRead      = dma.Bit(48)
	bindWrite     = dma.Bit(49)
	bindByAddress = dma.Bit(51)
	bindRegion    = dma.Bytes(16, 4)
	bindLength    = dma.Bits(45, 0).At(24)
	// The page of the region at which a zero-based window starts.
	bindPageLow  = dma.Bits(63, 46).At(24)
	bindPageHigh = dma.Bytes(20, 4)
)

// shape has the fields that each kind of send WQE keeps in a place of its own.
// extra counts the fragments after the first, or the quanta of inline data.
type shape struct{ extra, inline, inlineLen dma.Field }

var (
	sendShape     = shape{dma.Bits(39, 32), dma.Bit(63).At(24), dma.Bits(62, 55).At(24)}
	rdmaShape     = shape{dma.Bits(39, 32), dma.Bit(48), dma.Bits(47, 40)}
	datagramShape = shape{dma.Bits(36, 29), dma.Bit(50), dma.Bits(49, 42)}
)

// The later quanta hold an immediate, if there is one, and then fragments.
var (
	wqeImm = dma.Bytes(0, 4)

	fragmentKey    = dma.Bits(31, 0)
	fragmentLength = dma.Bits(62, 32)
	fragmentAddr   = dma.Bytes(8, 8)
)

const (
	fragmentSize = 16
	// Inline data fills the later quanta, around the byte with the valid bit.
	validByte = 7
)

// A receive WQE is a header of the size of a fragment, and then its list.
var (
	recvCount = dma.Bits(39, 32)
	recvValid = dma.Bit(63).At(8) // not in an SRQ

	recvAddr   = dma.Bytes(0, 8)
	recvKey    = dma.Bytes(8, 4)
	recvLength = dma.Bits(62, 32).At(8)
)

// An SRQ's record says how much of its list of slot numbers is filled.
var (
	srqNext     = dma.Bits(14, 0)
	srqPolarity = dma.Bit(15)
	srqSlot     = dma.Bytes(0, srqSlotSize)
)

const srqSlotSize = 2

const cqeSize = 64

// A CQE. Its second half is never read.
var (
	cqeSend      = dma.Bit(4)
	cqeValid     = dma.Bit(5)
	cqeSolicited = dma.Bit(6)
	cqeCode      = dma.Bits(38, 7)
	cqeError     = dma.Bit(39)
	cqeIndex     = dma.Bits(54, 40)
	cqeOpcode    = dma.Bits(63, 58)
	cqeHandle    = dma.Bytes(8, 8)

	cqeHasImm = dma.Bit(0).At(16)
	cqeSrcQPN = dma.Bits(24, 1).At(16)
	cqeIPv4   = dma.Bit(25).At(16)
	cqeKey    = dma.Bits(42, 11).At(16)
	cqeHasKey = dma.Bit(43).At(16)
	cqeQPN    = dma.Bits(63, 44).At(16)

	cqeImm    = dma.Bytes(24, 4)
	cqeLength = dma.Bytes(28, 4)
)

// The shadow area of a CQ is one word.
var (
	shadowPolled    = dma.Bits(22, 0) // a running count
	shadowResizes   = dma.Bits(28, 23)
	shadowArms      = dma.Bits(30, 29)
	shadowSolicited = dma.Bit(31)
)

var layout = polarity.Layout{
	SendDoorbell: 0x404, ArmDoorbell: 0x588,
	SendValid: wqeValid, RecvValid: recvValid,
	CQEValid: cqeValid, CQEIndex: cqeIndex, CQEHandle: cqeHandle, CQESlots: cqeLayouts,
	Rewinds: true,
}
