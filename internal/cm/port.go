package cm

import (
	"net/netip"
	"slices"
	"syscall"

	"gsiw/internal/mad"
	"gsiw/internal/nic"
	"gsiw/verbs"
)

// The ports that a bind to port 0 chooses from: Linux's ip_local_port_range.
const (
	firstEphemeral = 32768
	numEphemeral   = 60999 - firstEphemeral + 1
)

type portKey struct {
	space mad.PortSpace
	port  uint16
}

var (
	loopback4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	loopback6 = netip.IPv6Loopback()
)

// plain returns an address in the form that devices know it.
func plain(a netip.Addr) netip.Addr { return a.WithZone("").Unmap() }

// isAny reports whether a stands for every device. In Linux's rdma_cm the
// loopback addresses do too.
func isAny(a netip.Addr) bool {
	a = plain(a)
	return a.IsUnspecified() || a == loopback4 || a == loopback6
}

func unspecified(like netip.Addr) netip.AddrPort {
	if like.Is4() {
		return netip.AddrPortFrom(netip.IPv4Unspecified(), 0)
	}
	return netip.AddrPortFrom(netip.IPv6Unspecified(), 0)
}

// Bind gives the id a local address and port, and the device that has the address.
func (id *ID) Bind(addr netip.AddrPort) error {
	if err := id.expect("bind", StateIdle); err != nil {
		return err
	}
	route := Route{Space: id.route.Space, Src: addr, Dst: unspecified(addr.Addr())}
	if !isAny(addr.Addr()) {
		if err := id.m.selectDevice(&route); err != nil {
			return err
		}
	}
	if !id.afOnlySet {
		id.afOnly = addr.Addr().Is4()
	}
	port, err := id.takePort(addr)
	if err != nil {
		return err
	}
	route.Src = netip.AddrPortFrom(addr.Addr(), port)
	id.route, id.state = route, StateBound
	return nil
}

// BindNative binds the id to the InfiniBand wildcard, from which nothing can be reached.
func (id *ID) BindNative() error {
	if err := id.expect("bind", StateIdle); err != nil {
		return err
	}
	id.state, id.native = StateBound, true
	return nil
}

// ensureBound binds an idle id to addr.
func (id *ID) ensureBound(action string, addr netip.AddrPort) error {
	if id.state == StateIdle {
		return id.Bind(addr)
	}
	if id.native {
		return verbs.Errorf(syscall.EAFNOSUPPORT, "an id bound to AF_IB cannot %s here: give the device's IP address", action)
	}
	return id.expect(action, StateBound)
}

func (id *ID) takePort(addr netip.AddrPort) (port uint16, err error) {
	if addr.Port() == 0 {
		port, err = id.m.freePort(id.route.Space)
	} else {
		port, err = addr.Port(), id.checkPort(addr, id.reuseAddr)
	}
	if err != nil {
		return 0, err
	}
	key := portKey{id.route.Space, port}
	id.m.ports[key] = append(id.m.ports[key], id)
	id.holdsPort = true
	return port, nil
}

// freePort goes round the range, so that a port is not soon used again.
func (m *Manager) freePort(space mad.PortSpace) (uint16, error) {
	for range numEphemeral {
		m.lastPort = (m.lastPort + 1) % numEphemeral
		if port := firstEphemeral + m.lastPort; len(m.ports[portKey{space, port}]) == 0 {
			return port, nil
		}
	}
	return 0, verbs.Errorf(syscall.EADDRNOTAVAIL, "all %d ephemeral %v ports are bound", numEphemeral, space)
}

// checkPort refuses an address that overlaps another id's, with Linux's two errnos.
func (id *ID) checkPort(addr netip.AddrPort, reuse bool) error {
	for _, other := range id.m.ports[portKey{id.route.Space, addr.Port()}] {
		ours, theirs := addr.Addr(), other.route.Src.Addr()
		var errno syscall.Errno
		switch {
		case other == id, reuse && other.reuseAddr, id.afOnly && other.afOnly && ours.Is4() != theirs.Is4():
			continue
		case isAny(ours) || isAny(theirs):
			errno = syscall.EADDRNOTAVAIL
		case plain(ours) == plain(theirs):
			errno = syscall.EADDRINUSE
		default:
			continue
		}
		return verbs.Errorf(errno, "process %d has already bound %v", other.owner.PID, other.route.Src)
	}
	return nil
}

func (id *ID) releasePort() {
	if !id.holdsPort {
		return
	}
	id.holdsPort = false
	key := portKey{id.route.Space, id.route.Src.Port()}
	if id.m.ports[key] = slices.DeleteFunc(id.m.ports[key], func(o *ID) bool { return o == id }); len(id.m.ports[key]) == 0 {
		delete(id.m.ports, key)
	}
}

// Listen makes the id raise connect requests. Without a device it serves
// all of them, those that are registered later included.
func (id *ID) Listen() error {
	if err := id.ensureBound("listen", unspecified(loopback4)); err != nil {
		return err
	}
	if err := id.checkPort(id.route.Src, false); id.reuseAddr && err != nil {
		return err
	}
	for _, dev := range id.m.host.Devices() {
		if err := id.listenOn(dev); err != nil {
			id.closeStreamPorts(nil)
			return err
		}
	}
	id.state, id.reuseAddr = StateListen, false
	return nil
}

// listener returns the id that takes requests to dst on dev, or nil.
func (m *Manager) listener(dev *nic.Device, space mad.PortSpace, dst netip.AddrPort) *ID {
	for _, id := range m.ports[portKey{space, dst.Port()}] {
		if id.listensAt(dev) && id.answersTo(dst.Addr()) {
			return id
		}
	}
	return nil
}

func (id *ID) listensAt(dev *nic.Device) bool { return id.state == StateListen && id.serves(dev) }

func (id *ID) serves(dev *nic.Device) bool { return id.route.Device == nil || id.route.Device == dev }

func (id *ID) answersTo(dst netip.Addr) bool {
	own := id.route.Src.Addr()
	if isAny(own) {
		return !id.afOnly || own.Is4() == dst.Is4()
	}
	return plain(own) == plain(dst)
}

// offer makes an id for a request, and reports whether the listener took it.
func (id *ID) offer(route Route, conn connection, e Event) (*ID, bool) {
	child, err := id.m.NewID(id.owner, id.route.Space, id.qpType)
	if err != nil {
		return nil, false
	}
	route.Src, route.Dst = route.scoped(route.Src), route.scoped(route.Dst)
	child.route, child.state, child.passive, e.Type = route, StateConnect, true, ConnectRequest
	if !id.handler.Request(child, e) {
		child.Destroy()
		return nil, false
	}
	child.conn = conn
	return child, true
}
