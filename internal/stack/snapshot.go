package stack

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	pageSize = 4096 // or a fraction of the real one
	// copiedPages of a stack reach well past rdma-core's frames, into the program's.
	copiedPages = 8
)

// registers are those that unwinding needs. Zero is unknown.
type registers struct{ pc, sp, fp uint64 }

// A Snapshot is a thread at one moment. It stays valid when the thread goes on.
type Snapshot struct {
	tid int
	registers
	top    []byte // the stack from sp up
	buffer [copiedPages * pageSize]byte
}

var snapshots = sync.Pool{New: func() any { return new(Snapshot) }}

// Asleep copies a thread that sleeps in a system call, and returns nil for any other.
// It needs no ptrace stop, and so does not disturb the call.
func Asleep(tid int) *Snapshot {
	s, _ := asleep(tid)
	return s
}

// Trapped is Asleep for a thread whose call awaits our answer. It may have been
// preempted on its way to sleep, by the very thread that it woke.
func Trapped(tid int) *Snapshot {
	for pause := 10 * time.Microsecond; ; pause *= 2 {
		if s, running := asleep(tid); !running || pause > patience/4 {
			return s
		}
		// Unlike time.Sleep, this frees the CPU at once.
		_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(pause))), nil)
	}
}

func asleep(tid int) (s *Snapshot, running bool) {
	fd, err := unix.Open(fmt.Sprintf("/proc/%d/syscall", tid), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, false
	}
	var text [256]byte
	n, _ := unix.Read(fd, text[:])
	_ = unix.Close(fd)
	// The call's number and arguments, then sp and pc; or else "running".
	fields := bytes.Fields(text[:max(n, 0)])
	if len(fields) < 3 {
		return nil, len(fields) == 1
	}
	var r registers
	r.sp, _ = strconv.ParseUint(string(fields[len(fields)-2]), 0, 64)
	r.pc, _ = strconv.ParseUint(string(fields[len(fields)-1]), 0, 64)
	return take(tid, r), false
}

// Stopped copies a thread that is in a ptrace stop. Only its tracer may call it.
func Stopped(tid int) *Snapshot {
	r, err := tracedRegisters(tid)
	if err != nil {
		return nil
	}
	return take(tid, r)
}

func take(tid int, r registers) *Snapshot {
	s := snapshots.Get().(*Snapshot)
	s.tid, s.registers = tid, r
	s.top = s.buffer[:peek(tid, r.sp, s.buffer[:len(s.buffer)-int(r.sp%pageSize)])]
	return s
}

// word returns what the stack held at an address, or 0 if that was not copied.
func (s *Snapshot) word(addr uint64) uint64 {
	if at := addr - s.sp; at < uint64(len(s.top)) && at+8 <= uint64(len(s.top)) {
		return binary.NativeEndian.Uint64(s.top[at:])
	}
	return 0
}

// peek reads a thread's memory up to the first page that is missing, and returns how much.
func peek(tid int, addr uint64, into []byte) int {
	if len(into) == 0 {
		return 0
	}
	local := unix.Iovec{Base: &into[0]}
	local.SetLen(len(into))
	n, _ := unix.ProcessVMReadv(tid, []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(addr), Len: len(into)}}, 0)
	return max(n, 0)
}
