package explain

import (
	"fmt"
	"strings"

	"gsiw/internal/mad"
	"gsiw/verbs"
	"gsiw/wire/iwarp"
	"gsiw/wire/rocev2"
)

// sentence is text made of the clauses that apply.
type sentence struct{ strings.Builder }

func (s *sentence) add(applies bool, format string, args ...any) {
	if applies {
		fmt.Fprintf(s, format, args...)
	}
}

func describePacket(p *rocev2.Packet, truncated bool) string {
	parts := p.Opcode.Parts()
	if p.DestQPN == verbs.GSIQPN && len(p.Payload) > 0 {
		return mad.Describe(p.Payload)
	}
	var b sentence
	b.add(true, "%v, PSN %d", p.Opcode, p.PSN)
	b.add(p.Opcode.HasXRCETH(), ", to SRQ %d", p.SRQN)
	b.add(parts&rocev2.HasDETH != 0, ", Q_Key %#x", uint32(p.QKey))
	b.add(p.Opcode.Service().HasPETH(), ", context %d/%d", p.Contexts.Initiator, p.Contexts.Target)
	if offer, ok := rocev2.ParseOffer(p.Payload); p.Opcode.Op().IsControl() {
		b.add(ok, ", key %#x, MTU %d", offer.Key, offer.MTU.Bytes())
		return b.String()
	}
	b.add(parts&rocev2.HasRETH != 0, ", %s at %#x with key %v", count(int(p.DMALen), "byte"), p.VA, p.RKey)
	b.add(parts&rocev2.HasAtomicETH != 0, ", the word at %#x with key %v", p.VA, p.RKey)
	b.add(p.Opcode.Op() == rocev2.FetchAdd, ", add %#x", p.SwapAdd)
	b.add(p.Opcode.Op() == rocev2.CompareSwap, ", if %#x then %#x", p.Compare, p.SwapAdd)
	b.add(parts&rocev2.HasAETH != 0, ", %v, MSN %d", p.Syndrome, p.MSN)
	b.add(parts&rocev2.HasAtomicAckETH != 0, ", the word was %#x", p.Original)
	b.add(parts&rocev2.HasImmDt != 0, ", immediate %#x", p.Imm)
	b.add(parts&rocev2.HasIETH != 0, ", invalidate %v", p.Invalidate)
	b.add(parts&rocev2.HasPayload != 0 && !truncated, ", payload %d", len(p.Payload))
	b.add(truncated, ", payload not captured")
	b.add(p.Solicited, ", solicited")
	b.add(p.AckReq, ", ACK requested")
	return b.String()
}

func describeFrame(f *iwarp.Frame) string {
	var b sentence
	b.add(!f.Reply, "MPA request")
	b.add(f.Reply, "MPA reply")
	b.add(true, ", revision %d", f.Revision)
	b.add(f.CRC, ", CRC")
	b.add(f.Markers, ", markers")
	b.add(f.Enhanced, ", IRD %d, ORD %d", f.IRD, f.ORD)
	b.add(f.PeerToPeer, ", peer to peer")
	b.add(f.RTR&iwarp.RTRSend != 0, ", RTR by send")
	b.add(f.RTR&iwarp.RTRWrite != 0, ", RTR by write")
	b.add(f.RTR&iwarp.RTRRead != 0, ", RTR by read")
	b.add(len(f.PrivateData) > 0, ", private data %d", len(f.PrivateData))
	return b.String()
}

func describeSegment(s *iwarp.Segment) string {
	var b sentence
	b.add(true, "%v", s.Opcode)
	b.add(!s.Opcode.Tagged(), ", MSN %d", s.MSN)
	b.add(s.MO != 0, ", offset %d", s.MO)
	b.add(s.Opcode.Invalidates(), ", invalidate %v", s.Invalidate)
	switch s.Opcode {
	case iwarp.Write, iwarp.ReadResponse:
		b.add(true, ", at %#x with STag %v, payload %d", s.TO, s.STag, len(s.Payload))
	case iwarp.ReadRequest:
		b.add(true, ", %s at %#x with STag %v, to %#x with STag %v", count(int(s.ReadSize), "byte"), s.TO, s.STag, s.SinkTO, s.SinkSTag)
	case iwarp.Immediate, iwarp.ImmediateSE:
		b.add(true, ", %#x", s.Imm)
	case iwarp.AtomicRequest:
		b.add(true, ", the word at %#x with STag %v", s.TO, s.STag)
		b.add(s.AtomicOp == iwarp.FetchAdd, ", add %#x", s.SwapAdd)
		b.add(s.AtomicOp == iwarp.CompareSwap, ", if %#x then %#x", s.Compare, s.SwapAdd)
	case iwarp.AtomicResponse:
		b.add(true, ", the word was %#x", s.Original)
	case iwarp.Terminate:
		culprit, quoted := s.Culprit()
		b.add(quoted, ", about a %v", culprit.Opcode)
		b.add(s.Swapped, ", in the bit order of Linux's siw")
	default:
		b.add(true, ", payload %d", len(s.Payload))
	}
	b.add(!s.Last, ", more follows")
	return b.String()
}
