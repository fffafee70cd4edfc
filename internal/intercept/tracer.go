package intercept

import (
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A child keeps its parent's handlers, and so is traced too. An exec drops them.
	traceOptions = unix.PTRACE_O_TRACECLONE | unix.PTRACE_O_TRACEFORK | unix.PTRACE_O_TRACEVFORK |
		unix.PTRACE_O_TRACEEXEC | unix.PTRACE_O_EXITKILL

	// lendTime is how long a debugger has to attach to a thread that was let go for it.
	lendTime = 10 * time.Second
)

// tracer holds threads with ptrace, to see each signal before its handler does.
// They stop for nothing else but fork and exec. See restart.go for the purpose.
//
// Linux takes ptrace requests from one thread alone, which is the one in run.
type tracer struct {
	work chan func()
	done chan struct{}
	// stopped is called for a thread that is about to take a signal or go on.
	stopped func(*tracee)
	users   users

	mu      sync.RWMutex // held to change tracees, and by other threads to read it
	tracees map[int]*tracee
	lent    map[int]time.Time
}

// tracee is a thread that we trace.
type tracee struct {
	tid int
	// leaving asks for it to be let go at its next stop.
	leaving bool
	// atStop is what to do at that stop, or when the thread ends.
	atStop []func()
	restartState
}

func newTracer() *tracer {
	return &tracer{work: make(chan func(), 64), done: make(chan struct{}), tracees: map[int]*tracee{}, lent: map[int]time.Time{}}
}

// run serves requests until stop is closed. The goroutine must be locked to its thread.
func (t *tracer) run(stop <-chan struct{}) {
	defer close(t.done)
	for {
		select {
		case f := <-t.work:
			f()
		case <-stop:
			return
		}
	}
}

// do calls f on the tracer's thread, and waits for it.
func (t *tracer) do(f func() error) error {
	result := make(chan error, 1)
	select {
	case t.work <- func() { result <- f() }:
	case <-t.done:
	}
	select {
	case err := <-result:
		return err
	case <-t.done:
		return unix.ESRCH
	}
}

func ptrace(request, tid int, addr, data uintptr) error {
	if _, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, uintptr(request), uintptr(tid), addr, data, 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func (t *tracer) traces(tid int) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.tracees[tid] != nil
}

// enter returns the record of a thread that Linux says is ours.
func (t *tracer) enter(tid int) *tracee {
	if t.tracees[tid] == nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.tracees[tid] = &tracee{tid: tid}
	}
	return t.tracees[tid]
}

func (t *tracer) forget(tid int) {
	if e := t.tracees[tid]; e != nil {
		t.mu.Lock()
		delete(t.tracees, tid)
		t.mu.Unlock()
		e.runAtStop()
	}
}

func (e *tracee) runAtStop() {
	for _, f := range e.atStop {
		f()
	}
	e.atStop = nil
}

func (t *tracer) seize(tid int, options uintptr) error {
	if time.Since(t.lent[tid]) < lendTime {
		return unix.EPERM
	}
	var err error
	t.users.as(tid, func() { err = ptrace(unix.PTRACE_SEIZE, tid, 0, options) })
	if err == nil {
		t.enter(tid)
	}
	return err
}

// follow traces a thread, the others of its process, and all that they start.
// It fails if ptrace is forbidden, or a debugger has the thread.
func (t *tracer) follow(tid int) error {
	if t.traces(tid) {
		return nil
	}
	return t.do(func() error {
		if t.tracees[tid] != nil {
			return nil
		}
		err := t.seize(tid, traceOptions)
		// A thread that we have yet to reach may be starting another.
		for more := err == nil; more; {
			more = false
			threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", tid))
			for _, entry := range threads {
				other, _ := strconv.Atoi(entry.Name())
				more = t.tracees[other] == nil && t.seize(other, traceOptions) == nil || more
			}
		}
		return err
	})
}

// afterCall holds a thread at the end of the trapped call that it is in, while
// f runs. Nothing happens until that call is answered.
func (t *tracer) afterCall(tid int, f func()) error {
	return t.do(func() error {
		if t.tracees[tid] == nil {
			if err := ptrace(unix.PTRACE_SEIZE, tid, 0, 0); err != nil {
				return err
			}
			t.enter(tid).leaving = true
		}
		err := unix.PtraceInterrupt(tid)
		if err == nil {
			t.tracees[tid].atStop = append(t.tracees[tid].atStop, f)
		}
		return err
	})
}

// lend makes a thread free for another tracer. If it was ours it returns a
// channel, which is closed when the thread has stopped and been let go.
func (t *tracer) lend(tid int) (free chan struct{}) {
	_ = t.do(func() error {
		for old, since := range t.lent {
			if time.Since(since) > lendTime {
				delete(t.lent, old)
			}
		}
		t.lent[tid] = time.Now()
		// Linux knows of a new thread before we do.
		if unix.PtraceInterrupt(tid) == nil {
			e := t.enter(tid)
			free, e.leaving = make(chan struct{}), true
			// Queued, so as to come after the detaching.
			e.atStop = append(e.atStop, func() { go t.closeInTurn(free) })
		}
		return nil
	})
	return free
}

func (t *tracer) closeInTurn(c chan struct{}) {
	_ = t.do(func() error { return nil })
	close(c)
}

// threads lists the threads that are traced.
func (t *tracer) threads() (tids []int) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for tid := range t.tracees {
		tids = append(tids, tid)
	}
	return tids
}

// report takes what wait has said of a thread.
func (t *tracer) report(tid int, ws unix.WaitStatus) {
	t.work <- func() {
		if ws.Stopped() {
			t.resume(t.enter(tid), ws)
		} else {
			t.forget(tid)
		}
	}
}

// resume lets a stopped thread do what it would have done untraced.
func (t *tracer) resume(e *tracee, ws unix.WaitStatus) {
	request, signal := unix.PTRACE_CONT, uintptr(0)
	switch event := int(ws >> 16); {
	case event == 0:
		signal = uintptr(ws.StopSignal())
		t.users.as(e.tid, func() { t.stopped(e) })
	case event == unix.PTRACE_EVENT_STOP && isJobStop(ws):
		request = unix.PTRACE_LISTEN // it stays stopped until SIGCONT
	case event == unix.PTRACE_EVENT_STOP:
		t.users.as(e.tid, func() { t.stopped(e) })
	case event == unix.PTRACE_EVENT_EXEC:
		if former, err := unix.PtraceGetEventMsg(e.tid); err == nil && int(former) != e.tid {
			t.forget(int(former))
		}
		e.leaving = true
	}
	e.runAtStop()
	if e.leaving {
		t.forget(e.tid)
		request = unix.PTRACE_DETACH
	}
	_ = ptrace(request, e.tid, 0, signal) // fails only if it has been killed
}

// isJobStop reports whether a traced thread has stopped as job control has it.
func isJobStop(ws unix.WaitStatus) bool {
	return ws>>16 == unix.PTRACE_EVENT_STOP && ws.StopSignal() != unix.SIGTRAP
}
