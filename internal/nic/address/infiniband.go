package address

import (
	"fmt"
	"slices"

	"gsiw/internal/infiniband"
	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// LID returns the port's address in its subnet, or 0 if it is not on InfiniBand.
func (p *Table) LID() verbs.LID { return p.net.LID }

// PKeys returns the P_Key table, which must not be changed.
func (p *Table) PKeys() []infiniband.PKey { return p.pkeys }

// Admit returns the packets that are in the partition own, and why any were dropped.
func (p *Table) Admit(own infiniband.PKey, packets []rocev2.Packet) (kept []rocev2.Packet, reason string) {
	foreign := func(packet rocev2.Packet) bool { return !own.Admits(infiniband.PKey(packet.PKey)) }
	i := slices.IndexFunc(packets, foreign)
	if i < 0 {
		return packets, ""
	}
	kept = slices.DeleteFunc(slices.Clone(packets), foreign)
	p.net.Counters.BadPKey += uint64(len(packets) - len(kept))
	return kept, fmt.Sprintf("its P_Key is %#04x and the QP's is %#04x; they must name one partition, and one must be a full member", packets[i].PKey, own)
}

// pkeyTable returns a table that starts with the default partition.
func pkeyTable(t verbs.Transport, others []infiniband.PKey) []infiniband.PKey {
	table := []infiniband.PKey{infiniband.DefaultPKey}
	if t != verbs.InfiniBand {
		return table
	}
	table = append(table, others...)
	return append(table, make([]infiniband.PKey, infiniband.PKeyTableLen-len(table))...)
}

// routeByLID is Route for InfiniBand. Nothing is looked up there, so an address
// that leads nowhere is accepted, and its packets are lost. A route without a GRH
// is given the GIDs of its ports all the same, by which the two ends know each other.
func (p *Table) routeByLID(a *verbs.AHAttr) (path qp.Path, err error) {
	const slMask = 0xf
	r, to := &path.Route, p.net.PortAt(a.DLID)
	path.MTU, r.LRH = p.link.MTU, rocev2.LRH{SLID: p.LID(), DLID: a.DLID, SL: a.SL & slMask, Global: a.Global}
	if a.Global {
		r.Dst, r.FlowLabel, r.TrafficClass, r.HopLimit = a.DGID, a.FlowLabel&flowLabelMask, a.TrafficClass, a.HopLimit
		r.Src, err = p.GID(int(a.SGIDIndex))
	} else if r.Src = p.net.GID; to != nil {
		r.Dst = to.GID
	}
	var reason string
	switch group := infiniband.IsGroup(a.DLID); {
	case err != nil, to != nil && to.GID == r.Dst, group && r.Dst.Addr().IsMulticast():
		return path, err
	case group:
		reason = fmt.Sprintf("LID %#x is a multicast group's, so the address needs is_global and the group's GID", a.DLID)
	case to == nil:
		reason = fmt.Sprintf("no port has LID %d; InfiniBand needs the peer's in dlid, even beside a GID", a.DLID)
	default:
		reason = fmt.Sprintf("the port at LID %d has GID %v, not %v", a.DLID, to.GID, r.Dst)
	}
	p.warn(reason)
	return path, nil
}
