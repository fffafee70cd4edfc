// Package device is an RDMA NIC for Go programs. It runs in the calling
// process, on the engine that gsiwd gives to other programs.
//
// Every method is safe for concurrent use. Errors that Linux has an errno for
// wrap it.
package device

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net/netip"
	"os"

	"gsiw/internal/cm"
	"gsiw/internal/engine"
	"gsiw/internal/host"
	"gsiw/internal/local"
	"gsiw/internal/network"
	"gsiw/internal/nic"
	"gsiw/internal/nic/address"
	"gsiw/internal/nic/model"
	"gsiw/internal/rack"
	"gsiw/verbs"
)

// ErrClosed is returned by an object that has been closed, or whose device has.
var ErrClosed = errors.New("device: use of a closed object")

// Config describes a device. The zero value is a private RoCE device at 127.0.0.1.
type Config struct {
	Transport verbs.Transport
	Addr      netip.Addr
	// Listen puts the device on the network at Addr, which the machine must
	// have. Without it the device opens no socket, and reaches only those on its switch.
	Listen bool
	MTU    verbs.MTU // MTU1024 if zero, which fits Ethernet
	Seed   uint64    // of random faults
}

// Device is one NIC with one port and one protection domain.
type Device struct {
	sw         *Switch
	ownsSwitch bool
	net        *network.Switch
	rack       *rack.Rack
	host       *host.Host
	nic        *nic.Device
	ctx        *nic.Context
	pd         *nic.PD
	cm         *cm.Manager
	addr       netip.Addr
	mtu        verbs.MTU
	closed     chan struct{}
}

// Open makes a device, on a switch of its own.
func Open(cfg Config) (*Device, error) {
	sw, err := NewSwitch()
	if err != nil {
		return nil, err
	}
	d, err := sw.Open(cfg)
	if err != nil {
		return nil, errors.Join(err, sw.Close())
	}
	d.ownsSwitch = true
	return d, nil
}

func (d *Device) start(cfg Config) (err error) {
	if d.mtu > verbs.MTU4096 {
		return errors.New("device: the MTU must be one of verbs.MTU256 to verbs.MTU4096")
	} else if cfg.Transport != verbs.RoCE && cfg.Transport != verbs.IWARP {
		return errors.New("device: the transport must be verbs.RoCE or verbs.IWARP")
	}
	port := nic.PortConfig{Link: address.Link{MTU: d.mtu, Addrs: []netip.Addr{d.addr}}}
	if cfg.Listen {
		port.Listen = d.addr
	}
	d.rack = rack.New(d.net, cfg.Seed)
	d.host = host.New(d.rack.Fabric)
	const name = "gsiw0"
	addr := d.addr.As16()
	d.nic, err = d.host.AddDevice(nic.Config{
		Name: name, GUID: guid(addr), Model: model.Full(cfg.Transport), Ports: []nic.PortConfig{port},
	})
	if err != nil {
		return err
	}
	if d.ctx, err = d.nic.Open(nic.ContextConfig{PID: os.Getpid()}); err != nil {
		return err
	}
	d.cm = cm.New(d.host, rand.Uint64())
	d.pd, err = d.ctx.AllocPD()
	return err
}

// guid makes a locally administered GUID from the end of an address.
func guid(addr [16]byte) uint64 {
	return 2<<56 | binary.BigEndian.Uint64(addr[8:])&(1<<56-1)
}

// do calls fn inside the engine, unless the device or an object has been closed.
func (d *Device) do(objectClosed *bool, fn func() error) error {
	return engine.Get(d.net.Engine(), func() error {
		select {
		case <-d.closed:
			return ErrClosed
		default:
		}
		if objectClosed != nil && *objectClosed {
			return ErrClosed
		}
		return fn()
	})
}

// destroy closes an object, unless it is busy.
func (d *Device) destroy(closed *bool, object interface{ Destroy() error }) error {
	return d.do(closed, func() error {
		err := object.Destroy()
		*closed = err == nil
		return err
	})
}

// Addr returns the device's address, which is also its GID 0.
func (d *Device) Addr() netip.Addr { return d.addr }

// Inject puts a fault rule in force, such as "drop,prob=1%". After a reset or a
// removal the objects of the device only flush and close: open another.
func (d *Device) Inject(rule string) error {
	return d.do(nil, func() error {
		_, err := d.rack.Injector.Add(rule)
		return err
	})
}

// Close ends the device and all its objects.
func (d *Device) Close() error {
	if d.ownsSwitch {
		return d.sw.Close()
	}
	d.sw.mu.Lock()
	defer d.sw.mu.Unlock()
	return d.unplug()
}

// unplug is called with the switch's lock held.
func (d *Device) unplug() error {
	err := d.do(nil, func() error {
		d.cm.Close()
		d.ctx.Close()
		close(d.closed)
		return nil
	})
	if err == nil {
		d.rack.Do(d.host.Unplug) // after the connection manager's last messages have left
		d.sw.release(d)
	}
	return err
}

// Region is registered memory. In requests, local or remote, an address in it
// is an offset into its buffer.
type Region struct {
	dev    *Device
	mr     *nic.MR
	key    verbs.Key
	closed bool
}

// Register lets the device use buf. Leave the bytes of a request alone until
// its completion has been taken.
func (d *Device) Register(buf []byte, access verbs.Access) (*Region, error) {
	r := &Region{dev: d}
	err := d.do(nil, func() (err error) {
		if r.mr, err = local.Register(d.pd, buf, access); err == nil {
			r.key = r.mr.Key()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Key returns the region's L_Key, which is also its R_Key.
func (r *Region) Key() verbs.Key { return r.key }

// Slice returns the SGE list for length bytes at offset.
func (r *Region) Slice(offset, length int) []verbs.SGE {
	return []verbs.SGE{{Addr: uint64(offset), Length: uint32(length), LKey: r.key}}
}

// Close deregisters the region.
func (r *Region) Close() error { return r.dev.destroy(&r.closed, r.mr) }
