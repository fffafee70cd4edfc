// Package arena is device memory: what a program maps through a uverbs descriptor.
package arena

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"gsiw/verbs"
)

const (
	// fixedSpan is the part of an arena kept for offsets that a provider
	// chooses. Alloc hands out the rest, and never the same offset twice, so a
	// stale mapping cannot alias a new ring. Both shrink under a limit on file
	// size, and offsets are then used again once there is no fresh one.
	fixedSpan = 1 << 32
	arenaSize = 1 << 56
)

// spareMappings counts how many more regions all arenas together may have. Each
// is a mapping, and the Go runtime dies if the kernel has none left for it.
var spareMappings = sync.OnceValue(func() *atomic.Int64 {
	const forRuntime = 4096
	limit := int64(65530) // the kernel's default
	if text, err := os.ReadFile("/proc/sys/vm/max_map_count"); err == nil {
		_, _ = fmt.Sscan(string(text), &limit)
	}
	spare := new(atomic.Int64)
	spare.Store(max(limit-forRuntime, limit/2))
	return spare
})

// Arena is the memory that a program gets by calling mmap on a uverbs
// descriptor: a huge sparse memfd. It is sealed at its size, so the program
// cannot make our mappings fault. The owner serialises its methods.
type Arena struct {
	fd                int
	fixed, next, size uint64
	freed             map[int][]uint64 // offsets by size; nil at the full size
}

// Region is a run of an arena's pages, mapped into this process.
type Region struct {
	// Offset is what the program passes to mmap.
	Offset uint64
	// Bytes is a whole number of pages, zero at first. The program can change
	// them at any time.
	Bytes []byte

	arena *Arena
}

// New returns an empty arena. The name shows in /proc/PID/maps.
func New(name string) (*Arena, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, fmt.Errorf("create device memory: %w", err)
	}
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_FSIZE, &limit) // fails only for a bad pointer
	a := &Arena{fd: fd, size: min(arenaSize, limit.Cur&^uint64(2*os.Getpagesize()-1))}
	a.fixed = min(fixedSpan, a.size/2)
	if a.next = a.fixed; a.size < arenaSize {
		a.freed = map[int][]uint64{}
	}
	if err = unix.Ftruncate(fd, int64(a.size)); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_GROW|unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL)
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("size the sparse device memory: %w", err)
	}
	return a, nil
}

// FD returns the memfd, or -1 after Close.
func (a *Arena) FD() int { return a.fd }

// Alloc returns a region of at least size bytes at a fresh offset.
func (a *Arena) Alloc(size int) (*Region, error) {
	size = wholePages(size)
	if old := a.freed[size]; len(old) > 0 && uint64(size) > a.size-a.next {
		r, err := a.mapRegion(old[0], size, a.size)
		if err == nil {
			a.freed[size] = old[1:]
		}
		return r, err
	}
	r, err := a.mapRegion(a.next, size, a.size)
	if err == nil {
		a.next += uint64(len(r.Bytes))
	}
	return r, err
}

// AllocAt returns a region at a page-aligned offset below 4 GiB, for providers
// that know where their doorbell page is without being told.
func (a *Arena) AllocAt(offset uint64, size int) (*Region, error) {
	return a.mapRegion(offset, size, a.fixed)
}

func wholePages(size int) int { return (size + os.Getpagesize() - 1) &^ (os.Getpagesize() - 1) }

func (a *Arena) mapRegion(offset uint64, size int, limit uint64) (*Region, error) {
	if size <= 0 || offset > limit || uint64(size) > limit-offset {
		if a.size < arenaSize {
			return nil, verbs.Errorf(unix.ENOMEM, "device memory is a file, and ulimit -f leaves it no room for %d bytes", size)
		}
		return nil, verbs.Errorf(unix.ENOMEM, "device memory has no room for %d bytes at offset %#x", size, offset)
	}
	if spareMappings().Add(-1) < 0 {
		spareMappings().Add(1)
		return nil, verbs.Errorf(unix.ENOMEM, "gsiwd has as many queues as vm.max_map_count lets it map")
	}
	size = wholePages(size)
	b, err := unix.Mmap(a.fd, int64(offset), size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		spareMappings().Add(1)
		return nil, verbs.Errorf(unix.ENOMEM, "cannot map %d bytes of device memory: %v", size, err)
	}
	return &Region{Offset: offset, Bytes: b, arena: a}, nil
}

// Close closes the memfd. Regions stay mapped until they are freed.
func (a *Arena) Close() {
	_ = unix.Close(a.fd)
	a.fd = -1
}

// Free gives the pages back, so that a program that still maps them reads
// zeros. It does nothing to a nil or freed region.
func (r *Region) Free() {
	if r == nil || r.Bytes == nil {
		return
	}
	// If this fails, the pages go with the arena.
	_ = unix.Fallocate(r.arena.fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, int64(r.Offset), int64(len(r.Bytes)))
	_ = unix.Munmap(r.Bytes)
	if a := r.arena; a.freed != nil && r.Offset >= a.fixed {
		a.freed[len(r.Bytes)] = append(a.freed[len(r.Bytes)], r.Offset)
	}
	r.Bytes = nil
	spareMappings().Add(1)
}
