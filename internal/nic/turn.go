package nic

import (
	"fmt"
	"time"

	"gsiw/internal/network"
	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// A QP in error gets turns by the clock, since new receives ring no doorbell.
// The period doubles for as long as it finds nothing to flush.
const (
	minWatchPeriod = 500 * time.Microsecond
	maxWatchPeriod = 100 * time.Millisecond
)

// turn lets the QP send one batch, and returns its size.
func (q *QP) turn() int {
	switch {
	case q.destroyed:
		return 0
	case q.iWARP():
		return q.turnIWARP()
	case !q.core.Watching() && (q.port.net.Congested(q.sender) || q.port.net.Slowed(q.sender)):
		return 0
	}
	paced, slowed := q.share.Credit(), q.port.net.Credit()
	if q.core.Transmit(q.fabric().Now(), min(paced, slowed)) || slowed < paced && q.core.Starved() {
		q.sender.Wake()
	}
	return q.send()
}

// answer is a turn for responses alone, which goes ahead of other QPs' requests.
// The QP has an ordinary turn coming too, in which it finishes what is left.
func (q *QP) answer() int {
	if q.destroyed || q.port.net.Congested(q.sender) {
		return 0
	}
	q.core.Answer()
	return q.send()
}

func (q *QP) send() int {
	batch := q.fabric().batch
	size := batch.Size()
	q.markPartition(batch.Packets)
	q.port.net.Send(&q.flow, batch)
	q.schedule()
	return size
}

func (q *QP) receive(from *network.Flow, packets []rocev2.Packet) {
	if packets = q.port.admit(q, packets); len(packets) == 0 {
		return
	}
	q.heard = from
	c := &q.port.net.Counters
	retries, naks := c.Retries(), c.RcvdSeqErr
	if q.core.Receive(q.fabric().Now(), packets); c.RcvdSeqErr == naks {
		c.ImpliedNAKs += c.Retries() - retries
	}
	if q.heard = nil; q.core.Answering() {
		q.answerer.Wake()
	}
	q.schedule()
}

// schedule tells the engine and the network what the QP waits for. The timer is
// only ever moved earlier, so a run of ACKs does not touch it.
func (q *QP) schedule() {
	if deadline := q.core.Deadline(); deadline != 0 {
		q.timer.SetBy(deadline)
	}
	if q.core.Watching() {
		q.timer.SetBy(q.fabric().Now() + max(q.watchPeriod, minWatchPeriod))
	}
	q.share.Update(q.core.InFlight(), q.core.Starved())
}

func (q *QP) expire() {
	c := &q.port.net.Counters
	retries := c.Retries()
	q.core.Expire(q.fabric().Now())
	c.AckTimeouts += c.Retries() - retries
	if q.core.Watching() {
		q.watchPeriod = min(2*max(q.watchPeriod, minWatchPeriod), maxWatchPeriod)
		q.sender.Wake()
	}
	q.schedule()
}

// bulkSize is the message whose copying takes about as long as a trapped call.
const bulkSize = 32 << 10

// Pipelined reports whether the QP sends large messages, for a program that has
// not waited for the last completion. Its doorbells are then best left to Post, so
// that the program posts on one core while the engine copies on another.
func (q *QP) Pipelined() bool {
	f := q.fabric()
	return q.bulk && !f.Virtual() && !f.Steps && (q.core.Outstanding() > 0 || q.cfg.SendCQ.ring.Pending())
}

// Hold keeps the QP from starting send requests, until release is called.
func (q *QP) Hold() (release func()) {
	q.holds++
	q.core.Hold(true)
	return func() {
		q.holds--
		q.core.Hold(q.holds > 0)
	}
}

// NextPacket returns, to Faults.Send, the number of the request's first packet:
// from the first PSN on RoCE, and among the stream's FPDUs on iWARP.
func (q *QP) NextPacket() int {
	batch := q.fabric().batch
	if q.conn != nil {
		return q.conn.stream.Frames() + len(batch.Frames)
	}
	attr := q.Query()
	next := attr.SQPSN // before this turn
	if n := len(batch.Packets); n > 0 && !batch.Packets[n-1].Opcode.Op().IsResponse() {
		last, packets := &batch.Packets[n-1], 1
		if mtu := attr.PathMTU.Bytes(); last.Opcode.Op() == rocev2.ReadRequest {
			packets = max(1, (int(last.DMALen)+mtu-1)/mtu)
		}
		if end := last.PSN.Add(packets); end.Sub(next) > 0 {
			next = end
		}
	}
	return int(next.Add(-int(q.flow.FirstPSN)))
}

// Resume has the QP ask its send ring again, which has kept requests back.
func (q *QP) Resume() { q.core.Doorbell() }

// qpHost is a QP as its protocol code sees it.
type qpHost struct{ *QP }

func (q qpHost) Wake() { q.sender.Wake() }

func (q qpHost) Event(e verbs.Event) {
	if e == verbs.EventQPAccessErr {
		q.port.net.Counters.AccessRefusals++
	}
	q.Raise(e)
}

func (q qpHost) Moved(from, to verbs.QPState, f *verbs.Failure) {
	q.explain(f)
	q.flow.Failure, q.watchPeriod = f, 0
	q.fabric().Emit(Moved{q.origin(), from, to, f})
	if q.cfg.Moved != nil {
		q.cfg.Moved(to, f)
	}
	if to == verbs.StateReset {
		q.closeStream()
		for _, d := range q.doorbells() {
			d.Forget()
		}
	}
}

// explain replaces a guess at why the peer has refused a request, when the peer
// is in memory and has said why. A failure without a cause came from a NAK or a Terminate.
func (q *QP) explain(f *verbs.Failure) {
	if peer := q.heard; f != nil && f.Cause == verbs.CauseNone && peer != nil && peer.Failure != nil && peer != &q.flow {
		f.Reason = fmt.Sprintf("QP %d at %v has failed: %s", peer.QPN, q.peer, peer.Failure.Reason)
	}
}

func (q qpHost) Waiting(reason string) { q.fabric().Emit(Waiting{q.origin(), reason}) }

func (q qpHost) Route(a *verbs.AHAttr) (qp.Path, error) {
	if a.Port == 0 {
		a.Port = q.port.Num()
	}
	_, path, err := q.ctx.dev.route(a)
	return path, err
}

func (q qpHost) InspectSend(wr *verbs.SendWR) qp.Verdict {
	q.ctx.dev.stats.SendRequests++
	return q.fabric().Faults.Send(q.QP, wr)
}

func (q qpHost) InspectRecv() qp.Verdict { return q.fabric().Faults.Recv(q.QP) }

func (q qpHost) Completed(c *verbs.Completion) {
	f, stats := q.fabric(), &q.ctx.dev.stats
	switch {
	case c.Status == verbs.Success:
		stats.Succeeded++
		if c.Recv {
			stats.Received++
		} else {
			q.bulk = c.Length >= bulkSize
		}
	case c.Failure == nil:
		stats.Flushed++
		q.port.net.Counters.Failed(c)
		q.watchPeriod = 0
	default:
		stats.Failed++
		q.port.net.Counters.Failed(c)
		q.explain(c.Failure)
	}
	if f.MarkActive(); f.Steps || c.Failure != nil {
		f.Emit(Completed{q.origin(), c})
	}
}
