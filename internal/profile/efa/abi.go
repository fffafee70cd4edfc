package efa

import (
	"gsiw/internal/profile"
	"gsiw/internal/profile/dma"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

// The structures of <rdma/efa-abi.h>. Each starts with a mask.
type (
	contextResp struct {
		_, Commands       uint32
		SubCQs, MaxInline uint16
		MaxSQBytes        uint32
	}
	deviceResp struct {
		_, MaxSendWR, MaxRecvWR uint32
		MaxSendSGE, MaxRecvSGE  uint16
		MaxRDMA, Caps           uint32
	}
	numberResp struct { // of a PD or an address handle
		_      uint32
		Number uint16
	}
	createCQReq struct {
		_, EntrySize uint32
		SubCQs       uint16
	}
	createCQResp struct {
		Mask, _         uint32
		Ring, RingBytes uint64
		Number, _       uint16
		Doorbell        uint32
		DoorbellPage    uint64
	}
	createQPReq struct {
		_, RQBytes, SQBytes, DriverType uint32
		Flags                           uint16
	}
	createQPResp struct {
		_, RQDoorbell, SQDoorbell, _       uint32
		RQ, RQBytes                        uint64
		RQDoorbellPage, SQDoorbellPage, SQ uint64
	}
)

const (
	commandQueryDevice, commandCreateAH = 1, 2

	capRead, capRNRRetry, capCQEvents, capSourceGID, capWrite = 1, 2, 4, 8, 0x20

	cqHasDoorbell = 1
	driverTypeSRD = 0

	queryMRHandle, queryMRValidity profile.AttrID = 0x1000, 0x1001
)

// The formats of efa_io_defs.h.
const (
	wqeSize, wideWQESize = 64, 128
	wqeDataOffset        = 32
	segmentSize          = 16 // also of a receive descriptor
	cqeSize, wideCQESize = 16, 32

	opSend, opRead, opWrite = 0, 1, 2
	queueSend, queueRecv    = 1, 2

	unknownHandle = 0xffff
)

var (
	wqeID     = dma.Bytes(0, 2)
	wqeOpcode = dma.Bits(3, 0).At(2)
	wqeHasImm = dma.Bit(4).At(2)
	wqeInline = dma.Bit(5).At(2)
	wqeQPN    = dma.Bytes(4, 2)
	wqeLength = dma.Bytes(6, 2) // inline bytes, or else segments
	wqeImm    = dma.Bytes(8, 4)
	wqeHandle = dma.Bytes(12, 2)
	wqeQKey   = dma.Bytes(16, 4)

	segmentLength = dma.Bytes(0, 4)
	segmentKey    = dma.Bytes(4, 4)
	segmentLKey   = dma.Bytes(4, 3)
	segmentAddr   = dma.Bytes(8, 8)

	recvAddr   = dma.Bytes(0, 8)
	recvID     = dma.Bytes(8, 2)
	recvLength = dma.Bytes(10, 2)
	recvLKey   = dma.Bytes(12, 3)
	recvLast   = dma.Bit(31).At(12)

	cqeID         = dma.Bytes(0, 2)
	cqeStatus     = dma.Bytes(2, 1)
	cqePhase      = dma.Bit(0).At(3)
	cqeQueue      = dma.Bits(2, 1).At(3)
	cqeHasImm     = dma.Bit(3).At(3)
	cqeOpcode     = dma.Bits(6, 4).At(3)
	cqeQPN        = dma.Bytes(4, 2)
	cqeLength     = dma.Bytes(6, 2)
	cqeHandle     = dma.Bytes(8, 2)
	cqeSourceQPN  = dma.Bytes(10, 2)
	cqeImm        = dma.Bytes(12, 4)
	cqeLengthHigh = dma.Bytes(16, 2) // of a write; a send has the source GID there

	// A work queue's doorbell has only the count.
	doorbellCount    = dma.Bits(15, 0)
	doorbellSequence = dma.Bits(30, 29) // the events that the program has read
	doorbellArm      = dma.Bit(31)
)

var statusCodes = map[verbs.Status]uint64{
	verbs.Success: 0, verbs.WRFlushErr: 1, verbs.LocQPOpErr: 2, verbs.LocProtErr: 5, verbs.LocLenErr: 6,
	verbs.RemAccessErr: 7, verbs.RemAbortErr: 8, verbs.RemInvRDReqErr: 9, verbs.RNRRetryExcErr: 10,
	verbs.RemInvReqErr: 11, verbs.BadRespErr: 12, verbs.RespTimeoutErr: 13,
	verbs.RemOpErr:   14, // which older providers do not know
	verbs.GeneralErr: 0xff,
}

var (
	sendLayout = trace.NewLayout("efa send WQE",
		wqeID.Named("req_id"), wqeOpcode.Named("op_type"), wqeHasImm.Named("has_imm"), wqeInline.Named("inline_msg"),
		wqeQPN.Named("dest_qp_num"), wqeLength.Named("length"), wqeImm.Named("immediate_data"), wqeHandle.Named("ah"), wqeQKey.Named("qkey"))
	segmentLayout = trace.NewLayout("efa buffer", segmentLength.Named("length"), segmentKey.Named("key"), segmentAddr.Named("addr"))
	recvLayout    = trace.NewLayout("efa receive descriptor",
		recvAddr.Named("addr"), recvID.Named("req_id"), recvLength.Named("length"), recvLKey.Named("lkey"), recvLast.Named("last"))
	cqeLayout = trace.NewLayout("efa CQE",
		cqeID.Named("req_id"), cqeStatus.Named("status"), cqePhase.Named("phase"), cqeQueue.Named("q_type"), cqeHasImm.Named("has_imm"),
		cqeOpcode.Named("op_type"), cqeQPN.Named("qp_num"), cqeLength.Named("length"), cqeHandle.Named("ah"),
		cqeSourceQPN.Named("src_qp_num"), cqeImm.Named("imm"))
)
