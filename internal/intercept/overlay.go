package intercept

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	nodeDir  = "/dev/infiniband"
	maxLinks = 40 // MAXSYMLINKS
)

// replaced lists the parts of the host's tree that programs never see.
var replaced = []string{
	nodeDir,
	"/sys/class/infiniband*",
	"/sys/class/misc/rdma_cm",
	"/sys/dev/char/231:*",
	"/sys/devices/virtual/infiniband*",
	"/sys/devices/virtual/misc/rdma_cm",
}

// overlay lays the kernel's tree over the host's. Outside the replaced parts,
// it adds to /sys what the host does not have.
type overlay struct {
	root string
	// entered says that some program may have its working directory in the tree.
	// Until then few relative paths are worth a look at that directory.
	entered  *atomic.Bool
	windowMu *sync.Mutex // held from finding a free number in treeWindow to taking it
}

// newOverlay spells root as /proc does, so as to recognise it there.
func newOverlay(root string) (overlay, error) {
	root, err := filepath.EvalSymlinks(root)
	if err != nil {
		return overlay{}, fmt.Errorf("find the devices' sysfs tree: %w", err)
	}
	o := overlay{root, new(atomic.Bool), new(sync.Mutex)}
	cwd, _ := unix.Getwd()
	o.entered.Store(mayBeOurs(cwd))
	return o, nil
}

// owner says whose an entry is.
type owner uint8

const (
	theHost owner = iota
	theKernel
	both // a directory of the host's to which the kernel adds
)

// entry is what a path leads to.
type entry struct {
	name  string // as programs know it, without links or dots
	real  string // where it is
	stat  unix.Stat_t
	owner owner
	// hidden says that the path went through the kernel's tree, so that Linux
	// would not find its end.
	hidden bool
	// vacant says that only the last name of the path is missing.
	vacant bool
	// unreadable marks an attribute that has no value.
	unreadable bool
}

func (e *entry) is(kind uint32) bool { return e.stat.Mode&unix.S_IFMT == kind }

// A walk says how to resolve a path.
type walk struct {
	follow  bool // a link at its end
	noLinks bool // refuse to follow any
	hidden  bool // it stands for a path relative to a directory of the kernel's
	whole   bool // go on to the end where only the host's entries are left
}

func within(name, dir string) bool {
	rest, ok := strings.CutPrefix(name, dir)
	return ok && (rest == "" || rest[0] == '/')
}

// mayBeOurs holds for the clean absolute names that the overlay looks at.
func mayBeOurs(name string) bool {
	return within(name, "/sys") || name == "/dev" || within(name, nodeDir)
}

func isReplaced(name string) bool {
	for _, dir := range replaced {
		if stem, wild := strings.CutSuffix(dir, "*"); within(name, stem) || wild && strings.HasPrefix(name, stem) {
			return true
		}
	}
	return false
}

// find looks up a clean absolute name, following no link. We may have rights
// that the caller lacks, so of the host's files it finds only those that anyone may read.
func (o overlay) find(name string) (entry, error) {
	host, ours := entry{name: name, real: name}, entry{name: name, real: o.root + name, owner: theKernel}
	switch {
	case name == "/":
		return host, unix.Lstat(name, &host.stat)
	case !mayBeOurs(name):
		return host, unix.ENOENT
	}
	missing := unix.Lstat(ours.real, &ours.stat)
	if isReplaced(name) {
		return ours, missing
	}
	err := unix.Lstat(name, &host.stat)
	switch {
	case err == unix.ENOENT && missing == nil:
		return ours, nil
	case err == nil && host.stat.Mode&unix.S_IROTH == 0:
		err = unix.EACCES
	case host.is(unix.S_IFDIR) && ours.is(unix.S_IFDIR):
		host.owner = both
	}
	return host, err
}

// resolve walks an absolute path. Unless the entry is hidden or belongs to both,
// Linux can be left to do that.
func (o overlay) resolve(name string, w walk) (entry, error) {
	e := entry{name: "/", real: "/", stat: unix.Stat_t{Mode: unix.S_IFDIR}, hidden: w.hidden}
	for rest, more, links := name, true, 0; more; {
		if !e.is(unix.S_IFDIR) {
			return e, unix.ENOTDIR
		}
		var part string
		if part, rest, more = strings.Cut(rest, "/"); part == "" && more {
			continue
		}
		dir := e
		var err error
		e, err = o.find(path.Join(dir.name, part))
		e.hidden = dir.hidden || e.owner == theKernel
		switch {
		case err != nil:
			e.vacant = err == unix.ENOENT && strings.Trim(rest, "/") == ""
			return e, err
		case e.is(unix.S_IFLNK) && (more || w.follow):
			if links++; links > maxLinks || w.noLinks {
				return e, unix.ELOOP
			}
			link, err := os.Readlink(e.real) // relative, as all in sysfs are
			if err != nil {
				return e, err
			}
			if more {
				link += "/" + rest
			}
			dir.hidden = e.hidden
			e, rest, more = dir, link, true
		case e.owner == theHost && !e.hidden && !w.whole && e.name != "/" && !strings.Contains(rest, ".."):
			return e, nil
		}
	}
	if e.owner == theKernel {
		return e, e.disguise()
	}
	return e, nil
}

// disguise gives one of the kernel's entries the status that it has on Linux.
func (e *entry) disguise() error {
	st := &e.stat
	size := st.Size
	st.Uid, st.Gid, st.Size, st.Blocks = 0, 0, 0, 0
	switch {
	case e.is(unix.S_IFDIR):
		st.Mode = unix.S_IFDIR | 0o755
	case e.is(unix.S_IFLNK):
	case path.Dir(e.name) != nodeDir:
		st.Mode, st.Size, e.unreadable = st.Mode|0o444, int64(os.Getpagesize()), size == 0
	default:
		text, err := os.ReadFile(e.real)
		if err != nil {
			return err
		}
		var major, minor uint32
		if _, err := fmt.Sscanf(string(text), "%d:%d", &major, &minor); err != nil {
			return unix.ENXIO
		}
		st.Mode, st.Rdev = unix.S_IFCHR|0o666, unix.Mkdev(major, minor)
	}
	return nil
}
