// Package procmem reaches the memory of another process, as a NIC would by DMA.
//
// There are two ways in. process_vm_readv and process_vm_writev are fast, but
// name a pid, which may come to mean another program. An open /proc/PID/mem is
// slower for all but a small copy, but is bound to one address space for ever, and can be passed to a
// process that could not have opened it. A Process uses the first way only
// while the pid is known to be right.
package procmem

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"gsiw/internal/stack"
	"gsiw/verbs"
)

var (
	errGone  = verbs.Errorf(unix.ESRCH, "the process has exited or executed another program")
	errFault = verbs.Errorf(unix.EFAULT, "the address is not mapped with the access needed")
)

// Process is the address space of one program image. Accesses fail with EFAULT
// at a bad address, and with ESRCH once the image has gone.
type Process struct {
	// Unwinder names the calls of the image's threads.
	Unwinder stack.Unwinder

	pid  int
	name string

	// byFile is set for good once the pid is no way in.
	byFile atomic.Bool
	// onDisk caches writesBack.
	onDisk sync.Map

	mu        sync.RWMutex // held for reading during each access
	mem, maps *os.File     // nil after Close
	execs     map[int]bool // threads that may be inside execve
}

// Open opens the process pid, of which tid is a live thread. The caller must
// report each execve with BeginExec, and call Close when the process exits.
func Open(pid, tid int) (*Process, error) {
	p, err := openThrough(pid, pid)
	if err != nil && tid != pid { // the main thread may have exited
		return openThrough(pid, tid)
	}
	return p, err
}

func openThrough(pid, tid int) (*Process, error) {
	comm, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	if err != nil {
		return nil, err
	}
	p := &Process{pid: pid, name: strings.TrimSuffix(string(comm), "\n"), execs: map[int]bool{}}
	if p.mem, err = os.OpenFile(fmt.Sprintf("/proc/%d/mem", tid), os.O_RDWR, 0); err == nil {
		p.maps, err = os.Open(fmt.Sprintf("/proc/%d/maps", tid))
	}
	if err == nil && !p.alive() {
		err = errGone
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// FromFiles makes a Process of what Share gave another process, and takes over
// the files.
func FromFiles(pid int, name string, mem, maps *os.File) *Process {
	p := &Process{pid: pid, name: name, mem: mem, maps: maps}
	p.byFile.Store(true)
	return p
}

// Share calls send with the descriptors that FromFiles needs.
func (p *Process) Share(send func(mem, maps int) error) error {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.mem == nil {
		return errGone
	}
	return send(int(p.mem.Fd()), int(p.maps.Fd()))
}

// PID returns the process id.
func (p *Process) PID() int { return p.pid }

// Name returns the command name that the process had when it was opened.
func (p *Process) Name() string { return p.name }

// Read implements verbs.Memory.
func (p *Process) Read(segs []verbs.Segment) (int, error) { return p.access(segs, reading, false) }

// Write implements verbs.Memory.
func (p *Process) Write(segs []verbs.Segment) (int, error) { return p.access(segs, writing, false) }

// access copies. With force it ignores the rights of a private mapping, as the file does.
func (p *Process) access(segs []verbs.Segment, dir direction, force bool) (int, error) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.mem == nil {
		return 0, errGone
	}
	if force && len(segs) == 1 && copySmall(int(p.mem.Fd()), &segs[0], dir) {
		return 1, nil
	}
	done := 0
	if len(p.execs) == 0 && !p.byFile.Load() {
		var err error
		if done, err = copyByPID(p.pid, segs, dir); err == nil || err == errFault && !force {
			return done, err
		} else if err != errFault {
			// The main thread has exited, or the process has changed its
			// credentials. The file works in both cases.
			p.byFile.Store(true)
		}
	}
	n, err := copyByFile(int(p.mem.Fd()), segs[done:], dir)
	return done + n, err
}

// BeginExec must be called before the thread tid is let into execve. Once it
// has returned, no access can reach the next image.
func (p *Process) BeginExec(tid int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.execs[tid] = true
}

// Runs reports whether the thread tid of this pid, which is stopped in some
// system call other than execve, still runs this image.
func (p *Process) Runs(tid int) bool {
	p.mu.RLock()
	open, noExec := p.mem != nil, len(p.execs) == 0
	p.mu.RUnlock()
	if noExec {
		return open
	}
	// An access in progress would keep a dead address space alive.
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.mem == nil || !p.alive() {
		return false
	}
	delete(p.execs, tid) // if it tried one, that failed
	return true
}

// alive reports whether the address space still exists. Reading a live one
// gives a byte or EIO, and a dead one the end of the file.
func (p *Process) alive() bool {
	n, err := unix.Pread(int(p.mem.Fd()), make([]byte, 1), 0)
	return n > 0 || err != nil
}

// Closed reports whether Close has been called.
func (p *Process) Closed() bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.mem == nil
}

// Close waits for accesses in progress, and makes all later ones fail.
func (p *Process) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = p.mem.Close()
	_ = p.maps.Close()
	p.mem, p.maps = nil, nil
}
