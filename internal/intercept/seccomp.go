package intercept

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// notification is struct seccomp_notif of linux/seccomp.h.
type notification struct {
	id    uint64
	tid   uint32
	flags uint32
	nr    int32
	arch  uint32
	ip    uint64
	args  [6]uint64
}

// response is struct seccomp_notif_resp.
type response struct {
	id    uint64
	value int64
	errno int32 // negated
	flags uint32
}

// addFDRequest is struct seccomp_notif_addfd.
type addFDRequest struct {
	id          uint64
	flags       uint32
	source      uint32
	target      uint32
	targetFlags uint32
}

// anyFD asks addFD for the lowest free number.
const anyFD = -1

// listener is the descriptor of seccomp_unotify(2).
type listener int

func (l listener) ioctl(request uintptr, arg unsafe.Pointer) (int, error) {
	for {
		n, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l), request, uintptr(arg))
		if errno == 0 {
			return int(n), nil
		} else if errno != unix.EINTR {
			return 0, errno
		}
	}
}

// receive waits for a trapped call. It returns false if there can be no more.
func (l listener) receive(n *notification) bool {
	for {
		*n = notification{}
		_, err := l.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(n))
		if err != unix.ENOENT {
			return err == nil
		}
		// Either a signal withdrew the call, or the last program has gone.
		fds := []unix.PollFd{{Fd: int32(l)}}
		if _, err := unix.Poll(fds, 0); err == nil && fds[0].Revents&unix.POLLHUP != 0 {
			return false
		}
	}
}

// send reports whether the response reached a caller that was still waiting.
func (l listener) send(r response) bool {
	_, err := l.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&r))
	return err == nil
}

// waiting reports whether the caller is still there. If so, what was opened by
// its thread id up to now belongs to it, and not to a later user of that id.
func (l listener) waiting(id uint64) bool {
	_, err := l.ioctl(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&id))
	return err == nil
}

// addFD copies source into the caller as target, replacing what is there.
//
// SECCOMP_ADDFD_FLAG_SEND would save a call, but if a signal interrupts it,
// as the Go runtime's own do, the program is told that it got descriptor 0.
func (l listener) addFD(id uint64, source, target int, cloexec bool) (int, error) {
	req := addFDRequest{id: id, source: uint32(source)}
	if target != anyFD {
		req.flags, req.target = unix.SECCOMP_ADDFD_FLAG_SETFD, uint32(target)
	}
	if cloexec {
		req.targetFlags = unix.O_CLOEXEC
	}
	return l.ioctl(unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&req))
}

// pinCaller makes sure that no signal can now undo the call. Until Linux 6.17 a
// caller that a signal has woken drops a response that comes before it runs
// again, and repeats the call. A request that the caller must refuse in person
// moves it into the wait that only a fatal signal ends.
func (l listener) pinCaller(id uint64) {
	const impossible = 1<<31 - 1
	_, _ = l.addFD(id, int(l), impossible, true)
}

// dropsResponses reports whether this kernel may need pinCaller.
func dropsResponses() bool {
	var name unix.Utsname
	var major, minor int
	if unix.Uname(&name) == nil {
		_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &major, &minor)
	}
	return major < 6 || major == 6 && minor < 17
}
