package nic

import (
	"gsiw/internal/network"
	"gsiw/internal/trace"
	"gsiw/qp"
	"gsiw/reset"
	"gsiw/verbs"
	"gsiw/wire/iwarp"
	"gsiw/wire/rocev2"
)

// qpSteps is the qp.Observer of a fabric with Steps. It turns each call into an event.
type qpSteps struct{ *QP }

func (q qpSteps) FetchedSend(wr *verbs.SendWR) qp.Tag {
	tag := q.fabric().NewTag()
	q.fabric().Emit(Fetched{Origin: q.origin(), Tag: tag, Send: wr, WQE: dump(q.sendRing)})
	return tag
}

func (q qpSteps) FetchedRecv(wr *verbs.RecvWR) {
	if q.target != nil {
		q.recvRing = q.SRQ().queue
	}
	q.fabric().Emit(Fetched{Origin: q.origin(), Tag: q.fabric().NewTag(), Recv: wr, WQE: dump(q.recvRing)})
}

func (q qpSteps) Numbered(tag qp.Tag, first verbs.PSN, packets int) {
	q.fabric().Emit(Numbered{q.origin(), tag, first, packets})
}

func (q qpSteps) Packet(p *rocev2.Packet) { q.fabric().Emit(PacketArrived{q.origin(), p}) }

func (q qpSteps) Segment(seg iwarp.Segment) {
	q.fabric().Emit(SegmentArrived{q.origin(), q.pump.Stream(), seg, q.pump.ArrivingTag()})
}

func (q qpSteps) framed(s *network.Stream, frames []qp.Frame) {
	q.fabric().Emit(Framed{q.origin(), s, frames})
}

func (q qpSteps) Expired(rnr bool, oldest verbs.PSN) {
	q.fabric().Emit(Expired{q.origin(), rnr, oldest})
}

// dump returns the entry that a ring has just handled.
func dump(ring Ring) (e trace.Entry) {
	ring.Dump(&e)
	return e
}

// step emits an event that only a fabric with Steps has.
func (f *Fabric) step(e Event) {
	if f.Steps {
		f.Emit(e)
	}
}

func (f *Fabric) watchDoorbell(d *reset.Doorbell, o Origin) {
	if f.Steps && d != nil {
		d.Watch = func(value uint64, outcome reset.Outcome) { f.Emit(Rang{o, d, value, outcome}) }
	}
}

// raise gives the program an asynchronous event, if it has a handler.
func (f *Fabric) raise(e Raised, handler func(verbs.Event)) {
	if f.step(e); handler != nil {
		handler(e.Event)
	}
}
