package intercept

import (
	"encoding/binary"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"gsiw/internal/procmem"
	"gsiw/internal/uapi"
)

const (
	maxNetlinkRequest = 64 << 10
	// maxBacklog is how many datagrams may await a slow reader before its next
	// request is refused.
	maxBacklog = 64
	// readerPatience is how many seconds a reader may leave its socket full.
	readerPatience = 30
	// maxSlowReaders bounds the sockets with a backlog, each of which takes a thread.
	maxSlowReaders = 64
)

var slowReaders = make(chan struct{}, maxSlowReaders)

// netlinkSocket is a program's NETLINK_RDMA socket. It really is one of
// NETLINK_USERSOCK, to which any process may send, so the replies need no
// copying. We keep no descriptor of it, only its address.
type netlinkSocket struct {
	port uint32

	mu      sync.Mutex
	backlog [][]byte // a goroutine is sending these, if there are any
}

type socketTable struct {
	mu      sync.Mutex
	byID    map[uapi.FileID]*netlinkSocket
	byPort  map[uint32]uapi.FileID
	pruneAt int
}

// userSocket returns a socket bound to port or, given 0, to any free one.
func userSocket(port uint32, flags int) (int, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|flags, unix.NETLINK_USERSOCK)
	if err != nil {
		return 0, err
	}
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Pid: port}); err != nil {
		closeFD(fd)
		return 0, err
	}
	return fd, nil
}

func (t *socketTable) add(fd int) error {
	id, err := uapi.IdentifyFD(fd)
	if err != nil {
		return err
	}
	addr, err := unix.Getsockname(fd)
	if err != nil {
		return err
	}
	port := addr.(*unix.SockaddrNetlink).Pid
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.byID) >= t.pruneAt {
		t.prune()
	}
	delete(t.byID, t.byPort[port]) // the port's last user has been closed
	t.byID[id], t.byPort[port] = &netlinkSocket{port: port}, id
	return nil
}

// prune forgets the sockets that have been closed, whose ports are free again.
func (t *socketTable) prune() {
	byID, byPort := map[uapi.FileID]*netlinkSocket{}, map[uint32]uapi.FileID{}
	for id, s := range t.byID {
		if fd, err := userSocket(s.port, 0); err == nil {
			closeFD(fd)
		} else {
			byID[id], byPort[s.port] = s, id
		}
	}
	t.byID, t.byPort, t.pruneAt = byID, byPort, 2*len(byID)+64
}

func (t *socketTable) find(id uapi.FileID) *netlinkSocket {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byID[id]
}

func (c *call) socket() result {
	// This is how libibverbs begins to look for devices.
	if procmem.Peek(c.thread(), 0, make([]byte, 1)) == unix.EPERM {
		c.sayHidden()
		return pass
	}
	flags := c.int(1) & (unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC)
	if kind := c.int(1) &^ flags; kind != unix.SOCK_RAW && kind != unix.SOCK_DGRAM {
		return status(unix.ESOCKTNOSUPPORT)
	}
	fd, err := userSocket(0, flags)
	if err != nil {
		return status(err)
	}
	defer closeFD(fd)
	if err := c.sockets.add(fd); err != nil {
		return status(err)
	}
	return returns(c.installInWindow(fd, 0, flags&unix.SOCK_CLOEXEC != 0))
}

// bind succeeds and does nothing, since the socket is bound already. Netlink
// libraries go on to ask getsockname for their port.
func (c *call) bind() result {
	t := c.target()
	defer t.done()
	if t.socket == nil {
		return pass
	}
	return status(nil)
}

func (c *call) sendto() result {
	t := c.target()
	defer t.done()
	if t.socket == nil {
		c.noteDump()
		return pass
	}
	return c.sendBuffer(t)
}

// sendBuffer serves write and sendto, whose first three arguments agree.
func (c *call) sendBuffer(t target) result {
	if err := c.attach(t.process); err != nil {
		return status(err)
	}
	return c.request(t.socket, []iovec{{c.args[1], c.args[2]}})
}

// iovec is struct iovec, and messageHead the start of struct msghdr.
type (
	iovec       struct{ Base, Len uint64 }
	messageHead struct{ Name, NameLen, Iov, IovLen uint64 }
)

func (c *call) sendmsg() result {
	const maxIovecs = 1024 // UIO_MAXIOV
	t := c.target()
	defer t.done()
	if t.socket == nil {
		return pass
	}
	if err := c.attach(t.process); err != nil {
		return status(err)
	}
	var msg messageHead
	if err := c.decode(c.args[1], &msg); err != nil {
		return status(err)
	}
	if msg.IovLen > maxIovecs {
		return status(unix.EMSGSIZE)
	}
	parts := make([]iovec, msg.IovLen)
	if err := c.decode(msg.Iov, parts); err != nil {
		return status(err)
	}
	return c.request(t.socket, parts)
}

func (c *call) recvmsg() result {
	if r := c.receiveAliases(); r != pass {
		return r
	}
	var msg messageHead
	if procmem.Peek(c.thread(), c.args[1], bytesOf(&msg)) != nil {
		return pass
	}
	return c.nameSender(msg.Name, c.args[1]+uint64(unsafe.Offsetof(msg.NameLen)))
}

// nameSender makes the next datagram seem to come from the kernel, which is port
// 0. It stores that address, and leaves Linux room for the family alone. Linux
// reports the whole length all the same.
func (c *call) nameSender(addr, lengthAddr uint64) result {
	t := c.target()
	defer t.done()
	var room int32
	if t.socket == nil || addr == 0 || procmem.Peek(c.thread(), lengthAddr, bytesOf(&room)) != nil {
		return pass
	}
	kernel := unix.RawSockaddrNetlink{Family: unix.AF_NETLINK}
	beforePort := int32(unsafe.Offsetof(kernel.Pid))
	if room > beforePort && c.copyOut(addr, bytesOf(&kernel)[:min(room, unix.SizeofSockaddrNetlink)]) == nil {
		_ = c.copyOut(lengthAddr, bytesOf(&beforePort))
	}
	return pass
}

// decode fills a value of fixed size from the caller's memory.
func (c *call) decode(addr uint64, value any) error {
	data, err := c.copyIn(addr, binary.Size(value))
	if err == nil {
		_, err = binary.Decode(data, binary.NativeEndian, value)
	}
	return err
}

// request gathers one datagram, and has the kernel answer it.
func (c *call) request(s *netlinkSocket, parts []iovec) result {
	var request []byte
	for _, part := range parts {
		if part.Len > uint64(maxNetlinkRequest-len(request)) {
			return status(unix.EMSGSIZE)
		}
		data, err := c.copyIn(part.Base, int(part.Len))
		if err != nil {
			return status(err)
		}
		request = append(request, data...)
	}
	c.files.reap(c.server)
	c.once = true
	return returns(len(request), s.deliver(c.kernel.Netlink(c, request)))
}

// deliver sends what fits in the reader's socket now, and the rest of a long
// dump as the reader makes room.
func (s *netlinkSocket) deliver(replies [][]byte) error {
	for _, datagram := range replies {
		address(datagram, s.port)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.backlog) > maxBacklog {
		return unix.ENOBUFS
	} else if len(s.backlog) > 0 {
		s.backlog = append(s.backlog, replies...)
		return nil
	}
	sender, err := userSocket(0, 0)
	if err != nil {
		return err
	}
	for i, datagram := range replies {
		if err = s.send(sender, datagram, unix.MSG_DONTWAIT); err == unix.EAGAIN {
			select {
			case slowReaders <- struct{}{}:
				s.backlog = replies[i:]
				go s.drain(sender, datagram)
				return nil
			default:
				err = unix.ENOBUFS
			}
		}
		if err != nil {
			break
		}
	}
	closeFD(sender)
	return err
}

// drain sends the backlog, which begins with next, and closes sender.
func (s *netlinkSocket) drain(sender int, next []byte) {
	defer func() { <-slowReaders }()
	defer closeFD(sender)
	_ = unix.SetsockoptTimeval(sender, unix.SOL_SOCKET, unix.SO_SNDTIMEO, &unix.Timeval{Sec: readerPatience})
	for {
		err := s.send(sender, next, 0)
		s.mu.Lock()
		if s.backlog = s.backlog[1:]; err != nil || len(s.backlog) == 0 {
			s.backlog = nil
			s.mu.Unlock()
			return
		}
		next = s.backlog[0]
		s.mu.Unlock()
	}
}

func (s *netlinkSocket) send(sender int, datagram []byte, flags int) error {
	for {
		err := unix.Sendto(sender, datagram, flags, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Pid: s.port})
		if err != unix.EINTR {
			return err
		}
	}
}

// address sets nlmsg_pid in each message of a datagram.
func address(datagram []byte, port uint32) {
	for len(datagram) >= unix.SizeofNlMsghdr {
		binary.NativeEndian.PutUint32(datagram[unsafe.Offsetof(unix.NlMsghdr{}.Pid):], port)
		size := max(int(binary.NativeEndian.Uint32(datagram)), unix.SizeofNlMsghdr)
		size = (size + unix.NLMSG_ALIGNTO - 1) &^ (unix.NLMSG_ALIGNTO - 1)
		datagram = datagram[min(size, len(datagram)):]
	}
}
