package nic

import (
	"net/netip"
	"slices"
	"time"

	"gsiw/internal/infiniband"
	"gsiw/internal/network"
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

	// An InfiniBand port has a GUID, and may be in partitions besides the default one.
	GUID  uint64
	PKeys []infiniband.PKey
}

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

// Port is one port of a device.
type Port struct {
	dev    *Device
	link   Link
	net    *network.Port
	pkeys  []infiniband.PKey
	gsiPSN verbs.PSN

	forcedDown int           // how many faults keep it so
	mutedUntil time.Duration // it loses packets until then
}

func newPort(d *Device, num uint8, cfg PortConfig) (p *Port, err error) {
	p = &Port{dev: d, link: cfg.clone(), pkeys: pkeyTable(d.cfg.Model.Transport, cfg.PKeys)}
	p.net, err = d.fabric.Switch.AddPort(network.PortConfig{
		Receiver: receiver{p}, Node: d.cfg.Node, Device: d.cfg.Name, Num: num, Transport: d.cfg.Model.Transport, Link: d.fabric.Link, Listen: cfg.Listen,
		GID: infiniband.GID(cfg.GUID),
	})
	if err == nil {
		p.net.Configure(p.link.Addrs, p.link.ipMTU())
	}
	return p, err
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

// Device returns the device that the port is on.
func (p *Port) Device() *Device { return p.dev }

// Num returns the port's number.
func (p *Port) Num() uint8 { return p.net.Num }

// Link returns the state of the port's interface. Active says if the port is up.
func (p *Port) Link() Link { return p.link.clone() }

// Listen returns the port's address on the network, which is zero if it is private.
func (p *Port) Listen() netip.Addr { return p.net.Listen }

// Net returns the port's place on the network, which has its counters and streams.
func (p *Port) Net() *network.Port { return p.net }

// Active reports whether the port is up.
func (p *Port) Active() bool { return !p.link.Down && p.forcedDown == 0 }

// ForceDown keeps the port down until restore is called. It then goes on losing
// packets for as long as that says, as a link does while a switch learns of it.
func (p *Port) ForceDown() (restore func(mute time.Duration)) {
	p.change(func() { p.forcedDown++ })
	return func(mute time.Duration) {
		p.mutedUntil = max(p.mutedUntil, p.dev.fabric.Now()+mute)
		p.change(func() { p.forcedDown-- })
	}
}

// SetLink follows a change of the interface, and raises the events for it.
func (p *Port) SetLink(l Link) { p.change(func() { p.link = l.clone() }) }

// change applies fn to the port, and tells programs what came of it.
func (p *Port) change(fn func()) {
	wasActive, addrs := p.Active(), slices.Clone(p.link.Addrs)
	fn()
	p.net.Configure(p.link.Addrs, p.link.ipMTU())
	d := p.dev
	d.announce(PortChanged)
	// Behind the calls that bring sysfs up to date, so that a woken program finds it so.
	raise := func(e verbs.Event) { d.fabric.Outside(nil, func() { d.Raise(e, p.Num()) }) }
	switch {
	case wasActive && !p.Active():
		p.net.Counters.LinkDowned++
		raise(verbs.EventPortErr)
	case !wasActive && p.Active():
		raise(verbs.EventPortActive)
	}
	if d.cfg.Model.Transport == verbs.RoCE && !slices.Equal(addrs, p.link.Addrs) {
		raise(verbs.EventGIDChange)
	}
}

// MoveGID moves the port's main address to the next empty entry of the table,
// as happens when an address goes and returns while its old entry is in use.
func (p *Port) MoveGID() {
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
