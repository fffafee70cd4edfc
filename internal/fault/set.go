// Package fault parses fault rules and decides when they fire. What an action
// does is the engine's business. The package has no lock and no clock: a time
// is the engine's own, as a distance from any fixed origin.
//
// The engine reports each event once, and carries out what comes back:
//
//	if set.Armed(fault.LevelPacket) {
//		for _, a := range set.Match(fault.LevelPacket, now, &subject) { ... }
//	}
//
// The events are:
//   - LevelDevice, then LevelVerb: a command, before it is carried out.
//   - LevelDevice, then LevelRequest: a send work request, when it is taken
//     from its queue. One that a rule has stalled is not reported again. It
//     waits until Active.Until or, without one, until the rule is removed.
//   - LevelRequest with OpRecv: a message, each time it finds a receive.
//   - LevelPacket: each transmission of a packet, as seen from its sender.
//
// After Add, and whenever the time of NextDue comes, the engine calls RunDue
// for the device actions that go by the clock.
package fault

import (
	"fmt"
	"slices"
	"time"
)

// MaxRules bounds a Set. Rules that are spent make room for new ones, oldest first.
const MaxRules = 4096

// ID names a rule in a Set. IDs count from 1 and are not used again.
type ID uint64

// Set holds the rules in force. The zero Set is empty and has seed 0.
type Set struct {
	seed   uint64
	lastID ID
	all    []*Active
	live   [numLevels][]*Active // waiting for events
	timed  []*Active            // waiting for the clock
}

// NewSet returns an empty set whose random choices follow from seed.
func NewSet(seed uint64) *Set { return &Set{seed: seed} }

// Seed returns the seed of the random choices.
func (s *Set) Seed() uint64 { return s.seed }

// Add puts all the rules in force, or none of them.
func (s *Set) Add(now time.Duration, rules ...Rule) ([]*Active, error) {
	if err := s.makeRoom(now, len(rules)); err != nil {
		return nil, err
	}
	added := make([]*Active, len(rules))
	for i, r := range rules {
		s.lastID++
		a := newActive(r, s.lastID, s.seed, now)
		if r.Timed() {
			s.timed = append(s.timed, a)
		} else {
			s.watch(a)
		}
		added[i] = a
	}
	s.all = append(s.all, added...)
	return added, nil
}

func (s *Set) watch(a *Active) {
	level := a.Action.Level()
	s.live[level] = append(s.live[level], a)
}

func (s *Set) makeRoom(now time.Duration, n int) error {
	excess := len(s.all) + n - MaxRules
	var spent []ID
	for _, a := range s.all {
		if len(spent) >= excess {
			break
		}
		if a.Spent(now) && !a.lasting() {
			spent = append(spent, a.ID)
		}
	}
	if len(spent) < excess {
		return fmt.Errorf("at most %d rules can be in force; clear some first", MaxRules)
	}
	for _, id := range spent {
		s.Remove(id)
	}
	return nil
}

// Remove takes a rule out. It returns nil if there is none with that id.
func (s *Set) Remove(id ID) *Active {
	i := slices.IndexFunc(s.all, func(a *Active) bool { return a.ID == id })
	if i < 0 {
		return nil
	}
	a := s.all[i]
	a.removed = true
	s.all = slices.Delete(s.all, i, i+1)
	s.timed = slices.DeleteFunc(s.timed, (*Active).Removed)
	level := a.Action.Level()
	s.live[level] = slices.DeleteFunc(s.live[level], (*Active).Removed)
	return a
}

// Clear takes all rules out and returns them.
func (s *Set) Clear() []*Active {
	all := s.all
	for _, a := range all {
		a.removed = true
	}
	*s = Set{seed: s.seed, lastID: s.lastID}
	return all
}

// Rules returns the rules, spent ones too, in the order in which they were added.
func (s *Set) Rules() []*Active { return slices.Clone(s.all) }

// Armed reports whether Match can return anything at this level.
func (s *Set) Armed(level Level) bool { return len(s.live[level]) != 0 }

// SizesPackets reports whether a rule asks for the size of a packet's message.
func (s *Set) SizesPackets() bool {
	return slices.ContainsFunc(s.live[LevelPacket], func(a *Active) bool { return a.Length.Set })
}

// Match reports an event to each rule of the level, and returns those that fire.
func (s *Set) Match(level Level, now time.Duration, subject *Subject) []*Active {
	var fired []*Active
	s.live[level] = slices.DeleteFunc(s.live[level], func(a *Active) bool {
		if a.observe(now, subject) {
			fired = append(fired, a)
		}
		return a.Spent(now)
	})
	return fired
}

// NextDue returns when RunDue next has work.
func (s *Set) NextDue() (due time.Duration, ok bool) {
	for _, a := range s.timed {
		if !ok || a.from < due {
			due, ok = a.from, true
		}
	}
	return due, ok
}

// RunDue calls act for each device action whose time has come. act applies it
// to whatever the rule Selects, and reports whether there was anything. If not,
// as with a QP that is yet to be made, the rule waits for a matching request.
func (s *Set) RunDue(now time.Duration, act func(*Active) bool) {
	for {
		i := slices.IndexFunc(s.timed, func(a *Active) bool { return a.from <= now })
		if i < 0 {
			return
		}
		a := s.timed[i]
		s.timed = slices.Delete(s.timed, i, i+1)
		if !act(a) {
			s.watch(a)
			continue
		}
		a.Matched++
		a.Fired++
		if !a.Spent(now) {
			a.from = now + a.At.Value
			s.timed = append(s.timed, a)
		}
	}
}

// ForgetQP frees what the rules hold for a QP that has been destroyed.
func (s *Set) ForgetQP(qp int) {
	for _, rules := range s.live {
		for _, a := range rules {
			delete(a.draws, qp)
		}
	}
}
