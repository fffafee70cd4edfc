package intercept

import (
	"encoding/binary"
	"math"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"gsiw/internal/procmem"
	"gsiw/internal/uapi"
)

// Of linux/mman.h, linux/shm.h and linux/uio.h.
const (
	madvGuardInstall = 102
	shmRemap         = 0o40000
	maxIovecs        = 1024
)

// changeTraps lists the calls that take pages from under an address, or copy them.
// All of them go on to Linux. There are none without a watcher.
func changeTraps(w uapi.Watcher) []trap {
	if w == nil {
		return nil
	}
	discards := func(arg uint32) (c condition) {
		for _, advice := range []int64{unix.MADV_DONTNEED, unix.MADV_DONTNEED_LOCKED, unix.MADV_FREE, unix.MADV_REMOVE, madvGuardInstall} {
			c = c.or(equals(arg, advice))
		}
		return c
	}
	on := func(nr int, name string, when condition, decode func(*call) []uapi.Change) trap {
		return trap{nr, when, func(c *call) result {
			if c.process = c.processes.known(c.thread()); c.process != nil {
				for _, change := range decode(c) {
					change.Call = name
					w(c, change)
				}
			}
			return pass
		}}
	}
	unmap := func(c *call) []uapi.Change { return ranged(uapi.Unmap, c.args[0], c.args[1]) }
	fork := func(*call) []uapi.Change { return []uapi.Change{{Kind: uapi.Fork}} }
	const cuts = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_ZERO_RANGE | unix.FALLOC_FL_COLLAPSE_RANGE
	traps := []trap{
		on(unix.SYS_MUNMAP, "munmap", always, unmap),
		on(unix.SYS_MMAP, "mmap", hasAny(3, unix.MAP_FIXED).and(lacks(3, unix.MAP_FIXED_NOREPLACE)), unmap),
		on(unix.SYS_REMAP_FILE_PAGES, "remap_file_pages", always, unmap),
		on(unix.SYS_MREMAP, "mremap", always, (*call).remapped),
		on(unix.SYS_MADVISE, "madvise", discards(2), func(c *call) []uapi.Change { return discarded(c.args[0], c.args[1], c.int(2)) }),
		on(unix.SYS_PROCESS_MADVISE, "process_madvise", discards(3), (*call).advisedList),
		on(unix.SYS_BRK, "brk", always, func(c *call) []uapi.Change { return []uapi.Change{{Kind: uapi.Break, Addr: c.args[0]}} }),
		on(unix.SYS_SHMDT, "shmdt", always, func(c *call) []uapi.Change { return []uapi.Change{{Kind: uapi.Detach, Addr: c.args[0]}} }),
		on(unix.SYS_SHMAT, "shmat", hasAny(2, shmRemap), (*call).attachedOver),
		on(unix.SYS_FTRUNCATE, "ftruncate", always, func(c *call) []uapi.Change { return c.cut(c.args[1], math.MaxUint64) }),
		on(unix.SYS_FALLOCATE, "fallocate", hasAny(1, cuts), func(c *call) []uapi.Change { return c.cut(c.args[2], c.args[3]) }),
		on(unix.SYS_CLONE, "clone", lacks(0, unix.CLONE_VM), fork),
		on(unix.SYS_CLONE3, "clone3", always, func(c *call) []uapi.Change {
			if flags, err := c.copyIn(c.args[0], 8); err != nil || binary.NativeEndian.Uint64(flags)&unix.CLONE_VM != 0 {
				return nil
			}
			return fork(c)
		}),
	}
	for _, nr := range forkCalls {
		traps = append(traps, on(nr, "fork", always, fork))
	}
	return traps
}

// known returns the process of a thread, if that has used a device.
func (t *processTable) known(tid int) *procmem.Process {
	t.mu.RLock()
	defer t.mu.RUnlock()
	p := t.processes[tid]
	if p == nil && len(t.processes) > 0 {
		pid, _ := threadGroup(tid)
		p = t.processes[pid]
	}
	if p == nil || !p.Runs(tid) {
		return nil
	}
	return p
}

// ranged returns a change to a range, unless Linux will refuse that.
func ranged(kind uapi.ChangeKind, addr, length uint64) []uapi.Change {
	if addr%uint64(os.Getpagesize()) != 0 || length == 0 || addr+length < addr {
		return nil
	}
	return []uapi.Change{{Kind: kind, Addr: addr, Length: length}}
}

func discarded(addr, length uint64, advice int) []uapi.Change {
	changes := ranged(uapi.Discard, addr, length)
	for i := range changes {
		changes[i].Shared = advice == unix.MADV_REMOVE
	}
	return changes
}

// advisedList decodes process_madvise, which discards only the caller's own pages.
func (c *call) advisedList() (changes []uapi.Change) {
	const size = 16 // of struct iovec
	list, err := c.copyIn(c.args[1], size*int(min(c.args[2], maxIovecs)))
	if err != nil {
		return nil
	}
	for v := range slices.Chunk(list, size) {
		changes = append(changes, discarded(binary.NativeEndian.Uint64(v), binary.NativeEndian.Uint64(v[8:]), c.int(3))...)
	}
	return changes
}

func (c *call) remapped() []uapi.Change {
	mask := uint64(os.Getpagesize() - 1)
	addr, old, size, flags := c.args[0], (c.args[1]+mask)&^mask, (c.args[2]+mask)&^mask, c.args[3]
	switch {
	case flags&unix.MREMAP_FIXED != 0:
		return append(ranged(uapi.Unmap, addr, old), ranged(uapi.Unmap, c.args[4], size)...)
	case flags&unix.MREMAP_DONTUNMAP != 0:
		return ranged(uapi.Unmap, addr, old)
	case size < old:
		return ranged(uapi.Unmap, addr+size, old-size)
	case size > old && flags&unix.MREMAP_MAYMOVE != 0:
		return []uapi.Change{{Kind: uapi.Grow, Addr: addr, Length: old, NewLength: size}}
	}
	return nil
}

func (c *call) attachedOver() []uapi.Change {
	var segment unix.SysvShmDesc
	if _, err := unix.SysvShmCtl(c.int(0), unix.IPC_STAT, &segment); err != nil {
		return nil
	}
	return ranged(uapi.Unmap, c.args[1], segment.Segsz)
}

func (c *call) cut(offset, length uint64) []uapi.Change {
	file, err := c.Identify(c.int(0))
	if err != nil {
		return nil
	}
	return []uapi.Change{{Kind: uapi.Cut, Addr: offset, Length: length, File: file}}
}
