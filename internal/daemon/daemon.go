// Package daemon puts devices and the Linux interfaces to them together, as
// the kernel that programs see.
package daemon

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"gsiw/control"
	"gsiw/internal/capture"
	"gsiw/internal/cm"
	"gsiw/internal/netdev"
	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/spec"
	"gsiw/internal/trace"
	"gsiw/internal/uapi/sysfs"
	"gsiw/internal/uapi/ucma"
)

// Options configure a Daemon.
type Options struct {
	Devices []spec.Device
	// Pcap, if not empty, names the file that gets every packet.
	Pcap string
	// Trace, if not empty, names the file that gets every step.
	Trace string
	// Leaks asks for a log of what each program leaves undestroyed.
	Leaks bool
	// Seed decides random faults.
	Seed uint64
	Log  *zap.Logger
}

// Daemon is a group of devices. It implements uapi.Kernel.
type Daemon struct {
	// Fabric runs the devices. Its lock also guards tree, problems and cleared.
	Fabric *nic.Fabric

	log      *zap.Logger
	devices  []*device // by the number of their node
	cm       *cm.Manager
	ucma     *ucma.Server
	tree     *sysfs.Tree
	capture  *capture.Writer
	trace    *trace.Writer
	problems problemLog
	cleared  []control.Rule // the latest, for the report

	users users

	host      atomic.Pointer[netdev.Host]
	watcher   *netdev.Watcher
	following sync.WaitGroup
}

// A device is a NIC, with what the kernel knows of it.
type device struct {
	*nic.Device
	card     *profile.Card
	bindings []binding // by port
}

// New makes the devices, and opens their sockets and the capture.
func New(opts Options) (*Daemon, error) {
	d := &Daemon{log: opts.Log}
	if err := d.start(opts); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	d.following.Go(d.followNetwork)
	return d, nil
}

func (d *Daemon) start(opts Options) (err error) {
	if d.watcher, err = netdev.Watch(); err != nil {
		return err
	}
	host, err := netdev.Read()
	if err != nil {
		return err
	}
	d.host.Store(&host)
	bindings, err := bind(opts.Devices, host)
	if err != nil {
		return err
	}
	if d.tree, err = sysfs.New(); err != nil {
		return err
	}
	if err = d.createRecords(opts); err != nil {
		return err
	}
	engine := nic.Options{Seed: opts.Seed, Capture: d.capture, Trace: d.trace, IsLocal: d.isLocal, Problem: d.noteProblem}
	if opts.Leaks {
		engine.Leak = d.noteLeak
	}
	if d.Fabric, err = nic.New(engine); err != nil {
		return err
	}

	d.Fabric.Lock()
	defer d.Fabric.Unlock()
	for i, s := range opts.Devices {
		if err := d.addDevice(s, bindings[i], host); err != nil {
			return err
		}
	}
	// Watchers are told in this order, so sysfs is current when rdma_cm wakes a program.
	d.Fabric.Watch(func(*nic.Device, nic.Change) { d.updateTree() })
	d.cm = cm.New(d.Fabric, rand.Uint64())
	d.ucma = ucma.New(d.Fabric, d.cm)
	return d.tree.Show(d.describe())
}

// createRecords opens the capture and the trace, if they are asked for.
func (d *Daemon) createRecords(opts Options) (err error) {
	if opts.Pcap != "" {
		if d.capture, err = capture.Create(opts.Pcap); err != nil {
			return err
		}
		d.capture.OnError = func(err error) { d.log.Warn("the capture has stopped", zap.Error(err)) }
	}
	if opts.Trace != "" {
		d.trace, err = trace.Create(opts.Trace, func(err error) { d.log.Warn("the trace has stopped, and the devices go on: " + err.Error()) })
	}
	return err
}

func (d *Daemon) addDevice(s spec.Device, bindings []binding, host netdev.Host) error {
	cfg := nic.Config{Name: s.Name, Profile: s.Card.Name, GUID: guidOf(bindings[0].mac), Model: s.Model, Memlock: s.Memlock}
	for _, b := range bindings {
		cfg.Ports = append(cfg.Ports, nic.PortConfig{Link: b.link(host, nil)})
	}
	cfg.Ports[0].Listen = s.Listen
	dev, err := d.Fabric.AddDevice(cfg)
	if err != nil {
		return fmt.Errorf("start %w", err)
	}
	d.devices = append(d.devices, &device{Device: dev, card: s.Card, bindings: bindings})
	return nil
}

func (d *Daemon) isLocal(addr netip.Addr) bool {
	_, ok := d.host.Load().Owner(addr)
	return ok
}

// followNetwork keeps the ports in step with their interfaces, until Close.
func (d *Daemon) followNetwork() {
	for {
		host, err := d.watcher.Next()
		switch {
		case errors.Is(err, os.ErrClosed):
			return
		case err != nil:
			d.log.Warn("a change to the network was missed", zap.Error(err))
			continue
		}
		d.host.Store(&host)
		d.Fabric.Lock()
		for _, dev := range d.devices {
			dev.follow(host)
		}
		d.Fabric.Unlock()
	}
}

func (dev *device) follow(host netdev.Host) {
	for i, p := range dev.Ports() {
		old := p.Link()
		l := dev.bindings[i].link(host, old.Addrs)
		if l.Down != old.Down || l.MTU != old.MTU || l.IfIndex != old.IfIndex || !slices.Equal(l.Addrs, old.Addrs) {
			p.SetLink(l)
		}
	}
}

// Close stops the devices, completes the capture and removes the sysfs tree.
func (d *Daemon) Close() error {
	var errs []error
	if d.watcher != nil {
		errs = append(errs, d.watcher.Close())
		d.following.Wait()
	}
	if d.cm != nil {
		d.Fabric.Lock()
		d.cm.Close()
		d.Fabric.Unlock()
	}
	if d.Fabric != nil {
		d.Fabric.Close()
	}
	if d.capture != nil {
		errs = append(errs, d.capture.Close())
	}
	if d.trace != nil {
		d.trace.Close()
	}
	if d.tree != nil {
		errs = append(errs, d.tree.Close())
	}
	return errors.Join(errs...)
}

// Flush writes out what the capture and the trace have buffered.
func (d *Daemon) Flush() error {
	if d.trace != nil {
		d.trace.Flush()
	}
	if d.capture == nil {
		return nil
	}
	return d.capture.Flush()
}
