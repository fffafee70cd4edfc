package socket

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// socketBuffer is the size that we ask for, in each direction.
const socketBuffer = 8 << 20

// UDP is the RoCEv2 port of one local address.
type UDP struct {
	addr          netip.Addr
	ifindex       int
	receive       func(packets []rocev2.Packet, malformed int)
	socket        *socket
	receiveBuffer int

	mu     sync.Mutex
	sender sender
	groups map[netip.Addr]*group // nil once closed
}

// group is a multicast group. It has a socket of its own, since one that is
// bound to a unicast address receives nothing else.
type group struct {
	socket *socket
	joins  int
}

// ListenUDP binds port 4791 of addr. It calls receive with each batch of good
// packets, which are valid only during the call, and the number of datagrams
// that had a bad ICRC or did not decode. Calls for different multicast groups
// and for unicast may overlap.
func ListenUDP(addr netip.Addr, receive func(packets []rocev2.Packet, malformed int)) (*UDP, error) {
	return listenUDP(addr.Unmap(), receive, true)
}

func listenUDP(addr netip.Addr, receive func([]rocev2.Packet, int), offload bool) (*UDP, error) {
	ifc, err := interfaceOf(addr)
	if err != nil {
		return nil, err
	}
	u := &UDP{addr: addr, ifindex: ifc.Index, receive: receive, groups: map[netip.Addr]*group{}}
	u.socket, err = openSocket(addr, u.ifindex, func(fd int) (err error) {
		// Where Linux has no offload, each packet is a datagram of its own.
		offload = offload && setOptions(fd, option{unix.SOL_UDP, unix.UDP_GRO, 1}, option{unix.SOL_UDP, unix.UDP_SEGMENT, 0}) == nil
		if u.receiveBuffer, err = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF); err != nil {
			return err
		}
		return u.setSendOptions(fd)
	})
	if err != nil {
		return nil, fmt.Errorf("listening on UDP %v: %w", netip.AddrPortFrom(addr, rocev2.Port), err)
	}
	u.sender.init(u, offload)
	go u.read(u.socket, addr, unicastBatch, maxDatagram)
	return u, nil
}

// setSendOptions forbids fragmentation. On a socket that is not connected, that
// also makes the IPv4 ID predictable, as the ICRC needs it to be.
func (u *UDP) setSendOptions(fd int) error {
	if u.addr.Is6() {
		return setOptions(fd,
			option{unix.SOL_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_DO},
			option{unix.SOL_IPV6, unix.IPV6_AUTOFLOWLABEL, 0},
			option{unix.SOL_IPV6, unix.IPV6_MULTICAST_IF, u.ifindex})
	}
	return errors.Join(
		setOptions(fd, option{unix.SOL_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO}),
		unix.SetsockoptIPMreqn(fd, unix.SOL_IP, unix.IP_MULTICAST_IF, &unix.IPMreqn{Ifindex: int32(u.ifindex)}))
}

// ReceiveBuffer returns the size of the socket's receive buffer. Linux counts
// its own overhead against it: up to as much again as a datagram's length,
// and about 800 bytes.
func (u *UDP) ReceiveBuffer() int { return u.receiveBuffer }

// Join starts receiving what others send to a multicast group, on the
// interface that has the local address. Joins are counted.
func (u *UDP) Join(addr netip.Addr) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	addr = addr.Unmap()
	switch {
	case u.groups == nil:
		return net.ErrClosed
	case !addr.IsMulticast() || addr.Is4() != u.addr.Is4():
		return verbs.Errorf(unix.EINVAL, "%v is not a multicast group that %v can join", addr, u.addr)
	case u.groups[addr] != nil:
		u.groups[addr].joins++
		return nil
	}
	s, err := openSocket(addr, u.ifindex, func(fd int) error { return u.addMembership(fd, addr) })
	if err != nil {
		return fmt.Errorf("joining multicast group %v: %w", addr, err)
	}
	u.groups[addr] = &group{socket: s, joins: 1}
	go u.read(s, addr, multicastBatch, maxPacket)
	return nil
}

func (u *UDP) addMembership(fd int, addr netip.Addr) error {
	// Other members on this machine bind the same address, maybe for other interfaces.
	err := setOptions(fd, option{unix.SOL_SOCKET, unix.SO_REUSEADDR, 1}, option{unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, u.ifindex})
	switch {
	case err != nil:
		return err
	case addr.Is4():
		return unix.SetsockoptIPMreqn(fd, unix.SOL_IP, unix.IP_ADD_MEMBERSHIP, &unix.IPMreqn{Multiaddr: addr.As4(), Ifindex: int32(u.ifindex)})
	}
	return unix.SetsockoptIPv6Mreq(fd, unix.SOL_IPV6, unix.IPV6_JOIN_GROUP, &unix.IPv6Mreq{Multiaddr: addr.As16(), Interface: uint32(u.ifindex)})
}

// Leave undoes one Join.
func (u *UDP) Leave(addr netip.Addr) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	addr = addr.Unmap()
	g := u.groups[addr]
	if g == nil {
		return verbs.Errorf(unix.EINVAL, "%v has not joined multicast group %v", u.addr, addr)
	}
	if g.joins--; g.joins > 0 {
		return nil
	}
	delete(u.groups, addr)
	return g.socket.file.Close()
}

// Close leaves all groups and frees the port.
func (u *UDP) Close() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	err := u.socket.file.Close()
	for _, g := range u.groups {
		err = errors.Join(err, g.socket.file.Close())
	}
	u.groups = nil
	return err
}

// socket is a UDP socket on port 4791. Package net cannot make it, because it
// binds the wildcard when given a multicast address.
type socket struct {
	file *os.File
	raw  syscall.RawConn
}

// openSocket calls configure before it binds.
func openSocket(addr netip.Addr, ifindex int, configure func(fd int) error) (*socket, error) {
	family, options := unix.AF_INET6, []option{
		{unix.SOL_IPV6, unix.IPV6_RECVTCLASS, 1}, {unix.SOL_IPV6, unix.IPV6_RECVHOPLIMIT, 1}, {unix.SOL_IPV6, ipv6FlowInfo, 1},
		{unix.SOL_UDP, unix.UDP_NO_CHECK6_RX, 1}, // RoCEv2 relies on the ICRC, and leaves the UDP checksum zero
	}
	var name unix.Sockaddr = &unix.SockaddrInet6{Addr: addr.As16(), Port: rocev2.Port, ZoneId: uint32(ifindex)}
	if addr.Is4() {
		family, options = unix.AF_INET, []option{{unix.SOL_IP, unix.IP_RECVTOS, 1}, {unix.SOL_IP, unix.IP_RECVTTL, 1}}
		name = &unix.SockaddrInet4{Addr: addr.As4(), Port: rocev2.Port}
	}
	fd, err := unix.Socket(family, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	s := &socket{file: os.NewFile(uintptr(fd), "udp")}
	s.raw, err = s.file.SyscallConn()
	if err = errors.Join(err, setOptions(fd, options...), growBuffers(fd), configure(fd)); err == nil {
		err = unix.Bind(fd, name)
	}
	if err != nil {
		return nil, errors.Join(err, s.file.Close())
	}
	return s, nil
}

// growBuffers goes past net.core.rmem_max and wmem_max if we may, and else up to them.
func growBuffers(fd int) error {
	set := func(receive, send int) error {
		return setOptions(fd, option{unix.SOL_SOCKET, receive, socketBuffer}, option{unix.SOL_SOCKET, send, socketBuffer})
	}
	if set(unix.SO_RCVBUFFORCE, unix.SO_SNDBUFFORCE) == nil {
		return nil
	}
	return set(unix.SO_RCVBUF, unix.SO_SNDBUF)
}
