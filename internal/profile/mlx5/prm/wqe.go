package prm

import "gsiw/verbs"

// A send WQE is a run of units, padded to whole blocks.
const (
	UnitSize  = 16
	BlockSize = 64

	MaxSendWQE = 1024 // bytes
	MaxRecvWQE = 512
	// LogMaxQueue bounds the entries of a work queue, whose counters have 16 bits.
	LogMaxQueue   = 15
	LogMaxCQ      = 22
	LogMaxMessage = 30
)

// The control segment starts every send WQE.
var (
	Control          = layout("control segment", UnitSize)
	_                = Control.bits("opcode_modifier", 0, 31, 24)
	_                = Control.bits("wqe_index", 0, 23, 8)
	ControlOpcode    = Control.bits("opcode", 0, 7, 0)
	ControlQPN       = Control.bits("qpn", 4, 31, 8)
	ControlUnits     = Control.bits("units", 4, 5, 0)
	ControlFence     = Control.bits("fence", 8, 7, 5)
	ControlSignalled = Control.bit("signalled", 8, 3)
	ControlSolicited = Control.bit("solicited", 8, 1)
	ControlImmOrKey  = Control.word("imm_or_key", 12)
)

// SmallFence waits only for earlier binds and invalidations. Any higher value waits for reads too.
const SmallFence = 1

const opcodeUMR = 0x25

// Opcodes has the opcode of a WQE, which its CQE repeats, for each operation.
var Opcodes = map[verbs.Opcode]uint32{
	verbs.Nop: 0x00, verbs.SendInv: 0x01, verbs.Write: 0x08, verbs.WriteImm: 0x09, verbs.Send: 0x0a, verbs.SendImm: 0x0b,
	verbs.Read: 0x10, verbs.CompareSwap: 0x11, verbs.FetchAdd: 0x12, verbs.BindWindow: opcodeUMR, verbs.LocalInv: opcodeUMR,
}

// An address vector follows the control segment on UD and DC. It has a second
// part if AVExtended is set.
var (
	AV         = layout("address vector", UnitSize)
	AVQKey     = AV.word("qkey", 0)
	AVDCKey    = AV.long("dc_key", 0)
	AVExtended = AV.bit("extended", 8, 31)
	AVQPN      = AV.number("dest_qpn", 8)
	_          = AV.bits("rate", 12, 31, 28)
	AVSL       = AV.bits("sl", 12, 27, 24) // shifted left by one on Ethernet
	AVDLID     = AV.bits("dlid_or_udp_port", 12, 15, 0)

	Route             = layout("global route", 2*UnitSize)
	RouteTrafficClass = Route.bits("traffic_class", 8, 15, 8)
	RouteHopLimit     = Route.bits("hop_limit", 8, 7, 0)
	RouteGRH          = Route.bit("grh", 12, 30) // clear on Ethernet, which always has one
	RouteSGIDIndex    = Route.bits("sgid_index", 12, 27, 20)
	RouteFlowLabel    = Route.bits("flow_label", 12, 19, 0)
	RouteDGID         = Route.gid("dgid", 16)
)

// The XRC segment takes the place of the address vector.
var (
	XRC    = layout("XRC segment", UnitSize)
	XRCSRQ = XRC.number("srqn", 0)
)

// The segments of writes, reads and atomics.
var (
	Remote     = layout("remote address", UnitSize)
	RemoteAddr = Remote.long("remote_addr", 0)
	RemoteKey  = Remote.word("rkey", 8)

	Atomic          = layout("atomic operands", UnitSize)
	AtomicSwapOrAdd = Atomic.long("swap_or_add", 0)
	AtomicCompare   = Atomic.long("compare", 8)
)

// A data segment is a pointer, or if InlineFlag is set a count and then the bytes.
var (
	Pointer       = layout("data segment", UnitSize)
	PointerLength = Pointer.word("byte_count", 0)
	PointerKey    = Pointer.word("lkey", 4)
	PointerAddr   = Pointer.long("addr", 8)

	Inline       = layout("inline segment", 4)
	InlineFlag   = Inline.bit("inline", 0, 31)
	InlineLength = Inline.bits("byte_count", 0, 9, 0)
)

// EndOfList is the key of the pointer that ends a receive early.
const EndOfList = 0x100

// Link starts each entry of an SRQ.
var (
	Link     = layout("SRQ link", UnitSize)
	LinkNext = Link.bits("next_wqe_index", 0, 15, 0)
)

// A UMR changes a key. Its control part is followed by a Key, and then by Pointers.
var (
	UMR           = layout("UMR control", 3*UnitSize)
	UMRInline     = UMR.bit("inline", 0, 31)
	_             = UMR.bit("check_free", 0, 29)
	UMRCheckQPN   = UMR.bit("check_qpn", 0, 27)
	UMRUnits      = UMR.bits("klm_octowords", 4, 31, 16)
	UMRSetsRights = UMR.bits("sets_rights", 12, 21, 18)
	UMRSetsStart  = UMR.bit("sets_start_addr", 12, 6)
	UMRSetsLength = UMR.bit("sets_len", 12, 0)
)

// In place of Pointers a UMR may have a repeat block, and then entries that are like
// them but for their first word.
var (
	Repeat        = layout("repeat block", UnitSize)
	RepeatLength  = Repeat.word("byte_count", 0)
	RepeatRounds  = Repeat.word("repeat_count", 8)
	RepeatEntries = Repeat.bits("num_ent", 12, 15, 0)

	Strided       = layout("repeated entry", UnitSize)
	StridedStride = Strided.bits("stride", 0, 31, 16)
	StridedLength = Strided.bits("byte_count", 0, 15, 0)
)

// RepeatKey is what a repeat block has where a Pointer has its key.
const RepeatKey = 0x400

// Key is the context of a memory key, in a UMR and in CREATE_MKEY.
var (
	Key           = layout("key context", BlockSize)
	KeyFree       = Key.bit("free", 0, 30)
	KeyOtherModes = Key.bits("access_mode_4_2", 0, 28, 26)
	KeyRights     = Rights{
		Atomic: Key.bit("remote_atomic", 0, 14), Write: Key.bit("remote_write", 0, 13), Read: Key.bit("remote_read", 0, 12),
	}
	KeyLocalWrite   = Key.bit("local_write", 0, 11)
	KeyMode         = Key.bits("access_mode", 0, 9, 8)
	_               = Key.bits("qpn", 4, 31, 8)
	KeyTag          = Key.bits("tag", 4, 7, 0)
	KeySignatures   = Key.bit("bsf_en", 12, 30)
	KeyPD           = Key.number("pd", 12)
	KeyStart        = Key.long("start_addr", 16)
	KeyLength       = Key.long("len", 24)
	KeyLogEntrySize = Key.bits("log_entity_size", 56, 4, 0)
)

// A record is two words in the program's memory.
const (
	RecordSize = 8
	// The offsets of the words.
	RecvCounter, SendCounter = 0, 4
	Consumed, ArmWord        = 0, 4
)

// The fields of a CQ's arm word. Its doorbell is that word and then the CQ's number.
var (
	Arm          = layout("arm doorbell", 8)
	ArmSequence  = Arm.bits("sequence", 0, 29, 28)
	ArmSolicited = Arm.bit("solicited", 0, 24)
	ArmConsumed  = Arm.number("consumer_index", 0)
	ArmCQN       = Arm.number("cqn", 4)
)
