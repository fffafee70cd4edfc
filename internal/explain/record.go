package explain

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"gsiw/internal/check"
	"gsiw/internal/mad"
	"gsiw/internal/trace"
	"gsiw/verbs"
	"gsiw/wire/iwarp"
	"gsiw/wire/rocev2"
)

// tellers complete the event for each kind of record. A text starts with a
// clause that can stand alone, since a diagram has room for no more.
var tellers = map[trace.Kind]func(*trace.Record, *Event){
	trace.KindDevice:   tellDevice,
	trace.KindVerb:     tellVerb,
	trace.KindFirmware: func(r *trace.Record, e *Event) { e.Text = "firmware command " + r.Op },
	trace.KindState:    tellState,
	trace.KindDoorbell: tellDoorbell,
	trace.KindWQE:      tellWQE,
	trace.KindPacket:   onWire(tellPacket),
	trace.KindMPA:      onWire(tellMPA),
	trace.KindFPDU:     onWire(tellFPDU),
	trace.KindTCP:      onWire(tellTCP),
	trace.KindTimer:    tellTimer,
	trace.KindFault:    tellFault,
	trace.KindCQE:      tellCompletion,
	trace.KindDone:     tellCompletion,
	trace.KindEvent:    tellEvent,
	trace.KindCMEvent:  tellCMEvent,
	trace.KindNote:     tellNote,
	trace.KindFinding:  tellFinding,
}

func bytesOf(r *trace.Record) string {
	if r.Length == 1 {
		return "1 byte"
	}
	return fmt.Sprint(r.Length, " bytes")
}

func tellDevice(r *trace.Record, e *Event) {
	switch e.Text = "device: " + r.Op; r.Op {
	case trace.OpUp:
		e.Text = fmt.Sprintf("%s is up, with the profile %s", r.Device, r.Profile)
	case trace.OpDown:
		e.Text = r.Device + " is gone"
		e.mark(Reset, "the device was reset or removed; programs must destroy what is left, and open it again")
	case trace.OpPort:
		e.Text = "a port of " + r.Device + " changes, in its link, MTU or addresses"
	}
}

func tellVerb(r *trace.Record, e *Event) {
	var b sentence
	b.add(true, "%s", r.Op)
	b.add(r.Errno != "", " fails")
	b.add(r.Command != "", ", by %s", r.Command)
	b.add(r.Type != "", ", %s", r.Type)
	b.add(r.CQ != 0, ", CQ %d of %d entries", r.CQ, r.Length)
	b.add(r.SRQ != 0, ", SRQ %d", r.SRQ)
	b.add(r.Key != 0, ", %s at %v get key %v", bytesOf(r), r.Addr, r.Key)
	b.add(len(r.Flags) > 0, ", %s", strings.Join(r.Flags, ", "))
	if e.Text = b.String(); r.Errno != "" {
		e.mark(Refusal, "%s: %s", r.Errno, r.Reason)
	}
}

func tellState(r *trace.Record, e *Event) {
	if e.Text, e.State = r.From+" to "+r.To, r.To; r.Reason != "" {
		e.mark(Failure, "%s", r.Reason)
	}
}

func tellDoorbell(r *trace.Record, e *Event) {
	var b sentence
	b.add(true, "%s doorbell", strings.ToUpper(r.Queue))
	b.add(r.Fate == trace.Replayed, " replayed, from the recovery table")
	b.add(r.CQ != 0, ", CQ %d", r.CQ)
	b.add(true, ", value %v", r.Value)
	if e.Text = b.String(); r.Fate == trace.Dropped {
		e.mark(Loss, "the doorbell queue has overflowed, so the device does not hear of this")
	}
}

func tellWQE(r *trace.Record, e *Event) {
	var b sentence
	b.add(true, "WQE: %s of %s", r.Op, bytesOf(r))
	b.add(r.Key != 0, ", at %v with key %v", r.Addr, r.Key)
	b.add(r.SRQ != 0, ", from SRQ %d", r.SRQ)
	b.add(r.Cause != 0, ", taken for #%d", r.Cause)
	b.add(true, ", wr_id %v", r.WRID)
	b.add(len(r.Flags) > 0, ", %s", strings.Join(r.Flags, ", "))
	e.Text = b.String()
}

func tellCompletion(r *trace.Record, e *Event) {
	var b sentence
	succeeded := r.Status == verbs.Success.String()
	b.add(r.Kind == trace.KindCQE, "CQE: %s %s", r.Op, r.Status)
	b.add(r.Kind == trace.KindDone, "no CQE: %s %s", r.Op, r.Status)
	b.add(succeeded, ", %s", bytesOf(r))
	b.add(true, ", wr_id %v", r.WRID)
	b.add(r.CQ != 0, ", on CQ %d", r.CQ)
	// A flush is no trouble of its own: it also follows every orderly disconnect.
	b.add(r.Status == verbs.WRFlushErr.String() && r.Reason == "", ", since the QP has stopped")
	if e.Text = b.String(); r.Reason != "" {
		e.mark(Failure, "%s", r.Reason)
	}
}

func tellTimer(r *trace.Record, e *Event) {
	switch e.Text = r.Op + " timer"; r.Op {
	case trace.OpACK:
		e.Text = "the ACK timer expires"
		e.mark(Timeout, "PSN %d has had no answer", r.PSN)
	case trace.OpRNR:
		e.Text = fmt.Sprintf("the RNR wait ends, and PSN %d is tried again", r.PSN)
	}
}

func tellFault(r *trace.Record, e *Event) {
	e.Text = fmt.Sprintf("fault: %s, by rule %d", r.Op, r.RuleID)
	e.mark(Fault, "%s", r.Rule)
}

var eventMeanings = map[string]string{
	verbs.EventCQErr.String():       "the CQ has overrun, and takes no more completions",
	verbs.EventQPFatal.String():     "the QP has failed, for a reason that no completion carries",
	verbs.EventQPReqErr.String():    "the peer sent a request that this QP cannot take",
	verbs.EventQPAccessErr.String(): "a remote access was not allowed by its key",
	verbs.EventDeviceFatal.String(): "the device has failed",
	verbs.EventPortErr.String():     "the link is down",
	verbs.EventSRQErr.String():      "the SRQ has failed",
}

func tellEvent(r *trace.Record, e *Event) {
	var b sentence
	b.add(r.Op == trace.OpCompletion, "completion event")
	b.add(r.Op != trace.OpCompletion, "event %s", r.Op)
	b.add(r.CQ != 0, ", of CQ %d", r.CQ)
	b.add(r.SRQ != 0, ", of SRQ %d", r.SRQ)
	b.add(r.Port != 0, ", of port %d", r.Port)
	if e.Text = b.String(); eventMeanings[r.Op] != "" {
		e.mark(Failure, "%s", eventMeanings[r.Op])
	}
}

func tellCMEvent(r *trace.Record, e *Event) {
	if e.Text = "CM event " + r.Op; r.Reason != "" {
		e.mark(Failure, "%s", strings.TrimPrefix(r.Reason, r.Op+": "))
	}
}

func tellNote(r *trace.Record, e *Event) {
	e.Text = r.Op
	e.mark(Warning, "%s", r.Reason)
}

func tellFinding(r *trace.Record, e *Event) {
	var b sentence
	b.add(true, "%s: %s", r.Status, r.Op)
	b.add(r.Command != "", ", in %s", r.Command)
	if e.Text, e.Details = b.String(), slices.Clone(r.Sites); r.Status == string(check.Warning) {
		e.mark(Warning, "%s", r.Reason)
	}
	e.mark(Bug, "%s", r.Reason)
	if rule, err := check.Lookup(r.Op); err == nil { // a later gsiwd has more
		e.Details = append(e.Details, rule.Advice)
	}
}

// onWire adds to a teller what all transmissions have: two ends and a fate.
func onWire(tell func(*trace.Record, *Event)) func(*trace.Record, *Event) {
	return func(r *trace.Record, e *Event) {
		near, far := r.Src, r.Dst
		if r.Inbound {
			near, far = far, near
		}
		e.From.Port = portOf(near)
		e.To = Party{Node: r.PeerNode, Host: cmp.Or(r.PeerDevice, hostOf(far)), QPN: r.PeerQPN, Port: portOf(far)}
		if r.Inbound {
			e.From, e.To = e.To, e.From
		}
		switch r.Fate {
		case trace.Dropped:
			e.mark(Loss, "%s", cmp.Or(r.Reason, "it never arrives"))
		case trace.Corrupted:
			e.mark(BadCRC, "a bit is flipped on the way, which the receiver's CRC check finds")
		}
		if tell(r, e); r.Retry {
			e.mark(Retransmission, "it has been sent before")
		}
		if r.Fate != "" {
			e.Text += " (" + string(r.Fate) + ")"
		}
	}
}

func hostOf(addr string) string {
	if a, err := netip.ParseAddrPort(addr); err == nil {
		return a.Addr().String()
	}
	return addr
}

func portOf(addr string) uint16 {
	a, _ := netip.ParseAddrPort(addr) // RoCE's have none
	return a.Port()
}

// payloadOf stands in for a payload of which the trace has only the start.
func payloadOf(r *trace.Record, start []byte) []byte {
	if r.Length <= uint64(len(start)) {
		return start[:r.Length]
	}
	return zeros[:min(r.Length, uint64(len(zeros)))]
}

var zeros [1 << 16]byte

func tellPacket(r *trace.Record, e *Event) {
	var p rocev2.Packet
	if p.Decode(headersOnly(r.Bytes)) != nil {
		e.Text = fmt.Sprintf("%s, PSN %d, payload %d", r.Op, r.PSN, r.Length)
		return
	}
	p.Payload = payloadOf(r, r.Bytes[p.Opcode.HeaderLen():])
	if e.Text = describePacket(&p, false); p.Opcode.Parts()&rocev2.HasAETH != 0 {
		markSyndrome(&p, e)
	}
	if m, err := mad.Parse(p.Payload); err == nil && p.DestQPN == verbs.GSIQPN {
		if rej, ok := m.Message.(*mad.REJ); ok {
			e.mark(Rejection, "%v", rej.Reason)
		}
	}
}

func tellMPA(r *trace.Record, e *Event) {
	var f iwarp.Frame
	if n, _ := f.Decode(r.Bytes); n == 0 {
		e.Text = "MPA frame"
	} else if e.Text = describeFrame(&f); f.Reject {
		e.mark(Rejection, rejectNote)
	}
}

func tellFPDU(r *trace.Record, e *Event) {
	var s iwarp.Segment
	if len(r.Bytes) < fpduLengthLen || s.Decode(slices.Clip(r.Bytes[fpduLengthLen:])) != nil {
		e.Text = fmt.Sprintf("%s, payload %d", r.Op, r.Length)
		return
	}
	s.Payload = payloadOf(r, s.Payload)
	if e.Text = describeSegment(&s); s.Opcode == iwarp.Terminate {
		e.mark(Termination, "%v", s.Cause)
	}
}

func tellTCP(r *trace.Record, e *Event) {
	if e.Text = "TCP " + strings.ToUpper(r.Op); r.Op == trace.OpRST {
		e.mark(Reset, resetNote)
	}
}
