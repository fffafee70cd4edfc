package uverbs

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"gsiw/internal/profile"
	"gsiw/internal/uapi"
	"gsiw/verbs"
)

const (
	// maxEvents bounds the unread events of one queue. Later ones are dropped.
	maxEvents = 1 << 16
	// trimEvery is how many events are sent between two looks at how many of
	// them have been read.
	trimEvery = 256
	// refillDelay is how often a full pipe is offered the events behind it.
	refillDelay = 10 * time.Millisecond
	// maxEndDelay is the longest between two looks at a queue that has ended.
	maxEndDelay = 250 * time.Millisecond
)

// source is an object as one event queue knows it.
type source struct {
	element uint64 // the program's name for it
	// reported counts the events that the program has read or still can.
	// libibverbs does not finish a destroy until as many are acknowledged.
	reported uint32
	unread   int // as of the queue's last trim
}

type event struct {
	source *source
	kind   verbs.Event
}

// eventQueue is an asynchronous event file or a completion channel. The
// program reads it as a plain pipe, without calling us, so the queue keeps a
// copy of what may still be in there. Its lock nests inside the fabric's.
type eventQueue struct {
	mu     sync.Mutex
	pipe   *uapi.Pipe // nil once closed
	size   int        // of a record
	events []event
	sent   int // events[:sent] have gone into the pipe
	refill *time.Timer
	ended  bool // it takes no more events

	records []byte // what fill is sending
}

// newEventQueue gives the caller a descriptor for a new queue.
func newEventQueue(c uapi.Caller, recordSize int) (q *eventQueue, fd int, err error) {
	pipe, err := uapi.NewPipe()
	if err != nil {
		return nil, 0, err
	}
	if fd, err = c.Install(pipe); err != nil {
		pipe.Close()
		return nil, 0, err
	}
	return &eventQueue{pipe: pipe, size: recordSize}, fd, nil
}

// push queues an event. A nil queue takes none.
func (q *eventQueue) push(s *source, kind verbs.Event) {
	if q == nil {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.events)%trimEvery == trimEvery-1 || len(q.events) == maxEvents {
		q.trim()
	}
	if q.pipe == nil || q.ended || len(q.events) == maxEvents {
		return
	}
	q.events = append(q.events, event{s, kind})
	s.reported++
	s.unread++
	q.fill()
}

// fill moves events into the pipe until it is full. Each withdrawal has it send
// them all again, so it sends many at a time.
func (q *eventQueue) fill() {
	for q.pipe != nil && q.refill == nil && q.sent < len(q.events) {
		next := q.events[q.sent:min(q.sent+uapi.MaxSend/q.size, len(q.events))]
		q.records = q.records[:0]
		for _, e := range next {
			desc := asyncEventDesc{Element: e.source.element, Type: uint32(e.kind)}
			q.records = append(q.records, profile.Bytes(&desc)[:q.size]...)
		}
		switch err := q.pipe.Send(q.records); err {
		case nil:
			q.sent += len(next)
		case unix.EAGAIN:
			q.refill = time.AfterFunc(refillDelay, q.retry)
		default:
			return // the reader has gone
		}
	}
}

func (q *eventQueue) retry() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.refill = nil
	q.fill()
}

// trim forgets the events that the program has read.
func (q *eventQueue) trim() {
	if q.pipe == nil || q.sent == 0 {
		return
	}
	if queued, err := unix.IoctlGetInt(q.pipe.FD(), unix.TIOCINQ); err == nil {
		q.forgetAllBut(queued)
	}
}

// forgetAllBut forgets what was sent, except for so many bytes at its end.
func (q *eventQueue) forgetAllBut(bytes int) {
	read := max(q.sent-bytes/q.size, 0)
	for _, e := range q.events[:read] {
		e.source.unread--
	}
	q.events = slices.Delete(q.events, 0, read)
	q.sent -= read
}

// unread returns how many events of s the program has yet to read.
func (q *eventQueue) unread(s *source) int {
	if q == nil {
		return 0
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if s.unread > 0 {
		q.trim()
	}
	return s.unread
}

// withdraw takes back the unread events of a destroyed object, which would
// hand the program a dangling pointer, and returns how many it has read.
func (q *eventQueue) withdraw(s *source) uint32 {
	if q.unread(s) == 0 {
		return s.reported
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.pipe != nil {
		// If the pipe cannot be emptied, what is in it will be read.
		left, err := q.pipe.Drain()
		if err != nil {
			left = nil
		}
		q.forgetAllBut(len(left))
	}
	q.events = slices.DeleteFunc(q.events, func(e event) bool { return e.source == s })
	q.sent = 0
	q.fill()
	s.reported -= uint32(s.unread)
	s.unread = 0
	return s.reported
}

// end has a reader fail, where it would block, once the device is gone.
func (q *eventQueue) end() {
	q.mu.Lock()
	q.ended = true
	q.mu.Unlock()
	q.closeWhenRead(time.Millisecond)
}

// closeWhenRead keeps the pipe while it holds events, since without it withdraw
// could not tell how many of them are read.
func (q *eventQueue) closeWhenRead(pause time.Duration) {
	q.mu.Lock()
	q.trim()
	unread := q.pipe != nil && len(q.events) > 0
	q.mu.Unlock()
	if unread {
		time.AfterFunc(pause, func() { q.closeWhenRead(min(2*pause, maxEndDelay)) })
	} else {
		q.close()
	}
}

func (q *eventQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.pipe != nil {
		q.pipe.Close()
		q.pipe = nil
	}
}
