package intercept

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"gsiw/internal/uapi"
)

const (
	// signalDelay is the longest that a parked call keeps a signal waiting, while few are parked.
	signalDelay = 5 * time.Millisecond
	// retryDelay is the pause before another look at something in flux.
	retryDelay = 100 * time.Microsecond
)

// parkedWrite is a blocking write that waits for an event.
type parkedWrite struct {
	call
	data []byte
	// ready is a read end of the file's pipe. Like a call blocked in Linux, it
	// also keeps the file open.
	ready *os.File
	stat  *os.File // /proc/TID/task/TID/stat
}

// parkedSet holds the writes whose ready is open.
type parkedSet struct {
	mu     sync.Mutex
	writes map[*parkedWrite]struct{}
}

// add opens w.ready, unless the caller is gone and dropDead may have passed.
func (s *parkedSet) add(w *parkedWrite) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !w.listener.waiting(w.id) {
		return unix.ESRCH
	}
	fd, err := w.file.describe(unix.O_NONBLOCK)
	if err != nil {
		return err
	}
	w.ready = os.NewFile(uintptr(fd), "readiness")
	s.writes[w] = struct{}{}
	return nil
}

// remove returns once w.ready has been closed, by this call or by dropDead.
func (s *parkedSet) remove(w *parkedWrite) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = w.ready.Close()
	delete(s.writes, w)
}

// dropDead lets go of the files of callers that were killed while they waited: those
// of one server, or with nil of all.
func (s *parkedSet) dropDead(of *server) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for w := range s.writes {
		if (of == nil || w.server == of) && !w.listener.waiting(w.id) {
			_ = w.ready.Close()
			delete(s.writes, w)
		}
	}
}

// delay returns how soon to look for a signal again. It keeps the cost of looking
// level as more calls are parked, as one is on each node of an idle cluster.
func (s *parkedSet) delay() time.Duration {
	const few, longest = 8, 200 * time.Millisecond
	s.mu.Lock()
	defer s.mu.Unlock()
	return min(longest, signalDelay*time.Duration(1+len(s.writes)/few))
}

// park answers a write later, from a goroutine of its own.
func (c *call) park(data []byte) result {
	stat, err := os.Open(fmt.Sprintf("/proc/%d/task/%[1]d/stat", c.thread()))
	if err != nil {
		return status(err)
	}
	w := &parkedWrite{
		call: call{server: c.server, notification: c.notification, process: c.process, file: c.file},
		data: bytes.Clone(data), stat: stat,
	}
	if err := c.files.parked.add(w); err != nil {
		_ = stat.Close()
		return status(err)
	}
	go func() {
		r := w.wait()
		// Closed first, so that the program's own close can be the last.
		w.files.parked.remove(w)
		_ = w.stat.Close()
		w.answer(r)
	}()
	return parked
}

// wait returns once there is an event or a signal for the caller.
//
// Linux holds back a signal until we answer, and does not tell us of it. But
// the thread then moves from an interruptible sleep, S, to a killable one, D.
// While it is running it may be on its way there, and must not get an event: a
// cancelled thread would take that to its grave.
func (w *parkedWrite) wait() result {
	for {
		_ = w.ready.SetReadDeadline(time.Now().Add(w.files.parked.delay()))
		readable := awaitReadable(w.ready)
		switch state := w.state(); {
		case !w.listener.waiting(w.id):
			return status(unix.ESRCH)
		case state == 'D':
			w.tracer.noteBlocked(w.thread(), w.data)
			return status(errRestart)
		case !readable:
			continue
		case state != 'R':
			if n, err := w.retry(); !errors.Is(err, uapi.ErrWouldBlock) {
				w.once = true
				return returns(n, err)
			}
		}
		time.Sleep(retryDelay)
	}
}

func (w *parkedWrite) retry() (int, error) {
	if !w.file.use() {
		return 0, unix.EBADF
	}
	defer w.file.done()
	return w.file.Write(&w.call, w.data)
}

// state returns the letter that follows the command name, or 0.
func (w *parkedWrite) state() byte {
	var head [64]byte
	n, _ := w.stat.ReadAt(head[:], 0)
	if i := bytes.LastIndexByte(head[:n], ')'); i >= 0 && i+2 < n {
		return head[i+2]
	}
	return 0
}
