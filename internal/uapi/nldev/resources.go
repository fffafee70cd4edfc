package nldev

import (
	"slices"

	"golang.org/x/sys/unix"

	"gsiw/internal/uapi/ibdev"
	"gsiw/verbs"
)

// entriesPerMessage keeps a message of the largest entries, cm_ids with two
// addresses, within the one page that iproute2 reads at a time.
const entriesPerMessage = 10

// A resource is one object, ready to be sent.
type resource struct {
	ibdev.Object
	port  uint8 // 0 if it belongs to none
	attrs body
}

// A resourceTable is one kind of object, as `rdma resource show` lists it.
type resourceTable struct {
	nest, entry, id attr
	collect         func(ibdev.Resources) []resource
}

var resourceTables = map[command]resourceTable{
	cmdResCtxGet:  {attrCtx, attrCtxEntry, attrCtxN, func(r ibdev.Resources) []resource { return each(r.Contexts, context) }},
	cmdResPDGet:   {attrPD, attrPDEntry, attrPDN, func(r ibdev.Resources) []resource { return each(r.PDs, pd) }},
	cmdResCQGet:   {attrCQ, attrCQEntry, attrCQN, func(r ibdev.Resources) []resource { return each(r.CQs, cq) }},
	cmdResMRGet:   {attrMR, attrMREntry, attrMRN, func(r ibdev.Resources) []resource { return each(r.MRs, mr) }},
	cmdResSRQGet:  {attrSRQ, attrSRQEntry, attrSRQN, srqs},
	cmdResQPGet:   {attrQP, attrQPEntry, attrLQPN, func(r ibdev.Resources) []resource { return each(r.QPs, qp) }},
	cmdResCMIDGet: {attrCMID, attrCMIDEntry, attrCMIDN, func(r ibdev.Resources) []resource { return each(r.CMIDs, cmID) }},
}

func each[T any](objects []T, describe func(T) resource) []resource {
	resources := make([]resource, len(objects))
	for i, o := range objects {
		resources[i] = describe(o)
	}
	return resources
}

// list answers a dump with a device's or a port's objects, and any other
// request with the object that it names.
func (t resourceTable) list(src Source, r request) (bodies []body, err error) {
	d, err := findDevice(src, r)
	if err != nil {
		return nil, err
	}
	port, err := findPort(d, r)
	if err != nil {
		return nil, err
	}
	resources := slices.DeleteFunc(t.collect(src.Resources(d.Index)), func(res resource) bool {
		return port != 0 && port != uint32(res.port)
	})
	if !r.isDump() {
		id, given := r.u32(t.id)
		n := slices.IndexFunc(resources, func(res resource) bool { return res.ID == id })
		if !given || n < 0 {
			return nil, unix.ENOENT // with no message, as iproute2 takes this for an empty list
		}
		return []body{t.describe(handle(d), resources[n])}, nil
	}
	for chunk := range slices.Chunk(resources, entriesPerMessage) {
		var table body
		for _, res := range chunk {
			table = table.put(t.entry, t.describe(nil, res))
		}
		bodies = append(bodies, handle(d).put(t.nest, table))
	}
	return bodies, nil
}

func (t resourceTable) describe(b body, res resource) body {
	if res.port != 0 {
		b = b.u32(attrPortIndex, uint32(res.port))
	}
	if b = append(b.u32(t.id, res.ID), res.attrs...); res.PID != 0 {
		b = b.u32(attrPID, uint32(res.PID))
	}
	return b
}

func summary(d ibdev.Device, r ibdev.Resources) body {
	var table body
	for _, kind := range []struct {
		name  string
		count int
	}{
		{"pd", len(r.PDs)}, {"cq", len(r.CQs)}, {"qp", len(r.QPs)}, {"cm_id", len(r.CMIDs)},
		{"mr", len(r.MRs)}, {"ctx", len(r.Contexts)}, {"srq", len(r.SRQs)},
	} {
		table = table.put(attrSummaryEntry, body{}.text(attrSummaryName, kind.name).u64(attrSummaryCount, uint64(kind.count)))
	}
	return handle(d).put(attrSummary, table)
}

func context(o ibdev.Object) resource { return resource{Object: o} }

func pd(p ibdev.PD) resource {
	return resource{Object: p.Object, attrs: body{}.u64(attrUseCount, uint64(p.Users)).u32(attrCtxN, p.Context)}
}

func cq(c ibdev.CQ) resource {
	b := body{}.u32(attrCQE, uint32(c.Entries)).u64(attrUseCount, uint64(c.Users)).u8(attrDIM, 0)
	return resource{Object: c.Object, attrs: b.u32(attrCtxN, c.Context)}
}

// Linux shows keys only to the administrator. Here that is the user.
func mr(m ibdev.MR) resource {
	b := body{}.u32(attrRKey, uint32(m.Key)).u32(attrLKey, uint32(m.Key))
	return resource{Object: m.Object, attrs: b.u64(attrMRLength, m.Length).u32(attrPDN, m.PD)}
}

func srqs(r ibdev.Resources) []resource {
	const basic, xrc = 0, 1 // enum ib_srq_type
	users := map[uint32][]uint32{}
	for _, q := range r.QPs {
		if q.HasSRQ {
			users[q.SRQ] = append(users[q.SRQ], q.ID)
		}
	}
	return each(r.SRQs, func(s ibdev.SRQ) resource {
		if s.CQ != 0 {
			return resource{Object: s.Object, attrs: body{}.u8(attrType, xrc).u32(attrPDN, s.PD).u32(attrCQN, s.CQ).put(attrQP, nil)}
		}
		return resource{Object: s.Object, attrs: body{}.u8(attrType, basic).u32(attrPDN, s.PD).put(attrQP, ranges(users[s.ID]))}
	})
}

// ranges lists QP numbers as runs, as many as leave room for the rest of a message.
func ranges(qpns []uint32) (table body) {
	const room = 300
	slices.Sort(qpns)
	for n := 0; len(qpns) > 0 && len(table) < room; qpns = qpns[n:] {
		for n = 1; n < len(qpns) && qpns[n] == qpns[n-1]+1; {
			n++
		}
		run := body{}.u32(attrLQPN, qpns[0])
		if n > 1 {
			run = body{}.u32(attrMinRange, qpns[0]).u32(attrMaxRange, qpns[n-1])
		}
		table = table.put(attrQPEntry, run)
	}
	return table
}

func qp(q ibdev.QP) resource {
	const migrated = 0 // IB_MIG_MIGRATED
	const driverQP = 0xff
	kind := uint8(q.Type)
	if q.Type >= verbs.DCI {
		kind = driverQP
	}
	var b body
	if q.Type != verbs.XRCRecv {
		b = b.u32(attrPDN, q.PD)
	}
	b = b.u32(attrSQPSN, uint32(q.Attr.SQPSN)).u8(attrType, kind).u8(attrState, uint8(q.Attr.State))
	if q.Type != verbs.UD && kind != driverQP {
		b = b.u32(attrRQPN, uint32(q.Attr.DestQPN)).u32(attrRQPSN, uint32(q.Attr.RQPSN)).u8(attrPathMigState, migrated)
	}
	return resource{q.Object, q.Attr.Port, b}
}

func cmID(c ibdev.CMID) resource {
	b := body{}.u32(attrPortSpace, uint32(c.PortSpace)).u8(attrState, c.State).sockaddr(attrSrcAddr, c.Src).sockaddr(attrDstAddr, c.Dst)
	if c.QPN != 0 {
		b = b.u32(attrLQPN, uint32(c.QPN)).u8(attrType, uint8(c.QPType))
	}
	return resource{c.Object, c.Port, b}
}
