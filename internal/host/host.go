// Package host is one machine: its devices, and which of them an IP address
// stands for. The connection manager (package cm) and the kernel interfaces
// (package kernel) are each built on one host.
//
// It may make devices and look at their ports. It runs inside the engine.
package host

import (
	"fmt"
	"net/netip"
	"slices"

	"gsiw/internal/nic"
)

// Host is a machine on a fabric.
type Host struct {
	*nic.Fabric
	// Name and Place are as Node and Place in nic.Config.
	Name  string
	Place int
	// HasAddr, if not nil, reports whether one of the machine's interfaces has an address.
	HasAddr func(netip.Addr) bool

	devices  []*nic.Device
	watchers []func(*nic.Device, nic.Change)
}

// New returns a host with no devices.
func New(f *nic.Fabric) *Host { return &Host{Fabric: f} }

// AddDevice makes a device and registers it.
func (h *Host) AddDevice(cfg nic.Config) (*nic.Device, error) {
	if slices.ContainsFunc(h.devices, func(d *nic.Device) bool { return d.Name() == cfg.Name }) {
		return nil, fmt.Errorf("two devices are named %s", cfg.Name)
	}
	cfg.Node, cfg.Place = h.Name, h.Place
	cfg.Changed = func(d *nic.Device, c nic.Change) {
		for _, fn := range h.watchers {
			fn(d, c)
		}
	}
	d, err := h.NewDevice(cfg)
	if err == nil {
		h.devices = append(h.devices, d)
		d.Start()
	}
	return d, err
}

// Devices returns every device, whatever its phase, in the order of AddDevice.
func (h *Host) Devices() []*nic.Device { return slices.Clone(h.devices) }

// Watch has fn told of each change from now on. fn may use the devices freely.
func (h *Host) Watch(fn func(*nic.Device, nic.Change)) { h.watchers = append(h.watchers, fn) }

// Unplug takes the devices off the network.
func (h *Host) Unplug() {
	for _, d := range h.devices {
		d.Close()
	}
}
