package uverbs

import "gsiw/verbs"

// The structures of <rdma/ib_user_verbs.h>. The request of a plain command
// that has a response starts with that response's address, which is left out
// here. What remains often equals the start of the extended request.

// opcode is the number of a write() command.
type opcode uint32

const (
	cmdGetContext        opcode = 0
	cmdQueryDevice       opcode = 1
	cmdQueryPort         opcode = 2
	cmdAllocPD           opcode = 3
	cmdDeallocPD         opcode = 4
	cmdCreateAH          opcode = 5
	cmdDestroyAH         opcode = 8
	cmdRegMR             opcode = 9
	cmdReregMR           opcode = 11
	cmdDeregMR           opcode = 13
	cmdAllocMW           opcode = 14
	cmdDeallocMW         opcode = 16
	cmdCreateCompChannel opcode = 17
	cmdCreateCQ          opcode = 18
	cmdResizeCQ          opcode = 19
	cmdDestroyCQ         opcode = 20
	cmdReqNotifyCQ       opcode = 23
	cmdCreateQP          opcode = 24
	cmdQueryQP           opcode = 25
	cmdModifyQP          opcode = 26
	cmdDestroyQP         opcode = 27
	cmdPostSend          opcode = 28
	cmdAttachMcast       opcode = 30
	cmdDetachMcast       opcode = 31
	cmdCreateSRQ         opcode = 32
	cmdModifySRQ         opcode = 33
	cmdQuerySRQ          opcode = 34
	cmdDestroySRQ        opcode = 35
	cmdOpenXRCD          opcode = 37
	cmdCloseXRCD         opcode = 38
	cmdOpenQP            opcode = 40
	cmdCreateXSRQ        opcode = 39
	cmdCreateFlow        opcode = 50
	cmdCreateWQ          opcode = 52
	cmdModifyCQ          opcode = 57

	opcodeMask opcode = 0xff
	extended   opcode = 1 << 31
)

type cmdHeader struct {
	Command           opcode
	InWords, OutWords uint16
}

type exHeader struct {
	Response                          uint64
	ProviderInWords, ProviderOutWords uint16
	Reserved                          uint32
}

// none is the request or response of a command that has none.
type none struct{}

// handleReq is the request of a command that only names an object.
type handleReq struct{ Handle handle }

// paddedHandleReq is the same where a response address aligns the request.
type paddedHandleReq struct {
	Handle handle
	_      uint32
}

type asyncEventDesc struct {
	Element uint64
	Type    uint32
	_       uint32
}

const compEventSize = 8 // a completion event is the Element alone

type getContextResp struct {
	AsyncFD        uint32
	NumCompVectors uint32
}

type queryDeviceResp struct {
	FWVer                             uint64
	NodeGUID, SysImageGUID            [8]byte
	MaxMRSize, PageSizeCap            uint64
	VendorID, VendorPartID, HWVer     uint32
	MaxQP, MaxQPWR                    uint32
	CapFlags                          uint32
	MaxSGE, MaxSGERd                  uint32
	MaxCQ, MaxCQE, MaxMR, MaxPD       uint32
	MaxQPRdAtom, _, MaxResRdAtom      uint32
	MaxQPInitRdAtom, _                uint32
	AtomicCap                         uint32
	_, _, MaxMW, _, _                 uint32
	MaxMcastGrp, MaxMcastQPAttach     uint32
	MaxTotalMcastQPAttach             uint32
	MaxAH, _, _                       uint32
	MaxSRQ, MaxSRQWR, MaxSRQSGE       uint32
	MaxPKeys                          uint16
	LocalCAAckDelay, PhysicalPortsCnt uint8
	_                                 uint32
}

type exQueryDeviceReq struct{ CompMask, Reserved uint32 }

type exQueryDeviceResp struct {
	Base queryDeviceResp
	exResp
	ODP                     odpCaps
	ClockMask, ClockKHz     uint64
	CapFlags                uint64
	_                       [6]uint64 // RSS, raw packets, tag matching
	MaxCQCount, MaxCQPeriod uint16
	_                       [5]uint32 // device memory, XRC
}

type odpCaps struct {
	General       uint64
	RC, UC, UD, _ uint32
}

// enum ib_uverbs_odp_general_cap_bits and ib_uverbs_odp_transport_cap_bits.
const (
	odpSupport  = 1 << 0
	odpImplicit = 1 << 1

	odpSend        = 1 << 0
	odpRecv        = 1 << 1
	odpWrite       = 1 << 2
	odpRead        = 1 << 3
	odpAtomic      = 1 << 4
	odpSRQRecv     = 1 << 5
	odpAtomicWrite = 1 << 7
)

type queryPortReq struct {
	Port uint8
	_    [7]uint8
}

type queryPortResp struct {
	CapFlags, MaxMsgSize        uint32
	BadPKeys, QKeyViolations    uint32
	GIDTableLen                 uint32
	PKeyTableLen                uint16
	LID, SMLID                  verbs.LID
	State                       uint8
	MaxMTU, ActiveMTU           verbs.MTU
	LMC, MaxVLNum, _            uint8
	SubnetTimeout, _            uint8
	ActiveWidth, ActiveSpeed    uint8
	PhysState, LinkLayer, Flags uint8
	_                           uint8
}

type allocPDResp struct{ Handle handle }

type regMRReq struct {
	Start, Length, IOVA uint64
	PD                  handle
	Access              verbs.Access
}

type regMRResp struct {
	Handle     handle
	LKey, RKey verbs.Key
}

type reregMRReq struct {
	MR    handle
	Flags uint32
	regMRReq
}

// enum ib_mr_rereg_flags.
const (
	reregTranslation = 1 << iota
	reregPD
	reregAccess
)

type reregMRResp struct{ LKey, RKey verbs.Key }

type allocMWReq struct {
	PD   handle
	Type uint8
	_    [3]uint8
}

type allocMWResp struct {
	Handle handle
	RKey   verbs.Key
}

type createCompChannelResp struct{ FD uint32 }

type createCQReq struct {
	UserHandle      uint64
	CQE, CompVector uint32
	CompChannel     int32
	CompMask        uint32 // reserved in the plain command
}

type exCreateCQReq struct {
	createCQReq
	Flags, Reserved uint32
}

type createCQResp struct {
	Handle handle
	CQE    uint32
}

// exResp ends every extended response.
type exResp struct{ CompMask, ResponseLength uint32 }

type exCreateCQResp struct {
	createCQResp
	exResp
}

type resizeCQReq struct {
	CQ  handle
	CQE uint32
}

type resizeCQResp struct{ CQE, _ uint32 }

type reqNotifyCQReq struct {
	CQ            handle
	SolicitedOnly uint32
}

type modifyCQReq struct {
	CQ            handle
	Mask          uint32
	Count, Period uint16
	Reserved      uint32
}

const cqModerate = 1

type destroyCQResp struct{ CompEventsReported, AsyncEventsReported uint32 }

type destroyResp struct{ EventsReported uint32 }

type createQPReq struct {
	UserHandle              uint64
	PD, SendCQ, RecvCQ, SRQ handle
	Cap                     verbs.QPCap
	SignalAll               uint8
	Type                    verbs.QPType
	IsSRQ, Reserved         uint8
}

type exCreateQPReq struct {
	createQPReq
	CompMask, Flags uint32
	_, _            uint32 // RSS table, source QPN
}

// The service types of enum ib_uverbs_qp_type that no device here has.
const (
	qpRawPacket verbs.QPType = 8
	qpDriver    verbs.QPType = 0xff
)

// knownQPFlags are the creation flags that Linux passes on to a driver.
const knownQPFlags = 1<<1 | 1<<2 | 1<<3 | 1<<4 | 1<<8 | 1<<9 | 1<<10 | 1<<11

type createQPResp struct {
	Handle handle
	QPN    verbs.QPN
	Cap    verbs.QPCap
	_      uint32
}

type exCreateQPResp struct {
	createQPResp
	exResp
}

type qpDest struct {
	DGID                              verbs.GID
	FlowLabel                         uint32
	DLID                              verbs.LID
	_                                 uint16
	SGIDIndex, HopLimit, TrafficClass uint8
	SL, _, _, IsGlobal, Port          uint8
}

type queryQPReq struct {
	QP handle
	_  verbs.QPAttrMask // a hint: all attributes are returned
}

// qpAttr is the part that a query's response shares with a modify request.
type qpAttr struct {
	QKey                         verbs.QKey
	RQPSN, SQPSN                 verbs.PSN
	DestQPN                      verbs.QPN
	Access                       verbs.Access
	PKeyIndex, _                 uint16
	State, CurState              verbs.QPState
	PathMTU                      verbs.MTU
	_                            uint8
	Drain                        uint8 // en_sqd_async_notify, or sq_draining
	MaxRdAtomic, MaxDestRdAtomic uint8
	MinRNRTimer, Port, Timeout   uint8
	RetryCount, RNRRetry         uint8
	_, _                         uint8
	SignalAll, _                 uint8 // reserved in a request
}

type queryQPResp struct {
	Dest, _ qpDest
	Cap     verbs.QPCap
	qpAttr
	_ uint32
}

type modifyQPReq struct {
	Dest, _ qpDest
	QP      handle
	Mask    verbs.QPAttrMask
	qpAttr
}

type exModifyQPReq struct {
	modifyQPReq
	_, _ uint32 // rate limit
}

const standardQPAttrs = verbs.AttrDestQPN<<1 - 1

type postSendReq struct {
	QP                         handle
	WRCount, SGECount, WQESize uint32
}

type postSendResp struct{ BadWR uint32 }

type mcastReq struct {
	GID verbs.GID
	QP  handle
	LID verbs.LID
	_   uint16
}

type createAHReq struct {
	_                                    uint64
	PD                                   handle
	_                                    uint32
	DGID                                 verbs.GID
	FlowLabel                            uint32
	SGIDIndex, HopLimit, TrafficClass, _ uint8
	DLID                                 verbs.LID
	SL, _, _, IsGlobal, Port, _          uint8
}

type createAHResp struct{ Handle handle }

type srqAttr struct{ MaxWR, MaxSGE, Limit uint32 }

type createSRQReq struct {
	UserHandle uint64
	PD         handle
	srqAttr
}

type createXSRQReq struct {
	UserHandle uint64
	Type       uint32
	PD         handle
	srqAttr
	_        uint32 // tags
	XRCD, CQ handle
}

// enum ib_uverbs_srq_type.
const srqBasic, srqXRC = 0, 1

type createSRQResp struct {
	Handle             handle
	MaxWR, MaxSGE, Num uint32
}

type modifySRQReq struct {
	SRQ                handle
	Mask, MaxWR, Limit uint32
}

// enum ib_srq_attr_mask.
const (
	srqMaxWR = 1 << iota
	srqLimit
)

type querySRQResp struct {
	srqAttr
	_ uint32
}
