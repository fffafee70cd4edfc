package nic

import (
	"slices"

	"gsiw/internal/fault"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

const (
	gsiQKey     = verbs.QKey(0x80010000)
	defaultPKey = 0xffff
	pkeyBase    = 0x7fff // without the membership bit
)

// send puts packets on the link, past the fault rules. from is nil for QP1.
func (p *Port) send(from *QP, packets []rocev2.Packet) {
	if len(packets) == 0 {
		return
	}
	f := p.dev.fabric
	f.markActive()
	p.counters.SentPackets += uint64(len(packets))
	p.counters.SentBytes += payloadBytes(packets)
	if !f.faults.set.Armed(fault.LevelPacket) && len(f.faults.overtaken) == 0 {
		if f.trace != nil {
			f.trace.sent(p, from, packets, "")
		}
		p.carry(packets)
		return
	}
	for i := range packets {
		p.sendFaulty(from, packets[i:i+1])
	}
}

func payloadBytes(packets []rocev2.Packet) (n uint64) {
	for i := range packets {
		n += uint64(len(packets[i].Payload))
	}
	return n
}

// runLength returns how many packets at the front go the same way as the first.
func runLength(packets []rocev2.Packet) int {
	n := 1
	for n < len(packets) && packets[n].DestQPN == packets[0].DestQPN && packets[n].Route.Dst == packets[0].Route.Dst {
		n++
	}
	return n
}

// carry takes packets to where they are addressed: in memory, or to the socket.
func (p *Port) carry(packets []rocev2.Packet) {
	if !p.carries() {
		p.counters.Lost += uint64(len(packets))
		return
	}
	p.dev.fabric.record(packets)
	for len(packets) > 0 {
		run := packets[:runLength(packets)]
		packets = packets[len(run):]
		dst := run[0].Route.Dst
		switch to := p.neighbour(dst); {
		case to != nil:
			to.receive(run)
		case dst.Addr().IsMulticast():
			p.multicast(run)
		case p.socket != nil:
			p.socket.send(run)
		default:
			p.counters.Lost += uint64(len(run))
		}
	}
}

func (f *Fabric) record(packets []rocev2.Packet) {
	if w := f.opts.Capture; w != nil {
		for i := range packets {
			w.RoCE(f.wallTime(), &packets[i])
		}
	}
}

// receive takes packets that all have the same destination.
func (p *Port) receive(packets []rocev2.Packet) {
	if !p.carries() {
		p.counters.Lost += uint64(len(packets))
		return
	}
	p.counters.RcvdPackets += uint64(len(packets))
	p.counters.RcvdBytes += payloadBytes(packets)
	if slices.ContainsFunc(packets, foreignPartition) {
		kept := slices.DeleteFunc(slices.Clone(packets), foreignPartition)
		p.counters.BadPKey += uint64(len(packets) - len(kept))
		if packets = kept; len(kept) == 0 {
			return
		}
	}
	switch dest := packets[0].DestQPN; dest {
	case verbs.GSIQPN:
		p.receiveMADs(packets)
	case verbs.MulticastQPN:
		for _, q := range p.dev.registry.groups[packets[0].Route.Dst] {
			if q.port == p {
				q.receive(packets)
			}
		}
	default:
		if q := p.dev.QP(dest); q != nil {
			q.receive(packets)
		} else {
			p.counters.NoQP += uint64(len(packets))
		}
	}
}

func foreignPartition(p rocev2.Packet) bool { return p.PKey&pkeyBase != defaultPKey&pkeyBase }

func (q *QP) receive(packets []rocev2.Packet) {
	q.core.Receive(q.fabric().now, packets)
	q.hasten()
	q.review()
}

// MAD is a management datagram that came to QP1.
type MAD struct {
	Port  *Port
	Route rocev2.Route
	Data  []byte
}

// OnMAD sets what is called, through Defer, for each MAD that arrives.
func (d *Device) OnMAD(fn func(MAD)) { d.onMAD = fn }

// SendMAD sends a management datagram from QP1 to QP1. It may be lost.
func (p *Port) SendMAD(route rocev2.Route, data []byte) {
	if route.HopLimit == 0 {
		route.HopLimit = defaultHopLimit
	}
	if route.SrcPort == 0 {
		route.SrcPort = rocev2.SourcePort(route.FlowLabel, verbs.GSIQPN, verbs.GSIQPN)
	}
	p.gsiPSN = p.gsiPSN.Add(1)
	p.send(nil, []rocev2.Packet{{
		Route: route, Opcode: rocev2.UD.Opcode(rocev2.SendOnly), PKey: defaultPKey, PSN: p.gsiPSN,
		DestQPN: verbs.GSIQPN, SrcQPN: verbs.GSIQPN, QKey: gsiQKey, Payload: data,
	}})
}

func (p *Port) receiveMADs(packets []rocev2.Packet) {
	// maxDeferred bounds what a flood of MADs can queue, as QP1's receives would.
	const maxDeferred = 1 << 14
	d := p.dev
	for i := range packets {
		switch in := &packets[i]; {
		case in.Opcode != rocev2.UD.Opcode(rocev2.SendOnly) || d.onMAD == nil || d.fabric.deferred.len() >= maxDeferred:
			p.counters.Discarded++
		case in.QKey != gsiQKey:
			p.counters.QKeyViolations++
		default:
			m := MAD{Port: p, Route: in.Route, Data: slices.Clone(in.Payload)}
			d.fabric.Defer(func() {
				if d.Up() {
					d.onMAD(m)
				}
			})
		}
	}
}
