// Package reset is how a device fails and comes back: the reset sequence, and
// the table from which lost doorbells are recovered.
package reset

import "time"

// Phase is where a device is in the reset sequence.
type Phase uint8

// The phases.
const (
	Running   Phase = iota
	Resetting       // its contexts are dead, and it is not listed
	Removed         // as Resetting, but it may never return
	Back            // running again, under a new registration
)

func (p Phase) String() string { return [...]string{"running", "resetting", "removed", "back"}[p] }

// Up reports whether the device can be opened.
func (p Phase) Up() bool { return p == Running || p == Back }

// DefaultDuration is how long a reset takes unless it is told otherwise.
const DefaultDuration = 100 * time.Millisecond

// Request describes one reset or removal.
type Request struct {
	Remove bool
	Silent bool          // write no completions, as hardware does
	For    time.Duration // 0 is DefaultDuration for a reset, and for ever for a removal
}

// Device is what a Sequence acts on. The steps are called in this order.
type Device interface {
	// Halt stops all traffic, so that nothing completes from here on.
	Halt()
	// Flush completes every outstanding request with WR_FLUSH_ERR, and wakes
	// armed CQs. A silent reset leaves it out.
	Flush()
	// Unregister tells contexts and connections that the device has gone.
	Unregister()
	// Register lists the device afresh.
	Register()
}

// Sequence takes a device through resets. The zero value is Running.
type Sequence struct {
	phase   Phase
	until   time.Duration
	forever bool
	count   uint64
}

// Phase returns the current phase.
func (s *Sequence) Phase() Phase { return s.phase }

// Count returns how many times the device has gone down.
func (s *Sequence) Count() uint64 { return s.count }

// Start takes d down at time now. If it is down already, it stays so until
// both requests are over.
func (s *Sequence) Start(d Device, now time.Duration, r Request) {
	if r.For == 0 && !r.Remove {
		r.For = DefaultDuration
	}
	s.until = max(s.until, now+r.For)
	s.forever = s.forever || r.For == 0
	wasUp := s.phase.Up()
	if r.Remove {
		s.phase = Removed
	} else if wasUp {
		s.phase = Resetting
	}
	if !wasUp {
		return
	}
	s.count++
	d.Halt()
	if !r.Silent {
		d.Flush()
	}
	d.Unregister()
}

// Deadline returns when to call Finish, if the device is due to return.
func (s *Sequence) Deadline() (time.Duration, bool) { return s.until, !s.phase.Up() && !s.forever }

// Finish brings d back now, if it is down.
func (s *Sequence) Finish(d Device) {
	if !s.phase.Up() {
		s.phase, s.until, s.forever = Back, 0, false
		d.Register()
	}
}
