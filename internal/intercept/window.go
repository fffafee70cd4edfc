package intercept

import (
	"slices"
	"sync"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"
)

// A window is a run of descriptor numbers that our files are given, so that the
// filter can trap write on them and leave all other writes alone.
type window struct{ first, last int }

// windows are in the order in which they fill up.
var windows = func() []window {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // fails only for a bad pointer
	return windowsUnder(limit.Max)
}()

// windowsUnder returns the windows for a hard limit. The first suits select and
// a limit of 1024. The next takes the overflow, and the small ones are for a
// program that has many files and lowers its limit. The last is the top quarter.
func windowsUnder(limit uint64) []window {
	const valgrinds = 12 // it keeps these at the top for itself
	all := []window{{756, 1011}, {16384, 20479}, {1972, 2035}, {4020, 4083}, {8116, 8179}}
	if top := int(min(limit, 1<<20)) - valgrinds; top > 1024 {
		all = append(all, window{max(1024, top-min(top/4, 4096)), top - 1})
	}
	return all
}

// numberHints makes the search for a free number short, however many are taken.
// Programs close descriptors unseen, so each candidate must be looked at.
type numberHints struct {
	mu        sync.Mutex // held from finding a free number to taking it
	byProcess map[int][]hint
}

// hint is what the last search of a window has found.
type hint struct {
	depth int // of the last number looked at, from the top
	full  bool
}

func (n *numberHints) of(pid int) []hint {
	const maxProcesses = 1024
	if n.byProcess[pid] == nil {
		if n.byProcess == nil || len(n.byProcess) >= maxProcesses {
			n.byProcess = map[int][]hint{}
		}
		n.byProcess[pid] = make([]hint, len(windows))
	}
	return n.byProcess[pid]
}

// search goes round a window from where it last stopped. The program's own
// descriptors grow from below, so ours start at the top. A window that was full
// gets a glance, unless the search is thorough.
func (h *hint) search(w window, thorough bool, free func(fd int) bool) (fd int, ok bool) {
	const glance = 2
	size := w.last - w.first + 1
	tries := size
	if h.full && !thorough {
		tries = min(size, glance)
	}
	for range tries {
		if fd = w.last - h.depth%size; free(fd) {
			h.full = false
			return fd, true
		}
		h.depth++
	}
	h.full = true
	return 0, false
}

// installInWindow gives the caller a copy of source, numbered lowest or above.
func (c *call) installInWindow(source, lowest int, cloexec bool) (int, error) {
	c.numbers.mu.Lock()
	defer c.numbers.mu.Unlock()
	var limit unix.Rlimit
	if err := unix.Prlimit(c.thread(), unix.RLIMIT_NOFILE, nil, &limit); err != nil {
		// Not ours to ask about: assume the usual.
		limit = unix.Rlimit{Cur: 1024, Max: 1024}
	}
	pid := c.thread()
	if c.process != nil {
		pid = c.process.PID()
	}
	hints := c.numbers.of(pid)
	free := func(fd int) bool {
		_, _, err := c.processes.identify(c.thread(), fd)
		return err == unix.ENOENT
	}
	for _, thorough := range []bool{false, true} {
		for i, w := range windows {
			if fd, ok := hints[i].search(w.within(lowest, limit.Max), thorough, free); ok {
				return c.installAt(source, fd, cloexec, limit)
			}
		}
	}
	c.log.Warn("a program has no descriptor number left for RDMA; raise its hard limit (ulimit -Hn)",
		zap.Int("tid", c.thread()), zap.Uint64("limit", limit.Max))
	return 0, unix.EMFILE
}

// within returns the part of w from lowest to below limit, which may be empty.
func (w window) within(lowest int, limit uint64) window {
	return window{max(w.first, lowest), int(min(uint64(w.last+1), limit)) - 1}
}

// installAt lifts the caller's soft limit for a moment, if fd is beyond it.
func (c *call) installAt(source, fd int, cloexec bool, limit unix.Rlimit) (int, error) {
	if uint64(fd) >= limit.Cur {
		if unix.Prlimit(c.thread(), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(fd + 1), Max: limit.Max}, nil) != nil {
			return 0, unix.EMFILE
		}
		defer func() { _ = unix.Prlimit(c.thread(), unix.RLIMIT_NOFILE, &limit, nil) }()
	}
	return c.listener.addFD(c.id, source, fd, cloexec)
}

// Room returns how many device and netlink descriptors a program can hold under
// a hard limit on descriptors.
func Room(limit uint64) (n int) {
	byNumber := windowsUnder(limit)
	slices.SortFunc(byNumber, func(a, b window) int { return a.first - b.first })
	counted := 0
	for _, w := range byNumber {
		if w = w.within(counted, limit); w.first <= w.last {
			n, counted = n+w.last-w.first+1, w.last+1
		}
	}
	return n
}
