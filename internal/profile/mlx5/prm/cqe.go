package prm

import "gsiw/verbs"

// A CQE of 128 bytes has these in its second half.
var (
	CQE         = layout("CQE", 64)
	CQESLID     = CQE.bits("slid", 20, 15, 0)
	CQEGRH      = CQE.bit("grh", 24, 28)
	CQESL       = CQE.bits("sl_or_packet_type", 24, 27, 24)
	CQESource   = CQE.number("source_qpn", 24)
	CQEUser     = CQE.number("user_index", 32)
	CQEImmOrKey = CQE.word("imm_or_key", 36)
	CQELength   = CQE.word("byte_count", 44)
	CQETime     = CQE.long("timestamp", 48)

	// ErrorCQE has syndromes in place of the time.
	ErrorCQE          = layout("error CQE", 64)
	_                 = ErrorCQE.number("user_index", 32)
	CQEVendorSyndrome = ErrorCQE.bits("vendor_syndrome", 52, 15, 8)
	CQESyndrome       = ErrorCQE.bits("syndrome", 52, 7, 0)

	// CQEEnd is the end of both.
	CQEEnd       = layout("CQE control", 64)
	CQEOpcode    = CQEEnd.bits("wqe_opcode", 56, 31, 24)
	CQEQPN       = CQEEnd.number("qpn", 56)
	CQECounter   = CQEEnd.bits("wqe_counter", 60, 31, 16)
	CQEKind      = CQEEnd.bits("kind", 60, 7, 4)
	CQESolicited = CQEEnd.bit("solicited", 60, 1)
	CQEOwner     = CQEEnd.bit("owner", 60, 0) // 0 on the first lap
)

// The kinds of CQE.
const (
	KindSent      = 0
	KindResize    = 5
	KindSendError = 13
	KindRecvError = 14
)

// RecvKinds has the kind of a receive's CQE for each operation of the peer.
var RecvKinds = [1 << 8]uint8{verbs.WriteImm: 1, verbs.Send: 2, verbs.SendImm: 3, verbs.SendInv: 4}

// The packet types of RoCEv2.
const (
	PacketIPv6 = 9
	PacketIPv4 = 10
)

// Syndrome is how a CQE tells of an error. The vendor's byte becomes vendor_err.
type Syndrome struct{ Code, Vendor uint8 }

// Syndromes is the provider's status table, backwards. The vendor's bytes are
// not documented: these are the ones that users of the cards report.
var Syndromes = map[verbs.Status]Syndrome{
	verbs.LocLenErr:      {Code: 0x01},
	verbs.LocQPOpErr:     {Code: 0x02},
	verbs.LocProtErr:     {0x04, 0x51},
	verbs.WRFlushErr:     {0x05, 0xf9},
	verbs.MWBindErr:      {Code: 0x06},
	verbs.BadRespErr:     {Code: 0x10},
	verbs.LocAccessErr:   {Code: 0x11},
	verbs.RemInvReqErr:   {0x12, 0x8a},
	verbs.RemAccessErr:   {0x13, 0x88},
	verbs.RemOpErr:       {0x14, 0x89},
	verbs.RetryExcErr:    {0x15, 0x81},
	verbs.RNRRetryExcErr: {0x16, 0x87},
	verbs.RemAbortErr:    {Code: 0x22},
	verbs.GeneralErr:     {Code: 0xff}, // as is any that the provider does not know
}
