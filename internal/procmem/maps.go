package procmem

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"math"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"gsiw/verbs"
)

// procmapQuery is the head of struct procmap_query in linux/fs.h, which may be
// cut short after any field. It came with Linux 6.11.
type procmapQuery struct {
	size, flags, addr  uint64
	start, end, rights uint64
	_                  [3]uint64 // page size, offset, inode
	major, minor       uint32
}

const (
	procmapQueryIoctl = 0xc0686611
	vmaReadable       = 1
	vmaWritable       = 2
	vmaShared         = 8
)

// CheckRange fails with EFAULT unless the whole range is mapped for reading
// or, if write is set, for writing. It touches no page of the range.
func (p *Process) CheckRange(addr, length uint64, write bool) error {
	return p.checkRange(addr, length, write, func(uint64, uint64) {})
}

// A sharedFunc is told where a shared mapping is, and the device of its file.
type sharedFunc func(addr, device uint64)

func (p *Process) checkRange(addr, length uint64, write bool, shared sharedFunc) error {
	end := addr + length
	if end < addr {
		return verbs.Errorf(unix.EFAULT, "%d bytes at %#x run past the end of the address space", length, addr)
	}
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.maps == nil {
		return errGone
	}
	reached, err := queryMaps(int(p.maps.Fd()), addr, end, write, shared)
	if err != nil && err != unix.ESRCH {
		reached, err = scanMaps(io.NewSectionReader(p.maps, 0, math.MaxInt64), addr, end, write, shared)
	}
	switch {
	case err != nil:
		return errGone
	case reached >= end:
		return nil
	case write:
		return verbs.Errorf(unix.EFAULT, "address %#x is not mapped for writing", reached)
	}
	return verbs.Errorf(unix.EFAULT, "address %#x is not mapped for reading", reached)
}

// queryMaps returns how far from addr toward end the access is allowed.
func queryMaps(maps int, addr, end uint64, write bool, shared sharedFunc) (uint64, error) {
	need := uint64(vmaReadable)
	if write {
		need = vmaWritable
	}
	for addr < end {
		q := procmapQuery{size: uint64(unsafe.Sizeof(procmapQuery{})), flags: need, addr: addr}
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(maps), procmapQueryIoctl, uintptr(unsafe.Pointer(&q)))
		if errno == unix.ENOENT {
			break
		} else if errno != 0 {
			return addr, errno
		}
		if q.rights&vmaShared != 0 {
			shared(addr, unix.Mkdev(q.major, q.minor))
		}
		addr = q.end
	}
	return addr, nil
}

// scanMaps is queryMaps for older kernels. It reads lines that begin like
// "55d0c0a00000-55d0c0a21000 rw-p 00000000 fe:01", in order of address.
func scanMaps(maps io.Reader, addr, end uint64, write bool, shared sharedFunc) (uint64, error) {
	need := []byte("r")
	if write {
		need = []byte("w")
	}
	lines := bufio.NewScanner(maps)
	for addr < end && lines.Scan() {
		span, rest, _ := bytes.Cut(lines.Bytes(), []byte(" "))
		rights, rest, _ := bytes.Cut(rest, []byte(" "))
		first, second, _ := bytes.Cut(span, []byte("-"))
		from, _ := strconv.ParseUint(string(first), 16, 64)
		to, _ := strconv.ParseUint(string(second), 16, 64)
		if to <= addr {
			continue
		}
		if from > addr || !bytes.Contains(rights, need) {
			break
		}
		if bytes.HasSuffix(rights, []byte("s")) {
			var major, minor uint32
			_, _ = fmt.Sscanf(string(rest), "%x %x:%x", new(uint64), &major, &minor)
			shared(addr, unix.Mkdev(major, minor))
		}
		addr = to
	}
	return addr, lines.Err()
}
