package ucma

import (
	"container/list"
	"net/netip"

	"golang.org/x/sys/unix"

	"gsiw/internal/check"
	"gsiw/internal/cm"
	"gsiw/internal/mad"
	"gsiw/verbs"
)

// maxBacklog is Linux's default net.rdma_ucm.max_backlog.
const maxBacklog = 1024

// userID is a cm.ID as a program knows it.
type userID struct {
	*cm.ID
	channel *channel // nil once destroyed
	link    *list.Element
	handle  handle
	uid     uint64 // the program's name for it; 0 until a request is accepted
	probe   bool   // it is in the IB port space, and has no IP address

	unread   []*event
	reported uint32 // events that the program has read, and so must acknowledge
	requests int    // the connect requests among unread
	backlog  int    // the most that there may be
	groups   map[*membership]bool
}

func (ch *channel) own(u *userID) { u.channel, u.link = ch, ch.owned.PushBack(u) }

func (ch *channel) newID(id *cm.ID) *userID {
	u := &userID{ID: id}
	u.handle = ch.ids.add(u)
	ch.own(u)
	id.SetHandler(u)
	return u
}

// destroy also refuses the requests that the program has not seen.
func (u *userID) destroy() {
	if u.channel == nil {
		return
	}
	u.Destroy()
	for len(u.unread) > 0 {
		e := u.unread[0]
		e.dequeue()
		if e.request != nil {
			e.request.destroy()
		}
	}
	for g := range u.groups {
		u.channel.groups.remove(g.handle)
	}
	u.channel.owned.Remove(u.link)
	u.channel.ids.remove(u.handle)
	u.channel = nil
}

func (c *call) createID(cmd createIDCmd) error {
	owner := cm.Owner{PID: c.caller.Process().PID(), Name: c.command}
	id, err := c.manager.NewID(owner, mad.PortSpace(cmd.Space), verbs.QPType(cmd.QPType))
	if err != nil {
		return err
	}
	u := c.newID(id)
	u.uid, u.probe = cmd.UID, mad.PortSpace(cmd.Space) == mad.SpaceIB
	if err = c.admit(u); err == nil {
		err = c.answer(cmd.Response, encode(u.handle))
	}
	if err != nil {
		u.destroy()
		return err
	}
	c.ifLost(u.destroy)
	return nil
}

func (c *call) destroyID(cmd handleCmd) error {
	return c.on(cmd.ID, func(u *userID) error {
		u.destroy()
		c.check.AwaitAcks(c.subject.Device, check.Object{Name: "an rdma_cm id", Addr: u.uid, Size: check.CMIDSize}, u.reported)
		return c.answer(cmd.Response, encode(u.reported))
	})
}

// migrate moves an id from the channel with descriptor cmd.Arg to this one.
func (c *call) migrate(cmd handleCmd) error {
	file, err := c.caller.Identify(int(int32(cmd.Arg)))
	if err != nil {
		return verbs.Errorf(unix.ENOENT, "descriptor %d is not open", int32(cmd.Arg))
	}
	from := c.channels[file]
	if from == nil {
		return verbs.Errorf(unix.EINVAL, "descriptor %d is not an rdma_cm channel", cmd.Arg)
	}
	u, err := from.find(cmd.ID)
	if err != nil {
		return err
	}
	if err := c.admit(u); err != nil {
		return err
	}
	u.moveTo(c.channel)
	return c.answer(cmd.Response, encode(u.reported))
}

// moveTo takes the unread events along, and the ids of unread requests.
func (u *userID) moveTo(to *channel) {
	from := u.channel
	from.owned.Remove(u.link)
	to.own(u)
	for _, e := range u.unread {
		from.events.Remove(e.link)
		e.link = to.events.PushBack(e)
		if r := e.request; r != nil && r.channel != nil {
			r.moveTo(to)
		}
	}
	from.updateReady()
	to.updateReady()
}

func (c *call) bindIP(cmd bindIPCmd) error { return c.bindTo(cmd.ID, cmd.Addr[:]) }

func (c *call) bind(cmd bindCmd) error {
	if cmd.Reserved != 0 {
		return errReserved
	}
	if err := checkSize(cmd.Addr[:], cmd.Size); err != nil {
		return err
	}
	if family(cmd.Addr[:]) == unix.AF_IB && decode[nativeIB](cmd.Addr[:]).GID == (verbs.GID{}) {
		// librdmacm binds to the AF_IB wildcard only to learn whether the
		// newer commands exist.
		u, err := c.find(cmd.ID)
		if err != nil {
			return err
		}
		return u.BindNative()
	}
	return c.bindTo(cmd.ID, cmd.Addr[:])
}

var errReserved = verbs.Errorf(unix.EINVAL, "a reserved field of the command is not zero")

func (c *call) bindTo(h handle, sockaddr []byte) error {
	addr, err := parseAddr(sockaddr)
	if err != nil {
		return err
	}
	return c.on(h, func(u *userID) error {
		u.probe = false
		if err := checkSource(u, addr); err != nil {
			return err
		}
		return u.Bind(addr)
	})
}

func (c *call) resolveIP(cmd resolveIPCmd) error { return c.resolve(cmd.ID, cmd.Src[:], cmd.Dst[:]) }

func (c *call) resolveAddr(cmd resolveAddrCmd) error {
	if cmd.Reserved != 0 {
		return errReserved
	}
	if cmd.SrcSize != 0 {
		if err := checkSize(cmd.Src[:], cmd.SrcSize); err != nil {
			return err
		}
	}
	if err := checkSize(cmd.Dst[:], cmd.DstSize); err != nil {
		return err
	}
	return c.resolve(cmd.ID, cmd.Src[:], cmd.Dst[:])
}

func (c *call) resolve(h handle, from, to []byte) error {
	dst, err := parseAddr(to)
	if err != nil {
		return err
	}
	var src netip.AddrPort
	if family(from) != unix.AF_UNSPEC {
		if src, err = parseAddr(from); err != nil {
			return err
		}
	}
	return c.on(h, func(u *userID) error {
		if err := c.roomForEvent(); err != nil {
			return err
		}
		u.probe = false
		if err := checkSource(u, src); err != nil {
			return err
		}
		if dst.Addr().Is4In6() {
			return verbs.Errorf(unix.ENETUNREACH, mappedAdvice, dst.Addr())
		}
		return u.ResolveAddr(src, dst)
	})
}

const mappedAdvice = "unlike a socket, rdma_cm does not take %v for an IPv4 address: use AF_INET"

func checkSource(u *userID, src netip.AddrPort) error {
	if src.Addr().Is4In6() && u.State() == cm.StateIdle {
		return verbs.Errorf(unix.EADDRNOTAVAIL, mappedAdvice, src.Addr())
	}
	return nil
}

func (c *call) resolveService(h handle) error {
	return c.on(h, func(u *userID) error {
		if r, _ := u.Route(); r.Device == nil || u.State() != cm.StateBound {
			return verbs.Errorf(unix.EINVAL, "only an id that is bound to a device can look up a service")
		}
		return verbs.Errorf(unix.EOPNOTSUPP, "only InfiniBand has a subnet administrator to look up services in")
	})
}

func (c *call) resolveRoute(cmd shortCmd) error {
	return c.on(cmd.ID, func(u *userID) error {
		if cmd.Arg == 0 {
			return verbs.Errorf(unix.EINVAL, "rdma_resolve_route needs a time-out above 0 ms")
		}
		return u.ResolveRoute()
	})
}

func (c *call) listen(cmd shortCmd) error {
	return c.on(cmd.ID, func(u *userID) error {
		if u.backlog = int(cmd.Arg); u.backlog == 0 || u.backlog > maxBacklog {
			u.backlog = maxBacklog
		}
		return u.Listen()
	})
}

func (cmd *connectCmd) params() cm.Params {
	p := &cmd.Param
	return cm.Params{
		QPN: verbs.QPN(p.QPN) & verbs.MulticastQPN, Private: p.Private[:p.PrivateLen],
		ResponderResources: p.ResponderResources, InitiatorDepth: p.InitiatorDepth,
		RetryCount: p.RetryCount, RNRRetry: p.RNRRetry, FlowControl: p.FlowControl, SRQ: p.SRQ,
		Vendor: cmd.ECE.Vendor, Options: cmd.ECE.Options,
	}
}

func (c *call) connect(cmd connectCmd) error {
	if !cmd.Param.Valid {
		return verbs.Errorf(unix.EINVAL, "connecting needs connection parameters")
	}
	return c.on(cmd.ID, func(u *userID) error { return u.Connect(cmd.params()) })
}

// accept without parameters is the connecting side's answer to CONNECT_RESPONSE.
func (c *call) accept(cmd acceptCmd) error {
	if !cmd.Param.Valid {
		return c.on(cmd.ID, (*userID).Establish)
	}
	return c.on(cmd.ID, func(u *userID) error {
		before := u.uid
		u.uid = cmd.UID // on iWARP, Accept itself raises an event
		err := u.Accept(cmd.params())
		if err != nil {
			u.uid = before
		}
		return err
	})
}

func (c *call) reject(cmd rejectCmd) error {
	reason := mad.Reason(cmd.Reason)
	if reason == 0 {
		reason = mad.RejectConsumer
	}
	if reason != mad.RejectConsumer && reason != mad.RejectVendorOption {
		return verbs.Errorf(unix.EINVAL, "a program cannot reject with reason %d", cmd.Reason)
	}
	return c.on(cmd.ID, func(u *userID) error { return u.Reject(reason, cmd.Private[:cmd.PrivateLen]) })
}

func (c *call) disconnect(h handle) error { return c.on(h, (*userID).Disconnect) }

func (c *call) notify(cmd shortCmd) error {
	return c.on(cmd.ID, func(u *userID) error { return u.Notify(cmd.Arg == uint32(verbs.EventCommEst)) })
}

func (c *call) setOption(cmd setOptionCmd) error {
	sizes := [...]uint32{optionTOS: 1, optionReuseAddr: 4, optionAFOnly: 4, optionAckTimeout: 1}
	if cmd.Level != 0 || cmd.Name >= uint32(len(sizes)) {
		return verbs.Errorf(unix.ENOSYS, "there is no option %d of level %d on RoCE or iWARP", cmd.Name, cmd.Level)
	}
	if cmd.Size != sizes[cmd.Name] {
		return verbs.Errorf(unix.EINVAL, "option %d has %d bytes, not %d", cmd.Name, sizes[cmd.Name], cmd.Size)
	}
	value := make([]byte, cmd.Size)
	if _, err := c.caller.Process().Read([]verbs.Segment{{Addr: cmd.Value, Data: value}}); err != nil {
		return verbs.Errorf(unix.EFAULT, "the option's value cannot be read at %#x: %v", cmd.Value, err)
	}
	return c.on(cmd.ID, func(u *userID) error {
		switch cmd.Name {
		case optionTOS:
			return u.SetTOS(value[0])
		case optionReuseAddr:
			return u.SetReuseAddr(decode[int32](value) != 0)
		case optionAFOnly:
			return u.SetAFOnly(decode[int32](value) != 0)
		default:
			return u.SetAckTimeout(value[0])
		}
	})
}
