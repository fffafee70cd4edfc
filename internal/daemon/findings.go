package daemon

import (
	"gsiw/control"
	"gsiw/internal/check"
	"gsiw/internal/engine"
	"gsiw/internal/stack"
	"gsiw/internal/uapi"
	"gsiw/verbs"
)

// Findings returns what the checker has found, oldest first.
func (d *Daemon) Findings() []check.Finding { return engine.Get(d.rack.Engine, d.checker.Found) }

// Conclude tells the checker that the command has ended.
func (d *Daemon) Conclude(failed bool) { d.checker.Conclude(failed) }

// Watcher returns what must hear of changes to programs' address spaces, or nil.
func (d *Daemon) Watcher() uapi.Watcher {
	if d.checker == nil {
		return nil
	}
	return d.checker.Changing
}

// findings runs inside the engine.
func (d *Daemon) findings() []control.Finding {
	list := []control.Finding{}
	for _, f := range d.checker.Found() {
		found := control.Finding{
			Code: string(f.Code), Severity: string(f.Severity), Node: f.Node, Device: f.Device, PID: f.PID, Comm: f.Comm, QPN: uint32(f.QPN),
			Message: f.Message, Advice: f.Advice, Sites: []control.Site{}, Count: f.Count, PIDs: f.PIDs,
		}
		for _, s := range f.Sites {
			site := control.Site{Role: s.Role}
			for _, frame := range s.Stack {
				site.Stack = append(site.Stack, control.Frame(frame))
			}
			found.Sites = append(found.Sites, site)
		}
		list = append(list, found)
	}
	return list
}

// FindingOf undoes what a status has made of a finding.
func FindingOf(f control.Finding) check.Finding {
	found := check.Finding{
		Code: check.Code(f.Code), Severity: check.Severity(f.Severity), Node: f.Node, Device: f.Device, PID: f.PID, Comm: f.Comm, QPN: verbs.QPN(f.QPN),
		Message: f.Message, Advice: f.Advice, Count: f.Count, PIDs: f.PIDs,
	}
	for _, s := range f.Sites {
		site := check.Site{Role: s.Role}
		for _, frame := range s.Stack {
			site.Stack = append(site.Stack, stack.Frame(frame))
		}
		found.Sites = append(found.Sites, site)
	}
	return found
}
