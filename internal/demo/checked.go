package demo

import (
	"errors"
	"path"
	"runtime"

	"gsiw/internal/check"
	"gsiw/internal/fault"
	"gsiw/internal/local"
	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/stack"
	"gsiw/internal/uapi"
	"gsiw/mr"
	"gsiw/verbs"
)

// checked is a machine whose program calls the checker's hooks, as uverbs does for a real one.
type checked struct {
	machine
	checker *check.Checker
	program *program
	sq      local.SendQueue
}

// program is the tour itself, as the checker sees it.
type program struct {
	local.Memory
	at stack.Stack
}

func (p *program) Process() uapi.Process                         { return p }
func (p *program) Stack() stack.Stack                            { return p.at }
func (p *program) Sampler() func() stack.Stack                   { return func() stack.Stack { return nil } }
func (p *program) Install(uapi.Backing) (int, error)             { return 0, errors.ErrUnsupported }
func (p *program) Identify(int) (uapi.FileID, error)             { return uapi.FileID{}, errors.ErrUnsupported }
func (p *program) IfLost(func())                                 {}
func (p *program) PID() int                                      { return 0 }
func (p *program) Name() string                                  { return "demo" }
func (p *program) CheckRange(_, _ uint64, _ bool) error          { return nil }
func (p *program) Pinned() uapi.Process                          { return p }
func (p *program) Pin(_, _ uint64, _ bool) (verbs.Memory, error) { return p, nil }

// doorbell stands for a post, which is no verb that a rule can name.
const doorbell fault.Verb = 0

// call begins a verb, on behalf of the function that is so many calls up.
func (c *checked) call(verb fault.Verb, up int) *check.Call {
	pc, file, line, _ := runtime.Caller(1 + up)
	c.program.at = stack.Stack{{Function: path.Base(runtime.FuncForPC(pc).Name()), File: file, Line: line}}
	return c.checker.Begin(c.program, verb)
}

// addChecked turns checking on, and adds a checked sender and a receiver that is connected to it.
func (s *stage) addChecked() (err error) {
	c := &checked{checker: check.New(s.fabric.Fabric, check.Options{Tell: func(check.Finding) {}}), sq: local.SendQueue{Depth: depth}}
	pd, err := c.open(s.fabric, "sender", 3)
	if err != nil {
		return err
	}
	ctx := c.ctx
	c.program = &program{Memory: local.Memory{Bytes: c.memory}}
	layout := mr.Layout{Memory: c.program, Length: memorySize, Access: rights}
	region, err := c.call(fault.VerbRegMR, 0).Register(ctx, layout, rights, pd.Register)
	if err != nil {
		return err
	}
	c.key, c.cq, c.qp = region.Key(), &local.CQ{Ring: local.NewRing(depth)}, &local.QP{}
	call := c.call(fault.VerbCreateCQ, 0)
	if c.cq.CQ, err = ctx.CreateCQ(nic.CQConfig{Entries: depth, Ring: func(core *nic.CQ) (nic.CQRing, uint32, error) {
		ring, entries := call.CQ(ctx, core, c.cq.Ring, &profile.CQSpec{Entries: depth}, depth, uapi.FileID{})
		return ring, entries, nil
	}}); err != nil {
		return err
	}
	call = c.call(fault.VerbCreateQP, 0)
	if c.qp.QP, err = pd.CreateQP(nic.QPConfig{
		Type: verbs.RC, SignalAll: true, SendCQ: c.cq.CQ, RecvCQ: c.cq.CQ, Cap: verbs.QPCap{MaxSendWR: depth, MaxSendSGE: 1},
		Queues: func(core *nic.QP, granted *verbs.QPCap) (nic.SendRing, nic.RecvRing, error) {
			sq, rq := call.QP(&profile.QPSpec{QP: core}, &c.sq, &local.RecvQueue{}, *granted)
			return sq, rq, nil
		},
	}); err != nil {
		return err
	}
	if s.receiver, err = newMachine(s.fabric, "receiver", 4); err != nil {
		return err
	}
	s.sender = c
	return s.join(&c.machine, s.receiver)
}

func (c *checked) postSend(wr verbs.SendWR) error {
	c.call(doorbell, 1).Post(c.qp.QP)
	err := c.sq.Post(wr)
	c.qp.SQDoorbell().Ring(0)
	return err
}
