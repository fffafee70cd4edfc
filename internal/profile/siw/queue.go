package siw

import (
	"fmt"
	"math/bits"
	"slices"
	"sync/atomic"

	"gsiw/cq"
	"gsiw/internal/arena"
	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/verbs"
)

// entries is an array of E that the program maps. No index is shared: the
// producer sets an entry's valid flag, and the consumer clears it.
type entries[E any] struct {
	region *arena.Region
	n      int // a power of two, as the provider's free-running indices need
}

// newEntries returns at least n entries, with extra bytes after them.
func newEntries[E any](arena *arena.Arena, n uint32, extra int) (e entries[E], err error) {
	e.n = 1 << bits.Len32(max(n, 1)-1)
	e.region, err = arena.Alloc(e.n*profile.Sizeof[E]() + extra)
	return e, err
}

func (e *entries[E]) at(i int) []byte { return e.region.Bytes[(i&(e.n-1))*profile.Sizeof[E]():] }

func (e *entries[E]) flags(i int) *atomic.Uint32 {
	return profile.Shared[atomic.Uint32](e.at(i), flagsOffset)
}

func (e *entries[E]) Close() { e.region.Free() }

func (e *entries[E]) Len() int { return e.n }

func (e *entries[E]) Valid(i int) bool { return e.flags(i).Load()&flagValid != 0 }

func (e *entries[E]) SetValid(i int, valid bool) {
	if valid {
		e.flags(i).Or(flagValid)
	} else {
		e.flags(i).And(^uint32(flagValid))
	}
}

// workQueue is a queue that the program fills.
type workQueue[E any] struct {
	nic.SelfIndexed
	entries[E]
	head int // the oldest entry that has not been cleared
	last E   // a copy of the one that was fetched last
}

// posted reports whether the queue has more than n entries.
func (q *workQueue[E]) posted(n int) bool { return n < q.n && q.Valid(q.head+n) }

func (q *workQueue[E]) clearHead() {
	q.SetValid(q.head, false)
	q.head++
}

// discard clears what is posted. The provider's index does not rewind.
func (q *workQueue[E]) discard() {
	for n := 0; n < q.n && q.posted(0); n++ {
		q.clearHead()
	}
}

// sendQueue is a qp.SendQueue.
type sendQueue struct {
	workQueue[sqe]
	fetched int
}

func (q *sendQueue) Fetch(wr *verbs.SendWR) (bool, error) {
	if !q.posted(q.fetched) {
		return false, nil
	}
	q.last = profile.Load[sqe](q.at(q.head + q.fetched))
	q.fetched++
	return true, q.last.decode(wr)
}

func (q *sendQueue) Unfetched() (n int) {
	for q.posted(q.fetched + n) {
		n++
	}
	return n
}

// Retire looks at the queue after clearing an entry, because the provider
// rings no doorbell if it finds the entry before its new ones still valid.
func (q *sendQueue) Retire() bool {
	q.clearHead()
	q.fetched--
	return q.posted(q.fetched)
}

func (q *sendQueue) Reset() {
	q.discard()
	q.fetched = 0
}

var sendFlags = []struct {
	theirs uint16
	ours   verbs.SendFlags
}{{flagInline, verbs.Inline}, {flagSignalled, verbs.Signaled}, {flagSolicited, verbs.Solicited}, {flagReadFence, verbs.Fence}}

func (e *sqe) decode(wr *verbs.SendWR) (err error) {
	wr.ID = e.ID
	for _, f := range sendFlags {
		if e.Flags&f.theirs != 0 {
			wr.Flags |= f.ours
		}
	}
	switch e.Opcode {
	case opWrite:
		wr.Opcode, wr.RemoteAddr, wr.RKey = verbs.Write, e.RemoteAddr, e.RKey
	case opRead:
		wr.Opcode, wr.RemoteAddr, wr.RKey = verbs.Read, e.RemoteAddr, e.RKey
	case opSend:
		wr.Opcode = verbs.Send
	case opSendInv:
		wr.Opcode, wr.Invalidate = verbs.SendInv, e.RKey
	default:
		return fmt.Errorf("a send request has the unknown opcode %d", e.Opcode)
	}
	if wr.Flags&verbs.Inline == 0 {
		wr.SGEs, err = profile.AppendSGEs(wr.SGEs, e.SGEs[:], uint32(e.NumSGE))
		return err
	}
	length := profile.Load[verbs.SGE](e.SGEs[:]).Length
	if length > maxInline {
		return fmt.Errorf("a send request has %d bytes inline, and room for %d", length, maxInline)
	}
	wr.Data = append(wr.Data, e.SGEs[sgeSize:][:length]...)
	return nil
}

// recvQueue is a qp.SharedQueue.
type recvQueue struct {
	workQueue[rqe]
	profile.FixedSize
	seen    int // entries known to be posted, which Len need not count again
	fetched int // those of them that are kept
	kept    bool
}

// keep is a profile.Keeper.
func (q *recvQueue) keep() func() {
	q.kept = true
	return q.release
}

func (q *recvQueue) release() {
	q.clearHead()
	q.fetched--
	q.seen--
}

func (q *recvQueue) Fetch(wr *verbs.RecvWR) (ok bool, err error) {
	if !q.posted(q.fetched) {
		return false, nil
	}
	q.last = profile.Load[rqe](q.at(q.head + q.fetched))
	q.fetched++
	if q.seen = max(q.seen, q.fetched); !q.kept {
		q.release()
	}
	wr.ID = q.last.ID
	wr.SGEs, err = profile.AppendSGEs(wr.SGEs, q.last.SGEs[:], uint32(q.last.NumSGE))
	return true, err
}

func (q *recvQueue) Len() int {
	for q.posted(q.seen) {
		q.seen++
	}
	return q.seen - q.fetched
}

func (q *recvQueue) Reset() {
	q.discard()
	q.seen, q.fetched = 0, 0
}

// cqSlots is a cq.Slots.
type cqSlots struct {
	entries[cqe]
	last   cqe // a copy of the one that was stored last
	stored int
}

func (s *cqSlots) Store(i int, c *verbs.Completion) {
	status := slices.Index(statuses, c.Status)
	if status < 0 {
		status = slices.Index(statuses, verbs.GeneralErr)
	}
	s.last = cqe{ID: c.ID, Opcode: cqeOpcode(c), Status: uint16(status), Length: c.Length, QPN: uint64(c.QPN)}
	profile.Store(s.at(i), s.last)
	s.stored++
}

func cqeOpcode(c *verbs.Completion) uint8 {
	switch {
	case c.Recv:
		return opReceive
	case c.Opcode == verbs.Write:
		return opWrite
	case c.Opcode == verbs.Read:
		return opRead
	case c.Opcode == verbs.SendInv:
		return opSendInv
	}
	return opSend
}

// completionQueue is a profile.CQ.
type completionQueue struct {
	*cq.ValidRing
	nic.SelfIndexed
	profile.FixedSize
	slots *cqSlots
	armed *atomic.Uint32

	published, polled int
}

func newCompletionQueue(e entries[cqe]) *completionQueue {
	slots := &cqSlots{entries: e}
	return &completionQueue{
		ValidRing: cq.NewValidRing(slots),
		slots:     slots,
		armed:     profile.Shared[atomic.Uint32](e.region.Bytes, e.n*profile.Sizeof[cqe]()),
	}
}

func (q *completionQueue) Publish() {
	q.ValidRing.Publish()
	q.published = q.slots.stored
}

func (q *completionQueue) unpolled() int {
	q.polled = max(q.polled, q.slots.stored-q.slots.n)
	for q.polled < q.published && !q.slots.Valid(q.polled) {
		q.polled++
	}
	return q.slots.stored - q.polled
}

func (q *completionQueue) TakeArm(solicited bool) bool {
	armed := q.armed.Load()
	if armed&notifyNext == 0 && (!solicited || armed&notifySolicited == 0) {
		return false
	}
	// An arm that this overwrites is answered by the event that follows.
	q.armed.Store(0)
	return true
}

func (q *completionQueue) Close() { q.slots.Close() }
