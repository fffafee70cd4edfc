package intercept

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"sync"
	"unsafe"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"gsiw/internal/procmem"
	"gsiw/internal/uapi"
)

// maxThreads bounds the cache of threads, each of which costs a descriptor.
const maxThreads = 256

// processTable knows the processes that have used a device.
type processTable struct {
	mu        sync.RWMutex
	processes map[int]*procmem.Process // by pid
	threads   map[int]thread           // by thread id; a cache
}

type thread struct {
	// fdDir is /proc/TID/fd. Looking up a descriptor there is quicker than by
	// a whole path, and success proves that the id still means this thread.
	fdDir   int
	process *procmem.Process
}

// identify tells what a thread's descriptor refers to. It also returns the
// thread's process, if that came at no cost.
func (t *processTable) identify(tid, fd int) (uapi.FileID, *procmem.Process, error) {
	var st unix.Stat_t
	t.mu.RLock()
	th, ok := t.threads[tid]
	ok = ok && statNumber(th.fdDir, fd, &st)
	t.mu.RUnlock()
	if ok {
		return uapi.FileID{Dev: st.Dev, Ino: st.Ino}, th.process, nil
	}
	err := unix.Stat(fmt.Sprintf("/proc/%d/fd/%d", tid, fd), &st)
	return uapi.FileID{Dev: st.Dev, Ino: st.Ino}, nil, err
}

// statNumber is fstatat for a name that is a number, with no allocation.
func statNumber(dir, number int, st *unix.Stat_t) bool {
	var name [24]byte
	strconv.AppendInt(name[:0], int64(number), 10)
	_, _, errno := unix.Syscall6(sysFstatat, uintptr(dir), uintptr(unsafe.Pointer(&name)), uintptr(unsafe.Pointer(st)), 0, 0, 0)
	return errno == 0
}

// attach sets c.process. Known is what identify returned, or nil.
func (c *call) attach(known *procmem.Process) (err error) {
	if known != nil && known.Runs(c.thread()) {
		c.process = known
		return nil
	}
	c.process, err = c.processes.add(c.thread(), func() bool { return c.listener.waiting(c.id) })
	if err != nil && c.listener.waiting(c.id) {
		c.log.Warn("cannot reach the memory of a program", zap.Int("tid", c.thread()), zap.Error(err))
	}
	return err
}

// add caches a thread, and returns its process. Waiting must say whether the
// thread is still in its trapped call.
func (t *processTable) add(tid int, waiting func() bool) (*procmem.Process, error) {
	pid, err := threadGroup(tid)
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.processes == nil {
		t.processes, t.threads = map[int]*procmem.Process{}, map[int]thread{}
	}
	p := t.processes[pid]
	if p == nil || !p.Runs(tid) {
		if p != nil {
			t.retire(p)
		}
		if p, err = t.open(pid, tid, waiting); err != nil {
			return nil, err
		}
	}
	t.evict(tid)
	for victim := range t.threads {
		if len(t.threads) < maxThreads {
			break
		}
		t.evict(victim)
	}
	if dir, err := unix.Open(fmt.Sprintf("/proc/%d/fd", tid), unix.O_PATH|unix.O_CLOEXEC, 0); err == nil {
		t.threads[tid] = thread{fdDir: dir, process: p}
	}
	if !waiting() {
		t.evict(tid)
		return nil, unix.ESRCH
	}
	return p, nil
}

// open starts to follow a process until it exits. The lock is held.
func (t *processTable) open(pid, tid int, waiting func() bool) (*procmem.Process, error) {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("pidfd_open: %w", err)
	}
	pidfd := os.NewFile(uintptr(fd), "pidfd")
	p, err := procmem.Open(pid, tid)
	if err == nil && !waiting() {
		p.Close()
		err = unix.ESRCH
	}
	if err != nil {
		_ = pidfd.Close()
		return nil, err
	}
	t.processes[pid] = p
	go func() {
		awaitReadable(pidfd)
		_ = pidfd.Close()
		t.mu.Lock()
		defer t.mu.Unlock()
		t.retire(p)
	}()
	return p, nil
}

// retire forgets an image that has gone. The lock is held.
func (t *processTable) retire(p *procmem.Process) {
	p.Close()
	if t.processes[p.PID()] == p {
		delete(t.processes, p.PID())
	}
	for tid, th := range t.threads {
		if th.process == p {
			t.evict(tid)
		}
	}
}

func (t *processTable) evict(tid int) {
	if th, ok := t.threads[tid]; ok {
		closeFD(th.fdDir)
		delete(t.threads, tid)
	}
}

// exec keeps the device out of the image that the caller is about to load. The
// closing of its descriptors would tell us too late.
func (c *call) exec() result {
	t := &c.processes
	t.mu.RLock()
	defer t.mu.RUnlock()
	if len(t.processes) == 0 {
		return pass
	}
	pid, err := threadGroup(c.thread())
	if err != nil {
		return status(err)
	}
	if p := t.processes[pid]; p != nil {
		p.BeginExec(c.thread())
	}
	return pass
}

// threadGroup returns the pid of the process that a thread belongs to.
func threadGroup(tid int) (int, error) {
	return procNumber(fmt.Sprintf("/proc/%d/status", tid), "Tgid", 10)
}

// procNumber returns the value of a "Key:\tvalue" line, not the first, of a
// file in /proc.
func procNumber(path, key string, base int) (int, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	_, text, _ = bytes.Cut(text, []byte("\n"+key+":"))
	text, _, _ = bytes.Cut(text, []byte("\n"))
	n, err := strconv.ParseInt(string(bytes.TrimSpace(text)), base, 64)
	return int(n), err
}

// awaitReadable waits, without using a thread, until a non-blocking file polls
// as readable or hung up. It returns false if the file is closed or its read
// deadline passes first.
func awaitReadable(f *os.File) bool {
	conn, err := f.SyscallConn()
	if err != nil {
		return false
	}
	return conn.Read(func(fd uintptr) bool {
		for {
			n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			if err != unix.EINTR {
				return n > 0
			}
		}
	}) == nil
}
