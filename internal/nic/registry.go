package nic

import (
	"math/bits"
	"syscall"

	"gsiw/mr"
	"gsiw/verbs"
)

// FirstNumber is the lowest number of a QP or any other object. Those below it
// are special on the wire, or mean "none" to a provider.
const FirstNumber = 16

// numbers hands out the numbers of one kind of object. It goes round before it
// uses one again, so that a late packet does not reach a new QP.
type numbers[T any] struct {
	what  string // the limit's name
	limit uint32
	used  map[uint32]*T
	next  uint32
}

func newNumbers[T any](what string, limit uint32) numbers[T] {
	return numbers[T]{what: what, limit: limit, used: map[uint32]*T{}}
}

func (t *numbers[T]) add(v *T) (uint32, error) {
	if uint32(len(t.used)) >= t.limit {
		return 0, verbs.Errorf(syscall.ENOMEM, "the device is at its %s of %d", t.what, t.limit)
	}
	for {
		n := FirstNumber + t.next
		t.next = (t.next + 1) % t.limit
		if t.used[n] == nil {
			t.used[n] = v
			return n, nil
		}
	}
}

// maxSkip is the most numbers, and tags of keys, that Scatter passes over at once. It is
// small, so that one that has ended does not come back soon.
const maxSkip = 100

func (t *numbers[T]) skip(n uint32) { t.next = (t.next + n) % max(t.limit, 1) }

func (f *Fabric) scatter(n uint32) uint32 {
	if f.Scatter == nil {
		return 0
	}
	return f.Scatter(n)
}

// registry holds the objects of one registration of a device. Contexts that a
// reset killed keep theirs, and take nothing from the device that comes back.
type registry struct {
	keys    mr.Table
	pds     numbers[PD]
	mrs     numbers[MR]
	mws     numbers[MW]
	cqs     numbers[CQ]
	qps     numbers[QP]
	srqs    numbers[SRQ]
	ahs     numbers[AH]
	locked  map[int]uint64 // registered bytes, by process
	indices int            // the most keys that there have been

	xrcds map[XRCFile]*xrcDomain

	groups   map[verbs.GID][]*QP // multicast
	attached uint32
}

func (d *Device) newRegistry() *registry {
	l := &d.cfg.Model.Limits
	r := &registry{
		pds:    newNumbers[PD]("max_pd", l.MaxPD),
		mrs:    newNumbers[MR]("max_mr", l.MaxMR),
		mws:    newNumbers[MW]("max_mw", l.MaxMW),
		cqs:    newNumbers[CQ]("max_cq", l.MaxCQ),
		qps:    newNumbers[QP]("max_qp", l.MaxQP),
		srqs:   newNumbers[SRQ]("max_srq", l.MaxSRQ),
		ahs:    newNumbers[AH]("max_ah", l.MaxAH),
		locked: map[int]uint64{},
		xrcds:  map[XRCFile]*xrcDomain{},
		groups: map[verbs.GID][]*QP{},
	}
	if old := d.registry; old != nil {
		r.qps.next = old.qps.next // peers may still be sending to the old numbers
	} else if l.MaxQP > 0 {
		// Nodes start far apart, so that a program cannot take its own number for the peer's.
		r.qps.next = uint32(uint64(bits.Reverse32(uint32(d.cfg.Place))) * uint64(l.MaxQP) >> 32)
	}
	return r
}

func invalid(format string, args ...any) error {
	return verbs.Errorf(syscall.EINVAL, format, args...)
}

func busy(format string, args ...any) error {
	return verbs.Errorf(syscall.EBUSY, format, args...)
}

// within refuses a size that is above its limit.
func within(what string, value uint32, limitName string, limit uint32) error {
	if value > limit {
		return invalid("%s %d is above the device's %s of %d", what, value, limitName, limit)
	}
	return nil
}
