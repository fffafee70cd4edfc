package hns

import (
	"encoding/binary"
	"slices"
	"sync/atomic"
	"time"

	"gsiw/internal/arena"
	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/profile/dma"
	"gsiw/verbs"
)

const (
	// A context that has rung nothing for idleAfter has only idleShare of its
	// direct-WQE pages looked at in each poll, as each costs a cache miss.
	idleAfter = time.Second
	idleShare = 256

	// After a doorbell the records are read again at doubling intervals.
	minSweepPeriod = 50 * time.Microsecond
	maxSweepPeriod = 250 * time.Millisecond
)

// doorbells finds the doorbells of a context. It is a nic.Poller.
//
// Hardware sees each store to the register, but a poller sees only the last. So
// a store means itself and any number of others: each CQ with a channel may have
// been armed, and each SQ without a page of its own may have a new head.
type doorbells struct {
	fabric   *nic.Fabric
	page     *arena.Region
	register *atomic.Uint64
	polls    uint64
	rang     time.Duration // when a doorbell was last found

	cqs []*completionQueue // those with a channel

	direct []directPage
	cursor int // in direct, while idle

	recorded    []*recordPage
	sweepAt     time.Duration
	sweepPeriod time.Duration
}

// directPage is an SQ whose doorbells go to a page of its own.
type directPage struct {
	word *atomic.Uint64
	seen uint64
	sq   *sendQueue
}

// recordPage is the SQs whose records share a page, so that one call reads them all.
type recordPage struct {
	mem  dma.Space
	addr uint64
	sqs  []*sendQueue
	copy [hwPageSize]byte
}

func (d *doorbells) open(env *profile.Env) (err error) {
	if d.page, err = env.Arena.AllocAt(0, hwPageSize); err == nil {
		d.fabric = env.Device().Fabric()
		d.fabric.AddPoller(d)
		d.register = profile.Shared[atomic.Uint64](d.page.Bytes, registerOffset)
	}
	return err
}

// Poll implements nic.Poller.
func (d *doorbells) Poll() bool {
	now := d.fabric.Now()
	found := d.pollDirect(now)
	if d.register.Load() != 0 {
		d.arm(d.register.Swap(0))
		found, d.sweepAt, d.sweepPeriod = true, now, minSweepPeriod
	}
	// A record is stored after its doorbell, by a thread that may be preempted
	// in between for any length of time. So the sweeps never quite end.
	if len(d.recorded) > 0 && now >= d.sweepAt {
		found = d.sweep() || found
		d.sweepAt = now + d.sweepPeriod
		d.sweepPeriod = min(max(2*d.sweepPeriod, minSweepPeriod), maxSweepPeriod)
	}
	if found {
		d.rang = now
	}
	d.polls++
	return found
}

func (d *doorbells) arm(doorbell uint64) {
	for _, q := range d.cqs {
		if doorbellCommand.Of(doorbell) == commandArm && doorbellQueue.Of(doorbell) == uint64(q.core.Num()) {
			q.ask(doorbell)
		} else {
			q.suspect(doorbell)
		}
	}
}

func (d *doorbells) pollDirect(now time.Duration) (found bool) {
	pages := d.direct
	if now-d.rang > idleAfter {
		if d.cursor += idleShare; d.cursor >= len(pages) {
			d.cursor = 0
		}
		pages = pages[d.cursor:min(d.cursor+idleShare, len(pages))]
	}
	for i := range pages {
		p := &pages[i]
		if word := p.word.Load(); word != p.seen {
			p.seen = word
			found = p.sq.ring(directHead(word)) || found
		}
	}
	return found
}

// directHead returns the head in the first word of a direct-WQE page. A single
// request is copied there whole, and a list rings an ordinary doorbell there.
// The copy may be half written, so the WQE is always taken from the ring.
func directHead(word uint64) uint16 {
	if wqeDirect.Of(word) != 0 {
		return uint16(wqeHead.Of(word))
	}
	return uint16(doorbellHead.Of(word))
}

func (d *doorbells) sweep() (found bool) {
	for _, p := range d.recorded {
		if _, err := p.mem.Read([]verbs.Segment{{Addr: p.addr, Data: p.copy[:]}}); err != nil {
			continue // the program has gone
		}
		for _, sq := range p.sqs {
			found = sq.ring(binary.LittleEndian.Uint16(p.copy[sq.record.Addr-p.addr:])) || found
		}
	}
	return found
}

// watch starts to look for the doorbells of sq, which must have none pending.
func (d *doorbells) watch(sq *sendQueue) {
	d.rang = d.fabric.Now()
	if sq.page != nil {
		d.direct = append(d.direct, directPage{word: sq.directWord(), sq: sq})
		return
	}
	mem, addr := sq.record.Mem, sq.record.Addr&^(hwPageSize-1)
	i := slices.IndexFunc(d.recorded, func(p *recordPage) bool { return p.mem == mem && p.addr == addr })
	if i < 0 {
		i, d.recorded = len(d.recorded), append(d.recorded, &recordPage{mem: mem, addr: addr})
	}
	d.recorded[i].sqs = append(d.recorded[i].sqs, sq)
}

func (d *doorbells) unwatch(sq *sendQueue) {
	d.direct = slices.DeleteFunc(d.direct, func(p directPage) bool { return p.sq == sq })
	for _, p := range d.recorded {
		p.sqs = without(p.sqs, sq)
	}
	d.recorded = slices.DeleteFunc(d.recorded, func(p *recordPage) bool { return len(p.sqs) == 0 })
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(v T) bool { return v == item })
}
