// Package pump moves the traffic of one QP. It gives the QP's protocol its turns
// and its time-outs, puts what that sends on a port or a stream, and holds it back
// while the network is behind.
//
// It owns the QP's tasks and its timer. It knows no other object of the device,
// and runs inside the engine.
package pump

import (
	"fmt"
	"net/netip"
	"time"

	"gsiw/internal/engine"
	"gsiw/internal/infiniband"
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

// Pump is the link between a QP's protocol, its engine and its port.
type Pump struct {
	Flow network.Flow
	Peer netip.Addr // of a connected QP
	PKey infiniband.PKey
	// Framed, if not nil, sees the FPDUs of each turn before they go on the link.
	Framed func(*network.Stream, []qp.Frame)

	engine *engine.Engine
	batch  *qp.Batch
	port   *network.Port
	core   Transport
	heard  *network.Flow // the peer whose packets it is acting on, if that is in memory

	sender, answerer *engine.Task
	timer            *engine.Timer
	watchPeriod      time.Duration
	holds            int
	closed           bool

	share network.Share // RoCE, toward another machine

	plain *qp.QP // iWARP: core again
	conn  *connection
	mss   int
}

// Start ties the pump to its protocol, which fills batch. On iWARP, plain is core again.
func (q *Pump) Start(e *engine.Engine, batch *qp.Batch, port *network.Port, core Transport, plain *qp.QP) {
	q.engine, q.batch, q.port, q.core, q.plain, q.PKey = e, batch, port, core, plain, infiniband.DefaultPKey
	q.timer, q.sender, q.answerer = e.NewTimer(q.expire), e.NewTask(engine.Request, q.Turn), e.NewTask(engine.Answer, q.answer)
}

// Close ends the QP's traffic, and closes its protocol.
func (q *Pump) Close() {
	q.payAnswers()
	q.closed = true
	q.closeStream()
	q.core.Close()
	q.timer.Stop()
	q.share.Leave()
}

// Modify is that of the protocol, on the port that the change leaves the QP on.
// A new path is paced if it is acknowledged and leads to another machine.
func (q *Pump) Modify(a *verbs.QPAttr, mask verbs.QPAttrMask, port *network.Port, path *qp.Path, acknowledged bool) {
	if mask&verbs.AttrState != 0 && (a.State == verbs.StateErr || a.State == verbs.StateReset) {
		q.payAnswers()
	}
	q.moveTo(port)
	if path != nil {
		q.Peer = port.PeerAddr(a.Addr.DGID, a.Addr.DLID)
		if q.share.Leave(); path.Remote && acknowledged {
			q.share.Join(port, path.Route.Dst, q.sender)
		}
	}
	q.core.Modify(a, mask, path)
	q.Flow.FirstPSN, q.Flow.PeerFirstPSN = q.core.FirstPSNs()
	q.schedule()
}

// payAnswers comes before the QP stops. Its program may have polled a receive whose
// ACK is still waiting for a turn, and without that the peer's send would fail.
func (q *Pump) payAnswers() {
	if q.port.Transport != verbs.IWARP && q.core.Answering() {
		q.core.Answer()
		q.send()
	}
}

func (q *Pump) moveTo(port *network.Port) {
	q.port = port
	q.core.SetCounters(&port.Counters.Counters)
}

// Wake queues the QP for a turn.
func (q *Pump) Wake() { q.sender.Wake() }

// Turn lets the QP send one batch, and returns its size.
func (q *Pump) Turn() int {
	switch {
	case q.closed:
		return 0
	case q.port.Transport == verbs.IWARP:
		return q.turnIWARP()
	case !q.core.Watching() && (q.port.Congested(q.sender) || q.port.Slowed(q.sender)):
		return 0
	}
	paced, slowed := q.share.Credit(), q.port.Credit()
	if q.core.Transmit(q.engine.Now(), min(paced, slowed)) || slowed < paced && q.core.Starved() {
		q.sender.Wake()
	}
	return q.send()
}

// answer is a turn for responses alone, which goes ahead of other QPs' requests.
// The QP has an ordinary turn coming too, in which it finishes what is left.
func (q *Pump) answer() int {
	if q.closed || q.port.Congested(q.sender) {
		return 0
	}
	q.core.Answer()
	return q.send()
}

func (q *Pump) send() int {
	batch := q.batch
	size := batch.Size()
	for i := 0; q.PKey != infiniband.DefaultPKey && i < len(batch.Packets); i++ {
		batch.Packets[i].PKey = uint16(q.PKey) // they are made with the default one
	}
	q.port.Send(&q.Flow, batch)
	q.schedule()
	return size
}

// Receive gives the QP its packets. from is nil unless their sender is in memory.
func (q *Pump) Receive(from *network.Flow, packets []rocev2.Packet) {
	q.heard = from
	c := &q.port.Counters
	retries, naks := c.Retries(), c.RcvdSeqErr
	if q.core.Receive(q.engine.Now(), packets); c.RcvdSeqErr == naks {
		c.ImpliedNAKs += c.Retries() - retries
	}
	if q.heard = nil; q.core.Answering() {
		q.answerer.Wake()
	}
	q.schedule()
}

// schedule tells the engine and the network what the QP waits for. The timer is
// only ever moved earlier, so a run of ACKs does not touch it.
func (q *Pump) schedule() {
	if deadline := q.core.Deadline(); deadline != 0 {
		q.timer.SetBy(deadline)
	}
	if q.core.Watching() {
		q.timer.SetBy(q.engine.Now() + max(q.watchPeriod, minWatchPeriod))
	}
	q.share.Update(q.core.InFlight(), q.core.Starved())
}

func (q *Pump) expire() {
	c := &q.port.Counters
	retries := c.Retries()
	q.core.Expire(q.engine.Now())
	c.AckTimeouts += c.Retries() - retries
	if q.core.Watching() {
		q.watchPeriod = min(2*max(q.watchPeriod, minWatchPeriod), maxWatchPeriod)
		q.sender.Wake()
	}
	q.schedule()
}

// Hold keeps the QP from starting send requests, until release is called.
func (q *Pump) Hold() (release func()) {
	q.holds++
	q.core.Hold(true)
	return func() {
		q.holds--
		q.core.Hold(q.holds > 0)
	}
}

// NextPacket returns, while a request is fetched, the number of its first packet:
// from the first PSN on RoCE, and among the stream's FPDUs on iWARP.
func (q *Pump) NextPacket() int {
	batch := q.batch
	if q.conn != nil {
		return q.conn.stream.Frames() + len(batch.Frames)
	}
	attr := q.core.Query()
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
	return int(next.Add(-int(q.Flow.FirstPSN)))
}

// Moved takes note of a change of state, and of the failure behind it if any.
func (q *Pump) Moved(to verbs.QPState, f *verbs.Failure) {
	q.Explain(f)
	if q.Flow.Failure, q.watchPeriod = f, 0; to == verbs.StateReset {
		q.closeStream()
	}
}

// Flushed takes note that a QP in error has found a request, and so may find more.
func (q *Pump) Flushed() { q.watchPeriod = 0 }

// Explain replaces a guess at why the peer has refused a request, when the peer
// is in memory and has said why. A failure without a cause came from a NAK or a Terminate.
func (q *Pump) Explain(f *verbs.Failure) {
	if peer := q.heard; f != nil && f.Cause == verbs.CauseNone && peer != nil && peer.Failure != nil && peer != &q.Flow {
		f.Reason = fmt.Sprintf("QP %d at %v has failed: %s", peer.QPN, q.Peer, peer.Failure.Reason)
	}
}
