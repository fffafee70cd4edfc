package nic

import (
	"fmt"
	"maps"
	"slices"
	"syscall"

	"gsiw/internal/engine"
	"gsiw/internal/network"
	"gsiw/internal/nic/model"
	"gsiw/qp"
	"gsiw/reset"
	"gsiw/verbs"
)

// Config describes a device.
type Config struct {
	// Node names the device's machine in a cluster, and Place counts that from 0.
	Node    string
	Place   int
	Name    string
	Profile string // for display
	GUID    uint64
	Model   model.Model
	Memlock uint64 // the most bytes that one process may register; 0 for no limit
	Ports   []PortConfig
	// Changed, if not nil, hears of each change, and may use the fabric freely.
	Changed func(*Device, Change)
}

// Change is what happened to a device.
type Change uint8

// The changes.
const (
	Registered   Change = iota // added, or back from a reset
	Unregistered               // reset or removed
	PortChanged                // link state, MTU or GIDs
)

// Device is one NIC.
type Device struct {
	fabric *Fabric
	cfg    Config
	ports  []*Port

	index    uint32
	sequence reset.Sequence
	back     *engine.Timer
	registry *registry
	contexts []*Context // dead ones too, until they close
	opened   uint32

	doorbells reset.Table
	stats     Stats
	onMAD     func(MAD)
}

// Stats count a device's work requests.
type Stats struct {
	SendRequests uint64 // taken from send queues
	Received     uint64 // receives that succeeded
	Succeeded    uint64 // sends and receives, signalled or not
	Failed       uint64
	Flushed      uint64
}

// NewDevice makes a device, and opens the sockets of ports that listen. Start registers it.
func (f *Fabric) NewDevice(cfg Config) (*Device, error) {
	if f.batch == nil {
		f.batch = qp.NewBatch()
	}
	cfg.Model = cfg.Model.Without(0)
	d := &Device{fabric: f, cfg: cfg}
	d.back = f.NewTimer(func() { d.sequence.Finish(resetSteps{d}) })
	for i, pc := range cfg.Ports {
		p, err := newPort(d, uint8(i+1), pc)
		if err != nil {
			d.Close()
			return nil, fmt.Errorf("%s: %w", cfg.Name, err)
		}
		d.ports = append(d.ports, p)
	}
	return d, nil
}

// Start registers a new device.
func (d *Device) Start() { resetSteps{d}.Register() }

// Close unplugs the device's ports.
func (d *Device) Close() {
	for _, p := range d.ports {
		p.net.Close()
	}
}

func (d *Device) announce(c Change) {
	if d.fabric.Emit(Changed{Origin{Device: d}, c}); d.cfg.Changed != nil {
		d.cfg.Changed(d, c)
	}
}

// Fabric returns the fabric that the device is part of.
func (d *Device) Fabric() *Fabric { return d.fabric }

// Node returns the name of the device's machine, which is empty without a cluster.
func (d *Device) Node() string { return d.cfg.Node }

// Name returns the device's name.
func (d *Device) Name() string { return d.cfg.Name }

// Profile returns the name of the device's profile.
func (d *Device) Profile() string { return d.cfg.Profile }

// GUID returns the node GUID.
func (d *Device) GUID() uint64 { return d.cfg.GUID }

// Memlock returns the most bytes that one process may register, or 0 if the device sets no limit.
func (d *Device) Memlock() uint64 { return d.cfg.Memlock }

// Model returns what the device can do. It must not be changed.
func (d *Device) Model() *model.Model { return &d.cfg.Model }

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

// resolve returns the port and the path of a QP's or address handle's address vector.
func (d *Device) resolve(a *verbs.AHAttr) (p *Port, path qp.Path, err error) {
	if p, err = d.Port(a.Port); err == nil {
		path, err = p.Resolve(a)
	}
	return p, path, err
}

// PortAt returns the device's port that is plugged in there, or nil.
func (d *Device) PortAt(at *network.Port) *Port {
	if i := int(at.Num) - 1; i < len(d.ports) && d.ports[i].net == at {
		return d.ports[i]
	}
	return nil
}

// Contexts returns the open contexts, oldest first, including dead ones.
func (d *Device) Contexts() []*Context { return slices.Clone(d.contexts) }

// QP returns the live QP with number n, or nil.
func (d *Device) QP(n verbs.QPN) *QP {
	if !d.Up() {
		return nil
	}
	return d.registry.qps.Get(uint32(n))
}

// LiveQPs returns the QPs of the current registration, oldest first.
func (d *Device) LiveQPs() []*QP {
	all := map[*QP]struct{}{}
	for _, c := range d.liveContexts() {
		maps.Copy(all, c.qps)
	}
	return inOrder(all)
}

func (d *Device) liveContexts() []*Context {
	return slices.DeleteFunc(d.Contexts(), (*Context).Dead)
}

// Raise gives every live context an event about the device, or about one of its
// ports, and reports whether there was any.
func (d *Device) Raise(e verbs.Event, port uint8) bool {
	contexts := d.liveContexts()
	for _, c := range contexts {
		c.raise(e, port)
	}
	return len(contexts) > 0
}

func (d *Device) require(f model.Feature, what string) error {
	if !d.cfg.Model.Has(f) {
		return verbs.Errorf(syscall.EOPNOTSUPP, "%s does not support %s", d.cfg.Name, what)
	}
	return nil
}
