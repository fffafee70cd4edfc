package mlx5

import (
	"slices"
	"syscall"

	"gsiw/internal/fault"
	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/profile/dma"
	"gsiw/internal/profile/mlx5/prm"
	"gsiw/verbs"
)

// The objects of <rdma/mlx5_user_ioctl_cmds.h>. Their methods and attributes count up from first.
const (
	objectDEVX     = 0x1000
	objectFirmware = 0x1001
	objectUMEM     = 0x1002
	objectChannel  = 0x1005
	objectUAR      = 0x1008

	first = 0x1000
)

const (
	attrHandle                                                        = first
	attrGeneralIn, attrGeneralOut                                     = first, first + 1
	attrCommandIn, attrCommandOut                                     = first + 1, first + 2
	attrVector, attrEQ                                                = first, first + 1
	attrAddr, attrLength, attrAccess, attrUMEM, attrPages, attrDMABuf = first + 1, first + 2, first + 3, first + 4, first + 5, first + 6
	attrChannelFlags                                                  = first + 1
	attrChannel, attrSubject, attrEvents, attrEventFD, attrCookie     = first, first + 1, first + 2, first + 3, first + 4
)

var (
	handleOnly = profile.AttrSpecs{attrHandle: profile.Handle}
	commandIn  = profile.Input(prm.Request.Size, profile.AnyLen)
	commandOut = profile.Output(prm.Answer.Size, profile.AnyLen)
	onObject   = profile.AttrSpecs{attrHandle: profile.Handle, attrCommandIn: commandIn, attrCommandOut: commandOut}
	flagsWord  = profile.Input(4, 8)
)

var methods = map[profile.MethodID]*profile.Method{
	{Object: objectUAR, Method: first}: {Run: method((*context).allocUAR), Attrs: profile.AttrSpecs{
		attrHandle: profile.Handle, attrUARType: profile.Constant,
		attrUAROffset: profile.Output(8, 8), attrUARLength: profile.Output(4, 4), attrUARNumber: profile.Output(4, 4),
	}},
	{Object: objectUAR, Method: first + 1}: {Run: method(destroy[*uar]), Attrs: handleOnly},

	{Object: objectDEVX, Method: first}: {Run: devx((*context).general), Attrs: profile.AttrSpecs{
		attrGeneralIn: commandIn, attrGeneralOut: commandOut,
	}},
	{Object: objectDEVX, Method: first + 2}: {Run: devx((*context).queryEQ), Attrs: profile.AttrSpecs{
		attrVector: profile.Input(4, 4), attrEQ: profile.Output(4, 4),
	}},
	{Object: objectDEVX, Method: first + 3}: {Verb: fault.VerbDEVX, Run: devx((*context).subscribe), Attrs: profile.AttrSpecs{
		attrChannel: profile.Handle, attrSubject: profile.Optional(profile.Handle), attrEvents: profile.Input(2, 2*maxEventTypes),
		attrEventFD: profile.Optional(profile.Input(4, 4)), attrCookie: profile.Optional(profile.Constant),
	}},

	{Object: objectFirmware, Method: first}:     {Run: devx((*context).create), Attrs: onObject},
	{Object: objectFirmware, Method: first + 1}: {Run: devx((*context).destroyObject), Attrs: handleOnly},
	{Object: objectFirmware, Method: first + 2}: {Run: devx((*context).modify), Attrs: onObject},
	{Object: objectFirmware, Method: first + 3}: {Run: devx((*context).query), Attrs: onObject},

	{Object: objectUMEM, Method: first}: {Verb: fault.VerbDEVX, Run: devx((*context).registerUMEM), Attrs: profile.AttrSpecs{
		attrHandle: profile.Handle, attrAddr: profile.Constant, attrLength: profile.Constant, attrAccess: profile.Optional(flagsWord),
		attrUMEM: profile.Output(4, 4), attrPages: profile.Optional(profile.Constant), attrDMABuf: profile.Optional(profile.Handle),
	}},
	{Object: objectUMEM, Method: first + 1}: {Run: devx(destroy[*umem]), Attrs: handleOnly},

	{Object: objectChannel, Method: first}: {Verb: fault.VerbCreateCompChannel, Run: devx((*context).newChannel), Attrs: profile.AttrSpecs{
		attrHandle: profile.Handle, attrChannelFlags: flagsWord,
	}},
}

func method(run func(*context, profile.Ioctl) error) func(profile.Context, profile.Ioctl) error {
	return func(x profile.Context, io profile.Ioctl) error { return run(x.(*context), io) }
}

// devx is a method that only a context with DEVX has. The provider tries some on any.
func devx(run func(*context, profile.Ioctl) error) func(profile.Context, profile.Ioctl) error {
	return method(func(x *context, io profile.Ioctl) error {
		if !x.devx {
			return profile.Routine{Err: verbs.Errorf(syscall.EPROTONOSUPPORT, "the context was opened without DEVX")}
		}
		return run(x, io)
	})
}

func destroy[T profile.Object](_ *context, io profile.Ioctl) error {
	if _, err := profile.Lookup[T](io, attrHandle); err != nil {
		return err
	}
	return io.Destroy(attrHandle)
}

func reply[T any](io profile.Ioctl, id profile.AttrID, v T) { io.Reply(id, profile.Bytes(&v)) }

// queryEQ gives each vector an event queue of the same number. There are no interrupts, so it means nothing.
func (*context) queryEQ(io profile.Ioctl) error {
	io.Reply(attrEQ, io.In(attrVector))
	return nil
}

// umem is a numbered range of memory, in which rings and records are named by offset.
type umem struct {
	ctx          *context
	num          uint32
	mem          dma.Space
	addr, length uint64
	users        int
}

// maxUMEMs leaves a few for each queue that the device can have.
const maxUMEMs = 1 << 17

func (x *context) registerUMEM(io profile.Ioctl) error {
	u := &umem{ctx: x, mem: io.Process(), addr: profile.Load[uint64](io.In(attrAddr)), length: profile.Load[uint64](io.In(attrLength))}
	switch {
	case io.Has(attrDMABuf):
		return unsupported("%s does not support memory from a dma-buf", x.env.Device().Name())
	case u.length == 0 || u.addr+u.length < u.addr:
		return invalid("a UMEM cannot have %d bytes at %#x", u.length, u.addr)
	case len(x.umems) == maxUMEMs:
		return verbs.Errorf(syscall.ENOMEM, "the context has its %d UMEMs", maxUMEMs)
	}
	writes := profile.Load[verbs.Access](io.In(attrAccess))&verbs.LocalWrite != 0
	if err := u.mem.CheckRange(u.addr, u.length, writes); err != nil {
		return err
	}
	for x.lastUMEM++; x.lastUMEM == 0 || x.umems[x.lastUMEM] != nil; {
		x.lastUMEM++
	}
	u.num, x.umems[x.lastUMEM] = x.lastUMEM, u
	io.Add(attrHandle, u)
	reply(io, attrUMEM, u.num)
	return nil
}

func (u *umem) Core() any { return u }

func (u *umem) Destroy() error {
	if u.users > 0 {
		return verbs.Errorf(syscall.EBUSY, "UMEM %d still holds %d rings or records", u.num, u.users)
	}
	return nil
}

func (u *umem) Close() { delete(u.ctx.umems, u.num) }

// object is a profile.Object that a firmware command has made.
type object struct {
	destroyVerb fault.Verb
	core        coreObject
	close       func()     // frees its rings, if not nil
	qp          *queuePair // if it is one
	umems       []*umem

	subscriptions []subscription
}

// coreObject is a CQ, SRQ, QP or window of the engine.
type coreObject interface{ Destroy() error }

func (o *object) Core() any      { return o.core }
func (o *object) Destroy() error { return o.core.Destroy() }

func (o *object) Close() {
	if o.close != nil {
		o.close()
	}
	for _, u := range o.umems {
		u.users--
	}
}

func (x *context) destroyObject(io profile.Ioctl) error {
	o, err := profile.Lookup[*object](io, attrHandle)
	if err != nil {
		return err
	}
	return x.asVerb(io, o.destroyVerb, o.qp, func() error { return io.Destroy(attrHandle) })
}

// asVerb runs a command as the verb that does the same, so that fault rules,
// traces and reports treat both alike.
func (x *context) asVerb(io profile.Ioctl, verb fault.Verb, q *queuePair, run func() error) error {
	call := nic.Call{Verb: verb, PID: io.Process().PID(), Command: io.Process().Name(), Device: x.env.Device()}
	if q != nil {
		call.QP = q.core
	}
	err := x.env.Admit(call)
	if err == nil {
		err = run()
	}
	fabric := x.env.Device().Fabric()
	if fabric.Finished(call, err); err == nil {
		return nil
	}
	fabric.Refused(call, err)
	return profile.Routine{Err: err} // it has just been told
}

// eventType is the firmware's number for an event.
type eventType uint16

const eventCompletion eventType = 0

var eventTypes = map[verbs.Event]eventType{
	verbs.EventPathMig: 0x01, verbs.EventCommEst: 0x02, verbs.EventSQDrained: 0x03, verbs.EventCQErr: 0x04,
	verbs.EventQPFatal: 0x05, verbs.EventPathMigErr: 0x07, verbs.EventQPReqErr: 0x10, verbs.EventQPAccessErr: 0x11,
	verbs.EventSRQErr: 0x12, verbs.EventLastWQEReached: 0x13, verbs.EventSRQLimitReached: 0x14,
}

type subscription struct {
	event eventType
	raise func()
}

const (
	maxEventTypes    = 16 // in one call
	maxSubscriptions = 256
	omitData         = 1 << 0
)

func (x *context) newChannel(io profile.Ioctl) error {
	if profile.Load[uint64](io.In(attrChannelFlags)) != omitData {
		return unsupported("an event channel gives only cookies, so it needs MLX5DV_DEVX_CREATE_EVENT_CHANNEL_FLAGS_OMIT_EV_DATA")
	}
	return io.NewChannel(attrHandle)
}

func (x *context) subscribe(io profile.Ioctl) error {
	if !io.Has(attrSubject) || io.Has(attrEventFD) {
		return unsupported("%s has only events about an object, and gives them only to a channel", x.env.Device().Name())
	}
	o, err := profile.Lookup[*object](io, attrSubject)
	if err != nil {
		return err
	}
	all := o.subscriptions
	for b := range slices.Chunk(io.In(attrEvents), profile.Sizeof[eventType]()) {
		s := subscription{event: profile.Load[eventType](b)}
		if s.raise, err = io.Subscribe(attrChannel, profile.Load[uint64](io.In(attrCookie))); err != nil {
			return err
		}
		all = append(all, s)
	}
	if len(all) > maxSubscriptions {
		return verbs.Errorf(syscall.ENOMEM, "an object has at most %d subscriptions", maxSubscriptions)
	}
	o.subscriptions = all
	return nil
}

func (o *object) raise(e eventType) {
	for _, s := range o.subscriptions {
		if s.event == e {
			s.raise()
		}
	}
}

// event takes the engine's events. None reaches the context's asynchronous descriptor.
func (o *object) event(e verbs.Event) {
	if t, known := eventTypes[e]; known {
		o.raise(t)
	}
}
