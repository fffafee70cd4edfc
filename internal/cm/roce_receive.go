package cm

import (
	"net/netip"
	"slices"

	"gsiw/internal/mad"
	"gsiw/internal/nic"
	"gsiw/verbs"
)

// arrival is a MAD, and the way back to its sender.
type arrival struct {
	mad.MAD
	back Route
}

func (in *arrival) answer(msg mad.Message) { in.back.sendMAD(mad.MAD{TID: in.TID, Message: msg}) }

// receiveMAD takes a packet for QP1. Whatever makes no sense is dropped.
func (m *Manager) receiveMAD(packet nic.MAD) {
	parsed, err := mad.Parse(packet.Data)
	if err != nil || packet.Route.Dst.Addr().IsMulticast() {
		return
	}
	in := &arrival{parsed, Route{DGID: packet.Route.Src, HasPath: true, HopLimit: hopLimit, Lifetime: packetLifetime}}
	if in.back.place(packet.Port, packet.Route.Dst); in.back.OnInfiniBand() {
		in.back.DLID, in.back.HopLimit = packet.Route.LRH.SLID, 0
	}
	switch msg := in.Message.(type) {
	case *mad.REQ:
		m.onREQ(in, msg)
	case *mad.MRA:
		m.onMRA(in, msg)
	case *mad.REJ:
		m.onREJ(in, msg)
	case *mad.REP:
		m.onREP(in, msg)
	case *mad.RTU:
		if c := m.find(in, msg.IDs); c != nil && c.phase == repSent {
			_ = c.notify(true) // cannot fail in this phase
		}
	case *mad.DREQ:
		m.onDREQ(in, msg)
	case *mad.DREP:
		if c := m.find(in, msg.IDs); c != nil && (c.phase == dreqSent || c.phase == dreqReceived) {
			c.enterTimeWait()
			c.disconnected(Event{Type: Disconnected})
		}
	case *mad.SIDRReq:
		m.onSIDRReq(in, msg)
	case *mad.SIDRRep:
		m.onSIDRRep(in, msg)
	}
}

// find returns the connection that a message names, if it came from that connection's peer.
func (m *Manager) find(in *arrival, ids mad.IDs) *roceConn {
	c := m.conns[ids.Remote]
	if c == nil || c.route.Device != in.back.Device || c.route.DGID != in.back.DGID ||
		c.ids.Remote != 0 && c.ids.Remote != ids.Local {
		return nil
	}
	return c
}

// repeated deals with a request that has been seen before.
func (m *Manager) repeated(in *arrival, from mad.CommID) bool {
	c := m.byPeerID[peerID{in.back.Device, in.back.DGID, from}]
	switch {
	case c == nil:
		return false
	case c.phase == reqReceived:
		in.answer(&mad.MRA{IDs: c.ids, Subject: mad.SubjectREQ, Timeout: serviceTimeout})
	case c.finalAnswer != nil:
		in.answer(c.finalAnswer)
	case c.phase == timeWait:
		in.answer(&mad.REJ{IDs: c.ids, Subject: mad.SubjectREQ, Reason: mad.RejectStale})
	}
	return true
}

// stale reports whether a peer's queue pair is still in a connection, which
// the peer must then have forgotten, and ends that one (IBA 12.9.8.3).
func (m *Manager) stale(in *arrival, qpn verbs.QPN) bool {
	old := m.byPeerQP[peerQP{in.back.Device, in.back.DGID, qpn}]
	if old != nil && old.phase == established {
		_ = old.disconnect()
	}
	return old != nil
}

// addressee returns the listener that a request is for, the route of the new
// id and the program's private data.
func (m *Manager) addressee(in *arrival, service mad.ServiceID, private []byte) (*ID, Route, []byte) {
	space, port, isIP := service.Port()
	header, private, err := mad.ParseIPHeader(private)
	if !isIP || err != nil {
		return nil, Route{}, nil
	}
	route := in.back
	route.Space, route.Src, route.Dst, route.MTU = space, netip.AddrPortFrom(header.Dst, port), header.Src, route.Port.Link().MTU
	return m.listener(in.back.Device, space, route.Src), route, private
}

// offersService reports whether dev has a listener on a port, at any address.
// In Linux only then does a request reach rdma_cm, which rejects it as a
// program would if the address or the type of queue pair is wrong.
func (m *Manager) offersService(dev *nic.Device, service mad.ServiceID) bool {
	space, port, isIP := service.Port()
	return isIP && slices.ContainsFunc(m.ports[portKey{space, port}], func(id *ID) bool { return id.listensAt(dev) })
}

func (m *Manager) onREQ(in *arrival, req *mad.REQ) {
	if m.repeated(in, req.Local) {
		return
	}
	listener, route, private := m.addressee(in, req.ServiceID, req.Private[:])
	var refuse mad.Reason
	switch {
	case m.stale(in, req.QPN):
		refuse = mad.RejectStale
	case !m.offersService(in.back.Device, req.ServiceID):
		refuse = mad.RejectInvalidService
	case listener == nil || listener.qpType == verbs.UD || req.Service != serviceOf(listener.qpType) ||
		req.XRC != (listener.qpType == verbs.XRCRecv):
		refuse = mad.RejectConsumer
	case req.MTU < verbs.MTU256 || req.MTU > verbs.MTU4096:
		refuse = mad.RejectInvalidMTU
	}
	if refuse != 0 {
		in.answer(&mad.REJ{IDs: mad.IDs{Remote: req.Local}, Subject: mad.SubjectREQ, Reason: refuse})
		return
	}
	path := &req.Primary
	route.MTU, route.FlowLabel, route.TrafficClass = req.MTU, path.FlowLabel, path.TrafficClass
	route.Lifetime = max(path.AckTimeout, 1) - 1
	c, err := m.newRoCEConn(route)
	if err != nil {
		return
	}
	c.ids.Remote, c.retryCount, c.ackTimeout = req.Local, req.RetryCount, path.AckTimeout
	c.interval, c.retries = min(max(req.LocalTimeout, responseTimeout), maxTimeWait).Duration(), req.MaxRetries
	params := c.recordPeer(in, req.Endpoint, private)
	params.RetryCount = req.RetryCount
	if !c.present(in, reqReceived, listener, params) {
		c.close() // as in Linux; the peer will repeat the request
	}
}

// present hands a request to its listener, and reports whether the backlog had room.
func (c *roceConn) present(in *arrival, p phase, listener *ID, params Params) (taken bool) {
	c.phase, c.tid = p, in.TID
	c.m.byPeerID[c.peerID()] = c
	c.id, taken = listener.offer(c.route, c, Event{Params: params})
	return taken
}

// recordPeer notes the peer's queue pair, and returns it as the program sees it.
func (c *roceConn) recordPeer(in *arrival, peer mad.Endpoint, private []byte) Params {
	c.peer = peer
	c.m.byPeerQP[c.peerQP()] = c
	c.depths = Params{ResponderResources: peer.InitiatorDepth, InitiatorDepth: peer.ResponderResources}
	return Params{
		QPN: peer.QPN, Private: private, RNRRetry: peer.RNRRetry, FlowControl: peer.FlowControl, SRQ: peer.SRQ,
		ResponderResources: peer.InitiatorDepth, InitiatorDepth: peer.ResponderResources,
		Vendor: peer.Vendor, Options: in.Modifier,
	}
}

func (m *Manager) onREP(in *arrival, rep *mad.REP) {
	c := m.find(in, rep.IDs)
	if c != nil && c.phase == reqSent && c.id.qpType == verbs.XRCSend {
		rep.QPN = rep.XRCQPN
	}
	switch {
	case c == nil:
		in.answer(&mad.REJ{IDs: rep.Swap(), Subject: mad.SubjectREP, Reason: mad.RejectInvalidCommID})
	case c.phase == reqSent && m.stale(in, rep.QPN):
		c.ids.Remote = rep.Local
		c.finish(&mad.REJ{IDs: c.ids, Subject: mad.SubjectREP, Reason: mad.RejectStale})
		c.raise(rejection(mad.RejectStale, nil))
	case c.phase == reqSent:
		c.enter(repReceived)
		c.ids.Remote = rep.Local
		c.ackTimeout = roundTrip(c.ackTimeout, rep.AckDelay)
		c.raise(Event{Type: ConnectResponse, Params: c.recordPeer(in, rep.Endpoint, rep.Private[:])})
	case c.phase == repReceived:
		in.answer(&mad.MRA{IDs: c.ids, Subject: mad.SubjectREP, Timeout: serviceTimeout})
	case c.phase == established:
		in.answer(&mad.RTU{IDs: c.ids})
	case c.finalAnswer != nil:
		in.answer(c.finalAnswer)
	}
}

// roundTrip adds a peer's delay to the time on the wire. Both are logarithms,
// so the smaller counts only if it is close.
func roundTrip(wire, delay mad.Timeout) mad.Timeout {
	if longer := max(wire, delay); longer-min(wire, delay) > 1 {
		return longer
	}
	return min(max(wire, delay)+1, maxTimeout)
}

func (m *Manager) onMRA(in *arrival, mra *mad.MRA) {
	c := m.find(in, mra.IDs)
	if c != nil && (c.phase == reqSent && mra.Subject == mad.SubjectREQ || c.phase == repSent && mra.Subject == mad.SubjectREP) {
		if wait := min(mra.Timeout, serviceTimeout).Duration(); wait > c.interval {
			c.interval = wait
			c.timer.Set(wait)
		}
	}
}

func (m *Manager) onREJ(in *arrival, rej *mad.REJ) {
	c := m.find(in, rej.IDs)
	if c == nil && rej.Reason == mad.RejectTimeout { // the peer gave up before it knew our ID
		c = m.byPeerID[peerID{in.back.Device, in.back.DGID, rej.Local}]
	}
	if c != nil && c.phase <= dreqSent {
		c.enterTimeWait()
		c.raise(rejection(rej.Reason, rej.Private[:]))
	}
}

func rejection(reason mad.Reason, private []byte) Event {
	return Event{Type: Rejected, Status: int32(reason), Reason: reason.String(), Params: Params{Private: private}}
}

func (m *Manager) onDREQ(in *arrival, dreq *mad.DREQ) {
	c := m.find(in, dreq.IDs)
	switch {
	case c == nil || c.phase == timeWait:
		in.answer(&mad.DREP{IDs: dreq.Swap()})
	case dreq.RemoteQPN != c.local.QPN:
	case c.phase == dreqSent: // both sides disconnect at once
		c.enterTimeWait()
		in.answer(&mad.DREP{IDs: c.ids})
		c.disconnected(Event{Type: Disconnected})
	case c.phase == established || c.phase == repSent:
		// The DREP waits for the program, which may still be using its queue pair.
		c.enter(dreqReceived)
		c.forgetQP()
		c.tid = in.TID
		c.disconnected(Event{Type: Disconnected})
	}
}

func (m *Manager) onSIDRReq(in *arrival, req *mad.SIDRReq) {
	if m.repeated(in, req.Request) {
		return
	}
	listener, route, private := m.addressee(in, req.ServiceID, req.Private[:])
	refusal := &mad.SIDRRep{Request: req.Request, ServiceID: req.ServiceID, Status: mad.SIDRRejected}
	if !m.offersService(in.back.Device, req.ServiceID) {
		refusal.Status = mad.SIDRUnsupported
	}
	if listener == nil || listener.qpType != verbs.UD {
		in.answer(refusal)
		return
	}
	route.HasPath = false // the request carries none
	if c, err := m.newRoCEConn(route); err == nil {
		c.ids.Remote = req.Request
		if !c.present(in, sidrReceived, listener, Params{Private: private}) {
			c.finish(refusal)
		}
	}
}

func (m *Manager) onSIDRRep(in *arrival, rep *mad.SIDRRep) {
	c := m.find(in, mad.IDs{Remote: rep.Request})
	if c == nil || c.phase != sidrSent {
		return
	}
	c.close()
	if rep.Status != mad.SIDRSuccess {
		c.raise(Event{Type: Unreachable, Status: int32(rep.Status), Reason: rep.Status.String(), Params: Params{Private: rep.Private[:]}})
		return
	}
	c.raise(Event{Type: Established, Params: Params{QPN: rep.QPN, Private: rep.Private[:]}, Addr: c.route.addr(), QKey: rep.QKey})
}
