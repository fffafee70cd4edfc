package intercept

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"gsiw/internal/procmem"
)

// readPath returns the caller's string at addr. If that fails, so will the call.
func (c *call) readPath(addr uint64) (string, bool) {
	const chunk = 256 // divides a page, so no read runs into an unmapped one
	var name []byte
	for len(name) < unix.PathMax {
		part := make([]byte, chunk-addr%chunk)
		if procmem.Peek(c.thread(), addr, part) != nil {
			break
		}
		part, _, ended := bytes.Cut(part, []byte{0})
		if name = append(name, part...); ended {
			return string(name), true
		}
		addr += uint64(len(part))
	}
	return "", false
}

// withPath calls serve if the caller's path at addr leads into the overlay and
// exists there.
func (c *call) withPath(addr uint64, last linkMode, serve func(*entry) result) result {
	name, ok := c.readPath(addr)
	if !ok {
		return pass
	}
	if !path.IsAbs(name) {
		name = c.absolute(name)
	}
	if top := strings.TrimLeft(name, "/."); !strings.HasPrefix(top, "sys/") && !strings.HasPrefix(top, "dev/") {
		return pass
	}
	e, ours, err := c.overlay.resolve(name, last)
	if !ours {
		return pass
	} else if err != nil {
		return status(err)
	}
	return serve(&e)
}

// absolute completes a relative path that may enter the overlay, or name a node
// or a counter, and returns "" for any other. Those work as they are, even from
// inside the overlay, and are not worth the look at the working directory.
func (c *call) absolute(name string) string {
	hints := []string{"infiniband", "uverbs", "rdma_cm", "counters"}
	if !slices.ContainsFunc(hints, func(hint string) bool { return strings.Contains(name, hint) }) {
		return ""
	}
	dir, err := os.Readlink(fmt.Sprintf("/proc/%d/cwd", c.thread()))
	if err != nil {
		return ""
	}
	if within(dir, c.overlay.root) {
		dir = dir[len(c.overlay.root):]
	}
	return dir + "/" + name
}

func (c *call) open(addr uint64, flags int) result {
	return c.withPath(addr, flags&unix.O_NOFOLLOW == 0, func(e *entry) result {
		switch {
		case flags&unix.O_DIRECTORY != 0 && !e.is(unix.S_IFDIR):
			return status(unix.ENOTDIR)
		case e.is(unix.S_IFCHR) && flags&unix.O_PATH == 0:
			return c.openNode(path.Base(e.name), e.stat, flags)
		case flags&unix.O_ACCMODE != unix.O_RDONLY:
			return status(unix.EACCES)
		}
		if holdsCounters(e.name) || holdsCounters(path.Dir(e.name)) {
			c.kernel.Refresh(strings.TrimPrefix(e.name, "/"))
		}
		// An O_PATH descriptor cannot be injected, and this one does as well.
		fd, err := unix.Open(e.real, unix.O_RDONLY|unix.O_CLOEXEC|flags&(unix.O_NOFOLLOW|unix.O_NONBLOCK), 0)
		if err != nil {
			return status(err)
		}
		defer closeFD(fd)
		return returns(c.listener.addFD(c.id, fd, anyFD, flags&unix.O_CLOEXEC != 0))
	})
}

func holdsCounters(dir string) bool {
	return path.Base(dir) == "counters" || path.Base(dir) == "hw_counters"
}

// openat2 serves the calls that put no restriction on the walk.
func (c *call) openat2() result {
	var how unix.OpenHow
	if procmem.Peek(c.thread(), c.args[2], bytesOf(&how)) != nil || how.Resolve != 0 {
		return pass
	}
	return c.open(c.args[1], int(how.Flags))
}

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

func (c *call) stat(addr uint64, last linkMode, deliver statSink) result {
	return c.withPath(addr, last, func(e *entry) result { return status(deliver(&e.stat)) })
}

// fstatat also serves statx, whose first two arguments are the same.
func (c *call) fstatat(flags int, deliver statSink) result {
	if c.int(0) == unix.AT_FDCWD {
		return c.stat(c.args[1], flags&unix.AT_SYMLINK_NOFOLLOW == 0, deliver)
	}
	if name, _ := c.readPath(c.args[1]); name == "" && flags&unix.AT_EMPTY_PATH != 0 {
		return c.statFD(deliver)
	}
	return pass
}

func (c *call) access(addr uint64, mode, flags int) result {
	return c.withPath(addr, flags&unix.AT_SYMLINK_NOFOLLOW == 0, func(e *entry) result {
		allowed := unix.R_OK
		if e.is(unix.S_IFCHR) {
			allowed |= unix.W_OK
		} else if !e.is(unix.S_IFREG) {
			allowed |= unix.X_OK
		}
		if mode&^allowed != 0 {
			return status(unix.EACCES)
		}
		return status(nil)
	})
}

func (c *call) readlink(addr, buffer uint64, size int) result {
	return c.withPath(addr, noFollow, func(e *entry) result {
		if size <= 0 {
			return status(unix.EINVAL)
		}
		link, err := os.Readlink(e.real)
		if err != nil {
			return status(err)
		}
		link = link[:min(size, len(link))]
		return returns(len(link), c.copyOut(buffer, []byte(link)))
	})
}

// xattr keeps ls -l from reporting that the files it has just listed are missing.
func (c *call) xattr() result {
	return c.withPath(c.args[0], noFollow, func(*entry) result { return status(unix.ENOTSUP) })
}

// bytesOf returns the memory of a struct that mirrors one of the kernel's.
func bytesOf[T any](v *T) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v)) }
