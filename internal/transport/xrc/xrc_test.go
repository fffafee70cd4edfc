package xrc_test

import (
	"slices"
	"testing"

	"gsiw/cq"
	"gsiw/internal/local"
	"gsiw/internal/transport"
	"gsiw/internal/transport/xrc"
	"gsiw/mr"
	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

const mtu = 256

// host is the device of a target that has the SRQs 1 and 2.
type host struct {
	*xrc.Target
	batch  *qp.Batch
	domain xrc.Domain
	rings  map[uint32]*local.Ring
	events []verbs.Event
	psn    verbs.PSN
}

func (h *host) Event(e verbs.Event)                      { h.events = append(h.events, e) }
func (*host) Wake()                                      {}
func (*host) Moved(_, _ verbs.QPState, _ *verbs.Failure) {}
func (*host) Waiting(string)                             {}
func (*host) Route(*verbs.AHAttr) (qp.Path, error)       { return qp.Path{}, nil }
func (*host) InspectSend(*verbs.SendWR) qp.Verdict       { return qp.Verdict{} }
func (*host) InspectRecv() qp.Verdict                    { return qp.Verdict{} }
func (*host) Completed(*verbs.Completion)                {}

func newHost(t *testing.T) *host {
	h := &host{batch: qp.NewBatch(), domain: xrc.Domain{}, rings: map[uint32]*local.Ring{}}
	var keys mr.Table
	for n := uint32(1); n <= 2; n++ {
		pd, queue := keys.NewPD(), &local.RecvQueue{Depth: 2}
		region, err := pd.Register(mr.Layout{Memory: &local.Memory{Bytes: make([]byte, 2*mtu)}, Length: 2 * mtu, Access: verbs.LocalWrite})
		if err != nil {
			t.Fatal(err)
		}
		if err := queue.Post(verbs.RecvWR{ID: uint64(10 * n), SGEs: []verbs.SGE{{Length: 2 * mtu, LKey: region.Key()}}}); err != nil {
			t.Fatal(err)
		}
		h.rings[n] = local.NewRing(2)
		h.domain[n] = &xrc.SRQ{Num: n, Queue: queue, PD: pd, CQ: cq.New(cq.Config{Ring: h.rings[n]}), Taken: func() {}}
	}
	cfg := qp.Config{Num: 17, Type: verbs.XRCRecv, Host: h, Batch: h.batch, Counters: new(qp.Counters)}
	h.Target = xrc.NewTarget(cfg, transport.Options{}, h.domain, func(uint32) bool { return true })
	h.Modify(&verbs.QPAttr{State: verbs.StateRTR, PathMTU: verbs.MTU256}, verbs.AttrState|verbs.AttrPathMTU, &qp.Path{})
	return h
}

func (h *host) packet(op rocev2.Op, srq uint32) rocev2.Packet {
	p := rocev2.Packet{Opcode: rocev2.XRC.Opcode(op), PSN: h.psn, SRQN: srq, AckReq: true, Payload: make([]byte, mtu)}
	h.psn++
	return p
}

// answer gives the target some packets, and returns its last answer.
func (h *host) answer(packets ...rocev2.Packet) rocev2.Syndrome {
	h.Receive(0, packets)
	h.Transmit(0, 1)
	return h.batch.Packets[len(h.batch.Packets)-1].Syndrome
}

func (h *host) expect(t *testing.T, srq uint32, want verbs.Status) {
	t.Helper()
	if c, ok := h.rings[srq].Take(); !ok || c.ID != uint64(10*srq) || c.SRQ != srq || c.QPN != 17 || c.Status != want {
		t.Errorf("the CQ of SRQ %d has %+v, want its receive with %v", srq, c, want)
	}
}

func TestOneBatchReachesSeveralSRQs(t *testing.T) {
	h := newHost(t)
	if s := h.answer(h.packet(rocev2.SendFirst, 2), h.packet(rocev2.SendLast, 2), h.packet(rocev2.SendOnly, 1)); !s.IsACK() {
		t.Errorf("answered %v", s)
	}
	h.expect(t, 1, verbs.Success)
	h.expect(t, 2, verbs.Success)
	if s := h.answer(h.packet(rocev2.SendOnly, 1)); !s.IsRNR() {
		t.Errorf("answered %v for an empty SRQ", s)
	}
}

func TestMessageCannotChangeItsSRQ(t *testing.T) {
	h := newHost(t)
	if s := h.answer(h.packet(rocev2.SendFirst, 1), h.packet(rocev2.SendLast, 2)); s != rocev2.NAKInvalidRequest {
		t.Errorf("answered %v", s)
	}
	h.expect(t, 1, verbs.WRFlushErr)
	want := []verbs.Event{verbs.EventCommEst, verbs.EventQPReqErr, verbs.EventLastWQEReached}
	if h.domain[2].Queue.Len() != 1 || !slices.Equal(h.events, want) {
		t.Errorf("SRQ 2 has %d receives left, after the events %v", h.domain[2].Queue.Len(), h.events)
	}
}

func TestNothingCompletesToADestroyedSRQ(t *testing.T) {
	h := newHost(t)
	h.answer(h.packet(rocev2.SendFirst, 1))
	delete(h.domain, 1)
	if s := h.answer(h.packet(rocev2.SendLast, 1)); s != rocev2.NAKInvalidRequest || h.rings[1].Pending() {
		t.Errorf("answered %v, and the CQ has an entry: %v", s, h.rings[1].Pending())
	}
}

func TestResetFlushesTheDomain(t *testing.T) {
	h := newHost(t)
	h.Halt()
	h.Flush()
	h.Transmit(0, 1)
	h.expect(t, 1, verbs.WRFlushErr)
	h.expect(t, 2, verbs.WRFlushErr)
}

func TestTargetNeedsOnlyItsHalfOfTheAttributes(t *testing.T) {
	h, rts := newHost(t), &verbs.QPAttr{State: verbs.StateRTS}
	if err := h.CheckModify(rts, verbs.AttrState|verbs.AttrSQPSN|verbs.AttrTimeout); err != nil {
		t.Error(err)
	}
	if h.CheckModify(rts, verbs.AttrState|verbs.AttrSQPSN) == nil {
		t.Error("RTS was allowed with no time-out")
	}
}
