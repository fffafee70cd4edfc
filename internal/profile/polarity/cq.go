package polarity

import (
	"cmp"
	"slices"
	"syscall"

	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/profile/dma"
	"gsiw/internal/profile/doorbell"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

const (
	// MinCQ is the fewest slots that a provider gives a CQ.
	MinCQ       = 4
	maxCQEBytes = 64
)

// CQConfig describes the ring of a completion queue.
type CQConfig struct {
	Spec     *profile.CQSpec
	SlotSize uint32
	Spare    uint64 // slots that must stay free
	// Taken returns the position that the provider has polled up to. An answer that
	// is behind the last one, or ahead of the device, is ignored.
	Taken func() uint64
}

// The private parts of create_cq and resize_cq.
type (
	createCQReq  struct{ Buffer, Shadow uint64 }
	createCQResp struct{ ID, Size uint32 }
	resizeCQReq  struct{ Buffer uint64 }
)

// CQ is a profile.CQ, once a vendor has wrapped TakeArm to read its arm. Its positions run on across resizes.
type CQ struct {
	nic.SelfIndexed
	*doorbell.Arming
	// Shadow is the first word in which the provider says what it has done.
	Shadow dma.Record

	x      *Context
	cfg    CQConfig
	writer dma.Writer

	start      uint64 // the position at which the current buffer began
	put, taken uint64
	flushes    []*flush // that the provider has not passed, oldest first
	armsSeen   uint64

	entry [maxCQEBytes]byte // the CQE just pushed
	slots int               // how many it took, which is 0 if a flush CQE stands for it
}

// NewCQ answers create_cq.
func (x *Context) NewCQ(c *profile.Call, cfg CQConfig) (*CQ, error) {
	req := profile.Load[createCQReq](c.In)
	q := &CQ{x: x, cfg: cfg, Shadow: dma.Record{Name: "the CQ's shadow area", Mem: c.Process, Addr: req.Shadow}}
	writer, err := q.newWriter(c, req.Buffer, cfg.Spec.Entries)
	if err = cmp.Or(profile.NeedRoom[createCQResp](c), err, q.Shadow.Check(handleSize)); err != nil {
		return nil, err
	}
	q.writer, q.Arming = writer, x.scanner.NewArming(cfg.Spec.CQ.Publish, cfg.Spec.UnreadEvents)
	profile.Store(c.Out, createCQResp{ID: cfg.Spec.CQ.Num(), Size: writer.Len})
	return q, nil
}

func (q *CQ) newWriter(c *profile.Call, addr uint64, slots uint32) (dma.Writer, error) {
	ring := dma.Ring{Name: "the completion queue", Mem: c.Process, Addr: addr, Len: slots, Size: q.cfg.SlotSize}
	if slots < MinCQ {
		return dma.Writer{}, verbs.Errorf(syscall.EINVAL, "a CQ of %d slots is below the minimum of %d", slots, MinCQ)
	}
	return dma.Writer{Ring: ring, Valid: q.x.layout.CQEValid}, ring.Check()
}

// Move answers resize_cq. Nothing is copied: the provider polls the old buffer
// to its end, and frees it when it finds an entry in the new one.
func (q *CQ) Move(c *profile.Call, slots uint32) error {
	writer, err := q.newWriter(c, profile.Load[resizeCQReq](c.In).Buffer, slots)
	if err != nil {
		return err
	}
	q.refresh()
	for _, f := range q.flushes {
		f.done = true
	}
	q.writer, q.start, q.taken, q.flushes = writer, q.put, q.put, nil
	return nil
}

// Buffer returns the address of the current buffer.
func (q *CQ) Buffer() uint64 { return q.writer.Addr }

// Published returns the position up to which the provider can have polled.
func (q *CQ) Published() uint64 { return q.put - uint64(q.writer.Staged()) }

// Position returns where the provider is, given the slot that it polls next.
func (q *CQ) Position(slot uint64) uint64 {
	n := uint64(q.writer.Len)
	return q.taken + (slot%n+n-(q.taken-q.start)%n)%n
}

func (q *CQ) slotAddr(pos uint64) uint64 {
	return q.writer.Slot(uint32((pos - q.start) % uint64(q.writer.Len)))
}

// refresh learns how far the provider has polled, and reads back the flush CQEs
// that it has passed before their slots can be used again.
func (q *CQ) refresh() {
	if taken := q.cfg.Taken(); taken > q.taken && taken <= q.Published() {
		q.taken = taken
	}
	passed := 0
	for ; passed < len(q.flushes) && q.flushes[passed].at < q.taken; passed++ {
		f, b := q.flushes[passed], q.x.scratch[:q.cfg.SlotSize]
		_, err := q.writer.Mem.Read([]verbs.Segment{{Addr: q.slotAddr(f.at), Data: b}})
		f.done, f.known, f.last = true, err == nil, q.x.layout.CQEIndex.Get32(b)
	}
	q.flushes = slices.Delete(q.flushes, 0, passed)
}

func (q *CQ) hasRoom(slots int) bool {
	fits := func() bool { return q.put-q.taken+uint64(slots)+q.cfg.Spare <= uint64(q.writer.Len) }
	if !fits() {
		q.refresh()
	}
	return fits()
}

// Push implements cq.Ring. On these cards any failure stops the whole QP, and
// comes with an event.
func (q *CQ) Push(c *verbs.Completion) bool {
	owner := q.x.qps[c.QPN]
	w, slot := owner.queueOf(c), uint32(c.ID)
	if w != nil {
		if w.flush != nil {
			q.slots = 0
			return true
		}
		slot = w.slot(c.ID)
	}
	var fault Fault
	if c.Status != verbs.Success {
		fault = owner.codec.Diagnose(c)
	}
	if c.Failure != nil {
		owner.core.Abort(fault.Event, c.Failure)
	}
	clear(q.entry[:])
	if q.slots = owner.codec.Encode(q.entry[:], c, slot, fault); !q.hasRoom(q.slots) {
		return false
	}
	q.x.layout.CQEHandle.Set(q.entry[:], owner.handle)
	if fault.Flush && w != nil {
		q.x.layout.CQEIndex.Set(q.entry[:], uint64(slot))
		w.flush = &flush{at: q.put, from: c.ID}
		q.flushes = append(q.flushes, w.flush)
	}
	for i := range q.slots {
		q.writer.Valid.SetBool(q.entrySlot(i), !q.writer.OddLap())
		copy(q.writer.Stage(), q.entrySlot(i))
		q.put++
	}
	return true
}

func (q *CQ) entrySlot(i int) []byte { return q.entry[i*int(q.cfg.SlotSize):][:q.cfg.SlotSize] }

// Dump implements trace.Dumper.
func (q *CQ) Dump(e *trace.Entry) {
	for i, l := range q.x.layout.CQESlots[:q.slots] {
		e.Add(l, q.entrySlot(i))
	}
}

// Publish implements cq.Ring. If the buffer has gone, so has its consumer, and
// the queue soon overruns.
func (q *CQ) Publish() {
	_ = q.writer.Flush()
	q.writer.Next %= 2 * q.writer.Len // the length need not be a power of two
}

// Pending implements cq.Ring.
func (q *CQ) Pending() bool {
	q.refresh()
	return q.taken < q.put
}

// MayBeRearmed reports whether any CQ of the context has been armed since the
// last call, which saves a polling program a read of the shadow for each batch.
// Taking the doorbell also fences that read from the CQEs just published: the provider arms
// and then polls, so one side or the other sees what it needs.
func (q *CQ) MayBeRearmed() bool {
	q.x.arm.Take()
	seen := q.armsSeen
	q.armsSeen = q.x.arms
	return seen != q.x.arms
}
