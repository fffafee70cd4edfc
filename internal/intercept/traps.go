package intercept

import (
	"io"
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

// pathTraps lists the calls on the overlay.
//
// The filter cannot see whether a path is absolute, and so ignores its
// directory. But tree walkers make most of the calls that have a directory, and
// they follow no links. So those calls are trapped only if the directory is ours,
// or cannot be a walker's.
func pathTraps() []trap {
	const noLink = unix.AT_SYMLINK_NOFOLLOW
	tree := between(treeWindowFirst, treeWindowLast)
	noWalker := between(1<<31, math.MaxUint32).or(tree) // negative, as AT_FDCWD is
	stat := func(flags uint32) condition {
		return noWalker.or(inWindow()).or(lacks(flags, noLink|unix.AT_EMPTY_PATH)).or(between(0, 2).and(lacks(flags, unix.AT_EMPTY_PATH)))
	}
	return append([]trap{
		{unix.SYS_OPENAT, noWalker.or(between(0, 2)).or(lacks(2, unix.O_NOFOLLOW)).or(hasAny(2, unix.O_PATH)),
			func(c *call) result { return c.open(c.at(0), c.int(2)) }},
		{unix.SYS_OPENAT2, always, (*call).openat2},
		{sysFstatat, stat(3), func(c *call) result { return c.stat(c.at(c.int(3)), c.statAt(c.args[2])) }},
		{unix.SYS_STATX, stat(2), func(c *call) result { return c.stat(c.at(c.int(2)), c.statxAt(c.args[4])) }},
		{unix.SYS_FACCESSAT, always, func(c *call) result { return c.access(c.at(0), c.int(2)) }},
		{unix.SYS_FACCESSAT2, always, func(c *call) result { return c.access(c.at(c.int(3)), c.int(2)) }},
		{unix.SYS_READLINKAT, always, func(c *call) result { return c.readlink(c.at(0), c.args[2], c.int(3)) }},
		{unix.SYS_STATFS, always, func(c *call) result { return c.withPath(c.named(0), c.statfs) }},
		{unix.SYS_GETXATTR, always, func(c *call) result { return c.getxattr(0) }},
		{unix.SYS_LGETXATTR, always, func(c *call) result { return c.getxattr(noLink) }},
		{unix.SYS_LISTXATTR, always, func(c *call) result { return c.listxattr(0) }},
		{unix.SYS_LLISTXATTR, always, func(c *call) result { return c.listxattr(noLink) }},
		{unix.SYS_CHDIR, always, (*call).chdir},
		{unix.SYS_GETCWD, always, (*call).getcwd},

		{unix.SYS_MKDIRAT, noWalker, func(c *call) result { return c.mkdir(c.at(0)) }},
		{unix.SYS_UNLINKAT, noWalker, func(c *call) result { return c.remove(c.at(0)) }},
		{unix.SYS_RENAMEAT, noWalker, func(c *call) result { return c.remove(c.at(0)) }},
		{unix.SYS_RENAMEAT2, noWalker, func(c *call) result { return c.remove(c.at(0)) }},
		{unix.SYS_FCHMODAT, noWalker, func(c *call) result { return c.chmod(c.at(0), c.int(2)) }},

		{unix.SYS_GETDENTS64, tree, (*call).getdents},
		{unix.SYS_FCHDIR, tree, (*call).fchdir},
		{unix.SYS_FCHMOD, tree, func(c *call) result { return c.chmod(pathArg{c.int(0), "", true, unix.AT_EMPTY_PATH}, c.int(1)) }},
		{unix.SYS_FSTATFS, tree, func(c *call) result { return c.withOpened(c.statfs) }},
		{unix.SYS_LSEEK, tree.and(equals(1, 0)).and(equals(2, io.SeekStart)), (*call).rewind},
		{unix.SYS_PREAD64, tree.and(equals(3, 0)), (*call).rewind},
	}, legacyTraps()...)
}

func (c *call) duplicate(lowest int, cloexec bool) result {
	if inTreeWindow(c.int(0)) {
		return c.dupDirectory(lowest, cloexec)
	}
	return c.dup(lowest, cloexec)
}
