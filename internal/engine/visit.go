package engine

// visit is a call that waits in another engine's inbox, and one to make here afterwards.
type visit struct {
	to   *Engine
	done func()
}

// Visit has call made inside another engine, and then done inside this one. Calls to
// one engine keep their order. The goroutine that is here goes there itself, and does
// the work that is due, so a message and its answer wake no other thread.
func (e *Engine) Visit(to *Engine, call, done func()) {
	to.inbox.add(call)
	e.visits.Push(visit{to, done})
}

// runVisit returns the turns that it took. home is as in runAs. No goroutine
// holds two locks, and none goes on from a second engine to work in a third.
func (e *Engine) runVisit(home *Engine) (turns int) {
	v := e.visits.Pop()
	e.mu.Unlock()
	v.to.enter()
	if home == nil {
		turns = v.to.runAs(e)
	}
	if v.to != home && v.to.loop != nil { // the work at home is done on our return
		v.to.loop.review()
	}
	v.to.mu.Unlock()
	e.enter()
	v.done()
	return turns
}
