package nic

import (
	"net/netip"
	"slices"
	"time"

	"gsiw/internal/infiniband"
	"gsiw/internal/network"
	"gsiw/internal/nic/address"
	"gsiw/verbs"
)

// PortConfig describes a port.
type PortConfig struct {
	address.Link
	// Listen puts the port on the network at this address, one of Link.Addrs.
	// Without it the port is private.
	Listen netip.Addr

	// An InfiniBand port has a GUID, and may be in partitions besides the default one.
	GUID  uint64
	PKeys []infiniband.PKey
}

// Port is one port of a device.
type Port struct {
	*address.Table
	dev    *Device
	net    *network.Port
	gsiPSN verbs.PSN

	forcedDown int           // how many faults keep it so
	mutedUntil time.Duration // it loses packets until then
}

func newPort(d *Device, num uint8, cfg PortConfig) (p *Port, err error) {
	p = &Port{dev: d}
	p.net, err = d.fabric.Switch.AddPort(network.PortConfig{
		Receiver: receiver{p}, Node: d.cfg.Node, Device: d.cfg.Name, Num: num, Transport: d.cfg.Model.Transport, Link: d.fabric.Link, Listen: cfg.Listen,
		GID: infiniband.GID(cfg.GUID),
	})
	if err == nil {
		p.Table = address.New(p.net, cfg.Link, cfg.PKeys, d.cfg.Model.Unspecified, func(reason string) {
			d.fabric.Emit(Note{Origin{Device: d}, "an address leads nowhere", reason})
		})
	}
	return p, err
}

// Device returns the device that the port is on.
func (p *Port) Device() *Device { return p.dev }

// Num returns the port's number.
func (p *Port) Num() uint8 { return p.net.Num }

// Listen returns the port's address on the network, which is zero if it is private.
func (p *Port) Listen() netip.Addr { return p.net.Listen }

// Net returns the port's place on the network, which has its counters and streams.
func (p *Port) Net() *network.Port { return p.net }

// Active reports whether the port is up.
func (p *Port) Active() bool { return !p.Down() && p.forcedDown == 0 }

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
func (p *Port) SetLink(l address.Link) { p.change(func() { p.Follow(l) }) }

// change applies fn to the port, and tells programs what came of it.
func (p *Port) change(fn func()) {
	wasActive, addrs := p.Active(), p.Link().Addrs
	fn()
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
	if d.cfg.Model.Transport == verbs.RoCE && !slices.Equal(addrs, p.Link().Addrs) {
		raise(verbs.EventGIDChange)
	}
}

// MaxDatagram returns that of the Quirks, or 0 if the port's MTU holds: it has been
// lowered, or the packets go through a socket.
func (p *Port) MaxDatagram() int {
	if p.Link().MTU < verbs.MTU4096 || p.Listen().IsValid() {
		return 0
	}
	return p.dev.Model().Quirks.MaxDatagram
}
