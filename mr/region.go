package mr

import (
	"syscall"

	"gsiw/verbs"
)

// Region is registered memory.
type Region struct {
	grant
	windows int // bound to it
}

// Layout says what a region covers and allows.
type Layout struct {
	Memory verbs.Memory
	Addr   uint64
	Length uint64
	IOVA   uint64 // the address by which requests name Addr
	Access verbs.Access
}

// Check refuses a layout that no region can have.
func (l Layout) Check() error {
	const writes = verbs.RemoteWrite | verbs.RemoteAtomic
	switch {
	case l.Access&writes != 0 && l.Access&verbs.LocalWrite == 0:
		return invalid("remote write and atomic access need IBV_ACCESS_LOCAL_WRITE too")
	case l.Addr+l.Length < l.Addr || l.IOVA+l.Length < l.IOVA:
		return invalid("a region of %d bytes at %#x wraps around the address space", l.Length, l.Addr)
	}
	return nil
}

// Register makes a region in the domain.
func (pd *PD) Register(l Layout) (*Region, error) {
	r := &Region{}
	r.region = r
	if err := r.Reregister(pd, l); err != nil {
		return nil, err
	}
	pd.table.insert(&r.grant)
	return r, nil
}

// Reregister gives the region another domain and layout. It keeps its key.
func (r *Region) Reregister(pd *PD, l Layout) error {
	if err := l.Check(); err != nil {
		return err
	}
	if err := r.checkUnbound(); err != nil {
		return err
	}
	if l.Access&verbs.ZeroBased != 0 {
		l.IOVA = 0
	}
	r.pd, r.valid, r.access = pd, true, l.Access
	r.start, r.iova, r.length = Span{l.Memory, l.Addr}, l.IOVA, l.Length
	return nil
}

// Deregister ends the region, unless a window is bound to it.
func (r *Region) Deregister() error {
	if err := r.checkUnbound(); err != nil {
		return err
	}
	r.pd.table.remove(&r.grant)
	return nil
}

func (r *Region) checkUnbound() error {
	if r.windows > 0 {
		return verbs.Errorf(syscall.EBUSY, "region %v still has %d windows bound to it", r.key, r.windows)
	}
	return nil
}

// Key returns the region's L_Key, which is also its R_Key unless it has verbs.TwoKeys.
func (r *Region) Key() verbs.Key { return r.key }

// Layout returns what the region covers and allows.
func (r *Region) Layout() Layout {
	return Layout{Memory: r.start.memory, Addr: r.start.addr, Length: r.length, IOVA: r.iova, Access: r.access}
}
