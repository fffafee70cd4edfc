package daemon

import (
	"cmp"
	"os"
	"runtime"
	"slices"

	"gsiw/control"
	"gsiw/internal/engine"
	"gsiw/internal/fault"
	"gsiw/internal/host/kernel"
	"gsiw/internal/infiniband"
	"gsiw/internal/nic"
	"gsiw/verbs"
)

// Status returns the state of the devices and rules. Its lists are never nil,
// so that a reader of the JSON need not expect null.
func (d *Daemon) Status() *control.Status { return engine.Get(d.rack.Engine, d.status) }

func (d *Daemon) status() *control.Status {
	s := &control.Status{Version: 1, Seed: d.rack.Injector.Rules().Seed(), Rules: d.rules(), Verbs: map[string]uint64{}}
	s.Findings = d.findings()
	s.Daemon = control.Process{PID: os.Getpid(), Goroutines: runtime.NumGoroutine()}
	if d.cluster != nil {
		s.Nodes = d.cluster.status()
	}
	for _, dev := range d.devices() {
		s.Devices = append(s.Devices, deviceStatus(dev))
	}
	for verb, calls := range d.rack.VerbCounts() {
		if verb != 0 && calls != 0 {
			s.Verbs[fault.Verb(verb).String()] = calls
		}
	}
	return s
}

// Report is Status, with the rules that have been cleared as well.
func (d *Daemon) Report() (s *control.Status) {
	d.rack.Do(func() {
		s = d.status()
		s.Rules = append(s.Rules, d.cleared...)
	})
	slices.SortFunc(s.Rules, func(a, b control.Rule) int { return cmp.Compare(a.ID, b.ID) })
	return s
}

func (d *Daemon) rules() []control.Rule {
	rules := []control.Rule{}
	for _, a := range d.rack.Injector.Rules().Rules() {
		rules = append(rules, control.Rule{
			ID: uint64(a.ID), Text: a.String(), Matched: a.Matched, Fired: a.Fired, PID: a.LastPID,
			Spent: a.Spent(d.rack.Now()), Holding: d.rack.Injector.InEffect(a.ID),
		})
	}
	return rules
}

func deviceStatus(dev *nic.Device) control.Device {
	stats, table := dev.Stats(), dev.Doorbells()
	s := control.Device{
		Node: dev.Node(), Name: dev.Name(), Profile: dev.Profile(), Transport: dev.Model().Transport.String(),
		State: dev.Phase().String(), Up: dev.Up(), Resets: dev.Resets(), QPs: []control.QP{},
		Work: control.Work{
			Sends: stats.SendRequests, Receives: stats.Received,
			Succeeded: stats.Succeeded, Failed: stats.Failed, Flushed: stats.Flushed,
		},
		Doorbells: control.Recovery{
			Dropping: table.Overflowing(), Dropped: table.Dropped, Replayed: table.Replayed, Table: []control.Doorbell{},
		},
	}
	for _, p := range dev.Ports() {
		s.Ports = append(s.Ports, portStatus(p))
	}
	for _, c := range dev.Contexts() {
		for _, q := range c.QPs() {
			s.QPs = append(s.QPs, qpStatus(q))
		}
	}
	slices.SortFunc(s.QPs, func(a, b control.QP) int { return cmp.Compare(a.Order, b.Order) })
	for _, e := range table.Entries() {
		s.Doorbells.Table = append(s.Doorbells.Table, control.Doorbell{Kind: e.Kind.String(), Queue: e.Queue, Value: e.Value()})
	}
	return s
}

func portStatus(p *nic.Port) control.Port {
	described := kernel.DescribePort(p)
	s := control.Port{
		Number: int(p.Num()), Active: described.Up, Netdev: described.Netdev.Name, LID: uint16(p.LID()),
		Addrs: []string{}, GIDs: []control.GID{}, Counters: map[string]uint64{},
	}
	for _, addr := range p.Link().Addrs {
		if addr.IsValid() {
			s.Addrs = append(s.Addrs, addr.String())
		}
	}
	for i, gid := range described.GIDs {
		if gid != (verbs.GID{}) && gid != infiniband.GID(0) {
			s.GIDs = append(s.GIDs, control.GID{Index: i, Addr: gid.String()})
		}
	}
	for _, c := range slices.Concat(described.Counters, described.HWCounters) {
		s.Counters[c.Name] = c.Value
	}
	return s
}

func qpStatus(q *nic.QP) control.QP {
	cfg := q.Config()
	s := control.QP{
		Order: q.Order(), QPN: uint32(q.Num()), PID: q.Context().PID(),
		Type: cfg.Type.String(), State: q.State().String(), PeerQPN: uint32(q.Query().DestQPN),
		Send: control.Queue{Outstanding: q.PostedSends(), Size: int(cfg.Cap.MaxSendWR)},
		Recv: control.Queue{Outstanding: q.PostedReceives(), Size: int(cfg.Cap.MaxRecvWR)},
	}
	if cfg.SRQ != nil {
		s.Recv.Size, s.SRQ = int(cfg.SRQ.Attr().MaxWR), cfg.SRQ.Num()
	}
	if q.Peer().IsValid() {
		s.Peer = q.Peer().String()
	}
	return s
}
