package address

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
func (p *Table) versions() int {
	if p.link.RoCEv1 {
		return 2
	}
	return 1
}

// GIDTableLen returns the number of entries in the port's GID table.
func (p *Table) GIDTableLen() int {
	switch {
	case p.net.Transport == verbs.IWARP || p.lone:
		return 1
	case p.net.Transport == verbs.InfiniBand:
		return infiniband.GIDTableLen
	}
	return GIDTableLen * p.versions()
}

// GID returns an entry of the GID table. An empty one is ENODATA.
func (p *Table) GID(index int) (verbs.GID, error) {
	var gid verbs.GID
	switch n := index / p.versions(); {
	case index < 0 || index >= p.GIDTableLen():
		return gid, invalid("GID index %d is outside the table, which has %d entries", index, p.GIDTableLen())
	case p.net.Transport == verbs.IWARP:
		copy(gid[:], p.link.MAC[:])
	case p.lone:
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
func (p *Table) IsV1(index int) bool { return p.link.RoCEv1 && index%2 == 0 }

// GIDIndex returns the index of the entry that holds gid, or -1. On RoCE it is that of v2.
func (p *Table) GIDIndex(gid verbs.GID) int {
	if p.LID() != 0 && gid == p.net.GID {
		return 0
	}
	return (slices.Index(p.link.Addrs, gid.Addr())+1)*p.versions() - 1
}

// WrongVersion returns why the port drops the packets on a route, if they are of a
// RoCE version that it does not speak. sgidIndex gives the GID that their QP is
// connected from, if it is.
func (p *Table) WrongVersion(route *rocev2.Route, sgidIndex func() (int, bool)) (reason string) {
	switch {
	case !p.link.RoCEv1 && route.V1:
		return fmt.Sprintf("%v sent it from a RoCE v1 GID, and this port has only RoCE v2", route.Src)
	case p.link.RoCEv1:
		if index, connected := sgidIndex(); connected && p.IsV1(index) != route.V1 {
			version := map[bool]string{true: "RoCE v1", false: "RoCE v2"}
			return fmt.Sprintf("%v sent it from a %s GID, and this QP's GID index %d is of %s", route.Src, version[route.V1], index, version[!route.V1])
		}
	}
	return ""
}
