package intercept

import (
	"strings"

	"golang.org/x/sys/unix"
)

// These calls fail in the kernel's tree, as they do on Linux for a user who is not root.

func (c *call) refuse(p pathArg, errno unix.Errno) result {
	return c.withPath(p, func(*entry) result { return status(errno) })
}

// create serves mkdir, mknod and symlink.
func (c *call) create(p pathArg) result {
	p.name, p.flags = strings.TrimRight(p.name, "/"), noLink
	e, err := c.lookUp(p)
	switch {
	case !e.hidden:
		return pass
	case e.vacant:
		err = unix.EACCES
	case err == nil:
		err = unix.EEXIST
	}
	return status(err)
}

// remove serves unlink, rmdir and the old name of rename.
func (c *call) remove(p pathArg) result {
	p.flags = noLink
	return c.refuse(p, unix.EACCES)
}

// touch succeeds on a node, which anyone may write.
func (c *call) touch(p pathArg) result { return c.access(p, unix.W_OK) }

// chmod lets root's set-up scripts give a node the mode that it has already.
func (c *call) chmod(p pathArg, mode int) result {
	return c.withPath(p, func(e *entry) result {
		if unix.Geteuid() == 0 && uint32(mode) == e.stat.Mode&^unix.S_IFMT {
			return status(nil)
		}
		return status(unix.EPERM)
	})
}
