package mr

import "gsiw/verbs"

// Span is a checked place in a program's memory.
type Span struct {
	memory verbs.Memory
	addr   uint64
}

// Local checks an SGE that a QP of this domain reads (need is 0) or writes
// (need is LocalWrite), and returns where its byte at offset is.
func (pd *PD) Local(sge verbs.SGE, offset int, need verbs.Access) (Span, *verbs.Failure) {
	g, f := pd.lookup(sge.LKey, false)
	if f == nil && g.region == nil && g.access&verbs.LocalKey == 0 {
		g, f = pd.lookupRegion(sge.LKey)
	}
	if f != nil {
		return Span{}, f
	}
	s, f := g.locate(sge.Addr, uint64(sge.Length), need)
	s.addr += uint64(offset)
	return s, f
}

// Remote checks an access by the peer of qp, a QP of this domain. A negative
// length stands for all that the key covers.
func (pd *PD) Remote(qp verbs.QPN, key verbs.Key, addr uint64, length int, need verbs.Access) (Span, *verbs.Failure) {
	g, f := pd.lookup(key, true)
	if f != nil {
		return Span{}, f
	}
	if w := g.window; w != nil && w.kind == Type2 && w.owner != qp {
		return Span{}, failure(verbs.CausePD, "window %v was bound on QP %d, not on QP %d", key, w.owner, qp)
	}
	if length < 0 {
		return g.locate(g.iova, g.length, need)
	}
	return g.locate(addr, uint64(length), need)
}

func (pd *PD) lookup(key verbs.Key, remote bool) (*grant, *verbs.Failure) {
	g := pd.table.at(key)
	switch {
	case g == nil || g.key != key && g.rkey() != key:
		return nil, failure(verbs.CauseKey, "key %v names no region or window", key)
	case remote && g.rkey() != key:
		return nil, failure(verbs.CauseKey, "key %v is the L_Key of a region, not its R_Key", key)
	case !remote && g.key != key:
		return nil, failure(verbs.CauseKey, "key %v is the R_Key of a region, not its L_Key", key)
	case g.pd != pd:
		return nil, failure(verbs.CausePD, "%s %v belongs to another protection domain than the queue", g.noun(), key)
	case !g.valid:
		return nil, failure(verbs.CauseKey, "window %v is not bound", key)
	}
	return g, nil
}

func (pd *PD) lookupRegion(key verbs.Key) (*grant, *verbs.Failure) {
	g, f := pd.lookup(key, false)
	if f == nil && g.region == nil {
		return nil, failure(verbs.CauseKey, "key %v names a window, which has no L_Key", key)
	}
	return g, f
}

func (g *grant) locate(addr, length uint64, need verbs.Access) (Span, *verbs.Failure) {
	offset := addr - g.iova
	switch {
	case need&^g.access != 0:
		return Span{}, failure(verbs.CauseRights, "%s %v lacks %s", g.noun(), g.key, flagName(need&^g.access))
	case addr < g.iova:
		return Span{}, failure(verbs.CauseBounds, "%s of %d bytes starts %d bytes before %s %v",
			accessNoun(need), length, g.iova-addr, g.noun(), g.key)
	case offset > g.length || length > g.length-offset:
		return Span{}, failure(verbs.CauseBounds, "%s of %d bytes ends %d bytes past %s %v",
			accessNoun(need), length, offset+length-g.length, g.noun(), g.key)
	}
	return Span{g.start.memory, g.start.addr + offset}, nil
}

func (g *grant) rkey() verbs.Key {
	if g.region != nil && g.access&verbs.TwoKeys != 0 {
		return g.key.Twin()
	}
	return g.key
}

func (g *grant) noun() string {
	if g.window != nil {
		return "window"
	}
	return "region"
}

func accessNoun(need verbs.Access) string {
	switch {
	case need&verbs.WindowBind != 0:
		return "window"
	case need&verbs.RemoteAtomic != 0:
		return "atomic"
	case need&(verbs.FlushGlobal|verbs.FlushPersistent) != 0:
		return "flush"
	case need&(verbs.LocalWrite|verbs.RemoteWrite) != 0:
		return "write"
	}
	return "read"
}

func flagName(missing verbs.Access) string {
	switch {
	case missing&verbs.WindowBind != 0:
		return "IBV_ACCESS_MW_BIND"
	case missing&verbs.RemoteAtomic != 0:
		return "IBV_ACCESS_REMOTE_ATOMIC"
	case missing&verbs.FlushPersistent != 0:
		return "IBV_ACCESS_FLUSH_PERSISTENT"
	case missing&verbs.FlushGlobal != 0:
		return "IBV_ACCESS_FLUSH_GLOBAL"
	case missing&verbs.RemoteRead != 0:
		return "IBV_ACCESS_REMOTE_READ"
	case missing&verbs.RemoteWrite != 0:
		return "IBV_ACCESS_REMOTE_WRITE"
	}
	return "IBV_ACCESS_LOCAL_WRITE"
}
