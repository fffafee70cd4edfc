package verbs

// Status is the outcome of a work request.
type Status uint8

// The completion statuses.
const (
	Success        Status = 0
	LocLenErr      Status = 1
	LocQPOpErr     Status = 2
	LocProtErr     Status = 4
	WRFlushErr     Status = 5
	MWBindErr      Status = 6
	BadRespErr     Status = 7
	LocAccessErr   Status = 8
	RemInvReqErr   Status = 9
	RemAccessErr   Status = 10
	RemOpErr       Status = 11
	RetryExcErr    Status = 12
	RNRRetryExcErr Status = 13
	RemInvRDReqErr Status = 15
	RemAbortErr    Status = 16
	FatalErr       Status = 19
	RespTimeoutErr Status = 20
	GeneralErr     Status = 21
)

var statusNames = []string{
	"SUCCESS", "LOC_LEN_ERR", "LOC_QP_OP_ERR", "LOC_EEC_OP_ERR", "LOC_PROT_ERR", "WR_FLUSH_ERR",
	"MW_BIND_ERR", "BAD_RESP_ERR", "LOC_ACCESS_ERR", "REM_INV_REQ_ERR", "REM_ACCESS_ERR", "REM_OP_ERR",
	"RETRY_EXC_ERR", "RNR_RETRY_EXC_ERR", "LOC_RDD_VIOL_ERR", "REM_INV_RD_REQ_ERR", "REM_ABORT_ERR",
	"INV_EECN_ERR", "INV_EEC_STATE_ERR", "FATAL_ERR", "RESP_TIMEOUT_ERR", "GENERAL_ERR",
}

// String returns the name that follows IBV_WC_.
func (s Status) String() string { return name(s, statusNames) }

// Cause says which check failed, more finely than a Status does. Vendors
// derive their own error codes from it.
type Cause uint8

// The causes.
const (
	CauseNone      Cause = iota // a success, a flush, or a failure that the peer reported
	CauseKey                    // no such key, or it is no longer valid
	CausePD                     // the key belongs to another PD or QP
	CauseBounds                 // outside the region or window
	CauseRights                 // the access was not granted
	CauseUnmapped               // registered memory has gone
	CauseLength                 // too long for the buffer, the MTU or the operation
	CauseMalformed              // the request or packet makes no sense
	CauseTimeout                // retries ran out with no answer
	CauseSequence               // retries ran out on sequence NAKs
	CauseReadGap                // retries ran out on missing read responses
	CauseRNR                    // the receiver had no buffer
	CauseInjected               // a fault rule asked for it
)

// Failure is why a work request or a queue pair failed.
type Failure struct {
	Cause  Cause
	Reason string // one plain sentence
	Vendor uint32 // if not 0, the raw vendor code to report
}

// Completion is the result of one work request.
type Completion struct {
	ID      uint64
	Status  Status
	Failure *Failure // nil for a success or a flush

	// Opcode is that of the request; for a receive, that of the peer's request.
	Opcode    Opcode
	Recv      bool
	Solicited bool
	Length    uint32
	QPN       QPN
	SRQ       uint32 // of a receive on XRC

	Imm         uint32 // of a received SendImm or WriteImm
	Invalidated Key    // of a received SendInv

	// On a UD queue pair the buffer starts with 40 bytes of network header,
	// which Length includes. On InfiniBand they may hold nothing, and GRH is false.
	GRH  bool
	IPv4 bool

	// These are the sender's, for a receive on UD, DC or SRD.
	SrcQPN QPN
	SGID   GID

	// These are the sender's, for a receive on InfiniBand.
	SLID LID
	SL   uint8
}
