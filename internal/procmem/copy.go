package procmem

import (
	"math"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"gsiw/verbs"
)

// direction holds the system calls that copy one way.
type direction struct{ byPID, byFile, small uintptr }

var (
	reading = direction{unix.SYS_PROCESS_VM_READV, unix.SYS_PREADV, unix.SYS_PREAD64}
	writing = direction{unix.SYS_PROCESS_VM_WRITEV, unix.SYS_PWRITEV, unix.SYS_PWRITE64}
)

const (
	iovMax = 1024 // IOV_MAX
	// maxCopy keeps one call below MAX_RW_COUNT, where Linux would cut it short.
	maxCopy = 1 << 30
)

// vectors are the arguments of one system call.
type vectors struct {
	local           [iovMax]unix.Iovec
	remote          [iovMax]unix.RemoteIovec
	nLocal, nRemote int
	bytes           int
}

var vectorPool = sync.Pool{New: func() any { return new(vectors) }}

// cursor is a position in a list of segments.
type cursor struct {
	segs        []verbs.Segment
	seg, offset int
}

// advance moves over n bytes, and then over any empty segments.
func (c *cursor) advance(n int) {
	c.offset += n
	for c.seg < len(c.segs) && c.offset >= len(c.segs[c.seg].Data) {
		c.offset -= len(c.segs[c.seg].Data)
		c.seg++
	}
}

// copiesInOrder says that the stores of one copy are seen before those of the
// next. Elsewhere it is the pinning of a remote range that orders them.
const copiesInOrder = runtime.GOARCH == "amd64"

// fill describes as much from c onward as fits in one call with at most
// maxRemote remote ranges. The kernel pins pages anew for each remote range,
// so neighbours are merged. It makes a copy for each local one, in order.
func (v *vectors) fill(c cursor, maxRemote int) {
	v.nLocal, v.nRemote, v.bytes = 0, 0, 0
	var end uint64
	for c.seg < len(c.segs) && v.nLocal < iovMax && v.bytes < maxCopy {
		s := &c.segs[c.seg]
		addr, n := s.Addr+uint64(c.offset), min(len(s.Data)-c.offset, maxCopy-v.bytes)
		switch {
		case v.nRemote > 0 && addr == end && (copiesInOrder || !s.Ordered):
			v.remote[v.nRemote-1].Len += n
		case v.nRemote == maxRemote:
			return
		default:
			v.remote[v.nRemote] = unix.RemoteIovec{Base: uintptr(addr), Len: n}
			v.nRemote++
		}
		v.local[v.nLocal] = unix.Iovec{Base: &s.Data[c.offset], Len: uint64(n)}
		v.nLocal++
		v.bytes += n
		end = addr + uint64(n)
		c.advance(n)
	}
}

// copySegments makes system calls until all is copied or one fails. After a
// short copy it is the next call that tells why.
func copySegments(segs []verbs.Segment, maxRemote int, call func(*vectors) (int, error)) (int, error) {
	v := vectorPool.Get().(*vectors)
	defer vectorPool.Put(v)
	c := cursor{segs: segs}
	for c.advance(0); c.seg < len(segs); {
		v.fill(c, maxRemote)
		n, err := call(v)
		clear(v.local[:v.nLocal]) // the pool must not keep the buffers alive
		if err != nil {
			return c.seg, err
		}
		c.advance(n)
	}
	return len(segs), nil
}

func copyByPID(pid int, segs []verbs.Segment, dir direction) (int, error) {
	return copySegments(segs, iovMax, func(v *vectors) (int, error) {
		n, _, errno := unix.Syscall6(dir.byPID, uintptr(pid),
			uintptr(unsafe.Pointer(&v.local)), uintptr(v.nLocal),
			uintptr(unsafe.Pointer(&v.remote)), uintptr(v.nRemote), 0)
		switch {
		case errno == unix.ESRCH, errno == unix.EPERM, errno == unix.ENOSYS:
			return 0, errno
		case errno != 0, n == 0:
			return 0, errFault
		}
		return int(n), nil
	})
}

func copyByFile(mem int, segs []verbs.Segment, dir direction) (int, error) {
	return copySegments(segs, 1, func(v *vectors) (int, error) {
		if v.remote[0].Base > math.MaxInt64 {
			return 0, errFault
		}
		n, _, errno := unix.Syscall6(dir.byFile, uintptr(mem),
			uintptr(unsafe.Pointer(&v.local)), uintptr(v.nLocal), v.remote[0].Base, 0, 0)
		switch {
		case errno != 0:
			return 0, errFault
		case n == 0:
			return 0, errGone
		}
		return int(n), nil
	})
}

// copySmall reports whether it has copied s. The file takes a second copy for each
// page, but saves the check of our rights, which is a third of a small call by pid.
func copySmall(mem int, s *verbs.Segment, dir direction) bool {
	const maxSmall = 4096
	if len(s.Data) == 0 || len(s.Data) > maxSmall {
		return false
	}
	n, _, _ := unix.Syscall6(dir.small, uintptr(mem), uintptr(unsafe.Pointer(&s.Data[0])), uintptr(len(s.Data)), uintptr(s.Addr), 0, 0)
	return int(n) == len(s.Data)
}

// Peek fills b from the memory of the thread tid, which must be stopped in a
// system call so that its id cannot change meaning.
func Peek(tid int, addr uint64, b []byte) error {
	_, err := copyByPID(tid, []verbs.Segment{{Addr: addr, Data: b}}, reading)
	return err
}

// Poke is the converse of Peek.
func Poke(tid int, addr uint64, b []byte) error {
	_, err := copyByPID(tid, []verbs.Segment{{Addr: addr, Data: b}}, writing)
	return err
}
