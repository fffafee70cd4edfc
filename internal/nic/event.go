package nic

import (
	"gsiw/internal/fault"
	"gsiw/internal/network"
	"gsiw/internal/trace"
	"gsiw/qp"
	"gsiw/reset"
	"gsiw/verbs"
	"gsiw/wire/iwarp"
	"gsiw/wire/rocev2"
)

// Observer hears of events. It must not change the device, or keep the requests,
// packets and completions that they point to.
type Observer interface{ Observe(Event) }

// Event is something that has happened: one of the types below, or one that a
// layer above has made by embedding an Origin.
type Event interface{ Concerns() Origin }

// Origin is whom an event concerns, as far as that is known.
type Origin struct {
	Device *Device
	PID    int
	QP     *QP
	node   string // for want of a device
}

// Node returns the name of the machine, which is empty without a cluster.
func (o Origin) Node() string {
	if o.Device != nil {
		return o.Device.Node()
	}
	return o.node
}

// Concerns implements Event.
func (o Origin) Concerns() Origin { return o }

// Emit tells the observers of an event.
func (f *Fabric) Emit(e Event) {
	for _, o := range f.Observers {
		o.Observe(e)
	}
}

// NewTag returns a number by which observers know one request.
func (f *Fabric) NewTag() qp.Tag {
	f.lastTag++
	return f.lastTag
}

// These events are always made.
type (
	// Changed is a change to a device.
	Changed struct {
		Origin
		Change Change
	}
	// Closing comes while a context still has its objects.
	Closing struct {
		Origin
		Context *Context
	}
	// Moved is a QP's change of state, with the failure behind it if any.
	Moved struct {
		Origin
		From, To verbs.QPState
		Failure  *verbs.Failure
	}
	// Destroyed is the end of a QP.
	Destroyed struct{ Origin }
	// Refused is a command that has failed.
	Refused struct {
		Origin
		Verb fault.Verb
		Err  error
	}
	// Completed is a finished request, signalled or not. Without Steps it is made only for a failure.
	Completed struct {
		Origin
		Completion *verbs.Completion
	}
	// Waiting says why a request that has not failed is taking long.
	Waiting struct {
		Origin
		Reason string
	}
	// Note is a problem that no errno or status carries, such as a provider's.
	Note struct {
		Origin
		What, Reason string
	}
)

// These events are made only with Steps.
type (
	// Calling comes before the effects of a command.
	Calling struct{ Origin }
	// Called comes after them.
	Called struct {
		Origin
		Verb fault.Verb
		Err  error
	}
	// Commanded is a command of the card's firmware, with its answer. It comes between those two.
	Commanded struct {
		Origin
		Name  string
		Entry trace.Entry
	}
	// Created is a new object: the one field that is set, or else the QP of its Origin.
	Created struct {
		Origin
		Context *Context
		MR      *MR
		CQ      *CQ
		SRQ     *SRQ
	}
	// Raised is an asynchronous event, about whichever of the fields is set.
	Raised struct {
		Origin
		Event verbs.Event
		Port  uint8
		CQ    *CQ
		SRQ   *SRQ
	}
	// Notified is an event on a completion channel.
	Notified struct {
		Origin
		CQ *CQ
	}
	// Rang is a doorbell.
	Rang struct {
		Origin
		Doorbell *reset.Doorbell
		Value    uint64
		Outcome  reset.Outcome
	}
	// Fetched is a send or receive request as it leaves its queue, even one that
	// makes no sense or is only flushed. Those of a queue complete in the same order.
	Fetched struct {
		Origin
		Tag  qp.Tag
		Send *verbs.SendWR
		Recv *verbs.RecvWR
		WQE  trace.Entry
	}
	// Numbered gives the PSNs of a RoCE request.
	Numbered struct {
		Origin
		Tag     qp.Tag
		First   verbs.PSN
		Packets int
	}
	// Framed is the FPDUs of a turn, before they go on the link. An observer may tag them.
	Framed struct {
		Origin
		Stream *network.Stream
		Frames []qp.Frame
	}
	// PacketArrived comes before the QP acts on the packet.
	PacketArrived struct {
		Origin
		Packet *rocev2.Packet
	}
	// SegmentArrived is PacketArrived for iWARP. Tag is known if the peer is in memory.
	SegmentArrived struct {
		Origin
		Stream  *network.Stream
		Segment iwarp.Segment
		Tag     qp.Tag
	}
	// Expired is the ACK or RNR timer, with the oldest PSN that has no answer.
	Expired struct {
		Origin
		RNR    bool
		Oldest verbs.PSN
	}
	// Pushed is a CQE, of the request that is Completed next.
	Pushed struct {
		Origin
		CQ  *CQ
		CQE trace.Entry
	}
)
