// Package sysfs keeps a directory that looks like the RDMA parts of /sys and
// /dev. Programs' path calls are answered from it.
package sysfs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gsiw/internal/uapi/ibdev"
)

const rootPrefix = "gsiwd-tree-"

// A Tree is a directory with sys and dev in it. Its owner serialises its
// methods; programs may read the directory at any time.
type Tree struct {
	root  string
	lock  *os.File // shows other daemons that the tree is in use
	shown layout
}

// New makes a tree with no devices, in memory if the machine has a tmpfs for that.
func New() (*Tree, error) {
	root, err := os.MkdirTemp("/dev/shm", rootPrefix)
	if err != nil {
		root, err = os.MkdirTemp("", rootPrefix)
	}
	if err == nil {
		root, err = filepath.Abs(root)
	}
	if err != nil {
		return nil, fmt.Errorf("make the devices' sysfs directory (set TMPDIR to a writable one): %w", err)
	}
	t := &Tree{root: root, shown: layout{}}
	if t.lock, err = lockDir(root); err == nil {
		err = t.Show(nil)
	}
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	removeAbandoned(filepath.Dir(root))
	return t, nil
}

// NewIn makes a tree inside another's directory, which outlasts it.
func NewIn(parent string) (*Tree, error) {
	root, err := os.MkdirTemp(parent, "node-")
	if err == nil {
		err = os.Chmod(root, 0o755) // the parent decides who may look
	}
	return &Tree{root: root, shown: layout{}}, err
}

// Root returns the tree's directory.
func (t *Tree) Root() string { return t.root }

// Close removes the tree.
func (t *Tree) Close() error {
	err := os.RemoveAll(t.root)
	_ = t.lock.Close()
	return err
}

// Show makes the tree describe these devices, touching only what has changed.
// After a failure, the next call does what is left.
func (t *Tree) Show(devices []ibdev.Device) error {
	want := layOut(devices)
	for _, name := range slices.Backward(t.shown.sorted(func(name string) bool { return !want.has(name, t.shown[name].kind) })) {
		if err := os.Remove(filepath.Join(t.root, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("update sysfs: %w", err)
		}
		delete(t.shown, name)
	}
	for _, name := range want.sorted(func(name string) bool { return !t.shown.has(name, want[name].kind) || t.shown[name] != want[name] }) {
		if err := t.put(name, want[name]); err != nil {
			return fmt.Errorf("update sysfs: %s: %w", name, err)
		}
		t.shown[name] = want[name]
	}
	return nil
}

func (l layout) has(name string, k kind) bool {
	e, ok := l[name]
	return ok && e.kind == k
}

// sorted returns the selected names in an order in which they can be made.
func (l layout) sorted(selected func(name string) bool) (names []string) {
	for name := range l {
		if selected(name) {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(cmp.Compare(l[a].kind, l[b].kind), cmp.Compare(a, b)) })
	return names
}

// put makes or replaces an entry in one step, so that no reader sees half of it.
func (t *Tree) put(name string, e entry) error {
	final := filepath.Join(t.root, name)
	if e.kind == directory {
		return unix.Mkdir(final, 0o755)
	}
	draft := filepath.Join(t.root, "draft")
	var err error
	if e.kind == file {
		err = writeFile(draft, e.text, modeOf(name))
	} else {
		err = unix.Symlink(e.text, draft)
	}
	if err == nil {
		err = unix.Rename(draft, final)
	}
	if err != nil {
		_ = unix.Unlink(draft)
	}
	return err
}

// modeOf returns the permissions that Linux gives to an attribute.
func modeOf(name string) uint32 {
	switch filepath.Base(name) {
	case "config", "enable", "lifespan", "node_desc", "numa_node", "uevent":
		return 0o644
	}
	return 0o444
}

// writeFile takes three system calls. os.WriteFile takes eight, and start-up
// writes a hundred files.
func writeFile(name, text string, mode uint32) error {
	fd, err := unix.Open(name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
	if err != nil {
		return err
	}
	_, err = unix.Write(fd, []byte(text))
	return errors.Join(err, unix.Close(fd))
}

func lockDir(name string) (*os.File, error) {
	dir, err := os.OpenFile(name, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = dir.Close()
		return nil, fmt.Errorf("lock %s: %w", name, err)
	}
	return dir, nil
}

// removeAbandoned clears up after this user's daemons that were killed. A young
// tree is spared, since its daemon may be about to lock it.
func removeAbandoned(parent string) {
	names, _ := filepath.Glob(filepath.Join(parent, rootPrefix+"*"))
	for _, name := range names {
		info, err := os.Lstat(name)
		if err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() || time.Since(info.ModTime()) < time.Minute {
			continue
		}
		if dir, err := lockDir(name); err == nil {
			_ = os.RemoveAll(name)
			_ = dir.Close()
		}
	}
}
