package nic

import (
	"math/rand/v2"

	"gsiw/internal/nic/pump"
	"gsiw/internal/transport/peers"
	"gsiw/internal/transport/xrc"
	"gsiw/qp"
	"gsiw/verbs"
)

// HasPeers reports whether the QP is of DC or SRD, and so reliable but connected to nobody.
func (q *QP) HasPeers() bool { return q.cfg.Type >= verbs.DCI }

func (q *QP) newTransport(cfg qp.Config) pump.Transport {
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
