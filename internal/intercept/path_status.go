package intercept

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A statSink stores the result of a stat call in the caller.
type statSink func(*unix.Stat_t) error

func (c *call) statAt(addr uint64) statSink {
	return func(st *unix.Stat_t) error { return c.copyOut(addr, bytesOf(st)) }
}

func (c *call) statxAt(addr uint64) statSink {
	stamp := func(t unix.Timespec) unix.StatxTimestamp {
		return unix.StatxTimestamp{Sec: t.Sec, Nsec: uint32(t.Nsec)}
	}
	return func(st *unix.Stat_t) error {
		return c.copyOut(addr, bytesOf(&unix.Statx_t{
			Mask: unix.STATX_BASIC_STATS, Mode: uint16(st.Mode), Nlink: uint32(st.Nlink), Uid: st.Uid, Gid: st.Gid,
			Ino: st.Ino, Size: uint64(st.Size), Blocks: uint64(st.Blocks), Blksize: uint32(st.Blksize),
			Atime: stamp(st.Atim), Ctime: stamp(st.Ctim), Mtime: stamp(st.Mtim),
			Rdev_major: unix.Major(st.Rdev), Rdev_minor: unix.Minor(st.Rdev),
			Dev_major: unix.Major(st.Dev), Dev_minor: unix.Minor(st.Dev),
		}))
	}
}

func (c *call) stat(p pathArg, deliver statSink) result {
	if p.flags&unix.AT_EMPTY_PATH != 0 && p.dir >= 0 && p.name == "" {
		return c.fstat(deliver)
	}
	return c.withPath(p, func(e *entry) result { return status(deliver(&e.stat)) })
}

func (c *call) fstat(deliver statSink) result {
	if !inTreeWindow(c.int(0)) {
		return c.statFD(deliver)
	}
	return c.withOpened(func(e *entry) result { return status(deliver(&e.stat)) })
}

// statfs answers for the host's file system in which the entry would be.
func (c *call) statfs(e *entry) result {
	mount := "/sys"
	if within(e.name, "/dev") {
		mount = "/dev"
	}
	var st unix.Statfs_t
	if err := unix.Statfs(mount, &st); err != nil {
		return status(err)
	}
	return status(c.copyOut(c.args[1], bytesOf(&st)))
}

// access answers for a user who is not root, as nothing in the tree can be changed.
func (c *call) access(p pathArg, mode int) result {
	if mode&^unix.S_IRWXO != 0 {
		return pass
	}
	return c.withPath(p, func(e *entry) result {
		if mode&^int(e.stat.Mode) != 0 {
			return status(unix.EACCES)
		}
		return status(nil)
	})
}

func (c *call) readlink(p pathArg, buffer uint64, size int) result {
	if size <= 0 {
		return pass
	}
	deliver := func(link string) result {
		link = link[:min(size, len(link))]
		return returns(len(link), c.copyOut(buffer, []byte(link)))
	}
	if number, ok := strings.CutPrefix(p.name, "/proc/self/fd/"); ok {
		fd, err := strconv.Atoi(number)
		if name, ours := c.nameOf(fd); ours && err == nil {
			return deliver(name)
		}
		return pass
	}
	p.flags = unix.AT_SYMLINK_NOFOLLOW | unix.AT_EMPTY_PATH
	return c.withPath(p, func(e *entry) result {
		if p.name == "" && !e.is(unix.S_IFLNK) {
			return pass
		}
		link, err := os.Readlink(e.real)
		if err != nil {
			return status(err)
		}
		return deliver(link)
	})
}

// getxattr and listxattr find no attributes. ls -l asks for them.
func (c *call) getxattr(flags int) result {
	return c.refuse(c.named(flags), unix.ENODATA)
}

func (c *call) listxattr(flags int) result {
	return c.withPath(c.named(flags), func(*entry) result { return status(nil) })
}
