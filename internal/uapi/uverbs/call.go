package uverbs

import (
	"errors"

	"golang.org/x/sys/unix"

	"gsiw/internal/check"
	"gsiw/internal/engine"
	"gsiw/internal/fault"
	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/uapi"
	"gsiw/verbs"
)

// buffer is memory of the program that takes a response.
type buffer struct {
	addr uint64
	len  int
}

func (b buffer) split(n int) (head, tail buffer) {
	return buffer{b.addr, n}, buffer{b.addr + uint64(n), b.len - n}
}

// call is one command in progress. The program's memory is read before the
// fabric's lock is taken, and written after it is released.
type call struct {
	*File
	caller uapi.Caller
	check  *check.Call // nil unless the fabric is checked

	in             []byte // the request, without the driver's part
	target         handle // the QP that it is about, or 0
	out, driverOut buffer
	private        profile.Call

	replies     []verbs.Segment
	keepReplies bool   // though the command fails
	undo        func() // run under the lock if they cannot be delivered
}

// execute runs a command's handler, and delivers its response.
func (c *call) execute(verb fault.Verb, handler func(*call) error) error {
	c.private.Process, c.private.Out = c.caller.Process().Pinned(), make([]byte, c.driverOut.len)
	c.check = c.checker.Begin(c.caller, verb)
	failure := engine.Get(c.dev.Fabric().Engine, func() error { return c.runInside(verb, handler) })
	if failure != nil && !c.keepReplies {
		return failure
	}
	c.reply(c.driverOut, c.private.Out)
	if len(c.replies) == 0 {
		return failure
	}
	if n, err := c.caller.Process().Write(c.replies); err != nil {
		c.rollBack()
		return c.malformed(verbs.Errorf(unix.EFAULT, "the response cannot be written to %#x", c.replies[min(n, len(c.replies)-1)].Addr))
	}
	if c.undo != nil {
		c.caller.IfLost(c.rollBack)
	}
	return failure
}

func (c *call) runInside(verb fault.Verb, handler func(*call) error) error {
	fabric := c.dev.Fabric()
	// A command reaches a card after the doorbells that were rung before it.
	if fabric.Poll() {
		c.unlocked(func() {})
	}
	subject := nic.Call{Verb: verb, PID: c.private.Process.PID(), Command: c.private.Process.Name(), Device: c.dev}
	if q, ok := c.objects[c.target].(*queuePair); ok {
		subject.QP = q.QP
	}
	err := c.admit(subject)
	if err == nil {
		err = handler(c)
	}
	switch {
	case verb == fault.VerbQueryGID && uapi.Errno(err) == unix.ENODATA:
		// Programs find the GIDs by asking for every entry, so an empty one is no problem.
	case errors.As(err, new(profile.Routine)):
		if verb != 0 {
			fabric.Finished(subject, err)
		}
	case err != nil:
		c.refuse(subject, err)
	case verb != 0:
		fabric.Finished(subject, nil)
	}
	return err
}

// refuse gives a failed command its record in the trace, and its reason.
func (c *call) refuse(subject nic.Call, err error) {
	c.dev.Fabric().Finished(subject, err)
	c.dev.Fabric().Refused(subject, err)
}

// admit applies the fault rules, and refuses most verbs after a reset.
func (c *call) admit(subject nic.Call) error {
	switch {
	case subject.Verb == fault.VerbOpenDevice:
		return c.dev.Fabric().Admit(subject)
	case c.ctx == nil:
		return errNoContext
	case subject.Verb == 0:
		return nil
	}
	return c.ctx.Admit(subject)
}

var errNoContext = verbs.Errorf(unix.EINVAL, "the descriptor has no context")

func (c *call) rollBack() {
	if c.undo != nil {
		c.dev.Fabric().Do(c.undo)
	}
}

// unlocked lets the engine go on while a handler does something slow. Objects
// that the handler has looked up may be gone afterwards.
func (c *call) unlocked(slow func()) { c.dev.Fabric().Yield(slow) }

// malformed reports, and returns, an error that arose outside the lock.
func (c *call) malformed(err error) error {
	c.dev.Fabric().Do(func() { c.refuse(nic.Call{PID: c.caller.Process().PID(), Device: c.dev}, err) })
	return err
}

func (c *call) read(addr uint64, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	if _, err := c.caller.Process().Read([]verbs.Segment{{Addr: addr, Data: data}}); err != nil {
		return verbs.Errorf(unix.EFAULT, "the request at %#x cannot be read", addr)
	}
	return nil
}

// reply queues a value for a buffer: cut to fit, or with zeros after it.
func (c *call) reply(to buffer, value []byte) {
	if to.len > 0 && len(value) > 0 {
		data := make([]byte, to.len)
		copy(data, value)
		c.replies = append(c.replies, verbs.Segment{Addr: to.addr, Data: data})
	}
}

// extendedEnd returns the end of an extended response of type T.
func extendedEnd[T any](c *call) exResp {
	return exResp{ResponseLength: uint32(min(c.out.len, profile.Sizeof[T]()))}
}

func flag(set bool) uint8 {
	if set {
		return 1
	}
	return 0
}
