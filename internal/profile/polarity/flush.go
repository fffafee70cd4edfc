package polarity

import "gsiw/verbs"

// flush is a CQE on which the provider stays until it has completed all that is
// outstanding on the queue, whenever that was posted. A second one would find
// nothing, and end a poll early; or worse, it would find later requests. So a
// queue has one at a time, and the engine's other completions are dropped.
//
// Before each request but the first, the provider stores the slot it has got to
// in the CQE. Reading that back shows which requests came too late for it.
type flush struct {
	at   uint64 // its position in the CQ
	from uint64 // that of the request it was written for

	done  bool
	known bool   // whether last could be read back
	last  uint32 // the slot of the last request flushed, or of padding before it
}

// endFlush forgets a flush CQE that the provider has finished with. If it is
// known how far that got, it moves next to the last request that was flushed.
func (w *workQueue) endFlush() (ended, moved bool) {
	f := w.flush
	if f == nil {
		return false, false
	}
	if !f.done {
		w.cq.refresh()
	}
	if !f.done {
		return false, false
	}
	w.flush = nil
	w.forget()
	if n := uint64(w.ring.Len); f.known {
		w.next = f.from + (uint64(f.last)+n-f.from%n)%n
	}
	return true, f.known
}

// findLap corrects next by a lap if the entry there, which is known to have been
// posted, says so. A program can go round the ring under one flush CQE.
func (w *workQueue) findLap() {
	if b, err := w.posted(); b == nil && err == nil {
		w.next += uint64(w.ring.Len)
		w.forget()
	}
}

// catchUp moves past the requests that a finished flush CQE covered.
func (r *recvQueue) catchUp() {
	if _, moved := r.endFlush(); moved {
		r.findLap()
		r.next++
	}
}

func (s *sendQueue) catchUp() {
	ended, moved := s.endFlush()
	switch {
	case ended && s.qp.x.layout.Rewinds:
		s.followRewind(moved)
	case moved:
		s.findLap()
		_, _ = s.take() // if the ring has gone, Fetch says so
	}
}

// followRewind moves to the start of the lap after the last request flushed. If that
// request has the wrong polarity, the ring has been lapped or a new request has
// overwritten it. Slot 0 then counts as new, which is at worst one flush too many.
func (s *sendQueue) followRewind(atLast bool) {
	changed := false
	if atLast {
		wqe, _ := s.take() // if the ring has gone, Fetch says so
		if changed = wqe == nil; changed {
			s.next++
		}
	}
	n := uint64(s.ring.Len)
	s.next, s.rewound = (s.next+n-1)/n*n, true
	if s.forget(); changed {
		s.findLap()
	}
}

// blind reports whether the valid bits tell nothing. A rewind leaves most of the
// ring with the polarity of the new lap, so only slot 0 can show a new request.
func (s *sendQueue) blind() bool { return s.rewound && s.flush != nil }

// cancelFlush keeps a flush CQE from claiming requests posted after a move to
// RESET. The provider skips an entry that has no handle.
func (w *workQueue) cancelFlush() {
	f := w.flush
	if w.flush = nil; f == nil || f.done {
		return
	}
	handle := w.qp.x.layout.CQEHandle
	addr := w.cq.slotAddr(f.at) + uint64(handle.Offset())
	_, _ = w.cq.writer.Mem.Write([]verbs.Segment{{Addr: addr, Data: make([]byte, handleSize)}})
}
