// Package uapi is the seam between the process that traps a program's system
// calls and whatever plays the kernel for it. The packages below this one
// implement the Linux RDMA interfaces on the kernel's side of the seam.
//
// Only bytes, descriptors and errnos cross the seam, so its two sides may be
// in different processes.
package uapi

import (
	"errors"
	"syscall"

	"gsiw/internal/stack"
	"gsiw/verbs"
)

// Kernel is the RDMA subsystem as programs see it. Its methods, and those of
// its files, may be called concurrently.
type Kernel interface {
	// Root names the directory whose sys and dev/infiniband stand in for the
	// host's. It is read without calling the Kernel, so that looking at a path
	// never waits for the engine. The tree may change at any time, and its
	// symbolic links must be relative.
	//
	// It replaces /dev/infiniband, /sys/class/infiniband*,
	// /sys/devices/virtual/infiniband* and rdma_cm of the misc class. Elsewhere
	// under /sys it adds what the host lacks, such as a PCI bus of its own.
	//
	// A device node is a regular file that holds "MAJOR:MINOR\n".
	Root() string

	// Refresh brings up to date a file that is about to be opened, given by its
	// path from Root. It is called for a directory named counters or hw_counters,
	// and for the files in one, which change too often to be kept current.
	Refresh(path string)

	// Open opens the node of /dev/infiniband with the given base name.
	Open(c Caller, name string) (File, error)

	// Netlink answers one datagram sent to a NETLINK_RDMA socket with any
	// number of datagrams. Their nlmsg_pid fields are filled in on delivery.
	Netlink(c Caller, request []byte) [][]byte
}

// File is an open device node. An error from it reaches the program as
// Errno(err).
type File interface {
	// Backing is what the program's descriptor really refers to, and so what
	// its mmap, poll and read act on. It must stay open until Release.
	Backing() Backing

	// Write serves write(2) and returns its result. Data is a copy of the
	// program's whole buffer, valid until Write returns. Write must not wait:
	// see ErrWouldBlock.
	Write(c Caller, data []byte) (int, error)

	// Ioctl serves RDMA_VERBS_IOCTL, whose header is at addr in the caller.
	Ioctl(c Caller, addr uint64) error

	// Release is called once, when the last descriptor and mapping of the file
	// have gone and no other method of it is running.
	Release()
}

// Backing is an *Arena or a *Pipe.
type Backing interface {
	// FD is the kernel's descriptor: a memfd, or the write end of a pipe.
	FD() int
}

// ErrWouldBlock, from the Write of a file backed by a Pipe, says that there is
// nothing to deliver yet. The program gets EAGAIN if it set O_NONBLOCK.
// Otherwise the Write is made again once the pipe is readable.
var ErrWouldBlock error = &verbs.Error{Errno: syscall.EAGAIN, Reason: "no event is queued"}

// Caller is the thread that made a system call. It is valid only until the
// method that was given it returns.
type Caller interface {
	// Process returns the caller's process, which may be kept.
	Process() Process

	// Install gives the caller a blocking, close-on-exec descriptor for the
	// read end of a Pipe, and returns its number. It waits for the caller to
	// be scheduled, so it is best called with no lock held.
	Install(pipe Backing) (int, error)

	// Identify tells what one of the caller's descriptors refers to, for
	// comparison with Pipe.ID. It fails with EBADF if that is not open.
	Identify(fd int) (FileID, error)

	// IfLost arranges for undo to be called, soon after the current method
	// of a File has returned, if its result could not be delivered to the caller
	// and the file is still open.
	IfLost(undo func())

	// Stack says where the program made the call, or is nil. It may read files
	// for a while, so it must be called with no lock held.
	Stack() stack.Stack

	// Sampler returns a function, which may be kept, that says in the same way
	// where the thread is by then.
	Sampler() func() stack.Stack
}

// Process is one program image. Its memory fails for ever once it has exited
// or executed another program, and the next image is another Process.
type Process interface {
	verbs.Memory

	PID() int
	// Name is the command name, as in /proc/PID/comm.
	Name() string
	// CheckRange fails with EFAULT unless the whole range is mapped for
	// reading or, if write is set, for writing.
	CheckRange(addr, length uint64, write bool) error
	// Pin is CheckRange for a registration, and also refuses what Linux cannot
	// pin. It returns the process as a NIC reaches it, which is still a Process.
	Pin(addr, length uint64, write bool) (verbs.Memory, error)
	// Pinned is what Pin returns, for rings, which a profile checks by itself.
	Pinned() Process
}

// FileID tells open files apart across processes.
type FileID struct{ Dev, Ino uint64 }

// Errno returns the errno in err's chain: 0 for nil, and EIO if it has none.
func Errno(err error) syscall.Errno {
	if err == nil {
		return 0
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return syscall.EIO
}
