package check

import (
	"slices"

	"gsiw/verbs"
)

// maxCompared bounds the earlier requests that a new one is held against.
const maxCompared = 32

// checkRemote finds what a request reaches in the peer.
func (q *queuePair) checkRemote(r *request) {
	const atomicSize = 8
	if r.isAtomic() && r.RemoteAddr%atomicSize != 0 {
		q.report(AtomicMisaligned, Error, r.sites(), "%v is aimed at %#x, which is not a multiple of 8", &r.work, r.RemoteAddr)
	}
	if !r.hasRKey() || q.peer == nil {
		return
	}
	pd := q.peer.core.PD()
	if target := q.proc.regions[keyIn{pd, r.RKey.Twin()}]; target != nil {
		length := r.length
		if r.isAtomic() {
			length = atomicSize
		}
		if p, ok := target.locate(r.RemoteAddr, length); ok {
			r.remote = p
		}
	} else if target := q.proc.regions[keyIn{pd, r.RKey}]; target != nil {
		q.report(KeyMixup, Error, q.sites(at(posted, r.site), target.site()), "%v has the lkey of the peer's region %v as its rkey", &r.work, r.RKey)
	}
}

// checkOrder holds a request against those that may still be running when it starts.
func (q *queuePair) checkOrder(r *request) {
	if r.Flags&verbs.Fence != 0 {
		q.fenced, q.reads = r.seq, q.reads[:0]
	}
	q.checkLocalOrder(r)
	if r.isWrite() || r.isAtomic() {
		q.checkRemoteOrder(r)
	}
	q.checkOtherQPs(r)
	if r.fetches() {
		q.reads = append(slices.Delete(q.reads, 0, max(0, len(q.reads)+1-maxCompared)), r)
	} else if r.takesReceive() || r.isWrite() {
		q.passReads(r)
	}
}

// passReads marks the probed reads that a request may tell the peer to be done with.
func (q *queuePair) passReads(r *request) {
	for _, list := range [][]*request{q.reads, q.unreported} {
		for _, read := range list {
			if read.probed && read.Opcode == verbs.Read && read.seq >= q.fenced && read.passedBy == nil {
				read.passedBy = r
			}
		}
	}
}

func (q *queuePair) checkLocalOrder(r *request) {
	p := q.proc
	if p.posts < earlyReceives && len(r.pieces) > 0 {
		q.rq.look()
	}
	var other *work
	if r.fetches() {
		other = p.incoming.add(&r.work)
	} else {
		other = p.incoming.find(&r.work)
	}
	if other == nil {
		return
	}
	sites := r.sites(at("the other posted", other.site))
	switch earlier := other.send; {
	case earlier != nil && other.qp == q && earlier.seq < q.fenced:
	case earlier != nil && earlier.isAtomic() && r.isAtomic(): // results that nobody wants may share a word
	case earlier == nil || r.fetches():
		q.report(BuffersOverlap, Warning, sites, "%v overlaps %v, which is outstanding", &r.work, other)
	case other.qp == q:
		q.report(MissingFence, Error, sites, "%v has no fence, and sends bytes that %v has yet to bring", &r.work, other)
	default:
		q.report(OrderAcrossQPs, Error, sites, "%v sends bytes that %v has yet to bring", &r.work, other)
	}
}

// checkRemoteOrder finds a request that may change what an earlier one is about to
// read (IBTA 10.8.3.3). Every responder carries out atomics in their order.
func (q *queuePair) checkRemoteOrder(r *request) {
	mine := span{r.RemoteAddr, r.RemoteAddr + r.length}
	for _, read := range q.reads {
		same := read.RKey == r.RKey && mine.overlaps(span{read.RemoteAddr, read.RemoteAddr + read.length}) || read.remote.meets(r.remote)
		if same && (!read.isAtomic() || !r.isAtomic()) {
			q.report(MissingFence, Warning, r.sites(at("the other posted", read.site)),
				"%v has no fence, and changes remote bytes that %v may not have read yet", &r.work, &read.work)
			return
		}
	}
}

// meets reports whether two pieces have some bytes of one process in common.
func (p piece) meets(other piece) bool {
	return p.region != nil && other.region != nil && p.region.proc == other.region.proc && p.overlaps(other.span)
}

// checkOtherQPs finds a request that reaches the same remote bytes as one that waits
// on another QP, unless neither writes them. It also finds a read into what such a
// request sends: the two may be seen in either order.
func (q *queuePair) checkOtherQPs(r *request) {
	left := maxCompared
	for _, other := range q.proc.held {
		for i := 0; other != q && i < len(other.waiting) && left > 0; i, left = i+1, left-1 {
			earlier := other.waiting[i]
			if r.fetches() && !earlier.fetches() && slices.ContainsFunc(r.pieces, func(p piece) bool { return touches(earlier.pieces, p.span) }) {
				q.report(OrderAcrossQPs, Error, r.sites(at("the other posted", earlier.site)),
					"%v brings bytes that %v sends, and either may run first", &r.work, &earlier.work)
				return
			}
			if earlier.remote.meets(r.remote) && (earlier.isWrite() || r.isWrite()) {
				q.report(OrderAcrossQPs, Warning, r.sites(at("the other posted", earlier.site)),
					"%v reaches the same remote bytes as %v, which is outstanding", &r.work, &earlier.work)
				return
			}
		}
	}
}
