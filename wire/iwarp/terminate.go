package iwarp

import (
	"fmt"
	"math/bits"
)

// Cause is the reason for a Terminate: four bits of layer, four of error type
// and eight of error code. The errors of Segment.Decode and Deframer.Next are Causes.
type Cause uint16

// The causes (RFC 5040, 4.8; RFC 5041, 7.2; RFC 5044, 8; RFC 6581, 8).
const (
	RDMAPCatastrophic Cause = 0x0000

	// RDMAP, remote protection errors
	RDMAPInvalidSTag       Cause = 0x0100
	RDMAPBounds            Cause = 0x0101
	RDMAPAccessRights      Cause = 0x0102
	RDMAPForeignSTag       Cause = 0x0103
	RDMAPOffsetWrap        Cause = 0x0104
	RDMAPInvalidateDenied  Cause = 0x0109
	RDMAPProtectionUnknown Cause = 0x01ff

	// RDMAP, remote operation errors
	RDMAPBadVersion       Cause = 0x0205
	RDMAPBadOpcode        Cause = 0x0206
	RDMAPStreamFailed     Cause = 0x0207
	RDMAPDeviceFailed     Cause = 0x0208
	RDMAPCannotInvalidate Cause = 0x0209
	RDMAPOperationUnknown Cause = 0x02ff

	DDPCatastrophic Cause = 0x1000

	// DDP, tagged buffer errors
	DDPInvalidSTag      Cause = 0x1100
	DDPBounds           Cause = 0x1101
	DDPForeignSTag      Cause = 0x1102
	DDPOffsetWrap       Cause = 0x1103
	DDPBadTaggedVersion Cause = 0x1104

	// DDP, untagged buffer errors
	DDPInvalidQueue       Cause = 0x1201
	DDPNoBuffer           Cause = 0x1202
	DDPInvalidMSN         Cause = 0x1203
	DDPInvalidMO          Cause = 0x1204
	DDPTooLong            Cause = 0x1205
	DDPBadUntaggedVersion Cause = 0x1206

	MPAConnectionLost  Cause = 0x2001
	MPABadCRC          Cause = 0x2002
	MPABadLength       Cause = 0x2003
	MPABadFrame        Cause = 0x2004
	MPACatastrophic    Cause = 0x2005
	MPAInsufficientIRD Cause = 0x2006
	MPANoMatchingRTR   Cause = 0x2007
)

var causes = map[Cause]string{
	RDMAPCatastrophic:      "RDMAP: local catastrophic error",
	RDMAPInvalidSTag:       "RDMAP: invalid STag",
	RDMAPBounds:            "RDMAP: base or bounds violation",
	RDMAPAccessRights:      "RDMAP: access rights violation",
	RDMAPForeignSTag:       "RDMAP: the STag is not associated with the stream",
	RDMAPOffsetWrap:        "RDMAP: the tagged offset wraps",
	RDMAPInvalidateDenied:  "RDMAP: the STag may not be invalidated",
	RDMAPProtectionUnknown: "RDMAP: unspecified protection error",
	RDMAPBadVersion:        "RDMAP: invalid version",
	RDMAPBadOpcode:         "RDMAP: unexpected opcode",
	RDMAPStreamFailed:      "RDMAP: catastrophic error on the stream",
	RDMAPDeviceFailed:      "RDMAP: global catastrophic error",
	RDMAPCannotInvalidate:  "RDMAP: the STag cannot be invalidated",
	RDMAPOperationUnknown:  "RDMAP: unspecified operation error",
	DDPCatastrophic:        "DDP: local catastrophic error",
	DDPInvalidSTag:         "DDP: invalid STag",
	DDPBounds:              "DDP: base or bounds violation",
	DDPForeignSTag:         "DDP: the STag is not associated with the stream",
	DDPOffsetWrap:          "DDP: the tagged offset wraps",
	DDPBadTaggedVersion:    "DDP: invalid version in a tagged segment",
	DDPInvalidQueue:        "DDP: invalid queue number",
	DDPNoBuffer:            "DDP: no buffer is available for the message",
	DDPInvalidMSN:          "DDP: the MSN is out of range",
	DDPInvalidMO:           "DDP: invalid message offset",
	DDPTooLong:             "DDP: the message is too long for its buffer",
	DDPBadUntaggedVersion:  "DDP: invalid version in an untagged segment",
	MPAConnectionLost:      "MPA: the TCP connection was lost",
	MPABadCRC:              "MPA: bad CRC",
	MPABadLength:           "MPA: the FPDU's length does not fit its contents",
	MPABadFrame:            "MPA: invalid request or reply frame",
	MPACatastrophic:        "MPA: local catastrophic error",
	MPAInsufficientIRD:     "MPA: insufficient IRD resources",
	MPANoMatchingRTR:       "MPA: no matching RTR option",
}

// Layer returns the protocol that found the error: 0 for RDMAP, 1 for DDP, 2 for MPA.
func (c Cause) Layer() uint8 { return uint8(c >> 12) }

// Type returns the error type, whose meaning depends on the layer.
func (c Cause) Type() uint8 { return uint8(c>>8) & 0xf }

// Code returns the error code, whose meaning depends on the layer and type.
func (c Cause) Code() uint8 { return uint8(c) }

// IsProtection reports whether c is about a key, its bounds or its rights.
func (c Cause) IsProtection() bool {
	return c>>8 == RDMAPInvalidSTag>>8 || c >= DDPInvalidSTag && c <= DDPOffsetWrap
}

func (c Cause) Error() string {
	if text, ok := causes[c]; ok {
		return text
	}
	return fmt.Sprintf("layer %d, error type %d, code %#02x", c.Layer(), c.Type(), c.Code())
}

// Quoted says what a Terminate repeats of the segment that caused it.
type Quoted uint8

// The header control bits of a Terminate.
const (
	QuotedRDMAP Quoted = 0x20 << iota
	QuotedDDP
	QuotedLength

	quotedMask = QuotedRDMAP | QuotedDDP | QuotedLength
)

// TerminateHeader is a view of the Terminate control word (RFC 5040, 4.8).
type TerminateHeader [TerminateLen]byte

// Swapped reports whether the word is in the order of Linux's siw on a
// little-endian machine, which fills each byte from its low bit up. Where both
// readings make sense, the RFC's wins.
func (h *TerminateHeader) Swapped() bool {
	other := h.swap()
	if quoted := Quoted(h[2]) & quotedMask; quoted != 0 || Quoted(other[2])&quotedMask != 0 {
		return quoted == 0
	}
	return causes[Cause(be.Uint16(h[:]))] == "" && causes[Cause(be.Uint16(other[:]))] != ""
}

func (h *TerminateHeader) swap() TerminateHeader {
	return TerminateHeader{bits.RotateLeft8(h[0], 4), h[1], bits.Reverse8(h[2]), h[3]}
}

// Fields returns what the word says, in whichever order it is.
func (h *TerminateHeader) Fields() (Cause, Quoted) {
	word := *h
	if h.Swapped() {
		word = h.swap()
	}
	return Cause(be.Uint16(word[:])), Quoted(word[2]) & quotedMask
}

// NewTerminate returns the Terminate for a cause. It quotes the headers of the
// segment at fault, unless that is nil. Only an error of RDMAP's in a read
// request quotes more than the DDP header (RFC 5040, 4.8 and 7.1).
func NewTerminate(cause Cause, culprit *Segment) Segment {
	s := Segment{Opcode: Terminate, Last: true, MSN: 1, Cause: cause}
	if culprit == nil {
		return s
	}
	s.Quoted = QuotedLength | QuotedDDP
	s.Payload = culprit.appendHeaders(be.AppendUint16(nil, uint16(culprit.Opcode.HeaderLen()+len(culprit.Payload))))
	if culprit.Opcode == ReadRequest && cause.Layer() == 0 {
		s.Quoted |= QuotedRDMAP
	} else {
		s.Payload = s.Payload[:lengthLen+(*Control)(s.Payload[lengthLen:]).ddpLen()]
	}
	return s
}

// Culprit returns the DDP header that a Terminate quotes, as a segment with
// only that header's fields set. Linux's siw may quote a read request with its
// length in place of its MSN.
func (s *Segment) Culprit() (culprit Segment, ok bool) {
	if s.Quoted&QuotedDDP == 0 || len(s.Payload) < lengthLen+ControlLen {
		return culprit, false
	}
	header := s.Payload[lengthLen:]
	if len(header) < (*Control)(header).ddpLen() {
		return culprit, false
	}
	culprit.decodeDDP(header)
	return culprit, true
}
