package ucma

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"gsiw/internal/cm"
	"gsiw/internal/mad"
	"gsiw/verbs"
)

func (c *call) route(h handle) (r cm.Route, err error) {
	err = c.on(h, func(u *userID) error {
		r, err = u.Route()
		return err
	})
	if r.Device != nil && r.Device.Model().Transport == verbs.IWARP {
		// An iWARP GID is a MAC address, and the peer's is not known.
		r.SGID, _ = r.Port.GID(0)
		r.DGID = verbs.GID{}
	}
	return r, err
}

func (c *call) queryRoute(cmd handleCmd) error {
	r, err := c.route(cmd.ID)
	if err != nil {
		return err
	}
	var resp routeResp
	putAddr(resp.Src[:], r.Src)
	putAddr(resp.Dst[:], r.Dst)
	if r.Device != nil {
		resp.GUID, resp.DeviceIndex, resp.Port = be64(r.Device.GUID()), r.Device.Index(), r.Port.Num()
		resp.Paths[0] = userPath{DGID: r.DGID, SGID: r.SGID, PKey: defaultPKey}
	}
	if r.HasPath {
		resp.NumPaths = 1
		resp.Paths[0] = userPath{
			DGID: r.DGID, SGID: r.SGID, DLID: beLID(r.DLID), SLID: beLID(r.SLID), PKey: defaultPKey, Reversible: 1,
			FlowLabel: be32(r.FlowLabel), HopLimit: r.HopLimit, TrafficClass: r.TrafficClass,
			MTU: uint32(r.MTU), Lifetime: uint8(r.Lifetime),
			MTUSelector: selectorExactly, RateSelector: selectorExactly, LifetimeSelector: selectorExactly,
		}
	}
	return c.answer(cmd.Response, encode(resp))
}

func (c *call) query(cmd handleCmd) error {
	r, err := c.route(cmd.ID)
	if err != nil {
		return err
	}
	if cmd.Arg == queryPath {
		return c.answer(cmd.Response, pathAnswer(r, c.room))
	}
	if c.room < minAddrSize {
		return verbs.Errorf(unix.ENOSPC, "an address query needs %d bytes, not %d", minAddrSize, c.room)
	}
	var resp addrResp
	if r.Device != nil {
		// Linux reads PKey from the interface's broadcast address, which on Ethernet gives 0.
		resp.GUID, resp.DeviceIndex, resp.Port = be64(r.Device.GUID()), r.Device.Index(), r.Port.Num()
	}
	if r.OnInfiniBand() {
		resp.PKey = defaultPKey
	}
	switch cmd.Arg {
	case queryAddr:
		resp.SrcSize, resp.DstSize = putAddr(resp.Src[:], r.Src), putAddr(resp.Dst[:], r.Dst)
	case queryGID:
		resp.SrcSize = putGID(resp.Src[:], r.SGID, resp.PKey, mad.IPService(r.Space, r.Src.Port()))
		resp.DstSize = putGID(resp.Dst[:], r.DGID, resp.PKey, mad.IPService(r.Space, r.Dst.Port()))
	default:
		return verbs.Errorf(unix.ENOSYS, "rdma_cm has no query %d", cmd.Arg)
	}
	return c.answer(cmd.Response, encode(resp))
}

func pathAnswer(r cm.Route, room int) []byte {
	if !r.HasPath {
		return make([]byte, emptyPathRespSize)
	}
	const exactly = selectorExactly << 6
	b := encode(pathResp{NumPaths: 1, Flags: pathPrimaryBoth, Record: pathRecord{
		ServiceID: be64(uint64(mad.IPService(r.Space, r.Dst.Port()))),
		DGID:      r.DGID, SGID: r.SGID, DLID: beLID(r.DLID), SLID: beLID(r.SLID), PKey: defaultPKey, ReversibleNumPaths: pathReversible,
		FlowLabelHopLimit: be32(r.FlowLabel<<8 | uint32(r.HopLimit)), TrafficClass: r.TrafficClass,
		MTU: exactly | uint8(r.MTU), Rate: exactly, Lifetime: exactly | uint8(r.Lifetime),
	}})
	if room < binary.Size(pathResp{}) {
		return b[:emptyPathRespSize]
	}
	return b
}

func (c *call) initQPAttr(cmd handleCmd) error {
	if cmd.Arg > uint32(verbs.StateErr) {
		return verbs.Errorf(unix.EINVAL, "there is no QP state %d", cmd.Arg)
	}
	return c.on(cmd.ID, func(u *userID) error {
		a, mask, err := u.QPAttr(verbs.QPState(cmd.Arg))
		if err != nil {
			return err
		}
		return c.answer(cmd.Response, encode(qpAttr{
			Mask: uint32(mask), State: uint32(a.State), Access: uint32(a.Access), Port: a.Port, QKey: uint32(a.QKey),
			Addr: userAddr(a.Addr), PathMTU: uint32(a.PathMTU), DestQPN: uint32(a.DestQPN),
			RQPSN: uint32(a.RQPSN), SQPSN: uint32(a.SQPSN),
			Timeout: a.Timeout, RetryCount: a.RetryCount, RNRRetry: a.RNRRetry, MinRNRTimer: a.MinRNRTimer,
			MaxRdAtomic: a.MaxRdAtomic, MaxDestRdAtomic: a.MaxDestRdAtomic,
		}))
	})
}

func userAddr(a verbs.AHAttr) ahAttr {
	return ahAttr{
		DGID: a.DGID, FlowLabel: a.FlowLabel, SGIDIndex: a.SGIDIndex, HopLimit: a.HopLimit,
		TrafficClass: a.TrafficClass, DLID: uint16(a.DLID), SL: a.SL, Global: a.Global, Port: a.Port,
	}
}
