package qp

import (
	"errors"
	"syscall"

	"gsiw/verbs"
)

const (
	// MaxMessage is the longest message, in bytes.
	MaxMessage = 1 << 31
	atomicSize = 8
)

// OpcodeSet is a set of operations.
type OpcodeSet uint32

// Opcodes returns the set of ops.
func Opcodes(ops ...verbs.Opcode) (s OpcodeSet) {
	for _, op := range ops {
		s |= 1 << op
	}
	return s
}

// Has reports whether op is in the set.
func (s OpcodeSet) Has(op verbs.Opcode) bool { return s&(1<<op) != 0 }

var (
	localOps = Opcodes(verbs.LocalInv, verbs.BindWindow, verbs.Nop)
	// answeredOps get a response of their own, and count against the read depth.
	answeredOps = Opcodes(verbs.Read, verbs.CompareSwap, verbs.FetchAdd, verbs.AtomicWrite, verbs.Flush)
	// fetchingOps write the local buffer.
	fetchingOps = Opcodes(verbs.Read, verbs.CompareSwap, verbs.FetchAdd)

	udOps    = Opcodes(verbs.Send, verbs.SendImm, verbs.Nop)
	ucOps    = udOps | localOps | Opcodes(verbs.Write, verbs.WriteImm)
	rcOps    = ucOps | answeredOps | Opcodes(verbs.SendInv)
	iwarpOps = rcOps &^ Opcodes(verbs.SendImm, verbs.AtomicWrite, verbs.Flush)
)

// wqe is a send request that has been fetched and is not complete.
type wqe struct {
	verbs.SendWR
	tag     Tag
	length  int
	started bool

	// A request that has failed waits for those before it, then completes so.
	status  verbs.Status
	failure *verbs.Failure

	first, end seq // RoCE: its packets

	sent, received int    // iWARP: bytes
	requestID      uint32 // of an atomic
	immediateDue   bool
	done           bool // its answer has come
}

func (w *wqe) fail(status verbs.Status, f *verbs.Failure) { w.status, w.failure = status, f }

// sendQueue holds the outstanding requests, oldest first. It grows on demand,
// and keeps the slices of its entries for use again.
type sendQueue struct {
	ring   []wqe // its length is a power of two
	head   int
	count  int
	cursor int  // the request to transmit next, counted from the oldest
	rung   bool // the program's queue may hold more
}

func (s *sendQueue) at(i int) *wqe { return &s.ring[(s.head+i)&(len(s.ring)-1)] }

// fetch appends the next posted request. It may move the others in memory.
func (s *sendQueue) fetch(source SendQueue) (*wqe, error) {
	if s.count == len(s.ring) {
		grown := make([]wqe, max(2, 2*s.count))
		for i := range s.count {
			grown[i] = *s.at(i)
		}
		s.ring, s.head = grown, 0
	}
	w := s.at(s.count)
	*w = wqe{SendWR: verbs.SendWR{SGEs: w.SGEs[:0], Data: w.Data[:0]}}
	ok, err := source.Fetch(&w.SendWR)
	if !ok {
		s.rung = false
		return nil, err
	}
	s.count++
	return w, err
}

// nextRequest returns the request to transmit from, or nil if there is none or
// it must wait. Local operations and failed requests put nothing on the wire:
// they finish here, once all before them have. reading tells whether a read or
// atomic is outstanding.
func (q *QP) nextRequest(reading bool) *wqe {
	for range flushBudget {
		if !q.sending() || q.sq.cursor == q.sq.count && !q.fetch() {
			return nil
		}
		w := q.sq.at(q.sq.cursor)
		if !w.started && (q.paused() || reading && w.Flags&verbs.Fence != 0) {
			return nil
		}
		switch {
		case w.status == verbs.Success && !localOps.Has(w.Opcode):
			return w
		case q.sq.cursor > 0:
			return nil
		case w.status != verbs.Success:
			q.failSend(w.status, w.failure)
		default:
			q.runLocal(w)
		}
	}
	q.cfg.Host.Wake()
	return nil
}

func (q *QP) paused() bool { return q.held || q.attr.State != verbs.StateRTS }

func (q *QP) fetch() bool {
	if !q.sq.rung || q.paused() {
		return false
	}
	w, err := q.fetchSend()
	switch {
	case w == nil && err != nil:
		q.Fail(verbs.EventQPFatal, failure(verbs.CauseMalformed, "%v", err))
	case errors.Is(err, syscall.EMSGSIZE):
		w.fail(verbs.LocLenErr, failure(verbs.CauseLength, "%v", err))
	case err != nil:
		w.fail(verbs.LocQPOpErr, failure(verbs.CauseMalformed, "%v", err))
	case w != nil:
		w.fail(q.checkRequest(w))
		if v := q.cfg.Host.InspectSend(&w.SendWR); v.Failure != nil {
			w.fail(v.Status, v.Failure)
		}
	}
	return w != nil
}

func (q *QP) opcodes() OpcodeSet {
	ops := rcOps
	switch {
	case q.cfg.Transport == verbs.IWARP:
		ops = iwarpOps
	case q.cfg.Type == verbs.UC:
		ops = ucOps
	case q.cfg.Type == verbs.UD:
		ops = udOps
	}
	return ops & q.cfg.Opcodes
}

// checkRequest sets a request's length, and finds what is wrong with it.
func (q *QP) checkRequest(w *wqe) (verbs.Status, *verbs.Failure) {
	switch {
	case !q.opcodes().Has(w.Opcode):
		return verbs.LocQPOpErr, failure(verbs.CauseMalformed, "this %v QP cannot do opcode %v", q.cfg.Type, w.Opcode)
	case localOps.Has(w.Opcode):
		return verbs.Success, nil
	case w.Opcode == verbs.Flush:
		w.SGEs = w.SGEs[:0]
		return verbs.Success, nil
	case w.Opcode == verbs.Read && len(w.SGEs) > q.cfg.MaxReadSGE:
		return verbs.LocQPOpErr, failure(verbs.CauseMalformed, "a read has %d SGEs, and max_sge_rd is %d", len(w.SGEs), q.cfg.MaxReadSGE)
	case w.Opcode == verbs.AtomicWrite:
		w.Flags |= verbs.Inline
	case w.Flags&(verbs.Inline|verbs.Prefixed) != 0 && fetchingOps.Has(w.Opcode):
		return verbs.LocQPOpErr, failure(verbs.CauseMalformed, "a %v cannot be inline", w.Opcode)
	}
	if w.Flags&verbs.Inline != 0 {
		w.SGEs = w.SGEs[:0]
	} else if w.Flags&verbs.Prefixed == 0 {
		w.Data = w.Data[:0]
	}
	w.length = len(w.Data) + totalLength(w.SGEs)
	if w.length > MaxMessage {
		return verbs.LocLenErr, failure(verbs.CauseLength, "a message of %d bytes is above the limit of %d", w.length, MaxMessage)
	}
	if w.Opcode != verbs.Read && answeredOps.Has(w.Opcode) {
		if w.length < atomicSize {
			return verbs.LocLenErr, failure(verbs.CauseLength, "an atomic needs 8 bytes, and has %d", w.length)
		}
		w.length = atomicSize
	}
	return q.checkBuffer(w)
}

// checkBuffer checks a buffer that is to be sent. That of a read or an atomic is
// first used by the response, so the peer acts even if its key is bad.
func (q *QP) checkBuffer(w *wqe) (verbs.Status, *verbs.Failure) {
	if fetchingOps.Has(w.Opcode) {
		return verbs.Success, nil
	}
	for _, sge := range w.SGEs {
		if sge.Length == 0 {
			continue
		}
		if _, f := q.cfg.PD.Local(sge, 0, 0); f != nil {
			return verbs.LocProtErr, f
		}
	}
	return verbs.Success, nil
}

// readPayload queues the copy of w's bytes from offset into data.
func (q *QP) readPayload(w *wqe, offset int, data []byte) *verbs.Failure {
	if offset < len(w.Data) {
		n := copy(data, w.Data[offset:])
		data, offset = data[n:], offset+n
	}
	return q.cfg.Batch.addSGEs(q.cfg.PD, w.SGEs, offset-len(w.Data), data, 0)
}

func (q *QP) runLocal(w *wqe) {
	var f *verbs.Failure
	switch w.Opcode {
	case verbs.BindWindow:
		f = q.cfg.PD.Bind(q.cfg.Num, &w.Bind)
	case verbs.LocalInv:
		f = q.cfg.PD.Invalidate(q.cfg.Num, w.Invalidate, false)
	}
	if f != nil {
		q.failSend(verbs.MWBindErr, f)
		return
	}
	q.completeSend()
}

// sendCompletion describes the oldest request.
func (q *QP) sendCompletion(status verbs.Status, f *verbs.Failure) *verbs.Completion {
	w, c := q.sq.at(0), &q.cfg.Batch.completion
	*c = verbs.Completion{ID: w.ID, Status: status, Failure: f, Opcode: w.Opcode, Length: uint32(w.length), QPN: q.cfg.Num}
	if w.Opcode == verbs.Flush {
		c.Length = w.Flush.Length
	}
	return c
}

// completeSend finishes the oldest request with success.
func (q *QP) completeSend() {
	c := q.sendCompletion(verbs.Success, nil)
	if q.cfg.SignalAll || q.sq.at(0).Flags&verbs.Signaled != 0 {
		q.cfg.SendCQ.Post(c)
	}
	q.cfg.Counters.RDMASends++
	q.retire(c)
}

// failSend finishes the oldest request with an error. That stops an RC QP, but
// only the send queue of the others (IBTA 10.3.1.6).
func (q *QP) failSend(status verbs.Status, f *verbs.Failure) {
	c := q.sendCompletion(status, f)
	q.cfg.SendCQ.Post(c)
	q.retire(c)
	if q.cfg.Type == verbs.RC {
		q.enterError(f)
		return
	}
	q.req.tail = q.req.next
	q.moveTo(verbs.StateSQE, f)
}

func (q *QP) retire(c *verbs.Completion) {
	s := &q.sq
	s.head = (s.head + 1) & (len(s.ring) - 1)
	s.count--
	s.cursor = max(s.cursor-1, 0)
	q.cfg.Host.Completed(c)
	if q.cfg.SQ.Retire() {
		q.Doorbell()
	}
}
