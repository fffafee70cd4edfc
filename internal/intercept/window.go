package intercept

import (
	"go.uber.org/zap"
	"golang.org/x/sys/unix"
)

// windows are the descriptor numbers that our files are given, so that the
// filter can trap write on them and leave all other writes alone.
//
// The first suits select and a limit of 1024, of which valgrind keeps the top
// twelve. The second takes the overflow where the hard limit allows.
var windows = [...]struct{ first, last int }{{756, 1011}, {16384, 20479}}

// installInWindow gives the caller a copy of source, numbered lowest or above.
// The program's own descriptors grow from below, so ours start at the top.
func (c *call) installInWindow(source, lowest int, cloexec bool) (int, error) {
	c.windowMu.Lock()
	defer c.windowMu.Unlock()
	var limit unix.Rlimit
	if err := unix.Prlimit(c.thread(), unix.RLIMIT_NOFILE, nil, &limit); err != nil {
		// Not ours to ask about: assume the usual.
		limit = unix.Rlimit{Cur: 1024, Max: 1024}
	}
	for _, w := range windows {
		for fd := int(min(uint64(w.last+1), limit.Max)) - 1; fd >= max(w.first, lowest); fd-- {
			if _, _, err := c.processes.identify(c.thread(), fd); err == unix.ENOENT {
				return c.installAt(source, fd, cloexec, limit)
			}
		}
	}
	c.log.Warn("a program has no descriptor number left for RDMA; raise its hard limit (ulimit -Hn)",
		zap.Int("tid", c.thread()), zap.Uint64("limit", limit.Max))
	return 0, unix.EMFILE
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
	for _, w := range windows {
		n += max(0, int(min(uint64(w.last+1), limit))-w.first)
	}
	return n
}
