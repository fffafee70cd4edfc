package ring

import (
	"math/bits"
	"os"
	"sync/atomic"
	"time"

	"gsiw/internal/arena"
	"gsiw/internal/engine"
	"gsiw/internal/profile"
)

// The card's free-running counter, in which CQEs are stamped.
const (
	ClockKHz  = 156250
	ClockMask = 1<<63 - 1

	// A cycle is 6.4 ns.
	cycleNumerator, cycleDenominator = 32, 5
)

// The pages that the provider maps unannounced, by mlx5_ib_mmap_cmd.
const (
	counterPage = 5 << 8
	infoPage    = 7 << 8
)

// clockInfo is struct mlx5_ib_clock_info, by which a program turns cycles into the time of day.
type clockInfo struct {
	Sequence             atomic.Uint32 // odd during an update
	_                    uint32
	Nanoseconds, Cycles  atomic.Uint64
	_                    uint64 // a fraction of a nanosecond
	Multiplier, Shift    uint32
	Mask, OverflowPeriod uint64
}

const (
	infoShift = 23
	// The provider's product of cycles and the multiplier overflows after about
	// half an hour, so it is given a recent point to count from, as by Linux.
	infoPeriod = time.Second
)

// clock is an engine.Poller that keeps those pages up to date. A load from them is
// not trapped, so the counter is as fresh as the last poll or completion.
type clock struct {
	engine        *engine.Engine
	counter, info *arena.Region
	infoDue       time.Duration
}

func newClock(env *profile.Env) (c *clock, err error) {
	c = &clock{engine: env.Device().Fabric().Engine}
	size := os.Getpagesize()
	if c.counter, err = env.Arena.AllocAt(counterPage*uint64(size), size); err != nil {
		return nil, err
	}
	if c.info, err = env.Arena.AllocAt(infoPage*uint64(size), size); err != nil {
		c.counter.Free()
		return nil, err
	}
	info := profile.Shared[clockInfo](c.info.Bytes, 0)
	info.Multiplier, info.Shift = cycleNumerator<<infoShift/cycleDenominator, infoShift
	info.Mask, info.OverflowPeriod = ClockMask, uint64(infoPeriod)
	c.Poll()
	c.engine.AddPoller(c)
	return c, nil
}

func (c *clock) cycles() uint64 { return uint64(c.engine.Now()) * cycleDenominator / cycleNumerator }

// Poll implements engine.Poller. It never finds work.
func (c *clock) Poll() bool {
	profile.Shared[atomic.Uint64](c.counter.Bytes, 0).Store(bits.ReverseBytes64(c.cycles()))
	if now := c.engine.Now(); now >= c.infoDue {
		c.infoDue = now + infoPeriod
		info := profile.Shared[clockInfo](c.info.Bytes, 0)
		info.Sequence.Add(1)
		info.Cycles.Store(c.cycles())
		info.Nanoseconds.Store(uint64(c.engine.Time().UnixNano()))
		info.Sequence.Add(1)
	}
	return false
}

func (c *clock) close() {
	c.engine.RemovePoller(c)
	c.counter.Free()
	c.info.Free()
}
