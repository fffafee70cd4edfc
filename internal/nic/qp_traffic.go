package nic

import (
	"gsiw/internal/network"
	"gsiw/internal/transport"
	"gsiw/qp"
	"gsiw/verbs"
)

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
func (q *QP) Hold() (release func()) { return q.pump.Hold() }

// NextPacket is as in pump.Pump, for Faults.Send.
func (q *QP) NextPacket() int { return q.pump.NextPacket() }

// Attach is as in pump.Pump.
func (q *QP) Attach(s *network.Stream, p qp.StreamParams, early []byte) error {
	port := q.ctx.dev.PortAt(s.Port())
	if q.ctx.dead {
		return q.ctx.usable()
	} else if port == nil {
		return invalid("QP %d is not on %s, which has the connection", q.num, s.Port().Device)
	}
	q.port = port
	return q.pump.Attach(s, p, early)
}

// StreamPeer returns the port and number of the QP at the other end of the stream,
// if that is in memory and attached.
func (q *QP) StreamPeer() (*network.Port, verbs.QPN) {
	if s := q.pump.Stream(); s != nil && s.Peer() != nil && s.Peer().Flow() != nil {
		return s.Peer().Port(), s.Peer().Flow().QPN
	}
	return nil, 0
}

// Resume has the QP ask its send ring again, which has kept requests back.
func (q *QP) Resume() { q.core.Doorbell() }

// qpHost is a QP as its protocol code sees it.
type qpHost struct{ *QP }

func (q qpHost) Wake() { q.pump.Wake() }

func (q qpHost) Event(e verbs.Event) {
	if e == verbs.EventQPAccessErr {
		q.port.net.Counters.AccessRefusals++
	}
	q.Raise(e)
}

func (q qpHost) Moved(from, to verbs.QPState, f *verbs.Failure) {
	q.pump.Moved(to, f)
	q.fabric().Emit(Moved{q.origin(), from, to, f})
	if q.cfg.Moved != nil {
		q.cfg.Moved(to, f)
	}
	if to == verbs.StateReset {
		for _, d := range q.doorbells() {
			d.Forget()
		}
	}
}

func (q qpHost) Waiting(reason string) { q.fabric().Emit(Waiting{q.origin(), reason}) }

func (q qpHost) Route(a *verbs.AHAttr) (qp.Path, error) {
	if a.Port == 0 {
		a.Port = q.port.Num()
	}
	port, err := q.ctx.dev.Port(a.Port)
	if err != nil {
		return qp.Path{}, err
	}
	return port.Route(a)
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
		q.pump.Flushed()
	default:
		stats.Failed++
		q.port.net.Counters.Failed(c)
		q.pump.Explain(c.Failure)
	}
	if f.MarkActive(); f.Steps || c.Failure != nil {
		f.Emit(Completed{q.origin(), c})
	}
}

var _ transport.Host = qpHost{}

func (q qpHost) Options() transport.Options {
	return transport.Options{MSS: q.pump.MSS, MaxDatagram: q.port.MaxDatagram(), DropsLongDatagrams: q.ctx.dev.Model().Quirks.DropsLongDatagrams}
}
