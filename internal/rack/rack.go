// Package rack puts the parts of a fabric together: an engine and a switch, fault
// rules, and the link that leads through them. Hosts are then built on it. It
// only wires, and is the one place that knows the order of the links.
package rack

import (
	"gsiw/internal/capture"
	"gsiw/internal/engine"
	"gsiw/internal/inject"
	"gsiw/internal/network"
	"gsiw/internal/nic"
)

// Rack is a fabric and its fault rules.
type Rack struct {
	*nic.Fabric
	Injector *inject.Injector
}

// A Tap wraps a link, to see all that is sent on it and what faults have made of that.
type Tap func(f *nic.Fabric, next network.Link) network.Link

// New returns a rack on a switch, which others may share. seed decides its
// random faults. The taps see each burst in the order given.
func New(sw *network.Switch, seed uint64, taps ...Tap) *Rack {
	f := &nic.Fabric{Engine: sw.Engine(), Switch: sw, Link: sw, Seed: seed}
	for i := range taps {
		f.Link = taps[len(taps)-1-i](f, f.Link)
	}
	in := inject.New(f, seed)
	f.Link, f.Faults, f.Observers = in.Wrap(f.Link), in, append(f.Observers, in)
	return &Rack{f, in}
}

// NewVirtual is New on a switch of its own, and on virtual time.
func NewVirtual(seed uint64, taps ...Tap) *Rack {
	return New(network.NewSwitch(engine.NewVirtual()), seed, taps...)
}

// Capture returns the tap that records packets in w.
func Capture(w *capture.Writer) Tap {
	return func(f *nic.Fabric, next network.Link) network.Link { return w.Wrap(next, f.Time) }
}
