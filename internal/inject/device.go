package inject

import (
	"cmp"

	"gsiw/internal/fault"
	"gsiw/internal/nic"
	"gsiw/reset"
	"gsiw/verbs"
)

// maxEffects bounds the overlapping effects of a rule that keeps firing.
const maxEffects = 1024

// actOnSelected carries out a device action whose time has come, once on each
// thing that it selects, and reports whether there was any.
func (in *Injector) actOnSelected(a *fault.Active) bool {
	byQP := a.QP != 0 || a.QPN != 0 || a.PID != 0 || a.Command != "" || a.Peer.IsValid()
	return in.actOnEach(a, byQP, a.Selects, in.actByClock)
}

// actOnCall carries out a device action that a command has set off: on its QP,
// its device, or else all that the rule names. One on QPs keeps to the caller's.
func (in *Injector) actOnCall(a *fault.Active, c nic.Call) {
	if c.QP != nil {
		in.act(a, c.QP.Port(), c.QP)
		return
	}
	in.actOnEach(a, false, func(s *fault.Subject) bool {
		return (c.Device == nil || c.Device.Name() == s.Device) && c.Origin().Node() == s.Node && a.Device.Selects(s.Device) &&
			(a.Port == 0 || a.Port == s.Port) && (s.QP == 0 || s.PID == c.PID)
	}, in.act)
}

// actOnEach calls act once for each device, port or QP that is selected,
// according to the action. With byQP, a device or port is selected by its QPs.
func (in *Injector) actOnEach(a *fault.Active, byQP bool, selected func(*fault.Subject) bool, act func(*fault.Active, *nic.Port, *nic.QP) bool) (acted bool) {
	if a.Action.OnNodes() {
		return act(a, nil, nil)
	}
	onQPs := actsOnQP(a)
	for _, d := range in.devices {
		for _, p := range d.Ports() {
			qps := []*nic.QP{nil}
			if byQP || onQPs {
				qps = d.LiveQPs()
			}
			hit := false
			for _, q := range qps {
				if s := subject(p, q); (q == nil || q.Port() == p) && (onQPs || !hit) && selected(&s) {
					hit = act(a, p, q) || hit
				}
			}
			if acted = acted || hit; hit && !onQPs && !actsOnPort(a) {
				break
			}
		}
	}
	return acted
}

func actsOnQP(a *fault.Active) bool {
	return a.Action == fault.QPFatal || a.Action == fault.Event && a.Event != verbs.EventDeviceFatal && !isPortEvent(a.Event)
}

func actsOnPort(a *fault.Active) bool {
	return a.Action == fault.PortDown || a.Action == fault.Throttle || a.Action == fault.GIDMove || a.Action == fault.Event && isPortEvent(a.Event)
}

func isPortEvent(e verbs.Event) bool {
	return e >= verbs.EventPortActive && e <= verbs.EventSMChange || e >= verbs.EventClientReregister
}

// actByClock is act for a rule that no event has fired. Whether it fires is known only afterwards.
func (in *Injector) actByClock(a *fault.Active, p *nic.Port, q *nic.QP) bool {
	in.fabric.Emit(nic.Calling{})
	acted := in.act(a, p, q)
	if acted && p != nil {
		in.fabric.Emit(Fired{Rule: a, Subject: subject(p, q), ByClock: true})
	} else if acted {
		in.fabric.Emit(Fired{Rule: a, Subject: fault.Subject{Node: a.Targets.All()[0]}, ByClock: true})
	}
	return acted
}

// act carries out a device action on a port, its device, or a QP on it. It
// reports false if there was nothing to act on.
func (in *Injector) act(a *fault.Active, p *nic.Port, q *nic.QP) bool {
	if len(in.effects[a.ID]) >= maxEffects {
		return false
	}
	if a.Action.OnNodes() {
		in.keep(a, a.For, in.Nodes.Break(a.Action, a.Targets.All()))
		return true
	}
	d := p.Device()
	switch a.Action {
	case fault.Throttle:
		in.keep(a, a.For, p.Net().Throttle(a.Rate))
	case fault.Reset, fault.Remove:
		d.Reset(reset.Request{Remove: a.Action == fault.Remove, Silent: a.Silent, For: a.For})
		if a.For != 0 || a.Action == fault.Remove {
			in.keep(a, a.For, func() {
				if a.Removed() { // otherwise the device keeps its own time
					d.Restore()
				}
			})
		}
	case fault.PortDown:
		restore := p.ForceDown()
		in.keep(a, a.For, func() { restore(a.Settle) })
	case fault.GIDMove:
		p.SetLink(p.Moved())
	case fault.DoorbellOverflow:
		in.fabric.Poll() // what was stored before the overflow gets through
		d.Doorbells().Overflow()
		in.keep(a, cmp.Or(a.For, reset.DefaultDuration), func() {
			in.fabric.Poll() // what was stored during the overflow is lost in it
			d.Doorbells().Resume(!a.NoRecover)
		})
	case fault.QPFatal:
		if q.State() == verbs.StateReset || q.State() == verbs.StateErr {
			return false
		}
		q.Fail(verbs.EventQPFatal, failure(a))
	case fault.Event:
		return raise(a.Event, p, q)
	}
	return true
}

// raise raises an event and does nothing else. One about a CQ or SRQ goes to q's.
func raise(e verbs.Event, p *nic.Port, q *nic.QP) bool {
	switch {
	case e == verbs.EventDeviceFatal:
		return p.Device().Raise(e, 0)
	case isPortEvent(e):
		return p.Device().Raise(e, p.Num())
	case e == verbs.EventCQErr && q.Config().Type == verbs.XRCRecv:
		q.RecvCQ().Raise(e)
	case e == verbs.EventCQErr:
		q.Config().SendCQ.Raise(e)
	case e != verbs.EventSRQErr && e != verbs.EventSRQLimitReached:
		q.Raise(e)
	case q.SRQ() == nil:
		return false
	default:
		q.SRQ().Raise(e)
	}
	return true
}
