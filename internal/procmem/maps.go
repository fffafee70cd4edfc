package procmem

import (
	"bufio"
	"bytes"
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
	size, flags, addr uint64
	start, end        uint64
}

const (
	procmapQueryIoctl = 0xc0686611
	vmaReadable       = 1
	vmaWritable       = 2
)

// CheckRange fails with EFAULT unless the whole range is mapped for reading
// or, if write is set, for writing. It touches no page of the range.
func (p *Process) CheckRange(addr, length uint64, write bool) error {
	end := addr + length
	if end < addr {
		return verbs.Errorf(unix.EFAULT, "%d bytes at %#x run past the end of the address space", length, addr)
	}
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.maps == nil {
		return errGone
	}
	reached, err := queryMaps(int(p.maps.Fd()), addr, end, write)
	if err != nil && err != unix.ESRCH {
		reached, err = scanMaps(io.NewSectionReader(p.maps, 0, math.MaxInt64), addr, end, write)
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
func queryMaps(maps int, addr, end uint64, write bool) (uint64, error) {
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
		addr = q.end
	}
	return addr, nil
}

// scanMaps is queryMaps for older kernels. It reads lines that begin like
// "55d0c0a00000-55d0c0a21000 rw-p", in order of address.
func scanMaps(maps io.Reader, addr, end uint64, write bool) (uint64, error) {
	need := []byte("r")
	if write {
		need = []byte("w")
	}
	lines := bufio.NewScanner(maps)
	for addr < end && lines.Scan() {
		span, rest, _ := bytes.Cut(lines.Bytes(), []byte(" "))
		rights, _, _ := bytes.Cut(rest, []byte(" "))
		first, second, _ := bytes.Cut(span, []byte("-"))
		from, _ := strconv.ParseUint(string(first), 16, 64)
		to, _ := strconv.ParseUint(string(second), 16, 64)
		if to <= addr {
			continue
		}
		if from > addr || !bytes.Contains(rights, need) {
			break
		}
		addr = to
	}
	return addr, lines.Err()
}
