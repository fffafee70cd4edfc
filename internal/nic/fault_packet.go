package nic

import (
	"time"

	"gsiw/internal/fault"
	"gsiw/internal/mad"
	"gsiw/internal/trace"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

const (
	// reorderWait is how long a reordered packet waits for one to overtake it.
	reorderWait = time.Millisecond
	// maxHeldPackets bounds the delayed and reordered packets. More are lost.
	maxHeldPackets = 1 << 14
	// maxTries bounds a QP's record of how often each packet was sent.
	maxTries = 1 << 13
)

// fate is what the rules do to one transmission.
type fate struct {
	lost, duplicate, reorder, corrupt, disconnect bool
	delay                                         time.Duration
}

func (s *faultState) fateOf(subject *fault.Subject) (f fate) {
	for _, a := range s.match(fault.LevelPacket, subject) {
		f.lost = f.lost || a.Action == fault.Drop
		f.duplicate = f.duplicate || a.Action == fault.Duplicate
		f.reorder = f.reorder || a.Action == fault.Reorder
		f.corrupt = f.corrupt || a.Action == fault.Corrupt
		f.disconnect = f.disconnect || a.Action == fault.Disconnect
		f.delay += a.By
	}
	return f
}

// flow is a sender whose packets can overtake each other.
type flow struct {
	port *Port
	qp   *QP // nil for QP1
}

// sendFaulty sends one packet past the rules.
func (p *Port) sendFaulty(from *QP, packet []rocev2.Packet) {
	s := &p.dev.fabric.faults
	subject := p.packetSubject(from, &packet[0])
	fate, key := s.fateOf(&subject), flow{p, from}
	overtaken := s.overtaken[key]
	if t := s.fabric.trace; t != nil {
		t.sent(p, from, packet, fate.traced(overtaken == nil))
	}
	switch {
	case fate.lost:
		p.counters.Lost++
		return
	case fate.corrupt:
		p.sendCorrupt(&packet[0])
	case fate.reorder && overtaken == nil:
		s.overtaken[key] = p.hold(from, &packet[0], reorderWait+fate.delay, func() { delete(s.overtaken, key) })
		return
	case fate.delay > 0:
		p.hold(from, &packet[0], fate.delay, func() {})
	default:
		p.carry(packet)
	}
	if fate.duplicate {
		p.carry(packet)
	}
	if overtaken != nil {
		overtaken.Set(0)
	}
}

// hold sends a copy of a packet later, and returns the timer that does so.
func (p *Port) hold(from *QP, packet *rocev2.Packet, d time.Duration, done func()) *Timer {
	f := p.dev.fabric
	var held []rocev2.Packet
	if f.faults.held < maxHeldPackets {
		held = append(held, clonePacket(packet))
		f.faults.held++
	} else {
		p.counters.Lost++
		d = 0
	}
	return f.after(d, func() {
		f.faults.held -= len(held)
		done()
		if f.trace != nil {
			f.trace.sent(p, from, held, trace.Released)
		}
		p.carry(held)
	})
}

// sendCorrupt flips one bit under the ICRC, for which the receiver drops the packet.
func (p *Port) sendCorrupt(packet *rocev2.Packet) {
	if !p.carries() {
		p.counters.Lost++
		return
	}
	f, route := p.dev.fabric, packet.Route
	datagram := packet.Append(nil, 0)
	datagram[len(datagram)/2] ^= 1
	if f.opts.Capture != nil {
		f.opts.Capture.RawRoCE(f.wallTime(), route, datagram)
	}
	if to := p.neighbour(route.Dst); to != nil {
		to.counters.Malformed++
	} else if p.socket != nil && !p.socket.closed {
		p.socket.udp.SendRaw(route, datagram)
	}
}

func (p *Port) packetSubject(from *QP, packet *rocev2.Packet) fault.Subject {
	s := p.subject(from)
	s.Peer, s.Op = packet.Route.Dst.Addr(), packetOp(packet)
	if from == nil {
		return s
	}
	first, peerFirst := from.core.FirstPSNs()
	if packet.Opcode.Op().IsResponse() {
		first = peerFirst
	}
	s.PSN = int(packet.PSN.Add(-int(first)))
	s.Try = from.faults.countTry(tryKey{packet.PSN, s.Op})
	return s
}

type tryKey struct {
	psn verbs.PSN
	op  fault.Op
}

// countTry returns which transmission of a packet this is. It remembers the
// latest maxTries packets or more, which is over a window.
func (q *qpFaults) countTry(key tryKey) int {
	if q.tries == nil || len(q.tries) >= maxTries {
		q.olderTries, q.tries = q.tries, map[tryKey]int{}
	}
	q.tries[key] = max(q.tries[key], q.olderTries[key]) + 1
	return q.tries[key]
}

var packetOps = [32]fault.Op{
	rocev2.SendFirst: fault.OpSend, rocev2.SendMiddle: fault.OpSend,
	rocev2.SendLast: fault.OpSend, rocev2.SendOnly: fault.OpSend,
	rocev2.SendLastImm: fault.OpSendImm, rocev2.SendOnlyImm: fault.OpSendImm,
	rocev2.SendLastInv: fault.OpSendInv, rocev2.SendOnlyInv: fault.OpSendInv,
	rocev2.WriteFirst: fault.OpWrite, rocev2.WriteMiddle: fault.OpWrite,
	rocev2.WriteLast: fault.OpWrite, rocev2.WriteOnly: fault.OpWrite,
	rocev2.WriteLastImm: fault.OpWriteImm, rocev2.WriteOnlyImm: fault.OpWriteImm,
	rocev2.ReadRequest: fault.OpRead, rocev2.AtomicWrite: fault.OpAtomicWrite,
	rocev2.CompareSwap: fault.OpCompareSwap, rocev2.FetchAdd: fault.OpFetchAdd,
	rocev2.ReadResponseFirst: fault.OpReadResponse, rocev2.ReadResponseMiddle: fault.OpReadResponse,
	rocev2.ReadResponseLast: fault.OpReadResponse, rocev2.ReadResponseOnly: fault.OpReadResponse,
	rocev2.Acknowledge: fault.OpAck, rocev2.AtomicAcknowledge: fault.OpAtomicAck,
}

var madOps = map[mad.Attr]fault.Op{
	mad.AttrREQ: fault.OpCMReq, mad.AttrMRA: fault.OpCMMRA, mad.AttrREJ: fault.OpCMRej,
	mad.AttrREP: fault.OpCMRep, mad.AttrRTU: fault.OpCMRTU,
	mad.AttrDREQ: fault.OpCMDreq, mad.AttrDREP: fault.OpCMDrep,
	mad.AttrSIDRReq: fault.OpCMSIDRReq, mad.AttrSIDRRep: fault.OpCMSIDRRep,
}

func packetOp(p *rocev2.Packet) fault.Op {
	op := p.Opcode.Op()
	switch {
	case p.SrcQPN == verbs.GSIQPN:
		m, err := mad.Parse(p.Payload)
		if err != nil {
			return 0
		}
		return madOps[m.Message.Attr()]
	case op == rocev2.Acknowledge && p.Syndrome.IsRNR():
		return fault.OpRNR
	case op == rocev2.Acknowledge && p.Syndrome.IsNAK():
		return fault.OpNAK
	}
	return packetOps[op]
}
