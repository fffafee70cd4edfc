package profile

import (
	"syscall"

	"gsiw/internal/arena"
	"gsiw/internal/nic"
	"gsiw/internal/nic/model"
	"gsiw/internal/profile/dma"
	"gsiw/verbs"
)

// Env is what a Context lives in.
type Env struct {
	*nic.Context
	// Arena is what the provider maps through the device's descriptor.
	Arena *arena.Arena
	// Warn tells the user of something that no errno or completion can carry.
	Warn func(reason string)
	// Release is that of the program's rdma-core.
	Release Release

	met map[*Bug]bool
}

// Model returns what the device can do, which may be less than its card can.
func (e *Env) Model() *model.Model { return e.Device().Model() }

// Limits returns those of the device.
func (e *Env) Limits() *model.Limits { return &e.Model().Limits }

// ActiveMTU returns that of the port that a QP is on.
func (e *Env) ActiveMTU(q *nic.QP) verbs.MTU {
	return e.Device().Ports()[max(q.Query().Port, 1)-1].Link().MTU
}

// Process is the program that made a call.
type Process interface {
	dma.Space
	PID() int
	Name() string
}

// Call is the driver-private part of one command. It is valid until the method
// that was given it returns, but Process may be kept.
type Call struct {
	// Process is the caller, whose memory the addresses in a request refer to. It is
	// reached as pinned memory is, so only CheckRange heeds mprotect.
	Process Process
	// In is the request. Providers of different versions send different
	// lengths, which Load takes care of.
	In []byte
	// Out is the response: zeros, as many as the provider has room for. Store
	// cuts a structure to fit. It is delivered only if the command succeeds.
	Out []byte
}

// Context is one program's use of a card. Embed [Base] for the methods that
// have nothing to do.
//
// Each method that makes an object is called once the engine has accepted the
// request and numbered the object. An error undoes that, and reaches the program.
type Context interface {
	AllocPD(*Call, *nic.PD) error
	CreateAH(*Call, *nic.AH) error

	// ClaimMR sees each reg_mr first. If the provider is only declaring the
	// memory of a queue, it returns a function to call at dereg_mr, and the
	// program gets no usable key. Otherwise it returns nil, and RegMR follows.
	ClaimMR(c *Call, addr, length uint64) (release func(), err error)
	RegMR(*Call, *nic.MR) error

	CreateCQ(*Call, *CQSpec) (CQ, error)
	CreateQP(*Call, *QPSpec) (QP, error)
	CreateSRQ(*Call, *SRQSpec) (SRQ, error)

	// DriverQP says what a create_qp of type IBV_QPT_DRIVER is for, with the key of a DCT.
	DriverQP(*Call) (t verbs.QPType, dcKey uint64, err error)

	// A provider that allocates a ring may send that ring's size in place of the
	// program's request. These turn it into a size to hold against the device's
	// limits. The specs below still get what was sent.
	AskedEntries(sent uint32) uint32
	AskedCap(sent verbs.QPCap) verbs.QPCap
	AskedSRQ(sent nic.SRQAttr) nic.SRQAttr

	// Halted is called when a reset has stopped the device. It reports true if
	// the provider makes up its own flushes, so that no more CQEs may be written.
	Halted() bool

	// Close is called after that of every object.
	Close()
}

// CQSpec is a completion queue that needs its ring.
type CQSpec struct {
	CQ *nic.CQ
	// Entries is what the provider sent. Change it to what it is to be told.
	Entries uint32
	// HasChannel says whether the queue's events go anywhere.
	HasChannel bool
	// IgnoreOverrun asks for a ring that is never full. See Claims.IgnoresOverruns.
	IgnoreOverrun bool
	// UnreadEvents counts those that the program has yet to read. It may make a
	// system call, and may be kept.
	UnreadEvents func() int
	// Unpolled is for a software device to set, whose rings free a request's slot before
	// its completion is polled. It counts the entries that the program has not given back.
	Unpolled func() int
	// Guessing is for a ring to set that cannot see every arm. It reports whether the
	// next entry would raise an event for no more than a guess.
	Guessing func() bool
}

// QPSpec is a queue pair that needs its rings. QP.Config has its type, which is
// never XRCRecv. An XRCSend needs no receive queue.
type QPSpec struct {
	// QP has no state to ask for until CreateQP has returned.
	QP *nic.QP
	// Cap is what the provider sent. Change it to what it is to be told.
	Cap verbs.QPCap
	// These are values that the same Context returned. SRQ may be nil.
	SendCQ, RecvCQ CQ
	SRQ            SRQ
	Keep           Keeper
}

// SRQSpec is a shared receive queue that needs its ring.
type SRQSpec struct {
	SRQ *nic.SRQ
	// CQ is set for a queue of XRC. Its completions there carry SRQ.Num, and the
	// number of a QP that may be another context's.
	CQ CQ
	// SRQAttr is what the provider sent. Change it to what it is to be told.
	nic.SRQAttr
	Keep Keeper
}

// Keeper is for a software device to set in a spec, whose receive ring frees a slot when it
// is fetched. Once it has been called, Fetch leaves that to the function that it returns.
type Keeper = func() (free func())

// Close, on any of the three kinds of queue, is called when the engine has let
// go of it, and before the program is answered. The program may also be gone.
// Nothing may be written to the queue afterwards.
type (
	// CQ is a completion queue.
	CQ interface {
		nic.CQRing
		Resizer
		Close()
	}

	// SRQ is a shared receive queue.
	SRQ interface {
		nic.RecvRing
		Resizer
		Close()
	}

	// QP is a queue pair. Embed [BaseQP] for the methods that have nothing to do.
	QP interface {
		// Queues returns the rings. With an SRQ the second is not used.
		Queues() (nic.SendRing, nic.RecvRing)
		// Modify serves modify_qp. It adds the driver's own rules, and calls apply
		// to make the change, having first edited that if need be.
		Modify(c *Call, attr *verbs.QPAttr, mask *verbs.QPAttrMask, apply func() error) error
		// DoorbellValue returns what to record for a doorbell that is a command.
		DoorbellValue() uint64
		Close()
	}
)

// Resizer is part of a CQ and of an SRQ. Embed [FixedSize] if the provider has no such verb.
type Resizer interface {
	// Resize keeps the entries or fails, and returns the size to tell the provider.
	Resize(c *Call, sent uint32) (uint32, error)
}

// FixedSize is a Resizer that refuses.
type FixedSize struct{}

func (FixedSize) Resize(*Call, uint32) (uint32, error) {
	return 0, verbs.Errorf(syscall.EOPNOTSUPP, "the provider cannot resize this queue")
}

// BaseQP is the part of a QP that a simple provider does not need.
type BaseQP struct{}

func (BaseQP) DoorbellValue() uint64 { return 0 }

func (BaseQP) Modify(_ *Call, _ *verbs.QPAttr, _ *verbs.QPAttrMask, apply func() error) error {
	return apply()
}

// Base is the part of a Context that a simple provider does not need.
type Base struct{}

func (Base) AllocPD(*Call, *nic.PD) error                  { return nil }
func (Base) CreateAH(*Call, *nic.AH) error                 { return nil }
func (Base) ClaimMR(*Call, uint64, uint64) (func(), error) { return nil, nil }
func (Base) RegMR(*Call, *nic.MR) error                    { return nil }
func (Base) AskedEntries(sent uint32) uint32               { return sent }
func (Base) AskedCap(sent verbs.QPCap) verbs.QPCap         { return sent }
func (Base) AskedSRQ(sent nic.SRQAttr) nic.SRQAttr         { return sent }
func (Base) Halted() bool                                  { return false }
func (Base) Close()                                        {}

// Routine is a refusal that a provider expects and works around, so users are not told of it.
type Routine struct{ Err error }

func (r Routine) Error() string { return r.Err.Error() }
func (r Routine) Unwrap() error { return r.Err }

func (Base) DriverQP(*Call) (verbs.QPType, uint64, error) {
	return 0, 0, verbs.Errorf(syscall.EOPNOTSUPP, "the driver has no QP types of its own")
}

// NeedRoom refuses a command that has no room for a response of type T.
func NeedRoom[T any](c *Call) error {
	if len(c.Out) < Sizeof[T]() {
		return verbs.Errorf(syscall.EINVAL, "the provider left %d bytes for a driver response of %d", len(c.Out), Sizeof[T]())
	}
	return nil
}
