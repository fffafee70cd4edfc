package check

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"gsiw/internal/uapi"
	"gsiw/verbs"
)

// This file asks Linux about a program, and so runs outside the engine.

const (
	maxThreads     = 256
	maxDescriptors = 1024 // of one poll or select
	unlimited      = math.MaxUint64
)

// thread is the system call that a thread is blocked in.
type thread struct {
	nr   int // -1 if it runs, or Linux will not say
	args [6]uint64
}

// threadsOf returns the threads of a process, or only those up to one that runs.
func threadsOf(pid int, untilRunning bool) (threads []thread) {
	tasks, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, task := range tasks[:min(len(tasks), maxThreads)] {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/syscall", pid, task.Name()))
		t := parseThread(string(text))
		if threads = append(threads, t); untilRunning && t.state() == running {
			break
		}
	}
	return threads
}

func parseThread(line string) (t thread) {
	a := &t.args
	if _, err := fmt.Sscanf(line, "%d %v %v %v %v %v %v", &t.nr, &a[0], &a[1], &a[2], &a[3], &a[4], &a[5]); err != nil {
		t.nr = -1
	}
	return t
}

// state is what a process is doing. That of its threads is the highest of theirs.
type state uint8

const (
	gone state = iota
	blocked
	sleeping // for a time, and nothing else
	running
)

func (t thread) state() state {
	switch {
	case t.nr == -1, t.nr == unix.SYS_IOCTL, t.nr == unix.SYS_WRITE: // most likely a verb
		return running
	case t.nr == unix.SYS_NANOSLEEP, t.nr == unix.SYS_CLOCK_NANOSLEEP,
		slices.Contains(pollCalls, t.nr) && t.args[1] == 0, slices.Contains(selectCalls, t.nr) && t.args[0] == 0:
		return sleeping
	}
	return blocked
}

// sleepsOn reports whether the thread waits for a futex in s.
func (t thread) sleepsOn(s span) bool {
	return t.nr == unix.SYS_FUTEX && s.overlaps(span{t.args[0], t.args[0] + 1})
}

// activity is a sample of a process.
type activity struct {
	state   state
	cpu     time.Duration
	threads int
}

func activityOf(pid int) (a activity) {
	const schedClock = 2 // as in clock_getcpuclockid
	var cpu unix.Timespec
	if unix.ClockGettime(^int32(pid)<<3|schedClock, &cpu) != nil {
		return a
	}
	threads := threadsOf(pid, true)
	for _, t := range threads {
		a.state = max(a.state, t.state())
	}
	a.cpu, a.threads = time.Duration(cpu.Nano()), len(threads)
	return a
}

// waitsFor reports whether a thread is blocked until a file becomes readable.
func (p *process) waitsFor(file uapi.FileID) bool {
	for _, t := range threadsOf(p.PID(), false) {
		if slices.ContainsFunc(p.awaitedBy(t), func(fd int) bool { return p.leadsTo(fd, file, true) }) {
			return true
		}
	}
	return false
}

var epollTarget = regexp.MustCompile(`(?m)^tfd: +(\d+)`)

// leadsTo reports whether a descriptor is the file or, if nested, an epoll set that has it.
func (p *process) leadsTo(fd int, file uapi.FileID, nested bool) bool {
	var st unix.Stat_t
	if unix.Stat(fmt.Sprintf("/proc/%d/fd/%d", p.PID(), fd), &st) == nil && (uapi.FileID{Dev: st.Dev, Ino: st.Ino}) == file {
		return true
	}
	if !nested {
		return false
	}
	info, _ := os.ReadFile(fmt.Sprintf("/proc/%d/fdinfo/%d", p.PID(), fd))
	return slices.ContainsFunc(epollTarget.FindAllSubmatch(info, maxDescriptors), func(match [][]byte) bool {
		target, _ := strconv.Atoi(string(match[1]))
		return p.leadsTo(target, file, false)
	})
}

// awaitedBy returns the descriptors that a thread is blocked on.
func (p *process) awaitedBy(t thread) (fds []int) {
	read := func(addr, size uint64) []byte {
		b := make([]byte, size)
		if _, err := p.Read([]verbs.Segment{{Addr: addr, Data: b}}); err != nil {
			return nil
		}
		return b
	}
	switch {
	case t.nr == unix.SYS_READ || slices.Contains(epollCalls, t.nr):
		return []int{int(t.args[0])}
	case slices.Contains(pollCalls, t.nr):
		const size = 8 // of struct pollfd
		for entry := range slices.Chunk(read(t.args[0], min(t.args[1], maxDescriptors)*size), size) {
			fds = append(fds, int(int32(binary.NativeEndian.Uint32(entry))))
		}
	case slices.Contains(selectCalls, t.nr):
		set := read(t.args[1], (min(t.args[0], maxDescriptors)+7)/8)
		for fd := range 8 * len(set) {
			if set[fd/8]>>(fd%8)&1 != 0 {
				fds = append(fds, fd)
			}
		}
	}
	return fds
}

// memlockOf returns how much a process may pin. As in ib_umem_get, CAP_IPC_LOCK lifts
// the limit only in the first user namespace.
func memlockOf(pid int) uint64 {
	const firstUserNamespace = 0xEFFFFFFD // PROC_USER_INIT_INO
	var limit unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_MEMLOCK, nil, &limit) != nil {
		return unlimited
	}
	var caps [2]unix.CapUserData
	var namespace unix.Stat_t
	if unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3, Pid: int32(pid)}, &caps[0]) == nil &&
		caps[0].Effective&(1<<unix.CAP_IPC_LOCK) != 0 &&
		(unix.Stat(fmt.Sprintf("/proc/%d/ns/user", pid), &namespace) != nil || namespace.Ino == firstUserNamespace) {
		return unlimited
	}
	return limit.Cur
}

// mapping is an entry of /proc/PID/maps.
type mapping struct {
	span
	shared, heap bool
	file         uapi.FileID
	offset       uint64
	dontFork     bool // known only from smaps
}

// mappingsOf reads a process's maps or smaps.
func mappingsOf(pid int, name string) []mapping {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return parseMappings(string(text))
}

func parseMappings(text string) (all []mapping) {
	for line := range strings.Lines(text) {
		if flags, ok := strings.CutPrefix(line, "VmFlags:"); ok && len(all) > 0 {
			all[len(all)-1].dontFork = slices.Contains(strings.Fields(flags), "dc")
			continue
		}
		var m mapping
		var rights string
		var major, minor uint32
		if _, err := fmt.Sscanf(line, "%x-%x %s %x %x:%x %d", &m.start, &m.end, &rights, &m.offset, &major, &minor, &m.file.Ino); err == nil {
			m.shared, m.heap, m.file.Dev = strings.HasSuffix(rights, "s"), strings.HasSuffix(line, " [heap]\n"), unix.Mkdev(major, minor)
			all = append(all, m)
		}
	}
	return all
}

// directAccess returns the vendor, such as "mlx5", whose rings a library or executable
// takes over from the provider, or "".
func (c *Checker) directAccess(module string) (vendor string) {
	if known, ok := c.modules.Load(module); ok {
		return known.(string)
	}
	if file, err := elf.Open(module); err == nil {
		symbols, _ := file.ImportedSymbols()
		for _, s := range symbols {
			if name, ok := strings.CutSuffix(s.Name, "dv_init_obj"); ok {
				vendor = name
			}
		}
		_ = file.Close()
	}
	c.modules.Store(module, vendor)
	return vendor
}
