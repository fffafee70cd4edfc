package efa

import (
	"fmt"
	"math/bits"
	"os"
	"syscall"

	"gsiw/internal/arena"
	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/profile/doorbell"
	"gsiw/internal/trace"
	"gsiw/reset"
	"gsiw/verbs"
)

type queuePair struct {
	profile.BaseQP
	ctx    *context
	core   *nic.QP
	memory *arena.Region
	sq     sendQueue
	rq     recvQueue
}

func (x *context) DriverQP(c *profile.Call) (verbs.QPType, uint64, error) {
	if t := profile.Load[createQPReq](c.In).DriverType; t != driverTypeSRD {
		return 0, 0, verbs.Errorf(syscall.EOPNOTSUPP, "efa has no QP type %d of its own", t)
	}
	return verbs.SRD, 0, nil
}

// AskedCap lets through a receive queue that is within its own limits.
func (x *context) AskedCap(c verbs.QPCap) verbs.QPCap {
	if wrs, sges := recvLimits(x.env.Limits()); c.MaxRecvWR <= wrs && c.MaxRecvSGE <= sges {
		c.MaxRecvWR, c.MaxRecvSGE = 0, 0
	}
	return c
}

func (x *context) CreateQP(c *profile.Call, spec *profile.QPSpec) (_ profile.QP, err error) {
	req, core := profile.Load[createQPReq](c.In), spec.QP
	entrySize := req.SQBytes / max(spec.Cap.MaxSendWR, 1)
	switch t := core.Config().Type; {
	case t != verbs.UD && t != verbs.SRD || req.Flags != 0:
		return nil, verbs.Errorf(syscall.EOPNOTSUPP, "efa has only UD and SRD QPs, with no flags")
	case req.SQBytes > 0 && entrySize != wqeSize && entrySize != wideWQESize || bits.OnesCount32(req.SQBytes) > 1 ||
		req.RQBytes > 2*maxRecvWR*segmentSize || bits.OnesCount32(req.RQBytes) > 1:
		return nil, verbs.Errorf(syscall.EINVAL, "a QP cannot have rings of %d and %d bytes", req.SQBytes, req.RQBytes)
	}
	q, page := &queuePair{ctx: x, core: core}, uint32(os.Getpagesize())
	sqRoom, rqRoom := max(req.SQBytes, page), max(req.RQBytes, page)
	if q.memory, err = x.env.Arena.Alloc(int(sqRoom + rqRoom)); err != nil {
		return nil, err
	}
	q.sq = sendQueue{qp: q, ring: ring{bytes: q.memory.Bytes[:req.SQBytes], size: max(entrySize, wqeSize), word: x.addDoorbell(core.SQDoorbell())}}
	q.rq.ring = ring{bytes: q.memory.Bytes[sqRoom:][:req.RQBytes], size: segmentSize, word: x.addDoorbell(core.RQDoorbell())}
	core.Knows = func(gid verbs.GID) bool { return x.handles[peer{core.PD(), gid}] != nil }
	x.domains[core.Num()] = core.PD()

	resp := createQPResp{SQ: q.memory.Offset, RQ: q.memory.Offset + uint64(sqRoom), RQBytes: uint64(rqRoom)}
	resp.SQDoorbellPage, resp.SQDoorbell = x.locate(q.sq.word)
	resp.RQDoorbellPage, resp.RQDoorbell = x.locate(q.rq.word)
	profile.Store(c.Out, resp)
	return q, nil
}

func (x *context) addDoorbell(d *reset.Doorbell) *doorbell.Word {
	return x.doorbells.Add(func(value uint64) { d.Ring(uint64(uint32(value))) })
}

func (q *queuePair) Queues() (nic.SendRing, nic.RecvRing) { return &q.sq, &q.rq }

func (q *queuePair) Modify(_ *profile.Call, _ *verbs.QPAttr, mask *verbs.QPAttrMask, apply func() error) error {
	const known = verbs.AttrState | verbs.AttrCurState | verbs.AttrNotifyDrained | verbs.AttrPKeyIndex |
		verbs.AttrPort | verbs.AttrQKey | verbs.AttrSQPSN | verbs.AttrRNRRetry
	if *mask&^known != 0 {
		return verbs.Errorf(syscall.EOPNOTSUPP, "a QP of efa has no attributes %#x", uint32(*mask&^known))
	}
	return apply()
}

func (q *queuePair) Close() {
	delete(q.ctx.domains, q.core.Num())
	q.sq.word.Remove()
	q.rq.word.Remove()
	q.memory.Free()
}

// ring is a work queue. It goes by the doorbell alone, since RESET leaves the provider's phase as it was.
type ring struct {
	bytes           []byte
	size            uint32
	word            *doorbell.Word
	posted, fetched uint16
	last            []byte // a copy of the latest request
}

func (r *ring) Rung(value uint64) { r.posted = uint16(value) }

func (r *ring) waiting() uint32 { return uint32(r.posted - r.fetched) }

// next appends the next entry to last, and returns it, or nil if there is none.
func (r *ring) next() ([]byte, error) {
	if r.waiting() == 0 {
		r.word.Take()
	}
	n := uint32(len(r.bytes)) / r.size
	if r.waiting() > n {
		return nil, fmt.Errorf("a doorbell puts %d entries in a ring of %d", r.waiting(), n)
	} else if r.waiting() == 0 {
		return nil, nil
	}
	r.last = append(r.last, r.bytes[uint32(r.fetched)%n*r.size:][:r.size]...)
	r.fetched++
	return r.last[len(r.last)-int(r.size):], nil
}

func (r *ring) Reset() {
	r.posted, r.fetched = 0, 0
	r.word.Clear()
}

type recvQueue struct{ ring }

// Fetch takes a descriptor for each SGE.
func (q *recvQueue) Fetch(wr *verbs.RecvWR) (bool, error) {
	previous := q.last
	for q.last = q.last[:0]; len(wr.SGEs) < maxRecvSGE; {
		d, err := q.next()
		if d == nil && len(wr.SGEs) == 0 {
			q.last = previous
			return false, err
		} else if d == nil {
			break
		}
		wr.ID = recvID.Get(q.last)
		wr.SGEs = append(wr.SGEs, verbs.SGE{Addr: recvAddr.Get(d), Length: recvLength.Get32(d), LKey: verbs.Key(recvLKey.Get(d))})
		if recvLast.IsSet(d) {
			return true, nil
		}
	}
	return true, fmt.Errorf("none of the %d descriptors of a receive is marked as its last", len(wr.SGEs))
}

func (q *recvQueue) Len() (n int) {
	q.word.Take()
	for i := range min(q.waiting(), uint32(len(q.bytes))/segmentSize) {
		if recvLast.IsSet(q.bytes[(uint32(q.fetched)+i)*segmentSize%uint32(len(q.bytes)):]) {
			n++
		}
	}
	return n
}

func (q *recvQueue) Dump(e *trace.Entry) { e.AddArray(recvLayout, q.last, segmentSize, maxRecvSGE) }

type sendQueue struct {
	ring
	qp *queuePair
}

func (q *sendQueue) Unfetched() int { return int(q.waiting()) }
func (q *sendQueue) Retire() bool   { return false }

func (q *sendQueue) Fetch(wr *verbs.SendWR) (bool, error) {
	q.last = q.last[:0]
	wqe, err := q.next()
	if wqe == nil {
		return false, err
	}
	wr.ID, wr.Flags, wr.Imm = wqeID.Get(wqe), verbs.Signaled, wqeImm.Get32(wqe)
	if err = decodeWork(wqe, wr); err != nil {
		return true, err
	}
	h := q.qp.ctx.byNumber[uint16(wqeHandle.Get(wqe))]
	if h == nil || h.pd != q.qp.core.PD() {
		return true, fmt.Errorf("a request names address handle %d, which the QP's domain does not have", wqeHandle.Get(wqe))
	}
	wr.Dest = verbs.Destination{Addr: verbs.AHAttr{DGID: h.gid}, QPN: verbs.QPN(wqeQPN.Get(wqe)), QKey: verbs.QKey(wqeQKey.Get(wqe))}
	return true, nil
}

// opcodes are by op_type, without and with an immediate.
var opcodes = [...][2]verbs.Opcode{
	opSend: {verbs.Send, verbs.SendImm}, opRead: {verbs.Read, verbs.Read}, opWrite: {verbs.Write, verbs.WriteImm},
}

func decodeWork(wqe []byte, wr *verbs.SendWR) error {
	op, n, data, room := wqeOpcode.Get(wqe), int(wqeLength.Get(wqe)), wqe[wqeDataOffset:], maxSendSGE
	if op >= uint64(len(opcodes)) {
		return fmt.Errorf("a request has the unknown op_type %d", op)
	}
	if wr.Opcode = opcodes[op][wqeHasImm.Get(wqe)]; op != opSend {
		if length := segmentLength.Get(data); length > maxRDMA {
			return verbs.Errorf(syscall.EMSGSIZE, "a %v of %d bytes is above max_rdma_size, which is %d", wr.Opcode, length, maxRDMA)
		}
		wr.RKey, wr.RemoteAddr, data, room = verbs.Key(segmentKey.Get(data)), segmentAddr.Get(data), data[segmentSize:], 1
	}
	if wqeInline.IsSet(wqe) {
		if n > len(data) {
			return fmt.Errorf("a request has %d bytes inline, and room for %d", n, len(data))
		}
		wr.Flags, wr.Data = wr.Flags|verbs.Inline, append(wr.Data, data[:n]...)
		return nil
	}
	if n > room {
		return fmt.Errorf("a request has %d SGEs, and room for %d", n, room)
	}
	for i := range n {
		s := data[i*segmentSize:]
		wr.SGEs = append(wr.SGEs, verbs.SGE{Addr: segmentAddr.Get(s), Length: segmentLength.Get32(s), LKey: verbs.Key(segmentLKey.Get(s))})
	}
	return nil
}

func (q *sendQueue) Dump(e *trace.Entry) {
	data, n, remote := q.last[wqeDataOffset:], int(wqeLength.Get(q.last)), wqeOpcode.Get(q.last) != opSend
	if e.Add(sendLayout, q.last[:wqeDataOffset]); remote {
		e.Add(segmentLayout, data[:segmentSize])
		data = data[segmentSize:]
	}
	if wqeInline.IsSet(q.last) {
		e.Add(trace.InlineData, data[:min(n, len(data))])
	} else {
		e.AddArray(segmentLayout, data, segmentSize, n)
	}
}
