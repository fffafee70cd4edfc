package qp

import "gsiw/mr"

// SRQ is a receive queue that several QPs share.
type SRQ struct {
	queue   SharedQueue
	pd      *mr.PD
	reached func()
	limit   uint32
	flusher *QP // the one QP that flushes it after a reset, which keeps the order
}

// NewSRQ returns an SRQ whose buffers belong to pd. reached raises the limit event.
func NewSRQ(queue SharedQueue, pd *mr.PD, reached func()) *SRQ {
	return &SRQ{queue: queue, pd: pd, reached: reached}
}

// Limit returns the armed limit, or 0.
func (s *SRQ) Limit() uint32 { return s.limit }

// SetLimit asks for one event when a message leaves fewer than n receives.
func (s *SRQ) SetLimit(n uint32) { s.limit = n }

func (s *SRQ) checkLimit() {
	if s.limit > 0 && s.queue.Len() < int(s.limit) {
		s.limit = 0
		s.reached()
	}
}

func (s *SRQ) claimFlush(q *QP) bool {
	if s.flusher == nil {
		s.flusher = q
	}
	return s.flusher == q
}
