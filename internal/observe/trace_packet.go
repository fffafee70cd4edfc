package observe

import (
	"cmp"
	"slices"

	"gsiw/internal/network"
	"gsiw/internal/trace"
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
		} else if n >= 0 && n < keptSpans { // one that is further off belongs to another context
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

// peerAt returns the traced QP that port reaches at an address and a number, or nil.
func (t *tracer) peerAt(port *network.Port, gid verbs.GID, n verbs.QPN) *qpTracer {
	return t.qpAt(port.Neighbour(gid), n)
}

func (t *tracer) qpAt(port *network.Port, n verbs.QPN) *qpTracer {
	if d := t.devices[port]; d != nil && d.QP(n) != nil {
		return t.qps[d.QP(n).Order()]
	}
	return nil
}

// requestsOf returns those of a peer, or of another machine if that is nil.
func (o *qpTracer) requestsOf(peer *qpTracer) spans {
	if peer != nil {
		return peer.own
	}
	return o.foreign
}

func (o *qpTracer) packetArrived(p *rocev2.Packet) {
	o.arriving = o.requestsOf(o.peerAt(o.qp.Port().Net(), p.Route.Src, o.sender(p))).find(p.PSN).request()
}

func (o *qpTracer) sender(p *rocev2.Packet) verbs.QPN {
	if p.Opcode.Service() == rocev2.UD || o.qp.HasPeers() {
		return p.SrcQPN
	}
	return o.qp.Query().DestQPN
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
		mtu := cmp.Or(o.qp.Query().PathMTU, o.qp.Port().Link().MTU).Bytes()
		s.packets = max(1, (int(p.DMALen)+mtu-1)/mtu)
	}
	s.id = o.newID()
	return o.foreign.add(s)
}

func (t *tracer) packet(b *network.Burst, p *rocev2.Packet) {
	kept := len(p.Payload)
	if p.DestQPN != verbs.GSIQPN {
		kept = min(kept, tracedPayload)
	}
	r := trace.Record{
		Kind: trace.KindPacket, Op: p.Opcode.Op().String(), Node: b.Port.Node, Device: b.Port.Device, Fate: fateOf(b),
		Src: p.Route.From(), Dst: p.Route.To(), PSN: p.PSN, Length: uint64(len(p.Payload)),
		Bytes: p.Append(nil, 0)[:p.Opcode.HeaderLen()+kept],
	}
	if b.Inbound {
		t.inbound(&r, b.Port, p)
	} else {
		t.outbound(&r, b, p)
	}
	t.add(r)
}

// outbound completes the record of a packet that leaves a port.
func (t *tracer) outbound(r *trace.Record, b *network.Burst, p *rocev2.Packet) {
	r.QPN, r.PeerQPN = verbs.GSIQPN, p.DestQPN
	to := b.Port.Neighbour(p.Route.Dst)
	if to != nil {
		r.PeerNode, r.PeerDevice = to.Node, to.Device
	}
	if !b.Port.Carries() || to != nil && !to.Carries() {
		r.Fate, r.Reason = trace.Dropped, "the link is down"
	} else if b.Port.SeparatedFrom(to) {
		r.Fate, r.Reason = trace.Dropped, "the nodes are cut off from each other"
	}
	if b.Flow == nil {
		return
	}
	r.PID, r.QPN = b.Flow.PID, b.Flow.QPN
	switch o := t.qps[b.Flow.Order]; {
	case o == nil: // destroyed while its packet was held
	case p.Opcode.Op().IsControl():
	case p.Opcode.Op().IsResponse():
		r.Request = o.requestsOf(t.qpAt(to, p.DestQPN)).find(p.PSN).request()
	default:
		s := o.own.find(p.PSN)
		r.Request, r.Retry = s.request(), s.see(p.PSN) && b.Fate != network.Released
	}
}

// inbound completes the record of a packet that has come from another machine.
func (t *tracer) inbound(r *trace.Record, port *network.Port, p *rocev2.Packet) {
	r.Inbound, r.QPN, r.PeerQPN = true, p.DestQPN, p.SrcQPN
	o := t.qpAt(port, p.DestQPN)
	if o == nil {
		return
	}
	r.PID, r.PeerQPN = o.qp.Context().PID(), o.sender(p)
	if p.Opcode.Op().IsResponse() {
		r.Request = o.own.find(p.PSN).request()
	} else if !p.Opcode.Op().IsControl() {
		s := o.foreignSpan(p)
		r.Request, r.Retry = s.request(), s.see(p.PSN)
	}
}
