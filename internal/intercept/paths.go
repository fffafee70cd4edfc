package intercept

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"gsiw/internal/procmem"
)

// A pathArg is a path as a call gives it.
type pathArg struct {
	dir   int
	name  string
	valid bool // the name could be read
	flags int  // AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH
	// noLinks refuses a link anywhere in the path, as openat2 can.
	noLinks bool
}

func (c *call) path(dir int, addr uint64, flags int) pathArg {
	name, valid := c.readPath(addr)
	return pathArg{dir: dir, name: name, valid: valid, flags: flags}
}

// at returns the path of a call that begins with a directory and a name.
func (c *call) at(flags int) pathArg { return c.path(c.int(0), c.args[1], flags) }

// named returns the path of a call that begins with a name.
func (c *call) named(flags int) pathArg { return c.path(unix.AT_FDCWD, c.args[0], flags) }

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
			return string(name), len(name) < unix.PathMax
		}
		addr += uint64(len(part))
	}
	return "", false
}

// lookUp walks the caller's path, if that may lead into the overlay.
func (c *call) lookUp(p pathArg) (entry, error) {
	name := p.name
	if !p.valid || name == "" && p.flags&unix.AT_EMPTY_PATH == 0 {
		return entry{}, nil
	}
	if name == "" {
		return c.opened(p.dir), nil
	}
	w := walk{follow: p.flags&unix.AT_SYMLINK_NOFOLLOW == 0, noLinks: p.noLinks, whole: inTreeWindow(p.dir)}
	if !path.IsAbs(name) {
		if !startsNearUs(name) && !inTreeWindow(p.dir) && (p.dir != unix.AT_FDCWD || !c.overlay.entered.Load()) {
			return entry{}, nil
		}
		var dir string
		if dir, w.hidden = c.nameOf(p.dir); !path.IsAbs(dir) {
			return entry{}, nil
		}
		// The directory's name has no links, so dots can be taken from it unseen.
		for strings.HasPrefix(name, "../") && !mayBeOurs(dir) {
			dir, name = path.Dir(dir), name[len("../"):]
		}
		name = dir + "/" + name
	}
	if !startsNearUs(name) {
		return entry{}, nil
	}
	return c.overlay.resolve(name, w)
}

// startsNearUs reports whether a path's first name, after any dots, is sys or dev.
func startsNearUs(name string) bool {
	name = strings.TrimLeft(name, "/.")
	return within(name, "sys") || within(name, "dev")
}

// procPath returns the link in /proc for one of the caller's descriptors, or AT_FDCWD.
func (c *call) procPath(fd int) string {
	if fd == unix.AT_FDCWD {
		return fmt.Sprintf("/proc/%d/cwd", c.thread())
	}
	return fmt.Sprintf("/proc/%d/fd/%d", c.thread(), fd)
}

// nameOf returns the path of a descriptor, or of AT_FDCWD, as the caller knows
// it, and whether it is in the kernel's tree.
func (c *call) nameOf(fd int) (name string, ours bool) {
	name, _ = os.Readlink(c.procPath(fd))
	for _, prefix := range []string{c.overlay.root, "/memfd:" + linkStandIn} {
		if rest, ok := strings.CutPrefix(name, prefix+"/"); ok {
			return "/" + strings.TrimSuffix(rest, " (deleted)"), true // as is a file whose value has changed
		}
	}
	return name, false
}

// opened returns the entry that a descriptor, or AT_FDCWD, refers to.
func (c *call) opened(fd int) entry {
	name, ours := c.nameOf(fd)
	if !mayBeOurs(name) {
		return entry{}
	}
	e, err := c.overlay.resolve(name, walk{hidden: ours, whole: true})
	if err != nil {
		return entry{} // its device has gone, and it is a plain file again
	}
	return e
}

// withPath calls serve if the caller's path leads through the kernel's tree to
// something that exists.
func (c *call) withPath(p pathArg, serve func(*entry) result) result {
	e, err := c.lookUp(p)
	switch {
	case !e.hidden:
		return pass
	case err != nil:
		return status(err)
	}
	return serve(&e)
}

// withOpened calls serve if the first argument is a descriptor of the kernel's tree.
func (c *call) withOpened(serve func(*entry) result) result {
	if e := c.opened(c.int(0)); e.hidden {
		return serve(&e)
	}
	return pass
}

// bytesOf returns the memory of a struct that mirrors one of the kernel's.
func bytesOf[T any](v *T) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v)) }
