package intercept

import "golang.org/x/sys/unix"

const (
	auditArch  = unix.AUDIT_ARCH_X86_64
	sysFstatat = unix.SYS_NEWFSTATAT
)

// legacyTraps lists the calls that newer architectures have only in their *at form.
func legacyTraps() []trap {
	return []trap{
		{unix.SYS_OPEN, always, func(c *call) result { return c.open(c.named(0), c.int(1)) }},
		{unix.SYS_STAT, always, func(c *call) result { return c.stat(c.named(0), c.statAt(c.args[1])) }},
		{unix.SYS_LSTAT, always, func(c *call) result { return c.stat(c.named(noLink), c.statAt(c.args[1])) }},
		{unix.SYS_ACCESS, always, func(c *call) result { return c.access(c.named(0), c.int(1)) }},
		{unix.SYS_READLINK, always, func(c *call) result { return c.readlink(c.named(0), c.args[1], c.int(2)) }},
		{unix.SYS_MKDIR, always, func(c *call) result { return c.create(c.named(0)) }},
		{unix.SYS_SYMLINK, always, func(c *call) result { return c.create(c.path(unix.AT_FDCWD, c.args[1], 0)) }},
		{unix.SYS_CHOWN, always, func(c *call) result { return c.refuse(c.named(0), unix.EPERM) }},
		{unix.SYS_RMDIR, always, func(c *call) result { return c.remove(c.named(0)) }},
		{unix.SYS_UNLINK, always, func(c *call) result { return c.remove(c.named(0)) }},
		{unix.SYS_RENAME, always, func(c *call) result { return c.remove(c.named(0)) }},
		{unix.SYS_CHMOD, always, func(c *call) result { return c.chmod(c.named(0), c.int(1)) }},
	}
}

// forkCalls are the calls that do nothing but fork.
var forkCalls = []int{unix.SYS_FORK}
