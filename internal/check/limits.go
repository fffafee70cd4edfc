package check

import "gsiw/verbs"

// checkDepth holds a send queue to its size, as a provider for hardware does: a slot
// is free only when a completion from there on has been polled.
func (q *queuePair) checkDepth(r *request) {
	depth, cq := q.limits.MaxSendWR, q.sendCQ
	if !cq.software() {
		depth = min(depth, q.core.Config().Cap.MaxSendWR)
	}
	run := q.unsignalled
	if q.unsignalled++; q.signalAll || r.Flags&verbs.Signaled != 0 {
		q.unsignalled = 0
	}
	switch {
	case !cq.software() && q.unsignalled == depth:
		q.report(NeverSignalled, Warning, q.sites(), "all %d slots of the send queue of %v hold unsignalled requests, so it is full for good", depth, q)
	case !cq.software() || depth > 0 && run > depth:
	case run == depth && depth > 0:
		q.report(NeverSignalled, Error, q.sites(at(posted, r.site)), "a request follows %d unsignalled ones on %v, which has %d slots", run, q, depth)
	case r.seq-q.polled > uint64(depth):
		if cq.catchUp(); r.seq-q.polled == uint64(depth)+1 {
			q.report(OverLimit, Warning, q.sites(at(posted, r.site)),
				"%v has %d send requests since the last completion that was polled, and was made for %d", q, depth+1, depth)
		}
	}
}

// checkSizes holds a request to what its QP was made for.
func (q *queuePair) checkSizes(r *request) {
	switch inline := r.Flags&verbs.Inline != 0; {
	case inline && r.Opcode != verbs.AtomicWrite && r.length > uint64(q.limits.MaxInline):
		q.report(OverLimit, Warning, r.sites(), "%v is inline, and the QP asked for a max_inline_data of %d", &r.work, q.limits.MaxInline)
	case !inline && len(r.SGEs) > max(int(q.limits.MaxSendSGE), 1):
		q.report(OverLimit, Warning, r.sites(), "%v has %d SGEs, and the QP asked for %d", &r.work, len(r.SGEs), q.limits.MaxSendSGE)
	case r.fetches() && q.reliable() && q.attr.MaxRdAtomic == 0:
		q.report(OverLimit, Warning, r.sites(at("connected", q.connected)), "%v was posted, and max_rd_atomic is 0", &r.work)
	}
}
