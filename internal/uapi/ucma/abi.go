package ucma

// The structures of <rdma/rdma_user_cm.h>, with their padding spelt out.

type header struct {
	Cmd     uint32
	In, Out uint16
}

type (
	sockaddrIn6     [28]byte
	sockaddrStorage [128]byte
	privateData     [256]byte
	handle          uint32
)

type createIDCmd struct {
	UID, Response uint64
	Space         uint16
	QPType        uint8
	_             [5]byte
}

// handleCmd serves the commands that name one object and expect an answer.
type handleCmd struct {
	Response uint64
	ID       handle
	Arg      uint32
}

// shortCmd serves the commands that name one id and expect no answer.
type shortCmd struct {
	ID  handle
	Arg uint32
}

type bindIPCmd struct {
	Response uint64
	Addr     sockaddrIn6
	ID       handle
}

type bindCmd struct {
	ID             handle
	Size, Reserved uint16
	Addr           sockaddrStorage
}

type resolveIPCmd struct {
	Src, Dst  sockaddrIn6
	ID        handle
	TimeoutMS uint32
}

type resolveAddrCmd struct {
	ID               handle
	TimeoutMS        uint32
	SrcSize, DstSize uint16
	Reserved         uint32
	Src, Dst         sockaddrStorage
}

type connParam struct {
	QPN, QKey          uint32
	Private            privateData
	PrivateLen         uint8
	SRQ                bool
	ResponderResources uint8
	InitiatorDepth     uint8
	FlowControl        bool
	RetryCount         uint8
	RNRRetry           uint8
	Valid              bool
}

type udParam struct {
	QPN, QKey  uint32
	Addr       ahAttr
	Private    privateData
	PrivateLen uint8
	_          [7]byte
}

type ece struct{ Vendor, Options uint32 }

// eceSize is how much shorter older libraries make the structures that end in an ece.
const eceSize = 8

type connectCmd struct {
	Param connParam
	ID    handle
	_     uint32
	ECE   ece
}

type acceptCmd struct {
	UID uint64
	connectCmd
}

type rejectCmd struct {
	ID                 handle
	PrivateLen, Reason uint8
	_                  [2]byte
	Private            privateData
}

type joinIPCmd struct {
	Response, UID uint64
	Addr          sockaddrIn6
	ID            handle
}

type joinCmd struct {
	Response, UID uint64
	ID            handle
	Size, Flags   uint16
	Addr          sockaddrStorage
}

const joinSendOnly = 1

type setOptionCmd struct {
	Value             uint64
	ID                handle
	Level, Name, Size uint32
}

// The options of level RDMA_OPTION_ID.
const (
	optionTOS = iota
	optionReuseAddr
	optionAFOnly
	optionAckTimeout
)

// The options of QUERY.
const (
	queryAddr = iota
	queryPath
	queryGID
)

type eventHeader struct {
	UID    uint64
	ID     handle
	Event  uint32
	Status int32
}

// connEvent and udEvent are two arms of the union in rdma_ucm_event_resp.
type connEvent struct {
	eventHeader
	Param connParam
	_     [32 + 4]byte
	ECE   ece
}

type udEvent struct {
	eventHeader
	Param udParam
	_     [4]byte
	ECE   ece
}

// writeEventCmd is the part of rdma_ucm_write_cm_event that is used.
type writeEventCmd struct {
	ID     handle
	_      uint32
	Event  uint32
	Status int32
	Arg    uint64
}

// writtenEvent is how a writeEventCmd comes back.
type writtenEvent struct {
	eventHeader
	Arg uint64
	_   [308]byte
}

// The sizes of answers before they last grew, which is the least room that a caller must give.
const (
	minEventSize = 324
	minRouteSize = 200
	minAddrSize  = 272
)

type ahAttr struct {
	DGID                              [16]byte
	FlowLabel                         uint32
	SGIDIndex, HopLimit, TrafficClass uint8
	_                                 uint8
	DLID                              uint16
	SL, SrcPathBits, StaticRate       uint8
	Global                            bool
	Port                              uint8
	_                                 uint8
}

type qpAttr struct {
	Mask, State, CurState, PathMTU, PathMigState uint32
	QKey, RQPSN, SQPSN, DestQPN, Access          uint32
	Addr, AltAddr                                ahAttr
	Cap                                          [5]uint32
	PKeyIndex, AltPKeyIndex                      uint16
	NotifyDrained, Draining                      uint8
	MaxRdAtomic, MaxDestRdAtomic, MinRNRTimer    uint8
	Port, Timeout, RetryCount, RNRRetry          uint8
	AltPort, AltTimeout                          uint8
	_                                            [5]byte
}

// userPath is ib_user_path_rec. Its byte arrays are big-endian.
type userPath struct {
	DGID, SGID                            [16]byte
	DLID, SLID                            [2]byte
	RawTraffic                            uint32
	FlowLabel                             [4]byte
	Reversible, MTU                       uint32
	PKey                                  uint16
	HopLimit, TrafficClass, NumPaths, SL  uint8
	MTUSelector, RateSelector, Rate       uint8
	LifetimeSelector, Lifetime, Preferred uint8
}

type routeResp struct {
	GUID        [8]byte
	Paths       [2]userPath
	Src, Dst    sockaddrIn6
	NumPaths    uint32
	Port        uint8
	_           [3]byte
	DeviceIndex uint32
	_           uint32
}

type addrResp struct {
	GUID             [8]byte
	Port             uint8
	_                uint8
	PKey             uint16
	SrcSize, DstSize uint16
	Src, Dst         sockaddrStorage
	DeviceIndex      uint32
	_                uint32
}

type pathResp struct {
	NumPaths uint32
	_        uint32
	Flags    uint32
	_        uint32
	Record   pathRecord
}

// pathRecord is the subnet administrator's PathRecord. Its byte arrays are big-endian.
type pathRecord struct {
	ServiceID           [8]byte
	DGID, SGID          [16]byte
	DLID, SLID          [2]byte
	FlowLabelHopLimit   [4]byte
	TrafficClass        uint8
	ReversibleNumPaths  uint8
	PKey                uint16
	QoSClassSL          [2]byte
	MTU, Rate, Lifetime uint8 // each below a selector of two bits
	_                   [7]byte
}

const (
	emptyPathRespSize = 8
	pathPrimaryBoth   = 1<<0 | 1<<1 | 1<<3 | 1<<5 // GMP, PRIMARY, BIDIRECTIONAL
	pathReversible    = 1 << 7
	selectorExactly   = 2
	defaultPKey       = 0xffff
)
