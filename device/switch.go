package device

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"syscall"

	"gsiw/internal/engine"
	"gsiw/internal/network"
	"gsiw/verbs"
)

// Switch joins devices of one program in memory. They need no socket, and may
// have any addresses. Each has fault rules of its own.
//
// RoCE devices work in parallel. The iWARP devices of a switch take turns.
type Switch struct {
	trunk network.Trunk
	iwarp *network.Switch // the two ends of a stream in memory need one engine

	mu      sync.Mutex             // held while a device is opened or closed
	devices map[netip.Addr]*Device // nil after Close
}

// NewSwitch returns a switch with no devices.
func NewSwitch() (*Switch, error) { return &Switch{devices: map[netip.Addr]*Device{}}, nil }

// Open makes a device on the switch, at an address that no other there has.
func (s *Switch) Open(cfg Config) (_ *Device, err error) {
	d := &Device{
		sw:     s,
		addr:   cmp.Or(cfg.Addr, netip.AddrFrom4([4]byte{127, 0, 0, 1})),
		mtu:    cmp.Or(cfg.MTU, verbs.MTU1024),
		closed: make(chan struct{}),
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.devices == nil {
		return nil, ErrClosed
	} else if s.devices[network.Plain(d.addr)] != nil {
		return nil, verbs.Errorf(syscall.EADDRINUSE, "device: the switch has a device at %v already", d.addr)
	}
	if d.net, err = s.netFor(cfg.Transport); err != nil {
		return nil, err
	}
	if err := d.do(nil, func() error { return d.start(cfg) }); err != nil {
		s.release(d)
		return nil, err
	}
	s.devices[network.Plain(d.addr)] = d
	return d, nil
}

// netFor returns the part of the switch that a new device is to be plugged into.
func (s *Switch) netFor(t verbs.Transport) (*network.Switch, error) {
	if t == verbs.IWARP && s.iwarp != nil {
		return s.iwarp, nil
	}
	e, err := engine.New()
	if err != nil {
		return nil, err
	}
	net := network.NewSwitch(e)
	if s.trunk.Join(net); t == verbs.IWARP {
		s.iwarp = net
	}
	return net, nil
}

// release is for a device that has been unplugged. The lock is held.
func (s *Switch) release(d *Device) {
	if delete(s.devices, network.Plain(d.addr)); d.net != s.iwarp {
		d.net.Engine().Close()
	}
}

// Close ends the switch and the devices that are left on it.
func (s *Switch) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.devices == nil {
		return ErrClosed
	}
	for _, d := range slices.Collect(maps.Values(s.devices)) {
		_ = d.unplug() // fails only for one that is no longer listed
	}
	if s.devices = nil; s.iwarp != nil {
		s.iwarp.Engine().Close()
	}
	return nil
}
