package explain

import (
	"strconv"
	"strings"

	"gsiw/internal/mad"
	"gsiw/internal/trace"
	"gsiw/verbs"
	"gsiw/wire/iwarp"
	"gsiw/wire/rocev2"
)

const (
	shownPayload  = 32
	fpduLengthLen = 2
	crcLen        = 4
)

// part is a structure at an offset in the bytes of an event.
type part struct {
	*trace.Layout
	offset int
}

// in returns the bytes from the start of p to that of whichever part follows.
func (p part) in(b []byte, parts []part) []byte {
	end := len(b)
	for _, next := range parts {
		if next.offset > p.offset {
			end = min(end, next.offset)
		}
	}
	return b[p.offset:end]
}

// header makes a layout from fields as a standard draws them: NAME:BITS, one
// after another. Reserved bits have no name.
func header(name, fields string) *trace.Layout {
	l, bit := &trace.Layout{Name: name, BigEndian: true}, 0
	for field := range strings.FieldsSeq(fields) {
		name, bits, _ := strings.Cut(field, ":")
		width, _ := strconv.Atoi(bits)
		if name != "" {
			l.Fields = append(l.Fields, trace.Field{Name: name, Bit: bit, Width: width})
		}
		bit += width
	}
	return l
}

// lengthOf returns the bytes in a header, which must not end with reserved bits.
func lengthOf(l *trace.Layout) int {
	last := l.Fields[len(l.Fields)-1]
	return (last.Bit + last.Width) / 8
}

var (
	payloadLayout = header("payload", "start:0")
	crcLayout     = header("trailer", "crc:32")

	// IBTA 9.2 and 9.3, in the order of the bits of rocev2.Parts.
	bthLayout    = header("BTH", "opcode:8 solicited:1 mig_req:1 pad_count:2 version:4 p_key:16 fecn:1 becn:1 :6 dest_qp:24 ack_req:1 :7 psn:24")
	xrcethLayout = header("XRCETH", ":8 srq:24")
	pethLayout   = header("PETH", ":8 src_qp:24 initiator_context:32 target_context:32")
	offerLayout  = header("offer", "key:64 :24 mtu:8")
	extensions   = []*trace.Layout{
		header("DETH", "q_key:32 :8 src_qp:24"),
		header("RETH", "va:64 r_key:32 dma_length:32"),
		header("AtomicETH", "va:64 r_key:32 swap_add:64 compare:64"),
		header("AETH", "syndrome:8 msn:24"),
		header("AtomicAckETH", "original:64"),
		header("ImmDt", "immediate:32"),
		header("IETH", "r_key:32"),
	}
	fethLayout = header("FETH", ":26 selectivity:2 placement:4")
	madLayout  = header("MAD", "base_version:8 class:8 class_version:8 method:8 status:16 :16 tid:64 attribute:16 :16 modifier:32")

	// RFC 5044, 5041, 5040 and 7306.
	mpaLayout      = header("MPA frame", "key:128 markers:1 crc:1 reject:1 enhanced:1 :4 revision:8 private_length:16")
	fpduLayout     = header("MPA", "ulpdu_length:16")
	controlLayout  = header("DDP and RDMAP control", "tagged:1 last:1 :4 ddp_version:2 rdmap_version:2 :2 opcode:4")
	taggedLayout   = header("DDP tagged", "stag:32 tagged_offset:64")
	untaggedLayout = header("DDP untagged", "invalidate_stag:32 queue:32 msn:32 message_offset:32")
	immediate      = header("immediate data", "immediate:64")
	rdmapLayouts   = map[iwarp.Opcode]*trace.Layout{
		iwarp.ReadRequest:    header("read request", "sink_stag:32 sink_offset:64 size:32 source_stag:32 source_offset:64"),
		iwarp.Terminate:      header("terminate", "layer:4 error_type:4 error_code:8 quoted:16"),
		iwarp.AtomicRequest:  header("atomic request", ":28 operation:4 request_id:32 stag:32 offset:64 swap_add:64 swap_add_mask:64 compare:64 compare_mask:64"),
		iwarp.AtomicResponse: header("atomic response", "request_id:32 original:64"),
		iwarp.Immediate:      immediate,
		iwarp.ImmediateSE:    immediate,
	}
)

// headers returns those that the bytes of an event on the wire start with.
func (e *Event) headers() (list []*trace.Layout) {
	switch b := e.Bytes; {
	case e.Kind == trace.KindMPA:
		return append(list, mpaLayout)
	case e.Kind == trace.KindPacket && len(b) >= rocev2.BTHLen:
		h := (*rocev2.BTH)(b)
		list = append(list, bthLayout)
		if op := h.Opcode(); op.Service().HasPETH() && op.Parts() != 0 {
			if list = append(list, pethLayout); op.Op() == rocev2.Connect {
				list = append(list, offerLayout)
			}
		}
		if h.Opcode().HasXRCETH() {
			list = append(list, xrcethLayout)
		} else if h.Opcode() == rocev2.RC.Opcode(rocev2.Flush) {
			list = append(list, fethLayout)
		}
		for i, l := range extensions {
			if h.Opcode().Parts()&(rocev2.HasDETH<<i) != 0 {
				list = append(list, l)
			}
		}
		if h.DestQPN() == verbs.GSIQPN && len(b) >= mad.Size {
			list = append(list, madLayout)
		}
	case e.Kind == trace.KindFPDU && len(b) >= fpduLengthLen+iwarp.ControlLen:
		h := (*iwarp.Control)(b[fpduLengthLen:])
		if h.Tagged() {
			return append(list, fpduLayout, controlLayout, taggedLayout)
		}
		list = append(list, fpduLayout, controlLayout, untaggedLayout)
		if l := rdmapLayouts[h.Opcode()]; l != nil {
			list = append(list, l)
		}
	}
	return list
}

// dissect returns the bytes of an event that are worth showing, and their structure.
func (e *Event) dissect() ([]byte, []part) {
	if !e.onWire() {
		return e.Bytes, e.parts
	}
	var parts []part
	at, end := 0, len(e.Bytes)
	if e.hasCRC {
		end = max(0, end-crcLen)
	}
	for _, l := range e.headers() {
		if at < end {
			parts, at = append(parts, part{l, at}), at+lengthOf(l)
		}
	}
	if at < end {
		parts = append(parts, part{payloadLayout, at})
	}
	if end > at+shownPayload {
		return e.Bytes[:at+shownPayload], parts
	}
	if end < len(e.Bytes) {
		parts = append(parts, part{crcLayout, end})
	}
	return e.Bytes, parts
}
