package cm

import (
	"fmt"
	"syscall"

	"gsiw/internal/nic"
	"gsiw/verbs"
)

// EventType is what happened to an id, as in enum rdma_cm_event_type.
type EventType uint8

// The events that can occur.
const (
	AddrResolved    EventType = 0
	AddrError       EventType = 1
	RouteResolved   EventType = 2
	ConnectRequest  EventType = 4
	ConnectResponse EventType = 5
	ConnectError    EventType = 6
	Unreachable     EventType = 7
	Rejected        EventType = 8
	Established     EventType = 9
	Disconnected    EventType = 10
	DeviceRemoval   EventType = 11
	MulticastJoin   EventType = 12
	TimeWaitExit    EventType = 15

	// Only programs raise these two.
	User     EventType = 18
	Internal EventType = 19
)

var eventNames = map[EventType]string{
	AddrResolved: "ADDR_RESOLVED", AddrError: "ADDR_ERROR", RouteResolved: "ROUTE_RESOLVED",
	ConnectRequest: "CONNECT_REQUEST", ConnectResponse: "CONNECT_RESPONSE", ConnectError: "CONNECT_ERROR",
	Unreachable: "UNREACHABLE", Rejected: "REJECTED", Established: "ESTABLISHED", Disconnected: "DISCONNECTED",
	DeviceRemoval: "DEVICE_REMOVAL", MulticastJoin: "MULTICAST_JOIN", TimeWaitExit: "TIMEWAIT_EXIT",
	User: "USER", Internal: "INTERNAL",
}

// String returns the name that follows RDMA_CM_EVENT_.
func (t EventType) String() string { return eventNames[t] }

// Params are what one side of a connection offers the other. In an event the
// two depths are exchanged: the peer's InitiatorDepth is our ResponderResources.
type Params struct {
	QPN     verbs.QPN
	Private []byte

	ResponderResources uint8 // reads and atomics that may arrive at once
	InitiatorDepth     uint8 // reads and atomics that may be sent at once

	// Only RoCE carries the rest.
	RetryCount      uint8 // for both sides; the connecting side chooses
	RNRRetry        uint8 // for the sends of the side that is told
	FlowControl     bool
	SRQ             bool
	Vendor, Options uint32 // enhanced connection establishment
}

// Event is a change in an id.
type Event struct {
	Type EventType
	// Status is 0, a negated errno, or on RoCE the peer's reason for refusing.
	Status int32
	Reason string // for a failure, one plain sentence
	Params

	// Where datagrams go, for a UD id.
	Addr verbs.AHAttr
	QKey verbs.QKey
}

// Err returns a failure as an error. Any refusal by the peer is ECONNREFUSED.
func (e *Event) Err() error {
	errno := syscall.Errno(-e.Status)
	if e.Type == Rejected || e.Status > 0 {
		errno = syscall.ECONNREFUSED
	} else if e.Type == DeviceRemoval {
		errno = syscall.ENODEV
	}
	return verbs.Errorf(errno, "%v: %s", e.Type, e.Reason)
}

func failure(t EventType, errno syscall.Errno, format string, args ...any) Event {
	return Event{Type: t, Status: -int32(errno), Reason: fmt.Sprintf(format, args...)}
}

// Raised is the nic.Event of an Event that is queued for a program. Err is nil unless
// that reports a failure.
type Raised struct {
	nic.Origin
	Type EventType
	Err  error
}

// Leaked is the nic.Event of a program that has closed a channel which still has ids.
type Leaked struct {
	nic.Origin
	Command string
	IDs     int
}

// Handler receives the events of an id. It is called inside the engine,
// perhaps from within a method of the id, so it should only take note.
type Handler interface {
	Event(Event)
	// Request offers a listener a new id, which it must give a Handler and in
	// the end destroy. It returns false if its backlog is full.
	Request(*ID, Event) bool
}
