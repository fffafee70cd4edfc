package uverbs

import (
	"sync"

	"gsiw/internal/nic"
)

// streams are the QPs of a file whose doorbells do not wait for the engine: see
// nic.QP.Streaming. A QP is here only while its doorbell cannot be refused, so
// modifying a QP or destroying any object empties the set.
type streams struct {
	mu  sync.Mutex // taken after the fabric's lock
	qps map[handle]*stream
}

type stream struct {
	qp      *queuePair
	deliver func()
	posted  bool // deliver is in the fabric's inbox
}

func (s *stream) ring() { s.qp.SQDoorbell().Ring(s.qp.rings.DoorbellValue()) }

// add is called under the fabric's lock.
func (set *streams) add(h handle, q *queuePair) {
	s := &stream{qp: q}
	s.deliver = func() {
		set.mu.Lock()
		defer set.mu.Unlock()
		if s.posted = false; set.qps[h] != s {
			return // clear has seen to it
		}
		if !q.Streaming() {
			delete(set.qps, h)
		}
		s.ring()
	}
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.qps == nil {
		set.qps = map[handle]*stream{}
	}
	if set.qps[h] == nil {
		set.qps[h] = s
	}
}

// ring takes a doorbell without the fabric's lock, if it is for one of the QPs.
func (set *streams) ring(fabric *nic.Fabric, req postSendReq) bool {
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

// clear is called under the fabric's lock. It delivers the doorbells that have
// come since that was taken.
func (set *streams) clear() {
	set.mu.Lock()
	defer set.mu.Unlock()
	for _, s := range set.qps {
		if s.posted {
			s.ring()
		}
	}
	set.qps = nil
}
