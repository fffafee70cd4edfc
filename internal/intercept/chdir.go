package intercept

import (
	"fmt"
	"os"
	"path"
	"runtime"

	"golang.org/x/sys/unix"
)

// chdir moves the caller into the real directory behind one of ours, where
// relative paths then work with no help.
//
// Only a process itself can change its directory. So we swap the path in its
// memory, let the call through, and use ptrace to hold the thread at the end of
// the call until the path has been put back.
func (c *call) chdir() result {
	p := c.named(0)
	e, err := c.lookUp(p)
	if e.owner != theHost {
		c.overlay.entered.Store(true)
	}
	switch {
	case !e.hidden:
		return pass
	case err != nil:
		return status(err)
	case !e.is(unix.S_IFDIR):
		return status(unix.ENOTDIR)
	}
	if _, inside := c.nameOf(unix.AT_FDCWD); inside && e.owner == theKernel && !path.IsAbs(p.name) {
		return pass
	}
	own := &call{server: c.server, notification: c.notification}
	go func() {
		// The tracer is a thread. This one ends with the goroutine, which
		// lets go of the caller whatever has happened.
		runtime.LockOSThread()
		if err := own.redirect(e.real); err != nil {
			own.answer(status(err))
		}
	}()
	return parked
}

func (c *call) fchdir() result {
	if c.opened(c.int(0)).owner != theHost {
		c.overlay.entered.Store(true)
	}
	return pass
}

// getcwd hides where the kernel's directories really are.
func (c *call) getcwd() result {
	if !c.overlay.entered.Load() {
		return pass
	}
	name, ours := c.nameOf(unix.AT_FDCWD)
	switch name += "\x00"; {
	case !ours:
		return pass
	case uint64(len(name)) > c.args[1]:
		return status(unix.ERANGE)
	}
	return returns(len(name), c.copyOut(c.args[0], []byte(name)))
}

// redirect answers the call, unless it returns an error.
func (c *call) redirect(dir string) error {
	addr := int64(c.args[0])
	// Unlike process_vm_writev, this file can change a string constant.
	mem, err := os.OpenFile(fmt.Sprintf("/proc/%d/mem", c.thread()), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { _ = mem.Close() }()
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	name := fmt.Appendf(nil, "/proc/%d/fd/%d\x00", os.Getpid(), fd) // short enough for most
	if c.identity.Namespaces {                                      // from which our descriptors are out of reach
		name = []byte(dir + "\x00")
	}
	if !c.mayOverwrite(len(name)) {
		return unix.EACCES
	}
	saved := make([]byte, len(name))
	if _, err := mem.ReadAt(saved, addr); err != nil || !c.listener.waiting(c.id) {
		return unix.EFAULT
	}
	restored := make(chan struct{})
	if err := c.tracer.afterCall(c.thread(), func() {
		_, _ = mem.WriteAt(saved, addr)
		close(restored)
	}); err != nil {
		return err
	}
	if _, err := mem.WriteAt(name, addr); err != nil {
		return unix.EFAULT
	}
	c.listener.pinCaller(c.id)
	c.answer(pass)
	<-restored
	return nil
}

// mayOverwrite reports whether size bytes at the caller's path are ours to
// borrow. Past its end they are only if no other thread could be using them.
func (c *call) mayOverwrite(size int) bool {
	if old, _ := c.readPath(c.args[0]); size <= len(old)+1 {
		return true
	}
	threads, _ := procNumber(fmt.Sprintf("/proc/%d/status", c.thread()), "Threads", 10)
	return threads == 1
}
