package check

import (
	"cmp"
	"slices"

	"gsiw/internal/nic"
	"gsiw/internal/stack"
	"gsiw/verbs"
)

// retryForever is the RNR retry count that never runs out.
const retryForever = 7

// connection is what a QP has from one RESET to the next. Two ends are compared only
// if neither has had another peer since, so that one may reconnect before the other.
type connection struct {
	attr      verbs.QPAttr // with the first PSNs
	connected stack.Stack
	peer      *queuePair
	target    *queuePair // in its place on XRC: see findTarget
	spent     bool       // its peer has been reset or destroyed
	compared  bool       // as a sender, with its peer
	sent      bool

	// bare says that the QP was connected with no receive, and has not been seen to
	// send with one. otherPosts is what its process had posted elsewhere by then.
	bare       bool
	otherPosts uint64
}

// reliable reports whether the QP's requests are acknowledged by one peer.
func (q *queuePair) reliable() bool { return q.kind == verbs.RC || q.kind == verbs.XRCSend }

func (q *queuePair) iWARP() bool { return q.device.Model().Transport == verbs.IWARP }

func (q *queuePair) receiving() bool {
	return q.core.State() >= verbs.StateRTR && q.core.State() != verbs.StateErr
}

// advance follows a move to RTR or RTS.
func (q *queuePair) advance(from, to verbs.QPState) {
	before := q.attr
	if q.attr = q.core.Query(); from >= verbs.StateRTR {
		q.attr.RQPSN = before.RQPSN
	}
	if from >= verbs.StateRTS {
		q.attr.SQPSN = before.SQPSN
	}
	if from >= verbs.StateRTS || q.kind != verbs.RC && q.kind != verbs.UC || q.iWARP() && to != verbs.StateRTS {
		return
	}
	q.proc.fabric.Defer(func() {
		if q.core.Destroyed() || !q.receiving() {
			return
		}
		if from < verbs.StateRTR || q.iWARP() {
			q.checkGID()
			q.rq.look()
			q.bare, q.otherPosts = len(q.rq.waiting) == 0, q.proc.posts-q.posted
		}
		if q.pair(); q.peer != nil {
			q.compare()
			q.peer.compare()
		}
	})
}

func (q *queuePair) disconnect() {
	if q.peer != nil {
		q.peer.peer, q.peer.spent = nil, true
	}
	q.connection = connection{}
}

// named returns the QP that this one sends to, and whether that would be in this fabric.
func (q *queuePair) named() (_ *nic.QP, here bool) {
	if q.iWARP() {
		if port, n := q.core.StreamPeer(); port != nil && q.proc.devices[port] != nil {
			return q.proc.devices[port].QP(n), false
		}
		return nil, false
	}
	return q.proc.qpAt(q.core.Port(), q.attr.Addr, q.attr.DestQPN)
}

// pair joins the QP to its peer, if each names the other.
func (q *queuePair) pair() {
	core, _ := q.named()
	b := q.proc.qps[core]
	if q.peer != nil || q.spent || b == nil || b.spent || !b.receiving() || b.kind != verbs.RC && b.kind != verbs.UC {
		return
	}
	if back, _ := b.named(); back == q.core && b.peer == nil {
		q.peer, b.peer = b, q
	} else if b.peer == nil && !q.iWARP() && !q.compared {
		q.compared = true
		q.reportTaken(b)
	}
}

func (q *queuePair) reportTaken(b *queuePair) {
	q.report(WrongPeer, Warning, q.bothEnds(b), "%v is connected to %v, but that is connected to QP %d at %v",
		q, b, b.attr.DestQPN, b.core.Peer())
}

// findTarget compares a sender of XRC with the receiving QP. That belongs to a domain and to no
// program, so it is not followed, and is taken as it stands at the sender's first request.
func (q *queuePair) findTarget() {
	core, _ := q.named()
	if core == nil {
		return
	}
	b := &queuePair{subject: q.subject, core: core, kind: core.Config().Type, connection: connection{attr: core.Query()}}
	if !b.receiving() {
		return
	}
	if back, _ := b.named(); back != q.core {
		q.reportTaken(b)
		return
	}
	q.target = b
	q.compareWith(b)
}

func (q *queuePair) bothEnds(b *queuePair, first ...Site) []Site {
	return q.sites(append(first, at("connected", q.connected), at("peer connected", b.connected))...)
}

// compare holds a QP that can send against its peer.
func (q *queuePair) compare() {
	b := q.peer
	if q.compared || q.core.State() != verbs.StateRTS {
		return
	}
	if q.compared = true; b.proc == q.proc { // one program may order the two ends as it likes
		b.rq.look()
		b.bare = b.bare && len(b.rq.waiting) == 0
	}
	q.compareWith(b)
}

func (q *queuePair) compareWith(b *queuePair) {
	if q.tooManyReads(b) && b.attr.Access&(verbs.RemoteRead|verbs.RemoteAtomic) != 0 {
		q.report(TooManyReads, Warning, q.bothEnds(b), "%v has a max_rd_atomic of %d, and its peer, %v, a max_dest_rd_atomic of %d",
			q, q.attr.MaxRdAtomic, b, b.attr.MaxDestRdAtomic)
	}
	if q.iWARP() {
		return
	}
	if q.wrongPSN(b) {
		q.report(PSNMismatch, Warning, q.bothEnds(b), "%v will send from PSN %d, and its peer, %v, expects %d", q, q.attr.SQPSN, b, b.attr.RQPSN)
	}
	switch v1, peerV1 := q.onV1(), b.onV1(); {
	case b.compared: // the rest is the same both ways
	case b.kind != peerKind(q.kind):
		q.report(WrongPeer, Warning, q.bothEnds(b), "%v is of type %v, and its peer, %v, of type %v", q, q.kind, b, b.kind)
	case v1 != peerV1:
		q.report(WrongPeer, Warning, q.bothEnds(b), "of %v and its peer, %v, one has a GID of RoCE v1 and the other of v2", q, b)
	case q.attr.PathMTU != b.attr.PathMTU:
		q.report(MTUMismatch, Warning, q.bothEnds(b), "%v has a path MTU of %d, and its peer, %v, of %d", q, q.attr.PathMTU.Bytes(), b, b.attr.PathMTU.Bytes())
	}
}

func peerKind(kind verbs.QPType) verbs.QPType {
	if kind == verbs.XRCSend {
		return verbs.XRCRecv
	}
	return kind
}

func (q *queuePair) checkGID() {
	port, index := q.core.Port(), int(q.attr.Addr.SGIDIndex)
	gid, err := port.GID(index)
	better := port.GIDIndex(verbs.GIDOf(port.MainAddr(true)))
	if hasV1 := port.IsV1(0); hasV1 && err == nil && better >= 0 && (q.onV1() || gid.Addr().IsLinkLocalUnicast()) {
		q.report(GIDUnroutable, Warning, q.sites(at("connected", q.connected)),
			"%v uses GID index %d, which is link-local or of RoCE v1; IPv4 over RoCE v2 is at index %d", q, index, better)
	}
}

func (q *queuePair) onV1() bool { return q.core.Port().IsV1(int(q.attr.Addr.SGIDIndex)) }

func (q *queuePair) wrongPSN(b *queuePair) bool {
	return q.reliable() && !q.iWARP() && q.attr.SQPSN != b.attr.RQPSN
}

func (q *queuePair) tooManyReads(b *queuePair) bool {
	return q.reliable() && q.attr.MaxRdAtomic > b.attr.MaxDestRdAtomic
}

// checkAgainstPeer finds a request that makes a disagreement matter.
func (q *queuePair) checkAgainstPeer(r *request) {
	if q.kind == verbs.UD {
		q.checkDatagram(r)
		return
	}
	if q.bare {
		q.rq.look()
		q.bare = len(q.rq.waiting) == 0
	}
	if q.peer == nil && !q.sent && (q.kind == verbs.RC || q.kind == verbs.UC) {
		q.pair()
	} else if !q.sent && q.target == nil && q.kind == verbs.XRCSend {
		q.findTarget()
	}
	first, b := !q.sent, cmp.Or(q.peer, q.target)
	if q.sent = true; b == nil || r.Opcode == verbs.LocalInv || r.Opcode == verbs.BindWindow || r.Opcode == verbs.Nop {
		q.sent = b == nil || !first
		return
	}
	sites := func() []Site { return q.bothEnds(b, at(posted, r.site)) }
	if first && q.wrongPSN(b) {
		q.report(PSNMismatch, Error, sites(), "%v starts at PSN %d, and the peer, %v, expects %d", &r.work, q.attr.SQPSN, b, b.attr.RQPSN)
	}
	if mtu := min(q.attr.PathMTU, b.attr.PathMTU); !q.iWARP() && q.attr.PathMTU != b.attr.PathMTU && r.length > uint64(mtu.Bytes()) {
		q.report(MTUMismatch, Error, sites(), "%v has a path MTU of %d, and the peer, %v, of %d", &r.work, q.attr.PathMTU.Bytes(), b, b.attr.PathMTU.Bytes())
	}
	if r.fetches() && q.tooManyReads(b) && len(q.reads) == int(b.attr.MaxDestRdAtomic)+1 {
		q.report(TooManyReads, Error, sites(), "%v has %d reads and atomics outstanding, and its peer, %v, takes %d", q, len(q.reads), b, b.attr.MaxDestRdAtomic)
	}
	if need, flag := r.right(); r.hasRKey() && !q.iWARP() && b.core.Query().Access&need == 0 {
		q.report(AccessDisabled, Warning, sites(), "%v needs %s, which the qp_access_flags of the peer, %v, lack", &r.work, flag, b)
	}
	if r.takesReceive() && q.peer != nil {
		q.checkReceiveWasReady(r)
	}
}

func (r *request) right() (verbs.Access, string) {
	switch {
	case r.isAtomic():
		return verbs.RemoteAtomic, "IBV_ACCESS_REMOTE_ATOMIC"
	case r.isWrite():
		return verbs.RemoteWrite, "IBV_ACCESS_REMOTE_WRITE"
	}
	return verbs.RemoteRead, "IBV_ACCESS_REMOTE_READ"
}

// checkReceiveWasReady reports a first message that nothing had made wait for its receive.
func (q *queuePair) checkReceiveWasReady(r *request) {
	b := q.peer
	bare := b.bare && (b.proc == q.proc || b.proc.posts-b.posted == b.otherPosts)
	b.bare = false
	sites := func() []Site { return b.sites(at("connected", b.connected), at("message posted", r.site)) }
	switch {
	case !bare || q.kind != verbs.RC:
	case q.iWARP() && b.proc == q.proc: // it has no choice to get wrong, and knows when it has posted
	case q.iWARP():
		b.report(ReceiveLate, Warning, sites(), "%v was connected with no receive posted, and on iWARP its peer's first message cannot wait for one", b)
	case q.attr.RNRRetry < retryForever:
		b.report(ReceiveLate, Warning, sites(), "%v was connected with no receive posted, and its peer, %v, sends with an rnr_retry of %d", b, q, q.attr.RNRRetry)
	}
}

func (q *queuePair) checkDatagram(r *request) {
	const useOwn verbs.QKey = 1 << 31 // IBTA 10.2.5
	core, _ := q.proc.qpAt(q.core.Port(), r.Dest.Addr, r.Dest.QPN)
	b, key := q.proc.qps[core], r.Dest.QKey
	if key&useOwn != 0 {
		key = q.core.Query().QKey
	}
	switch {
	case b == nil || !b.receiving():
	case b.kind != verbs.UD:
		q.report(WrongPeer, Warning, r.sites(), "%v is a datagram for %v, which is of type %v", &r.work, b, b.kind)
	case key != core.Query().QKey:
		q.report(WrongPeer, Warning, r.sites(at("peer created", b.made)), "%v has the Q_Key %#x, and its destination, %v, has %#x", &r.work, key, b, core.Query().QKey)
	default:
		if len(b.rq.waiting) == 0 {
			b.rq.look()
		}
		fits := func(recv *receive) bool { return recv.length >= grhSize+r.length }
		if len(b.rq.waiting) > 0 && !slices.ContainsFunc(b.rq.waiting, fits) {
			recv := &b.rq.waiting[0].work
			b.report(ReceiveTooSmall, Warning, recv.sites(at("message posted", r.site)), "%v has no room for a datagram of %d bytes and its header", recv, r.length)
		}
	}
}

// checkUnanswered explains a time-out of a QP that has never had a peer.
func (q *queuePair) checkUnanswered() {
	if core, here := q.named(); here && core == nil && q.peer == nil && q.target == nil && !q.spent && q.reliable() {
		q.report(WrongPeer, Warning, q.sites(at("connected", q.connected)), "%v is connected to QP %d at %v, which does not exist", q, q.attr.DestQPN, q.core.Peer())
	}
}
