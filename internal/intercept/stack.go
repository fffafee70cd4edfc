package intercept

import (
	"fmt"
	"os"
	"time"

	"gsiw/internal/stack"
)

// sampleTime is how long a running thread has to stop for a sample.
const sampleTime = time.Second

// Stack implements uapi.Caller.
func (c *call) Stack() stack.Stack {
	snapshot := stack.Trapped(c.thread())
	if !c.listener.waiting(c.id) {
		return nil // a signal has taken it elsewhere
	}
	return c.process.Unwinder.Stack(snapshot)
}

// Sampler implements uapi.Caller.
func (c *call) Sampler() func() stack.Stack {
	s, process, tid := c.server, c.process, c.thread()
	return func() stack.Stack {
		// The id may have passed to a thread that is none of our business.
		if _, err := os.Stat(fmt.Sprintf("/proc/%d/task/%d", process.PID(), tid)); err != nil || process.Closed() {
			return nil
		}
		snapshot := stack.Asleep(tid)
		if snapshot == nil && !s.noPtrace {
			snapshot = s.tracer.sample(tid)
		}
		return process.Unwinder.Stack(snapshot)
	}
}

// sample stops a running thread for as long as it takes to copy its stack.
func (t *tracer) sample(tid int) *stack.Snapshot {
	taken := make(chan *stack.Snapshot, 1)
	if t.afterCall(tid, func() { taken <- stack.Stopped(tid) }) != nil {
		return nil
	}
	select {
	case snapshot := <-taken:
		return snapshot
	case <-time.After(sampleTime):
		return nil
	}
}
