package intercept

import (
	"bytes"
	"fmt"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"gsiw/internal/procmem"
)

// A trapped call sleeps until we have received it, and a signal ends that sleep
// as it would a blocking read. So stat, or a verb, would fail with EINTR under a
// handler that lacks SA_RESTART. The tracer sees the signal first, and has the
// call made again after the handler, unless it would have blocked on Linux too.

// What an interrupted call returns inside Linux, which acts on it once it knows
// the signal's handler.
const (
	errRestart          = unix.Errno(512) // ERESTARTSYS: again if the handler has SA_RESTART
	errRestartAlways    = unix.Errno(513) // ERESTARTNOINTR
	errRestartUnhandled = unix.Errno(514) // ERESTARTNOHAND: again if there is no handler
)

// restartState is what is remembered of a traced thread.
type restartState struct {
	// blockedOn is the last command that we had parked when a signal came.
	blockedOn []byte
	// prolonged is when we began to restart a wait that has a timeout.
	prolonged time.Time
}

// noteBlocked tells the tracer that a signal has come for a parked command.
func (t *tracer) noteBlocked(tid int, command []byte) {
	if t.traces(tid) {
		_ = t.do(func() error {
			if e := t.tracees[tid]; e != nil {
				e.blockedOn = command
			}
			return nil
		})
	}
}

// mendCall looks at the call, if any, that a stopped thread was in.
func (s *server) mendCall(e *tracee) {
	var regs registers
	if regs.load(e.tid) != nil {
		return
	}
	c := &call{server: s, notification: notification{tid: uint32(e.tid)}}
	switch regs.interrupted(&c.notification) {
	case errRestart:
		if t, ok := s.traps[c.nr]; ok && t.when.holds(c.args) && !c.blocks(e) {
			regs.restart(e.tid, errRestartAlways)
		}
	case unix.EINTR:
		// A signal that is ignored wakes a traced thread, and would not another.
		if c.nr != unix.SYS_CLOSE && !c.overdue(e) {
			regs.restart(e.tid, errRestartUnhandled)
		}
	}
}

// overdue reports whether an epoll has been restarted for as long as its
// timeout. That starts anew each time, and could be put off for ever.
func (c *call) overdue(e *tracee) bool {
	timeout := time.Duration(c.int(3)) * time.Millisecond
	if c.nr != sysEpollWait && c.nr != unix.SYS_EPOLL_PWAIT || timeout <= 0 {
		return false
	}
	since := time.Since(e.prolonged)
	if since >= timeout {
		e.prolonged = time.Now()
	}
	return since >= timeout && since < 2*timeout
}

// blocks reports whether the call would wait on Linux.
func (c *call) blocks(e *tracee) bool {
	switch c.nr {
	case sysOpen:
		return c.opensFIFO(unix.AT_FDCWD, c.args[0], c.int(1))
	case unix.SYS_OPENAT:
		return c.opensFIFO(c.int(0), c.args[1], c.int(2))
	case unix.SYS_OPENAT2:
		var how unix.OpenHow
		return procmem.Peek(c.thread(), c.args[2], bytesOf(&how)) == nil && c.opensFIFO(c.int(0), c.args[1], int(how.Flags))
	case unix.SYS_WRITE:
		return c.waitsFor(unix.POLLOUT, 0, e)
	case unix.SYS_SENDTO:
		return c.waitsFor(unix.POLLOUT, c.int(3), e)
	case unix.SYS_SENDMSG:
		return c.waitsFor(unix.POLLOUT, c.int(2), e)
	case unix.SYS_RECVFROM:
		return c.waitsFor(unix.POLLIN, c.int(3), e)
	case unix.SYS_RECVMSG:
		return c.waitsFor(unix.POLLIN, c.int(2), e)
	}
	return false
}

func (c *call) opensFIFO(dir int, addr uint64, flags int) bool {
	name, ok := c.readPath(addr)
	if !ok || flags&(unix.O_NONBLOCK|unix.O_PATH|unix.O_RDWR) != 0 {
		return false
	}
	from := fmt.Sprint("fd/", dir)
	// What /dev/stdin and the like lead to would be ours, and opens at once anyway.
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS}
	if path.IsAbs(name) {
		from, how.Resolve = "root", how.Resolve|unix.RESOLVE_IN_ROOT
	} else if dir == unix.AT_FDCWD {
		from = "cwd"
	}
	start, err := unix.Open(fmt.Sprintf("/proc/%d/%s", c.thread(), from), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer closeFD(start)
	fd, err := unix.Openat2(start, name, &how)
	if err != nil {
		return false
	}
	defer closeFD(fd)
	var st unix.Stat_t
	return unix.Fstat(fd, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFIFO
}

// waitsFor is blocks for a descriptor in the window. Flags are those of send or recv.
func (c *call) waitsFor(event int16, flags int, e *tracee) bool {
	t := c.target()
	defer t.done()
	switch {
	case flags&unix.MSG_DONTWAIT != 0, t.file != nil && !t.file.isPipe, t.socket != nil && event == unix.POLLOUT:
		return false
	case t.file == nil:
		return c.fileFlags()&unix.O_NONBLOCK == 0 && !c.ready(event)
	}
	command := make([]byte, len(e.blockedOn))
	if c.args[2] != uint64(len(command)) || procmem.Peek(c.thread(), c.args[1], command) != nil || !bytes.Equal(command, e.blockedOn) {
		return false
	}
	events, _ := unix.IoctlGetInt(t.file.own, unix.TIOCINQ)
	return events == 0 && c.fileFlags()&unix.O_NONBLOCK == 0
}

// ready reports whether the caller's descriptor is known to poll as ready.
func (c *call) ready(event int16) bool {
	var st unix.Stat_t
	if unix.Stat(fmt.Sprintf("/proc/%d/fd/%d", c.thread(), c.int(0)), &st) != nil || st.Mode&unix.S_IFMT == unix.S_IFREG {
		return true
	}
	pid, _ := threadGroup(c.thread())
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return false
	}
	defer closeFD(pidfd)
	fd, err := unix.PidfdGetfd(pidfd, c.int(0), 0)
	if err != nil {
		return false
	}
	defer closeFD(fd)
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: event}}, 0)
	return n > 0
}
