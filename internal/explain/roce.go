package explain

import (
	"cmp"
	"slices"

	"gsiw/internal/mad"
	"gsiw/internal/trace"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// restartDistance is the jump in PSNs beyond which a queue pair is taken to
// have been connected anew, rather than to have lost or repeated packets.
const restartDistance = 1 << 16

// flowKey names the packets from one host to one queue pair.
type flowKey struct {
	src, dst        verbs.GID
	qpn             verbs.QPN
	rocev2.Contexts // of DC and SRD
}

// flow is what is known of those packets.
type flow struct {
	sender              verbs.QPN // which no RC or UC header names; 0 until it can be inferred
	requests, responses sequence
}

// sequence follows the PSNs of one kind of packet.
type sequence struct {
	started   bool
	highest   verbs.PSN
	afterRead bool // which uses up a number of PSNs that depends on the unknown MTU
}

// requestKey names a request by what its response repeats.
type requestKey struct {
	requester, responder verbs.GID
	psn                  verbs.PSN
}

// offerKey names a CM REQ by what its REP repeats.
type offerKey struct {
	requester verbs.GID
	id        mad.CommID
}

type roceNarrator struct {
	emit     func(Event)
	flows    map[flowKey]*flow
	unpaired map[requestKey]verbs.QPN // the destination; 0 if several had that PSN
	offers   map[offerKey]verbs.QPN
}

func newRoCENarrator(emit func(Event)) roceNarrator {
	return roceNarrator{emit, map[flowKey]*flow{}, map[requestKey]verbs.QPN{}, map[offerKey]verbs.QPN{}}
}

func (n *roceNarrator) datagram(route rocev2.Route, ipID uint16, b []byte, truncated bool) {
	if truncated || route.CheckICRC(b, ipID) {
		n.packet(route, b, truncated, true)
		return
	}
	size := mergedSize(route, ipID, b)
	if size == 0 {
		n.packet(route, b, false, false)
		return
	}
	for packet := range slices.Chunk(b, size) {
		n.packet(route, packet, false, route.CheckICRC(packet, ipID))
		ipID++
	}
}

// mergedSize returns the size of the packets in a datagram that was captured
// before segmentation offload or after its inverse, or 0 if it is not one.
func mergedSize(route rocev2.Route, ipID uint16, b []byte) int {
	const least, most = rocev2.BTHLen + rocev2.ICRCLen, 4096 + 64
	for size := least; size <= min(most, len(b)-least); size += 4 {
		if (*rocev2.BTH)(b[size:]).PKey() == (*rocev2.BTH)(b).PKey() && route.CheckICRC(b[:size], ipID) {
			return size
		}
	}
	return 0
}

func (n *roceNarrator) packet(route rocev2.Route, b []byte, truncated, goodICRC bool) {
	e := Event{Kind: trace.KindPacket, From: Party{Host: route.From()}, To: Party{Host: route.To()}, Bytes: b, hasCRC: !truncated}
	p := rocev2.Packet{Route: route}
	var err error
	if truncated {
		err = p.Decode(headersOnly(b))
	} else {
		err = p.Decode(b)
	}
	if len(b) >= rocev2.BTHLen {
		e.To.QPN = (*rocev2.BTH)(b).DestQPN()
	}
	if e.Text = count(len(b), "byte") + carrier(&route); err == nil {
		e.Text = describePacket(&p, truncated)
	}
	switch {
	case !goodICRC && len(b) >= rocev2.BTHLen+rocev2.ICRCLen:
		e.mark(BadCRC, "the ICRC is wrong, so the receiver drops this packet")
	case len(b) >= rocev2.BTHLen && (*rocev2.BTH)(b).Opcode() == congestionNotification:
		e.Text = "congestion notification"
	case err != nil && truncated:
		e.mark(Incomplete, "too little of the packet was captured to decode it")
	case err != nil:
		e.mark(Malformed, "%v", err)
	case p.Opcode.Service() == rocev2.UD:
		n.followDatagram(&p, &e)
	case p.Opcode.Op().IsControl():
		if e.From.QPN = p.SrcQPN; p.Opcode.Op() == rocev2.Refuse {
			e.mark(Rejection, "the receiver has no such QP or context, or has another key")
		}
	default:
		n.followConnected(&p, &e)
	}
	n.emit(e)
}

func carrier(r *rocev2.Route) string {
	if r.LRH.SLID != 0 {
		return " on InfiniBand"
	}
	return " to the RoCEv2 port"
}

// congestionNotification is the opcode of a CNP (A17.9.3), which only real NICs send.
const congestionNotification = 0x81

// headersOnly makes a packet without a payload of the start of a longer one.
func headersOnly(b []byte) []byte {
	if len(b) < rocev2.BTHLen {
		return nil
	}
	h := (*rocev2.BTH)(b)
	n := h.Opcode().HeaderLen()
	if len(b) < n {
		return nil
	}
	const padCount = 0x30 // of the BTH's second byte
	packet := slices.Concat(b[:n], make([]byte, rocev2.ICRCLen))
	packet[1] &^= padCount
	return packet
}

// followDatagram learns from the CM which queue pairs are connected.
func (n *roceNarrator) followDatagram(p *rocev2.Packet, e *Event) {
	e.From.QPN = p.SrcQPN
	if p.DestQPN != verbs.GSIQPN {
		return
	}
	m, err := mad.Parse(p.Payload)
	if err != nil {
		return // QP1 carries other classes too, and the text says so
	}
	src, dst := p.Route.Src, p.Route.Dst
	switch message := m.Message.(type) {
	case *mad.REQ:
		key := offerKey{src, message.Local}
		if _, seen := n.offers[key]; seen {
			e.mark(Retransmission, "the request has had no answer")
		}
		remember(n.offers, maxFlows, key, message.QPN)
	case *mad.REP:
		key := offerKey{dst, message.Remote}
		if qpn, ok := n.offers[key]; ok {
			delete(n.offers, key)
			remember(n.flows, maxFlows, flowKey{src: src, dst: dst, qpn: qpn}, &flow{sender: message.QPN})
			remember(n.flows, maxFlows, flowKey{src: dst, dst: src, qpn: message.QPN}, &flow{sender: qpn})
		}
	case *mad.REJ:
		delete(n.offers, offerKey{dst, message.Remote})
		e.mark(Rejection, "%v", message.Reason)
	}
}

func (n *roceNarrator) flow(key flowKey) *flow {
	f := n.flows[key]
	if f == nil {
		f = new(flow)
		remember(n.flows, maxFlows, key, f)
	}
	return f
}

func (n *roceNarrator) followConnected(p *rocev2.Packet, e *Event) {
	f := n.flow(flowKey{p.Route.Src, p.Route.Dst, p.DestQPN, p.Contexts})
	if f.sender = cmp.Or(p.SrcQPN, f.sender); f.sender == 0 {
		n.pair(p, f)
	}
	e.From.QPN = f.sender
	if p.Opcode.Parts()&rocev2.HasAETH != 0 {
		markSyndrome(p, e)
	}
	switch op := p.Opcode.Op(); {
	case op == rocev2.Acknowledge:
	case op.IsResponse():
		// The PSNs of writes and sends lie between those of responses.
		f.responses.follow(p, e, op == rocev2.ReadResponseMiddle || op == rocev2.ReadResponseLast)
	default:
		f.requests.follow(p, e, !f.requests.afterRead)
	}
}

// pair connects two queue pairs when one answers a PSN that only the other has been sent.
func (n *roceNarrator) pair(p *rocev2.Packet, f *flow) {
	if !p.Opcode.Op().IsResponse() {
		key, qpn := requestKey{p.Route.Src, p.Route.Dst, p.PSN}, p.DestQPN
		if other, seen := n.unpaired[key]; seen && other != qpn {
			qpn = 0
		}
		remember(n.unpaired, maxFlows, key, qpn)
		return
	}
	if responder := n.unpaired[requestKey{p.Route.Dst, p.Route.Src, p.PSN}]; responder != 0 {
		if back := n.flow(flowKey{src: p.Route.Dst, dst: p.Route.Src, qpn: responder}); back.sender == 0 {
			f.sender, back.sender = responder, p.DestQPN
		}
	}
}

func (s *sequence) follow(p *rocev2.Packet, e *Event, consecutive bool) {
	switch ahead := p.PSN.Sub(s.highest); {
	case !s.started || ahead > restartDistance || ahead < -restartDistance:
	case ahead <= 0:
		e.mark(Retransmission, "PSN %d has been reached before", p.PSN)
		return
	case ahead > 1 && consecutive:
		e.mark(Gap, "PSN %d was due; %s missing before this one", s.highest.Add(1), count(ahead-1, "packet"))
	}
	*s = sequence{started: true, highest: p.PSN, afterRead: p.Opcode.Op() == rocev2.ReadRequest}
}

func markSyndrome(p *rocev2.Packet, e *Event) {
	switch s := p.Syndrome; {
	case s.IsACK():
	case s.IsRNR():
		e.mark(NotReady, "no receive was posted; the sender waits %v before it tries again", s.RNRDelay())
	case s == rocev2.NAKSequence:
		e.mark(NAK, "the receiver has missed PSN %d; the sender goes back to it", p.PSN)
	case s == rocev2.NAKInvalidRequest:
		e.mark(NAK, "the receiver does not allow the operation, or the message is too long for it; the connection fails")
	case s == rocev2.NAKRemoteAccess:
		e.mark(NAK, "the key, the address range or the rights are wrong; the connection fails")
	case s == rocev2.NAKRemoteOperation:
		e.mark(NAK, "the receiver could not carry out a valid request; the connection fails")
	default:
		e.mark(Malformed, "the syndrome is reserved")
	}
}
