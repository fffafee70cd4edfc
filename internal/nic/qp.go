package nic

import (
	"cmp"
	"net/netip"
	"slices"
	"syscall"

	"gsiw/internal/network"
	"gsiw/internal/nic/model"
	"gsiw/internal/nic/pump"
	"gsiw/internal/transport/xrc"
	"gsiw/qp"
	"gsiw/reset"
	"gsiw/verbs"
)

// QPConfig describes a queue pair.
type QPConfig struct {
	Type           verbs.QPType
	Cap            verbs.QPCap
	SignalAll      bool
	SendCQ, RecvCQ *CQ
	SRQ            *SRQ
	DCKey          uint64 // of a DCT
	// BlockOwnMulticast keeps from the QP what it sends to its own groups.
	BlockOwnMulticast bool
	domain            *xrcDomain // of an XRCRecv
	// Queues makes the rings, once the request is accepted and has its number.
	// It may raise the sizes in granted. With an SRQ the RecvRing is not used.
	Queues func(q *QP, granted *verbs.QPCap) (SendRing, RecvRing, error)
	Event  func(verbs.Event)
	// Moved, if not nil, hears of each change of state, with the failure behind
	// it if any, before the flushes and events that follow from it.
	Moved func(to verbs.QPState, f *verbs.Failure)
}

// QP is a queue pair.
type QP struct {
	// Knows is as in peers.Options. It is set while the rings are made, or never.
	Knows func(verbs.GID) bool

	pd     *PD
	ctx    *Context
	cfg    QPConfig
	num    verbs.QPN
	pump   pump.Pump
	core   pump.Transport
	plain  *qp.QP      // core again, if it is of that type
	target *xrc.Target // or of this
	port   *Port

	sq, rq   *reset.Doorbell
	sendRing SendRing
	recvRing RecvRing // that of its SRQ, if it has one
	groups   []verbs.GID
	handles  []*OpenQP

	bulk      bool // the last request to succeed was large
	destroyed bool
}

// CreateQP makes a queue pair, in the RESET state.
func (pd *PD) CreateQP(cfg QPConfig) (*QP, error) {
	c, d := pd.ctx, pd.ctx.dev
	if cfg.SRQ != nil {
		cfg.Cap.MaxRecvWR, cfg.Cap.MaxRecvSGE = 0, 0
	}
	if err := c.checkQP(&cfg); err != nil {
		return nil, err
	}
	q := &QP{pd: pd, ctx: c, cfg: cfg, port: d.ports[0]}
	c.registry.qps.Skip(d.fabric.scatter(maxSkip))
	n, err := c.registry.qps.Add(q)
	if err != nil {
		return nil, err
	}
	q.num = verbs.QPN(n)
	if cfg.Type != verbs.XRCRecv {
		q.sq = d.doorbells.Add(reset.SQ, n, q.deliverSQ)
	}
	if cfg.SRQ == nil && xrc.Ignored(cfg.Type) == 0 {
		q.rq = d.doorbells.Add(reset.RQ, n, q.deliverRQ)
	}
	sq, rq, err := cfg.Queues(q, &q.cfg.Cap)
	if err != nil {
		q.release()
		return nil, err
	}
	q.build(sq, rq)
	return q, nil
}

func (c *Context) checkQP(cfg *QPConfig) error {
	var err error
	switch cfg.Type {
	case verbs.RC, verbs.DCI, verbs.SRD:
		err = c.usable()
	case verbs.DCT:
		if err = c.usable(); cfg.SRQ == nil {
			err = invalid("a DCT needs an SRQ")
		}
	case verbs.XRCSend, verbs.XRCRecv:
		err = c.allow(model.FeatureXRC, "XRC")
	case verbs.UC:
		err = c.allow(model.FeatureUC, "UC QPs")
	case verbs.UD:
		err = c.allow(model.FeatureUD, "UD QPs")
	default:
		err = verbs.Errorf(syscall.EOPNOTSUPP, "%s does not support QPs of type %v", c.dev.cfg.Name, cfg.Type)
	}
	if err == nil && cfg.SRQ != nil && cfg.SRQ.xrcd != nil {
		err = invalid("SRQ %d is of XRC, and so belongs to no QP", cfg.SRQ.num)
	}
	if err == nil && (cfg.SendCQ == nil || cfg.RecvCQ == nil) {
		err = invalid("a QP needs a send CQ and a receive CQ")
	}
	return cmp.Or(err, c.limits().CheckQP(&cfg.Cap))
}

func (q *QP) build(sq SendRing, rq RecvRing) {
	cfg, f, m := &q.cfg, q.fabric(), q.ctx.dev.Model()
	core := qp.Config{
		Num: q.num, Type: cfg.Type, Transport: m.Transport, SignalAll: cfg.SignalAll,
		Opcodes: m.Opcodes, MaxReadSGE: int(m.Limits.MaxSGERd),
		PD: q.pd.core, SendCQ: cfg.SendCQ.core, RecvCQ: cfg.RecvCQ.core, SQ: sq, RQ: rq,
		Host: qpHost{q}, Batch: f.batch, Counters: &q.port.net.Counters.Counters,
	}
	if cfg.SRQ != nil {
		core.SRQ, rq = cfg.SRQ.core, cfg.SRQ.queue
		cfg.SRQ.users++
	}
	if f.Steps {
		core.Observer, q.pump.Framed = qpSteps{q}, qpSteps{q}.framed
		f.watchDoorbell(q.sq, q.origin())
		f.watchDoorbell(q.rq, q.origin())
	}
	q.core, q.sendRing, q.recvRing = q.newTransport(core), sq, rq
	q.pump.Start(f.Engine, f.batch, q.port.net, q.core, q.plain)
	f.qpOrder++
	q.pump.Flow = network.Flow{PID: q.ctx.cfg.PID, Command: q.ctx.cfg.Command, Order: f.qpOrder, QPN: q.num}
	f.step(Created{Origin: q.origin()})
	q.pd.users++
	q.ctx.qps[q], cfg.SendCQ.users[q], cfg.RecvCQ.users[q] = struct{}{}, struct{}{}, struct{}{}
}

func (q *QP) fabric() *Fabric { return q.ctx.dev.fabric }

func (q *QP) origin() Origin { return Origin{Device: q.ctx.dev, PID: q.ctx.cfg.PID, QP: q} }

// Num returns the QP number.
func (q *QP) Num() verbs.QPN { return q.num }

// Order returns the QP's place, from 1, among all that the fabric has made.
func (q *QP) Order() int { return q.pump.Flow.Order }

// Config returns how the QP was made, with the granted sizes.
func (q *QP) Config() QPConfig { return q.cfg }

// Context returns the QP's owner.
func (q *QP) Context() *Context { return q.ctx }

// PD returns the QP's domain.
func (q *QP) PD() *PD { return q.pd }

// Port returns the port that the QP is on.
func (q *QP) Port() *Port { return q.port }

// Peer returns the address of a connected QP's peer, or zero.
func (q *QP) Peer() netip.Addr { return q.pump.Peer }

// State returns the QP's state.
func (q *QP) State() verbs.QPState { return q.core.State() }

// Query returns the QP's attributes.
func (q *QP) Query() verbs.QPAttr { return q.core.Query() }

// Outstanding returns how many send requests the device has taken and not completed.
func (q *QP) Outstanding() int { return q.core.Outstanding() }

// PostedSends is Outstanding, plus what waits in the ring if that can tell.
func (q *QP) PostedSends() int { return q.core.PostedSends() }

// PostedReceives returns how many receives wait in the QP's queue or its SRQ,
// or -1 if the ring cannot tell.
func (q *QP) PostedReceives() int { return q.core.PostedReceives() }

// SQDoorbell returns the doorbell to ring after posting send requests. Its
// value goes to the ring.
func (q *QP) SQDoorbell() *reset.Doorbell { return q.sq }

// RQDoorbell is SQDoorbell for receives, which need not ring it. It is nil with an SRQ, and on XRC.
func (q *QP) RQDoorbell() *reset.Doorbell { return q.rq }

// Raise gives the program an asynchronous event about the QP.
func (q *QP) Raise(e verbs.Event) {
	q.fabric().raise(Raised{Origin: q.origin(), Event: e}, q.cfg.Event)
}

// Fail moves the QP to ERR and raises e, unless it is there already.
func (q *QP) Fail(e verbs.Event, f *verbs.Failure) { q.core.Fail(e, f) }

// Destroyed reports whether the QP has gone.
func (q *QP) Destroyed() bool { return q.destroyed }

// Abort is for a card on which a failed request always stops its QP and raises an
// event. It does both once the engine has published that request's completion.
func (q *QP) Abort(e verbs.Event, f *verbs.Failure) {
	q.fabric().Defer(func() {
		switch {
		case q.destroyed || q.State() == verbs.StateReset:
		case q.State() == verbs.StateErr:
			q.Raise(e)
		default:
			q.core.Fail(e, f)
		}
	})
}

func (q *QP) deliverSQ(value uint64, _ bool) {
	q.sendRing.Rung(value)
	q.core.Doorbell()
}

func (q *QP) deliverRQ(value uint64, _ bool) {
	q.recvRing.Rung(value)
	if q.core.Watching() {
		q.pump.Wake()
	}
}

// Modify changes the QP's state and attributes, or changes nothing.
func (q *QP) Modify(a *verbs.QPAttr, mask verbs.QPAttrMask) error {
	mask &^= xrc.Ignored(q.cfg.Type)
	toError := mask&verbs.AttrState != 0 && a.State == verbs.StateErr
	if q.ctx.dead {
		if closing := mask&verbs.AttrState != 0 && a.State == verbs.StateSQD && q.iWARP(); toError || closing {
			q.pump.Wake()
			return nil // it is there already
		}
		return q.ctx.usable()
	}
	if err := cmp.Or(q.core.CheckModify(a, mask), q.checkLimits(a, mask)); err != nil {
		return err
	}
	port, path, err := q.newPath(a, mask)
	if err != nil {
		return err
	}
	if mask&verbs.AttrState != 0 && a.State >= verbs.StateSQD {
		q.fabric().Poll() // what was posted before this call is seen before it
	}
	q.port = port
	q.pump.Modify(a, mask, port.net, path, q.cfg.Type == verbs.RC || q.cfg.Type == verbs.XRCSend)
	q.pump.PKey = port.PKeys()[q.core.Query().PKeyIndex]
	return nil
}

func (q *QP) iWARP() bool { return q.ctx.dev.cfg.Model.Transport == verbs.IWARP }

func (q *QP) checkLimits(a *verbs.QPAttr, mask verbs.QPAttrMask) (err error) {
	if q.iWARP() {
		return nil
	}
	if mask&verbs.AttrState != 0 && a.State == verbs.StateSQD {
		err = q.ctx.dev.require(model.FeatureSQD, "the SQD state")
	}
	if n := len(q.port.PKeys()); mask&verbs.AttrPKeyIndex != 0 && int(a.PKeyIndex) >= n {
		err = invalid("P_Key index %d is outside the table, which has %d entries", a.PKeyIndex, n)
	}
	return cmp.Or(err, q.ctx.limits().CheckDepths(a, mask))
}

// newPath returns the port that a change leaves the QP on, and the path if it sets one.
func (q *QP) newPath(a *verbs.QPAttr, mask verbs.QPAttrMask) (port *Port, _ *qp.Path, err error) {
	d := q.ctx.dev
	if port = q.port; mask&verbs.AttrPort != 0 {
		if port, err = d.Port(a.Port); err != nil {
			return nil, nil, err
		}
	}
	if mask&verbs.AttrAddr == 0 || q.iWARP() || q.HasPeers() {
		return port, nil, nil
	}
	port, path, err := d.resolve(&a.Addr)
	if err == nil && path.Remote && mask&verbs.AttrPathMTU != 0 && a.PathMTU > path.MTU {
		err = invalid("path_mtu of %d bytes is above the port's active MTU of %d", a.PathMTU.Bytes(), path.MTU.Bytes())
	}
	return port, &path, err
}

// Destroy frees the QP, unless it is in a multicast group. Its outstanding
// requests never complete.
func (q *QP) Destroy() error {
	if len(q.groups) > 0 {
		return busy("QP %d is still attached to %d multicast groups", q.num, len(q.groups))
	}
	if q.ctx.dev.Model().Quirks.WindowsHoldQP && !q.ctx.dead {
		for _, w := range q.ctx.mws {
			if w.tiedTo(q) {
				return busy("window %v is still bound on QP %d", w.Key(), q.num)
			}
		}
	}
	q.destroy()
	return nil
}

func (q *QP) destroy() {
	q.destroyed = true
	q.leaveGroups()
	q.pump.Close()
	q.fabric().Emit(Destroyed{q.origin()})
	for _, w := range q.ctx.mws {
		w.core.Disown(q.num)
	}
	if s := q.cfg.SRQ; s != nil {
		s.users--
	}
	q.pd.users--
	delete(q.ctx.qps, q)
	delete(q.cfg.SendCQ.users, q)
	delete(q.cfg.RecvCQ.users, q)
	q.release()
}

func (q *QP) doorbells() []*reset.Doorbell {
	return slices.DeleteFunc([]*reset.Doorbell{q.sq, q.rq}, func(d *reset.Doorbell) bool { return d == nil })
}

func (q *QP) release() {
	for _, d := range q.doorbells() {
		d.Remove()
	}
	q.ctx.registry.qps.Remove(uint32(q.num))
}
