package cm

import (
	"encoding/binary"
	"syscall"
	"time"

	"gsiw/internal/engine"
	"gsiw/internal/mad"
	"gsiw/internal/nic"
	"gsiw/internal/transport/xrc"
	"gsiw/verbs"
)

const (
	// A message is sent 16 times in all, 1.07 s apart. A peer whose program is
	// slow answers a repeat with an MRA, which buys it 69 s for each of the rest.
	responseTimeout mad.Timeout = 18
	maxRetries                  = 15
	serviceTimeout  mad.Timeout = 24

	maxTimeout  mad.Timeout = 31
	maxTimeWait mad.Timeout = 22 // 17 s, whatever the peer says

	maxRetryCount = 7
	defaultPKey   = 0xffff
	permissiveLID = 0xffff
	psnMask       = 1<<24 - 1
)

// phase is the state of a RoCE connection (IBA 12.9.5).
type phase uint8

const (
	reqSent phase = iota
	reqReceived
	repSent
	repReceived
	established
	dreqSent
	dreqReceived
	sidrSent
	sidrReceived
	timeWait
	closed
)

// peerID and peerQP are the two ways in which a peer's message names a connection.
type (
	peerID struct {
		dev  *nic.Device
		gid  verbs.GID
		comm mad.CommID
	}
	peerQP struct {
		dev *nic.Device
		gid verbs.GID
		qpn verbs.QPN
	}
)

// roceConn is a connection, or a UD service lookup, made by MADs. It outlives
// its id by the time-wait, to recognise messages that are still on their way.
type roceConn struct {
	m     *Manager
	id    *ID // nil once abandoned
	route Route
	phase phase
	ids   mad.IDs
	tid   mad.TID

	local, peer mad.Endpoint
	depths      Params // the read depths in force
	retryCount  uint8
	ackTimeout  mad.Timeout

	timer       *engine.Timer
	pending     mad.MAD // the message that awaits an answer
	interval    time.Duration
	retries     uint8
	finalAnswer mad.Message // sent again if the request is repeated
}

func (m *Manager) newRoCEConn(route Route) (*roceConn, error) {
	if len(m.conns) >= maxConns {
		return nil, verbs.Errorf(syscall.ENOMEM, "%d RoCE connections are open or in time-wait", maxConns)
	}
	c := &roceConn{m: m, route: route, interval: responseTimeout.Duration(), retries: maxRetries}
	c.timer = m.host.NewTimer(c.expire)
	for c.ids.Local == 0 || m.conns[c.ids.Local] != nil {
		c.ids.Local = mad.CommID(m.random.Uint32())
	}
	c.local.PSN = verbs.PSN(m.random.Uint32() & psnMask)
	c.local.GUID = route.Device.GUID()
	m.conns[c.ids.Local] = c
	return c, nil
}

func (c *roceConn) peerID() peerID { return peerID{c.route.Device, c.route.DGID, c.ids.Remote} }
func (c *roceConn) peerQP() peerQP { return peerQP{c.route.Device, c.route.DGID, c.peer.QPN} }

func (c *roceConn) ackDelay() mad.Timeout { return mad.Timeout(c.route.Device.Model().AckDelay) }

// newTID starts a transaction that no other connection has.
func (c *roceConn) newTID(a mad.Attr) { c.tid = mad.TID(a)<<32 | mad.TID(c.ids.Local) }

func (c *roceConn) send(msg mad.Message) {
	c.route.sendMAD(mad.MAD{TID: c.tid, Message: msg})
}

// ask sends a message, and repeats it until the phase changes.
func (c *roceConn) ask(p phase, msg mad.Message, options uint32) {
	c.phase, c.pending = p, mad.MAD{TID: c.tid, Modifier: options, Message: msg}
	c.transmit()
}

func (c *roceConn) transmit() {
	c.timer.Set(c.interval)
	c.route.sendMAD(c.pending)
}

func (c *roceConn) enter(p phase) {
	c.phase, c.pending = p, mad.MAD{}
	c.timer.Stop()
}

func (c *roceConn) raise(e Event) {
	if c.id != nil {
		c.id.raise(e)
	}
}

func (c *roceConn) expire() {
	switch {
	case c.phase == timeWait:
		c.close()
		if c.id != nil && c.id.state == StateDisconnect {
			c.raise(Event{Type: TimeWaitExit})
		}
	case c.retries > 0:
		c.retries--
		c.transmit()
	case c.phase == dreqSent:
		c.enterTimeWait()
		c.disconnected(failure(Disconnected, syscall.ETIMEDOUT, "%v did not answer the DREQ", c.route.DGID))
	default:
		e := failure(Unreachable, syscall.ETIMEDOUT, "%v did not answer the %v", c.route.DGID, c.pending.Message.Attr())
		c.enterTimeWait()
		c.raise(e)
	}
}

// disconnected raises the event once, however many messages say so.
func (c *roceConn) disconnected(e Event) {
	if c.id != nil && c.id.state == StateConnect {
		c.id.state = StateDisconnect
		c.raise(e)
	}
}

// enterTimeWait frees the peer's queue pair for another connection at once,
// as Linux does, but remembers the communication IDs for a round trip.
func (c *roceConn) enterTimeWait() {
	c.enter(timeWait)
	c.forgetQP()
	wait := min(c.ackTimeout, maxTimeWait).Duration()
	if c.finalAnswer != nil { // which may be lost, and be asked for again
		wait = max(wait, 2*c.interval)
	}
	c.timer.Set(wait)
}

func (c *roceConn) forgetQP() {
	if c.m.byPeerQP[c.peerQP()] == c {
		delete(c.m.byPeerQP, c.peerQP())
	}
}

func (c *roceConn) close() {
	c.enter(closed)
	c.forgetQP()
	if c.m.byPeerID[c.peerID()] == c {
		delete(c.m.byPeerID, c.peerID())
	}
	if c.m.conns[c.ids.Local] == c {
		delete(c.m.conns, c.ids.Local)
	}
}

// offer records what the program wants of the connection.
func (c *roceConn) offer(p Params) {
	c.depths = Params{ResponderResources: p.ResponderResources, InitiatorDepth: p.InitiatorDepth}
	c.local.QPN, c.local.Vendor, c.local.FlowControl, c.local.SRQ = p.QPN, p.Vendor, p.FlowControl, p.SRQ
	c.local.ResponderResources, c.local.InitiatorDepth = p.ResponderResources, p.InitiatorDepth
	c.local.RNRRetry = min(p.RNRRetry, maxRetryCount)
}

// requestData returns the private data of a REQ or SIDR request.
func (id *ID) requestData(private []byte, room int) ([]byte, error) {
	header := mad.IPHeader{Src: id.route.Src, Dst: id.route.Dst.Addr()}
	return append(header.Bytes(), private...), tooMuchPrivate(private, room-mad.IPHeaderSize)
}

func (id *ID) connectRoCE(p Params) error {
	r := &id.route
	room := len(mad.REQ{}.Private)
	if id.qpType == verbs.UD {
		room = len(mad.SIDRReq{}.Private)
	}
	private, err := id.requestData(p.Private, room)
	if err != nil {
		return err
	}
	c, err := id.m.newRoCEConn(*r)
	if err != nil {
		return err
	}
	id.conn, c.id, c.ackTimeout = c, id, r.Lifetime+1
	switch e, unreachable := id.m.unreachable(r); {
	case unreachable:
		c.close()
		c.raise(e)
	case id.qpType == verbs.UD:
		req := &mad.SIDRReq{Request: c.ids.Local, PKey: defaultPKey, ServiceID: mad.IPService(r.Space, r.Dst.Port())}
		copy(req.Private[:], private)
		c.newTID(mad.AttrSIDRReq)
		c.ask(sidrSent, req, 0)
	default:
		c.sendREQ(p, private)
	}
	return nil
}

func (c *roceConn) sendREQ(p Params, private []byte) {
	r := &c.route
	c.offer(p)
	req := &mad.REQ{
		Local: c.ids.Local, ServiceID: mad.IPService(r.Space, r.Dst.Port()), Endpoint: c.local,
		Service: serviceOf(c.id.qpType), PKey: defaultPKey, MTU: r.MTU,
		RemoteTimeout: responseTimeout, LocalTimeout: responseTimeout, MaxRetries: maxRetries,
		RetryCount: min(p.RetryCount, maxRetryCount),
		Primary: mad.Path{
			LocalLID: permissiveLID, RemoteLID: permissiveLID, LocalGID: r.SGID, RemoteGID: r.DGID,
			FlowLabel: r.FlowLabel, TrafficClass: r.TrafficClass, HopLimit: r.HopLimit,
			AckTimeout: roundTrip(c.ackTimeout, c.ackDelay()),
		},
	}
	if path := &req.Primary; r.OnInfiniBand() {
		path.LocalLID, path.RemoteLID, path.SubnetLocal = uint16(r.SLID), uint16(r.DLID), true
	}
	copy(req.Private[:], private)
	c.retryCount = req.RetryCount
	if req.XRC = c.id.qpType == verbs.XRCSend; req.XRC { // which is no responder
		req.ResponderResources, req.RetryCount, req.RNRRetry, req.SRQ = 0, 0, 0, false
	}
	c.newTID(mad.AttrREQ)
	c.ask(reqSent, req, p.Options)
}

func serviceOf(t verbs.QPType) mad.Service {
	if t == verbs.UC {
		return mad.ServiceUC
	}
	return mad.ServiceRC
}

var errNoRequest = verbs.Errorf(syscall.EINVAL, "no request waits for an answer: it was answered, or the peer gave up")

func (c *roceConn) accept(p Params) error {
	if c.phase == sidrReceived {
		return c.answerSIDR(&mad.SIDRRep{QPN: p.QPN, QKey: c.route.qkey(), Vendor: p.Vendor}, p.Private)
	}
	if c.phase != reqReceived {
		return errNoRequest
	}
	rep := &mad.REP{IDs: c.ids, AckDelay: c.ackDelay()}
	if err := tooMuchPrivate(p.Private, len(rep.Private)); err != nil {
		return err
	}
	copy(rep.Private[:], p.Private)
	c.offer(p)
	if rep.Endpoint = c.local; c.id.qpType == verbs.XRCRecv { // which is no requester
		rep.XRCQPN, rep.QPN, rep.InitiatorDepth, rep.FlowControl, rep.SRQ = p.QPN, 0, 0, false, true
	}
	c.ask(repSent, rep, p.Options)
	return nil
}

func (c *roceConn) answerSIDR(rep *mad.SIDRRep, private []byte) error {
	if err := tooMuchPrivate(private, len(rep.Private)); err != nil {
		return err
	}
	copy(rep.Private[:], private)
	rep.Request, rep.ServiceID = c.ids.Remote, mad.IPService(c.route.Space, c.route.Src.Port())
	c.finish(rep)
	return nil
}

// finish answers a request that leads to no connection.
func (c *roceConn) finish(answer mad.Message) {
	c.finalAnswer = answer
	c.enterTimeWait()
	c.send(answer)
}

func (c *roceConn) establish() error {
	if c.phase != repReceived {
		return verbs.Errorf(syscall.EINVAL, "no connect response waits for an answer")
	}
	c.enter(established)
	c.send(&mad.RTU{IDs: c.ids})
	return nil
}

func (c *roceConn) reject(reason mad.Reason, private []byte) error {
	rej := &mad.REJ{IDs: c.ids, Subject: mad.SubjectOther, Reason: reason}
	switch c.phase {
	case sidrReceived:
		return c.answerSIDR(&mad.SIDRRep{Status: mad.SIDRRejected}, private)
	case reqReceived:
		rej.Subject = mad.SubjectREQ
	case repReceived:
		rej.Subject = mad.SubjectREP
	case reqSent, repSent:
	default:
		return errNoRequest
	}
	if err := tooMuchPrivate(private, len(rej.Private)); err != nil {
		return err
	}
	copy(rej.Private[:], private)
	if reason == mad.RejectTimeout { // the peer finds the request by our GUID
		rej.InfoLen = uint8(copy(rej.Info[:], binary.BigEndian.AppendUint64(nil, c.local.GUID)))
	}
	c.finish(rej)
	return nil
}

// disconnect succeeds in every phase, as in Linux.
func (c *roceConn) disconnect() error {
	switch c.phase {
	case established:
		c.interval, c.retries = responseTimeout.Duration(), maxRetries
		c.newTID(mad.AttrDREQ)
		c.ask(dreqSent, &mad.DREQ{IDs: c.ids, RemoteQPN: c.peer.QPN}, 0)
	case dreqReceived:
		c.enterTimeWait()
		c.send(&mad.DREP{IDs: c.ids})
	}
	return nil
}

func (c *roceConn) notify(commEst bool) error {
	if !commEst {
		return verbs.Errorf(syscall.EINVAL, "rdma_notify takes only IBV_EVENT_COMM_EST")
	}
	switch c.phase {
	case repSent:
		c.enter(established)
		c.raise(Event{Type: Established})
		return nil
	case established:
		return verbs.Errorf(syscall.EISCONN, "the connection is already established")
	}
	return verbs.Errorf(syscall.EINVAL, "the id has not accepted a connection")
}

// abandon keeps repeating a DREQ, which Linux sends only once: nothing else
// would tell the peer that the program has gone.
func (c *roceConn) abandon() {
	shared := c.id.qpType == verbs.XRCRecv
	if c.id = nil; shared && c.phase == established {
		c.close() // with no DREQ, as the QP may serve other processes
		return
	}
	switch c.phase {
	case sidrSent:
		c.close()
	case reqSent:
		_ = c.reject(mad.RejectTimeout, nil) // cannot fail in this phase
	case reqReceived, repSent, repReceived, sidrReceived:
		_ = c.reject(mad.RejectConsumer, nil) // nor in these
	case established, dreqReceived:
		_ = c.disconnect()
	}
	if c.phase == dreqSent {
		c.forgetQP()
	}
}

func (c *roceConn) qpAttr(a *verbs.QPAttr) (verbs.QPAttrMask, error) {
	if c.phase > established || c.phase == reqSent && a.State != verbs.StateInit {
		return 0, verbs.Errorf(syscall.EINVAL, "the id has no peer from which to set up a queue pair")
	}
	var mask, reliable verbs.QPAttrMask
	if a.State != verbs.StateInit {
		a.Port = 0
	}
	switch a.State {
	case verbs.StateInit:
		mask, a.Access = verbs.AttrAccess|verbs.AttrPKeyIndex|verbs.AttrPort, verbs.RemoteWrite
		if c.depths.ResponderResources > 0 {
			a.Access |= verbs.RemoteRead | verbs.RemoteAtomic
			if c.route.Device.Model().Opcodes.Has(verbs.Flush) {
				a.Access |= verbs.FlushGlobal | verbs.FlushPersistent
			}
		}
	case verbs.StateRTR:
		mask = verbs.AttrAddr | verbs.AttrPathMTU | verbs.AttrDestQPN | verbs.AttrRQPSN
		reliable = verbs.AttrMaxDestRdAtomic | verbs.AttrMinRNRTimer
		a.Addr, a.PathMTU, a.DestQPN, a.RQPSN = c.route.addr(), c.route.MTU, c.peer.QPN, c.local.PSN
		a.MaxDestRdAtomic = c.depths.ResponderResources
	case verbs.StateRTS:
		mask = verbs.AttrSQPSN
		reliable = verbs.AttrRetryCount | verbs.AttrRNRRetry | verbs.AttrMaxRdAtomic | verbs.AttrTimeout
		a.SQPSN, a.RetryCount, a.RNRRetry = c.peer.PSN, c.retryCount, c.peer.RNRRetry
		a.MaxRdAtomic, a.Timeout = c.depths.InitiatorDepth, uint8(c.ackTimeout)
		if c.id.ackTimeoutSet {
			a.Timeout = uint8(c.id.ackTimeout)
		}
	default:
		return 0, errNoAttrs(a.State)
	}
	if c.id.qpType != verbs.UC {
		mask |= reliable &^ xrc.Ignored(c.id.qpType)
	}
	return mask | verbs.AttrState, nil
}

func errNoAttrs(s verbs.QPState) error {
	return verbs.Errorf(syscall.EINVAL, "a connection gives attributes for INIT, RTR and RTS, not %v", s)
}
