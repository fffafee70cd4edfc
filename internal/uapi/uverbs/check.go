package uverbs

import (
	"fmt"

	"gsiw/internal/check"
	"gsiw/internal/uapi"
)

// coreOf returns the engine's object, for the kinds that the checker follows.
func coreOf(o uobject) any {
	switch o := o.(type) {
	case *region:
		return o.MR
	case *queuePair:
		return o.QP
	case *window:
		return o.MW
	case *addressHandle:
		return o.AH
	case *sharedQueue:
		return o.SRQ
	case *driverObject:
		return o.Core()
	case *completionQueue:
		return o.CQ
	}
	return o
}

// before is check.Call.Before for the object with a handle, if there is one.
func (c *call) before(h handle) {
	if c.check != nil {
		c.pipelines.clear()
		c.check.Before(coreOf(c.objects[h]))
	}
}

// id returns what the program's descriptors for the queue refer to, or zero.
func (q *eventQueue) id() uapi.FileID {
	if q == nil {
		return uapi.FileID{}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.pipe == nil {
		return uapi.FileID{}
	}
	return q.pipe.ID()
}

// withdraw is eventQueue.withdraw for an object that has been destroyed. libibverbs
// then waits until the events that it returns have been acknowledged.
func (c *call) withdraw(q *eventQueue, s *source, kind string, num uint32) uint32 {
	read := q.withdraw(s)
	if c.check != nil {
		c.check.AwaitAcks(c.dev, check.Object{Name: fmt.Sprint(kind, " ", num), Addr: s.element, Size: check.VerbsObjectSize}, read)
	}
	return read
}
