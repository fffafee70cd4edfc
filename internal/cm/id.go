package cm

import (
	"container/list"
	"slices"
	"syscall"

	"gsiw/internal/fault"
	"gsiw/internal/mad"
	"gsiw/internal/nic"
	"gsiw/verbs"
)

// State is how far an id has come. The values are the kernel's, which
// `rdma resource show cm_id` prints.
type State uint8

// The states.
const (
	StateIdle          State = 0
	StateAddrResolved  State = 2
	StateRouteResolved State = 4
	StateConnect       State = 5
	StateDisconnect    State = 6
	StateBound         State = 7
	StateListen        State = 8
	StateRemoved       State = 9
	StateDestroyed     State = 10
)

var stateNames = map[State]string{
	StateIdle: "IDLE", StateAddrResolved: "ADDR_RESOLVED", StateRouteResolved: "ROUTE_RESOLVED",
	StateConnect: "CONNECT", StateDisconnect: "DISCONNECT", StateBound: "ADDR_BOUND", StateListen: "LISTEN",
	StateRemoved: "DEVICE_REMOVAL", StateDestroyed: "DESTROYING",
}

func (s State) String() string { return stateNames[s] }

// Owner is the process that holds an id.
type Owner struct {
	PID  int
	Name string
}

// connection is the part of an id that belongs to a transport.
type connection interface {
	accept(Params) error
	establish() error
	reject(mad.Reason, []byte) error
	disconnect() error
	notify(commEst bool) error
	qpAttr(*verbs.QPAttr) (verbs.QPAttrMask, error)
	// abandon tells the peer that the id has gone, and forgets the id.
	abandon()
}

// ID is to RDMA what a socket is to TCP.
type ID struct {
	m       *Manager
	link    *list.Element
	number  uint32
	owner   Owner
	handler Handler
	qpType  verbs.QPType
	state   State
	route   Route
	qpn     verbs.QPN
	conn    connection

	passive   bool // it came from a connect request
	native    bool // it is bound to AF_IB
	holdsPort bool
	streams   []*streamPort // on which a listener takes iWARP connections

	tos               uint8
	reuseAddr         bool
	afOnly, afOnlySet bool
	ackTimeout        mad.Timeout
	ackTimeoutSet     bool
}

// SetHandler says who receives the id's events.
func (id *ID) SetHandler(h Handler) { id.handler = h }

// Owner returns the process that made the id.
func (id *ID) Owner() Owner { return id.owner }

// QPType returns the type of queue pair that the id connects.
func (id *ID) QPType() verbs.QPType { return id.qpType }

// Route returns the id's addresses and path.
func (id *ID) Route() (Route, error) { return id.route, id.alive() }

// State returns how far the id has come.
func (id *ID) State() State { return id.state }

// Call describes a command on the id to the fault rules.
func (id *ID) Call(v fault.Verb) nic.Call {
	return nic.Call{Node: id.m.host.Name, Verb: v, PID: id.owner.PID, Command: id.owner.Name, Device: id.route.Device, QP: id.qp()}
}

func (id *ID) qp() *nic.QP {
	if id.qpn == 0 {
		return nil
	}
	return id.route.Device.QP(id.qpn)
}

// raise also reports why a connection failed, which an event has no room for.
func (id *ID) raise(e Event) {
	switch e.Type {
	case AddrError:
		id.m.host.Refused(id.Call(fault.VerbResolveAddr), e.Err())
	case ConnectError, Unreachable, Rejected:
		verb := fault.VerbConnect
		if id.passive {
			verb = fault.VerbAccept
		}
		id.m.host.Refused(id.Call(verb), e.Err())
	}
	if id.handler != nil {
		id.handler.Event(e)
	}
}

func (id *ID) alive() error {
	switch id.state {
	case StateRemoved:
		return verbs.Errorf(syscall.ENXIO, "the id's device was reset or removed, so it can only be destroyed")
	case StateDestroyed:
		return verbs.Errorf(syscall.EINVAL, "the id was destroyed")
	}
	return nil
}

func (id *ID) placed() error {
	if id.route.Device == nil {
		return verbs.Errorf(syscall.EINVAL, "the id has no device yet")
	}
	return id.alive()
}

// expect refuses an action unless the id is in one of the given states.
func (id *ID) expect(action string, states ...State) error {
	if err := id.alive(); err != nil {
		return err
	}
	if slices.Contains(states, id.state) {
		return nil
	}
	return verbs.Errorf(syscall.EINVAL, "an id cannot %s in state %v, only in %v", action, id.state, states)
}

// SetTOS chooses the IP type of service, from the next route on.
func (id *ID) SetTOS(tos uint8) error {
	id.tos = tos
	return id.alive()
}

// SetReuseAddr lets ids that all set it, and do not listen, share a port.
func (id *ID) SetReuseAddr(on bool) error {
	if id.state != StateIdle && (!on || id.state == StateListen) {
		return id.expect("change REUSEADDR", StateIdle)
	}
	id.reuseAddr = on
	return id.alive()
}

// SetAFOnly confines a wildcard to its own IP version.
func (id *ID) SetAFOnly(on bool) error {
	if err := id.expect("change AFONLY", StateIdle, StateBound); err != nil {
		return err
	}
	id.afOnly, id.afOnlySet = on, true
	return nil
}

// SetAckTimeout chooses the queue pair's time-out.
func (id *ID) SetAckTimeout(t uint8) error {
	if id.qpType != verbs.RC && id.qpType != verbs.XRCSend {
		return verbs.Errorf(syscall.EINVAL, "a %v queue pair has no ACK time-out", id.qpType)
	}
	id.ackTimeout, id.ackTimeoutSet = mad.Timeout(t), true
	return id.alive()
}

// Connect asks the resolved destination for a connection or, on a UD id, for
// its queue pair. The outcome is an event. On RoCE, ConnectResponse asks for
// the queue pair to be made ready and Establish to be called.
func (id *ID) Connect(p Params) error {
	if err := id.expect("connect", StateRouteResolved); err != nil {
		return err
	}
	connect := id.connectRoCE
	if isIWARP(id.route.Device) {
		connect = id.connectIWARP
	}
	id.state, id.qpn = StateConnect, p.QPN
	err := connect(p)
	if err != nil {
		id.state, id.qpn = StateRouteResolved, 0
	}
	return err
}

// Accept answers a connect request. If it fails, the request is rejected.
func (id *ID) Accept(p Params) error {
	if err := id.expect("accept", StateConnect); err != nil {
		return err
	}
	if err := id.conn.accept(p); err != nil {
		_ = id.conn.reject(mad.RejectConsumer, nil) // fails if the request has gone
		return err
	}
	id.qpn = p.QPN
	return nil
}

// Establish answers ConnectResponse. At any other time it is a failed Accept.
func (id *ID) Establish() error {
	if err := id.expect("be established", StateConnect); err != nil {
		return err
	}
	err := id.conn.establish()
	if err != nil {
		_ = id.conn.reject(mad.RejectConsumer, nil) // fails if there is nothing to reject
	}
	return err
}

// Reject refuses a connect request or response.
func (id *ID) Reject(reason mad.Reason, private []byte) error {
	if err := id.expect("reject", StateConnect); err != nil {
		return err
	}
	return id.conn.reject(reason, private)
}

// Disconnect ends the connection, or answers the peer's wish to. On RoCE it
// leaves the queue pair alone.
func (id *ID) Disconnect() error {
	if id.listensOnDevice() && !isIWARP(id.route.Device) {
		return nil
	}
	if err := id.expect("disconnect", StateConnect, StateDisconnect); err != nil {
		return err
	}
	return id.conn.disconnect()
}

// listensOnDevice tells the listeners that Linux gives a connection object,
// which some commands then find.
func (id *ID) listensOnDevice() bool { return id.state == StateListen && id.route.Device != nil }

// Notify passes on an event of the queue pair. Only COMM_EST has a meaning:
// data has arrived, so the peer must have seen the accept.
func (id *ID) Notify(commEst bool) error {
	if id.listensOnDevice() && isIWARP(id.route.Device) {
		return nil
	}
	if err := id.expect("be notified", StateConnect); err != nil {
		return err
	}
	return id.conn.notify(commEst)
}

// QPAttr returns the attributes that take the id's queue pair to a state.
func (id *ID) QPAttr(state verbs.QPState) (verbs.QPAttr, verbs.QPAttrMask, error) {
	if err := id.placed(); err != nil {
		return verbs.QPAttr{}, 0, err
	}
	a := verbs.QPAttr{State: state, Port: id.route.Port.Num()}
	mask := verbs.AttrState | verbs.AttrPort
	switch {
	case id.qpType == verbs.UD && !isIWARP(id.route.Device):
		a.QKey = id.route.qkey()
		return a, mask | verbs.AttrPKeyIndex | verbs.AttrQKey, nil
	case id.state == StateListen:
		return a, 0, verbs.Errorf(syscall.EINVAL, "a listener has no queue pair: create it on the id of a request")
	case id.conn != nil:
		mask, err := id.conn.qpAttr(&a)
		return a, mask, err
	case isIWARP(id.route.Device):
		return a, mask | verbs.AttrAccess, nil
	}
	return a, mask | verbs.AttrPKeyIndex | verbs.AttrAccess, nil
}

// Destroy ends whatever the id was doing. It raises no more events.
func (id *ID) Destroy() {
	if id.state == StateDestroyed {
		return
	}
	id.handler = nil
	id.release()
	id.state = StateDestroyed
	id.m.ids.Remove(id.link)
}

func (id *ID) release() {
	if id.conn != nil {
		id.conn.abandon()
		id.conn = nil
	}
	id.closeStreamPorts(nil)
	id.releasePort()
}

func tooMuchPrivate(private []byte, room int) error {
	if len(private) > room {
		return verbs.Errorf(syscall.EINVAL, "the message has room for %d bytes of private data, not %d", room, len(private))
	}
	return nil
}
