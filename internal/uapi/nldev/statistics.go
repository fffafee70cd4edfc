package nldev

import (
	"golang.org/x/sys/unix"

	"gsiw/internal/uapi/ibdev"
)

// mrStatistics lists regions by number. Of Linux's drivers only mlx5 adds counters to that.
var mrStatistics = resourceTable{attrMR, attrMREntry, attrMRN, func(r ibdev.Resources) []resource {
	return each(r.MRs, func(m ibdev.MR) resource { return resource{Object: ibdev.Object{ID: m.ID}} })
}}

// statistics answers as a driver does that counts by port, and binds no counter to a QP.
func statistics(src Source, r request) ([]body, error) {
	kind, given := r.u32(attrStatRes)
	switch {
	case !given && !r.isDump():
		return eachPort(src, r, portCounters)
	case kind == uint32(attrMR):
		return mrStatistics.list(src, r)
	case kind != uint32(attrQP):
		return nil, unix.EINVAL
	case r.isDump():
		_, err := findDevice(src, r)
		return nil, err
	case r.has(attrQPCounterID):
		return nil, unix.ENOENT
	case !r.has(attrStatMode):
		return nil, unix.EINVAL
	}
	const modeNone = 0 // RDMA_COUNTER_MODE_NONE
	return eachPort(src, r, func(b body, _ ibdev.Port) body { return b.u32(attrStatMode, modeNone) })
}

func portCounters(b body, p ibdev.Port) body {
	var table body
	for _, c := range p.HWCounters {
		table = table.put(attrCounterEntry, body{}.text(attrCounterName, c.Name).u64(attrCounterValue, c.Value))
	}
	return b.put(attrCounters, table)
}

// counterNames lists a port's counters, none of which is optional.
func counterNames(b body, p ibdev.Port) body {
	var table body
	for i, c := range p.HWCounters {
		table = table.put(attrCounterEntry, body{}.text(attrCounterName, c.Name).u32(attrCounterIndex, uint32(i)))
	}
	return b.put(attrCounters, table)
}
