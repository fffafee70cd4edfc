package peers

import (
	"slices"
	"time"

	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

const (
	retryForever = 7 // as an RNR retry count
	defaultPKey  = 0xffff
	hopLimit     = 64

	// maxControl bounds the control packets that wait, and controlBudget those of a turn.
	maxControl    = 1 << 14
	controlBudget = 256
)

// end is an initiator or a target.
type end interface {
	qp.Host
	qp.Observer
	base() *context
	transmit()
	// receive reports false if the packets are not for this end after all.
	receive([]rocev2.Packet) bool
	deadline() time.Duration
	expire()
	close()
}

// context is what both ends have. It passes on, as the Host and the Observer of
// the RC QP, whatever an end does not take itself.
type context struct {
	qp.Host
	qp.Observer
	q    *QP
	self end
	rc   *qp.QP

	route   rocev2.Route
	peer    verbs.QPN
	numbers rocev2.Contexts
	number  uint32 // this end's
	used    time.Duration

	index          int // in QP.contexts
	queued, closed bool
}

func (c *context) base() *context { return c }

// add numbers a new context. The numbers run on across RESET, so old packets find none.
func (q *QP) add(e end, route rocev2.Route, peer verbs.QPN) {
	for q.numbered++; q.numbered == 0 || q.byNumber[q.numbered] != nil; {
		q.numbered++
	}
	*e.base() = context{
		Host: q.cfg.Host, Observer: q.cfg.Observer, q: q, self: e,
		route: route, peer: peer, number: q.numbered, used: q.now, index: len(q.contexts),
	}
	q.contexts, q.byNumber[q.numbered] = append(q.contexts, e), e
}

func (c *context) remove() {
	q, last := c.q, len(c.q.contexts)-1
	q.contexts[c.index], q.contexts[last].base().index = q.contexts[last], c.index
	q.contexts, c.closed = slices.Delete(q.contexts, last, last+1), true
	delete(q.byNumber, c.number)
}

// open makes the RC QP, in RTS.
func (c *context) open(sq qp.SendQueue, rq qp.RecvQueue, a verbs.QPAttr, path qp.Path) {
	cfg := c.q.cfg
	cfg.Type, cfg.Host, cfg.Observer, cfg.SQ, cfg.RQ = verbs.RC, c.self, c.self, sq, rq
	cfg.SendCQ, cfg.RecvCQ = c.q.void, c.q.void
	a.State, a.DestQPN, a.Addr.FlowLabel = verbs.StateRTS, c.peer, c.route.FlowLabel
	c.rc = qp.New(cfg)
	c.rc.Modify(&a, verbs.AttrState|verbs.AttrAccess|rtrAttrs|sendAttrs, &path)
}

// Wake queues the context for a turn.
func (c *context) Wake() {
	if !c.queued {
		c.queued = true
		c.q.ready.Push(c.self)
	}
	c.Host.Wake()
}

// The state of a context is not the program's business.
func (*context) Event(verbs.Event)                          {}
func (*context) Moved(_, _ verbs.QPState, _ *verbs.Failure) {}

// run gives the RC QP a turn, and makes its packets those of the transport.
func (c *context) run(credit int) {
	if c.rc.Transmit(c.q.now, credit) {
		c.Wake()
	}
	packets, service := c.q.cfg.Batch.Packets, c.q.service()
	for i := range packets {
		p := &packets[i]
		p.Opcode, p.SrcQPN, p.Contexts = service.Opcode(p.Opcode.Op()), c.q.cfg.Num, c.numbers
	}
}

// deliver does the reverse.
func (c *context) deliver(packets []rocev2.Packet) {
	for i := range packets {
		packets[i].Opcode = rocev2.RC.Opcode(packets[i].Opcode.Op())
	}
	c.used = c.q.now
	c.rc.Receive(c.q.now, packets)
}

// reply returns a control packet that answers p.
func reply(p *rocev2.Packet, op rocev2.Op) rocev2.Packet {
	r := p.Route
	r.Src, r.Dst, r.LRH.SLID, r.LRH.DLID, r.HopLimit = r.Dst, r.Src, r.LRH.DLID, r.LRH.SLID, hopLimit
	return rocev2.Packet{
		Route: r, Opcode: p.Opcode.Service().Opcode(op), PKey: defaultPKey, PSN: p.PSN,
		DestQPN: p.SrcQPN, SrcQPN: p.DestQPN, Contexts: p.Contexts,
	}
}

// Refusal returns a device's answer to a packet for a QP that it does not have, if it gives one.
func Refusal(p *rocev2.Packet) (rocev2.Packet, bool) {
	op := p.Opcode.Op()
	asks := op == rocev2.Connect || !op.IsControl() && !op.IsResponse()
	return reply(p, rocev2.Refuse), asks && p.Opcode.Service() == rocev2.SRD
}

// post queues a control packet, which may be lost as any other.
func (q *QP) post(p rocev2.Packet) {
	if q.control.Len() < maxControl {
		q.control.Push(p)
		q.cfg.Host.Wake()
	}
}

func (q *QP) sendControl() {
	for range min(q.control.Len(), controlBudget) {
		q.cfg.Batch.Packets = append(q.cfg.Batch.Packets, q.control.Pop())
	}
}
