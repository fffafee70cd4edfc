package check

import (
	"fmt"
	"slices"

	"gsiw/internal/nic"
	"gsiw/internal/stack"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

// maxAhead bounds what is read ahead of the engine, from a ring that never ends.
const maxAhead = 1 << 16

// queuePair is a QP, and the nic.SendRing that the engine has for it. A request is
// waiting from its post, active once the engine has fetched it, and reported when
// its completion, or a later one, is written.
type queuePair struct {
	subject
	ctx            *context
	core           *nic.QP
	kind           verbs.QPType
	signalAll      bool
	limits         verbs.QPCap
	ring           nic.SendRing
	rq             *recvQueue
	sendCQ, recvCQ *completionQueue

	made, posting stack.Stack

	waiting, active []*request
	unreported      []*request // finished, and probed
	reads           []*request // the latest reads and atomics that are unfinished, and before any fence
	lastRemote      *request   // the latest finished request that has an R_Key
	wqe             trace.Entry
	spare           *request
	broken          error // of the ring, once what is waiting has gone
	looking, held   bool

	// Requests are counted from 1.
	posted, fenced, polled uint64
	unsignalled            uint32 // in a row

	connection
}

// request is a send request.
type request struct {
	work
	verbs.SendWR
	err error
	wqe trace.Entry

	seq    uint64
	probed bool  // it was kept back, and so is its completion
	remote piece // what it reaches in a peer of this fabric, if known
	// source watches what a probed read is reading, and passedBy is an unfenced request behind it.
	source   *watch
	passedBy *request
}

// fetches reports whether the request writes its local buffer.
func (r *request) fetches() bool { return r.Opcode == verbs.Read || r.isAtomic() }

func (r *request) isAtomic() bool { return r.Opcode == verbs.CompareSwap || r.Opcode == verbs.FetchAdd }

func (r *request) isWrite() bool {
	return r.Opcode == verbs.Write || r.Opcode == verbs.WriteImm || r.Opcode == verbs.AtomicWrite
}

func (r *request) hasRKey() bool { return (r.isWrite() || r.fetches()) && r.length > 0 }

// takesReceive reports whether the peer hears of the request by a completion.
func (r *request) takesReceive() bool {
	return r.Opcode == verbs.Send || r.Opcode == verbs.SendImm || r.Opcode == verbs.SendInv || r.Opcode == verbs.WriteImm
}

func (q *queuePair) String() string { return fmt.Sprint("QP ", q.core.Num()) }

// sites returns some sites, and then where the QP was made.
func (q *queuePair) sites(first ...Site) []Site { return append(first, at("QP created", q.made)) }

// Rung implements nic.SendRing.
func (q *queuePair) Rung(value uint64) {
	q.ring.Rung(value)
	q.look()
	q.posting = nil
}

// look takes in what has been posted. Only a QP in RTS is read ahead, since a ring
// that is being flushed has to keep in step with its completions.
func (q *queuePair) look() {
	if q.looking || q.core.State() != verbs.StateRTS {
		return
	}
	q.looking = true // a ring may deliver a doorbell as it is read
	for len(q.waiting) < maxAhead && q.take() {
		q.inspect(q.waiting[len(q.waiting)-1])
	}
	q.looking = false
	q.sendCQ.checkRoom(q.posting)
}

// take moves a request from the ring to waiting, if there is one.
func (q *queuePair) take() bool {
	if q.spare == nil {
		q.spare = new(request)
	}
	r := q.spare
	ok, err := q.ring.Fetch(&r.SendWR)
	if !ok {
		q.broken = err
		return false
	}
	if q.proc.fabric.Steps {
		q.ring.Dump(&r.wqe)
	}
	q.posted++
	q.sendCQ.promised++
	r.err, r.seq, r.work = err, q.posted, work{send: r, qp: q, site: q.posting, length: uint64(len(r.Data))}
	q.spare, q.waiting = nil, append(q.waiting, r)
	return true
}

// inspect checks a request that has just been posted.
func (q *queuePair) inspect(r *request) {
	q.proc.posts++
	q.proc.stir()
	q.checkDepth(r)
	if r.err == nil {
		if r.Flags&verbs.Inline == 0 {
			r.resolve(q.ctx, q.core.PD(), r.SGEs, q.subject)
		}
		q.checkSizes(r)
		q.checkRemote(r)
		q.checkOrder(r)
		q.checkAgainstPeer(r)
	}
	if q.proc.consider(q, r); q.held && len(q.unreported)+len(q.waiting) <= maxWatches {
		r.probed, r.watch = true, q.proc.watch(r.pieces)
	}
}

// Fetch implements nic.SendRing.
func (q *queuePair) Fetch(wr *verbs.SendWR) (bool, error) {
	if len(q.waiting) == 0 && q.core.State() == verbs.StateRTS {
		q.look()
	} else if len(q.waiting) == 0 {
		q.take()
	}
	if len(q.waiting) == 0 {
		err := q.broken
		q.broken = nil
		return false, err
	}
	if q.held {
		return false, nil
	}
	r := q.waiting[0]
	q.waiting[0] = nil
	q.waiting, q.active, q.wqe = q.waiting[1:], append(q.active, r), r.wqe
	sges, data := append(wr.SGEs, r.SGEs...), append(wr.Data, r.Data...)
	*wr = r.SendWR
	wr.SGEs, wr.Data = sges, data
	if r.err == nil && q.core.State() == verbs.StateRTS {
		q.start(r)
	}
	return true, r.err
}

// start is the last moment before a request runs.
func (q *queuePair) start(r *request) {
	if r.watch.changed() {
		severity := Error
		if r.Opcode == verbs.Write { // of a counter, or of pages that will be sent again
			severity = Warning
		}
		q.report(BufferChanged, severity, r.sites(), "the %s of %v changed before it completed", r.side(), &r.work)
	}
	r.use()
	if r.remote.region != nil {
		r.remote.region.user = &r.work
	}
	q.noteWindows(r)
	q.proc.started(q, r)
}

// finish puts a request that is completing at the head of the active ones, and reports
// whether there is one. Only SRD completes them out of order.
func (q *queuePair) finish(id uint64) bool {
	i := slices.IndexFunc(q.active, func(r *request) bool { return r.ID == id })
	if i > 0 {
		r := q.active[i]
		copy(q.active[1:], q.active[:i])
		q.active[0] = r
	}
	return i >= 0
}

// Retire implements nic.SendRing.
func (q *queuePair) Retire() bool {
	if len(q.active) == 0 { // its context is closing
		return q.ring.Retire()
	}
	r := q.active[0]
	q.active[0] = nil
	q.active, q.reads = q.active[1:], without(q.reads, r)
	q.sendCQ.promised--
	if r.fetches() {
		q.proc.incoming.remove(&r.work)
	}
	if r.hasRKey() {
		q.lastRemote = r
	}
	if r.probed {
		q.unreported = append(q.unreported, r)
	}
	return q.ring.Retire()
}

// reported is the last moment before the completion of request seq is written.
func (q *queuePair) reported(seq uint64) {
	if len(q.active) > 0 && q.active[0].seq == seq && q.active[0].probed {
		q.unreported, q.active[0].probed = append(q.unreported, q.active[0]), false
	}
	n := 0
	for ; n < len(q.unreported) && q.unreported[n].seq <= seq; n++ {
		r := q.unreported[n]
		if r.watch.changed() {
			q.report(BufferChanged, Warning, r.sites(), "the %s of %v changed after it was sent, but before a completion said so", r.side(), &r.work)
		}
		if r.passedBy != nil && r.source.changed() {
			q.report(MissingFence, Warning, q.sites(at(posted, r.passedBy.site), at("read posted", r.site)),
				"the peer changed the source of %v before that completed, once an unfenced %v had followed it", &r.work, r.passedBy.Opcode)
		}
		r.unwatch()
	}
	q.unreported = slices.Delete(q.unreported, 0, n)
}

// answered gives back the buffers of the datagrams that have left, when one comes in. It
// may be their acknowledgement, and no NIC sends a datagram twice.
func (q *queuePair) answered() {
	for _, r := range q.unreported {
		r.unwatch()
	}
}

func (r *request) unwatch() {
	r.watch.end()
	r.source.end()
}

func (r *request) side() string {
	if r.fetches() {
		return "target"
	}
	return "source"
}

// outstanding returns the requests that the program cannot yet know to have ended.
func (q *queuePair) outstanding() []*request {
	signalled := func(r *request) bool { return q.signalAll || r.Flags&verbs.Signaled != 0 }
	return slices.Concat(slices.DeleteFunc(slices.Clone(q.unreported), func(r *request) bool { return !signalled(r) }), q.active, q.waiting)
}

// Unfetched implements nic.SendRing.
func (q *queuePair) Unfetched() int { return len(q.waiting) + q.ring.Unfetched() }

// Dump implements nic.SendRing.
func (q *queuePair) Dump(e *trace.Entry) { *e = q.wqe }

// Reset implements nic.SendRing.
func (q *queuePair) Reset() {
	q.discard()
	q.ring.Reset()
}

func (q *queuePair) discard() {
	q.sendCQ.promised -= len(q.waiting) + len(q.active)
	q.waiting, q.active, q.lastRemote, q.broken = nil, nil, nil, nil
	q.polled, q.unsignalled = q.posted, 0
}

// stop gives the program its buffers back, as nothing more will be sent.
func (q *queuePair) stop() {
	for _, r := range slices.Concat(q.unreported, q.active, q.waiting) {
		r.probed = false
		r.unwatch()
		q.proc.incoming.remove(&r.work)
	}
	q.unreported, q.reads = nil, nil
	q.proc.release(q)
	q.proc.releaseCompletions()
}

func (q *queuePair) moved(e nic.Moved) {
	switch e.To {
	case verbs.StateRTR, verbs.StateRTS:
		q.advance(e.From, e.To)
	case verbs.StateSQE:
		q.stop()
	case verbs.StateErr, verbs.StateReset:
		if e.Failure != nil && e.Failure.Cause == verbs.CauseKey && q.peer != nil {
			q.peer.refusedKey()
		}
		q.stop()
		q.rq.stop(q)
		if e.To == verbs.StateReset {
			q.disconnect()
		}
	}
}

func (q *queuePair) destroyed() {
	q.stop()
	q.discard()
	q.disconnect()
	q.rq.detach(q)
	delete(q.proc.qps, q.core)
}
