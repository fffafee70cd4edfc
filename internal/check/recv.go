package check

import (
	"fmt"
	"slices"
	"time"

	"gsiw/internal/engine"
	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/stack"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

const (
	grhSize = 40

	// A process's first receives get every care. After them one in watchEvery is
	// watched, and a busy ring is read ahead only once in lookPeriod.
	earlyReceives = 1024
	watchEvery    = 32
	lookPeriod    = 200 * time.Microsecond
)

// recvQueue is the nic.RecvRing that the engine has for a receive queue or an SRQ.
type recvQueue struct {
	subject
	ctx           *context
	srq           *nic.SRQ // or nil
	pd            *nic.PD
	ring          nic.RecvRing
	free          func() // frees the oldest slot of a software device's ring, or is nil
	maxWR, maxSGE uint32
	made          stack.Stack

	users []*queuePair
	cq    *completionQueue // nil if its users have different ones

	waiting  []*receive
	last     *receive // the latest that the engine has fetched
	spare    *receive
	broken   error
	looking  bool
	lookedAt time.Duration
}

// receive is a receive request.
type receive struct {
	work
	verbs.RecvWR
	err error
	wqe trace.Entry
}

func (q *recvQueue) String() string {
	if q.srq != nil {
		return fmt.Sprint("SRQ ", q.srq.Num())
	}
	return fmt.Sprint("QP ", q.qp.Num())
}

func (q *recvQueue) site() Site {
	if q.srq != nil {
		return at("SRQ created", q.made)
	}
	return at("QP created", q.made)
}

func (q *recvQueue) open(x *context, keep profile.Keeper) {
	if q.ctx = x; keep != nil {
		q.free = keep()
	}
	x.receivers, x.rounds.queues = append(x.receivers, q), append(x.rounds.queues, q)
}

func (q *recvQueue) close() {
	q.discard()
	q.ctx.receivers, q.ctx.rounds.queues = without(q.ctx.receivers, q), without(q.ctx.rounds.queues, q)
}

func (c *Checker) forgetSRQ(core *nic.SRQ) {
	if q := c.srqs[core]; q != nil {
		q.close()
		delete(c.srqs, core)
	}
}

func (q *recvQueue) attach(user *queuePair) {
	if q.users = append(q.users, user); len(q.users) == 1 {
		q.completeTo(user.recvCQ)
	} else if q.cq != user.recvCQ {
		q.completeTo(nil)
	}
}

func (q *recvQueue) detach(user *queuePair) {
	if q.users = without(q.users, user); len(q.users) == 0 {
		q.completeTo(nil)
	}
	if q.srq == nil {
		q.close()
	}
}

func (q *recvQueue) completeTo(cq *completionQueue) {
	q.promise(-len(q.waiting))
	q.cq = cq
	q.promise(len(q.waiting))
}

func (q *recvQueue) promise(n int) {
	if q.cq != nil {
		q.cq.promised += n
	}
}

// live reports whether a message could take one of the receives.
func (q *recvQueue) live() bool {
	return q.srq != nil && q.srq.CQ() != nil || slices.ContainsFunc(q.users, func(u *queuePair) bool {
		return u.core.State() != verbs.StateReset && u.core.State() != verbs.StateErr
	})
}

// Rung implements nic.RecvRing.
func (q *recvQueue) Rung(value uint64) {
	q.ring.Rung(value)
	q.look()
}

// look takes in what has been posted, unless that is to be flushed.
func (q *recvQueue) look() {
	if q.looking || q.ring == nil || q.ctx.core.Dead() || q.srq == nil && !q.live() {
		return
	}
	q.looking, q.lookedAt = true, q.proc.now()
	before := len(q.waiting)
	for len(q.waiting) < maxAhead && q.take() {
		q.inspect(q.waiting[len(q.waiting)-1])
	}
	if q.looking = false; len(q.waiting) == before {
		return
	}
	if len(q.waiting) > int(q.maxWR) {
		q.report(OverLimit, Warning, []Site{q.site()}, "%v has %d receives posted, and was made for %d", q, len(q.waiting), q.maxWR)
	}
	if q.cq != nil {
		q.cq.checkRoom(nil)
	}
}

// take moves a receive from the ring to waiting, if there is one.
func (q *recvQueue) take() bool {
	if q.spare == nil {
		q.spare = new(receive)
	}
	r := q.spare
	ok, err := q.ring.Fetch(&r.RecvWR)
	if !ok {
		q.broken = err
		return false
	}
	if q.proc.fabric.Steps {
		q.ring.Dump(&r.wqe)
	}
	q.promise(1)
	r.err, r.work = err, work{rq: q}
	q.spare, q.waiting = nil, append(q.waiting, r)
	return true
}

// inspect checks a receive that has been posted.
func (q *recvQueue) inspect(r *receive) {
	if r.err != nil {
		return
	}
	p := q.proc
	r.resolve(q.ctx, q.pd, r.SGEs, q.subject)
	if len(r.SGEs) > max(int(q.maxSGE), 1) {
		q.report(OverLimit, Warning, r.sites(), "%v has %d SGEs, and the queue was made for %d", &r.work, len(r.SGEs), q.maxSGE)
	}
	if len(r.pieces) > 1 && r.pieces[0].len() == grhSize && len(q.users) > 0 && q.users[0].kind == verbs.UD {
		r.pieces = r.pieces[1:] // headers that nobody reads may share a buffer
	}
	if other := p.incoming.add(&r.work); other != nil {
		r.shares, other.shares = other, &r.work
	} else if p.receives < earlyReceives || p.receives%watchEvery == 0 {
		r.watch = p.watchReceive(r.pieces)
	}
	p.receives++
}

// Fetch implements nic.RecvRing.
func (q *recvQueue) Fetch(wr *verbs.RecvWR) (bool, error) {
	live := q.live()
	switch {
	case live && (len(q.waiting) == 0 || q.proc.receives < earlyReceives || q.proc.now()-q.lookedAt > lookPeriod):
		q.look()
	case !live && len(q.waiting) == 0:
		q.take()
	}
	if len(q.waiting) == 0 {
		err := q.broken
		q.broken = nil
		return false, err
	}
	r := q.waiting[0]
	q.waiting[0] = nil
	q.waiting, q.last = q.waiting[1:], r
	if len(q.users) == 1 && q.users[0].kind == verbs.UD {
		q.users[0].answered()
	}
	if q.promise(-1); q.free != nil {
		q.free()
	}
	wr.ID, wr.SGEs = r.ID, append(wr.SGEs, r.SGEs...)
	if r.use(); !live || !q.proc.veilReceive(r) {
		r.fill()
	}
	return true, r.err
}

// fill is the last moment before a message is placed in a receive.
func (r *receive) fill() {
	if r.watch.changed() {
		r.rq.report(BufferChanged, Warning, r.sites(), "the buffer of %v changed while that was posted", &r.work)
	}
	r.release()
}

func (r *receive) release() {
	r.watch.end()
	r.rq.proc.incoming.remove(&r.work)
}

// Len implements nic.RecvRing.
func (q *recvQueue) Len() int {
	q.look()
	return len(q.waiting) + max(q.ring.Len(), 0)
}

// Dump implements nic.RecvRing.
func (q *recvQueue) Dump(e *trace.Entry) { *e = q.last.wqe }

// Reset implements nic.RecvRing.
func (q *recvQueue) Reset() {
	q.discard()
	q.ring.Reset()
}

func (q *recvQueue) discard() {
	q.releaseAll()
	q.promise(-len(q.waiting))
	q.waiting, q.broken = nil, nil
}

// stop is for a user that takes no more messages. An SRQ outlives those.
func (q *recvQueue) stop(user *queuePair) {
	if q.srq == nil || !user.device.Up() {
		q.releaseAll()
	}
}

func (q *recvQueue) releaseAll() {
	for _, r := range q.waiting {
		r.release()
	}
}

// rounds looks for new receives, which ring no doorbell. It slows down as programs fall quiet.
type rounds struct {
	queues []*recvQueue
	next   int
	timer  *engine.Timer
	active time.Duration
}

const (
	minRoundPeriod = 4 * time.Millisecond
	maxRoundPeriod = 250 * time.Millisecond
	queuesPerRound = 32
)

// stir notes that a program is at work.
func (c *Checker) stir() {
	if c.rounds.active = c.now(); !c.opts.OnlyFork {
		c.rounds.timer.SetBy(c.now() + minRoundPeriod)
	}
}

func (c *Checker) makeRound() {
	r := &c.rounds
	for range min(len(r.queues), queuesPerRound) {
		r.next = (r.next + 1) % len(r.queues)
		r.queues[r.next].look()
	}
	if len(r.queues) > 0 {
		r.timer.SetBy(c.now() + min(max((c.now()-r.active)/4, minRoundPeriod), maxRoundPeriod))
	}
}
