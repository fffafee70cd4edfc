package nic

import (
	"cmp"
	"maps"
	"slices"

	"gsiw/reset"
	"gsiw/verbs"
)

// Reset resets or removes the device.
func (d *Device) Reset(r reset.Request) {
	if d.Up() {
		d.fabric.poll() // a request posted before the reset is outstanding, not late
	}
	d.sequence.Start(resetSteps{d}, d.fabric.now, r)
	if when, ok := d.sequence.Deadline(); ok {
		d.back.setAt(when)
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
	for _, q := range d.liveQPs() {
		q.leaveGroups()
		q.core.Halt()
	}
	for _, c := range d.liveContexts() {
		c.ownFlush = c.cfg.Halted != nil && c.cfg.Halted()
	}
	// The host's TCP stack outlives the device, and resets its connections.
	streams := slices.SortedFunc(maps.Keys(d.streams), func(a, b *Stream) int { return cmp.Compare(a.id, b.id) })
	for _, s := range streams {
		s.Abort()
	}
	for _, l := range d.listeners {
		l.Close()
	}
}

func (d resetSteps) Flush() {
	for _, c := range d.liveContexts() {
		if c.ownFlush {
			continue
		}
		for _, q := range c.QPs() {
			q.core.Flush()
			q.turn()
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
	d.fabric.announce(d.Device, Unregistered)
}

func (d resetSteps) Register() {
	d.index = d.fabric.nextIndex
	d.fabric.nextIndex++
	d.registry = newRegistry(&d.cfg.Model.Limits, d.registry)
	d.fabric.announce(d.Device, Registered)
}
