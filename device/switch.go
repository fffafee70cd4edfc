package device

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"gsiw/internal/engine"
	"gsiw/internal/network"
	"gsiw/verbs"
)

// Switch joins devices of one program in memory. They need no socket, and may
// have any addresses. Each has fault rules of its own.
type Switch struct {
	net     *network.Switch
	devices map[*Device]struct{}
	closed  bool
}

// NewSwitch returns a switch with no devices.
func NewSwitch() (*Switch, error) {
	e, err := engine.New()
	if err != nil {
		return nil, err
	}
	return &Switch{net: network.NewSwitch(e), devices: map[*Device]struct{}{}}, nil
}

// Open makes a device on the switch, at an address that no other there has.
func (s *Switch) Open(cfg Config) (*Device, error) {
	d := &Device{
		sw:     s,
		addr:   cmp.Or(cfg.Addr, netip.AddrFrom4([4]byte{127, 0, 0, 1})),
		mtu:    cmp.Or(cfg.MTU, verbs.MTU1024),
		closed: make(chan struct{}),
	}
	if err := d.do(nil, func() error { return d.start(cfg) }); err != nil {
		return nil, err
	}
	return d, nil
}

// Close ends the switch and the devices that are left on it.
func (s *Switch) Close() (err error) {
	var left []*Device
	s.net.Engine().Do(func() {
		if s.closed {
			err = ErrClosed
		}
		s.closed, left = true, slices.Collect(maps.Keys(s.devices))
	})
	for _, d := range left {
		_ = d.Close() // fails only if its owner has just closed it
	}
	s.net.Engine().Close()
	return err
}
