package intercept

import (
	"golang.org/x/sys/unix"

	"gsiw/internal/procmem"
	"gsiw/internal/uapi"
	"gsiw/verbs"
)

// call is one trapped system call, and the uapi.Caller for it. A worker uses
// the same one again and again, so that a doorbell allocates nothing.
type call struct {
	*server
	notification

	process *procmem.Process // set by attach
	file    *openFile        // that the call is on, if any
	undo    func()
	once    bool // the call has had an effect that must not be repeated
	// borrowedCPU says that this call woke the worker. See respond.
	borrowedCPU bool

	buffer  []byte
	segment [1]verbs.Segment
}

// result is the answer to a call.
type result struct {
	action action
	value  int
	errno  unix.Errno
}

type action uint8

const (
	actionReturn action = iota // the call returns value, or fails with errno
	actionPass                 // the call is not ours: Linux runs it
	actionPark                 // another goroutine will answer
)

var (
	pass   = result{action: actionPass}
	parked = result{action: actionPark}
)

func returns(value int, err error) result {
	if err != nil {
		return result{errno: uapi.Errno(err)}
	}
	return result{value: value}
}

// status is the result of a call that returns 0 on success.
func status(err error) result { return returns(0, err) }

// answer lets the caller go on, and readies c for the next call.
func (c *call) answer(r result) {
	if r.action != actionPark {
		if c.once && c.mustPin {
			c.listener.pinCaller(c.id)
		}
		resp := response{id: c.id, value: int64(r.value), errno: -int32(r.errno)}
		if r.action == actionPass {
			resp.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
		}
		if !c.respond(resp) && c.undo != nil && c.file != nil && c.file.use() {
			c.undo()
			c.file.done()
		}
	}
	c.process, c.file, c.undo, c.once = nil, nil, nil, false
}

func (c *call) thread() int { return int(c.tid) }

// int returns an argument whose C type is int.
func (c *call) int(arg int) int { return int(int32(c.args[arg])) }

// copyIn returns a copy of the caller's bytes, valid until the next copyIn. The
// caller must be attached.
func (c *call) copyIn(addr uint64, size int) ([]byte, error) {
	if size > cap(c.buffer) {
		c.buffer = make([]byte, size)
	}
	c.segment[0] = verbs.Segment{Addr: addr, Data: c.buffer[:size]}
	_, err := c.process.Read(c.segment[:])
	return c.buffer[:size], err
}

// copyOut stores a result in the caller, attached or not.
func (c *call) copyOut(addr uint64, data []byte) error {
	if !c.listener.waiting(c.id) {
		return unix.ESRCH
	}
	return procmem.Poke(c.thread(), addr, data)
}

// Process implements uapi.Caller.
func (c *call) Process() uapi.Process { return c.process }

// Install implements uapi.Caller. Reading needs no trap, so the descriptor
// takes no room in the window.
func (c *call) Install(pipe uapi.Backing) (int, error) {
	r, err := uapi.Reopen(pipe.FD(), unix.O_RDONLY)
	if err != nil {
		return 0, err
	}
	defer closeFD(r)
	return c.listener.addFD(c.id, r, anyFD, true)
}

// Identify implements uapi.Caller.
func (c *call) Identify(fd int) (uapi.FileID, error) {
	id, _, err := c.processes.identify(c.thread(), fd)
	if err != nil {
		return id, verbs.Errorf(unix.EBADF, "descriptor %d is not open", fd)
	}
	return id, nil
}

// IfLost implements uapi.Caller.
func (c *call) IfLost(undo func()) { c.undo = undo }

// closeFD closes a descriptor through which nothing is waiting to be written.
func closeFD(fd int) { _ = unix.Close(fd) }
