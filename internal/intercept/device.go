package intercept

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"gsiw/internal/procmem"
	"gsiw/internal/uapi"
)

// maxWrite is above the largest command that a uverbs header can describe.
const maxWrite = 2 << 20

// openNode serves the opening of a node in /dev/infiniband.
func (c *call) openNode(name string, node unix.Stat_t, flags int) result {
	if err := c.attach(nil); err != nil {
		return status(err)
	}
	if c.watcher != nil {
		c.watcher.Opened(c.process.PID(), c.process.Name())
		if !c.noPtrace {
			_ = c.tracer.follow(c.thread()) // if not, its status stays unknown
		}
	}
	c.files.reap(c.server)
	file, err := c.kernel.Open(c, name)
	if err != nil {
		return status(err)
	}
	fd, err := c.files.add(file, c, node, flags)
	if err != nil {
		return status(err)
	}
	defer closeFD(fd) // which releases the file, unless the program has it
	return returns(c.installInWindow(fd, 0, flags&unix.O_CLOEXEC != 0))
}

// target is what the first argument of a call names: at most one of a file,
// which has been acquired, and a socket.
type target struct {
	file    *openFile
	socket  *netlinkSocket
	process *procmem.Process // the caller's, if known
}

// target looks at the descriptor itself each time, since programs close ours
// unseen and put their own in the window.
func (c *call) target() target {
	id, process, err := c.processes.identify(c.thread(), c.int(0))
	if err != nil {
		if err == unix.EACCES && c.nr == unix.SYS_IOCTL {
			c.sayHidden()
		}
		return target{}
	}
	if f := c.files.acquire(id); f != nil {
		c.file = f
		return target{file: f, process: process}
	}
	return target{socket: c.sockets.find(id), process: process}
}

func (t target) done() {
	if t.file != nil {
		t.file.done()
	}
}

func (c *call) write() result {
	t := c.target()
	if t.socket != nil {
		return c.sendBuffer(t)
	} else if t.file == nil {
		return pass
	}
	if t.file.isPipe {
		// Reaping waits for calls in progress, so this must not be one.
		t.done()
		c.files.reapPipes(c.server)
		if !t.file.use() {
			return status(unix.EBADF)
		}
	}
	defer t.done()
	if c.args[2] > maxWrite {
		return status(unix.EINVAL)
	}
	if err := c.attach(t.process); err != nil {
		return status(err)
	}
	data, err := c.copyIn(c.args[1], int(c.args[2]))
	if err != nil {
		return status(err)
	}
	n, err := t.file.Write(c, data)
	if t.file.isPipe && errors.Is(err, uapi.ErrWouldBlock) && c.fileFlags()&unix.O_NONBLOCK == 0 {
		return c.park(data)
	}
	// Providers write to a uverbs file only to ring a doorbell, which must be
	// quick and may be repeated.
	c.once = t.file.isPipe
	return returns(n, err)
}

func (c *call) ioctl() result {
	if c.int(0) == nestingProbeFD {
		return returns(nestingProbeAnswer, nil)
	}
	t := c.target()
	if t.file == nil {
		return pass
	}
	defer t.done()
	if err := c.attach(t.process); err != nil {
		return status(err)
	}
	c.once = true
	return status(t.file.Ioctl(c, c.args[2]))
}

// dup keeps the copy of a descriptor inside the window.
func (c *call) dup(lowest int, cloexec bool) result {
	t := c.target()
	if t.file == nil || lowest < 0 {
		t.done()
		return pass
	}
	defer t.done()
	c.process = t.process
	fd, err := t.file.describe(c.fileFlags())
	if err != nil {
		return status(err)
	}
	defer closeFD(fd)
	return returns(c.installInWindow(fd, lowest, cloexec))
}

// statFD shows an open file as the character device that it stands for.
func (c *call) statFD(deliver statSink) result {
	t := c.target()
	if t.file == nil {
		return pass
	}
	defer t.done()
	return status(deliver(&t.file.node))
}

// fileFlags returns F_GETFL of the first argument, or 0 if the caller has gone.
func (c *call) fileFlags() int {
	flags, _ := procNumber(fmt.Sprintf("/proc/%d/fdinfo/%d", c.thread(), c.int(0)), "flags", 8)
	return flags
}
