package prm

// Caps are the general capabilities. Whatever is left out is 0, and so absent.
var (
	Caps               = layout("capabilities", 256)
	CapLogMaxSRQSize   = Caps.bits("log_max_srq_sz", 16, 31, 24)
	CapLogMaxQPSize    = Caps.bits("log_max_qp_sz", 16, 23, 16)
	CapLogMaxQP        = Caps.bits("log_max_qp", 16, 4, 0)
	CapLogMaxSRQ       = Caps.bits("log_max_srq", 20, 20, 16)
	CapLogMaxCQSize    = Caps.bits("log_max_cq_sz", 24, 23, 16)
	CapLogMaxCQ        = Caps.bits("log_max_cq", 24, 4, 0)
	CapLogMaxKey       = Caps.bits("log_max_mkey", 28, 21, 16)
	CapFixedBufferSize = Caps.bit("fixed_buffer_size", 32, 23)
	CapLogReadsDC      = Caps.bits("log_max_ra_req_dc", 36, 21, 16)
	CapLogAnswersDC    = Caps.bits("log_max_ra_res_dc", 36, 5, 0)
	CapLogReads        = Caps.bits("log_max_ra_req_qp", 40, 21, 16)
	CapLogAnswers      = Caps.bits("log_max_ra_res_qp", 40, 5, 0)
	CapEthernet        = Caps.bits("port_type", 52, 9, 8)
	CapPorts           = Caps.bits("num_ports", 52, 7, 0)
	CapLogMaxMessage   = Caps.bits("log_max_msg", 56, 28, 24)
	CapCQEVersion      = Caps.bits("cqe_version", 60, 3, 0)
	CapCompactAV       = Caps.bit("compact_address_vector", 64, 31)
	CapDC              = Caps.bit("dct", 64, 5)
	CapRoCE            = Caps.bit("roce", 64, 2)
	CapAtomic          = Caps.bit("atomic", 64, 1)
	CapIgnoreOverrun   = Caps.bit("cq_oi", 68, 31)
	CapRC              = Caps.bit("rc", 68, 0)
	CapMaxSendWQE      = Caps.bits("max_wqe_sz_sq", 80, 15, 0)
	CapMaxRecvWQE      = Caps.bits("max_wqe_sz_rq", 84, 15, 0)
	CapMaxDCWQE        = Caps.bits("max_wqe_sz_sq_dc", 88, 15, 0)
	CapLogMaxPD        = Caps.bits("log_max_pd", 100, 20, 16)
	CapLogMaxRMP       = Caps.bits("log_max_rmp", 112, 28, 24)
	CapClockKHz        = Caps.word("device_frequency_khz", 156)

	AtomicCaps          = layout("atomic capabilities", 28)
	CapAtomicHostOrder  = AtomicCaps.bits("endianness_mode", 8, 31, 30)
	CapAtomicOperations = AtomicCaps.bits("atomic_operations", 16, 15, 0) // a bit for compare and swap, and one for fetch and add
	CapAtomicSizes      = AtomicCaps.bits("atomic_size_qp", 20, 15, 0)
	CapAtomicSizesDC    = AtomicCaps.bits("atomic_size_dc", 24, 15, 0)
)

// VPort describes an InfiniBand port.
var (
	VPortRequest = layout("port selector", 4)
	VPortOther   = VPortRequest.bit("other_vport", 0, 31)
	VPortNum     = VPortRequest.bits("port_num", 0, 19, 16) // 0 on a card with one

	VPort               = layout("vport context", 108)
	VPortPhysicalState  = VPort.bits("port_physical_state", 32, 15, 12)
	VPortState          = VPort.bits("port_state", 32, 7, 4)
	VPortOwnState       = VPort.bits("vport_state", 32, 3, 0)
	VPortSystemGUID     = VPort.long("system_image_guid", 40)
	VPortGUID           = VPort.long("port_guid", 48)
	VPortNodeGUID       = VPort.long("node_guid", 56)
	VPortLID            = VPort.bits("lid", 96, 31, 16)
	VPortSubnetTimeout  = VPort.bits("subnet_timeout", 96, 4, 0)
	VPortManagerLID     = VPort.bits("sm_lid", 100, 31, 16)
	VPortQKeyViolations = VPort.bits("qkey_violation_counter", 104, 31, 16)
	VPortPKeyViolations = VPort.bits("pkey_violation_counter", 104, 15, 0)
)

// The values of VPortState, and those of VPortPhysicalState.
const (
	PortDown, PortActive    = 1, 4
	PortPolling, PortLinkUp = 2, 5
)

// Buffer says where a ring is: in which UMEM, and at what offset.
var (
	Buffer       = layout("ring buffer", 12)
	BufferOffset = Buffer.long("umem_offset", 0)
	BufferUMEM   = Buffer.word("umem_id", 8)
)

// CQContext describes a completion queue.
var (
	CQContext       = layout("CQ context", 64)
	CQLogEntrySize  = CQContext.bits("cqe_sz", 0, 23, 21) // in units of a CQE
	CQCollapsed     = CQContext.bit("cc", 0, 20)
	CQIgnoreOverrun = CQContext.bit("oi", 0, 17)
	CQCompressed    = CQContext.bit("cqe_comp_en", 0, 14)
	CQRecordUMEM    = CQContext.word("dbr_umem_id", 4)
	CQLogSize       = CQContext.bits("log_cq_size", 12, 28, 24)
	CQUAR           = CQContext.number("uar_page", 12)
	_               = CQContext.bits("c_eqn", 20, 7, 0)
	CQRecordOffset  = CQContext.long("dbr_addr", 56)
)

// WQ describes the ring of an RMP, which is the firmware's name for an SRQ.
var (
	WQ             = layout("work queue", 48)
	WQType         = WQ.bits("wq_type", 0, 31, 28) // 0 is a linked list, and 1 cyclic
	WQSignatures   = WQ.bit("wq_signature", 0, 27)
	WQLimit        = WQ.bits("lwm", 4, 15, 0)
	WQPD           = WQ.number("pd", 8)
	WQRecordOffset = WQ.long("dbr_addr", 16)
	WQLogStride    = WQ.bits("log_wq_stride", 32, 19, 16)
	WQLogSize      = WQ.bits("log_wq_sz", 32, 4, 0)
	WQRecordUMEM   = WQ.word("dbr_umem_id", 40)
	WQUMEM         = WQ.word("wq_umem_id", 44)
)

// QP describes a queue pair. Each command uses some of its fields.
var (
	QP             = layout("QP context", 232)
	QPState        = QP.bits("state", 0, 31, 28)
	QPService      = QP.bits("st", 0, 23, 16)
	QPSignatures   = QP.bit("wq_signature", 4, 31)
	QPPD           = QP.number("pd", 4)
	QPMTU          = QP.bits("mtu", 8, 31, 29)
	QPLogRQSize    = QP.bits("log_rq_size", 8, 22, 19)
	QPLogRQStride  = QP.bits("log_rq_stride", 8, 18, 16) // in units
	QPNoSQ         = QP.bit("no_sq", 8, 15)
	QPLogSQSize    = QP.bits("log_sq_size", 8, 14, 11)
	QPUAR          = QP.number("uar_page", 12)
	QPNoRecord     = QP.bits("send_dbr_mode", 16, 31, 30)
	QPUser         = QP.number("user_index", 16)
	QPPeer         = QP.number("remote_qpn", 20)
	QPLogReads     = QP.bits("log_sra_max", 112, 23, 21)
	QPRetries      = QP.bits("retry_count", 112, 18, 16)
	QPRNRRetries   = QP.bits("rnr_retry", 112, 15, 13)
	QPSendPSN      = QP.number("next_send_psn", 120)
	QPLogStreams   = QP.bits("log_num_dci_stream_channels", 124, 27, 24)
	QPSendCQ       = QP.number("cqn_snd", 124)
	QPLogAnswers   = QP.bits("log_rra_max", 144, 23, 21)
	QPRights       = Rights{Read: QP.bit("rre", 144, 15), Write: QP.bit("rwe", 144, 14), Atomic: QP.bit("rae", 144, 13)}
	QPRNRTimer     = QP.bits("min_rnr_nak", 148, 28, 24)
	QPRecvPSN      = QP.number("next_rcv_psn", 148)
	QPRecvCQ       = QP.number("cqn_rcv", 156)
	QPRecordOffset = QP.long("dbr_addr", 160)
	QPQKey         = QP.word("q_key", 168)
	QPRQType       = QP.bits("rq_type", 172, 26, 24)
	QPSRQ          = QP.number("srqn_rmpn_xrqn", 172)
	QPRecordUMEM   = QP.word("dbr_umem_id", 228)
)

// The values of QPRQType.
const (
	RQOwn    = 0
	RQShared = 1
	RQNone   = 3
)

// Path is the address vector within a QP.
var (
	Path             = layout("address path", 44)
	PathPKeyIndex    = Path.bits("pkey_index", 0, 15, 0)
	PathGRH          = Path.bit("grh", 4, 23)
	PathDLID         = Path.bits("rlid", 4, 15, 0)
	PathTimeout      = Path.bits("ack_timeout", 8, 31, 27)
	PathSGIDIndex    = Path.bits("src_addr_index", 8, 23, 16)
	PathHopLimit     = Path.bits("hop_limit", 8, 7, 0)
	PathTrafficClass = Path.bits("tclass", 12, 27, 20)
	PathFlowLabel    = Path.bits("flow_label", 12, 19, 0)
	PathDGID         = Path.gid("rgid_rip", 16)
	PathDSCP         = Path.bits("dscp", 32, 21, 16)
	_                = Path.bits("udp_sport", 32, 15, 0)
	PathPriority     = Path.bits("eth_prio", 36, 30, 28)
	PathSL           = Path.bits("sl", 36, 27, 24)
	PathPort         = Path.bits("vhca_port_num", 36, 23, 16)
)

// Optional selects the fields that a transition may change, besides those that it must.
var (
	Optional         = layout("optional parameters", 4)
	OptionalOthers   = Optional.bits("others", 0, 31, 7)
	OptionalRNRTimer = Optional.bit("rnr_timeout", 0, 6)
	OptionalPKey     = Optional.bit("pkey_index", 0, 4)
	OptionalRights   = Rights{Write: Optional.bit("rwe", 0, 3), Atomic: Optional.bit("rae", 0, 2), Read: Optional.bit("rre", 0, 1)}
	OptionalAltPath  = Optional.bit("alt_addr_path", 0, 0)
)

// DCT describes a DC target.
var (
	DCT          = layout("DCT context", 64)
	DCTUser      = DCT.number("user_index", 4)
	DCTCQ        = DCT.number("cqn", 8)
	DCTRights    = Rights{Read: DCT.bit("rre", 12, 19), Write: DCT.bit("rwe", 12, 18), Atomic: DCT.bit("rae", 12, 17)}
	DCTRNRTimer  = DCT.bits("min_rnr_nak", 16, 12, 8)
	DCTSRQ       = DCT.number("srqn_xrqn", 20)
	DCTPD        = DCT.number("pd", 24)
	DCTKey       = DCT.long("dc_access_key", 32)
	DCTMTU       = DCT.bits("mtu", 40, 26, 24)
	DCTPort      = DCT.bits("port", 40, 23, 16)
	DCTPKeyIndex = DCT.bits("pkey_index", 40, 15, 0)
	_            = DCT.bits("my_addr_index", 44, 23, 16)
)

// KeyList counts the entries of an indirect key.
var (
	KeyList      = layout("key list", 4)
	KeyListCount = KeyList.word("translations_octword_actual_size", 0)
)

// The values of KeyMode for a key that is made of other keys.
const (
	ModeList      = 2 // KLM: each entry has its own length
	ModeFixedList = 3 // KSM: all have that of KeyLogEntrySize
)
