package socket

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"

	"gsiw/verbs"
)

// ipv6FlowInfo is IPV6_FLOWINFO of linux/in6.h, which package unix lacks.
const ipv6FlowInfo = 11

// mmsghdr is struct mmsghdr of linux/socket.h.
type mmsghdr struct {
	unix.Msghdr
	n uint32
}

// envelope is what a mmsghdr points to, apart from the data.
type envelope struct {
	iov     unix.Iovec
	control [4 * (unix.SizeofCmsghdr + 8)]byte
	name    unix.RawSockaddrInet6 // or a RawSockaddrInet4, which has its port in the same place
}

// header returns a message for data with n bytes of control messages.
func (e *envelope) header(data []byte, n int) mmsghdr {
	e.iov.Base = unsafe.SliceData(data)
	e.iov.SetLen(len(data))
	m := mmsghdr{Msghdr: unix.Msghdr{
		Name: (*byte)(unsafe.Pointer(&e.name)), Namelen: unix.SizeofSockaddrInet6,
		Iov: &e.iov, Iovlen: 1, Control: &e.control[0],
	}}
	m.SetControllen(n)
	return m
}

func (e *envelope) name4() *unix.RawSockaddrInet4 {
	return (*unix.RawSockaddrInet4)(unsafe.Pointer(&e.name))
}

func (e *envelope) port() []byte { return (*[2]byte)(unsafe.Pointer(&e.name.Port))[:] }

func (e *envelope) setPeer(addr netip.Addr, port uint16, ifindex int) {
	if addr.Is4() {
		*e.name4() = unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: addr.As4()}
	} else {
		// Linux ignores the scope of an address that is not link-local.
		e.name = unix.RawSockaddrInet6{Family: unix.AF_INET6, Addr: addr.As16(), Scope_id: uint32(ifindex)}
	}
	binary.BigEndian.PutUint16(e.port(), port)
}

func (e *envelope) peer() (verbs.GID, uint16) {
	gid := verbs.GID(e.name.Addr)
	if e.name.Family == unix.AF_INET {
		gid = verbs.GIDOf(netip.AddrFrom4(e.name4().Addr))
	}
	return gid, binary.BigEndian.Uint16(e.port())
}

// addControl extends a run of control messages, within its capacity, by one
// with n bytes of data. It returns the run and the data.
func addControl(run []byte, level, kind int32, n int) (extended, data []byte) {
	extended = run[:len(run)+unix.CmsgSpace(n)]
	h := (*unix.Cmsghdr)(unsafe.Pointer(&extended[len(run)]))
	h.Level, h.Type = level, kind
	h.SetLen(unix.CmsgLen(n))
	return extended, extended[len(run)+unix.CmsgLen(0):][:n]
}

func addIntControl(run []byte, level, kind int32, value uint8) []byte {
	run, data := addControl(run, level, kind, 4)
	binary.NativeEndian.PutUint32(data, uint32(value))
	return run
}

// nextControl splits off the first of the control messages that Linux wrote.
func nextControl(run []byte) (h *unix.Cmsghdr, data, rest []byte) {
	h = (*unix.Cmsghdr)(unsafe.Pointer(&run[0]))
	data = run[unix.CmsgLen(0):h.Len]
	return h, data, run[min(unix.CmsgSpace(len(data)), len(run)):]
}

// mmsg calls sendmmsg or recvmmsg. They do not block, so the scheduler is not
// told, and does not wake another thread to stand in for this one.
func mmsg(call, fd uintptr, messages []mmsghdr) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(call, fd, uintptr(unsafe.Pointer(&messages[0])), uintptr(len(messages)), unix.MSG_DONTWAIT, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}
