// Package kernel is the RDMA subsystem of one host, as its programs see it: the
// devices that were asked for, with their nodes, sysfs, netlink and rdma_cm. It
// ties each port to one of the machine's interfaces, and follows that.
//
// Its exported methods are called from outside the engine.
package kernel

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync/atomic"
	"syscall"

	"go.uber.org/zap"

	"gsiw/internal/check"
	"gsiw/internal/cm"
	"gsiw/internal/engine"
	"gsiw/internal/host"
	"gsiw/internal/netdev"
	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/spec"
	"gsiw/internal/uapi"
	"gsiw/internal/uapi/ibdev"
	"gsiw/internal/uapi/nldev"
	"gsiw/internal/uapi/sysfs"
	"gsiw/internal/uapi/ucma"
	"gsiw/internal/uapi/uverbs"
	"gsiw/verbs"
)

// Kernel implements uapi.Kernel.
type Kernel struct {
	Host *host.Host

	log     *zap.Logger
	network netdev.Host
	devices []*device // by the number of their node
	cm      *cm.Manager
	ucma    *ucma.Server
	tree    *sysfs.Tree
	closed  bool
}

// A device is a NIC, with what the kernel knows of it.
type device struct {
	*nic.Device
	card     *profile.Card
	bindings []binding // by port
	opened   atomic.Bool
}

// New makes the devices of a machine whose interfaces are network, and opens their
// sockets. On a node of a cluster, that has an interface for each port. The sysfs
// tree goes inside the directory parent, unless that is empty.
func New(h *host.Host, specs []spec.Device, network netdev.Host, parent string, log *zap.Logger) (*Kernel, error) {
	plan, newTree := bind, sysfs.New
	if h.Name != "" {
		plan = bindInOrder
	}
	if parent != "" {
		newTree = func() (*sysfs.Tree, error) { return sysfs.NewIn(parent) }
	}
	bindings, err := plan(specs, network)
	if err != nil {
		return nil, err
	}
	k := &Kernel{Host: h, log: log, network: network}
	if k.tree, err = newTree(); err != nil {
		return nil, err
	}
	var described []ibdev.Device
	if h.Do(func() { err, described = k.start(specs, bindings), k.describe() }); err == nil {
		err = k.tree.Show(described)
	}
	if err != nil {
		_ = k.Close()
		return nil, err
	}
	return k, nil
}

func (k *Kernel) start(specs []spec.Device, bindings [][]binding) error {
	h := k.Host
	h.HasAddr = func(addr netip.Addr) bool {
		_, ok := k.network.Owner(addr)
		return ok
	}
	for i, s := range specs {
		cfg := nic.Config{Name: s.Name, Profile: s.Card.Name, GUID: guidOf(bindings[i][0].mac), Model: s.Model, Memlock: s.Memlock}
		for _, b := range bindings[i] {
			cfg.Ports = append(cfg.Ports, nic.PortConfig{Link: b.link(k.network, nil), GUID: guidOf(b.mac), PKeys: s.PKeys})
		}
		cfg.Ports[0].Listen = s.Listen
		dev, err := h.AddDevice(cfg)
		if err != nil {
			return fmt.Errorf("start %w", err)
		}
		k.devices = append(k.devices, &device{Device: dev, card: s.Card, bindings: bindings[i]})
	}
	h.Watch(func(*nic.Device, nic.Change) { k.updateTree() })
	k.cm = cm.New(h, rand.Uint64())
	k.ucma = ucma.New(h, k.cm)
	return nil
}

// Follow keeps the ports in step with their interfaces.
func (k *Kernel) Follow(network netdev.Host) {
	k.Host.Do(func() {
		k.network = network
		for _, dev := range k.devices {
			for i, p := range dev.Ports() {
				old := p.Link()
				l := dev.bindings[i].link(network, old.Addrs)
				if l.Down != old.Down || l.MTU != old.MTU || l.IPMTU != old.IPMTU || l.IfIndex != old.IfIndex || !slices.Equal(l.Addrs, old.Addrs) {
					p.SetLink(l)
				}
			}
		}
	})
}

// Close ends the connections, unplugs the devices and removes the sysfs tree.
func (k *Kernel) Close() (err error) {
	if k.cm != nil {
		k.Host.Do(k.cm.Close) // whose last messages leave before the ports close
	}
	k.Host.Do(func() {
		k.Host.Unplug()
		k.closed = true
		k.Host.Outside(func() { err = k.tree.Close() }, nil) // after any update that is under way
	})
	return err
}

// Root implements uapi.Kernel.
func (k *Kernel) Root() string { return k.tree.Root() }

// Refresh implements uapi.Kernel.
func (k *Kernel) Refresh(string) { k.Host.Do(k.updateTree) }

func (k *Kernel) updateTree() {
	if k.closed {
		return
	}
	described := k.describe()
	k.Host.Outside(func() {
		if err := k.tree.Show(described); err != nil {
			k.log.Warn("sysfs is out of date", zap.Error(err))
		}
	}, nil)
}

// Open implements uapi.Kernel.
func (k *Kernel) Open(c uapi.Caller, name string) (uapi.File, error) {
	if name == ibdev.CMNode.Name {
		return k.ucma.Open(c.Process())
	}
	for number, dev := range k.devices {
		if name == (ibdev.Device{Number: number}).Node().Name {
			dev.opened.Store(true)
			file, err := uverbs.Open(dev.Device, dev.card)
			if err != nil {
				return nil, err
			}
			return daemonUsers.add(file), nil
		}
	}
	return nil, verbs.Errorf(syscall.ENOENT, "there is no device node %s", name)
}

// Opened reports whether a program has opened a device of a profile, and so has its provider.
func (k *Kernel) Opened(p *profile.Profile) bool {
	return slices.ContainsFunc(k.devices, func(dev *device) bool { return dev.card.Profile == p && dev.opened.Load() })
}

// Netlink implements uapi.Kernel.
func (k *Kernel) Netlink(_ uapi.Caller, request []byte) [][]byte {
	return nldev.Answer(netlinkSource{k}, request)
}

// netlinkSource enters the engine only to take its snapshots.
type netlinkSource struct{ *Kernel }

func (s netlinkSource) Devices() []ibdev.Device {
	return engine.Get(s.Host.Engine, func() []ibdev.Device {
		s.Host.Outside(nil, nil) // waits for sysfs, where the program looks next
		return s.describe()
	})
}

func (s netlinkSource) Resources(index uint32) (r ibdev.Resources) {
	s.Host.Do(func() {
		if n := slices.IndexFunc(s.devices, func(dev *device) bool { return dev.Up() && dev.Index() == index }); n >= 0 {
			r = s.resources(s.devices[n].Device)
		}
	})
	return r
}

// CopyOnFork is true unless a device spec says otherwise: nothing is pinned, so fork needs no care.
func (s netlinkSource) CopyOnFork() bool { return !check.Of(s.Host.Fabric).NoCopyOnFork() }
