// Package daemon is all that one gsiwd runs: a rack, the kernel that programs
// see, the observers that were asked for, and the control socket.
package daemon

import (
	"errors"
	"os"
	"sync"

	"go.uber.org/zap"

	"gsiw/control"
	"gsiw/internal/capture"
	"gsiw/internal/engine"
	"gsiw/internal/host"
	"gsiw/internal/host/kernel"
	"gsiw/internal/netdev"
	"gsiw/internal/network"
	"gsiw/internal/observe"
	"gsiw/internal/rack"
	"gsiw/internal/spec"
	"gsiw/internal/trace"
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
	*kernel.Kernel

	log     *zap.Logger
	rack    *rack.Rack
	capture *capture.Writer
	trace   *trace.Writer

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
	d.following.Go(d.followNetwork)
	return d, nil
}

func (d *Daemon) start(opts Options) (err error) {
	if d.watcher, err = netdev.Watch(); err != nil {
		return err
	}
	interfaces, err := netdev.Read()
	if err != nil {
		return err
	}
	taps, err := d.createRecords(opts)
	if err != nil {
		return err
	}
	e, err := engine.New()
	if err != nil {
		return err
	}
	e.Do(func() {
		d.rack = rack.New(network.NewSwitch(e), opts.Seed, taps...)
		d.reasons.Tell = func(p observe.Problem) { e.Outside(func() { d.log.Info(p.String()) }, nil) }
		if d.rack.Observers = append(d.rack.Observers, &d.reasons); opts.Leaks {
			d.rack.Observers = append(d.rack.Observers, observe.Leaks(func(p observe.Problem) { e.Outside(func() { d.log.Warn(p.String()) }, nil) }))
		}
	})
	d.Kernel, err = kernel.New(host.New(d.rack.Fabric), opts.Devices, interfaces, d.log)
	return err
}

// createRecords opens the trace and the capture, if they are asked for.
func (d *Daemon) createRecords(opts Options) (taps []rack.Tap, err error) {
	if opts.Trace != "" {
		d.trace, err = trace.Create(opts.Trace, func(err error) { d.log.Warn("the trace has stopped, and the devices go on: " + err.Error()) })
		if err != nil {
			return nil, err
		}
		taps = append(taps, observe.Trace(d.trace))
	}
	if opts.Pcap != "" {
		if d.capture, err = capture.Create(opts.Pcap); err != nil {
			return nil, err
		}
		d.capture.OnError = func(err error) { d.log.Warn("the capture has stopped", zap.Error(err)) }
		taps = append(taps, rack.Capture(d.capture))
	}
	return taps, nil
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

// Problems returns what has gone wrong for programs, latest last.
func (d *Daemon) Problems() []observe.Problem { return engine.Get(d.rack.Engine, d.reasons.Problems) }

// Close stops the devices, completes the capture and the trace, and removes the sysfs tree.
func (d *Daemon) Close() error {
	var errs []error
	if d.watcher != nil {
		errs = append(errs, d.watcher.Close())
		d.following.Wait()
	}
	if d.Kernel != nil {
		errs = append(errs, d.Kernel.Close())
	}
	if d.rack != nil {
		d.rack.Close()
	}
	if d.capture != nil {
		errs = append(errs, d.capture.Close())
	}
	if d.trace != nil {
		errs = append(errs, d.trace.Close())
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
