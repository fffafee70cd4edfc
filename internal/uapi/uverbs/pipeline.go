package uverbs

import (
	"sync"

	"gsiw/internal/nic"
)

// pipelines are the QPs of a file whose doorbells do not wait for the engine: see
// nic.QP.Pipelined. A QP is here only while its doorbell cannot be refused, so
// modifying a QP or destroying any object empties the set.
type pipelines struct {
	mu  sync.Mutex // taken after the engine's lock
	qps map[handle]*pipeline
}

type pipeline struct {
	qp      *queuePair
	deliver func()
	posted  bool // deliver is in the engine's inbox
}

func (s *pipeline) ring() { s.qp.SQDoorbell().Ring(s.qp.rings.DoorbellValue()) }

// add is called inside the engine.
func (set *pipelines) add(h handle, q *queuePair) {
	s := &pipeline{qp: q}
	s.deliver = func() {
		set.mu.Lock()
		defer set.mu.Unlock()
		if s.posted = false; set.qps[h] != s {
			return // clear has seen to it
		}
		if !q.Pipelined() {
			delete(set.qps, h)
		}
		s.ring()
	}
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.qps == nil {
		set.qps = map[handle]*pipeline{}
	}
	if set.qps[h] == nil {
		set.qps[h] = s
	}
}

// ring takes a doorbell without the engine's lock, if it is for one of the QPs.
func (set *pipelines) ring(fabric *nic.Fabric, req postSendReq) bool {
	set.mu.Lock()
	defer set.mu.Unlock()
	s := set.qps[req.QP]
	if s == nil || req.WRCount != 0 || req.SGECount != 0 {
		return false
	}
	if !s.posted {
		s.posted = true
		fabric.Post(s.deliver)
	}
	return true
}

// clear is called inside the engine. It delivers the doorbells that have
// come since that was taken.
func (set *pipelines) clear() {
	set.mu.Lock()
	defer set.mu.Unlock()
	for _, s := range set.qps {
		if s.posted {
			s.ring()
		}
	}
	set.qps = nil
}
