package verbs

// QPType is a queue pair's service type.
type QPType uint8

// The service types.
const (
	RC QPType = 2
	UC QPType = 3
	UD QPType = 4

	XRCSend QPType = 9
	XRCRecv QPType = 10

	// A program asks for these as IBV_QPT_DRIVER.
	DCI QPType = 0xf0 // an initiator of mlx5's DC
	DCT QPType = 0xf1 // and a target
	SRD QPType = 0xf2 // of efa
)

func (t QPType) String() string {
	return name(t, []string{RC: "RC", UC: "UC", UD: "UD", XRCSend: "XRC_SEND", XRCRecv: "XRC_RECV", DCI: "DCI", DCT: "DCT", SRD: "SRD"})
}

// QPState is a queue pair's state.
type QPState uint8

// The states.
const (
	StateReset QPState = iota
	StateInit
	StateRTR
	StateRTS
	StateSQD
	StateSQE
	StateErr
)

func (s QPState) String() string {
	return name(s, []string{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"})
}

// QPCap is the size of a queue pair's queues.
type QPCap struct {
	MaxSendWR, MaxRecvWR   uint32
	MaxSendSGE, MaxRecvSGE uint32
	MaxInline              uint32
}

// AHAttr is an address vector.
type AHAttr struct {
	DGID         GID
	FlowLabel    uint32
	SGIDIndex    uint8
	HopLimit     uint8
	TrafficClass uint8
	SL           uint8
	Port         uint8
	Global       bool // RoCE requires it
	DLID         LID  // on InfiniBand
}

// QPAttr holds a queue pair's attributes. A QPAttrMask says which of them count.
type QPAttr struct {
	State, CurState QPState
	NotifyDrained   bool // raise SQDrained after entering SQD
	Draining        bool // in a query: SQD has requests outstanding

	Access    Access
	PKeyIndex uint16
	Port      uint8
	QKey      QKey

	Addr    AHAttr
	PathMTU MTU
	DestQPN QPN
	RQPSN   PSN
	SQPSN   PSN

	Timeout     uint8 // 4.096 µs << Timeout; 0 waits for ever
	RetryCount  uint8
	RNRRetry    uint8 // 7 retries for ever
	MinRNRTimer uint8

	MaxRdAtomic     uint8
	MaxDestRdAtomic uint8
}

// QPAttrMask selects fields of a QPAttr.
type QPAttrMask uint32

// The attributes of a queue pair.
const (
	AttrState QPAttrMask = 1 << iota
	AttrCurState
	AttrNotifyDrained
	AttrAccess
	AttrPKeyIndex
	AttrPort
	AttrQKey
	AttrAddr
	AttrPathMTU
	AttrTimeout
	AttrRetryCount
	AttrRNRRetry
	AttrRQPSN
	AttrMaxRdAtomic
	AttrAltPath
	AttrMinRNRTimer
	AttrSQPSN
	AttrMaxDestRdAtomic
	AttrPathMigState
	AttrCap
	AttrDestQPN
)
