package cm

import (
	"container/list"
	"errors"
	"math"
	"slices"
	"syscall"
	"time"

	"gsiw/internal/engine"
	"gsiw/internal/mad"
	"gsiw/internal/network"
	"gsiw/internal/nic"
	"gsiw/internal/nic/model"
	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/iwarp"
)

const (
	requestTimeout = 10 * time.Second // from a TCP connection to its MPA request
	replyTimeout   = 20 * time.Second // from Connect to the MPA reply
)

// stage is how far the handshake of an iWARP connection has come.
type stage uint8

const (
	awaitingReply stage = iota
	awaitingRequest
	awaitingAnswer // from the program
	attached
	peerLeft // before the program answered
	ended
)

// iwarpConn does the MPA handshake on a stream, then hands it to a queue pair.
type iwarpConn struct {
	id     *ID // nil until the request has come, and once abandoned
	stream *network.Stream
	stage  stage
	timer  *engine.Timer
	inbox  []byte      // the peer's frame so far
	frame  iwarp.Frame // and once it is whole

	// The connecting side.
	qp    *nic.QP
	asked Params

	// The listening side, until a listener has taken the request.
	port *streamPort
	link *list.Element
}

// readLimit returns the largest depths that a device has.
func readLimit(dev *nic.Device) depths {
	l := &dev.Model().Limits
	return depths{ird: uint8(min(l.MaxQPRdAtom, math.MaxUint8)), ord: uint8(min(l.MaxQPInitRdAtom, math.MaxUint8))}
}

// checkIWARP returns the queue pair that p names.
func (id *ID) checkIWARP(p Params) (*nic.QP, error) {
	dev := id.route.Device
	q, limit := dev.QP(p.QPN), readLimit(dev)
	switch {
	case id.qpType != verbs.RC:
		return nil, verbs.Errorf(syscall.EOPNOTSUPP, "iWARP has no %v queue pairs", id.qpType)
	case q == nil:
		return nil, verbs.Errorf(syscall.EINVAL, "%s has no QP %d", dev.Name(), p.QPN)
	case q.State() > verbs.StateRTR:
		return nil, verbs.Errorf(syscall.EINVAL, "a QP in %v cannot be connected", q.State())
	case p.ResponderResources > limit.ird || p.InitiatorDepth > limit.ord:
		return nil, verbs.Errorf(syscall.EINVAL, "%s takes at most %d reads at once, and sends at most %d", dev.Name(), limit.ird, limit.ord)
	}
	return q, tooMuchPrivate(p.Private, mpaRoom)
}

func (id *ID) connectIWARP(p Params) error {
	q, err := id.checkIWARP(p)
	if err != nil {
		return err
	}
	r := &id.route
	to, _ := id.m.host.Destination(r.Port, r.Dst.Addr())
	// Nothing here may wait for TCP, so a refusal from elsewhere is an event.
	if r.Device.Model().Handshake.ConnectBlocks && to != nil && !to.SeparatedFrom(r.Port.Net()) && to.Refuses(r.Dst) {
		return verbs.Errorf(syscall.ECONNREFUSED, "nothing listens on %v", r.Dst)
	}
	p.Private = slices.Clone(p.Private)
	c := &iwarpConn{id: id, stage: awaitingReply, qp: q, asked: p}
	c.timer = id.m.host.NewTimer(func() {
		c.fail(failure(Unreachable, syscall.ETIMEDOUT, "%v sent no MPA reply in %v", id.route.Dst, replyTimeout))
	})
	c.timer.Set(replyTimeout)
	c.stream, id.conn = r.Port.Net().Dial(to, r.Src, r.Dst, c), c
	return nil
}

func (c *iwarpConn) driver() model.Handshake { return c.id.route.Device.Model().Handshake }

func (c *iwarpConn) write(f iwarp.Frame) { c.stream.Write(f.Append(nil)) }

func (c *iwarpConn) enter(s stage) {
	c.stage, c.inbox = s, nil
	c.timer.Stop()
}

func (c *iwarpConn) leavePort() {
	if c.port != nil {
		c.port.halfOpen.Remove(c.link)
		c.port = nil
	}
}

// end closes the stream after what has been written, which flushes an attached queue pair.
func (c *iwarpConn) end() {
	c.enter(ended)
	c.stream.Close()
}

// fail ends a connection that the connecting side waits for.
func (c *iwarpConn) fail(e Event) {
	c.end()
	c.id.raise(e)
}

// terminate fails a connection that the peer has accepted, and tells it why (RFC 6581, 9.3).
func (c *iwarpConn) terminate(cause iwarp.Cause, e Event) {
	seg := iwarp.NewTerminate(cause, nil)
	c.stream.Write(seg.Append(nil, true))
	c.fail(e)
}

// Connected sends the request.
func (c *iwarpConn) Connected() {
	if c.stage == awaitingReply {
		if r := &c.id.route; r.Src.Port() != c.stream.Local().Port() {
			c.id.releasePort() // TCP chose another
			r.Src = r.scoped(c.stream.Local())
		}
		c.write(mpaRequest(c.asked))
	}
}

// Data gathers the peer's frame, whose size Decode bounds.
func (c *iwarpConn) Data(b []byte) {
	if c.stage != awaitingReply && c.stage != awaitingRequest {
		c.end() // an initiator must wait for the reply (RFC 5044, 7.1.2)
		c.stage = peerLeft
		return
	}
	c.inbox = append(c.inbox, b...)
	n, err := c.frame.Decode(c.inbox)
	switch rest := c.inbox[n:]; {
	case n == 0 && err == nil:
	case c.stage == awaitingRequest && (err != nil || c.frame.Reply || len(rest) > 0):
		c.end()
	case c.stage == awaitingRequest:
		c.onRequest()
	case err != nil:
		c.fail(failure(ConnectError, syscall.EPROTO, "%v does not speak iWARP: %v", c.stream.Remote(), err))
	default:
		c.onReply(rest)
	}
}

func knownRevision(f *iwarp.Frame) bool { return f.Revision >= 1 && f.Revision <= mpaRevision }

func (c *iwarpConn) onReply(early []byte) {
	rep, peer := &c.frame, c.stream.Remote()
	switch {
	case !rep.Reply || !knownRevision(rep):
		c.fail(failure(ConnectError, syscall.EPROTO, "%v did not answer with an MPA reply of revision 1 or 2", peer))
	case rep.Reject:
		errno := syscall.ECONNREFUSED
		if c.driver().RejectResets {
			errno = syscall.ECONNRESET
		}
		e := failure(Rejected, errno, "%v rejected the connection", peer)
		e.Private = rep.PrivateData
		c.fail(e)
	case rep.Markers:
		c.fail(failure(Rejected, syscall.ECONNREFUSED, "%v wants MPA markers, which this device does not send", peer))
	case c.id.route.Device.QP(c.asked.QPN) != c.qp:
		c.terminate(iwarp.MPACatastrophic, failure(ConnectError, syscall.EINVAL, "QP %d was destroyed while it was connecting", c.asked.QPN))
	default:
		c.complete(early)
	}
}

func (c *iwarpConn) complete(early []byte) {
	t, err := mpaAgree(c.asked, &c.frame, readLimit(c.id.route.Device))
	if cause, ok := errors.AsType[iwarp.Cause](err); ok {
		c.terminate(cause, failure(ConnectError, syscall.EPROTO, "the MPA reply of %v cannot be met: %v", c.stream.Remote(), cause))
		return
	}
	t.Initiator = true
	if err := c.attach(c.qp, t, early, c.frame.PrivateData); err != nil {
		c.terminate(iwarp.MPACatastrophic, failure(ConnectError, syscall.EINVAL, "%v", err))
	}
}

func (c *iwarpConn) attach(q *nic.QP, t qp.StreamParams, early, private []byte) error {
	if err := q.Attach(c.stream, t, early); err != nil {
		return err
	}
	ird, ord := uint8(t.IRD), uint8(t.ORD)
	if t.Initiator && c.frame.Enhanced && c.driver().EchoesDepths {
		ird, ord = peerDepths(&c.frame, readLimit(c.id.route.Device))
	}
	c.enter(attached)
	c.qp, c.asked, c.frame = nil, Params{}, iwarp.Frame{}
	// Linux's cma_iw_handler gives each depth the other's name.
	c.id.raise(Event{Type: Established, Params: Params{Private: private, InitiatorDepth: ird, ResponderResources: ord}})
	return nil
}

// Closed tells the program what the end of the stream means at this stage.
func (c *iwarpConn) Closed(err error) {
	switch c.stage {
	case awaitingReply:
		c.fail(c.noReply(err))
	case attached:
		_ = c.disconnect()
	case awaitingAnswer:
		c.enter(peerLeft)
	default:
		c.enter(ended)
		c.leavePort()
	}
}

func (c *iwarpConn) noReply(err error) Event {
	if e, ok := c.id.m.unreachable(&c.id.route); ok {
		return e
	}
	peer := c.stream.Remote()
	switch errno, _ := errors.AsType[syscall.Errno](err); {
	case errno == syscall.ECONNREFUSED:
		if !c.driver().ConnectBlocks {
			errno = syscall.ECONNRESET // a card reports the RST as it is
		}
		return failure(Rejected, errno, "nothing listens on %v", peer)
	case err == nil || errno == syscall.ECONNRESET || errno == syscall.EPIPE:
		return failure(Rejected, syscall.ECONNRESET, "%v closed the connection before its MPA reply", peer)
	case errno == 0:
		return failure(Unreachable, syscall.ETIMEDOUT, "%v cannot be reached: %v", peer, err)
	default:
		return failure(Unreachable, errno, "%v cannot be reached: %v", peer, errno)
	}
}

func (c *iwarpConn) checkRequest() error {
	switch c.stage {
	case awaitingAnswer:
		return nil
	case peerLeft:
		c.enter(ended)
		return verbs.Errorf(syscall.ECONNRESET, "the connection from %v has closed", c.stream.Remote())
	}
	return errNoRequest
}

func (c *iwarpConn) accept(p Params) error {
	if err := c.checkRequest(); err != nil {
		return err
	}
	q, err := c.id.checkIWARP(p)
	if err != nil {
		return err
	}
	rep, t := mpaReply(&c.frame, p, readLimit(c.id.route.Device))
	if err := c.attach(q, t, nil, nil); err != nil {
		return err
	}
	c.write(rep) // still ahead of any FPDU, as the engine has not run
	return nil
}

func (c *iwarpConn) reject(_ mad.Reason, private []byte) error {
	if err := c.checkRequest(); err != nil {
		return err
	}
	if err := tooMuchPrivate(private, mpaRoom); err != nil {
		return err
	}
	c.refuse(private)
	return nil
}

func (c *iwarpConn) refuse(private []byte) {
	c.write(mpaRefusal(&c.frame, private))
	c.end()
}

// disconnect does not wait for the peer to close its half, and neither does
// siw. As in Linux, the id stays in StateConnect.
func (c *iwarpConn) disconnect() error {
	if c.stage == attached {
		c.end()
		c.id.raise(Event{Type: Disconnected})
	}
	return nil
}

func (c *iwarpConn) establish() error {
	return verbs.Errorf(syscall.EINVAL, "an iWARP connection is established by its MPA reply alone")
}

func (c *iwarpConn) notify(bool) error { return nil }

// qpAttr leaves the move to RTS to the handshake.
func (c *iwarpConn) qpAttr(a *verbs.QPAttr) (verbs.QPAttrMask, error) {
	switch a.State {
	case verbs.StateInit, verbs.StateRTR:
		a.Access = verbs.RemoteWrite | verbs.RemoteRead
		return verbs.AttrState | verbs.AttrAccess | verbs.AttrPort, nil
	case verbs.StateRTS:
		return verbs.AttrPort, nil
	}
	return 0, errNoAttrs(a.State)
}

func (c *iwarpConn) abandon() {
	if c.stage == awaitingAnswer {
		c.refuse(nil)
	}
	c.end()
	c.id = nil
}
