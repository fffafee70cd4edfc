package qp

import (
	"fmt"

	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// responder is the receiving side of a RoCE QP.
type responder struct {
	expected    verbs.PSN
	committed   verbs.PSN // the first packet whose payload is still in the DMA list
	msn         uint32
	ackDue      bool
	nakSent     bool // stay quiet until the expected packet comes (IBTA 9.7.4.1.2)
	established bool // a request has arrived

	message message // in progress
	key     verbs.Key
	addr    uint64
	length  int
	placed  int

	queue   []response
	atomics []response // the latest answers, for duplicates
}

type message uint8

const (
	noMessage message = iota
	sendMessage
	writeMessage
)

func (r *responder) start(psn verbs.PSN) { r.expected, r.committed = psn, psn }

// dataPacket says what a packet of a send or write is.
type dataPacket struct {
	message     message
	first, last bool
	op          verbs.Opcode // as far as this packet shows
}

var dataPackets = [32]dataPacket{
	rocev2.SendFirst:    {sendMessage, true, false, verbs.Send},
	rocev2.SendMiddle:   {sendMessage, false, false, verbs.Send},
	rocev2.SendLast:     {sendMessage, false, true, verbs.Send},
	rocev2.SendLastImm:  {sendMessage, false, true, verbs.SendImm},
	rocev2.SendLastInv:  {sendMessage, false, true, verbs.SendInv},
	rocev2.SendOnly:     {sendMessage, true, true, verbs.Send},
	rocev2.SendOnlyImm:  {sendMessage, true, true, verbs.SendImm},
	rocev2.SendOnlyInv:  {sendMessage, true, true, verbs.SendInv},
	rocev2.WriteFirst:   {writeMessage, true, false, verbs.Write},
	rocev2.WriteMiddle:  {writeMessage, false, false, verbs.Write},
	rocev2.WriteLast:    {writeMessage, false, true, verbs.Write},
	rocev2.WriteLastImm: {writeMessage, false, true, verbs.WriteImm},
	rocev2.WriteOnly:    {writeMessage, true, true, verbs.Write},
	rocev2.WriteOnlyImm: {writeMessage, true, true, verbs.WriteImm},
}

func (q *QP) receiveRequest(p *rocev2.Packet) {
	if !q.receiving() {
		return
	}
	if q.cfg.Type == verbs.UD {
		q.receiveDatagram(p)
		return
	}
	if !q.resp.established && q.attr.State == verbs.StateRTR {
		q.cfg.Host.Event(verbs.EventCommEst)
	}
	first := !q.resp.established
	q.resp.established = true
	if q.cfg.Type == verbs.UC {
		q.receiveUnreliable(p)
		return
	}
	// The requester may never learn of this: a duplicate can be answered as a success.
	if first && p.PSN.Sub(q.resp.expected) < 0 {
		q.cfg.Host.Waiting(fmt.Sprintf("the peer's first request has PSN %d, which is behind this QP's rq_psn of %d, so it passes for a duplicate",
			p.PSN, q.resp.expected))
	}
	q.receiveReliable(p)
}

func (q *QP) receiveReliable(p *rocev2.Packet) {
	r := &q.resp
	switch ahead := p.PSN.Sub(r.expected); {
	case ahead < 0:
		q.cfg.Counters.DuplicateRequest++
		q.receiveDuplicate(p)
		return
	case ahead > 0:
		q.cfg.Counters.OutOfSeqRequest++
		if !r.nakSent && q.commitReceived() {
			q.nak(rocev2.NAKSequence)
		}
		return
	}
	r.nakSent = false
	refused := q.admit(p)
	switch d := dataPackets[p.Opcode.Op()]; {
	case refused != nil:
	case d.message != noMessage:
		refused = q.receiveData(p, d)
	case q.commitReceived():
		refused = q.receiveAnswered(p)
	}
	if refused != nil && q.commitReceived() {
		q.refuse(refused)
	}
}

// admit lets a transport refuse a request, or choose the domain of its keys.
func (q *QP) admit(p *rocev2.Packet) *refusal {
	if q.opts.Admit == nil {
		return nil
	}
	pd, f := q.opts.Admit(p)
	if f != nil {
		return &refusal{kind: invalidRequest, failure: f}
	}
	q.cfg.PD = pd
	return nil
}

// receiveUnreliable gives up a message at its first fault, and starts afresh
// with the next first packet (IBTA 9.8.1).
func (q *QP) receiveUnreliable(p *rocev2.Packet) {
	r, d := &q.resp, dataPackets[p.Opcode.Op()]
	if d.first || p.PSN != r.expected {
		r.message = noMessage
	}
	before := r.expected
	r.expected = p.PSN
	refused := q.receiveData(p, d)
	if refused == nil {
		return
	}
	if r.expected = before; !q.commitReceived() {
		return
	}
	r.message = noMessage
	if refused.status != verbs.Success {
		q.failResponder(refused)
		return
	}
	q.cfg.Counters.Discarded++
	if q.cfg.SRQ != nil && refused.kind == accessDenied { // a receive cannot go back to an SRQ
		q.failRecv(recvRefusal(verbs.LocAccessErr, refused.failure))
	}
}

// receiveData takes the expected packet of a send or write.
func (q *QP) receiveData(p *rocev2.Packet, d dataPacket) *refusal {
	r, mtu := &q.resp, q.attr.PathMTU.Bytes()
	switch {
	case d.first && r.message != noMessage, !d.first && r.message != d.message:
		return invalidRequestf(verbs.CauseMalformed, "%v is out of place in its message", p.Opcode)
	case len(p.Payload) > mtu, !d.last && len(p.Payload) != mtu:
		return invalidRequestf(verbs.CauseLength, "%v carries %d bytes, and the path MTU is %d", p.Opcode, len(p.Payload), mtu)
	}
	receive := q.receiveSend
	if d.message == writeMessage {
		receive = q.receiveWrite
	}
	if refused := receive(p, d); refused != nil {
		return refused
	}
	r.expected = r.expected.Add(1)
	r.ackDue = r.ackDue || p.AckReq && q.cfg.Type == verbs.RC
	r.message = d.message
	if d.last {
		r.message = noMessage
		r.msn++
		q.deliver(q.messageCompletion(p, d.op), r.expected)
	}
	return nil
}

func (q *QP) messageCompletion(p *rocev2.Packet, op verbs.Opcode) verbs.Completion {
	if op == verbs.Write {
		return verbs.Completion{}
	}
	c := q.recvCompletion(op)
	c.Solicited, c.SLID, c.SL = p.Solicited, p.Route.LRH.SLID, p.Route.LRH.SL
	switch op {
	case verbs.WriteImm:
		c.Imm, c.Length = p.Imm, uint32(q.resp.length)
	case verbs.SendImm:
		c.Imm = p.Imm
	case verbs.SendInv:
		c.Invalidated = p.Invalidate
	}
	return c
}

func (q *QP) receiveSend(p *rocev2.Packet, d dataPacket) *refusal {
	if d.first {
		if refused := q.takeRecv(); refused != nil {
			return refused
		}
	}
	if refused := q.placeSend(p.Payload); refused != nil || d.op != verbs.SendInv {
		return refused
	}
	return q.invalidateForPeer(p.Invalidate)
}

func (q *QP) invalidateForPeer(key verbs.Key) *refusal {
	if f := q.cfg.PD.Invalidate(q.cfg.Num, key, true); f != nil {
		return recvRefusal(verbs.LocAccessErr, f)
	}
	return nil
}

func (q *QP) receiveWrite(p *rocev2.Packet, d dataPacket) *refusal {
	r := &q.resp
	if d.first {
		if refused := q.checkEnabled(verbs.RemoteWrite, "IBV_ACCESS_REMOTE_WRITE"); refused != nil {
			return refused
		}
		r.key, r.addr, r.length, r.placed = p.RKey, p.VA, int(p.DMALen), 0
	}
	left := r.length - r.placed
	if len(p.Payload) > left || d.last && len(p.Payload) != left {
		return invalidRequestf(verbs.CauseLength, "the packets of a write do not add up to its length of %d", r.length)
	}
	if d.op == verbs.WriteImm {
		if refused := q.takeRecv(); refused != nil {
			return refused
		}
	}
	if refused := q.placeWrite(r.key, r.addr+uint64(r.placed), left, p.Payload); refused != nil {
		if d.op == verbs.WriteImm && q.cfg.Type == verbs.RC {
			refused.status = verbs.LocAccessErr
		}
		return refused
	}
	r.placed += len(p.Payload)
	if d.last {
		q.cfg.Batch.dma.EndMessage()
	}
	return nil
}

func (q *QP) checkEnabled(need verbs.Access, flag string) *refusal {
	if q.attr.Access&need == 0 {
		return invalidRequestf(verbs.CauseRights, "the qp_access_flags of QP %d lack %s", q.cfg.Num, flag)
	}
	return nil
}

func (q *QP) receiveDatagram(p *rocev2.Packet) {
	if p.QKey != q.attr.QKey {
		q.cfg.Counters.QKeyViolations++
		return
	}
	b, op := q.cfg.Batch, dataPackets[p.Opcode.Op()].op
	if len(b.grhs) == cap(b.grhs) && !q.commitReceived() {
		return
	}
	refused := q.takeRecv()
	if size := grhSize + len(p.Payload); refused == nil && size > q.rq.capacity {
		q.refuseLongDatagram(size)
		return
	}
	if refused == nil {
		b.grhs = b.grhs[:len(b.grhs)+1]
		grh := &b.grhs[len(b.grhs)-1]
		p.PutGRH(grh)
		if refused = q.placeSend(grh[:]); refused == nil {
			refused = q.placeSend(p.Payload)
		}
	}
	switch {
	case refused == nil:
		c := q.messageCompletion(p, op)
		c.GRH, c.IPv4, c.SrcQPN = p.Route.HasGRH(), p.Route.Src.Addr().Is4(), p.SrcQPN
		c.SGID = p.Route.Src
		q.deliver(c, 0)
	case refused.kind == noBuffer:
		q.cfg.Counters.Discarded++
	case !q.commitReceived():
	case refused.status == verbs.LocLenErr: // injected, and treated as below
		q.failRecv(refused)
	default:
		q.failResponder(refused)
	}
}

// refuseLongDatagram leaves the QP as it is, since any sender can cause this.
func (q *QP) refuseLongDatagram(size int) {
	f := failure(verbs.CauseLength, "a datagram of %d bytes, with the %d of its header, arrived for a receive of %d", size, grhSize, q.rq.capacity)
	switch {
	case !q.commitReceived():
	case !q.opts.DropsLongDatagrams:
		q.failRecv(recvRefusal(verbs.LocLenErr, f))
	case q.cfg.SRQ != nil:
		q.failRecv(recvRefusal(verbs.RemInvReqErr, f))
	default:
		q.cfg.Counters.Discarded++
		q.cfg.Host.Waiting(f.Reason + ", and was dropped")
	}
}

// commitReceived writes and acknowledges the requests received so far. It reports false
// if that failed the QP.
func (q *QP) commitReceived() bool {
	r, b := &q.resp, q.cfg.Batch
	if q.req.placing {
		return true // the DMA list is the requester's, so nothing of ours waits
	}
	var refused *refusal
	if len(b.deliveries) > 0 || b.dma.Len() > 0 {
		refused = q.commit(&r.committed, r.message != writeMessage)
		b.grhs = b.grhs[:0]
	}
	if refused != nil {
		r.expected, r.ackDue = r.committed, false
		q.refuse(refused)
		return false
	}
	r.committed = r.expected
	if r.ackDue {
		r.ackDue = false
		q.answer(response{psn: r.expected.Add(-1), syndrome: rocev2.ACK, msn: r.msn})
	}
	return true
}
