package polarity

import (
	"fmt"

	"gsiw/internal/nic"
	"gsiw/internal/profile/dma"
	"gsiw/internal/trace"
	"gsiw/reset"
	"gsiw/verbs"
)

// One read takes at most this much of a ring.
const (
	windowEntries = 64
	windowBytes   = 4096
)

// workQueue is a send or receive queue, and a copy of its next entries.
type workQueue struct {
	nic.SelfIndexed
	qp    *QP
	ring  dma.Ring
	valid dma.Field
	next  uint64 // the position to fetch from

	first  uint64 // the position at which window starts
	window []byte
	ready  uint64 // a bit for each entry of window
	last   []byte // the WQE just fetched

	cq    *CQ
	flush *flush // the flush CQE that the provider may still be working on
}

// polarity returns the valid bit of an entry that is ready at a position.
func (w *workQueue) polarity(pos uint64) bool { return pos/uint64(w.ring.Len)%2 == 0 }

func (w *workQueue) slot(pos uint64) uint32 { return uint32(pos % uint64(w.ring.Len)) }

// load reads the window from next. The provider writes a valid bit last, and a
// copy has no order, so the bits come from one copy and the entries from a second.
func (w *workQueue) load() error {
	x, size := w.qp.x, int(w.ring.Size)
	n := min(int(w.ring.Len), windowEntries, windowBytes/size)
	if w.window == nil {
		w.window = make([]byte, n*size)
	}
	w.first, w.ready, w.window = w.next, 0, w.window[:n*size]
	x.segs = w.ring.Append(x.segs[:0], w.slot(w.next), x.scratch[:n*size])
	second := len(x.segs)
	x.segs = w.ring.Append(x.segs, w.slot(w.next), w.window)
	x.segs[second].Ordered = true
	if _, err := w.ring.Mem.Read(x.segs); err != nil {
		w.forget()
		return fmt.Errorf("cannot read %s: %w", w.ring.Name, err)
	}
	polarity, wrap := w.polarity(w.next), int(w.ring.Len-w.slot(w.next))
	for i := range n {
		if w.valid.IsSet(x.scratch[i*size:]) == (polarity != (i >= wrap)) {
			w.ready |= 1 << i
		}
	}
	return nil
}

func (w *workQueue) forget() { w.ready, w.window = 0, w.window[:0] }

// held returns the window from next onward, if the entry there is ready.
func (w *workQueue) held() []byte {
	if i := w.next - w.first; w.ready>>i&1 != 0 {
		return w.window[i*uint64(w.ring.Size):]
	}
	return nil
}

// posted is held, but it looks in the ring before it says no.
func (w *workQueue) posted() (b []byte, err error) {
	if b = w.held(); b == nil {
		err = w.load()
		b = w.held()
	}
	return b, err
}

// rewind starts the first lap again. The provider does not wipe the ring, so the
// WQEs left in it would pass for new ones.
func (w *workQueue) rewind() {
	_ = w.ring.Write(0, make([]byte, w.ring.Len*w.ring.Size)) // if it has gone, Fetch says so
	w.next = 0
	w.forget()
}

// recvQueue is a nic.RecvRing.
type recvQueue struct{ workQueue }

func (r *recvQueue) Fetch(wr *verbs.RecvWR) (bool, error) {
	if r.held() == nil {
		r.catchUp()
	}
	b, err := r.posted()
	if b == nil {
		return false, err
	}
	wr.ID, r.last = r.next, b[:r.ring.Size]
	r.next++
	return true, r.qp.codec.DecodeRecv(r.last, wr)
}

// Len cannot tell without a walk through the ring.
func (r *recvQueue) Len() int { return -1 }

func (r *recvQueue) Dump(e *trace.Entry) { r.qp.codec.DumpRecv(r.last, e) }

// sendQueue is a nic.SendRing. A request's ID is its position.
type sendQueue struct {
	workQueue
	doorbell *reset.Doorbell
	loaded   uint64 // Context.sends when the window was read
	rewound  bool   // after a flush
	drained  bool   // the engine will not fetch until it is rung
}

func (s *sendQueue) Fetch(wr *verbs.SendWR) (bool, error) {
	if s.held() == nil || s.blind() {
		s.catchUp()
	}
	if s.drained = s.blind() || s.knownEmpty(); s.drained {
		return false, nil
	}
	wqe, err := s.take()
	if s.drained = wqe == nil; s.drained {
		return false, err
	}
	wr.ID, s.last = s.next-uint64(len(wqe)/Quantum), wqe
	return true, s.qp.codec.DecodeSend(wqe, wr)
}

// Unfetched cannot tell without a walk through the ring.
func (s *sendQueue) Unfetched() int { return 0 }

func (s *sendQueue) Dump(e *trace.Entry) { s.qp.codec.DumpSend(s.last, e) }

// knownEmpty saves a read if the last one saw the end of the requests. Any that
// have been posted since have a doorbell that is still to be found.
func (s *sendQueue) knownEmpty() bool {
	return s.loaded == s.qp.x.sends && s.next-s.first < uint64(len(s.window)/Quantum) && s.held() == nil
}

// take returns the next WQE that is not padding, and moves past it. One that
// claims to be longer than the window is cut short, and so fails to decode.
func (s *sendQueue) take() ([]byte, error) {
	for range s.ring.Len {
		if s.held() == nil {
			s.loaded = s.qp.x.sends
		}
		b, err := s.posted()
		if b == nil {
			return nil, err
		}
		quanta, padding := s.qp.codec.Measure(b[:Quantum])
		if quanta*Quantum > len(b) && s.next != s.first {
			s.forget()
			continue
		}
		b = b[:min(len(b), quanta*Quantum)]
		if s.next += uint64(len(b) / Quantum); !padding {
			return b, nil
		}
	}
	return nil, fmt.Errorf("%s holds nothing but padding", s.ring.Name)
}

// Retire has nothing to do: the provider frees slots as it polls.
func (s *sendQueue) Retire() bool { return false }

// Probe gives the next valid bit, if only a doorbell can make the engine look at it.
func (s *sendQueue) Probe() (uint64, bool) {
	return s.ring.Slot(s.slot(s.next)) + uint64(s.valid.Offset()), s.drained && s.flush == nil
}

// Look takes that bit, which is the highest of its byte. A queue that cannot be read
// is rung too, and so fails in the engine.
func (s *sendQueue) Look(b []byte) bool {
	posted := b == nil || dma.Bit(7).IsSet(b) == s.polarity(s.next)
	if posted {
		s.ringDoorbell()
	}
	return posted
}

func (s *sendQueue) ringDoorbell() {
	if s.doorbell.Ring(s.next) {
		s.drained = false
	}
}

func (r *recvQueue) Reset() {
	r.catchUp()
	r.cancelFlush()
	if r.qp.x.layout.Rewinds {
		r.rewind()
		return
	}
	for range r.ring.Len {
		if b, _ := r.posted(); b == nil {
			return
		}
		r.next++
	}
}

func (s *sendQueue) Reset() {
	s.catchUp()
	s.cancelFlush()
	s.drained, s.rewound = true, false
	if s.qp.x.layout.Rewinds {
		s.rewind()
		return
	}
	for end := s.next + uint64(s.ring.Len); s.next < end; {
		if wqe, _ := s.take(); wqe == nil {
			return
		}
	}
}
