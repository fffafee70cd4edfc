// Package nic is one device: its objects, limits, ports and events. It gives each
// QP its turns, and hands what that sends to the port's link.
//
// It does not know what the link does with a packet, or who is watching: faults
// come in as Faults, and all that happens goes out as an Event.
//
// Everything here runs inside the engine, and so does every callback. A callback
// must not change or destroy objects: it uses Defer.
package nic

import (
	"gsiw/internal/engine"
	"gsiw/internal/fault"
	"gsiw/internal/network"
	"gsiw/qp"
	"gsiw/verbs"
)

// Fabric is what a group of devices have in common. Its fields are set before the first device is made.
type Fabric struct {
	*engine.Engine
	Switch    *network.Switch
	Link      network.Link // of every port; it ends in Switch
	Faults    Faults
	Observers []Observer
	// Steps adds the events of each request and packet, which are too many to make for nobody.
	Steps bool
	Seed  uint64 // of what a device leaves to chance
	// Scatter, if not nil, makes keys, QP numbers and the order of SRD unpredictable. It returns a number below n.
	Scatter func(n uint32) uint32

	batch     *qp.Batch
	nextIndex uint32
	qpOrder   int
	lastTag   qp.Tag
	calls     [fault.NumVerbs]uint64
}

// Faults can make commands and requests fail.
type Faults interface {
	// Call returns the error that a command is to fail with, before it has any effect.
	Call(Call) error
	// Send and Recv are as the Inspect methods of qp.Host.
	Send(*QP, *verbs.SendWR) qp.Verdict
	Recv(*QP) qp.Verdict
}

// Call is a uverbs or rdma_cm command, and who makes it.
type Call struct {
	Verb    fault.Verb
	PID     int
	Command string
	Node    string  // needed only without a device
	Device  *Device // nil for an rdma_cm id that has none yet
	QP      *QP     // nil unless the command is about one
}

// Origin returns whom the call concerns.
func (c Call) Origin() Origin { return Origin{c.Device, c.PID, c.QP, c.Node} }

// Admit is asked before each command. It counts the call, and returns the error
// that a fault wants it to fail with.
func (f *Fabric) Admit(c Call) error {
	f.MarkActive()
	f.calls[c.Verb]++
	err := f.Faults.Call(c)
	if f.Steps {
		f.Emit(Calling{c.Origin()})
	}
	return err
}

// Finished follows each command, whatever its outcome.
func (f *Fabric) Finished(c Call, err error) {
	if f.Steps {
		f.Emit(Called{c.Origin(), c.Verb, err})
	}
}

// Refused reports why a command failed, at once or with an event.
func (f *Fabric) Refused(c Call, err error) { f.Emit(Refused{c.Origin(), c.Verb, err}) }

// VerbCounts returns how often each command has been called.
func (f *Fabric) VerbCounts() [fault.NumVerbs]uint64 { return f.calls }

// Admit is Fabric.Admit for a command on the context. After a reset it gives
// EIO, except for what a program needs to drain its queues and clean up.
func (c *Context) Admit(call Call) error {
	if err := c.dev.fabric.Admit(call); err != nil {
		return err
	}
	switch call.Verb {
	case fault.VerbReqNotifyCQ, fault.VerbQueryQP, fault.VerbModifyQP, fault.VerbDetachMcast,
		fault.VerbDestroyQP, fault.VerbDestroySRQ, fault.VerbDestroyCQ, fault.VerbDestroyAH,
		fault.VerbDeallocMW, fault.VerbDeregMR, fault.VerbDeallocPD, fault.VerbCloseXRCD:
		return nil
	}
	return c.usable()
}
