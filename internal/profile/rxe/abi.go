package rxe

import (
	"sync/atomic"

	"gsiw/verbs"
)

// The structures of <rdma/rdma_user_rxe.h>. They are the same from rdma-core
// 44 on, in every field that a device reads.

// mmapInfo tells the provider where a ring is.
type mmapInfo struct {
	Offset  uint64
	Size, _ uint32
}

type createQPResp struct{ RQ, SQ mmapInfo }

type createSRQResp struct {
	Ring mmapInfo
	_, _ uint32
}

// modifySRQReq holds an address because that command has no response.
type modifySRQReq struct{ MmapInfoAddr uint64 }

type createAHResp struct{ Num, _ uint32 }

// ringHeader starts each ring, with each index on a cache line of its own.
type ringHeader struct {
	Log2SlotSize, IndexMask uint32
	_                       [30]uint32
	Producer                atomic.Uint32
	_                       [31]uint32
	Consumer                atomic.Uint32
	_                       [31]uint32
}

// sendWQE is followed by its SGEs or inline data.
type sendWQE struct {
	ID            uint64
	_             uint32
	Opcode, Flags uint32
	ImmOrKey      [4]byte  // big-endian immediate data, or a key to invalidate
	Args          [40]byte `trace:"-"` // one of the structures below
	_             [120]byte
	dmaInfo
}

type rdmaArgs struct {
	RemoteAddr uint64
	RKey       verbs.Key
}

type atomicArgs struct {
	RemoteAddr, CompareAdd, Swap uint64
	RKey                         verbs.Key
}

type flushArgs struct {
	RemoteAddr  uint64
	_           uint32 // the provider leaves the length in dmaInfo alone
	RKey        verbs.Key
	Type, Level uint8
}

// flushRegion is the level IBV_FLUSH_MR.
const flushRegion = 1

type udArgs struct {
	QPN  verbs.QPN
	QKey verbs.QKey
	_    uint32
	AH   uint32
}

type bindArgs struct {
	Addr, Length           uint64
	Region, Window, NewKey verbs.Key
	Access                 verbs.Access
}

// recvWQE is followed by its SGEs.
type recvWQE struct {
	ID, _ uint64
	dmaInfo
}

type dmaInfo struct {
	Length, _, _ uint32
	NumSGE, _, _ uint32
}

// An SGE has the layout of verbs.SGE.
const sgeSize = 16

// cqe is struct ib_uverbs_wc, which the provider copies to its caller as it is.
type cqe struct {
	ID                                uint64
	Status, Opcode, VendorErr, Length uint32
	ImmOrKey                          [4]byte
	QPN, SrcQPN                       verbs.QPN
	Flags                             uint32
	_                                 [4]byte // P_Key index and source LID
	SL                                uint8
	_                                 [3]byte
}

// RoCE has no service level, so mlx5 and hns report in its place which header a
// datagram came with, as A17.4.5.1 asks. Linux's rxe leaves 0, which means RoCE v1,
// and a program that believes that misreads the addresses of every IPv4 datagram.
const (
	slIPv6 = 1
	slIPv4 = 2
)

// enum ibv_wc_opcode.
var wcOpcodes = [...]uint32{
	verbs.Send: 0, verbs.SendImm: 0, verbs.SendInv: 0, verbs.Write: 1, verbs.WriteImm: 1, verbs.Read: 2,
	verbs.CompareSwap: 3, verbs.FetchAdd: 4, verbs.BindWindow: 5, verbs.LocalInv: 6, verbs.Flush: 8, verbs.AtomicWrite: 9,
}

const (
	wcRecv         = 1 << 7
	wcRecvWriteImm = wcRecv + 1
)

// enum ibv_wc_flags.
const (
	wcGRH     = 1 << 0
	wcWithImm = 1 << 1
	wcWithInv = 1 << 3
)
