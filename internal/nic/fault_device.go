package nic

import (
	"cmp"

	"gsiw/internal/fault"
	"gsiw/reset"
	"gsiw/verbs"
)

// maxEffects bounds the overlapping effects of a rule that keeps firing.
const maxEffects = 1024

// actOnSelected carries out a device action whose time has come, once on each
// thing that it selects, and reports whether there was any.
func (s *faultState) actOnSelected(a *fault.Active) (acted bool) {
	onQPs := actsOnQP(a)
	byQP := onQPs || a.QP != 0 || a.QPN != 0 || a.PID != 0 || a.Peer.IsValid()
	for _, d := range s.fabric.devices {
		for _, p := range d.ports {
			qps := []*QP{nil}
			if byQP {
				qps = d.liveQPs()
			}
			hit := false
			for _, q := range qps {
				if subject := p.subject(q); (q == nil || q.port == p) && (onQPs || !hit) && a.Selects(&subject) {
					hit = s.actByClock(a, p, q) || hit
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
	return a.Action == fault.PortDown || a.Action == fault.GIDMove || a.Action == fault.Event && isPortEvent(a.Event)
}

func isPortEvent(e verbs.Event) bool {
	return e >= verbs.EventPortActive && e <= verbs.EventSMChange || e >= verbs.EventClientReregister
}

// act carries out a device action on a port, its device, or a QP on it. It
// reports false if there was nothing to act on.
func (s *faultState) act(a *fault.Active, p *Port, q *QP) bool {
	if len(s.effects[a.ID]) >= maxEffects {
		return false
	}
	d := p.dev
	switch a.Action {
	case fault.Reset, fault.Remove:
		d.Reset(reset.Request{Remove: a.Action == fault.Remove, Silent: a.Silent, For: a.For})
		if a.For != 0 || a.Action == fault.Remove {
			s.keep(a, a.For, func() {
				if a.Removed() { // otherwise the device keeps its own time
					d.Restore()
				}
			})
		}
	case fault.PortDown:
		p.change(func() { p.faultDowns++ })
		s.keep(a, a.For, func() {
			p.settled = max(p.settled, s.fabric.now+a.Settle)
			p.change(func() { p.faultDowns-- })
		})
	case fault.GIDMove:
		p.moveGID()
	case fault.DoorbellOverflow:
		s.fabric.poll() // what was stored before the overflow gets through
		d.doorbells.Overflow()
		s.keep(a, cmp.Or(a.For, reset.DefaultDuration), func() {
			s.fabric.poll() // what was stored during the overflow is lost in it
			d.doorbells.Resume(!a.NoRecover)
		})
	case fault.QPFatal:
		if q.State() == verbs.StateReset || q.State() == verbs.StateErr {
			return false
		}
		q.core.Fail(verbs.EventQPFatal, injectedBy(a))
	case fault.Event:
		return p.injectEvent(a.Event, q)
	}
	return true
}

// injectEvent raises an event and nothing else. One about a CQ or SRQ goes to q's.
func (p *Port) injectEvent(e verbs.Event, q *QP) bool {
	switch {
	case e == verbs.EventDeviceFatal:
		p.dev.raise(e, 0)
		return len(p.dev.liveContexts()) > 0
	case isPortEvent(e):
		p.dev.raise(e, p.num)
		return len(p.dev.liveContexts()) > 0
	case e == verbs.EventCQErr:
		raise(q.cfg.SendCQ.event, e)
	case e != verbs.EventSRQErr && e != verbs.EventSRQLimitReached:
		raise(q.cfg.Event, e)
	case q.cfg.SRQ == nil:
		return false
	default:
		raise(q.cfg.SRQ.event, e)
	}
	return true
}
