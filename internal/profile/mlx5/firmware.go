package mlx5

import (
	"errors"
	"fmt"
	"syscall"

	"gsiw/internal/fault"
	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/profile/mlx5/prm"
	"gsiw/verbs"
)

// call is one firmware command in progress.
type call struct {
	*context
	*prm.Command
	checker profile.Checker
	in, out []byte     // at least as long as their parts
	qp      *queuePair // that a modify or query is about
	made    *object    // for a create to fill in
}

// handler serves one command.
type handler struct {
	*prm.Command
	verb fault.Verb
	run  func(*call) error
}

// The commands that each of the four methods takes.
var (
	generalCommands = []handler{
		{prm.QueryCaps, fault.VerbDEVX, (*call).queryCaps},
		{prm.QueryVPort, fault.VerbDEVX, (*call).queryVPort},
		{prm.QueryLAG, fault.VerbDEVX, (*call).zeros},
		{prm.Nop, fault.VerbDEVX, (*call).zeros},
	}
	createCommands = []handler{
		{prm.CreateCQ, fault.VerbCreateCQ, (*call).createCQ},
		{prm.CreateRMP, fault.VerbCreateSRQ, (*call).createRMP},
		{prm.CreateQP, fault.VerbCreateQP, (*call).createQP},
		{prm.CreateDCT, fault.VerbCreateQP, (*call).createDCT},
		{prm.CreateKey, fault.VerbAllocMW, (*call).createKey},
	}
	modifyCommands = []handler{
		{prm.ResetToInit, fault.VerbModifyQP, (*call).toInit},
		{prm.InitToRTR, fault.VerbModifyQP, (*call).toRTR},
		{prm.RTRToRTS, fault.VerbModifyQP, (*call).toRTS},
		{prm.RTSToRTS, fault.VerbModifyQP, (*call).stayInRTS},
		{prm.ToError, fault.VerbModifyQP, (*call).toError},
		{prm.ToReset, fault.VerbModifyQP, (*call).toReset},
	}
	queryCommands = []handler{{prm.QueryQP, fault.VerbQueryQP, (*call).queryQP}}
)

func (x *context) general(io profile.Ioctl) error {
	return (&call{context: x}).serve(io, generalCommands, attrGeneralIn, attrGeneralOut)
}

func (x *context) create(io profile.Ioctl) error {
	c := &call{context: x, made: &object{}}
	if err := c.serve(io, createCommands, attrCommandIn, attrCommandOut); err != nil {
		c.made.Close()
		return err
	}
	io.Add(attrHandle, c.made)
	return nil
}

func (x *context) modify(io profile.Ioctl) error { return x.serveOnQP(io, modifyCommands) }
func (x *context) query(io profile.Ioctl) error  { return x.serveOnQP(io, queryCommands) }

// serveOnQP takes the handle of a QP that either DEVX or verbs has made.
func (x *context) serveOnQP(io profile.Ioctl, commands []handler) error {
	c := &call{context: x}
	found, err := io.Object(attrHandle)
	if err != nil {
		return err
	}
	switch o := found.(type) {
	case *object:
		c.qp = o.qp
	case *queuePair:
		c.qp = o
	}
	if c.qp == nil {
		commands = nil
	} else if n := prm.RequestObject.Get(io.In(attrCommandIn)); verbs.QPN(n) != c.qp.core.Num() {
		return invalid("the command names QP %d, and its handle QP %d", n, c.qp.core.Num())
	}
	return c.serve(io, commands, attrCommandIn, attrCommandOut)
}

func find(commands []handler, opcode uint32) handler {
	for _, h := range commands {
		if h.Opcode == opcode {
			return h
		}
	}
	return handler{&prm.Command{Name: fmt.Sprintf("command %#x", opcode)}, fault.VerbDEVX, func(*call) error {
		return refuse(prm.BadOpcode, "the firmware has no such command, or not for this object")
	}}
}

// serve runs a command. One that the firmware refuses is EREMOTEIO, and still has its answer.
func (c *call) serve(io profile.Ioctl, commands []handler, in, out profile.AttrID) error {
	c.in, c.out = io.In(in), make([]byte, io.Room(out))
	h := find(commands, prm.RequestOpcode.Get(c.in))
	c.Command, c.checker = h.Command, io.Checker()
	return c.asVerb(io, h.verb, c.qp, func() error {
		err := c.checkSizes()
		if err == nil {
			err = h.run(c)
		}
		if err != nil {
			prm.AnswerStatus.Set(c.out, uint32(statusOf(err)))
			err = verbs.Errorf(syscall.EREMOTEIO, "%s: %v", c.Name, err)
		}
		io.Reply(out, c.out)
		io.KeepReplies()
		if fabric := c.env.Device().Fabric(); fabric.Steps {
			origin := nic.Origin{Device: c.env.Device(), PID: io.Process().PID()}
			fabric.Emit(nic.Commanded{Origin: origin, Name: c.Name, Entry: c.Dump(c.in, c.out)})
		}
		return err
	})
}

func (c *call) checkSizes() error {
	switch in, out := c.Sizes(); {
	case len(c.in) < in:
		return refuse(prm.BadInputLength, "it has %d bytes, and needs %d", len(c.in), in)
	case len(c.out) < out:
		return refuse(prm.BadOutputLength, "its answer has room for %d bytes, and needs %d", len(c.out), out)
	}
	return nil
}

// refusal is an error for which the firmware has a status of its own.
type refusal struct {
	error
	status prm.Status
}

func refuse(status prm.Status, format string, args ...any) error {
	return refusal{fmt.Errorf(format, args...), status}
}

func statusOf(err error) prm.Status {
	var r refusal
	switch {
	case errors.As(err, &r):
		return r.status
	case errors.Is(err, syscall.ENOMEM):
		return prm.LimitExceeded
	}
	return prm.BadParameter
}

func (*call) zeros() error { return nil }
