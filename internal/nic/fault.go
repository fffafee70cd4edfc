package nic

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"gsiw/internal/fault"
	"gsiw/verbs"
)

// faultState is the rules of a fabric, and what they have done that must be undone.
type faultState struct {
	fabric  *Fabric
	set     *fault.Set
	due     *Timer
	effects map[fault.ID][]*effect

	held      int // delayed and reordered packets
	overtaken map[flow]*Timer
	verbs     [fault.NumVerbs]uint64
}

// qpFaults is what the rules keep for each QP.
type qpFaults struct {
	holds             int
	tries, olderTries map[tryKey]int
}

// effect is a lasting result of a rule, such as a port that is down.
type effect struct {
	undo  func()
	timer *Timer
}

func (s *faultState) init(f *Fabric, set *fault.Set) {
	*s = faultState{
		fabric: f, set: set, due: f.NewTimer(s.runDue),
		effects: map[fault.ID][]*effect{}, overtaken: map[flow]*Timer{},
	}
}

// Faults returns the rules, to look at. Inject and ClearFault change them.
func (f *Fabric) Faults() *fault.Set { return f.faults.set }

// Inject puts all the rules in force, or refuses one and changes nothing.
// Device actions with no trigger have been carried out when it returns.
func (f *Fabric) Inject(rules ...fault.Rule) ([]*fault.Active, error) {
	for _, r := range rules {
		if err := f.checkRule(&r); err != nil {
			return nil, fmt.Errorf("rule %q: %w", r, err)
		}
	}
	added, err := f.faults.set.Add(f.now, rules...)
	f.faults.runDue()
	return added, err
}

// ClearFault takes a rule out and ends its lasting effects. It reports whether there was one.
func (f *Fabric) ClearFault(id fault.ID) bool {
	found := f.faults.set.Remove(id) != nil
	f.faults.undo(id)
	return found
}

// ClearFaults is ClearFault for every rule.
func (f *Fabric) ClearFaults() {
	for _, a := range f.faults.set.Clear() {
		f.faults.undo(a.ID)
	}
}

// InEffect reports whether something that a rule did still lasts, and would end if it were cleared.
func (f *Fabric) InEffect(id fault.ID) bool { return len(f.faults.effects[id]) > 0 }

// checkRule refuses a rule that no device could act on.
func (f *Fabric) checkRule(r *fault.Rule) error {
	var names []string
	var refusal error
	for _, d := range f.devices {
		names = append(names, d.cfg.Name)
		if r.Device != "" && r.Device != d.cfg.Name {
			continue
		}
		// A status must suit every device, as the rule would write it on any.
		if refusal = d.checkRule(r); refusal != nil && r.Action == fault.WCError {
			return refusal
		}
		if refusal == nil && r.Action != fault.WCError {
			return nil
		}
	}
	if r.Device != "" && !slices.Contains(names, r.Device) {
		return fmt.Errorf("there is no device %q; the devices are %s", r.Device, strings.Join(names, ", "))
	}
	return refusal
}

func (d *Device) checkRule(r *fault.Rule) error {
	const roceOnly = fault.OpAck | fault.OpNAK | fault.OpRNR | fault.OpCM&^(fault.OpCMReq|fault.OpCMRep|fault.OpCMRej)
	m := d.Model()
	onRoCE := m.Transport == verbs.RoCE
	switch {
	case int(r.Port) > len(d.ports):
		_, err := d.Port(r.Port)
		return err
	case onRoCE && (r.Action == fault.Disconnect || r.Op == fault.OpTerminate):
		return fmt.Errorf("it needs a TCP stream, and %s speaks RoCE; try drop or qp-fatal", d.cfg.Name)
	case !onRoCE && (r.Action == fault.GIDMove || r.Op != 0 && r.Op&^roceOnly == 0):
		return fmt.Errorf("it needs RoCE, and %s speaks iWARP", d.cfg.Name)
	case r.Action != fault.WCError:
		return nil
	case r.Vendor != 0 && !m.VendorCodes:
		return fmt.Errorf("the completions of %s carry no vendor code; use status=", d.cfg.Name)
	}
	statuses := m.SendStatuses
	if r.Op == fault.OpRecv {
		statuses = m.RecvStatuses
	}
	if r.Vendor != 0 || expresses(statuses, r.Status) {
		return nil
	}
	var choices []string
	for _, s := range statuses {
		choices = append(choices, strings.ToLower(s.String()))
	}
	return fmt.Errorf("the provider of %s cannot report %s; the choices are %s",
		d.cfg.Name, strings.ToLower(r.Status.String()), strings.Join(choices, ", "))
}

func (s *faultState) runDue() {
	s.set.RunDue(s.fabric.now, s.actOnSelected)
	if due, ok := s.set.NextDue(); ok {
		s.due.setAt(due)
	}
}

// keep has undo called after d, or when the rule is cleared if that is sooner or d is 0.
func (s *faultState) keep(a *fault.Active, d time.Duration, undo func()) {
	e := &effect{undo: undo}
	e.timer = s.fabric.NewTimer(func() {
		if s.effects[a.ID] = slices.DeleteFunc(s.effects[a.ID], func(other *effect) bool { return other == e }); len(s.effects[a.ID]) == 0 {
			delete(s.effects, a.ID)
		}
		undo()
	})
	if d > 0 || a.Removed() {
		e.timer.Set(d)
	}
	s.effects[a.ID] = append(s.effects[a.ID], e)
}

func (s *faultState) undo(id fault.ID) {
	effects := s.effects[id]
	delete(s.effects, id)
	for _, e := range effects {
		e.timer.Stop()
		e.undo()
	}
}

func (s *faultState) forget(q *QP) { s.set.ForgetQP(q.order) }

// subject describes a port, and a QP on it unless that is nil, to the rules.
func (p *Port) subject(q *QP) fault.Subject {
	s := fault.Subject{Device: p.dev.cfg.Name, Port: p.num}
	if q != nil {
		s.PID, s.Peer, s.QP, s.QPN = q.ctx.cfg.PID, q.peer, q.order, q.num
	}
	return s
}

func injected(reason string) *verbs.Failure {
	return &verbs.Failure{Cause: verbs.CauseInjected, Reason: reason}
}

func injectedBy(a *fault.Active) *verbs.Failure {
	f := injected(fmt.Sprintf("fault rule %d (%v) asked for it", a.ID, a.Rule))
	f.Vendor = a.Vendor
	return f
}
