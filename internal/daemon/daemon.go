// Package daemon is all that one gsiwd runs: a rack, the kernel that programs
// see, the observers that were asked for, and the control socket.
package daemon

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"go.uber.org/zap"

	"gsiw/control"
	"gsiw/internal/capture"
	"gsiw/internal/check"
	"gsiw/internal/engine"
	"gsiw/internal/host"
	"gsiw/internal/host/kernel"
	"gsiw/internal/netdev"
	"gsiw/internal/network"
	"gsiw/internal/nic"
	"gsiw/internal/observe"
	"gsiw/internal/profile"
	"gsiw/internal/rack"
	"gsiw/internal/spec"
	"gsiw/internal/spool"
	"gsiw/internal/trace"
)

// Options configure a Daemon.
type Options struct {
	Devices []spec.Device
	// Nodes, if there are any, take the place of Devices.
	Nodes []Node
	// Enforce carries out the faults of nodes on their processes and their IP network.
	// It is called outside the engine, one call at a time.
	Enforce func(NodeStates)
	// Pcap, if not empty, names the file that gets every packet.
	Pcap string
	// Trace, if not empty, names the file that gets every step.
	Trace string
	// Leaks asks for a log of what each program leaves undestroyed.
	Leaks bool
	// Check, if not nil, has programs checked.
	Check *check.Options
	// Seed decides random faults.
	Seed uint64
	Log  *zap.Logger
}

// Daemon is a group of devices. It implements uapi.Kernel, as its first node.
type Daemon struct {
	*kernel.Kernel
	kernels []*kernel.Kernel
	cluster *cluster // nil without nodes

	log     *zap.Logger
	rack    *rack.Rack
	records []*spool.File  // the trace and the capture
	checker *check.Checker // or nil

	// These change only inside the engine.
	reasons observe.Reasons
	cleared []control.Rule // the latest, for the report

	watcher   *netdev.Watcher
	following sync.WaitGroup
}

// New makes the devices, and opens their sockets and the capture.
func New(opts Options) (*Daemon, error) {
	d := &Daemon{log: opts.Log}
	if err := d.start(opts); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Daemon) start(opts Options) (err error) {
	taps, err := d.createRecords(opts)
	if err != nil {
		return err
	}
	e, err := engine.New()
	if err != nil {
		return err
	}
	for _, file := range d.records {
		file.Later = func(flush func()) { e.Outside(flush, nil) }
	}
	e.Do(func() {
		d.rack = rack.New(network.NewSwitch(e), opts.Seed, taps...)
		if opts.Check != nil {
			d.checker = check.New(d.rack.Fabric, *opts.Check)
		}
		d.reasons.Tell = func(p observe.Problem) { e.Outside(func() { d.log.Info(p.String()) }, nil) }
		if d.rack.Observers = append(d.rack.Observers, &d.reasons); opts.Leaks {
			d.rack.Observers = append(d.rack.Observers, observe.Leaks(func(p observe.Problem) { e.Outside(func() { d.log.Warn(p.String()) }, nil) }))
		}
	})
	if len(opts.Nodes) > 0 {
		return d.startNodes(opts)
	}
	if d.watcher, err = netdev.Watch(); err != nil {
		return err
	}
	interfaces, err := netdev.Read()
	if err != nil {
		return err
	}
	if d.Kernel, err = kernel.New(host.New(d.rack.Fabric), opts.Devices, interfaces, "", d.log); err == nil {
		d.kernels = append(d.kernels, d.Kernel)
		d.following.Go(d.followNetwork)
	}
	return err
}

func (d *Daemon) startNodes(opts Options) error {
	d.cluster = newCluster(d, opts)
	d.rack.Injector.Nodes = d.cluster
	parent := ""
	for i, n := range opts.Nodes {
		k, err := kernel.New(&host.Host{Fabric: d.rack.Fabric, Name: n.Name, Place: i}, n.Devices, netdev.Host{Interfaces: n.Interfaces}, parent, d.log)
		if err != nil {
			return fmt.Errorf("%s: %w", n.Name, err)
		}
		d.kernels = append(d.kernels, k)
		d.Kernel, parent = d.kernels[0], d.kernels[0].Root()
	}
	return nil
}

// devices returns those of every node. It runs inside the engine.
func (d *Daemon) devices() (all []*nic.Device) {
	for _, k := range d.kernels {
		all = append(all, k.Host.Devices()...)
	}
	return all
}

// createRecords opens the trace and the capture, if they are asked for.
func (d *Daemon) createRecords(opts Options) (taps []rack.Tap, err error) {
	if opts.Trace != "" {
		file, err := d.createRecord("trace", opts.Trace)
		if err != nil {
			return nil, err
		}
		taps = append(taps, observe.Trace(trace.NewWriter(file)))
	}
	if opts.Pcap != "" {
		file, err := d.createRecord("capture", opts.Pcap)
		if err != nil {
			return nil, err
		}
		if taps = append(taps, rack.Capture(capture.NewWriter(file))); file.Flush() != nil {
			return nil, errors.New("the capture cannot be started")
		}
	}
	return taps, nil
}

func (d *Daemon) createRecord(what, path string) (*spool.File, error) {
	file, err := spool.Create(what, path)
	if err == nil {
		file.Failed = func(err error) { d.log.Warn(fmt.Sprintf("the %s has stopped, and the devices go on: %v", what, err)) }
		d.records = append(d.records, file)
	}
	return file, err
}

// followNetwork tells the kernel of changes to the machine's interfaces, until Close.
func (d *Daemon) followNetwork() {
	for {
		switch interfaces, err := d.watcher.Next(); {
		case errors.Is(err, os.ErrClosed):
			return
		case err != nil:
			d.log.Warn("a change to the network was missed", zap.Error(err))
		default:
			d.Follow(interfaces)
		}
	}
}

// Opened is that of any node's kernel.
func (d *Daemon) Opened(p *profile.Profile) bool {
	return slices.ContainsFunc(d.kernels, func(k *kernel.Kernel) bool { return k.Opened(p) })
}

// Problems returns what has gone wrong for programs, latest last.
func (d *Daemon) Problems() []observe.Problem { return engine.Get(d.rack.Engine, d.reasons.Problems) }

// Close stops the devices, completes the capture and the trace, and removes the sysfs tree.
func (d *Daemon) Close() error {
	var errs []error
	if d.watcher != nil {
		errs = append(errs, d.watcher.Close())
		d.following.Wait()
	}
	if d.cluster != nil {
		d.change(func() { d.cluster.enforce = func(NodeStates) {} }) // the nodes may be gone before a rule's time is up
	}
	for _, k := range slices.Backward(d.kernels) {
		errs = append(errs, k.Close())
	}
	if d.rack != nil {
		d.rack.Close()
	}
	for _, file := range d.records {
		errs = append(errs, file.Close())
	}
	return errors.Join(errs...)
}

// Flush writes out what the capture and the trace have buffered.
func (d *Daemon) Flush() (err error) {
	for _, file := range d.records {
		err = errors.Join(err, file.Flush())
	}
	return err
}
