package uapi

import (
	"fmt"
	"os"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"gsiw/verbs"
)

// sparePipes counts how many more pipes there may be. They get half of the
// process's descriptors, so that a program that leaks channels leaves others
// able to open files.
var sparePipes = sync.OnceValue(func() *atomic.Int64 {
	limit := unix.Rlimit{Cur: 1024} // the usual
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	spare := new(atomic.Int64)
	spare.Store(int64(limit.Cur / 2))
	return spare
})

// Pipe carries event records, or mere readiness, to a program. It holds only
// the write end, which is how it can tell when the last reader has gone. Its
// methods never block. The owner serialises them.
type Pipe struct {
	file  *os.File // puts fd in the runtime's poller
	fd    int
	id    FileID
	ready bool
}

// NewPipe returns a pipe with no reader. It takes no data until it has been
// given to a program, by Caller.Install or as the Backing of a File.
func NewPipe() (_ *Pipe, err error) {
	defer func() {
		if err != nil {
			sparePipes().Add(1)
		}
	}()
	if sparePipes().Add(-1) < 0 {
		return nil, verbs.Errorf(unix.ENFILE, "event channels have taken half of gsiwd's descriptors: raise ulimit -Hn")
	}
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, fmt.Errorf("create an event pipe: %w", err)
	}
	_ = unix.Close(ends[0])
	id, err := IdentifyFD(ends[1])
	if err != nil {
		_ = unix.Close(ends[1])
		return nil, err
	}
	return &Pipe{file: os.NewFile(uintptr(ends[1]), "event pipe"), fd: ends[1], id: id}, nil
}

// FD returns the write end, or -1 after Close.
func (p *Pipe) FD() int { return p.fd }

// ID is what Caller.Identify returns for a descriptor of this pipe.
func (p *Pipe) ID() FileID { return p.id }

// MaxSend is PIPE_BUF.
const MaxSend = 4096

// Send appends up to MaxSend bytes, all or nothing. It fails with EAGAIN if the
// pipe is full and with EPIPE if it has no reader.
func (p *Pipe) Send(record []byte) error {
	_, err := unix.Write(p.fd, record)
	return err
}

// Drain takes back and returns all that the program has not read.
func (p *Pipe) Drain() ([]byte, error) {
	// TIOCINQ is FIONREAD.
	queued, err := unix.IoctlGetInt(p.fd, unix.TIOCINQ)
	if err != nil || queued == 0 {
		return nil, err
	}
	r, err := Reopen(p.fd, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(r) }()
	unread := make([]byte, queued)
	n, err := unix.Read(r, unread)
	if err == unix.EAGAIN { // the program got there first
		return nil, nil
	}
	return unread[:max(n, 0)], err
}

// SetReady makes the pipe poll as readable or not, by keeping bytes in it.
// A pipe is used either with SetReady or with Send.
func (p *Pipe) SetReady(ready bool) {
	if ready == p.ready {
		return
	}
	var err error
	if ready {
		err = p.Send([]byte{0})
	} else {
		_, err = p.Drain()
	}
	if err == nil {
		p.ready = ready
	}
}

// Signal is SetReady(true), but wakes pollers even if the pipe was readable,
// for those that are edge-triggered.
func (p *Pipe) Signal() {
	if p.ready && p.Send([]byte{0}) == nil {
		return
	}
	p.SetReady(false) // it may be full
	p.SetReady(true)
}

// Abandoned reports whether the pipe has no reader.
func (p *Pipe) Abandoned() bool { return NoReader(p.fd) }

// OnAbandoned calls f on another goroutine when the last reader has gone,
// unless the pipe is closed first. Call it once, after Caller.Install.
func (p *Pipe) OnAbandoned(f func()) {
	conn, err := p.file.SyscallConn()
	if err != nil {
		return
	}
	go func() {
		// A write end is never readable, so only POLLERR or Close ends this
		// wait. The poller may report the former as an error: look again.
		_ = conn.Read(func(fd uintptr) bool { return NoReader(int(fd)) })
		abandoned := false
		_ = conn.Control(func(fd uintptr) { abandoned = NoReader(int(fd)) })
		if abandoned {
			f()
		}
	}()
}

// Close makes readers see the end of the file, after what is still queued.
func (p *Pipe) Close() {
	p.fd = -1
	if p.file.Close() == nil {
		sparePipes().Add(1)
	}
}

// NoReader reports whether the pipe with the given write end has no reader.
func NoReader(fd int) bool {
	fds := []unix.PollFd{{Fd: int32(fd)}}
	for {
		if _, err := unix.Poll(fds, 0); err != unix.EINTR {
			return fds[0].Revents&unix.POLLERR != 0
		}
	}
}

// Reopen returns a new, close-on-exec description of what fd refers to. Either
// end of a pipe can be had from the other in this way.
func Reopen(fd, flags int) (int, error) {
	return unix.Open("/proc/self/fd/"+strconv.Itoa(fd), flags|unix.O_CLOEXEC, 0)
}

// IdentifyFD returns the identity of one of this process's descriptors.
func IdentifyFD(fd int) (FileID, error) {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return FileID{}, fmt.Errorf("identify descriptor %d: %w", fd, err)
	}
	return FileID{Dev: st.Dev, Ino: st.Ino}, nil
}
