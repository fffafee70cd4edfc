package nic

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"syscall"

	"gsiw/reset"
	"gsiw/verbs"
)

// Config describes a device.
type Config struct {
	Name    string
	Profile string // for display
	GUID    uint64
	Model   Model
	Memlock uint64 // the most bytes that one process may register; 0 for no limit
	Ports   []PortConfig
}

// Device is one NIC.
type Device struct {
	fabric *Fabric
	cfg    Config
	ports  []*Port

	index    uint32
	sequence reset.Sequence
	back     *Timer
	registry *registry
	contexts []*Context // dead ones too, until they close
	opened   uint32

	doorbells reset.Table
	stats     Stats
	onMAD     func(MAD)
	listeners map[netip.AddrPort]*Listener
	streams   map[*Stream]struct{}
}

// Stats count a device's work requests.
type Stats struct {
	SendRequests uint64 // taken from send queues
	Received     uint64 // receives that succeeded
	Succeeded    uint64 // sends and receives, signalled or not
	Failed       uint64
	Flushed      uint64
}

// AddDevice makes a device, and opens the sockets of ports that listen.
func (f *Fabric) AddDevice(cfg Config) (*Device, error) {
	if slices.ContainsFunc(f.devices, func(d *Device) bool { return d.cfg.Name == cfg.Name }) {
		return nil, fmt.Errorf("two devices are named %s", cfg.Name)
	}
	cfg.Model = cfg.Model.Without(0)
	d := &Device{fabric: f, cfg: cfg, listeners: map[netip.AddrPort]*Listener{}, streams: map[*Stream]struct{}{}}
	d.back = f.NewTimer(func() { d.sequence.Finish(resetSteps{d}) })
	for i, pc := range cfg.Ports {
		p, err := newPort(d, uint8(i+1), pc)
		if err != nil {
			d.close()
			return nil, fmt.Errorf("%s: %w", cfg.Name, err)
		}
		d.ports = append(d.ports, p)
	}
	f.devices = append(f.devices, d)
	f.indexPorts()
	resetSteps{d}.Register()
	return d, nil
}

func (d *Device) close() {
	for _, l := range d.listeners {
		l.Close()
	}
	for s := range d.streams {
		s.Close()
	}
	for _, p := range d.ports {
		p.close()
	}
}

// Fabric returns the fabric that the device is part of.
func (d *Device) Fabric() *Fabric { return d.fabric }

// Name returns the device's name.
func (d *Device) Name() string { return d.cfg.Name }

// Profile returns the name of the device's profile.
func (d *Device) Profile() string { return d.cfg.Profile }

// GUID returns the node GUID.
func (d *Device) GUID() uint64 { return d.cfg.GUID }

// Model returns what the device can do. It must not be changed.
func (d *Device) Model() *Model { return &d.cfg.Model }

// Index returns the netlink index, which is new at each registration.
func (d *Device) Index() uint32 { return d.index }

// Phase returns where the device is in the reset sequence.
func (d *Device) Phase() reset.Phase { return d.sequence.Phase() }

// Up reports whether the device is registered.
func (d *Device) Up() bool { return d.Phase().Up() }

// Resets returns how many times the device has been reset or removed.
func (d *Device) Resets() uint64 { return d.sequence.Count() }

// Stats returns the counts of work requests.
func (d *Device) Stats() Stats { return d.stats }

// Doorbells returns the doorbell recovery table.
func (d *Device) Doorbells() *reset.Table { return &d.doorbells }

// Ports returns the ports, from number 1.
func (d *Device) Ports() []*Port { return d.ports }

// Port returns the port with number n.
func (d *Device) Port(n uint8) (*Port, error) {
	if n == 0 || int(n) > len(d.ports) {
		return nil, invalid("%s has no port %d: its ports are 1 to %d", d.cfg.Name, n, len(d.ports))
	}
	return d.ports[n-1], nil
}

// Contexts returns the open contexts, oldest first, including dead ones.
func (d *Device) Contexts() []*Context { return slices.Clone(d.contexts) }

// QP returns the live QP with number n, or nil.
func (d *Device) QP(n verbs.QPN) *QP {
	if !d.Up() {
		return nil
	}
	return d.registry.qps.used[uint32(n)]
}

// liveQPs returns the QPs of the current registration, oldest first.
func (d *Device) liveQPs() []*QP {
	all := map[*QP]struct{}{}
	for _, c := range d.liveContexts() {
		maps.Copy(all, c.qps)
	}
	return inOrder(all)
}

func (d *Device) liveContexts() []*Context {
	return slices.DeleteFunc(d.Contexts(), (*Context).Dead)
}

// raise gives every live context an event about the device or one of its ports.
func (d *Device) raise(e verbs.Event, port uint8) {
	for _, c := range d.liveContexts() {
		c.raise(e, port)
	}
}

func (d *Device) require(f Feature, what string) error {
	if !d.cfg.Model.Has(f) {
		return verbs.Errorf(syscall.EOPNOTSUPP, "%s does not support %s", d.cfg.Name, what)
	}
	return nil
}

// Report passes on a problem that a layer above the device has found.
func (d *Device) Report(p Problem) {
	p.Device = d.cfg.Name
	if t := d.fabric.trace; t != nil {
		t.note(p)
	}
	d.fabric.report(p)
}
