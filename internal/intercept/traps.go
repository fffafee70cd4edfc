package intercept

import (
	"math"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// verbsIoctl is RDMA_VERBS_IOCTL of rdma/rdma_user_ioctl_cmds.h.
const verbsIoctl = 0xc0181b01

// A trap is a system call that the filter hands to us when a condition holds.
type trap struct {
	nr    int
	when  condition
	serve func(*call) result
}

// between holds if the first argument, taken as unsigned, is in a range.
func between(first, last uint32) condition {
	return condition{{{0, bpf.JumpGreaterOrEqual, first}, {0, bpf.JumpLessOrEqual, last}}}
}

func hasAny(arg, bits uint32) condition { return condition{{{arg, bpf.JumpBitsSet, bits}}} }

// traps lists every call that we may answer. Each trap costs microseconds and
// can be interrupted by a signal, so the conditions are as narrow as can be.
func traps() []trap {
	window, tree := inWindow(), between(treeWindowFirst, treeWindowLast)
	return append([]trap{
		{unix.SYS_WRITE, window, (*call).write},
		{unix.SYS_IOCTL, equals(1, verbsIoctl), (*call).ioctl},
		{unix.SYS_FSTAT, window.or(tree), func(c *call) result { return c.fstat(c.statAt(c.args[1])) }},
		{unix.SYS_DUP, window.or(tree), func(c *call) result { return c.duplicate(0, false) }},
		{unix.SYS_FCNTL, window.or(tree).and(equals(1, unix.F_DUPFD).or(equals(1, unix.F_DUPFD_CLOEXEC))),
			func(c *call) result { return c.duplicate(c.int(2), c.int(1) == unix.F_DUPFD_CLOEXEC) }},

		{unix.SYS_SOCKET, equals(0, unix.AF_NETLINK).and(equals(2, unix.NETLINK_RDMA)), (*call).socket},
		{unix.SYS_BIND, window, (*call).bind},
		{unix.SYS_SENDTO, window, (*call).sendto},
		{unix.SYS_SENDMSG, window, (*call).sendmsg},
		{unix.SYS_RECVFROM, window.and(hasAny(4, math.MaxUint32)), func(c *call) result { return c.nameSender(c.args[4], c.args[5]) }},
		{unix.SYS_RECVMSG, window, (*call).recvmsg},

		{unix.SYS_EXECVE, always, (*call).exec},
		{unix.SYS_EXECVEAT, always, (*call).exec},
	}, pathTraps()...)
}

func (c *call) duplicate(lowest int, cloexec bool) result {
	if inTreeWindow(c.int(0)) {
		return c.dupDirectory(lowest, cloexec)
	}
	return c.dup(lowest, cloexec)
}
