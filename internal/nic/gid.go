package nic

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"

	"gsiw/internal/infiniband"
	"gsiw/internal/network"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// versions returns how many entries of the GID table each address takes.
func (p *Port) versions() int {
	if p.link.RoCEv1 {
		return 2
	}
	return 1
}

// GIDTableLen returns the number of entries in the port's GID table.
func (p *Port) GIDTableLen() int {
	switch m := &p.dev.cfg.Model; {
	case m.Transport == verbs.IWARP || m.Unspecified:
		return 1
	case m.Transport == verbs.InfiniBand:
		return infiniband.GIDTableLen
	}
	return GIDTableLen * p.versions()
}

// GID returns an entry of the GID table. An empty one is ENODATA.
func (p *Port) GID(index int) (verbs.GID, error) {
	var gid verbs.GID
	switch n := index / p.versions(); {
	case index < 0 || index >= p.GIDTableLen():
		return gid, invalid("GID index %d is outside the table, which has %d entries", index, p.GIDTableLen())
	case p.dev.cfg.Model.Transport == verbs.IWARP:
		copy(gid[:], p.link.MAC[:])
	case p.dev.cfg.Model.Unspecified:
		gid = verbs.GIDOf(cmp.Or(network.Plain(p.net.Listen), p.MainAddr(true), p.MainAddr(false)))
	case p.LID() != 0 && index == 0:
		gid = p.net.GID
	case p.LID() != 0: // a card shows the prefix even where it has no GUID
		gid = infiniband.GID(0)
	case n >= len(p.link.Addrs) || !p.link.Addrs[n].IsValid():
		return gid, verbs.Errorf(syscall.ENODATA, "GID index %d is empty", index)
	default:
		gid = verbs.GIDOf(p.link.Addrs[n])
	}
	return gid, nil
}

// IsV1 reports whether an entry of the GID table is of RoCE v1.
func (p *Port) IsV1(index int) bool { return p.link.RoCEv1 && index%2 == 0 }

// GIDIndex returns the index of the entry that holds gid, or -1. On RoCE it is that of v2.
func (p *Port) GIDIndex(gid verbs.GID) int {
	if p.LID() != 0 && gid == p.net.GID {
		return 0
	}
	return (slices.Index(p.link.Addrs, gid.Addr())+1)*p.versions() - 1
}

// wrongVersion reports whether packets on a route are of a RoCE version that the
// port, or the QP that they are for, does not speak. A card drops those.
func (p *Port) wrongVersion(route *rocev2.Route, dest verbs.QPN) bool {
	if !route.V1 && !p.link.RoCEv1 {
		return false
	}
	problem := Note{Origin: Origin{Device: p.dev}, What: "a packet was dropped"}
	q := p.dev.QP(dest)
	if q != nil {
		problem.Origin = q.origin()
	}
	version := map[bool]string{true: "RoCE v1", false: "RoCE v2"}
	switch {
	case !p.link.RoCEv1:
		problem.Reason = fmt.Sprintf("%v sent it from a RoCE v1 GID, and this port has only RoCE v2", route.Src)
	case q == nil || q.cfg.Type == verbs.UD || q.HasPeers() || q.State() < verbs.StateRTR || p.IsV1(int(q.Query().Addr.SGIDIndex)) == route.V1:
		return false
	default:
		problem.Reason = fmt.Sprintf("%v sent it from a %s GID, and this QP's GID index %d is of %s",
			route.Src, version[route.V1], q.Query().Addr.SGIDIndex, version[!route.V1])
	}
	p.dev.fabric.Emit(problem)
	return true
}
