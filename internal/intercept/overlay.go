package intercept

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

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
	"/sys/devices/virtual/infiniband*",
	"/sys/devices/virtual/misc/rdma_cm",
}

// overlay lays the kernel's tree over the host's. Outside the replaced parts,
// it adds to /sys what the host does not have.
type overlay struct{ root string }

// newOverlay spells root as /proc does, so as to recognise it there.
func newOverlay(root string) (overlay, error) {
	root, err := filepath.EvalSymlinks(root)
	if err != nil {
		return overlay{}, fmt.Errorf("find the devices' sysfs tree: %w", err)
	}
	return overlay{root}, nil
}

// entry is what a path leads to.
type entry struct {
	name string // as programs know it, without links or dots
	real string // where it is
	stat unix.Stat_t
}

func (e *entry) is(kind uint32) bool { return e.stat.Mode&unix.S_IFMT == kind }

type linkMode bool

const (
	follow   linkMode = true
	noFollow linkMode = false
)

func within(name, dir string) bool {
	rest, ok := strings.CutPrefix(name, dir)
	return ok && (rest == "" || rest[0] == '/')
}

func isReplaced(name string) bool {
	for _, dir := range replaced {
		if stem, wild := strings.CutSuffix(dir, "*"); within(name, stem) || wild && strings.HasPrefix(name, stem) {
			return true
		}
	}
	return false
}

// find looks up a clean absolute name, following no link. Ours says whether it
// is for the overlay to answer.
func (o overlay) find(name string) (e entry, ours bool, err error) {
	e = entry{name: name, real: o.root + name}
	if isReplaced(name) {
		return e, true, unix.Lstat(e.real, &e.stat)
	}
	if strings.HasPrefix(name, "/sys/") && unix.Lstat(e.real, &e.stat) == nil &&
		unix.Lstat(name, new(unix.Stat_t)) == unix.ENOENT {
		return e, true, nil
	}
	return entry{name: name, real: name}, false, nil
}

// resolve walks an absolute path. If that never enters the overlay, it is not
// ours, and Linux can be left to do it.
func (o overlay) resolve(name string, last linkMode) (e entry, ours bool, err error) {
	e.name = "/"
	inside, links := false, 0
	for rest, more := name, true; more; {
		var part string
		part, rest, more = strings.Cut(rest, "/")
		if inside && !e.is(unix.S_IFDIR) {
			return e, true, unix.ENOTDIR
		}
		dir := e
		if e, inside, err = o.find(path.Join(dir.name, part)); err != nil {
			return e, true, err
		}
		ours = ours || inside
		if !inside || !e.is(unix.S_IFLNK) || !more && last == noFollow {
			continue
		}
		if links++; links > maxLinks {
			return e, true, unix.ELOOP
		}
		link, err := os.Readlink(e.real)
		if err != nil {
			return e, true, err
		}
		if more {
			link += "/" + rest
		}
		e, inside, rest, more = dir, false, link, true
	}
	switch {
	case inside:
		err = e.showAsNode()
	case ours:
		err = e.statOnHost(last)
	}
	return e, ours, err
}

// showAsNode turns the placeholder of a device node into a character device.
func (e *entry) showAsNode() error {
	if path.Dir(e.name) != nodeDir || !e.is(unix.S_IFREG) {
		return nil
	}
	text, err := os.ReadFile(e.real)
	if err != nil {
		return err
	}
	var major, minor uint32
	if _, err := fmt.Sscanf(string(text), "%d:%d", &major, &minor); err != nil {
		return unix.ENXIO
	}
	e.stat.Mode, e.stat.Rdev = unix.S_IFCHR|0o666, unix.Mkdev(major, minor)
	e.stat.Uid, e.stat.Gid, e.stat.Size, e.stat.Blocks = 0, 0, 0, 0
	return nil
}

// statOnHost completes a path that has led out of the overlay again. We may
// have rights that the caller lacks, so it may only reach what anyone could.
func (e *entry) statOnHost(last linkMode) error {
	if !within(e.name, "/sys") && e.name != "/dev" {
		return unix.ENOENT
	}
	stat := unix.Lstat
	if last == follow {
		stat = unix.Stat
	}
	if err := stat(e.real, &e.stat); err != nil {
		return err
	}
	for name := e.real; name != "/"; name = path.Dir(name) {
		var st unix.Stat_t
		if unix.Stat(name, &st) == nil && st.Mode&unix.S_IROTH == 0 {
			return unix.EACCES
		}
	}
	return nil
}
