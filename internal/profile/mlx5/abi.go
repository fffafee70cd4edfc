package mlx5

// The structures of <rdma/mlx5-abi.h>, which unlike the card's own are little-endian.

type contextReq struct {
	_             [2]uint32 // counts of BlueFlame registers, for UARs that are not dynamic
	Flags, _      uint32
	MaxCQEVersion uint8
	_             [7]byte
	LibraryCaps   uint64
}

const (
	contextDEVX       = 1 << 0
	libraryDynamicUAR = 1 << 1
)

type contextResp struct {
	QPTableSize, BlueFlameSize         uint32
	_, CacheLineSize                   uint32
	MaxSendWQE, MaxRecvWQE             uint16
	MaxSendBlocks, MaxRecvWR, MaxSRQWR uint32
	Ports, _                           uint16
	Mask, Length                       uint32
	CQEVersion, Commands, _, ClockInfo uint8
	ClockOffset                        uint64
	LogUARSize, UARsPerPage, _, _      uint32
}

const (
	hasClock        = 1 << 0 // in Mask
	answersCreateAH = 1 << 1 // in Commands
	clockInfoV1     = 1 << 0
	// cqeVersion names a queue in its CQEs by an index that the provider chose.
	cqeVersion = 1
)

// numberResp answers alloc_pd, create_cq and create_srq.
type numberResp struct{ Number uint32 }

type createAHResp struct {
	Length uint32
	MAC    [6]byte
	_      [2]byte
}

type createCQReq struct {
	Buffer, Record uint64
	CQESize        uint32
	Compression, _ uint8
	Flags          uint16
}

const cqNamesUAR = 1 << 1

type resizeCQReq struct {
	Buffer  uint64
	CQESize uint16
	_       [6]byte
}

type createSRQReq struct {
	Buffer, Record    uint64
	Flags, _, User, _ uint32
}

type createQPReq struct {
	Buffer, Record             uint64
	SQBlocks, RQLen, LogRQSize uint32
	Flags, User, _             uint32
	DCKey                      uint64
}

// The flags of a QP. A program tests each CQE for scattered data, so the device need never scatter.
const (
	qpScatter     = 1 << 1
	qpTarget      = 1 << 4
	qpInitiator   = 1 << 5
	qpScatterSend = 1 << 8
	qpNamesUAR    = 1 << 10

	knownQPFlags = qpScatter | qpTarget | qpInitiator | qpScatterSend | qpNamesUAR
)

// modifyQPResp tells a DC target its number, when it moves to RTR.
type modifyQPResp struct{ Length, Number uint32 }
