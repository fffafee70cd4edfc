package local

import (
	"syscall"

	"gsiw/internal/nic"
	"gsiw/mr"
	"gsiw/verbs"
)

// Register makes a region of buf, in which an address is an offset.
func Register(pd *nic.PD, buf []byte, access verbs.Access) (*nic.MR, error) {
	return pd.Register(mr.Layout{Memory: &Memory{buf}, Length: uint64(len(buf)), Access: access})
}

// CQ is a completion queue and its ring.
type CQ struct {
	*nic.CQ
	Ring *Ring
}

// NewCQ makes a completion queue. It sets cfg.Ring itself.
func NewCQ(c *nic.Context, cfg nic.CQConfig) (*CQ, error) {
	q := &CQ{}
	cfg.Ring = func(*nic.CQ) (nic.CQRing, uint32, error) {
		q.Ring = NewRing(int(cfg.Entries))
		return q.Ring, cfg.Entries, nil
	}
	var err error
	if q.CQ, err = c.CreateCQ(cfg); err != nil {
		return nil, err
	}
	return q, nil
}

// QP is a queue pair and its queues.
type QP struct {
	*nic.QP
	sq SendQueue
	rq RecvQueue
}

// NewQP makes a queue pair. It sets cfg.Queues itself.
func NewQP(pd *nic.PD, cfg nic.QPConfig) (*QP, error) {
	q := &QP{}
	cfg.Queues = func(_ *nic.QP, c *verbs.QPCap) (nic.SendRing, nic.RecvRing, error) {
		q.sq.Depth, q.rq.Depth = int(c.MaxSendWR), int(c.MaxRecvWR)
		return &q.sq, &q.rq, nil
	}
	var err error
	if q.QP, err = pd.CreateQP(cfg); err != nil {
		return nil, err
	}
	return q, nil
}

// PostSend posts a request and rings the doorbell.
func (q *QP) PostSend(wr verbs.SendWR) error {
	if q.State() < verbs.StateRTS {
		return verbs.Errorf(syscall.EINVAL, "a QP in %v cannot send yet", q.State())
	}
	err := q.sq.Post(wr)
	if err == nil {
		q.SQDoorbell().Ring(0)
	}
	return err
}

// PostRecv posts a receive and rings the doorbell.
func (q *QP) PostRecv(wr verbs.RecvWR) error {
	err := q.rq.Post(wr)
	if err == nil {
		q.RQDoorbell().Ring(0)
	}
	return err
}

// Ready takes a RoCE QP from RESET to RTS, with those of attr's values that its type needs.
func (q *QP) Ready(attr verbs.QPAttr) error {
	const (
		connected = verbs.AttrAddr | verbs.AttrPathMTU | verbs.AttrDestQPN | verbs.AttrRQPSN
		responder = verbs.AttrMaxDestRdAtomic | verbs.AttrMinRNRTimer
		requester = verbs.AttrTimeout | verbs.AttrRetryCount | verbs.AttrRNRRetry | verbs.AttrMaxRdAtomic
		port      = verbs.AttrPort | verbs.AttrPKeyIndex
	)
	steps := map[verbs.QPType][]verbs.QPAttrMask{
		verbs.RC: {port | verbs.AttrAccess, connected | responder, verbs.AttrSQPSN | requester},
		verbs.UC: {port | verbs.AttrAccess, connected, verbs.AttrSQPSN},
		verbs.UD: {port | verbs.AttrQKey, 0, verbs.AttrSQPSN},

		verbs.XRCSend: {port | verbs.AttrAccess, connected, verbs.AttrSQPSN | requester},
		verbs.XRCRecv: {port | verbs.AttrAccess, connected | responder, verbs.AttrSQPSN | verbs.AttrTimeout},

		verbs.SRD: {port | verbs.AttrQKey, 0, verbs.AttrSQPSN | verbs.AttrRNRRetry},
		verbs.DCI: {port, verbs.AttrPathMTU, verbs.AttrSQPSN | requester},
		verbs.DCT: {port | verbs.AttrAccess, verbs.AttrAddr | verbs.AttrPathMTU | verbs.AttrMinRNRTimer},
	}
	for i, mask := range steps[q.Config().Type] {
		attr.State = verbs.StateInit + verbs.QPState(i)
		if err := q.Modify(&attr, mask|verbs.AttrState); err != nil {
			return err
		}
	}
	return nil
}
