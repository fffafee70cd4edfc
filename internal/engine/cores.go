package engine

import (
	"bytes"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A look takes several microseconds.
	lookPeriod = time.Millisecond
	// A thread counts as runnable for up to a tick after it has gone to sleep, so
	// the answer is that which has held for most of about this long.
	memory = 4 * time.Millisecond
)

// cores tells whether the loop can spin without keeping another thread waiting.
type cores struct {
	loadavg  int // or -1, and then no core is ever free
	lookedAt time.Duration
	balance  time.Duration // the recent time with a free core, less that without
	text     [128]byte
}

func (c *cores) free() bool { return c.balance > 0 }

func (c *cores) open()  { c.loadavg, _ = unix.Open("/proc/loadavg", unix.O_RDONLY|unix.O_CLOEXEC, 0) }
func (c *cores) close() { _ = unix.Close(c.loadavg) }

func (c *cores) look(now time.Duration) {
	if now < c.lookedAt+lookPeriod {
		return
	}
	n, _ := unix.Pread(c.loadavg, c.text[:], 0)
	// GOMAXPROCS follows affinity and a container's quota, while the count is of
	// the whole machine. So this errs toward napping.
	running := runnable(c.text[:max(n, 0)])
	c.note(now, running > 0 && running <= runtime.GOMAXPROCS(0))
}

func (c *cores) note(now time.Duration, free bool) {
	held := now - c.lookedAt
	if !free {
		held = -held
	}
	c.lookedAt, c.balance = now, min(max(c.balance+held, -memory), memory)
}

// runnable returns how many threads want a core, the caller included, or 0.
func runnable(loadavg []byte) int {
	before, _, _ := bytes.Cut(loadavg, []byte("/"))
	n, _ := strconv.Atoi(string(before[bytes.LastIndexByte(before, ' ')+1:]))
	return n
}
