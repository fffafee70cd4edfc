package nic

import (
	"fmt"
	"slices"

	"gsiw/internal/infiniband"
	"gsiw/wire/rocev2"
)

// admit returns the packets that are in the partition of a QP, or of QP1 if that is nil.
func (p *Port) admit(q *QP, packets []rocev2.Packet) []rocev2.Packet {
	own, origin := infiniband.DefaultPKey, Origin{Device: p.dev}
	if q != nil {
		own, origin = q.pkey, q.origin()
	}
	foreign := func(packet rocev2.Packet) bool { return !own.Admits(infiniband.PKey(packet.PKey)) }
	i := slices.IndexFunc(packets, foreign)
	if i < 0 {
		return packets
	}
	p.dev.fabric.Emit(Note{origin, "a packet was dropped", fmt.Sprintf(
		"its P_Key is %#04x and the QP's is %#04x; they must name one partition, and one must be a full member", packets[i].PKey, own)})
	kept := slices.DeleteFunc(slices.Clone(packets), foreign)
	p.net.Counters.BadPKey += uint64(len(packets) - len(kept))
	return kept
}

// markPartition gives a QP's packets its P_Key. They are made with the default one.
func (q *QP) markPartition(packets []rocev2.Packet) {
	for i := 0; q.pkey != infiniband.DefaultPKey && i < len(packets); i++ {
		packets[i].PKey = uint16(q.pkey)
	}
}
