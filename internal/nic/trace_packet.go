package nic

import (
	"slices"

	"gsiw/internal/trace"
	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

const (
	// tracedPayload is how much of a payload a trace keeps. It keeps all of a MAD.
	tracedPayload = 32
	// keptSpans is more than the requests that a window of packets can hold.
	keptSpans = 1 << 13
)

// span is the PSNs of one request.
type span struct {
	id      trace.ID
	first   verbs.PSN
	packets int
	sent    int // how many of them have been on the wire
}

func (s *span) request() trace.ID {
	if s == nil {
		return 0
	}
	return s.id
}

// spans are the latest requests in one direction, oldest first. They outlast
// their completion, as a duplicate or a datagram does.
type spans []span

func (s *spans) add(n span) *span {
	if len(*s) == 2*keptSpans {
		*s = slices.Delete(*s, 0, keptSpans)
	}
	*s = append(*s, n)
	return &(*s)[len(*s)-1]
}

func (s spans) find(psn verbs.PSN) *span {
	for i := len(s) - 1; i >= 0; i-- {
		if n := psn.Sub(s[i].first); n >= 0 && n < s[i].packets {
			return &s[i]
		} else if n >= 0 {
			break
		}
	}
	return nil
}

// see notes that a request packet is on the wire, and reports whether it has been before.
func (s *span) see(psn verbs.PSN) (again bool) {
	if s == nil {
		return false
	}
	n := psn.Sub(s.first)
	again, s.sent = n < s.sent, max(s.sent, n+1)
	return again
}

func (o *qpTracer) Numbered(request qp.Tag, first verbs.PSN, packets int) {
	o.own.add(span{id: trace.ID(request), first: first, packets: packets})
}

func (o *qpTracer) Packet(p *rocev2.Packet) { o.arriving = o.peerSpans(p).find(p.PSN).request() }

// peerSpans returns the requests of whoever sent p to the QP.
func (o *qpTracer) peerSpans(p *rocev2.Packet) spans {
	if peer := o.qp.port.qpAt(p.Route.Src, o.sender(p)); peer != nil {
		return peer.trace.own
	}
	return o.foreign
}

func (o *qpTracer) sender(p *rocev2.Packet) verbs.QPN {
	if p.Opcode.Service() == rocev2.UD {
		return p.SrcQPN
	}
	return o.qp.Query().DestQPN
}

// qpAt returns the QP of this fabric that has an address and a number, or nil.
func (p *Port) qpAt(gid verbs.GID, n verbs.QPN) *QP {
	if to := p.neighbour(gid); to != nil {
		return to.dev.QP(n)
	}
	return nil
}

// foreignSpan returns the request, from another machine, that p is part of.
func (o *qpTracer) foreignSpan(p *rocev2.Packet) *span {
	if s := o.foreign.find(p.PSN); s != nil && p.Opcode.Service() != rocev2.UD {
		return s
	}
	s := span{first: p.PSN, packets: 1}
	switch p.Opcode.Op() {
	case rocev2.SendMiddle, rocev2.SendLast, rocev2.SendLastImm, rocev2.SendLastInv,
		rocev2.WriteMiddle, rocev2.WriteLast, rocev2.WriteLastImm:
		previous := o.foreign.find(p.PSN.Add(-1))
		if previous != nil { // after a gap there is no telling
			previous.packets++
		}
		return previous
	case rocev2.ReadRequest:
		mtu := o.qp.Query().PathMTU.Bytes()
		s.packets = max(1, (int(p.DMALen)+mtu-1)/mtu)
	}
	s.id = o.newID()
	return o.foreign.add(s)
}

func packetRecord(port *Port, p *rocev2.Packet) trace.Record {
	kept := len(p.Payload)
	if p.DestQPN != verbs.GSIQPN {
		kept = min(kept, tracedPayload)
	}
	b := p.Append(nil, 0)[:p.Opcode.HeaderLen()+kept]
	return trace.Record{
		Kind: trace.KindPacket, Op: p.Opcode.Op().String(), Device: port.dev.cfg.Name,
		Src: p.Route.Src.String(), Dst: p.Route.Dst.String(), PSN: p.PSN, Length: uint64(len(p.Payload)), Bytes: b,
	}
}

// sent records packets as they leave a port. from is nil for QP1.
func (t *tracer) sent(port *Port, from *QP, packets []rocev2.Packet, fate trace.Fate) {
	for i := range packets {
		p := &packets[i]
		r := packetRecord(port, p)
		r.QPN, r.PeerQPN, r.Fate = verbs.GSIQPN, p.DestQPN, fate
		to := port.neighbour(p.Route.Dst)
		if to != nil {
			r.PeerDevice = to.dev.cfg.Name
		}
		if !port.carries() || to != nil && !to.carries() {
			r.Fate, r.Reason = trace.Dropped, "the link is down"
		}
		if from != nil {
			r.PID, r.QPN = from.ctx.cfg.PID, from.num
			r.Request, r.Retry = from.trace.sending(p)
			r.Retry = r.Retry && fate != trace.Released
		}
		t.add(r)
	}
}

// sending returns the request that one of the QP's packets makes or answers.
func (o *qpTracer) sending(p *rocev2.Packet) (_ trace.ID, again bool) {
	if !p.Opcode.Op().IsResponse() {
		s := o.own.find(p.PSN)
		return s.request(), s.see(p.PSN)
	}
	if peer := o.qp.port.qpAt(p.Route.Dst, p.DestQPN); peer != nil {
		return peer.trace.own.find(p.PSN).request(), false
	}
	return o.foreign.find(p.PSN).request(), false
}

// arrived records packets that have come from the network.
func (t *tracer) arrived(port *Port, packets []rocev2.Packet) {
	for i := range packets {
		p := &packets[i]
		r := packetRecord(port, p)
		r.Inbound, r.QPN, r.PeerQPN = true, p.DestQPN, p.SrcQPN
		if q := port.dev.QP(p.DestQPN); q != nil {
			r.PID, r.PeerQPN = q.ctx.cfg.PID, q.trace.sender(p)
			if p.Opcode.Op().IsResponse() {
				r.Request = q.trace.own.find(p.PSN).request()
			} else {
				s := q.trace.foreignSpan(p)
				r.Request, r.Retry = s.request(), s.see(p.PSN)
			}
		}
		t.add(r)
	}
}

// traced names the fate of a transmission. holds says whether a reorder rule can act on it.
func (f fate) traced(holds bool) trace.Fate {
	switch {
	case f.lost || f.disconnect:
		return trace.Dropped
	case f.corrupt:
		return trace.Corrupted
	case f.delay > 0 || f.reorder && holds:
		return trace.Held
	case f.duplicate:
		return trace.Duplicated
	}
	return ""
}
