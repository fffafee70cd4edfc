package polarity

import (
	"cmp"
	"fmt"
	"math/bits"
	"syscall"

	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/profile/dma"
	"gsiw/internal/profile/doorbell"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

const (
	// MaxRing is the most entries that the index of a CQE can name.
	MaxRing    = 1 << 15
	handleSize = 8
)

// Codec translates the entries of one QP.
type Codec interface {
	// Measure returns the length, at least 1, of the send WQE that starts with a
	// quantum, and whether it is a NOP that only fills a gap.
	Measure(first []byte) (quanta int, padding bool)
	DecodeSend(wqe []byte, wr *verbs.SendWR) error
	DecodeRecv(wqe []byte, wr *verbs.RecvWR) error

	// Diagnose says how the card reports a completion that is no success.
	Diagnose(c *verbs.Completion) Fault
	// Encode writes a CQE to b, which is zero, and returns how many slots it took.
	// The valid bits and the handle are filled in afterwards.
	Encode(b []byte, c *verbs.Completion, slot uint32, f Fault) int

	// These describe a WQE for a trace, whether or not it makes sense.
	DumpSend(wqe []byte, e *trace.Entry)
	DumpRecv(wqe []byte, e *trace.Entry)
}

// Fault is an error as a card reports it. The zero value is a success.
type Fault struct {
	Code  uint32      // major << 16 | minor
	Flush bool        // the provider treats the CQE as a flush
	Event verbs.Event // what the driver raises, unless the request was merely flushed
}

// QPConfig describes the rings of a queue pair.
type QPConfig struct {
	Spec  *profile.QPSpec
	Codec Codec
	// The send queue has so many quanta, and the receive queue so many entries of
	// RQStride bytes. An SRQ takes the place of the second.
	SQLen, RQLen, RQStride uint32
	SQStart                uint64 // the position of the program's first request
	SendCQ, RecvCQ         *CQ
	Caps                   uint32 // for the response
}

// The private parts of create_qp.
type (
	createQPReq  struct{ Buffer, Handle uint64 }
	createQPResp struct {
		QPN            verbs.QPN
		SQSize, RQSize uint32
		_              uint32
		_              uint16
		Reserved, _    uint8 // whether the send queue starts with the kernel's own WQEs
		Caps           uint32
	}
)

// QP is a profile.QP.
type QP struct {
	profile.BaseQP
	x      *Context
	core   *nic.QP
	codec  Codec
	handle uint64 // the provider dereferences it

	sq     sendQueue
	rq     recvQueue
	watch  *doorbell.Watch
	shared bool // it has an SRQ
}

// NewQP answers create_qp. The rings lie in one buffer, each in whole pages.
func (x *Context) NewQP(c *profile.Call, cfg QPConfig) (*QP, error) {
	req, core := profile.Load[createQPReq](c.In), cfg.Spec.QP
	q := &QP{x: x, core: core, codec: cfg.Codec, handle: req.Handle, shared: cfg.Spec.SRQ != nil}
	sq := dma.Ring{Name: "the send queue", Mem: c.Process, Addr: req.Buffer, Len: cfg.SQLen, Size: Quantum}
	rq := dma.Ring{Name: "the receive queue", Mem: c.Process, Addr: req.Buffer + WholePages(&sq), Len: cfg.RQLen, Size: cfg.RQStride}
	err := cmp.Or(profile.NeedRoom[createQPResp](c), CheckRing(&sq))
	if !q.shared {
		err = cmp.Or(err, CheckRing(&rq))
	}
	if err != nil {
		return nil, err
	}
	q.sq.workQueue = workQueue{qp: q, ring: sq, valid: x.layout.SendValid, cq: cfg.SendCQ, next: cfg.SQStart}
	q.sq.doorbell, q.sq.drained = core.SQDoorbell(), true
	q.rq.workQueue = workQueue{qp: q, ring: rq, valid: x.layout.RecvValid, cq: cfg.RecvCQ}
	x.qps[core.Num()] = q
	q.watch = x.scanner.Watch(c.Process, &q.sq)

	resp := createQPResp{QPN: core.Num(), SQSize: cfg.Spec.Cap.MaxSendWR, RQSize: cfg.Spec.Cap.MaxRecvWR, Caps: cfg.Caps}
	if cfg.SQStart > 0 {
		resp.Reserved = 1
	}
	profile.Store(c.Out, resp)
	return q, nil
}

// CheckRing refuses a work queue that no provider would have made.
func CheckRing(r *dma.Ring) error {
	if bits.OnesCount32(r.Len) != 1 || r.Len > MaxRing {
		return verbs.Errorf(syscall.EINVAL, "%s has %d entries, which is not a power of two up to %d", r.Name, r.Len, MaxRing)
	}
	return r.Check()
}

// Queues implements profile.QP.
func (q *QP) Queues() (nic.SendRing, nic.RecvRing) { return &q.sq, &q.rq }

// Close implements profile.QP.
func (q *QP) Close() {
	delete(q.x.qps, q.core.Num())
	q.watch.Remove()
}

// queueOf returns the queue that a request came from, or nil for an SRQ.
func (q *QP) queueOf(c *verbs.Completion) *workQueue {
	switch {
	case !c.Recv:
		return &q.sq.workQueue
	case q.shared:
		return nil
	}
	return &q.rq.workQueue
}

// Destination looks up the address handle of a datagram.
func (x *Context) Destination(ah, qpn, qkey uint32) (verbs.Destination, error) {
	handle := x.Env.AH(ah)
	if handle == nil {
		return verbs.Destination{}, fmt.Errorf("a datagram names address handle %d, which does not exist", ah)
	}
	return verbs.Destination{Addr: handle.Attr(), QPN: verbs.QPN(qpn), QKey: verbs.QKey(qkey)}, nil
}

// AppendSGE adds a fragment, unless it is empty, as those that pad a WQE are.
func AppendSGE(sges []verbs.SGE, addr uint64, length, lkey uint32) []verbs.SGE {
	if length == 0 {
		return sges
	}
	return append(sges, verbs.SGE{Addr: addr, Length: length, LKey: verbs.Key(lkey)})
}

// When returns flag if a field of b is set, and otherwise zero.
func When[T ~uint8 | ~uint32](f dma.Field, b []byte, flag T) T {
	if f.IsSet(b) {
		return flag
	}
	return 0
}
