package nic

import (
	"net/netip"
	"slices"
	"time"

	"gsiw/qp"
	"gsiw/verbs"
)

// GIDTableLen is the number of entries of each RoCE version in a port's GID table.
const GIDTableLen = 32

// PortConfig describes a port.
type PortConfig struct {
	Link
	// Listen puts the port on the network at this address, one of Link.Addrs.
	// Without it the port is private.
	Listen netip.Addr
}

// Link is the state of the interface behind a port.
type Link struct {
	Netdev  string
	IfIndex int
	MAC     [6]byte
	MTU     verbs.MTU
	Down    bool
	// Addrs are in the order of the GID table; a zero one is an empty entry.
	// An iWARP port has them too, although its one GID is its MAC address.
	Addrs []netip.Addr
	// RoCEv1 gives each address two entries, as most cards do: one of RoCE v1,
	// and then one of v2.
	RoCEv1 bool
}

// PortCounters count a port's traffic.
type PortCounters struct {
	qp.Counters
	SentPackets, RcvdPackets uint64
	SentBytes, RcvdBytes     uint64 // of payload on RoCE, and of FPDUs on iWARP
	Malformed                uint64 // or with a bad ICRC
	BadPKey                  uint64
	NoQP                     uint64 // for a QP or group that is not there
	Lost                     uint64 // to a fault, or because the port was down
	LinkDowned               uint64
}

// Port is one port of a device.
type Port struct {
	dev      *Device
	num      uint8
	link     Link
	listen   netip.Addr
	socket   *socket // of a RoCE port that listens
	counters PortCounters
	gsiPSN   verbs.PSN

	faultDowns int           // port-down rules in force
	settled    time.Duration // packets are lost until then
}

func newPort(d *Device, num uint8, cfg PortConfig) (*Port, error) {
	p := &Port{dev: d, num: num, link: cfg.clone(), listen: cfg.Listen}
	var err error
	if p.listen.IsValid() && d.cfg.Model.Transport == verbs.RoCE {
		p.socket, err = openSocket(p)
	}
	return p, err
}

// clone copies l, with the addresses as a GID table can hold them.
func (l Link) clone() Link {
	l.Addrs = slices.Clone(l.Addrs[:min(len(l.Addrs), GIDTableLen)])
	for i, a := range l.Addrs {
		l.Addrs[i] = plain(a)
	}
	return l
}

func plain(a netip.Addr) netip.Addr { return a.Unmap().WithZone("") }

func (p *Port) close() {
	if p.socket != nil {
		p.socket.close()
	}
}

// Device returns the device that the port is on.
func (p *Port) Device() *Device { return p.dev }

// Num returns the port's number.
func (p *Port) Num() uint8 { return p.num }

// Link returns the state of the port's interface. Active says if the port is up.
func (p *Port) Link() Link { return p.link.clone() }

// Listen returns the port's address on the network, which is zero if it is private.
func (p *Port) Listen() netip.Addr { return p.listen }

// Counters returns the port's counters.
func (p *Port) Counters() PortCounters { return p.counters }

// Active reports whether the port is up.
func (p *Port) Active() bool { return !p.link.Down && p.faultDowns == 0 }

func (p *Port) carries() bool { return p.Active() && p.dev.Up() && p.dev.fabric.now >= p.settled }

// SetLink follows a change of the interface, and raises the events for it.
func (p *Port) SetLink(l Link) { p.change(func() { p.link = l.clone() }) }

// change applies fn to the port, and tells programs what came of it.
func (p *Port) change(fn func()) {
	wasActive, addrs := p.Active(), slices.Clone(p.link.Addrs)
	fn()
	d := p.dev
	d.fabric.indexPorts()
	d.fabric.announce(d, PortChanged) // first, so that a woken program finds sysfs current
	switch {
	case wasActive && !p.Active():
		p.counters.LinkDowned++
		d.raise(verbs.EventPortErr, p.num)
	case !wasActive && p.Active():
		d.raise(verbs.EventPortActive, p.num)
	}
	if d.cfg.Model.Transport == verbs.RoCE && !slices.Equal(addrs, p.link.Addrs) {
		d.raise(verbs.EventGIDChange, p.num)
	}
}

// moveGID moves the port's main address to the next empty entry of the table,
// as happens when an address goes and returns while its old entry is in use.
func (p *Port) moveGID() {
	addrs := append(p.link.Addrs, make([]netip.Addr, GIDTableLen-len(p.link.Addrs))...)
	from := p.mainIndex(true)
	if from < 0 {
		from = p.mainIndex(false)
	}
	for i := 1; from >= 0 && i < GIDTableLen; i++ {
		if to := (from + i) % GIDTableLen; !addrs[to].IsValid() {
			addrs[from], addrs[to] = addrs[to], addrs[from]
			p.change(func() { p.link.Addrs = addrs })
			return
		}
	}
}
