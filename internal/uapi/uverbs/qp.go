package uverbs

import (
	"cmp"

	"golang.org/x/sys/unix"

	"gsiw/internal/infiniband"
	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/verbs"
)

type queuePair struct {
	*nic.QP
	opened *nic.OpenQP // for a receiving QP of XRC
	port   uint8       // the last that it was given, which a reset does not clear
	rings  profile.QP
	async  source
}

func (q *queuePair) Destroy() error {
	if q.opened != nil {
		return q.opened.Destroy()
	}
	return q.QP.Destroy()
}

func (q *queuePair) close() { q.rings.Close() }

func (c *call) exCreateQP(req *exCreateQPReq) (resp exCreateQPResp, err error) {
	switch {
	case req.CompMask != 0 || req.Reserved != 0 || req.Flags&^knownQPFlags != 0:
		return resp, verbs.Errorf(unix.EINVAL, "the request sets comp_mask, a reserved field or an unknown flag")
	case req.Flags&^bitIf[uint32](c.card.BlocksOwnMulticast, qpBlockOwnMulticast) != 0:
		return resp, verbs.Errorf(unix.EOPNOTSUPP, "%s does not support QP flags %#x", c.dev.Name(), req.Flags)
	}
	resp.createQPResp, err = c.createQPWith(&req.createQPReq, req.Flags)
	resp.exResp = extendedEnd[exCreateQPResp](c)
	return resp, err
}

func (c *call) checkQPType(t verbs.QPType) error {
	switch t {
	case verbs.RC, verbs.UC, verbs.UD, verbs.XRCSend, qpDriver:
		return nil
	case qpRawPacket:
		if !hasNetRaw(c.private.Process.PID()) {
			return verbs.Errorf(unix.EPERM, "a raw packet QP needs CAP_NET_RAW, and %s has none in any case", c.dev.Name())
		}
		return verbs.Errorf(unix.EOPNOTSUPP, "%s has no raw packet QPs", c.dev.Name())
	}
	return verbs.Errorf(unix.EINVAL, "%d is not a QP type", t)
}

// qpBlockOwnMulticast is IB_UVERBS_QP_CREATE_BLOCK_MULTICAST_LOOPBACK.
const qpBlockOwnMulticast = 1 << 1

func (c *call) createQP(req *createQPReq) (createQPResp, error) { return c.createQPWith(req, 0) }

func (c *call) createQPWith(req *createQPReq, flags uint32) (createQPResp, error) {
	switch req.Type {
	case verbs.XRCRecv: // its domain is in the place of a PD
		return c.addXRCQP(req.PD, req.UserHandle, (*nic.XRCD).CreateQP)
	case verbs.XRCSend:
		req.RecvCQ, req.IsSRQ, req.Cap.MaxRecvWR, req.Cap.MaxRecvSGE = req.SendCQ, 0, 0, 0
	}
	pd, pdErr := lookup[*domain](c, req.PD)
	sendCQ, sendErr := lookup[*completionQueue](c, req.SendCQ)
	recvCQ, recvErr := lookup[*completionQueue](c, req.RecvCQ)
	srq, srqErr := &sharedQueue{}, error(nil)
	if req.IsSRQ != 0 {
		srq, srqErr = lookup[*sharedQueue](c, req.SRQ)
		req.Cap.MaxRecvWR, req.Cap.MaxRecvSGE = 0, 0
	}
	err := cmp.Or(c.checkQPType(req.Type), srqErr, recvErr, sendErr, pdErr)
	var dcKey uint64
	if err == nil && req.Type == qpDriver {
		req.Type, dcKey, err = c.driver.DriverQP(&c.private)
	}
	if err != nil {
		return createQPResp{}, err
	}
	q := &queuePair{async: source{element: req.UserHandle}}
	q.QP, err = pd.CreateQP(nic.QPConfig{
		Type: req.Type, Cap: c.driver.AskedCap(req.Cap), SignalAll: req.SignalAll != 0,
		SendCQ: sendCQ.CQ, RecvCQ: recvCQ.CQ, SRQ: srq.SRQ, DCKey: dcKey,
		Event: c.objectEvents(&q.async), BlockOwnMulticast: flags&qpBlockOwnMulticast != 0,
		Queues: func(core *nic.QP, granted *verbs.QPCap) (sq nic.SendRing, rq nic.RecvRing, err error) {
			spec := profile.QPSpec{QP: core, Cap: req.Cap, SendCQ: sendCQ.ring, RecvCQ: recvCQ.ring, SRQ: srq.ring}
			if q.rings, err = c.driver.CreateQP(&c.private, &spec); err == nil {
				*granted = spec.Cap
				if sq, rq = q.rings.Queues(); req.Type == verbs.XRCSend {
					rq = nil
				}
				sq, rq = c.check.QP(&spec, sq, rq, req.Cap)
			}
			return sq, rq, err
		},
	})
	if err != nil {
		return createQPResp{}, err
	}
	resp := createQPResp{Handle: c.add(q), QPN: q.Num(), Cap: c.check.Grant(req.Cap, q.Config().Cap)}
	if c.quirks().EchoesSizes {
		resp.Cap = req.Cap
	}
	return resp, nil
}

func (c *call) queryQP(req *queryQPReq) (queryQPResp, error) {
	q, err := lookup[*queuePair](c, req.QP)
	if err != nil {
		return queryQPResp{}, err
	}
	c.check.Query(q.QP)
	a, cfg := q.Query(), q.Config()
	if c.iWARP() && a.State == verbs.StateReset {
		a.State, a.CurState = verbs.StateInit, verbs.StateInit // both are iWARP's Idle
	}
	if c.iWARP() {
		a.PathMTU = q.Port().Link().MTU
	}
	a.Access = cmp.Or(c.quirks().QueriedAccess, a.Access)
	return queryQPResp{
		Cap: cfg.Cap,
		Dest: qpDest{
			DLID: a.Addr.DLID, DGID: a.Addr.DGID, FlowLabel: a.Addr.FlowLabel, SGIDIndex: a.Addr.SGIDIndex, HopLimit: a.Addr.HopLimit,
			TrafficClass: a.Addr.TrafficClass, SL: a.Addr.SL, IsGlobal: flag(a.Addr.Global), Port: a.Addr.Port,
		},
		qpAttr: qpAttr{
			State: a.State, CurState: a.CurState, Drain: flag(a.Draining), SignalAll: flag(cfg.SignalAll),
			Access: a.Access, PKeyIndex: a.PKeyIndex, Port: a.Port, QKey: a.QKey,
			PathMTU: a.PathMTU, DestQPN: a.DestQPN, RQPSN: a.RQPSN, SQPSN: a.SQPSN,
			Timeout: a.Timeout, RetryCount: a.RetryCount, RNRRetry: a.RNRRetry, MinRNRTimer: a.MinRNRTimer,
			MaxRdAtomic: a.MaxRdAtomic, MaxDestRdAtomic: a.MaxDestRdAtomic,
		},
	}, nil
}

func (r *modifyQPReq) attr() verbs.QPAttr {
	d := &r.Dest
	return verbs.QPAttr{
		State: r.State, CurState: r.CurState, NotifyDrained: r.Drain != 0,
		Access: r.Access, PKeyIndex: r.PKeyIndex, Port: r.Port, QKey: r.QKey,
		PathMTU: r.PathMTU, DestQPN: r.DestQPN, RQPSN: r.RQPSN, SQPSN: r.SQPSN,
		Timeout: r.Timeout, RetryCount: r.RetryCount, RNRRetry: r.RNRRetry, MinRNRTimer: r.MinRNRTimer,
		MaxRdAtomic: r.MaxRdAtomic, MaxDestRdAtomic: r.MaxDestRdAtomic,
		Addr: verbs.AHAttr{
			DLID: d.DLID, DGID: d.DGID, FlowLabel: d.FlowLabel, SGIDIndex: d.SGIDIndex, HopLimit: d.HopLimit,
			TrafficClass: d.TrafficClass, SL: d.SL, Global: d.IsGlobal != 0, Port: d.Port,
		},
	}
}

func (c *call) modifyQP(req *modifyQPReq) (none, error) {
	c.before(req.QP)
	if req.Mask&^standardQPAttrs != 0 {
		return none{}, verbs.Errorf(unix.EOPNOTSUPP, "%s does not support QP attributes %#x", c.dev.Name(), req.Mask&^standardQPAttrs)
	}
	q, err := lookup[*queuePair](c, req.QP)
	if err != nil {
		return none{}, err
	}
	attr, mask := req.attr(), req.Mask
	if err := c.checkModify(q, &attr, mask); err != nil {
		return none{}, err
	}
	if mask&verbs.AttrAddr != 0 && attr.State != verbs.StateRTR && mask&verbs.AttrPort == 0 {
		mask, attr.Port = mask|verbs.AttrPort, attr.Addr.Port // a new path in SQD brings its port
	}
	c.pipelines.clear()
	c.check.Modify(q.QP)
	return none{}, q.rings.Modify(&c.private, &attr, &mask, func() error {
		err := q.Modify(&attr, mask)
		q.port = cmp.Or(q.Query().Port, q.port)
		return err
	})
}

// checkModify refuses what Linux does before it asks the driver, on any transport.
func (c *call) checkModify(q *queuePair, a *verbs.QPAttr, mask verbs.QPAttrMask) error {
	const controlledQKey = 1 << 31
	var err error
	if mask&verbs.AttrPort != 0 {
		_, err = c.dev.Port(a.Port)
	}
	port := a.Port
	if a.State == verbs.StateRTR {
		port = cmp.Or(q.Query().Port, q.port)
	}
	switch addressed := mask&verbs.AttrAddr != 0; {
	case err != nil:
		return err
	case addressed && a.Addr.Port != port && (a.State == verbs.StateRTR || mask&verbs.AttrPort != 0):
		return verbs.Errorf(unix.EINVAL, "ah_attr.port_num is %d, but the QP is on port %d", a.Addr.Port, port)
	case mask&verbs.AttrState != 0 && a.State > verbs.StateErr:
		return verbs.Errorf(unix.EINVAL, "there is no QP state %d", a.State)
	case mask&verbs.AttrQKey != 0 && a.QKey&controlledQKey != 0 && !hasNetRaw(c.private.Process.PID()):
		return verbs.Errorf(unix.EPERM, "Q_Key %#x has its top bit set, which needs CAP_NET_RAW", a.QKey)
	case addressed:
		if err := c.checkSource(&a.Addr); err != nil {
			return err
		}
	}
	switch refused := c.quirks().RefusedAccess; {
	case mask&verbs.AttrAltPath != 0:
		return verbs.Errorf(unix.EINVAL, "the device has no automatic path migration, so it takes no IBV_QP_ALT_PATH")
	case mask&verbs.AttrAccess != 0 && refused != 0 && a.Access&(refused|^(engineAccess|accessOptional)) != 0:
		return verbs.Errorf(unix.EINVAL, "%s does not support qp_access_flags %#x", c.dev.Name(), a.Access)
	}
	return nil
}

func (c *call) checkSource(a *verbs.AHAttr) error {
	port, err := c.dev.Port(a.Port)
	if err == nil && a.Global {
		_, err = port.GID(int(a.SGIDIndex))
	}
	return err
}

func hasNetRaw(pid int) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3, Pid: int32(pid)}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_NET_RAW) != 0
}

func (c *call) exModifyQP(req *exModifyQPReq) (exResp, error) {
	_, err := c.modifyQP(&req.modifyQPReq)
	return extendedEnd[exResp](c), err
}

func (c *call) destroyQP(req *paddedHandleReq) (destroyResp, error) {
	if q, ok := c.objects[req.Handle].(*queuePair); ok && c.quirks().FlushesOnDestroy {
		_ = q.Modify(&verbs.QPAttr{State: verbs.StateErr}, verbs.AttrState) // which every state allows on iWARP
	}
	q, err := destroy[*queuePair](c, req.Handle)
	if err != nil {
		return destroyResp{}, err
	}
	return destroyResp{c.withdraw(c.async, &q.async, "QP", uint32(q.Num()))}, nil
}

// doorbell is post_send. No rule can fail it, because the requests are in the
// ring already, and would then both fail and run.
var doorbell = &command{reqSize: profile.Sizeof[postSendReq](), respSize: profile.Sizeof[postSendResp](), run: (*call).postSend}

// postSend leaves out the response. That would cost a system call for each
// doorbell, and only says which of the command's own requests failed.
func (c *call) postSend() error {
	req := profile.Load[postSendReq](c.in)
	q, err := lookup[*queuePair](c, req.QP)
	if err != nil {
		return err
	}
	if !c.card.SendCommand || req.WRCount != 0 || req.SGECount != 0 {
		return verbs.Errorf(unix.EOPNOTSUPP, "%s takes send requests only from the provider's ring", c.dev.Name())
	}
	if state := q.State(); state < verbs.StateRTS {
		// Linux leaves the refused requests in the ring, to run after all.
		sq, _ := q.rings.Queues()
		sq.Reset()
		errno := unix.EINVAL
		if c.iWARP() {
			errno = unix.ENOTCONN
		}
		return verbs.Errorf(errno, "QP %d is in %v, and cannot take send requests before RTS", q.Num(), state)
	}
	c.check.Post(q.QP)
	q.SQDoorbell().Ring(q.rings.DoorbellValue())
	if q.Pipelined() {
		c.pipelines.add(req.QP, q)
	}
	return nil
}

func (c *call) attachMcast(req *mcastReq) (none, error) {
	q, err := lookup[*queuePair](c, req.QP)
	if err != nil {
		return none{}, err
	}
	if q.Port().LID() != 0 && !infiniband.IsGroup(req.LID) {
		return none{}, verbs.Errorf(unix.EINVAL, "%#x is not a multicast LID, which is from 0xc000 to 0xfffe", req.LID)
	}
	return none{}, q.AttachMulticast(req.GID)
}

func (c *call) detachMcast(req *mcastReq) (none, error) {
	q, err := lookup[*queuePair](c, req.QP)
	if err != nil {
		return none{}, err
	}
	return none{}, q.DetachMulticast(req.GID)
}

type addressHandle struct {
	*nic.AH
	stateless
}

func (c *call) createAH(req *createAHReq) (createAHResp, error) {
	pd, err := lookup[*domain](c, req.PD)
	if err != nil {
		return createAHResp{}, err
	}
	ah, err := pd.CreateAH(verbs.AHAttr{
		DLID: req.DLID, DGID: req.DGID, FlowLabel: req.FlowLabel, SGIDIndex: req.SGIDIndex, HopLimit: req.HopLimit,
		TrafficClass: req.TrafficClass, SL: req.SL, Global: req.IsGlobal != 0, Port: req.Port,
	})
	if err != nil {
		return createAHResp{}, err
	}
	h, err := c.addIf(c.driver.CreateAH(&c.private, ah), &addressHandle{AH: ah})
	return createAHResp{h}, err
}

func (c *call) destroyAH(req *handleReq) (none, error) {
	_, err := destroy[*addressHandle](c, req.Handle)
	return none{}, err
}
