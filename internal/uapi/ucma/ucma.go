// Package ucma is /dev/infiniband/rdma_cm: the commands that librdmacm
// writes, and the event channels that it reads through them.
package ucma

import (
	"container/list"
	"encoding/binary"

	"golang.org/x/sys/unix"

	"gsiw/internal/check"
	"gsiw/internal/cm"
	"gsiw/internal/engine"
	"gsiw/internal/fault"
	"gsiw/internal/host"
	"gsiw/internal/nic"
	"gsiw/internal/uapi"
	"gsiw/verbs"
)

// Server is the rdma_cm device. It and its channels change only inside the engine.
type Server struct {
	fabric   *host.Host
	manager  *cm.Manager
	checker  *check.Checker // or nil
	channels map[uapi.FileID]*channel
	ids      table[*userID]
	groups   table[*membership]
	queued   int // events, in all channels
}

// New returns the device in front of m, which must manage f.
func New(f *host.Host, m *cm.Manager) *Server {
	return &Server{fabric: f, manager: m, checker: check.Of(f.Fabric), channels: map[uapi.FileID]*channel{}}
}

// Open returns a new event channel, which only opener can use.
func (s *Server) Open(opener uapi.Process) (uapi.File, error) {
	pipe, err := uapi.NewPipe()
	if err != nil {
		return nil, err
	}
	ch := &channel{Server: s, opener: opener, pipe: pipe}
	s.fabric.Do(func() { s.channels[pipe.ID()] = ch })
	return ch, nil
}

// channel is one open file of the device.
type channel struct {
	*Server
	opener uapi.Process
	pipe   *uapi.Pipe // readable while events is not empty
	owned  list.List  // of *userID
	events list.List  // of *event
}

func (ch *channel) Backing() uapi.Backing { return ch.pipe }

func (ch *channel) Ioctl(uapi.Caller, uint64) error {
	return verbs.Errorf(unix.ENOTTY, "rdma_cm takes its commands by write")
}

func (ch *channel) Release() {
	ch.fabric.Do(func() {
		if n := ch.owned.Len(); n > 0 {
			owner := ch.owned.Front().Value.(*userID).Owner()
			ch.fabric.Emit(cm.Leaked{Origin: nic.Call{Node: ch.fabric.Name, PID: owner.PID}.Origin(), Command: owner.Name, IDs: n})
		}
		for ch.owned.Len() > 0 {
			ch.owned.Front().Value.(*userID).destroy()
		}
		delete(ch.channels, ch.pipe.ID())
	})
	ch.pipe.Close()
}

func (ch *channel) Write(caller uapi.Caller, data []byte) (int, error) {
	h, size := decode[header](data), binary.Size(header{})
	switch {
	case len(data) < size+int(h.In):
		return 0, verbs.Errorf(unix.EINVAL, "a write of %d bytes does not hold its command", len(data))
	case h.Cmd >= uint32(len(commands)):
		return 0, verbs.Errorf(unix.EINVAL, "rdma_cm has no command %d", h.Cmd)
	case commands[h.Cmd].run == nil:
		return 0, verbs.Errorf(unix.ENOSYS, "rdma_cm command %d is not implemented, as in Linux", h.Cmd)
	}
	cmd := commands[h.Cmd]
	c := &call{channel: ch, caller: caller, verb: cmd.verb, in: data[size : size+int(h.In)], room: int(h.Out)}
	c.subject = nic.Call{Verb: cmd.verb, Node: ch.fabric.Name, PID: caller.Process().PID(), Command: caller.Process().Name()}
	if c.room < cmd.room {
		return 0, verbs.Errorf(unix.ENOSPC, "the answer to %s needs %d bytes, not %d", c.verb, cmd.room, c.room)
	}
	c.check = ch.checker.Begin(caller, cmd.verb)
	if cmd.verb == fault.VerbCreateID {
		c.command = caller.Process().Name() // which reads /proc
	}
	if err := engine.Get(ch.fabric.Engine, func() error { return c.run(cmd) }); err != nil {
		return 0, err
	}
	return len(data), nil
}

func (c *call) run(cmd command) error {
	err := errInherited
	if c.caller.Process() == c.opener {
		err = cmd.run(c)
	}
	if err != uapi.ErrWouldBlock {
		if c.fabric.Finished(c.subject, err); err != nil {
			c.fabric.Refused(c.subject, err)
		}
	}
	return err
}

// Linux takes commands only with the very credentials that opened the file
// (ib_safe_file_access), and fork and exec both make new ones.
var errInherited error = verbs.Errorf(unix.EACCES, "an rdma_cm channel does not survive fork or exec: create it in the process that uses it")

// command is a row of the table of commands.
type command struct {
	verb fault.Verb
	room int // the least room for its answer
	run  func(*call) error
}

// commands is indexed by RDMA_USER_CM_CMD_*.
var commands = [...]command{
	0:  {fault.VerbCreateID, 4, with(0, (*call).createID)},
	1:  {fault.VerbDestroyID, 4, with(0, (*call).destroyID)},
	2:  {fault.VerbBindAddr, 0, with(0, (*call).bindIP)},
	3:  {fault.VerbResolveAddr, 0, with(0, (*call).resolveIP)},
	4:  {fault.VerbResolveRoute, 0, with(0, (*call).resolveRoute)},
	5:  {fault.VerbQueryRoute, minRouteSize, with(0, (*call).queryRoute)},
	6:  {fault.VerbConnect, 0, with(eceSize, (*call).connect)},
	7:  {fault.VerbListen, 0, with(0, (*call).listen)},
	8:  {fault.VerbAccept, 0, with(eceSize, (*call).accept)},
	9:  {fault.VerbReject, 0, with(0, (*call).reject)},
	10: {fault.VerbDisconnect, 0, with(0, (*call).disconnect)},
	11: {fault.VerbInitQPAttr, binary.Size(qpAttr{}), with(0, (*call).initQPAttr)},
	12: {fault.VerbGetCMEvent, minEventSize, with(0, (*call).getEvent)},
	14: {fault.VerbSetOption, 0, with(0, (*call).setOption)},
	15: {fault.VerbNotify, 0, with(0, (*call).notify)},
	16: {fault.VerbJoinMulticast, 4, with(0, (*call).joinIP)},
	17: {fault.VerbLeaveMulticast, 4, with(0, (*call).leave)},
	18: {fault.VerbMigrateID, 4, with(0, (*call).migrate)},
	19: {fault.VerbQueryRoute, emptyPathRespSize, with(0, (*call).query)},
	20: {fault.VerbBindAddr, 0, with(0, (*call).bind)},
	21: {fault.VerbResolveAddr, 0, with(0, (*call).resolveAddr)},
	22: {fault.VerbJoinMulticast, 4, with(0, (*call).join)},
	23: {fault.VerbResolveAddr, 0, with(0, (*call).resolveService)},
	24: {fault.VerbNotify, 0, with(0, (*call).writeEvent)},
}

// with decodes a command's argument, of which the last optional bytes may be missing.
func with[T any](optional int, run func(*call, T) error) func(*call) error {
	need := binary.Size(new(T)) - optional
	return func(c *call) error {
		if len(c.in) < need {
			return verbs.Errorf(unix.EINVAL, "the command of %s has %d bytes, not %d", c.verb, need, len(c.in))
		}
		return run(c, decode[T](c.in))
	}
}

// call is a command in progress.
type call struct {
	*channel
	caller uapi.Caller
	verb   fault.Verb
	in     []byte
	room   int

	command string   // the name of the program
	subject nic.Call // as much as is known of it
	check   *check.Call
}

// admit asks the fault rules about a command on u. They are not shown the id
// with which librdmacm probes for AF_IB, as the program would see nothing fail.
func (c *call) admit(u *userID) error {
	if c.subject = u.Call(c.verb); u.probe {
		return nil
	}
	return c.fabric.Admit(c.subject)
}

// answer writes as much of b as the caller has room for.
func (c *call) answer(addr uint64, b []byte) error {
	if _, err := c.caller.Process().Write([]verbs.Segment{{Addr: addr, Data: b[:min(len(b), c.room)]}}); err != nil {
		return verbs.Errorf(unix.EFAULT, "the answer to %s cannot be written at %#x: %v", c.verb, addr, err)
	}
	return nil
}

// ifLost undoes the command if the caller never learns its result.
func (c *call) ifLost(undo func()) {
	c.caller.IfLost(func() { c.fabric.Do(undo) })
}

// find returns one of the channel's ids.
func (ch *channel) find(h handle) (*userID, error) {
	u := ch.ids.get(h)
	if u == nil {
		return nil, verbs.Errorf(unix.ENOENT, "there is no rdma_cm id %d", h)
	} else if u.channel != ch {
		return nil, verbs.Errorf(unix.EINVAL, "rdma_cm id %d belongs to another channel", h)
	}
	return u, nil
}

// on runs a command on one of the channel's ids, unless a fault rule fails it.
func (c *call) on(h handle, run func(*userID) error) error {
	u, err := c.find(h)
	if err != nil {
		return err
	}
	if err := c.admit(u); err != nil {
		return err
	}
	return run(u)
}

// table reuses handles, to keep them small for librdmacm:
// it indexes its ids by them, and copes with no more than 65,536.
type table[T any] struct {
	slots []T
	free  []handle
}

func (t *table[T]) add(v T) handle {
	if n := len(t.free); n > 0 {
		h := t.free[n-1]
		t.free, t.slots[h] = t.free[:n-1], v
		return h
	}
	t.slots = append(t.slots, v)
	return handle(len(t.slots) - 1)
}

func (t *table[T]) get(h handle) (v T) {
	if int(h) < len(t.slots) {
		v = t.slots[h]
	}
	return v
}

func (t *table[T]) remove(h handle) {
	var none T
	t.slots[h] = none
	t.free = append(t.free, h)
}

func (t *table[T]) len() int { return len(t.slots) - len(t.free) }
