package qp

import (
	"time"

	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// receiveMiddles takes a run of middle packets as one, which saves most of the work
// of a long message. It returns how many it took, or 0 if they need a look each, as
// when something is wrong with one.
func (q *QP) receiveMiddles(now time.Duration, packets []rocev2.Packet) int {
	r, p := &q.resp, &packets[0]
	if q.cfg.Type != verbs.RC || q.cfg.Observer != nil || q.opts.Admit != nil {
		return 0
	}
	op := p.Opcode.Op()
	if op == rocev2.ReadResponseMiddle {
		return q.receiveReadMiddles(now, packets)
	}
	if d := dataPackets[op]; d.message == noMessage || d.message != r.message || d.first || d.last || p.PSN != r.expected || q.req.placing {
		return 0
	}
	n, payload, ackReq := q.joinPayloads(packets)
	switch left := r.length - r.placed; {
	case n == 0:
		return 0
	case r.message == sendMessage:
		if len(q.rq.wr.SGEs) != 1 || q.placeSend(payload) != nil { // with several, a refusal might leave some queued
			return 0
		}
	case len(payload) > left || q.placeWrite(r.key, r.addr+uint64(r.placed), left, payload) != nil:
		return 0
	default:
		r.placed += len(payload)
	}
	r.expected, r.nakSent, r.ackDue = r.expected.Add(n), false, r.ackDue || ackReq
	return n
}

// receiveReadMiddles is for a response whose earlier packets are still in the DMA list.
func (q *QP) receiveReadMiddles(now time.Duration, packets []rocev2.Packet) int {
	r := &q.req
	if !r.placing || len(r.reads) == 0 || packets[0].PSN != q.psn(r.acked) {
		return 0
	}
	w := q.sq.at(0)
	beforeLast := min(r.reads[0], w.end) - 1 - r.acked
	if beforeLast <= 0 || len(w.SGEs) != 1 {
		return 0
	}
	n, payload, _ := q.joinPayloads(packets[:min(len(packets), int(beforeLast))])
	offset := int(r.acked-w.first) * q.attr.PathMTU.Bytes()
	if n == 0 || q.cfg.Batch.addSGEs(q.cfg.PD, w.SGEs, offset, payload, verbs.LocalWrite) != nil {
		return 0
	}
	q.acknowledge(w, r.acked+seq(n))
	q.progress(now, n*ackEvery) // each opens the window as a whole ACK does
	return n
}

// joinPayloads counts the full packets at the front that follow one another in PSN
// and in memory, and returns their payloads as one.
func (q *QP) joinPayloads(packets []rocev2.Packet) (n int, payload []byte, ackReq bool) {
	first, mtu := &packets[0], q.attr.PathMTU.Bytes()
	all := first.Payload[:cap(first.Payload)]
	for ; n < len(packets) && (n+1)*mtu <= len(all); n++ {
		p := &packets[n]
		if p.Opcode != first.Opcode || p.PSN != first.PSN.Add(n) || len(p.Payload) != mtu || &p.Payload[0] != &all[n*mtu] || !q.accepts(p) {
			break
		}
		ackReq = ackReq || p.AckReq
	}
	return n, all[:n*mtu], ackReq
}
