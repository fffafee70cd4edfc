package procmem

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"gsiw/internal/uapi"
	"gsiw/verbs"
)

// pinned is a process as a NIC reaches it. A NIC has the pages, and so does not
// care what mprotect has done since.
type pinned struct{ *Process }

func (p pinned) Read(segs []verbs.Segment) (int, error)  { return p.access(segs, reading, true) }
func (p pinned) Write(segs []verbs.Segment) (int, error) { return p.access(segs, writing, true) }

// Pinned implements uapi.Process.
func (p *Process) Pinned() uapi.Process { return pinned{p} }

// Pin fails where Linux would fail to pin a range for long, and otherwise returns
// the memory through which to reach it.
func (p *Process) Pin(addr, length uint64, write bool) (verbs.Memory, error) {
	var refusal error
	err := p.checkRange(addr, length, write, func(at, device uint64) {
		// Since 6.5: writable_file_mapping_allowed in mm/gup.c.
		if write && refusal == nil && p.writesBack(device) {
			refusal = verbs.Errorf(unix.EFAULT, "address %#x is a shared mapping of a file on disk, which Linux does not pin for writing", at)
		}
	})
	if refusal != nil {
		err = refusal
	}
	return pinned{p}, err
}

// writesBack reports whether a file system keeps its files elsewhere than in
// memory. Those behind memfd and anonymous memory are mounted nowhere.
func (p *Process) writesBack(device uint64) bool {
	if known, ok := p.onDisk.Load(device); ok {
		return known.(bool)
	}
	onDisk, number := false, fmt.Sprintf("%d:%d", unix.Major(device), unix.Minor(device))
	mounts, _ := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", p.pid))
	for line := range strings.Lines(string(mounts)) {
		// ID PARENT MAJOR:MINOR ... - TYPE ...
		fields := strings.Fields(line)
		if dash := slices.Index(fields, "-"); dash > 2 && fields[2] == number {
			onDisk = !slices.Contains([]string{"tmpfs", "devtmpfs", "ramfs", "rootfs", "hugetlbfs"}, fields[dash+1])
		}
	}
	p.onDisk.Store(device, onDisk)
	return onDisk
}
