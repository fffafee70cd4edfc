package qp

import (
	"time"

	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// seq counts a requester's packets from its first PSN. It never wraps.
type seq int64

const (
	defaultPKey = 0xffff
	// useOwnQKey in a request's Q_Key selects the QP's (IBTA 10.2.5).
	useOwnQKey verbs.QKey = 1 << 31

	// The window, in packets, shrinks on loss and grows back on progress.
	minWindow = 8
	maxWindow = 4096
	// ackEvery packets one asks for an ACK, so that the window keeps moving.
	ackEvery = 16

	// A responder does not pace itself, so a long read is asked for in parts of
	// this many packets: few enough for a socket buffer, or for the PSN space.
	remoteReadPart = 32
	localReadPart  = maxWindow / 2
)

// requester is the sending side of a RoCE QP. acked <= next <= high <= tail.
type requester struct {
	acked seq // the oldest packet that is not acknowledged
	next  seq // the packet to send next
	high  seq // the first packet that was never sent
	tail  seq // where the next new request starts

	reads   []seq // the ends of the outstanding reads and atomics
	window  int
	probing bool // send one packet, and wait for the answer
	starved bool // the last turn ran out of credit

	deadline   time.Duration // of the ACK or RNR timer; 0 if neither runs
	rnrWait    bool
	rnrWaited  time.Duration // since the last progress
	goneBack   bool          // a retry is under way, so further signs of that loss are stale
	retries    uint8
	rnrRetries uint8
	placing    bool // read responses wait in the DMA list

	// A response has shown that the peer expects theirPSN, which this QP has not reached or never had.
	mismatch bool
	theirPSN verbs.PSN
}

func (r *requester) restock(a *verbs.QPAttr) { r.retries, r.rnrRetries = a.RetryCount, a.RNRRetry }

func (q *QP) psn(n seq) verbs.PSN { return q.attr.SQPSN.Add(int(n)) }

// InFlight returns how many packets are sent or asked for, and not answered.
func (q *QP) InFlight() int {
	if !q.sending() {
		return 0
	}
	return int(q.req.next - q.req.acked)
}

// Starved reports whether the last Transmit would have sent more with more credit.
func (q *QP) Starved() bool { return q.req.starved }

// request puts request packets in the batch, and reports whether more can follow.
func (q *QP) request(now time.Duration, credit int) bool {
	r, b := &q.req, q.cfg.Batch
	r.starved = false
	if !q.sending() || r.rnrWait {
		return false
	}
	first := len(b.Packets)
	more := q.fill(credit)
	if p, f := b.gather(); f != nil {
		q.sq.at(p.index).fail(verbs.LocProtErr, f)
		q.sq.cursor, r.next, more = p.index, p.seq, true
		for len(r.reads) > 0 && r.reads[len(r.reads)-1] > r.next {
			r.reads = r.reads[:len(r.reads)-1]
		}
	}
	if len(b.Packets) == first {
		return more
	}
	r.high = max(r.high, r.next)
	if q.cfg.Type != verbs.RC {
		q.advance(r.next)
		return more || q.sq.count > 0
	}
	b.Packets[len(b.Packets)-1].AckReq = true
	if r.deadline == 0 {
		q.startACKTimer(now)
	}
	return more
}

func (q *QP) fill(credit int) (more bool) {
	r, b := &q.req, q.cfg.Batch
	start, reading := r.next, false
	for {
		w := q.nextRequest(len(r.reads) > 0)
		if w == nil {
			return false
		}
		room := b.room(verbs.MTU4096.Bytes())
		if room > 0 {
			room = b.room(q.segmentSize())
		}
		// Let a read be answered before a later request can change its source.
		if room == 0 || reading && w.Opcode != verbs.Read {
			return true
		}
		allowed := q.allowance(w)
		if allowed <= 0 {
			return false
		}
		left := credit - int(r.next-start)
		if r.starved = left <= 0; r.starved {
			return false
		}
		if f := q.emit(w, min(room, allowed, left)); f != nil {
			w.fail(verbs.LocProtErr, f)
		}
		reading = w.Opcode == verbs.Read
		if w.started && r.next == w.end {
			q.sq.cursor++
		}
	}
}

// allowance returns how many packets of w the window and read depth let go.
func (q *QP) allowance(w *wqe) int {
	r := &q.req
	if answeredOps.Has(w.Opcode) && len(r.reads) >= int(max(q.attr.MaxRdAtomic, 1)) {
		return 0
	}
	if r.probing {
		return 1 - q.InFlight()
	}
	return r.window - q.InFlight()
}

// emit puts up to limit packets of w in the batch.
func (q *QP) emit(w *wqe, limit int) *verbs.Failure {
	r := &q.req
	if q.cfg.Type == verbs.UD {
		return q.emitDatagram(w)
	}
	if !w.started {
		q.start(w, packetCount(w.length, q.attr.PathMTU.Bytes()))
	}
	q.cfg.Batch.mark(q.sq.cursor, r.next)
	if answeredOps.Has(w.Opcode) {
		q.emitAnswered(w)
		return nil
	}
	return q.emitData(w, min(limit, int(w.end-r.next)))
}

func (q *QP) start(w *wqe, packets int) {
	w.started, w.first, w.end = true, q.req.tail, q.req.tail+seq(packets)
	q.req.tail = w.end
	if o := q.cfg.Observer; o != nil {
		o.Numbered(w.tag, q.psn(w.first), packets)
	}
}

func packetCount(length, mtu int) int { return max(1, (length+mtu-1)/mtu) }

// packet adds a packet for the connected peer to the batch.
func (q *QP) packet(op rocev2.Op, psn verbs.PSN) *rocev2.Packet {
	b := q.cfg.Batch
	b.Packets = append(b.Packets, rocev2.Packet{})
	p := &b.Packets[len(b.Packets)-1]
	p.Route, p.Opcode, p.PKey = q.path.Route, q.service().Opcode(op), defaultPKey
	p.DestQPN, p.PSN = q.attr.DestQPN, psn
	return p
}

// messageOps are the packet operations of one kind of message.
type messageOps struct{ first, middle, last, only rocev2.Op }

func (m messageOps) pick(first, last bool) rocev2.Op {
	switch {
	case first && last:
		return m.only
	case first:
		return m.first
	case last:
		return m.last
	}
	return m.middle
}

var dataOps = [...]messageOps{
	verbs.Write:    {rocev2.WriteFirst, rocev2.WriteMiddle, rocev2.WriteLast, rocev2.WriteOnly},
	verbs.WriteImm: {rocev2.WriteFirst, rocev2.WriteMiddle, rocev2.WriteLastImm, rocev2.WriteOnlyImm},
	verbs.Send:     {rocev2.SendFirst, rocev2.SendMiddle, rocev2.SendLast, rocev2.SendOnly},
	verbs.SendImm:  {rocev2.SendFirst, rocev2.SendMiddle, rocev2.SendLastImm, rocev2.SendOnlyImm},
	verbs.SendInv:  {rocev2.SendFirst, rocev2.SendMiddle, rocev2.SendLastInv, rocev2.SendOnlyInv},
}

// segmentSize returns the most payload of one packet. A UD QP has no path MTU:
// each datagram is held against that of its port, and is never split.
func (q *QP) segmentSize() int {
	if q.cfg.Type == verbs.UD {
		return max(verbs.MTU4096.Bytes(), q.opts.MaxDatagram)
	}
	return q.attr.PathMTU.Bytes()
}

// emitData puts the next n packets of a send or write in the batch.
func (q *QP) emitData(w *wqe, n int) *verbs.Failure {
	r, mtu := &q.req, q.segmentSize()
	offset := int(r.next-w.first) * mtu
	data := q.cfg.Batch.alloc(min(n*mtu, w.length-offset))
	if f := q.readPayload(w, offset, data); f != nil {
		return f
	}
	for range n {
		first, last := r.next == w.first, r.next == w.end-1
		p := q.packet(dataOps[w.Opcode].pick(first, last), q.psn(r.next))
		size := min(mtu, len(data))
		p.SRQN, p.Payload, data = w.RemoteSRQ, data[:size], data[size:]
		r.next++
		p.AckReq = q.cfg.Type == verbs.RC && (last || r.next%ackEvery == 0)
		if first {
			p.VA, p.RKey, p.DMALen = w.RemoteAddr, w.RKey, uint32(w.length)
		}
		if last {
			p.Imm, p.Invalidate = w.Imm, w.Invalidate
			p.Solicited = w.Flags&verbs.Solicited != 0 && w.Opcode != verbs.Write
		}
	}
	return nil
}

// emitAnswered puts an atomic, a flush, or the next part of a read, in the batch.
func (q *QP) emitAnswered(w *wqe) {
	r := &q.req
	p := q.packet(rocev2.ReadRequest, q.psn(r.next))
	p.SRQN, p.VA, p.RKey, p.AckReq = w.RemoteSRQ, w.RemoteAddr, w.RKey, true
	end := w.end
	switch w.Opcode {
	case verbs.CompareSwap:
		p.Opcode, p.Compare, p.SwapAdd = q.service().Opcode(rocev2.CompareSwap), w.CompareAdd, w.Swap
	case verbs.FetchAdd:
		p.Opcode, p.SwapAdd = q.service().Opcode(rocev2.FetchAdd), w.CompareAdd
	case verbs.AtomicWrite:
		p.Opcode, p.DMALen, p.Payload = q.service().Opcode(rocev2.AtomicWrite), atomicSize, q.cfg.Batch.alloc(atomicSize)
		copy(p.Payload, w.Data)
	case verbs.Flush:
		p.Opcode, p.DMALen, p.Placement, p.WholeRegion = q.service().Opcode(rocev2.Flush), w.Flush.Length, w.Flush.Type, w.Flush.Region
	default:
		// A retry must end where its first attempt did, so the parts are fixed.
		part, mtu := seq(localReadPart), q.attr.PathMTU.Bytes()
		if q.path.Remote {
			part = remoteReadPart
		}
		done := r.next - w.first
		end = min(end, w.first+(done/part+1)*part)
		p.VA += uint64(int(done) * mtu)
		p.DMALen = uint32(min(int(end-w.first)*mtu, w.length) - int(done)*mtu)
	}
	r.next = end
	r.reads = append(r.reads, end)
}

func (q *QP) emitDatagram(w *wqe) *verbs.Failure {
	path, err := q.cfg.Host.Route(&w.Dest.Addr)
	if err != nil {
		w.fail(verbs.LocQPOpErr, failure(verbs.CauseMalformed, "%v", err))
		return nil
	}
	if mtu := max(path.MTU.Bytes(), q.opts.MaxDatagram); w.length > mtu {
		w.fail(verbs.LocLenErr, failure(verbs.CauseLength, "a datagram of %d bytes is above the MTU of %d", w.length, mtu))
		return nil
	}
	q.start(w, 1)
	b := q.cfg.Batch
	b.mark(q.sq.cursor, q.req.next)
	if f := q.emitData(w, 1); f != nil {
		return f
	}
	p := &b.Packets[len(b.Packets)-1]
	p.Route, p.DestQPN, p.QKey, p.SrcQPN = path.Route, w.Dest.QPN&verbs.MulticastQPN, w.Dest.QKey, q.cfg.Num
	p.Route.SrcPort = rocev2.SourcePort(p.Route.FlowLabel, q.cfg.Num, p.DestQPN)
	if p.QKey&useOwnQKey != 0 {
		p.QKey = q.attr.QKey
	}
	return nil
}
