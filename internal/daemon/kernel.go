package daemon

import (
	"slices"
	"syscall"

	"go.uber.org/zap"

	"gsiw/internal/uapi"
	"gsiw/internal/uapi/ibdev"
	"gsiw/internal/uapi/nldev"
	"gsiw/internal/uapi/uverbs"
	"gsiw/verbs"
)

var _ uapi.Kernel = (*Daemon)(nil)

// Root implements uapi.Kernel.
func (d *Daemon) Root() string { return d.tree.Root() }

// Refresh implements uapi.Kernel.
func (d *Daemon) Refresh(string) {
	d.Fabric.Lock()
	defer d.Fabric.Unlock()
	d.updateTree()
}

func (d *Daemon) updateTree() {
	if err := d.tree.Show(d.describe()); err != nil {
		d.log.Warn("sysfs is out of date", zap.Error(err))
	}
}

// Open implements uapi.Kernel.
func (d *Daemon) Open(c uapi.Caller, name string) (uapi.File, error) {
	if name == ibdev.CMNode.Name {
		return d.ucma.Open(c.Process())
	}
	for number, dev := range d.devices {
		if name == (ibdev.Device{Number: number}).Node().Name {
			file, err := uverbs.Open(dev.Device, dev.card)
			if err != nil {
				return nil, err
			}
			return d.users.add(file), nil
		}
	}
	return nil, verbs.Errorf(syscall.ENOENT, "there is no device node %s", name)
}

// Netlink implements uapi.Kernel.
func (d *Daemon) Netlink(_ uapi.Caller, request []byte) [][]byte {
	return nldev.Answer(netlinkSource{d}, request)
}

// netlinkSource holds the fabric's lock only to take its snapshots.
type netlinkSource struct{ *Daemon }

func (s netlinkSource) Devices() []ibdev.Device {
	s.Fabric.Lock()
	defer s.Fabric.Unlock()
	return s.describe()
}

func (s netlinkSource) Resources(index uint32) ibdev.Resources {
	s.Fabric.Lock()
	defer s.Fabric.Unlock()
	n := slices.IndexFunc(s.devices, func(dev *device) bool { return dev.Up() && dev.Index() == index })
	if n < 0 {
		return ibdev.Resources{}
	}
	return s.resources(s.devices[n].Device)
}
