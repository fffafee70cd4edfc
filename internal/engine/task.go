package engine

import "slices"

// One Do gives at most maxTurns turns, and each bytesPerTurn that one of them
// moves counts as another. A message is copied twice, so that is about a megabyte.
const (
	maxTurns     = 128
	bytesPerTurn = 16 << 10
)

// Priority decides which task goes next. Deferred calls and timers come between
// Answer and Request, so that a busy engine never times out on itself.
type Priority uint8

// The priorities, most urgent first.
const (
	Arrival Priority = iota // what has been sent, and takes up a buffer until it is delivered
	Answer                  // what a peer's timer is waiting for
	Request
	numPriorities
)

// Task is work that is done in turns.
type Task struct {
	engine   *Engine
	priority Priority
	turn     func() int
	queued   bool
}

// NewTask returns a task that is asleep. turn does a bounded amount of work, and
// returns how many bytes it moved.
func (e *Engine) NewTask(p Priority, turn func() int) *Task {
	return &Task{engine: e, priority: p, turn: turn}
}

// Wake queues the task for one turn, unless it is queued already.
func (t *Task) Wake() {
	if !t.queued {
		t.queued = true
		t.engine.ready[t.priority].Push(t)
	}
}

// run does the work that is due. It may leave some, but no errand, visit or arrival.
func (e *Engine) run() { e.runAs(nil) }

// runAs is run for a goroutine that may have come from the engine home, on a visit.
func (e *Engine) runAs(home *Engine) (turns int) {
	for ; ; turns++ {
		switch {
		case e.ready[Arrival].Len() > 0:
			turns += e.runTask(Arrival)
		case e.errands.Len() > 0:
			e.runErrands()
		case e.visits.Len() > 0:
			turns += e.runVisit(home)
		case turns >= maxTurns:
			return turns
		case e.ready[Answer].Len() > 0:
			turns += e.runTask(Answer)
		case e.deferred.Len() > 0:
			e.deferred.Pop()()
		case e.timers.due(e.now):
			e.timers.fire()
		case e.ready[Request].Len() > 0:
			turns += e.runTask(Request)
		default:
			return turns
		}
	}
}

func (e *Engine) runTask(p Priority) (extraTurns int) {
	const slowCopy = 4 << 10
	t := e.ready[p].Pop()
	t.queued = false
	moved := t.turn()
	if moved >= slowCopy {
		e.tick()
	}
	return moved / bytesPerTurn
}

func (e *Engine) busy() bool {
	tasks := e.ready[Arrival].Len() + e.ready[Answer].Len() + e.ready[Request].Len()
	return tasks+e.deferred.Len()+e.errands.Len()+e.visits.Len() > 0 || e.timers.due(e.now)
}

// Poller looks for doorbells that are plain stores to memory.
type Poller interface {
	// Poll rings the doorbells that it finds, and reports whether there were
	// any. It runs every few dozen microseconds while the engine is busy, and
	// every few milliseconds otherwise, so it should make no system call.
	Poll() bool
}

// AddPoller has the engine call p until RemovePoller.
func (e *Engine) AddPoller(p Poller) {
	e.pollers = append(e.pollers, p)
	e.MarkActive()
}

// RemovePoller undoes AddPoller.
func (e *Engine) RemovePoller(p Poller) {
	e.pollers = slices.DeleteFunc(e.pollers, func(other Poller) bool { return other == p })
}

// Poll calls every poller now, and reports whether any found a doorbell.
func (e *Engine) Poll() (found bool) {
	for i := 0; i < len(e.pollers); i++ { // one may go meanwhile
		found = e.pollers[i].Poll() || found
	}
	if found {
		e.tick() // the doorbell may be newer than the clock, and its timers must not run short
		e.MarkActive()
	}
	return found
}

// MarkActive notes that programs are at work, so that pollers look often.
func (e *Engine) MarkActive() {
	if e.loop != nil {
		e.loop.active = e.now
	}
}
