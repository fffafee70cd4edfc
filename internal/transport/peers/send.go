package peers

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"gsiw/qp"
	"gsiw/verbs"
)

const (
	// fetchBudget bounds the requests that one turn takes from the ring.
	fetchBudget = 256
	// MaxShuffle is how long a shuffled request can be overtaken.
	MaxShuffle = 100 * time.Microsecond
)

var (
	// messageOps take a receive.
	messageOps = qp.Opcodes(verbs.Send, verbs.SendImm, verbs.SendInv, verbs.WriteImm)
	remoteOps  = messageOps | qp.Opcodes(verbs.Write, verbs.Read, verbs.CompareSwap, verbs.FetchAdd)
)

// request is a send request that has been fetched and is not complete.
type request struct {
	verbs.SendWR
	tag     qp.Tag
	order   uint64
	due     time.Duration // when it may start
	verdict qp.Verdict    // with a Failure once it has failed

	started bool // in its present context, at first
	first   verbs.PSN
	rnrs    int
}

func (r *request) fail(status verbs.Status, cause verbs.Cause, format string, args ...any) {
	r.verdict = qp.Verdict{Status: status, Failure: &verbs.Failure{Cause: cause, Reason: fmt.Sprintf(format, args...)}}
}

func (r *request) length() int {
	if r.Flags&verbs.Inline != 0 {
		return len(r.Data)
	}
	n := 0
	for _, sge := range r.SGEs {
		n += int(sge.Length)
	}
	return n
}

// sends is the part of a QP that hands requests to contexts.
type sends struct {
	rung, held  bool
	fetched     uint64
	opened      int // initiators
	outstanding int
	waiting     []*request // for a context, by when they are due
	free        []*request

	local   bool       // the first of waiting is for the shell
	verdict qp.Verdict // of the request that the shell has
}

// Doorbell tells the QP that send requests have been posted.
func (q *QP) Doorbell() {
	q.rung = true
	q.cfg.Host.Wake()
}

// Hold stops the QP from starting send requests, or lets it go on.
func (q *QP) Hold(held bool) {
	q.held = held
	q.QP.Hold(held)
}

// Outstanding returns how many send requests are fetched and not complete.
func (q *QP) Outstanding() int { return q.outstanding + q.QP.Outstanding() }

// PostedSends is Outstanding, plus what waits in the ring if that can tell.
func (q *QP) PostedSends() int {
	if ring, ok := q.cfg.SQ.(qp.Backlog); ok {
		return q.Outstanding() + ring.Unfetched()
	}
	return q.Outstanding()
}

// fetch appends the next posted request to waiting.
func (q *QP) fetch() (r *request) {
	if n := len(q.free); n > 0 {
		r, q.free = q.free[n-1], q.free[:n-1]
	} else {
		r = new(request)
	}
	*r = request{SendWR: verbs.SendWR{SGEs: r.SGEs[:0], Data: r.Data[:0]}, order: q.fetched}
	var err error
	if q.rung = q.cfg.Type != verbs.DCT; q.rung {
		q.rung, err = q.cfg.SQ.Fetch(&r.SendWR)
	}
	if !q.rung {
		if q.free = append(q.free, r); err != nil {
			q.Fail(verbs.EventQPFatal, &verbs.Failure{Cause: verbs.CauseMalformed, Reason: err.Error()})
		}
		return nil
	}
	if errors.Is(err, syscall.EMSGSIZE) {
		r.fail(verbs.LocLenErr, verbs.CauseLength, "%v", err)
	} else if err != nil {
		r.fail(verbs.LocQPOpErr, verbs.CauseMalformed, "%v", err)
	}
	q.fetched++
	q.outstanding++
	r.tag, q.waiting = q.cfg.Observer.FetchedSend(&r.SendWR), append(q.waiting, r)
	return r
}

// dispatch takes requests from the ring, and gives them to their contexts.
func (q *QP) dispatch() {
	for range fetchBudget {
		q.startWaiting()
		// A DCI goes no further than the request that has to wait.
		if !q.rung || q.held || q.State() != verbs.StateRTS || !q.srd() && len(q.waiting) > 0 {
			return
		}
		r := q.fetch()
		if r == nil {
			return
		}
		if r.verdict.Failure == nil {
			r.verdict = q.cfg.Host.InspectSend(&r.SendWR)
		}
		if q.opts.Shuffle != nil {
			r.due = q.now + 1 + time.Duration(q.opts.Shuffle.Int64N(int64(MaxShuffle)))
			earlier := q.waiting[:len(q.waiting)-1]
			i, _ := slices.BinarySearchFunc(earlier, r.due, func(e *request, due time.Duration) int { return cmp.Compare(e.due, due) })
			q.waiting = slices.Insert(earlier, i, r)
		}
	}
	q.cfg.Host.Wake()
}

func (q *QP) startWaiting() {
	started := 0
	for _, r := range q.waiting {
		if q.held || q.local || q.State() != verbs.StateRTS && q.State() != verbs.StateSQD || !q.start(r, len(q.waiting)-started) {
			break
		}
		started++
	}
	q.waiting = slices.Delete(q.waiting, 0, started)
}

// start gives r, the first of so many that wait, to a context, or completes it.
// It reports false if r is to stay where it is.
func (q *QP) start(r *request, waiting int) bool {
	if r.due > q.now {
		q.expireBy(r.due)
		return false
	}
	remote := r.verdict.Failure == nil && remoteOps.Has(r.Opcode)
	c := q.initiators[lane{Destination: r.Dest}]
	// A DCI talks to one target at a time, which keeps its completions in order.
	if !q.srd() && q.outstanding > waiting && (!remote || c == nil || len(c.requests) == 0) {
		return false
	}
	if remote {
		if q.enqueue(c, r); r.verdict.Failure == nil {
			return true
		}
	}
	if !q.srd() { // the shell runs it, or fails and so stops the QP
		q.local = true
		q.QP.Doorbell()
		return false
	}
	if r.verdict.Failure == nil {
		r.fail(verbs.LocQPOpErr, verbs.CauseMalformed, "an SRD QP cannot do opcode %v", r.Opcode)
	}
	q.complete(r, &verbs.Completion{
		ID: r.ID, Status: r.verdict.Status, Failure: r.verdict.Failure, Opcode: r.Opcode, Length: uint32(r.length()), QPN: q.cfg.Num,
	})
	return true
}

// enqueue gives r to c, or to a new context if that is nil, or else fails it.
func (q *QP) enqueue(c *initiator, r *request) {
	key := lane{Destination: r.Dest}
	if c != nil && c.probing && !messageOps.Has(r.Opcode) {
		key.bypass = true
		c = q.initiators[key]
	}
	if c == nil {
		addr := r.Dest.Addr
		path, err := q.cfg.Host.Route(&addr)
		if err != nil {
			r.fail(verbs.LocQPOpErr, verbs.CauseMalformed, "%v", err)
			return
		}
		c = q.newInitiator(key, path)
	}
	if mtu := max(c.path.MTU.Bytes(), q.opts.MaxSend); q.srd() && (r.Opcode == verbs.Send || r.Opcode == verbs.SendImm) && r.length() > mtu {
		r.fail(verbs.LocLenErr, verbs.CauseLength, "a send of %d bytes is above max_msg_sz, which is %d", r.length(), mtu)
		return
	}
	c.add(r)
}

func (q *QP) complete(r *request, c *verbs.Completion) {
	if c.Status != verbs.Success || q.cfg.SignalAll || r.Flags&verbs.Signaled != 0 {
		q.cfg.SendCQ.Post(c)
	}
	q.outstanding--
	q.free = append(q.free, r)
	q.cfg.Host.Completed(c)
	q.retire()
}

func (q *QP) retire() {
	if q.cfg.SQ.Retire() {
		q.Doorbell()
	} else if len(q.waiting) > 0 {
		q.cfg.Host.Wake()
	}
}
