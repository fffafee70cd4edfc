package device

import (
	"cmp"
	"errors"
	"net/netip"

	"gsiw/internal/local"
	"gsiw/internal/nic"
	"gsiw/verbs"
)

// QPConfig describes a queue pair.
type QPConfig struct {
	Type           verbs.QPType // RC if zero
	SendCQ, RecvCQ *CQ
	Depth          uint32 // of each queue; 128 if zero
}

// QP is a queue pair.
type QP struct {
	dev    *Device
	qp     *local.QP
	conn   *connection // nil unless Connect or Accept made one
	closed bool
}

// NewQP makes a queue pair, in the RESET state.
func (d *Device) NewQP(cfg QPConfig) (*QP, error) {
	if cfg.SendCQ == nil || cfg.RecvCQ == nil || cfg.SendCQ.dev != d || cfg.RecvCQ.dev != d {
		return nil, errors.New("device: a QP needs a SendCQ and a RecvCQ of its own device")
	}
	q, depth := &QP{dev: d}, cmp.Or(cfg.Depth, 128)
	err := d.do(&cfg.SendCQ.closed, func() (err error) {
		if cfg.RecvCQ.closed {
			return ErrClosed
		}
		q.qp, err = local.NewQP(d.pd, nic.QPConfig{
			Type: cmp.Or(cfg.Type, verbs.RC), SendCQ: cfg.SendCQ.cq.CQ, RecvCQ: cfg.RecvCQ.cq.CQ,
			Cap: verbs.QPCap{MaxSendWR: depth, MaxRecvWR: depth},
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	return q, nil
}

// Num returns the QP number.
func (q *QP) Num() verbs.QPN { return q.qp.Num() }

// Pair takes an RC or UC QP on RoCE from RESET to RTS, toward the QP with
// number peer at addr, which must do the same. Both start at PSN 0, allow all
// remote access, and wait for ever for receives. Modify gives full control.
func (q *QP) Pair(addr netip.Addr, peer verbs.QPN) error {
	if q.qp.Config().Type == verbs.UD {
		return errors.New("device: a UD QP has no peer; bring it up with Modify")
	}
	return q.dev.do(&q.closed, func() error {
		return q.qp.Ready(verbs.QPAttr{
			Port: 1, Access: verbs.RemoteRead | verbs.RemoteWrite | verbs.RemoteAtomic,
			Addr:    verbs.AHAttr{Port: 1, Global: true, DGID: verbs.GIDOf(addr)},
			PathMTU: q.dev.mtu, DestQPN: peer, MaxRdAtomic: 16, MaxDestRdAtomic: 16,
			Timeout: 14, RetryCount: 7, RNRRetry: 7, MinRNRTimer: 12,
		})
	})
}

// Modify is ibv_modify_qp.
func (q *QP) Modify(attr verbs.QPAttr, mask verbs.QPAttrMask) error {
	return q.dev.do(&q.closed, func() error { return q.qp.Modify(&attr, mask) })
}

// Query is ibv_query_qp.
func (q *QP) Query() (attr verbs.QPAttr, err error) {
	err = q.dev.do(&q.closed, func() error {
		attr = q.qp.Query()
		return nil
	})
	return attr, err
}

// PostSend posts a send request. Without verbs.Signaled, only a failure completes.
func (q *QP) PostSend(wr verbs.SendWR) error {
	return q.dev.do(&q.closed, func() error { return q.qp.PostSend(wr) })
}

// PostRecv posts a receive.
func (q *QP) PostRecv(wr verbs.RecvWR) error {
	return q.dev.do(&q.closed, func() error { return q.qp.PostRecv(wr) })
}

// Close destroys the QP. Its outstanding requests never complete, and its
// connection ends.
func (q *QP) Close() error {
	return q.dev.do(&q.closed, func() error {
		if err := q.qp.Destroy(); err != nil {
			return err
		}
		q.closed = true
		q.disconnect()
		return nil
	})
}
