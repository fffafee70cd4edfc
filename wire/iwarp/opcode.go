package iwarp

import "fmt"

// Opcode is an RDMAP operation.
type Opcode uint8

// The operations of RFC 5040, then those of RFC 7306. "SE" asks for a
// solicited event.
const (
	Write Opcode = iota
	ReadRequest
	ReadResponse
	Send
	SendInv
	SendSE
	SendSEInv
	Terminate
	Immediate
	ImmediateSE
	AtomicRequest
	AtomicResponse
)

// Queue is the number of an untagged DDP queue. Each counts its own messages, from 1.
type Queue uint32

// The queues that RDMAP uses.
const (
	SendQueue           Queue = iota // sends and immediate data
	RequestQueue                     // read and atomic requests
	TerminateQueue                   // the one Terminate
	AtomicResponseQueue              // atomic responses

	NumQueues = 4
)

var opcodes = [16]struct {
	name      string
	queue     Queue
	headerLen int // DDP and RDMAP together
	payload   bool
}{
	Write:          {"write", 0, TaggedLen, true},
	ReadRequest:    {"read_request", RequestQueue, UntaggedLen + ReadRequestLen, false},
	ReadResponse:   {"read_response", 0, TaggedLen, true},
	Send:           {"send", SendQueue, UntaggedLen, true},
	SendInv:        {"send_inv", SendQueue, UntaggedLen, true},
	SendSE:         {"send_se", SendQueue, UntaggedLen, true},
	SendSEInv:      {"send_se_inv", SendQueue, UntaggedLen, true},
	Terminate:      {"terminate", TerminateQueue, UntaggedLen + TerminateLen, true},
	Immediate:      {"immediate", SendQueue, UntaggedLen + immediateLen, false},
	ImmediateSE:    {"immediate_se", SendQueue, UntaggedLen + immediateLen, false},
	AtomicRequest:  {"atomic_request", RequestQueue, UntaggedLen + AtomicRequestLen, false},
	AtomicResponse: {"atomic_response", AtomicResponseQueue, UntaggedLen + AtomicResponseLen, false},
}

const opcodeMask = 0xf

// Tagged reports whether the operation names its buffer by STag and offset.
func (o Opcode) Tagged() bool { return o == Write || o == ReadResponse }

// Queue returns the queue of an untagged operation.
func (o Opcode) Queue() Queue { return opcodes[o&opcodeMask].queue }

// Solicited reports whether the receiver is asked to raise a completion event.
func (o Opcode) Solicited() bool { return o == SendSE || o == SendSEInv || o == ImmediateSE }

// Invalidates reports whether the operation carries an STag to invalidate.
func (o Opcode) Invalidates() bool { return o == SendInv || o == SendSEInv }

// HeaderLen returns the length of the DDP and RDMAP headers together.
func (o Opcode) HeaderLen() int { return opcodes[o&opcodeMask].headerLen }

// FPDULen returns the length of a whole FPDU with n bytes of payload.
func (o Opcode) FPDULen(n int) int { return fpduLen(o.HeaderLen() + n) }

func (o Opcode) String() string {
	if o > AtomicResponse {
		return fmt.Sprintf("opcode %#x", uint8(o))
	}
	return opcodes[o].name
}

// AtomicOp is the operation of an atomic request.
type AtomicOp uint8

// The atomic operations (RFC 7306, 5.2.1).
const (
	FetchAdd    AtomicOp = 0
	CompareSwap AtomicOp = 2
)

func (op AtomicOp) String() string {
	switch op {
	case FetchAdd:
		return "fetch_add"
	case CompareSwap:
		return "compare_swap"
	}
	return fmt.Sprintf("atomic op %#x", uint8(op))
}
