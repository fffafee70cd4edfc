package nic

import (
	"math/rand/v2"
	"time"

	"gsiw/internal/transport/peers"
	"gsiw/internal/transport/xrc"
	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// Transport is the protocol of a QP. Each method is as in qp.QP, which is RC, UC and UD.
type Transport interface {
	State() verbs.QPState
	Query() verbs.QPAttr
	CheckModify(*verbs.QPAttr, verbs.QPAttrMask) error
	Modify(*verbs.QPAttr, verbs.QPAttrMask, *qp.Path)
	SetCounters(*qp.Counters)
	FirstPSNs() (sq, rq verbs.PSN)
	Close()

	Doorbell()
	Hold(bool)
	Transmit(now time.Duration, credit int) (more bool)
	Answer()
	Answering() bool
	Receive(now time.Duration, packets []rocev2.Packet)
	Deadline() time.Duration
	Expire(now time.Duration)

	Fail(verbs.Event, *verbs.Failure)
	Halt()
	Flush()
	Watching() bool

	InFlight() int
	Starved() bool
	Outstanding() int
	PostedSends() int
	PostedReceives() int
}

// HasPeers reports whether the QP is of DC or SRD, and so reliable but connected to nobody.
func (q *QP) HasPeers() bool { return q.cfg.Type >= verbs.DCI }

func (q *QP) newTransport(cfg qp.Config) Transport {
	switch {
	case cfg.Type == verbs.XRCSend:
		return xrc.NewSender(cfg, qpHost{q}.Options())
	case cfg.Type == verbs.XRCRecv:
		q.target = xrc.NewTarget(cfg, qpHost{q}.Options(), q.cfg.domain.srqs, q.flushesSRQ)
		return q.target
	case !q.HasPeers():
		q.plain = qp.New(cfg)
		return q.plain
	}
	opts := peers.Options{DCKey: q.cfg.DCKey, Knows: q.Knows, MaxSend: q.port.MaxDatagram()}
	opts.Refused = func(reason string) {
		q.fabric().Emit(Note{Origin: q.origin(), What: "a request was refused", Reason: reason})
	}
	if f := q.fabric(); cfg.Type == verbs.SRD && (q.ctx.dev.Model().Quirks.Shuffles || f.Scatter != nil) {
		opts.Shuffle = rand.New(rand.NewPCG(f.Seed, uint64(f.qpOrder)))
	}
	return peers.New(cfg, opts)
}
