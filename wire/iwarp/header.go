package iwarp

import (
	"encoding/binary"

	"gsiw/verbs"
)

// The lengths of the DDP headers, and of the RDMAP headers that may follow.
const (
	ControlLen        = 2
	TaggedLen         = 14
	UntaggedLen       = 18
	ReadRequestLen    = 28
	TerminateLen      = 4
	AtomicRequestLen  = 52
	AtomicResponseLen = 12

	immediateLen = 8
)

var be = binary.BigEndian

// Control is a view of the DDP and RDMAP control bytes, which start both DDP headers.
type Control [ControlLen]byte

const (
	ddpTagged    = 0x80
	ddpLast      = 0x40
	ddpVersion   = 1
	rdmapVersion = 1
)

// Tagged reports whether the header is a TaggedHeader.
func (h *Control) Tagged() bool { return h[0]&ddpTagged != 0 }

// Last reports whether the segment ends its message.
func (h *Control) Last() bool { return h[0]&ddpLast != 0 }

// DDPVersion returns the version of DDP.
func (h *Control) DDPVersion() uint8 { return h[0] & 3 }

// RDMAPVersion returns the version of RDMAP.
func (h *Control) RDMAPVersion() uint8 { return h[1] >> 6 }

// Opcode returns the RDMAP operation.
func (h *Control) Opcode() Opcode { return Opcode(h[1] & opcodeMask) }

func (h *Control) ddpLen() int {
	if h.Tagged() {
		return TaggedLen
	}
	return UntaggedLen
}

// TaggedHeader is a view of a tagged DDP header (RFC 5041, 4.2).
type TaggedHeader [TaggedLen]byte

// STag returns the key of the region that receives the payload.
func (h *TaggedHeader) STag() verbs.Key { return verbs.Key(be.Uint32(h[2:])) }

// TO returns the tagged offset: the address of the payload in the region.
func (h *TaggedHeader) TO() uint64 { return be.Uint64(h[6:]) }

// UntaggedHeader is a view of an untagged DDP header (RFC 5041, 4.3).
type UntaggedHeader [UntaggedLen]byte

// Invalidate returns the STag of a send with invalidate.
func (h *UntaggedHeader) Invalidate() verbs.Key { return verbs.Key(be.Uint32(h[2:])) }

// Queue returns the queue number.
func (h *UntaggedHeader) Queue() Queue { return Queue(be.Uint32(h[6:])) }

// MSN returns the number of the message on its queue.
func (h *UntaggedHeader) MSN() uint32 { return be.Uint32(h[10:]) }

// MO returns the offset of the payload in its message.
func (h *UntaggedHeader) MO() uint32 { return be.Uint32(h[14:]) }

// ReadRequestHeader is a view of an RDMA read request (RFC 5040, 4.4).
type ReadRequestHeader [ReadRequestLen]byte

// SinkSTag returns the key of the requester's region.
func (h *ReadRequestHeader) SinkSTag() verbs.Key { return verbs.Key(be.Uint32(h[0:])) }

// SinkTO returns the address in the requester's region.
func (h *ReadRequestHeader) SinkTO() uint64 { return be.Uint64(h[4:]) }

// Size returns the number of bytes to read.
func (h *ReadRequestHeader) Size() uint32 { return be.Uint32(h[12:]) }

// SourceSTag returns the key of the responder's region.
func (h *ReadRequestHeader) SourceSTag() verbs.Key { return verbs.Key(be.Uint32(h[16:])) }

// SourceTO returns the address in the responder's region.
func (h *ReadRequestHeader) SourceTO() uint64 { return be.Uint64(h[20:]) }

// AtomicRequestHeader is a view of an atomic request (RFC 7306, 5.2.1).
type AtomicRequestHeader [AtomicRequestLen]byte

// Op returns the atomic operation.
func (h *AtomicRequestHeader) Op() AtomicOp { return AtomicOp(h[3] & 0xf) }

// RequestID returns the number that the response repeats.
func (h *AtomicRequestHeader) RequestID() uint32 { return be.Uint32(h[4:]) }

// STag returns the key of the responder's region.
func (h *AtomicRequestHeader) STag() verbs.Key { return verbs.Key(be.Uint32(h[8:])) }

// TO returns the address of the word in the responder's region.
func (h *AtomicRequestHeader) TO() uint64 { return be.Uint64(h[12:]) }

// SwapAdd returns the value to store or to add.
func (h *AtomicRequestHeader) SwapAdd() uint64 { return be.Uint64(h[20:]) }

// SwapAddMask returns the bits to store, or the bits that drop their carry.
func (h *AtomicRequestHeader) SwapAddMask() uint64 { return be.Uint64(h[28:]) }

// Compare returns the value that a compare-and-swap expects.
func (h *AtomicRequestHeader) Compare() uint64 { return be.Uint64(h[36:]) }

// CompareMask returns the bits to compare.
func (h *AtomicRequestHeader) CompareMask() uint64 { return be.Uint64(h[44:]) }

// AtomicResponseHeader is a view of an atomic response (RFC 7306, 5.2.2).
type AtomicResponseHeader [AtomicResponseLen]byte

// RequestID returns the number of the request that is answered.
func (h *AtomicResponseHeader) RequestID() uint32 { return be.Uint32(h[0:]) }

// Original returns the value of the word before the operation.
func (h *AtomicResponseHeader) Original() uint64 { return be.Uint64(h[4:]) }
