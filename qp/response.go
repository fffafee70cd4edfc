package qp

import (
	"math/bits"
	"slices"

	"gsiw/mr"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// response is an answer that waits to be sent. Answers leave in PSN order.
type response struct {
	kind     responseKind
	psn      verbs.PSN // of its next packet
	msn      uint32
	syndrome rocev2.Syndrome
	original uint64 // of an atomic
	replay   bool   // it answers a duplicate

	// What is left of a read.
	pd      *mr.PD
	key     verbs.Key
	addr    uint64
	length  int
	started bool
}

type responseKind uint8

const (
	ackResponse responseKind = iota // or a NAK
	readResponse
	atomicResponse
)

const msnMask = 1<<24 - 1

var (
	readResponseOps = messageOps{
		rocev2.ReadResponseFirst, rocev2.ReadResponseMiddle, rocev2.ReadResponseLast, rocev2.ReadResponseOnly,
	}
	refusalNAKs = [...]rocev2.Syndrome{
		invalidRequest: rocev2.NAKInvalidRequest,
		accessDenied:   rocev2.NAKRemoteAccess,
		localFault:     rocev2.NAKRemoteOperation,
	}
)

// answer queues a response to the newest request. It replaces an ACK or NAK
// that it makes stale, which coalesces ACKs and bounds the queue.
func (q *QP) answer(a response) {
	r := &q.resp
	if n := len(r.queue); n > 0 && r.queue[n-1].kind == ackResponse {
		if a.psn.Sub(r.queue[n-1].psn) < 0 {
			return // the ACK of a duplicate, which that NAK covers
		}
		r.queue = r.queue[:n-1]
	}
	r.queue = append(r.queue, a)
	q.cfg.Host.Wake()
}

func (q *QP) nak(s rocev2.Syndrome) {
	q.resp.nakSent = true
	q.answer(response{psn: q.resp.expected, syndrome: s, msn: q.resp.msn})
}

// refuse answers the expected packet with a NAK. Unless only a buffer is
// missing that ends the QP, but the answers already due still go out.
func (q *QP) refuse(refused *refusal) {
	if refused.kind == noBuffer {
		q.cfg.Counters.SendRNRErr++
		q.nak(rocev2.RNRNAK(q.attr.MinRNRTimer))
		return
	}
	due := q.resp.queue
	q.failResponder(refused)
	if q.cfg.Type == verbs.RC {
		q.resp.queue = due
		q.nak(refusalNAKs[refused.kind])
	}
}

// readDepth returns how many reads and atomics the responder takes at once. As
// in NICs, and in the requesters that rely on it, it is a power of two.
func (q *QP) readDepth() int {
	if n := q.attr.MaxDestRdAtomic; n > 0 {
		return 1 << bits.Len8(n-1)
	}
	return 0
}

// receiveAnswered carries out the expected packet, a read or an atomic.
func (q *QP) receiveAnswered(p *rocev2.Packet) *refusal {
	r := &q.resp
	if r.message != noMessage {
		return invalidRequestf(verbs.CauseMalformed, "%v is out of place in its message", p.Opcode)
	}
	busy := 0
	for i := range r.queue {
		if r.queue[i].kind != ackResponse && !r.queue[i].replay {
			busy++
		}
	}
	if busy >= q.readDepth() {
		return invalidRequestf(verbs.CauseMalformed, "more reads and atomics arrived than max_dest_rd_atomic, %d", q.attr.MaxDestRdAtomic)
	}
	a, refused := q.execute(p)
	if refused != nil {
		return refused
	}
	r.msn++
	a.psn, a.msn = p.PSN, r.msn
	r.start(q.responseEnd(&a))
	if p.Opcode.Op() != rocev2.ReadRequest {
		r.atomics = append(slices.Delete(r.atomics, 0, max(0, len(r.atomics)+1-q.readDepth())), a)
	}
	q.answer(a)
	return nil
}

func (q *QP) execute(p *rocev2.Packet) (response, *refusal) {
	switch p.Opcode.Op() {
	case rocev2.ReadRequest:
		return q.checkRead(p)
	case rocev2.AtomicWrite: // answered by an empty read response
		return response{kind: readResponse}, q.atomicWrite(p)
	case rocev2.Flush: // and so is this
		return response{kind: readResponse}, q.checkFlush(p)
	}
	if refused := q.checkEnabled(verbs.RemoteAtomic, "IBV_ACCESS_REMOTE_ATOMIC"); refused != nil {
		return response{}, refused
	}
	original, refused := q.atomic(p.RKey, p.VA, func(old uint64) uint64 {
		switch {
		case p.Opcode.Op() == rocev2.FetchAdd:
			return old + p.SwapAdd
		case old == p.Compare:
			return p.SwapAdd
		}
		return old
	})
	return response{kind: atomicResponse, original: original}, refused
}

func (q *QP) checkRead(p *rocev2.Packet) (response, *refusal) {
	a := response{kind: readResponse, psn: p.PSN, pd: q.cfg.PD, key: p.RKey, addr: p.VA, length: int(p.DMALen)}
	if refused := q.checkEnabled(verbs.RemoteRead, "IBV_ACCESS_REMOTE_READ"); refused != nil {
		return a, refused
	}
	if a.length > MaxMessage {
		return a, invalidRequestf(verbs.CauseLength, "a read of %d bytes is above the limit of %d", a.length, MaxMessage)
	}
	return a, q.readForPeer(&a, nil)
}

// readForPeer checks what is left of a read, and queues the copy of its next
// bytes into data.
func (q *QP) readForPeer(a *response, data []byte) *refusal {
	if a.length == 0 {
		return nil
	}
	span, f := a.pd.Remote(q.cfg.Num, a.key, a.addr, a.length, verbs.RemoteRead)
	if f == nil {
		q.cfg.Batch.dma.Add(span, data)
	}
	return denied(f)
}

func (q *QP) atomicWrite(p *rocev2.Packet) *refusal {
	if refused := q.checkEnabled(verbs.RemoteWrite, "IBV_ACCESS_REMOTE_WRITE"); refused != nil {
		return refused
	}
	if len(p.Payload) != atomicSize || p.DMALen != atomicSize || p.VA%atomicSize != 0 {
		return invalidRequestf(verbs.CauseMalformed, "an atomic write needs 8 aligned bytes, not %d at %#x", len(p.Payload), p.VA)
	}
	if refused := q.placeWrite(p.RKey, p.VA, atomicSize, p.Payload); refused != nil {
		return refused
	}
	_, f := q.cfg.Batch.dma.Write()
	return denied(f)
}

// checkFlush is all there is to a flush, since the writes before it are in memory.
func (q *QP) checkFlush(p *rocev2.Packet) *refusal {
	need := p.Placement.Access()
	if need&^q.attr.Access != 0 {
		return invalidRequestf(verbs.CauseRights, "the qp_access_flags of QP %d do not allow a flush of type %d", q.cfg.Num, p.Placement)
	}
	length := int(p.DMALen)
	if p.WholeRegion {
		length = -1
	}
	_, f := q.cfg.PD.Remote(q.cfg.Num, p.RKey, p.VA, length, need)
	return denied(f)
}

// responseEnd returns the PSN after a's last packet.
func (q *QP) responseEnd(a *response) verbs.PSN {
	return a.psn.Add(packetCount(a.length, q.attr.PathMTU.Bytes()))
}

// receiveDuplicate answers a request again without repeating its effect: a read
// is read again, an atomic gets its saved result, and the rest an ACK (IBTA 9.7.4.1.1).
func (q *QP) receiveDuplicate(p *rocev2.Packet) {
	r := &q.resp
	switch op := p.Opcode.Op(); {
	case dataPackets[op].message != noMessage:
		r.ackDue = true
	case op == rocev2.ReadRequest:
		if q.admit(p) != nil {
			return
		}
		// Ignore one that was never asked for, or whose key has since been revoked.
		if a, refused := q.checkRead(p); refused == nil && q.responseEnd(&a).Sub(r.expected) <= 0 && q.commitReceived() {
			a.msn = r.msn
			q.replay(a)
		}
	default:
		if i := slices.IndexFunc(r.atomics, func(a response) bool { return a.psn == p.PSN }); i >= 0 {
			q.replay(r.atomics[i])
		}
	}
}

// replay queues the answer to a duplicate in its place, unless it is on its way.
func (q *QP) replay(a response) {
	r, end := &q.resp, q.responseEnd(&a)
	a.replay = true
	i := slices.IndexFunc(r.queue, func(b response) bool { return q.responseEnd(&b).Sub(end) >= 0 })
	if i < 0 {
		i = len(r.queue)
	}
	switch {
	case i < len(r.queue) && r.queue[i].kind != ackResponse && q.responseEnd(&r.queue[i]) == end:
		if a.psn.Sub(r.queue[i].psn) < 0 {
			r.queue[i] = a
		}
	case len(r.queue) <= 2*q.readDepth():
		r.queue = slices.Insert(r.queue, i, a)
	}
	q.cfg.Host.Wake()
}

// respond puts queued answers in the batch, and reports whether more are left.
func (q *QP) respond() bool {
	r, b := &q.resp, q.cfg.Batch
	if len(r.queue) == 0 {
		return false
	}
	var refused *refusal
	var at verbs.PSN
	sent := 0
	for finished := true; finished && refused == nil && sent < len(r.queue) && b.room(q.attr.PathMTU.Bytes()) > 0; {
		a := &r.queue[sent]
		at = a.psn
		b.mark(sent, seq(at))
		if finished, refused = q.emitResponse(a); finished {
			sent++
		}
	}
	if p, f := b.gather(); f != nil {
		refused, at = denied(f), verbs.PSN(p.seq)
	}
	if refused != nil {
		r.queue = nil
		r.start(at)
		q.refuse(refused)
		return true
	}
	r.queue = slices.Delete(r.queue, 0, sent)
	return len(r.queue) > 0
}

func (q *QP) emitResponse(a *response) (finished bool, refused *refusal) {
	if a.kind == readResponse {
		return q.emitRead(a)
	}
	p := q.packet(rocev2.Acknowledge, a.psn)
	p.Syndrome, p.MSN = a.syndrome, a.msn&msnMask
	if a.kind == atomicResponse {
		p.Opcode, p.Syndrome, p.Original = q.service().Opcode(rocev2.AtomicAcknowledge), rocev2.ACK, a.original
	}
	return true, nil
}

func (q *QP) emitRead(a *response) (finished bool, refused *refusal) {
	b, mtu := q.cfg.Batch, q.attr.PathMTU.Bytes()
	data := b.alloc(min(a.length, b.room(mtu)*mtu))
	if refused := q.readForPeer(a, data); refused != nil {
		return false, refused
	}
	for range packetCount(len(data), mtu) {
		size := min(mtu, len(data))
		p := q.packet(readResponseOps.pick(!a.started, size == a.length), a.psn)
		p.Syndrome, p.MSN = rocev2.ACK, a.msn&msnMask
		p.Payload, data = data[:size], data[size:]
		a.psn, a.addr, a.length, a.started = a.psn.Add(1), a.addr+uint64(size), a.length-size, true
	}
	return a.length == 0, nil
}
