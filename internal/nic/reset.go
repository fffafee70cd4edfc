package nic

import (
	"gsiw/reset"
	"gsiw/verbs"
)

// Reset resets or removes the device.
func (d *Device) Reset(r reset.Request) {
	if d.Up() {
		d.fabric.Poll() // a request posted before the reset is outstanding, not late
	}
	d.sequence.Start(resetSteps{d}, d.fabric.Now(), r)
	if when, ok := d.sequence.Deadline(); ok {
		d.back.SetAt(when)
	} else {
		d.back.Stop()
	}
}

// Restore brings back at once a device that is down.
func (d *Device) Restore() {
	d.back.Stop()
	d.sequence.Finish(resetSteps{d})
}

// resetSteps is a device as the reset sequence sees it.
type resetSteps struct{ *Device }

func (d resetSteps) Halt() {
	for _, q := range d.LiveQPs() {
		q.leaveGroups()
		q.core.Halt()
	}
	for _, c := range d.liveContexts() {
		c.ownFlush = c.cfg.Halted != nil && c.cfg.Halted()
	}
	for _, p := range d.ports {
		p.net.Reset()
	}
}

func (d resetSteps) Flush() {
	for _, c := range d.liveContexts() {
		if c.ownFlush {
			continue
		}
		for _, q := range c.QPs() {
			q.core.Flush()
			q.pump.Turn()
		}
		for _, cq := range c.CQs() {
			cq.core.Wake()
		}
	}
}

func (d resetSteps) Unregister() {
	for _, c := range d.liveContexts() {
		c.dead = true
		c.raise(verbs.EventDeviceFatal, 0)
	}
	d.announce(Unregistered)
}

func (d resetSteps) Register() {
	d.index = d.fabric.nextIndex
	d.fabric.nextIndex++
	d.registry = d.newRegistry()
	d.announce(Registered)
}
