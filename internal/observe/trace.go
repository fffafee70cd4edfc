package observe

import (
	"golang.org/x/sys/unix"

	"gsiw/internal/check"
	"gsiw/internal/cm"
	"gsiw/internal/inject"
	"gsiw/internal/network"
	"gsiw/internal/nic"
	"gsiw/internal/rack"
	"gsiw/internal/trace"
	"gsiw/reset"
	"gsiw/verbs"
)

// tracer writes a trace. It observes a fabric with Steps, and wraps its link.
type tracer struct {
	fabric  *nic.Fabric
	out     *trace.Writer
	next    network.Link
	devices map[*network.Port]*nic.Device
	qps     map[int]*qpTracer // by order

	// The outcome of a verb is known only after its effects. Their records are
	// held back, so that it comes before them.
	holding bool
	held    []traced
	made    trace.Record // what the verb has created

	pushed nic.Pushed // the CQE of the request that is about to be complete
}

// traced is a record, with the layouts that its parts name.
type traced struct {
	trace.Record
	layouts []*trace.Layout
}

// Trace returns the tap of a rack that has all that happens there written to out.
func Trace(out *trace.Writer) rack.Tap {
	return func(f *nic.Fabric, next network.Link) network.Link {
		t := &tracer{fabric: f, out: out, next: next, devices: map[*network.Port]*nic.Device{}, qps: map[int]*qpTracer{}}
		f.Steps, f.Observers = true, append(f.Observers, t)
		out.Start(f.Time().Add(-f.Now()))
		return t
	}
}

// Carry implements network.Link.
func (t *tracer) Carry(b *network.Burst) {
	if b.Stream != nil {
		t.streamBurst(b)
	} else if b.Fate != network.Duplicate {
		for i := range b.Packets {
			t.packet(b, &b.Packets[i])
		}
	}
	t.next.Carry(b)
}

func fateOf(b *network.Burst) trace.Fate {
	if b.Corrupt && b.Fate != network.Dropped && b.Fate != network.Released {
		return trace.Corrupted
	}
	return fates[b.Fate]
}

var (
	fates = map[network.Fate]trace.Fate{
		network.Dropped: trace.Dropped, network.Held: trace.Held, network.Released: trace.Released, network.Duplicated: trace.Duplicated,
	}
	doorbellFates = [...]trace.Fate{reset.Dropped: trace.Dropped, reset.Replayed: trace.Replayed}
	changes       = [...]string{nic.Registered: trace.OpUp, nic.Unregistered: trace.OpDown, nic.PortChanged: trace.OpPort}
	accessNames   = []string{"local_write", "remote_write", "remote_read", "remote_atomic", "mw_bind", "zero_based", "on_demand"}
)

// Observe implements nic.Observer.
func (t *tracer) Observe(event nic.Event) {
	r := recordOf(event)
	switch e := event.(type) {
	case nic.Calling:
		t.release(nil)
		t.holding = true
		t.fabric.Defer(func() { t.release(nil) }) // in case no outcome follows
	case nic.Created:
		t.created(e)
	case nic.Called:
		made := t.made
		made.Kind, made.Op, made.Device, made.PID = trace.KindVerb, e.Verb.String(), r.Device, r.PID
		made.Node, made.QPN = r.Node, max(made.QPN, r.QPN)
		t.release(withError(&made, e.Err))
	case nic.Commanded:
		r.Kind, r.Op, r.Bytes, r.Parts = trace.KindFirmware, e.Name, e.Entry.Bytes, e.Entry.Parts
		t.add(r, e.Entry.Layouts...)
		return
	case inject.Fired:
		s := e.Subject
		r = trace.Record{
			Kind: trace.KindFault, Op: e.Rule.Action.String(), RuleID: uint64(e.Rule.ID), Rule: e.Rule.String(),
			Node: s.Node, Device: s.Device, Port: s.Port, PID: s.PID, QPN: s.QPN,
		}
		if e.Rule.Action.OnNodes() { // it belongs to its victim, whatever set it off
			r = trace.Record{Kind: r.Kind, Op: r.Op, RuleID: r.RuleID, Rule: r.Rule, Node: e.Rule.Targets.All()[0]}
		}
		if e.ByClock {
			t.release(&r)
			return
		}
	case nic.Changed:
		r.Kind, r.Op, r.Profile = trace.KindDevice, changes[e.Change], e.Device.Profile()
		for _, p := range e.Device.Ports() {
			t.devices[p.Net()] = e.Device
		}
	case nic.Raised:
		r.Kind, r.Op, r.Port = trace.KindEvent, e.Event.String(), e.Port
		if e.CQ != nil {
			r.CQ = e.CQ.Num()
		} else if e.SRQ != nil {
			r.SRQ = e.SRQ.Num()
		}
	case nic.Notified:
		r.Kind, r.Op, r.CQ = trace.KindEvent, trace.OpCompletion, e.CQ.Num()
	case nic.Rang:
		r.Kind, r.Queue, r.Value, r.Fate = trace.KindDoorbell, e.Doorbell.Kind.String(), trace.Hex(e.Value), doorbellFates[e.Outcome]
		if e.Doorbell.Kind == reset.CQ {
			r.CQ = e.Doorbell.Queue
		}
	case nic.Pushed:
		t.pushed = e
	case cm.Raised:
		r.Kind, r.Op = trace.KindCMEvent, e.Type.String()
		withError(&r, e.Err)
	case check.Reported:
		f := e.Finding
		r.Kind, r.Op, r.Status, r.Reason, r.Command = trace.KindFinding, string(f.Code), string(f.Severity), f.Message, f.Comm
		for _, s := range f.Sites {
			r.Sites = append(r.Sites, s.String())
		}
	case nic.Waiting, nic.Note:
		p, _ := problemOf(e)
		r.Kind, r.Op, r.Reason = trace.KindNote, p.Title(), p.Reason
	default:
		if q := event.Concerns().QP; q != nil {
			t.qps[q.Order()].observe(event, r)
		}
	}
	if r.Kind != "" {
		t.add(r)
	}
}

// recordOf starts a record with whom an event concerns.
func recordOf(e nic.Event) trace.Record {
	p := problemAt(e, Kind{})
	return trace.Record{Node: p.Node, Device: p.Device, PID: p.PID, QPN: p.QPN}
}

func withError(r *trace.Record, err error) *trace.Record {
	if err != nil {
		r.Errno, r.Reason = unix.ErrnoName(errnoOf(err)), err.Error()
	}
	return r
}

func (t *tracer) created(e nic.Created) {
	switch {
	case e.Context != nil:
		t.made = trace.Record{Command: e.Context.Command()}
	case e.MR != nil:
		l := e.MR.Layout()
		t.made = trace.Record{Key: trace.Hex(e.MR.Key()), Addr: trace.Hex(l.Addr), Length: l.Length, Flags: flagNames(uint32(l.Access), accessNames)}
	case e.CQ != nil:
		t.made = trace.Record{CQ: e.CQ.Num(), Length: uint64(e.CQ.Entries())}
	case e.SRQ != nil:
		t.made = trace.Record{SRQ: e.SRQ.Num()}
	default:
		t.made = trace.Record{QPN: e.QP.Num(), Type: e.QP.Config().Type.String()}
		t.qps[e.QP.Order()] = &qpTracer{tracer: t, qp: e.QP}
	}
}

func (t *tracer) newID() trace.ID { return trace.ID(t.fabric.NewTag()) }

func (t *tracer) add(r trace.Record, layouts ...*trace.Layout) {
	r.Time = t.fabric.Now()
	if t.holding {
		t.held = append(t.held, traced{r, layouts})
	} else {
		t.out.Write(&r, layouts...)
	}
}

// release writes what was held back, after its cause unless that is nil.
func (t *tracer) release(cause *trace.Record) {
	if cause != nil {
		if cause.Time = t.fabric.Now(); len(t.held) > 0 {
			cause.Time = t.held[0].Time
		}
		t.out.Write(cause)
	}
	for i := range t.held {
		r := &t.held[i]
		if cause != nil && r.QPN == verbs.GSIQPN {
			r.PID = cause.PID // QP1 belongs to no process, but sends for this one
		}
		t.out.Write(&r.Record, r.layouts...)
	}
	t.holding, t.held, t.made = false, t.held[:0], trace.Record{}
}

// flagNames returns the names, lowest bit first, of the bits that are set.
func flagNames(bits uint32, names []string) (set []string) {
	for i, name := range names {
		if bits&(1<<i) != 0 {
			set = append(set, name)
		}
	}
	return set
}
