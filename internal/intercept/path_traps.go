package intercept

import (
	"io"
	"math"

	"golang.org/x/sys/unix"
)

const noLink = unix.AT_SYMLINK_NOFOLLOW

// pathTraps lists the calls on the overlay.
//
// An absolute path ignores the call's directory, and the filter cannot see the
// path. But to trap every call that has a directory would make tree walkers
// several times slower. So the calls that are typical of them are trapped only if
// the directory is ours, or cannot be a walker's.
func pathTraps() []trap {
	tree, negative, stdio := between(treeWindowFirst, treeWindowLast), between(1<<31, math.MaxUint32), between(0, 2)
	noWalker := negative.or(stdio).or(tree) // AT_FDCWD is negative
	stat := func(flags uint32) condition {
		// With AT_EMPTY_PATH this is the C library's fstat.
		return negative.or(tree).or(inWindow()).or(stdio.or(lacks(flags, noLink)).and(lacks(flags, unix.AT_EMPTY_PATH)))
	}
	return append([]trap{
		// find, du, grep, rm and tar all open with these two flags.
		{unix.SYS_OPENAT, noWalker.or(lacks(2, unix.O_NOFOLLOW)).or(lacks(2, unix.O_NOCTTY)),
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

		{unix.SYS_MKDIRAT, noWalker, func(c *call) result { return c.create(c.at(0)) }},
		{unix.SYS_MKNODAT, noWalker, func(c *call) result { return c.create(c.at(0)) }},
		{unix.SYS_SYMLINKAT, always, func(c *call) result { return c.create(c.path(c.int(1), c.args[2], 0)) }},
		{unix.SYS_UNLINKAT, noWalker, func(c *call) result { return c.remove(c.at(0)) }},
		{unix.SYS_RENAMEAT, noWalker, func(c *call) result { return c.remove(c.at(0)) }},
		{unix.SYS_RENAMEAT2, noWalker, func(c *call) result { return c.remove(c.at(0)) }},
		{unix.SYS_FCHMODAT, noWalker, func(c *call) result { return c.chmod(c.at(0), c.int(2)) }},
		{unix.SYS_FCHOWNAT, noWalker, func(c *call) result { return c.refuse(c.at(c.int(4)), unix.EPERM) }},
		{unix.SYS_UTIMENSAT, noWalker, func(c *call) result { return c.touch(c.at(c.int(3))) }},

		{unix.SYS_GETDENTS64, tree, (*call).getdents},
		{unix.SYS_FCHDIR, tree, (*call).fchdir},
		{unix.SYS_FCHMOD, tree, func(c *call) result { return c.withOpened(func(*entry) result { return status(unix.EPERM) }) }},
		{unix.SYS_FSTATFS, tree, func(c *call) result { return c.withOpened(c.statfs) }},
		{unix.SYS_LSEEK, tree.and(equals(1, 0)).and(equals(2, io.SeekStart)), (*call).rewind},
		{unix.SYS_PREAD64, tree.and(equals(3, 0)), (*call).rewind},
	}, legacyTraps()...)
}
