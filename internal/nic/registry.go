package nic

import (
	"math/bits"
	"syscall"

	"gsiw/internal/nic/numbers"
	"gsiw/mr"
	"gsiw/verbs"
)

// maxSkip is the most numbers, and tags of keys, that Scatter passes over at once. It is
// small, so that one that has ended does not come back soon.
const maxSkip = 100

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
	pds     numbers.Table[PD]
	mrs     numbers.Table[MR]
	mws     numbers.Table[MW]
	cqs     numbers.Table[CQ]
	qps     numbers.Table[QP]
	srqs    numbers.Table[SRQ]
	ahs     numbers.Table[AH]
	locked  map[int]uint64 // registered bytes, by process
	indices int            // the most keys that there have been

	xrcds map[XRCFile]*xrcDomain

	groups   map[verbs.GID][]*QP // multicast
	attached int
}

func (d *Device) newRegistry() *registry {
	l := &d.cfg.Model.Limits
	r := &registry{
		pds:    numbers.New[PD]("max_pd", l.MaxPD),
		mrs:    numbers.New[MR]("max_mr", l.MaxMR),
		mws:    numbers.New[MW]("max_mw", l.MaxMW),
		cqs:    numbers.New[CQ]("max_cq", l.MaxCQ),
		qps:    numbers.New[QP]("max_qp", l.MaxQP),
		srqs:   numbers.New[SRQ]("max_srq", l.MaxSRQ),
		ahs:    numbers.New[AH]("max_ah", l.MaxAH),
		locked: map[int]uint64{},
		xrcds:  map[XRCFile]*xrcDomain{},
		groups: map[verbs.GID][]*QP{},
	}
	if old := d.registry; old != nil {
		r.qps.Follow(&old.qps) // peers may still be sending to the old numbers
	} else {
		// Nodes start far apart, so that a program cannot take its own number for the peer's.
		r.qps.Skip(uint32(uint64(bits.Reverse32(uint32(d.cfg.Place))) * uint64(l.MaxQP) >> 32))
	}
	return r
}

func invalid(format string, args ...any) error {
	return verbs.Errorf(syscall.EINVAL, format, args...)
}

func busy(format string, args ...any) error {
	return verbs.Errorf(syscall.EBUSY, format, args...)
}
