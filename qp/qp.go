// Package qp is the queue pair: its states, and the requester and responder of
// RoCEv2 and iWARP.
//
// A QP owns no socket, goroutine or clock. Its device gives it packets with
// Receive, collects packets with Transmit, and calls Expire at its Deadline.
package qp

import (
	"fmt"
	"time"

	"gsiw/cq"
	"gsiw/internal/transport"
	"gsiw/mr"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// Config is what a QP is made of.
type Config struct {
	Num        verbs.QPN
	Type       verbs.QPType
	Transport  verbs.Transport
	SignalAll  bool
	Opcodes    OpcodeSet // what the device can do
	MaxReadSGE int

	PD             *mr.PD
	SendCQ, RecvCQ *cq.CQ
	SQ             SendQueue
	RQ             RecvQueue // unless SRQ is set
	SRQ            *SRQ

	Host     Host
	Observer Observer // may be nil
	Batch    *Batch
	Counters *Counters
}

// Path is the way to a peer.
type Path struct {
	Route rocev2.Route
	MTU   verbs.MTU // of the port
	// Remote is set for a peer behind a socket, which drops what it has no room for.
	Remote bool
}

// QP is a queue pair.
type QP struct {
	cfg  Config
	opts transport.Options
	attr verbs.QPAttr
	path Path

	sq sendQueue
	rq recvQueue

	req    requester // RoCE
	resp   responder
	stream *stream // iWARP, once connected

	held   bool // start no new request
	halted bool // by a device reset
	silent bool // and no completions are written
}

// New returns a QP in the RESET state.
func New(cfg Config) *QP {
	q := &QP{cfg: cfg}
	if h, ok := cfg.Host.(transport.Host); ok {
		q.opts = h.Options()
	}
	if cfg.SRQ != nil {
		q.cfg.RQ = cfg.SRQ.queue
	}
	return q
}

// State returns the current state.
func (q *QP) State() verbs.QPState { return q.attr.State }

// Outstanding returns how many send requests are fetched and not complete.
func (q *QP) Outstanding() int { return q.sq.count }

// SetCounters moves the QP's counting to another port.
func (q *QP) SetCounters(c *Counters) { q.cfg.Counters = c }

// Answering reports whether the QP owes its peer a response.
func (q *QP) Answering() bool { return len(q.resp.queue) > 0 }

// PostedSends is Outstanding, plus what waits in the ring if that is a Backlog.
func (q *QP) PostedSends() int {
	if ring, ok := q.cfg.SQ.(Backlog); ok {
		return q.sq.count + ring.Unfetched()
	}
	return q.sq.count
}

// PostedReceives returns how many receives are posted and not fetched, or -1
// if the ring cannot tell.
func (q *QP) PostedReceives() int {
	if ring, ok := q.cfg.RQ.(SharedQueue); ok {
		return ring.Len()
	}
	return -1
}

// Doorbell tells the QP that send requests have been posted.
func (q *QP) Doorbell() {
	q.sq.rung = true
	q.cfg.Host.Wake()
}

// Hold stops the QP from starting send requests, or lets it go on.
func (q *QP) Hold(held bool) {
	q.held = held
	if !held {
		q.cfg.Host.Wake()
	}
}

// Transmit does a bounded amount of work, and leaves what is to be sent in the
// Batch. It adds at most about credit packets to those in flight, which on iWARP
// means none or any. It reports whether more work waits for no other event.
func (q *QP) Transmit(now time.Duration, credit int) (more bool) {
	b := q.cfg.Batch
	b.reset()
	if q.cfg.Transport == verbs.IWARP {
		more = q.transmitStream(credit)
	} else {
		more = q.respond()
		more = q.request(now, credit) || more
	}
	more = q.flush() || more
	q.checkDrained()
	q.publish()
	return more
}

// Answer is Transmit for RoCE responses alone.
func (q *QP) Answer() {
	q.cfg.Batch.reset()
	q.respond()
}

// Receive takes RoCE packets that are addressed to the QP.
func (q *QP) Receive(now time.Duration, packets []rocev2.Packet) {
	for len(packets) > 0 {
		n := q.receiveMiddles(now, packets)
		if n == 0 {
			q.receivePacket(now, &packets[0])
		}
		packets = packets[max(n, 1):]
	}
	q.commitReceived()
	q.placeResponses()
	q.checkDrained()
	q.publish()
}

func (q *QP) receivePacket(now time.Duration, p *rocev2.Packet) {
	if q.cfg.Observer != nil {
		q.cfg.Observer.Packet(p)
	}
	switch {
	case !q.accepts(p):
		q.cfg.Counters.Discarded++
	case p.Opcode.Op().IsResponse():
		q.commitReceived()
		q.receiveResponse(now, p)
	default:
		q.placeResponses()
		q.receiveRequest(p)
	}
}

func (q *QP) accepts(p *rocev2.Packet) bool {
	if !q.receiving() || p.Opcode.Service() != q.service() {
		return false
	}
	return q.cfg.Type == verbs.UD || p.Route.Src == q.path.Route.Dst && p.Route.Dst == q.path.Route.Src
}

func (q *QP) receiving() bool {
	return q.attr.State >= verbs.StateRTR && q.attr.State != verbs.StateErr
}

func (q *QP) sending() bool {
	return q.attr.State == verbs.StateRTS || q.attr.State == verbs.StateSQD
}

func (q *QP) service() rocev2.Service {
	switch q.cfg.Type {
	case verbs.UC:
		return rocev2.UC
	case verbs.UD:
		return rocev2.UD
	}
	return q.opts.Service
}

func (q *QP) publish() {
	q.cfg.RecvCQ.Publish()
	q.cfg.SendCQ.Publish()
}

func failure(cause verbs.Cause, format string, args ...any) *verbs.Failure {
	return &verbs.Failure{Cause: cause, Reason: fmt.Sprintf(format, args...)}
}
