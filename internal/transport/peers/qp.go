// Package peers is the transports on which one QP reaches many peers reliably:
// DC, with its initiators and targets, and SRD.
//
// Each pair of a sender and a destination has a hidden RC QP at both ends, called
// a context. The first request opens it with a handshake, and it is closed when
// idle or after an error, so memory follows the active peers. The target numbers
// its end in that handshake, so no late packet can run twice. docs/transports.md
// gives the packets.
//
// The package owns the contexts, and the requests between their fetch and their
// completion. Like package qp, it has no socket, goroutine or clock.
package peers

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"gsiw/cq"
	"gsiw/internal/fifo"
	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// Options are what a QP needs besides its qp.Config.
type Options struct {
	// DCKey is what a DCT asks of its initiators.
	DCKey uint64
	// MaxSend lets a send of SRD be longer than the port's MTU, up to so many bytes.
	MaxSend int
	// Shuffle, if not nil, has SRD start its requests in a random order.
	Shuffle *rand.Rand
	// Knows, if not nil, says whether SRD lets a peer read and write.
	Knows func(verbs.GID) bool
	// Refused says why a peer's request was, as that raises no event.
	Refused func(reason string)
}

// QP is a DCI, a DCT or an SRD QP.
type QP struct {
	// The shell has the state and the attributes, runs local operations, and
	// flushes. It never sends or receives a packet.
	*qp.QP
	cfg  qp.Config
	opts Options
	now  time.Duration
	void *cq.CQ // of every context, whose completions are taken from its Host

	sends
	spare    *verbs.RecvWR      // fetched, and not yet given to a message
	silent   bool               // halted, and not yet told to flush
	unposted []verbs.Completion // meanwhile

	contexts   []end
	initiators map[lane]*initiator
	byNumber   map[uint32]end
	numbered   uint32
	ready      fifo.Queue[end]
	answering  *target
	control    fifo.Queue[rocev2.Packet]
	deadline   time.Duration // no later than that of any context or request
}

// New returns a QP in the RESET state. cfg.Type is DCI, DCT or SRD.
func New(cfg qp.Config, opts Options) *QP {
	q := &QP{
		cfg: cfg, opts: opts, void: cq.New(cq.Config{Ring: voidRing{}}),
		initiators: map[lane]*initiator{}, byNumber: map[uint32]end{},
	}
	if cfg.Observer == nil {
		q.cfg.Observer = unobserved{}
	}
	s := shell{q.cfg.Host, q.cfg.Observer, q}
	cfg.Host, cfg.Observer, cfg.SQ, cfg.RQ, cfg.Type = s, s, s, shellRQ{q}, verbs.RC
	if cfg.Opcodes &^= remoteOps | qp.Opcodes(verbs.AtomicWrite); q.srd() {
		cfg.Type = verbs.UD // for its table of states
	}
	q.QP = qp.New(cfg)
	return q
}

func (q *QP) srd() bool { return q.cfg.Type == verbs.SRD }

func (q *QP) service() rocev2.Service {
	if q.srd() {
		return rocev2.SRD
	}
	return rocev2.DC
}

// Transmit gives one context a turn. Each keeps to a window of its own, so credit is not used.
func (q *QP) Transmit(now time.Duration, _ int) bool {
	q.now = now
	more := q.QP.Transmit(now, 0)
	q.dispatch()
	for len(q.cfg.Batch.Packets) == 0 && q.ready.Len() > 0 {
		e := q.ready.Pop()
		c := e.base()
		if c.queued = false; !c.closed {
			e.transmit()
		}
	}
	q.sendControl()
	q.publish()
	return more || q.ready.Len() > 0 || q.control.Len() > 0
}

// Answering reports whether the latest packets need an answer.
func (q *QP) Answering() bool { return q.answering != nil || q.control.Len() > 0 }

// Answer is Transmit for that answer alone.
func (q *QP) Answer() {
	q.QP.Answer()
	if t := q.answering; t != nil && !t.closed {
		t.transmit()
	}
	q.answering = nil
	q.sendControl()
	q.publish()
}

// Receive takes packets that are addressed to the QP, and changes their opcodes.
func (q *QP) Receive(now time.Duration, packets []rocev2.Packet) {
	q.now = now
	for len(packets) > 0 {
		p, n := &packets[0], 1
		for n < len(packets) && sameRun(p, &packets[n]) {
			n++
		}
		q.receive(packets[:n])
		packets = packets[n:]
	}
	q.publish()
}

// sameRun reports whether one context takes both packets in one call.
func sameRun(a, b *rocev2.Packet) bool {
	opA, opB := a.Opcode.Op(), b.Opcode.Op()
	return a.Contexts == b.Contexts && a.SrcQPN == b.SrcQPN && a.Route.Src == b.Route.Src &&
		a.Opcode.Service() == b.Opcode.Service() && opA.IsResponse() == opB.IsResponse() && !opA.IsControl() && !opB.IsControl()
}

func (q *QP) receive(run []rocev2.Packet) {
	p := &run[0]
	op, number := p.Opcode.Op(), p.Contexts.Target
	if op.IsResponse() || op == rocev2.Accept || op == rocev2.Refuse {
		number = p.Contexts.Initiator
	}
	switch e := q.byNumber[number]; {
	case p.Opcode.Service() != q.service():
	case op == rocev2.Connect:
		q.accept(p)
		return
	case e != nil && e.base().peer == p.SrcQPN && e.base().route.Dst == p.Route.Src && e.receive(run):
		return
	case op == rocev2.Accept: // to a Connect that was repeated, or given up
		q.post(reply(p, rocev2.Close))
	case !op.IsResponse() && !op.IsControl():
		q.post(reply(p, rocev2.Refuse))
	}
	q.cfg.Counters.Discarded += uint64(len(run))
}

// Deadline returns when Expire is next due, or 0 if it is not.
func (q *QP) Deadline() time.Duration { return q.deadline }

func (q *QP) expireBy(when time.Duration) {
	if when != 0 && (q.deadline == 0 || when < q.deadline) {
		q.deadline = when
	}
}

// Expire runs the timers that are due.
func (q *QP) Expire(now time.Duration) {
	if q.deadline == 0 || now < q.deadline {
		return
	}
	q.now, q.deadline = now, 0
	for _, e := range slices.Clone(q.contexts) {
		if when := e.deadline(); when == 0 || when > now {
			q.expireBy(when)
		} else if !e.base().closed {
			e.expire()
		}
	}
	if len(q.waiting) > 0 {
		q.cfg.Host.Wake()
	}
}

// Halt stops the QP for good, when its device resets.
func (q *QP) Halt() {
	q.silent = true
	q.QP.Halt()
}

// Flush makes a halted QP flush all that is or will be posted.
func (q *QP) Flush() {
	q.silent = false
	for i := range q.unposted {
		q.completeRecv(&q.unposted[i])
	}
	q.unposted = nil
	q.QP.Flush()
}

// PostedReceives returns how many receives no message has taken, or -1 if the ring cannot tell.
func (q *QP) PostedReceives() int {
	if q.cfg.SRQ != nil {
		return q.QP.PostedReceives()
	}
	if ring, ok := q.cfg.RQ.(qp.SharedQueue); ok && q.srd() {
		return ring.Len()
	}
	return 0
}

// SetCounters moves the QP's counting to another port.
func (q *QP) SetCounters(c *qp.Counters) {
	q.cfg.Counters = c
	q.QP.SetCounters(c)
}

func (q *QP) completeRecv(c *verbs.Completion) {
	if q.silent {
		q.unposted = append(q.unposted, *c)
		return
	}
	q.cfg.RecvCQ.Post(c)
	q.cfg.Host.Completed(c)
}

func (q *QP) publish() {
	q.cfg.RecvCQ.Publish()
	q.cfg.SendCQ.Publish()
}

// closeAll ends every context, and leaves their requests for the shell to flush.
func (q *QP) closeAll() {
	for len(q.contexts) > 0 {
		q.contexts[len(q.contexts)-1].close()
	}
	slices.SortFunc(q.waiting, func(a, b *request) int { return cmp.Compare(a.order, b.order) })
}
