package nic

import (
	"cmp"
	"slices"

	"gsiw/internal/infiniband"
	"gsiw/internal/network"
	"gsiw/internal/nic/address"
	"gsiw/internal/transport/peers"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

const gsiQKey = verbs.QKey(0x80010000)

// receiver is a port as the network sees it.
type receiver struct{ *Port }

func (p receiver) Carries() bool {
	return p.Active() && p.dev.Up() && p.dev.fabric.Now() >= p.mutedUntil
}

func (p receiver) Receive(from *network.Flow, packets []rocev2.Packet) {
	dest := packets[0].DestQPN
	q := p.dev.QP(dest)
	switch reason := p.WrongVersion(&packets[0].Route, q.sgidIndex); {
	case reason != "":
		p.net.Counters.Discarded += uint64(len(packets))
		p.dropped(q, reason)
	case dest == verbs.GSIQPN:
		p.receiveMADs(p.admit(nil, infiniband.DefaultPKey, packets))
	case dest == verbs.MulticastQPN:
		for _, q := range p.dev.registry.groups[packets[0].Route.Dst] {
			if q.port == p.Port && (from != &q.pump.Flow || !q.cfg.BlockOwnMulticast) {
				q.receive(from, packets)
			}
		}
	case q != nil:
		q.receive(from, packets)
	default:
		p.net.Counters.NoQP += uint64(len(packets))
		if answer, ok := peers.Refusal(&packets[0]); ok {
			p.net.SendPacket(answer)
		}
	}
}

// sgidIndex returns the GID index of a QP that exists, and is connected.
func (q *QP) sgidIndex() (int, bool) {
	if q == nil || q.cfg.Type == verbs.UD || q.HasPeers() || q.State() < verbs.StateRTR {
		return 0, false
	}
	return int(q.Query().Addr.SGIDIndex), true
}

func (q *QP) receive(from *network.Flow, packets []rocev2.Packet) {
	if packets = q.port.admit(q, q.pump.PKey, packets); len(packets) > 0 {
		q.pump.Receive(from, packets)
	}
}

// admit returns the packets that are in the partition of a QP, which is nil for QP1.
func (p *Port) admit(q *QP, own infiniband.PKey, packets []rocev2.Packet) []rocev2.Packet {
	packets, reason := p.Admit(own, packets)
	if reason != "" {
		p.dropped(q, reason)
	}
	return packets
}

func (p *Port) dropped(q *QP, reason string) {
	origin := Origin{Device: p.dev}
	if q != nil {
		origin = q.origin()
	}
	p.dev.fabric.Emit(Note{origin, "a packet was dropped", reason})
}

// MAD is a management datagram that came to QP1.
type MAD struct {
	Port  *Port
	Route rocev2.Route
	Data  []byte
}

// OnMAD sets what is called, through Defer, for each MAD that arrives.
func (d *Device) OnMAD(fn func(MAD)) { d.onMAD = fn }

// SendMAD sends a management datagram from QP1 to QP1, and keeps data. It may be lost.
func (p *Port) SendMAD(route rocev2.Route, data []byte) {
	route.HopLimit = cmp.Or(route.HopLimit, address.DefaultHopLimit)
	route.SrcPort = cmp.Or(route.SrcPort, rocev2.SourcePort(route.FlowLabel, verbs.GSIQPN, verbs.GSIQPN))
	p.gsiPSN = p.gsiPSN.Add(1)
	p.net.SendPacket(rocev2.Packet{
		Route: route, Opcode: rocev2.UD.Opcode(rocev2.SendOnly), PKey: uint16(infiniband.DefaultPKey), PSN: p.gsiPSN,
		DestQPN: verbs.GSIQPN, SrcQPN: verbs.GSIQPN, QKey: gsiQKey, Payload: data,
	})
}

func (p *Port) receiveMADs(packets []rocev2.Packet) {
	// maxDeferred bounds what a flood of MADs can queue, as QP1's receives would.
	const maxDeferred = 1 << 14
	d := p.dev
	for i := range packets {
		switch in := &packets[i]; {
		case in.Opcode != rocev2.UD.Opcode(rocev2.SendOnly) || d.onMAD == nil || d.fabric.Deferred() >= maxDeferred:
			p.net.Counters.Discarded++
		case in.QKey != gsiQKey:
			p.net.Counters.QKeyViolations++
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
