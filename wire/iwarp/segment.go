// Package iwarp encodes and decodes iWARP: MPA (RFC 5044, 6581), DDP (RFC 5041)
// and RDMAP (RFC 5040, 7306) on a TCP stream. It does not support MPA markers.
//
// Each side of a stream starts with one Frame, and goes on with FPDUs that
// hold one Segment each. The header views, such as TaggedHeader, read bytes in
// place: they are arrays, so once a slice converts to one no accessor can
// panic. FrameLayer and SegmentLayer are for gopacket.
package iwarp

import "gsiw/verbs"

// Segment is one DDP segment. Its opcode decides which other fields are in use.
type Segment struct {
	Opcode Opcode
	Last   bool

	// The place in the receiver's memory: of a tagged segment's payload, of a
	// read request's source, or of an atomic request's word.
	STag verbs.Key
	TO   uint64

	// Untagged segments. The queue follows from the opcode.
	MSN, MO    uint32
	Invalidate verbs.Key

	// ReadRequest
	SinkSTag verbs.Key
	SinkTO   uint64
	ReadSize uint32

	Imm uint64 // Immediate and ImmediateSE

	// AtomicRequest. A plain FetchAdd has no SwapAddMask bit set; a plain
	// CompareSwap has all of them. Both have all of CompareMask.
	AtomicOp             AtomicOp
	SwapAdd, SwapAddMask uint64
	Compare, CompareMask uint64
	RequestID            uint32 // of AtomicResponse too
	Original             uint64 // AtomicResponse

	// Terminate. Its payload is what it quotes.
	Cause   Cause
	Quoted  Quoted
	Swapped bool // see TerminateHeader.Swapped

	Payload []byte
}

// Decode sets s from the ULPDU of an FPDU, to which s.Payload then refers. An
// error is a Cause.
func (s *Segment) Decode(ulpdu []byte) error {
	if err := checkHeaders(ulpdu); err != nil {
		return err
	}
	s.decodeDDP(ulpdu)
	if !s.Opcode.Tagged() {
		s.decodeRDMAP(ulpdu[UntaggedLen:])
	}
	if s.Opcode == AtomicRequest && s.AtomicOp != FetchAdd && s.AtomicOp != CompareSwap {
		return RDMAPBadOpcode
	}
	if start, end := s.Opcode.HeaderLen(), len(ulpdu); end > start {
		s.Payload = ulpdu[start:end:end]
	}
	return nil
}

func checkHeaders(b []byte) error {
	if len(b) < ControlLen || len(b) < (*Control)(b).ddpLen() {
		return MPABadLength
	}
	control := (*Control)(b)
	op := control.Opcode()
	switch {
	case control.DDPVersion() != ddpVersion && control.Tagged():
		return DDPBadTaggedVersion
	case control.DDPVersion() != ddpVersion:
		return DDPBadUntaggedVersion
	case control.RDMAPVersion() != rdmapVersion:
		return RDMAPBadVersion
	case op > AtomicResponse || op.Tagged() != control.Tagged():
		return RDMAPBadOpcode
	case !op.Tagged() && (*UntaggedHeader)(b).Queue() != op.Queue():
		return DDPInvalidQueue
	case len(b) < op.HeaderLen():
		return MPABadLength
	case len(b) > op.HeaderLen() && !opcodes[op].payload:
		return DDPTooLong
	}
	return nil
}

func (s *Segment) decodeDDP(b []byte) {
	control := (*Control)(b)
	*s = Segment{Opcode: control.Opcode(), Last: control.Last()}
	if control.Tagged() {
		h := (*TaggedHeader)(b)
		s.STag, s.TO = h.STag(), h.TO()
		return
	}
	h := (*UntaggedHeader)(b)
	s.Invalidate, s.MSN, s.MO = h.Invalidate(), h.MSN(), h.MO()
}

func (s *Segment) decodeRDMAP(b []byte) {
	switch s.Opcode {
	case ReadRequest:
		h := (*ReadRequestHeader)(b)
		s.SinkSTag, s.SinkTO, s.ReadSize, s.STag, s.TO = h.SinkSTag(), h.SinkTO(), h.Size(), h.SourceSTag(), h.SourceTO()
	case Terminate:
		h := (*TerminateHeader)(b)
		s.Cause, s.Quoted = h.Fields()
		s.Swapped = h.Swapped()
	case Immediate, ImmediateSE:
		s.Imm = be.Uint64(b)
	case AtomicRequest:
		h := (*AtomicRequestHeader)(b)
		s.AtomicOp, s.RequestID, s.STag, s.TO = h.Op(), h.RequestID(), h.STag(), h.TO()
		s.SwapAdd, s.SwapAddMask, s.Compare, s.CompareMask = h.SwapAdd(), h.SwapAddMask(), h.Compare(), h.CompareMask()
	case AtomicResponse:
		h := (*AtomicResponseHeader)(b)
		s.RequestID, s.Original = h.RequestID(), h.Original()
	}
}

func (s *Segment) appendHeaders(b []byte) []byte {
	tagged := s.Opcode.Tagged()
	b = append(b, flag[byte](tagged, ddpTagged)|flag[byte](s.Last, ddpLast)|ddpVersion, rdmapVersion<<6|byte(s.Opcode))
	if tagged {
		return appendPlace(b, s.STag, s.TO)
	}
	b = be.AppendUint32(b, uint32(s.Invalidate))
	b = be.AppendUint32(b, uint32(s.Opcode.Queue()))
	b = be.AppendUint32(b, s.MSN)
	b = be.AppendUint32(b, s.MO)
	return s.appendRDMAP(b)
}

func (s *Segment) appendRDMAP(b []byte) []byte {
	switch s.Opcode {
	case ReadRequest:
		b = appendPlace(b, s.SinkSTag, s.SinkTO)
		b = be.AppendUint32(b, s.ReadSize)
		b = appendPlace(b, s.STag, s.TO)
	case Terminate:
		h := TerminateHeader{byte(s.Cause >> 8), s.Cause.Code(), byte(s.Quoted)}
		if s.Swapped {
			h = h.swap()
		}
		b = append(b, h[:]...)
	case Immediate, ImmediateSE:
		b = be.AppendUint64(b, s.Imm)
	case AtomicRequest:
		b = be.AppendUint32(b, uint32(s.AtomicOp))
		b = be.AppendUint32(b, s.RequestID)
		b = appendPlace(b, s.STag, s.TO)
		for _, v := range [...]uint64{s.SwapAdd, s.SwapAddMask, s.Compare, s.CompareMask} {
			b = be.AppendUint64(b, v)
		}
	case AtomicResponse:
		b = be.AppendUint32(b, s.RequestID)
		b = be.AppendUint64(b, s.Original)
	}
	return b
}

func appendPlace(b []byte, stag verbs.Key, to uint64) []byte {
	return be.AppendUint64(be.AppendUint32(b, uint32(stag)), to)
}

func flag[T ~uint8 | ~uint16](set bool, bit T) T {
	if set {
		return bit
	}
	return 0
}

// Apply returns what an atomic request makes of the word that it finds (RFC 7306, 5.1).
func (s *Segment) Apply(word uint64) uint64 {
	mask := s.SwapAddMask
	if s.AtomicOp == FetchAdd {
		// Each bit of the mask is the top of a field, and its carry is dropped.
		return (word&^mask + s.SwapAdd&^mask) ^ (word^s.SwapAdd)&mask
	}
	if (word^s.Compare)&s.CompareMask != 0 {
		return word
	}
	return word&^mask | s.SwapAdd&mask
}
