package nic

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"gsiw/internal/fault"
	"gsiw/internal/trace"
	"gsiw/reset"
	"gsiw/verbs"
)

// tracer records what a fabric does. Without a trace it is nil, as are the
// tracers of QPs and streams, and each hook is only the test for that.
type tracer struct {
	fabric *Fabric
	out    *trace.Writer
	lastID trace.ID

	// The outcome of a verb is known only after its effects. Their records are
	// held back, so that it comes before them.
	holding bool
	held    []traced
	made    trace.Record // what the verb has created

	pushed traced // the CQE of the request that is about to be complete
}

// traced is a record, with the layouts that its parts name.
type traced struct {
	trace.Record
	layouts []*trace.Layout
}

func (f *Fabric) startTrace() {
	if out := f.opts.Trace; out != nil {
		f.trace = &tracer{fabric: f, out: out}
		out.Start(f.epoch)
	}
}

func (t *tracer) newID() trace.ID {
	t.lastID++
	return t.lastID
}

func (t *tracer) add(r trace.Record, layouts ...*trace.Layout) {
	r.Time = t.fabric.now
	if t.holding {
		t.held = append(t.held, traced{r, layouts})
	} else {
		t.out.Write(&r, layouts...)
	}
}

func (t *tracer) hold() { t.holding = true }

// release writes what was held back, after its cause unless that is nil.
func (t *tracer) release(cause *trace.Record) {
	if cause != nil {
		if cause.Time = t.fabric.now; len(t.held) > 0 {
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

// dump adds to r the entry that a ring has just handled, if the ring can show it.
func dump[Ring any](r trace.Record, ring Ring) traced {
	var e trace.Entry
	if d, ok := any(ring).(trace.Dumper); ok {
		d.Dump(&e)
	}
	r.Bytes, r.Parts = e.Bytes, e.Parts
	return traced{r, e.Layouts}
}

// Finished follows each command, whatever its outcome, for the trace.
func (f *Fabric) Finished(c Call, err error) {
	if f.trace == nil {
		return
	}
	r := c.record(trace.KindVerb, c.Verb.String(), err, f.trace.made)
	f.trace.release(&r)
}

// Tracing reports whether there is a trace.
func (f *Fabric) Tracing() bool { return f.trace != nil }

// CMEvent adds an event of rdma_cm to the trace, which there must be. err is nil
// unless the event reports a failure.
func (f *Fabric) CMEvent(to Call, name string, err error) {
	f.trace.add(to.record(trace.KindCMEvent, name, err, trace.Record{}))
}

// record completes r with who made the call, and how it ended.
func (c Call) record(kind trace.Kind, op string, err error, r trace.Record) trace.Record {
	r.Kind, r.Op, r.PID = kind, op, c.PID
	if c.Device != nil {
		r.Device = c.Device.cfg.Name
	}
	if c.QP != nil {
		r.QPN = c.QP.num
	}
	if err != nil {
		r.Errno, r.Reason = errnoName(err), err.Error()
	}
	return r
}

func errnoName(err error) string {
	errno := syscall.EINVAL
	errors.As(err, &errno)
	return unix.ErrnoName(errno)
}

func (t *tracer) note(p Problem) {
	t.add(trace.Record{Kind: trace.KindNote, Op: p.What, Device: p.Device, PID: p.PID, QPN: p.QPN, Reason: p.Reason})
}

func (t *tracer) device(d *Device, c Change) {
	ops := [...]string{Registered: trace.OpUp, Unregistered: trace.OpDown, PortChanged: trace.OpPort}
	t.add(trace.Record{Kind: trace.KindDevice, Op: ops[c], Device: d.cfg.Name, Profile: d.cfg.Profile})
}

func faultRecord(a *fault.Active, s *fault.Subject) trace.Record {
	return trace.Record{
		Kind: trace.KindFault, Op: a.Action.String(), RuleID: uint64(a.ID), Rule: a.String(),
		Device: s.Device, Port: s.Port, PID: s.PID, QPN: s.QPN,
	}
}

// match reports an event to the rules, and returns those that fire.
func (s *faultState) match(level fault.Level, subject *fault.Subject) []*fault.Active {
	fired := s.set.Match(level, s.fabric.now, subject)
	if t := s.fabric.trace; t != nil {
		for _, a := range fired {
			t.add(faultRecord(a, subject))
		}
	}
	return fired
}

// actByClock is act for a rule that no event has fired.
func (s *faultState) actByClock(a *fault.Active, p *Port, q *QP) bool {
	t := s.fabric.trace
	if t == nil {
		return s.act(a, p, q)
	}
	subject := p.subject(q)
	t.hold()
	if !s.act(a, p, q) {
		t.release(nil)
		return false
	}
	r := faultRecord(a, &subject)
	t.release(&r)
	return true
}

// record starts a record about something that the context owns.
func (c *Context) record(kind trace.Kind, op string) trace.Record {
	return trace.Record{Kind: kind, Op: op, Device: c.dev.cfg.Name, PID: c.cfg.PID}
}

// events returns a handler that records each event as r, and passes it on.
func (t *tracer) events(r trace.Record, handler func(verbs.Event)) func(verbs.Event) {
	return func(e verbs.Event) {
		r.Kind, r.Op = trace.KindEvent, e.String()
		t.add(r)
		raise(handler, e)
	}
}

func (t *tracer) watchDoorbell(d *reset.Doorbell, r trace.Record) {
	fates := [...]trace.Fate{reset.Dropped: trace.Dropped, reset.Replayed: trace.Replayed}
	r.Kind, r.Queue = trace.KindDoorbell, d.Kind.String()
	d.Watch = func(value uint64, o reset.Outcome) {
		r.Value, r.Fate = trace.Hex(value), fates[o]
		t.add(r)
	}
}

func (t *tracer) watchContext(c *Context) {
	t.made = trace.Record{Command: c.cfg.Command}
	handler := c.cfg.Event
	c.cfg.Event = func(e verbs.Event, port uint8) {
		r := c.record(trace.KindEvent, e.String())
		r.Port = port
		if t.add(r); handler != nil {
			handler(e, port)
		}
	}
}

// watchCQ returns what its cq.Config is to call in place of notify, and for each entry.
func (t *tracer) watchCQ(q *CQ, notify func()) (notified, pushed func()) {
	t.made = trace.Record{CQ: q.num, Length: uint64(q.entries)}
	r := q.ctx.record(trace.KindEvent, trace.OpCompletion)
	r.CQ = q.num
	q.event = t.events(r, q.event)
	t.watchDoorbell(q.doorbell, trace.Record{Device: r.Device, PID: r.PID, CQ: q.num})
	notified = func() {
		t.add(r)
		notify()
	}
	return notified, func() { t.pushed = dump(trace.Record{Kind: trace.KindCQE, CQ: q.num}, q.ring) }
}

func (t *tracer) watchSRQ(s *SRQ) {
	t.made = trace.Record{SRQ: s.num}
	r := s.pd.ctx.record(trace.KindEvent, "")
	r.SRQ = s.num
	s.event = t.events(r, s.event)
}

func (t *tracer) registered(key verbs.Key, addr, length uint64, access verbs.Access) {
	names := []string{"local_write", "remote_write", "remote_read", "remote_atomic", "mw_bind", "zero_based", "on_demand"}
	t.made = trace.Record{Key: trace.Hex(key), Addr: trace.Hex(addr), Length: length, Flags: flagNames(uint32(access), names)}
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
