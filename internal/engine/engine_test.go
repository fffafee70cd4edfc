package engine

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// diary notes the order in which things are called.
type diary []string

func (d *diary) note(what string) func() { return func() { *d = append(*d, what) } }

func (d *diary) task(e *Engine, p Priority, what string) *Task {
	return e.NewTask(p, func() int { d.note(what)(); return 0 })
}

func (d *diary) expect(t *testing.T, want string) {
	t.Helper()
	if got := strings.Join(*d, " "); got != want {
		t.Errorf("the order is %q, want %q", got, want)
	}
}

func TestWorkGoesByUrgency(t *testing.T) {
	var d diary
	e := NewVirtual()
	e.Do(func() {
		request := d.task(e, Request, "request")
		request.Wake()
		request.Wake()
		e.After(0, d.note("timer"))
		e.Defer(d.note("deferred"))
		d.task(e, Answer, "answer").Wake()
		e.Outside(d.note("outside"), d.note("done"))
		d.task(e, Arrival, "arrival").Wake()
	})
	d.expect(t, "arrival outside done answer deferred timer request")
}

func TestTimersFireInOrder(t *testing.T) {
	var d diary
	e := NewVirtual()
	e.After(2*time.Second, d.note("second"))
	e.After(2*time.Second, d.note("third"))
	e.After(time.Second, d.note("stopped")).Stop()
	first := e.After(time.Hour, d.note("first"))
	first.SetBy(time.Second)
	first.SetBy(time.Minute)
	e.After(time.Minute, d.note("late"))
	e.Advance(3 * time.Second)
	if d.expect(t, "first second third"); e.Now() != 3*time.Second || e.Idle() {
		t.Errorf("at %v, Idle is %v", e.Now(), e.Idle())
	}
}

func TestEndlessTaskDoesNotHoldItsCaller(t *testing.T) {
	e := NewVirtual()
	var moved, delivered int
	arrival := e.NewTask(Arrival, func() int { delivered += 256 << 10; return 256 << 10 })
	var task *Task
	task = e.NewTask(Request, func() int {
		moved += 256 << 10
		task.Wake()
		arrival.Wake()
		return 256 << 10
	})
	if e.Do(task.Wake); moved != 1<<20 || delivered != moved {
		t.Errorf("one Do sent %d bytes and delivered %d", moved, delivered)
	}
}

func realEngine(t *testing.T) *Engine {
	e, err := New()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Close)
	return e
}

func TestOthersEnterDuringAnOutsideCall(t *testing.T) {
	e := realEngine(t)
	started, finish := make(chan struct{}), make(chan struct{})
	var caller sync.WaitGroup
	caller.Go(func() { e.Do(func() { e.Outside(func() { close(started); <-finish }, nil) }) })
	<-started
	e.Do(func() { close(finish) })
	caller.Wait()
}

func TestOutsideCallsKeepTheirOrder(t *testing.T) {
	e := realEngine(t)
	var asked int
	var made []int
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for range 500 {
				done := false
				e.Do(func() {
					asked++
					n := asked
					e.Outside(func() { made = append(made, n) }, func() { done = true })
				})
				if !done {
					t.Error("Do returned before its call was made")
				}
			}
		})
	}
	if callers.Wait(); len(made) != 4000 || !slices.IsSorted(made) {
		t.Errorf("%d calls were made; in order: %v", len(made), slices.IsSorted(made))
	}
}

func TestVisitorBringsTheAnswerHome(t *testing.T) {
	var d diary
	a, b := NewVirtual(), NewVirtual()
	answer := b.NewTask(Answer, func() int {
		b.Visit(a, d.task(a, Request, "next").Wake, d.note("answered"))
		return 0
	})
	a.Do(func() { a.Visit(b, answer.Wake, d.note("asked")) })
	d.expect(t, "answered asked next")
}

func TestVisitsKeepTheirOrderBothWays(t *testing.T) {
	engines := [...]*Engine{realEngine(t), realEngine(t)}
	var asked [len(engines)]int
	var made [len(engines)][]int
	var callers sync.WaitGroup
	for i := range 8 {
		side := i % 2
		from, to := engines[side], engines[1-side]
		callers.Go(func() {
			for range 500 {
				from.Do(func() {
					asked[side]++
					n := asked[side]
					from.Visit(to, func() { made[side] = append(made[side], n) }, func() {})
				})
			}
		})
	}
	callers.Wait()
	for side := range engines {
		if calls := Get(engines[1-side], func() []int { return made[side] }); len(calls) != 2000 || !slices.IsSorted(calls) {
			t.Errorf("%d calls were made; in order: %v", len(calls), slices.IsSorted(calls))
		}
	}
}

func TestEngineGoesOnByItself(t *testing.T) {
	e := realEngine(t)
	fired := make(chan time.Duration)
	e.Post(func() {
		start := e.Now()
		e.After(time.Millisecond, func() { fired <- e.Now() - start })
	})
	if waited := <-fired; waited < time.Millisecond {
		t.Errorf("the timer fired after %v", waited)
	}
}

func TestLoopIsWokenOnlyForAnEarlierDeadline(t *testing.T) {
	e := NewVirtual()
	l := &loop{e: e, alarm: alarm{eventFD: -1}, sleepEnd: never}
	if l.review(); l.sleepEnd != never {
		t.Error("the loop was woken with nothing to do")
	}
	e.After(time.Hour, func() {})
	if l.review(); l.sleepEnd != 0 {
		t.Error("the loop would sleep through a timer")
	}
}

func TestOnlyALastingLoadEndsTheSpinning(t *testing.T) {
	var c cores
	for _, look := range []struct {
		after      time.Duration
		free, want bool
	}{{time.Second, true, true}, {memory / 2, false, true}, {memory, false, false}, {memory / 4, true, false}, {time.Second, true, true}} {
		if c.note(c.lookedAt+look.after, look.free); c.free() != look.want {
			t.Errorf("after %+v, free is %v", look, c.free())
		}
	}
}

func TestRunnableThreadsAreReadFromLoadavg(t *testing.T) {
	for text, want := range map[string]int{"0.52 18.03 1.00 12/345 6789\n": 12, "": 0, "unknown": 0} {
		if got := runnable([]byte(text)); got != want {
			t.Errorf("%q gives %d", text, got)
		}
	}
}
