package intercept

import "golang.org/x/sys/unix"

const (
	auditArch  = unix.AUDIT_ARCH_X86_64
	sysFstatat = unix.SYS_NEWFSTATAT
)

// legacyTraps lists the calls that newer architectures have only in their *at form.
func legacyTraps() []trap {
	return []trap{
		{unix.SYS_OPEN, notForWriting(1), func(c *call) result { return c.open(c.args[0], c.int(1)) }},
		{unix.SYS_STAT, always, func(c *call) result { return c.stat(c.args[0], follow, c.statAt(c.args[1])) }},
		{unix.SYS_LSTAT, always, func(c *call) result { return c.stat(c.args[0], noFollow, c.statAt(c.args[1])) }},
		{unix.SYS_ACCESS, always, func(c *call) result { return c.access(c.args[0], c.int(1), 0) }},
		{unix.SYS_READLINK, always, func(c *call) result { return c.readlink(c.args[0], c.args[1], c.int(2)) }},
	}
}
