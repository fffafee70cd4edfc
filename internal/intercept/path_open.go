package intercept

import (
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"gsiw/internal/procmem"
)

// The files and directories of the overlay get these descriptor numbers, so that
// the filter can trap the calls on them, and leave tree walkers elsewhere alone.
const treeWindowFirst, treeWindowLast = 692, 755

func inTreeWindow(fd int) bool { return treeWindowFirst <= fd && fd <= treeWindowLast }

// linkStandIn begins the name of a memfd that stands for a link opened with
// O_PATH, since a descriptor of that kind cannot be injected.
const linkStandIn = "gsiwd-link"

func (c *call) open(p pathArg, flags int) result {
	if flags&unix.O_PATH != 0 {
		flags &= unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	}
	has := func(bits int) bool { return flags&bits == bits }
	if has(unix.O_NOFOLLOW) || has(unix.O_CREAT|unix.O_EXCL) {
		p.flags = unix.AT_SYMLINK_NOFOLLOW
	}
	writes := flags&(unix.O_ACCMODE|unix.O_TRUNC|unix.O_CREAT) != 0
	if file := c.identity.Files[p.name]; file != "" && !writes && !has(unix.O_DIRECTORY) {
		return c.openInstead(file, flags)
	}
	e, err := c.lookUp(p)
	// A walker comes back up by "..", so the host's directories below one of ours stay in the window.
	watched := err == nil && !writes && e.is(unix.S_IFDIR) && (e.owner == both || inTreeWindow(p.dir))
	switch {
	case !e.hidden && !watched, has(unix.O_CREAT | unix.O_DIRECTORY):
		return pass
	case has(unix.O_CREAT) && strings.HasSuffix(p.name, "/"):
		err = unix.EISDIR
	case e.vacant && has(unix.O_CREAT):
		err = unix.EACCES
	case err == nil:
		err = e.refuseOpen(flags)
	}
	if err != nil {
		return status(err)
	}
	if e.is(unix.S_IFCHR) && !has(unix.O_PATH) {
		return c.openNode(path.Base(e.name), e.stat, flags)
	}
	c.refresh(&e)
	fd, err := c.openEntry(&e, flags&unix.O_NONBLOCK)
	if err != nil && !e.hidden {
		return pass
	} else if err != nil {
		return status(err)
	}
	defer closeFD(fd)
	return returns(c.installInTreeWindow(fd, has(unix.O_CLOEXEC)))
}

// openat2 serves the calls that do not confine the walk to a directory or a mount.
func (c *call) openat2() result {
	var how unix.OpenHow
	if procmem.Peek(c.thread(), c.args[2], bytesOf(&how)) != nil || how.Resolve&^(unix.RESOLVE_NO_MAGICLINKS|unix.RESOLVE_NO_SYMLINKS) != 0 {
		return pass
	}
	p := c.at(0)
	p.noLinks = how.Resolve&unix.RESOLVE_NO_SYMLINKS != 0
	return c.open(p, int(how.Flags))
}

// refuseOpen makes Linux's checks, in its order, for a user who is not root.
func (e *entry) refuseOpen(flags int) error {
	has := func(bits int) bool { return flags&bits == bits }
	writes := flags&(unix.O_ACCMODE|unix.O_TRUNC) != 0
	switch {
	case has(unix.O_CREAT | unix.O_EXCL):
		return unix.EEXIST
	case has(unix.O_DIRECTORY) && !e.is(unix.S_IFDIR):
		return unix.ENOTDIR
	case e.is(unix.S_IFLNK) && !has(unix.O_PATH):
		return unix.ELOOP
	case has(unix.O_TMPFILE), e.is(unix.S_IFREG) && writes:
		return unix.EACCES
	case e.is(unix.S_IFDIR) && (writes || has(unix.O_CREAT)):
		return unix.EISDIR
	case has(unix.O_NOATIME) && unix.Geteuid() != 0:
		return unix.EPERM
	case has(unix.O_DIRECT):
		return unix.EINVAL
	}
	return nil
}

// refresh has the kernel bring an entry up to date, if it is a counter.
func (c *call) refresh(e *entry) {
	holdsCounters := func(dir string) bool { return path.Base(dir) == "counters" || path.Base(dir) == "hw_counters" }
	if holdsCounters(e.name) || holdsCounters(path.Dir(e.name)) {
		c.kernel.Refresh(strings.TrimPrefix(e.name, "/"))
	}
}

// openEntry returns a descriptor to give to the caller.
func (c *call) openEntry(e *entry, flags int) (int, error) {
	flags |= unix.O_RDONLY | unix.O_CLOEXEC
	switch {
	case e.is(unix.S_IFLNK):
		return unix.MemfdCreate(linkStandIn+e.name, unix.MFD_CLOEXEC)
	case e.unreadable:
		// A namespace is a regular file whose read fails with EINVAL, and so saves a trap on read.
		return unix.Open(fmt.Sprintf("/proc/%d/ns/mnt", c.thread()), flags, 0)
	case e.hidden:
		return unix.Open(e.real, flags|unix.O_NOFOLLOW, 0)
	}
	// The caller may have mounts of its own, and must get what Linux would give it.
	root, err := unix.Open(fmt.Sprintf("/proc/%d/root", c.thread()), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer closeFD(root)
	return unix.Openat2(root, e.name, &unix.OpenHow{Flags: uint64(flags | unix.O_DIRECTORY), Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS})
}

// installInTreeWindow gives the caller a copy of source. If there is no room it
// gets the usual number, at which it is a plain file or directory.
func (c *call) installInTreeWindow(source int, cloexec bool) (int, error) {
	c.overlay.windowMu.Lock()
	defer c.overlay.windowMu.Unlock()
	for fd := treeWindowLast; fd >= treeWindowFirst; fd-- {
		if unix.Lstat(c.procPath(fd), new(unix.Stat_t)) == unix.ENOENT {
			if _, err := c.listener.addFD(c.id, source, fd, cloexec); err == nil {
				return fd, nil
			}
			break
		}
	}
	return c.listener.addFD(c.id, source, anyFD, cloexec)
}

// position returns the offset of the first argument.
func (c *call) position() int {
	var pos int
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/fdinfo/%d", c.thread(), c.int(0)))
	_, _ = fmt.Sscanf(string(text), "pos: %d", &pos)
	return pos
}

// reopenAt opens name as the first argument is open, at the given offset.
func (c *call) reopenAt(name string, offset int) (int, error) {
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_CLOEXEC|c.fileFlags()&unix.O_NONBLOCK, 0)
	if err != nil {
		return 0, err
	}
	if _, err = unix.Seek(fd, int64(offset), io.SeekStart); err != nil {
		closeFD(fd)
	}
	return fd, err
}

// replace puts name, at the given offset, in the place of the first argument. We
// keep none of these descriptors, so this is the one way to change them.
func (c *call) replace(name string, offset int) error {
	fd, err := c.reopenAt(name, offset)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	_, err = c.listener.addFD(c.id, fd, c.int(0), c.fileFlags()&unix.O_CLOEXEC != 0)
	return err
}

// rewind precedes a read from the start of an attribute, which gives its current value.
func (c *call) rewind() result {
	return c.withOpened(func(e *entry) result {
		if e.is(unix.S_IFREG) {
			c.refresh(e)
			_ = c.replace(e.real, c.position()) // else it keeps the old value
		}
		return pass
	})
}

// dupDirectory keeps the copy of a directory's descriptor inside the window.
func (c *call) dupDirectory(lowest int, cloexec bool) result {
	e := c.opened(c.int(0))
	if !e.is(unix.S_IFDIR) || lowest < 0 || lowest > treeWindowFirst {
		return pass
	}
	fd, err := c.reopenAt(c.procPath(c.int(0)), c.position())
	if err != nil {
		return pass
	}
	defer closeFD(fd)
	return returns(c.installInTreeWindow(fd, cloexec))
}
