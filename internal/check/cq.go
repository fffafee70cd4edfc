package check

import (
	"fmt"

	"gsiw/internal/fifo"
	"gsiw/internal/nic"
	"gsiw/internal/stack"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

// completionQueue is the nic.CQRing that the engine has for a CQ.
type completionQueue struct {
	subject
	core *nic.CQ
	ring nic.CQRing
	made stack.Stack

	size       int
	promised   int  // completions that outstanding requests may yet bring
	bottomless bool // it ignores overruns, so the program keeps its own count
	crowded    bool // that has been reported, and has not eased since
	withheld   bool // the latest entry has not reached the ring

	// A software device's ring can tell what has been polled.
	unpolled func() int
	written  fifo.Queue[entry] // and not known to be polled

	wakeups
}

// entry is a completion: of request seq of a QP or, if that is nil, of a receive.
type entry struct {
	qp  *queuePair
	seq uint64
}

// completion is one that is on its way to a ring.
type completion struct {
	verbs.Completion
	entry
	cq *completionQueue
}

func (q *completionQueue) String() string { return fmt.Sprint("CQ ", q.core.Num()) }

func (q *completionQueue) site() Site { return at("CQ created", q.made) }

// software reports whether the device, and not the provider, frees the slots of work queues.
func (q *completionQueue) software() bool { return q.unpolled != nil }

// resize is as grant. A provider may send more than the program asked for, and be told
// one less than its ring holds.
func (q *completionQueue) resize(sent, granted uint32) uint32 {
	q.size = int(min(sent, granted+1))
	return min(sent, granted)
}

func (c *Checker) forgetCQ(core *nic.CQ) {
	if q := c.cqs[core]; q != nil {
		q.timer.Stop()
		q.closed = true
		delete(c.cqs, core)
	}
}

// Push implements nic.CQRing.
func (q *completionQueue) Push(c *verbs.Completion) bool {
	p, next := q.proc, completion{Completion: *c, cq: q}
	keep := c.Recv && p.veil != nil && !q.hasChannel()
	if sender := p.qps[q.device.QP(c.QPN)]; !c.Recv && sender != nil && sender.finish(c.ID) {
		r := sender.active[0]
		next.entry, keep = entry{sender, r.seq}, r.probed && sender.proc == p
	}
	q.pushed = true
	if q.withheld = keep && c.Status == verbs.Success; q.withheld {
		q.promised++
		p.withhold(next)
		return true
	}
	if !c.Recv || p.veil != nil || p.withholds(q) { // different CQs keep no order
		p.releaseCompletions()
	}
	if c.Status != verbs.Success {
		q.spoil(&next.Completion)
	}
	return q.write(&next)
}

// spoil fills in junk for what an error completion leaves undefined. A provider for
// hardware needs to know the queue, and so only gets an opcode that no receive has.
func (q *completionQueue) spoil(c *verbs.Completion) {
	random := q.proc.random
	c.Length, c.Imm, c.SrcQPN = random.Uint32(), random.Uint32(), verbs.QPN(random.Uint32())&verbs.MulticastQPN
	if q.software() {
		c.Recv, c.Opcode = !c.Recv, []verbs.Opcode{verbs.Write, verbs.WriteImm, verbs.Read}[random.IntN(3)]
	} else if c.Recv {
		c.Opcode = verbs.Read
	}
}

// write puts a completion in the ring.
func (q *completionQueue) write(c *completion) bool {
	if c.qp != nil {
		c.qp.reported(c.seq)
		// A program may tell its peer by other means that a request has completed.
		if peer := c.qp.peer; peer != nil && peer.proc.expectsMessage() {
			peer.proc.releaseMessages()
		}
	}
	if !q.ring.Push(&c.Completion) {
		if c.Status != verbs.WRFlushErr { // which waits for room
			q.report(CQTooSmall, Warning, []Site{q.site()}, "%v has overrun", q)
		}
		return false
	}
	if q.added(&c.Completion); q.software() {
		if q.written.Push(c.entry); q.written.Len() > 2*q.size {
			q.catchUp()
		}
	}
	return true
}

// catchUp learns what the program has polled. That includes the entry that is next
// in the ring, which ibv_start_poll shows long before it gives it back.
func (q *completionQueue) catchUp() {
	for left := max(q.unpolled()-1, 0); q.written.Len() > left; {
		if e := q.written.Pop(); e.qp != nil {
			e.qp.polled = max(e.qp.polled, e.seq)
		}
	}
}

// checkRoom reports a CQ that cannot hold all that may come to it.
func (q *completionQueue) checkRoom(post stack.Stack) {
	if q.promised+q.written.Len() > q.size && q.software() {
		q.catchUp()
	}
	switch need := q.promised + q.written.Len(); {
	case need <= q.size/2:
		q.crowded = false
	case need > q.size && !q.crowded && !q.bottomless:
		q.crowded = true
		q.report(CQTooSmall, Warning, []Site{q.site(), at(posted, post)},
			"%d requests could complete to %v before it is polled, and it was made for %d", need, q, q.size)
	}
}

// Publish implements nic.CQRing.
func (q *completionQueue) Publish() { q.ring.Publish() }

// Pending implements nic.CQRing.
func (q *completionQueue) Pending() bool { return q.ring.Pending() }

// Dump implements nic.CQRing.
func (q *completionQueue) Dump(e *trace.Entry) {
	if !q.withheld {
		q.ring.Dump(e)
	}
}
