package siw

import "gsiw/verbs"

// The structures of <rdma/siw-abi.h>.

const (
	maxSGE    = 6
	sgeSize   = 16
	maxInline = (maxSGE - 1) * sgeSize // the first SGE holds the length
)

type contextResp struct{ DeviceID, _ uint32 }

type regMRResp struct {
	STag verbs.Key
	_    uint32
}

type createCQResp struct {
	ID, Len uint32
	Offset  uint64
}

type createQPResp struct {
	QPN                verbs.QPN
	SQLen, RQLen, _    uint32
	SQOffset, RQOffset uint64
}

type createSRQResp struct {
	Len, _ uint32
	Offset uint64
}

// Every entry has its flags at the same offset, with the valid flag lowest.
const flagsOffset = 8

// enum siw_wqe_flags.
const (
	flagValid = 1 << iota
	flagInline
	flagSignalled
	flagSolicited
	flagReadFence
)

// enum siw_opcode.
const (
	opWrite   = 0
	opRead    = 1
	opSend    = 3
	opSendInv = 5
	opReceive = 8
)

type sqe struct {
	ID             uint64
	Flags          uint16
	NumSGE, Opcode uint8
	RKey           verbs.Key
	RemoteAddr     uint64
	SGEs           [maxSGE * sgeSize]byte `trace:"-"`
}

type rqe struct {
	ID        uint64
	Flags     uint16
	NumSGE, _ uint8
	_         uint32
	SGEs      [maxSGE * sgeSize]byte `trace:"-"`
}

type cqe struct {
	ID            uint64
	Flags, Opcode uint8
	Status        uint16
	Length        uint32
	_             uint64 // immediate data, which the provider does not read
	QPN           uint64
}

// statuses is enum siw_wc_status. The provider indexes its table unchecked.
var statuses = []verbs.Status{
	verbs.Success, verbs.LocLenErr, verbs.LocProtErr, verbs.LocQPOpErr, verbs.WRFlushErr,
	verbs.BadRespErr, verbs.LocAccessErr, verbs.RemAccessErr, verbs.RemInvReqErr, verbs.GeneralErr,
}

// The arming word follows a CQ's last entry.
const (
	cqControlSize = 8

	notifySolicited = 1 << 0
	notifyNext      = 1 << 1
)
