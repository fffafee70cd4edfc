// Package address is the addresses of one port: its table of GIDs, its LID and
// its P_Keys, and the route that an address vector leads to from there.
//
// It may look other ports up on the switch. It knows no QP, and raises no event.
package address

import (
	"net/netip"
	"slices"
	"syscall"

	"gsiw/internal/infiniband"
	"gsiw/internal/network"
	"gsiw/verbs"
)

// GIDTableLen is the number of entries of each RoCE version in a port's GID table.
const GIDTableLen = 32

// Link is the state of the interface behind a port.
type Link struct {
	Netdev  string
	IfIndex int
	MAC     [6]byte
	MTU     verbs.MTU
	IPMTU   int // the interface's own; if 0, the usual one for MTU
	Down    bool
	// Addrs are in the order of the GID table; a zero one is an empty entry.
	// An iWARP port has them too, although its one GID is its MAC address,
	// and an InfiniBand port has them for rdma_cm alone.
	Addrs []netip.Addr
	// RoCEv1 gives each address two entries, as most cards do: one of RoCE v1,
	// and then one of v2.
	RoCEv1 bool
}

// ipMTU returns the size of the largest IP packet: 1500 for a path MTU of 1024,
// and a jumbo frame for 4096.
func (l Link) ipMTU() int {
	const jumbo, slack = 9000, 1500 - 1024
	switch {
	case l.IPMTU != 0:
		return l.IPMTU
	case l.MTU == verbs.MTU4096:
		return jumbo
	}
	return l.MTU.Bytes() + slack
}

// clone copies l, with the addresses as a GID table can hold them.
func (l Link) clone() Link {
	l.Addrs = slices.Clone(l.Addrs[:min(len(l.Addrs), GIDTableLen)])
	for i, a := range l.Addrs {
		l.Addrs[i] = network.Plain(a)
	}
	return l
}

// Table is the addresses of a port.
type Table struct {
	net   *network.Port
	link  Link
	pkeys []infiniband.PKey
	// lone is set where the one GID is the main address, and all that counts in an address vector.
	lone bool
	// warn hears why an address leads nowhere, where that is no error.
	warn func(reason string)
}

// New returns the table of a port, which on InfiniBand may be in partitions besides the default one.
func New(net *network.Port, l Link, pkeys []infiniband.PKey, loneGID bool, warn func(reason string)) *Table {
	p := &Table{net: net, pkeys: pkeyTable(net.Transport, pkeys), lone: loneGID, warn: warn}
	p.Follow(l)
	return p
}

// Link returns the state of the port's interface.
func (p *Table) Link() Link { return p.link.clone() }

// Down is Link().Down, without the copy.
func (p *Table) Down() bool { return p.link.Down }

// Follow takes on a new state of the interface, and tells the switch.
func (p *Table) Follow(l Link) {
	p.link = l.clone()
	p.net.Configure(p.link.Addrs, p.link.ipMTU())
}

// Moved returns the link with its main address at the next empty entry of the
// table, as when an address goes and returns while its old entry is in use.
func (p *Table) Moved() Link {
	l, from := p.Link(), p.mainIndex(true)
	l.Addrs = append(l.Addrs, make([]netip.Addr, GIDTableLen-len(l.Addrs))...)
	if from < 0 {
		from = p.mainIndex(false)
	}
	for i := 1; from >= 0 && i < GIDTableLen; i++ {
		if to := (from + i) % GIDTableLen; !l.Addrs[to].IsValid() {
			l.Addrs[from], l.Addrs[to] = l.Addrs[to], l.Addrs[from]
			return l
		}
	}
	return p.Link()
}

func invalid(format string, args ...any) error { return verbs.Errorf(syscall.EINVAL, format, args...) }
