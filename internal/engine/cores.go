package engine

import (
	"bytes"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// How often cores looks. A look takes about a microsecond, and a thread that
// wants the loop's core may wait for the next.
const (
	lookWhileFree = 50 * time.Microsecond
	lookWhileBusy = time.Millisecond
)

// cores tells whether the loop can spin without keeping another thread waiting.
type cores struct {
	free bool

	loadavg int // or -1, and then no core is ever free
	next    time.Duration
	text    [128]byte
}

func (c *cores) open()  { c.loadavg, _ = unix.Open("/proc/loadavg", unix.O_RDONLY|unix.O_CLOEXEC, 0) }
func (c *cores) close() { _ = unix.Close(c.loadavg) }

func (c *cores) look(now time.Duration) {
	if now < c.next {
		return
	}
	n, _ := unix.Pread(c.loadavg, c.text[:], 0)
	// GOMAXPROCS follows affinity and a container's quota, while the count is of
	// the whole machine. So this errs toward napping.
	running := runnable(c.text[:max(n, 0)])
	if c.free, c.next = running > 0 && running <= runtime.GOMAXPROCS(0), now+lookWhileBusy; c.free {
		c.next = now + lookWhileFree
	}
}

// runnable returns how many threads want a core, the caller included, or 0.
func runnable(loadavg []byte) int {
	before, _, _ := bytes.Cut(loadavg, []byte("/"))
	n, _ := strconv.Atoi(string(before[bytes.LastIndexByte(before, ' ')+1:]))
	return n
}
