// Package inject carries out fault rules. Package fault says when one fires, and
// this one does what it asks for: to a device, a command, a request or a packet.
//
// It owns the rules and their lasting effects. It acts on a NIC only through that
// one's exported methods, and on packets only as a link. It runs inside the engine.
package inject

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"gsiw/internal/engine"
	"gsiw/internal/fault"
	"gsiw/internal/nic"
	"gsiw/verbs"
)

// Injector is the rules of a fabric. It is that one's nic.Faults, and must be
// among its observers.
type Injector struct {
	Nodes Nodes // nil without a cluster

	fabric  *nic.Fabric
	devices []*nic.Device
	set     *fault.Set
	due     *engine.Timer
	effects map[fault.ID][]*effect
	tries   map[int]tries // by the order of the QP
	sizes   map[int]sizes
}

// effect is a lasting result of a rule, such as a port that is down.
type effect struct {
	undo  func()
	timer *engine.Timer
}

// Fired is the event of a rule that fires. It comes before the rule's effects,
// except that one which goes by the clock comes after them, as Called does after Calling.
type Fired struct {
	nic.Origin
	Rule    *fault.Active
	Subject fault.Subject
	ByClock bool
}

// New returns an injector with no rules, whose random choices follow from seed.
func New(f *nic.Fabric, seed uint64) *Injector {
	in := &Injector{fabric: f, set: fault.NewSet(seed), effects: map[fault.ID][]*effect{}, tries: map[int]tries{}, sizes: map[int]sizes{}}
	in.due = f.NewTimer(in.runDue)
	return in
}

// Observe implements nic.Observer.
func (in *Injector) Observe(e nic.Event) {
	switch e := e.(type) {
	case nic.Changed:
		if !slices.Contains(in.devices, e.Device) {
			in.devices = append(in.devices, e.Device)
		}
	case nic.Moved:
		if e.To == verbs.StateReset {
			delete(in.tries, e.QP.Order())
			delete(in.sizes, e.QP.Order())
		}
	case nic.Destroyed:
		delete(in.tries, e.QP.Order())
		delete(in.sizes, e.QP.Order())
		in.set.ForgetQP(e.QP.Order())
	}
}

// Rules returns the rules, to look at.
func (in *Injector) Rules() *fault.Set { return in.set }

// Add puts all the rules in force, or refuses one and changes nothing.
// Device actions with no trigger have been carried out when it returns.
func (in *Injector) Add(texts ...string) ([]*fault.Active, error) {
	rules, err := fault.ParseAll(texts)
	if err != nil {
		return nil, err
	}
	for _, r := range rules {
		if err := in.checkRule(&r); err != nil {
			return nil, fmt.Errorf("rule %q: %w", r, err)
		}
	}
	added, err := in.set.Add(in.fabric.Now(), rules...)
	in.runDue()
	return added, err
}

// Clear takes a rule out and ends its lasting effects.
func (in *Injector) Clear(id fault.ID) {
	in.set.Remove(id)
	effects := in.effects[id]
	delete(in.effects, id)
	for _, e := range effects {
		e.timer.Stop()
		e.undo()
	}
}

// InEffect reports whether something that a rule did still lasts, and would end if it were cleared.
func (in *Injector) InEffect(id fault.ID) bool { return len(in.effects[id]) > 0 }

// checkRule refuses a rule that no device could act on.
func (in *Injector) checkRule(r *fault.Rule) error {
	if err := in.checkNodes(r); err != nil {
		return err
	}
	devices := slices.DeleteFunc(slices.Clone(in.devices), func(d *nic.Device) bool { return !r.Node.Selects(d.Node()) })
	var names []string
	for _, d := range devices {
		if !slices.Contains(names, d.Name()) {
			names = append(names, d.Name())
		}
	}
	for _, name := range r.Device.All() {
		if !slices.Contains(names, name) {
			return fmt.Errorf("there is no device %q; the devices are %s", name, strings.Join(names, ", "))
		}
	}
	var refusal error
	for _, d := range devices {
		if !r.Device.Selects(d.Name()) {
			continue
		}
		// A status must suit every device, as the rule would write it on any.
		if refusal = suits(r, d); refusal != nil && r.Action == fault.WCError {
			return refusal
		}
		if refusal == nil && r.Action != fault.WCError {
			return nil
		}
	}
	return refusal
}

func suits(r *fault.Rule, d *nic.Device) error {
	const roceOnly = fault.OpAck | fault.OpNAK | fault.OpRNR | fault.OpCM&^(fault.OpCMReq|fault.OpCMRep|fault.OpCMRej)
	m := d.Model()
	iWARP := m.Transport == verbs.IWARP
	switch {
	case int(r.Port) > len(d.Ports()):
		_, err := d.Port(r.Port)
		return err
	case !iWARP && (r.Action == fault.Disconnect || r.Op == fault.OpTerminate):
		return fmt.Errorf("it needs a TCP stream, and %s does not speak iWARP; try drop or qp-fatal", d.Name())
	case m.Transport == verbs.InfiniBand && r.Action == fault.GIDMove:
		return fmt.Errorf("it needs RoCE, and the GID of %s on InfiniBand is fixed", d.Name())
	case iWARP && (r.Action == fault.GIDMove || r.Op != 0 && r.Op&^roceOnly == 0):
		return fmt.Errorf("it needs RoCE, and %s speaks iWARP", d.Name())
	case r.Action != fault.WCError:
		return nil
	case r.Vendor != 0 && !m.VendorCodes:
		return fmt.Errorf("the completions of %s carry no vendor code; use status=", d.Name())
	}
	statuses := m.SendStatuses
	if r.Op == fault.OpRecv {
		statuses = m.RecvStatuses
	}
	if r.Vendor != 0 || statuses == nil || slices.Contains(statuses, r.Status) {
		return nil
	}
	var choices []string
	for _, s := range statuses {
		choices = append(choices, strings.ToLower(s.String()))
	}
	return fmt.Errorf("the provider of %s cannot report %s; the choices are %s",
		d.Name(), strings.ToLower(r.Status.String()), strings.Join(choices, ", "))
}

func (in *Injector) runDue() {
	in.set.RunDue(in.fabric.Now(), in.actOnSelected)
	if due, ok := in.set.NextDue(); ok {
		in.due.SetAt(due)
	}
}

// match reports an event to the rules, and returns those that fire.
func (in *Injector) match(level fault.Level, s *fault.Subject) []*fault.Active {
	return in.announce(in.set.Match(level, in.fabric.Now(), s), s)
}

func (in *Injector) announce(fired []*fault.Active, s *fault.Subject) []*fault.Active {
	for _, a := range fired {
		in.fabric.Emit(Fired{Rule: a, Subject: *s})
	}
	return fired
}

// keep has undo called after d, or when the rule is cleared if that is sooner or d is 0.
func (in *Injector) keep(a *fault.Active, d time.Duration, undo func()) {
	e := &effect{undo: undo}
	e.timer = in.fabric.NewTimer(func() {
		if in.effects[a.ID] = slices.DeleteFunc(in.effects[a.ID], func(other *effect) bool { return other == e }); len(in.effects[a.ID]) == 0 {
			delete(in.effects, a.ID)
		}
		undo()
	})
	if d > 0 || a.Removed() {
		e.timer.Set(d)
	}
	in.effects[a.ID] = append(in.effects[a.ID], e)
}

// subject describes a port, and a QP on it unless that is nil, to the rules.
func subject(p *nic.Port, q *nic.QP) fault.Subject {
	s := fault.Subject{Node: p.Device().Node(), Device: p.Device().Name(), Port: p.Num()}
	if q != nil {
		s.PID, s.Command = q.Context().PID(), q.Context().Command()
		s.Peer, s.QP, s.QPN = q.Peer(), q.Order(), q.Num()
	}
	return s
}

func failure(a *fault.Active) *verbs.Failure {
	return &verbs.Failure{Cause: verbs.CauseInjected, Vendor: a.Vendor, Reason: fmt.Sprintf("fault rule %d (%v) asked for it", a.ID, a.Rule)}
}
