package intercept

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"gsiw/internal/procmem"
)

// verbsIoctl is RDMA_VERBS_IOCTL of rdma/rdma_user_ioctl_cmds.h.
const verbsIoctl = 0xc0181b01

// A trap is a system call that the filter hands to us when a condition holds.
type trap struct {
	nr    int
	when  condition
	serve func(*call) result
}

// notForWriting holds for open flags that might name something of ours.
func notForWriting(arg uint32) condition { return lacks(arg, unix.O_WRONLY|unix.O_CREAT) }

// traps lists every call that we may answer. Each trap costs microseconds and
// can be interrupted by a signal, so the conditions are as narrow as can be.
// In particular a path relative to a directory descriptor needs no trap: one
// of our directories is a real directory.
func traps(restartAll bool) []trap {
	window, cwd := inWindow(), equals(0, unix.AT_FDCWD)
	handlers := equals(0, int64(unix.SIGCHLD))
	if restartAll {
		handlers = always
	}
	return append([]trap{
		{unix.SYS_WRITE, window, (*call).write},
		{unix.SYS_IOCTL, equals(1, verbsIoctl), (*call).ioctl},
		{unix.SYS_FSTAT, window, func(c *call) result { return c.statFD(c.statAt(c.args[1])) }},
		{unix.SYS_DUP, window, func(c *call) result { return c.dup(0, false) }},
		{unix.SYS_FCNTL, window.and(equals(1, unix.F_DUPFD).or(equals(1, unix.F_DUPFD_CLOEXEC))),
			func(c *call) result { return c.dup(c.int(2), c.int(1) == unix.F_DUPFD_CLOEXEC) }},

		{unix.SYS_SOCKET, equals(0, unix.AF_NETLINK).and(equals(2, unix.NETLINK_RDMA)), (*call).socket},
		{unix.SYS_BIND, window, (*call).bind},
		{unix.SYS_SENDTO, window, (*call).sendto},
		{unix.SYS_SENDMSG, window, (*call).sendmsg},

		{unix.SYS_OPENAT, cwd.and(notForWriting(2)), func(c *call) result { return c.open(c.args[1], c.int(2)) }},
		{unix.SYS_OPENAT2, cwd, (*call).openat2},
		{sysFstatat, cwd.or(window), func(c *call) result { return c.fstatat(c.int(3), c.statAt(c.args[2])) }},
		{unix.SYS_STATX, cwd.or(window), func(c *call) result { return c.fstatat(c.int(2), c.statxAt(c.args[4])) }},
		{unix.SYS_FACCESSAT, cwd, func(c *call) result { return c.access(c.args[1], c.int(2), 0) }},
		{unix.SYS_FACCESSAT2, cwd, func(c *call) result { return c.access(c.args[1], c.int(2), c.int(3)) }},
		{unix.SYS_READLINKAT, cwd, func(c *call) result { return c.readlink(c.args[1], c.args[2], c.int(3)) }},
		{unix.SYS_GETXATTR, always, (*call).xattr},
		{unix.SYS_LGETXATTR, always, (*call).xattr},
		{unix.SYS_LISTXATTR, always, (*call).xattr},
		{unix.SYS_LLISTXATTR, always, (*call).xattr},
		{unix.SYS_CHDIR, always, (*call).chdir},

		{unix.SYS_EXECVE, always, (*call).exec},
		{unix.SYS_EXECVEAT, always, (*call).exec},
		{unix.SYS_RT_SIGACTION, handlers, (*call).sigaction},
	}, legacyTraps()...)
}

// sigaction adds SA_RESTART to a handler. A signal that comes before we have
// received a trapped call interrupts it, and no program expects EINTR from
// stat: a shell with many children would find files missing.
func (c *call) sigaction() result {
	const sigIgn, saRestart, flagsOffset = 1, 0x10000000, 8
	var head [16]byte // sa_handler, sa_flags
	if c.args[1] == 0 || procmem.Peek(c.thread(), c.args[1], head[:]) != nil {
		return pass
	}
	handler, flags := binary.NativeEndian.Uint64(head[:]), binary.NativeEndian.Uint64(head[flagsOffset:])
	if handler > sigIgn && flags&saRestart == 0 {
		_ = c.copyOut(c.args[1]+flagsOffset, binary.NativeEndian.AppendUint64(nil, flags|saRestart))
	}
	return pass
}
