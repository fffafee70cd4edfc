package qp_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"gsiw/cq"
	"gsiw/internal/local"
	"gsiw/mr"
	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

const (
	firstPSN  verbs.PSN = 0xfffffe // so that every test crosses the wrap
	mtu                 = 256
	mapped              = 4096 // of a region twice as long
	allAccess           = verbs.LocalWrite | verbs.RemoteRead | verbs.RemoteWrite | verbs.RemoteAtomic | verbs.WindowBind
)

var (
	ours   = verbs.GIDOf(netip.MustParseAddr("127.0.0.2"))
	theirs = verbs.GIDOf(netip.MustParseAddr("127.0.0.3"))
	path   = qp.Path{Route: rocev2.Route{Src: ours, Dst: theirs}, MTU: verbs.MTU256}
)

// fixture is one QP. The test plays its program, its device and its peer.
type fixture struct {
	waits []string
	*qp.QP
	t       testing.TB
	service rocev2.Service
	now     time.Duration
	batch   *qp.Batch
	pd      *mr.PD
	memory  []byte
	key     verbs.Key
	sq      local.SendQueue
	rq      local.RecvQueue
	ring    *local.Ring
	events  []string
}

func newFixture(t testing.TB, transport verbs.Transport, kind verbs.QPType, edit ...func(*fixture, *qp.Config)) *fixture {
	f := &fixture{
		t: t, now: time.Second, batch: qp.NewBatch(), pd: new(mr.Table).NewPD(), memory: make([]byte, mapped),
		sq: local.SendQueue{Depth: 64}, rq: local.RecvQueue{Depth: 64}, ring: local.NewRing(8),
		service: map[verbs.QPType]rocev2.Service{verbs.RC: rocev2.RC, verbs.UC: rocev2.UC, verbs.UD: rocev2.UD}[kind],
	}
	region, err := f.pd.Register(mr.Layout{Memory: &local.Memory{Bytes: f.memory}, Length: 2 * mapped, Access: allAccess})
	f.check(err)
	f.key = region.Key()
	completions := cq.New(cq.Config{Ring: f.ring, Overrun: func() { f.Event(verbs.EventCQErr) }})
	cfg := qp.Config{
		Num: 17, Type: kind, Transport: transport, SignalAll: true, Opcodes: ^qp.OpcodeSet(0), MaxReadSGE: 4,
		PD: f.pd, SendCQ: completions, RecvCQ: completions, SQ: &f.sq, RQ: &f.rq,
		Host: f, Batch: f.batch, Counters: &qp.Counters{},
	}
	for _, fn := range edit {
		fn(f, &cfg)
	}
	f.QP = qp.New(cfg)
	return f
}

// ready returns a RoCE QP in RTS, with two retries of each kind.
func ready(t testing.TB, kind verbs.QPType, edit ...func(*fixture, *qp.Config)) *fixture {
	f := newFixture(t, verbs.RoCE, kind, edit...)
	f.Modify(&verbs.QPAttr{
		State: verbs.StateRTS, Access: allAccess, QKey: 7, PathMTU: verbs.MTU256, DestQPN: 18, SQPSN: firstPSN, RQPSN: firstPSN,
		Timeout: 14, RetryCount: 2, RNRRetry: 2, MinRNRTimer: 13, MaxRdAtomic: 2, MaxDestRdAtomic: 2,
	}, ^verbs.QPAttrMask(0), &path)
	return f
}

func (f *fixture) Wake()                                      {}
func (f *fixture) Event(e verbs.Event)                        { f.events = append(f.events, e.String()) }
func (f *fixture) Moved(_, _ verbs.QPState, _ *verbs.Failure) {}
func (f *fixture) Waiting(reason string)                      { f.waits = append(f.waits, reason) }
func (f *fixture) Route(*verbs.AHAttr) (qp.Path, error)       { return path, nil }
func (f *fixture) InspectSend(*verbs.SendWR) qp.Verdict       { return qp.Verdict{} }
func (f *fixture) InspectRecv() qp.Verdict                    { return qp.Verdict{} }
func (f *fixture) Completed(*verbs.Completion)                {}

func (f *fixture) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) sges(addr, length int) []verbs.SGE {
	return []verbs.SGE{{Addr: uint64(addr), Length: uint32(length), LKey: f.key}}
}

func (f *fixture) post(id uint64, op verbs.Opcode, addr, length int) {
	f.postWR(verbs.SendWR{ID: id, Opcode: op, SGEs: f.sges(addr, length)})
}

func (f *fixture) postWR(wr verbs.SendWR) {
	f.check(f.sq.Post(wr))
	f.Doorbell()
}

func (f *fixture) postRecv(id uint64, addr, length int) {
	f.check(f.rq.Post(verbs.RecvWR{ID: id, SGEs: f.sges(addr, length)}))
}

func (f *fixture) move(attr verbs.QPAttr, mask verbs.QPAttrMask) {
	f.t.Helper()
	f.check(f.CheckModify(&attr, mask|verbs.AttrState))
	f.Modify(&attr, mask|verbs.AttrState, nil)
}

// in describes the peer's nth packet, with size bytes of ones.
func (f *fixture) in(op rocev2.Op, n, size int, edit ...func(*rocev2.Packet)) rocev2.Packet {
	p := rocev2.Packet{
		Route: rocev2.Route{Src: theirs, Dst: ours}, Opcode: f.service.Opcode(op), PSN: firstPSN.Add(n), AckReq: true,
		RKey: f.key, DMALen: uint32(size), QKey: 7, Syndrome: rocev2.ACK, Payload: slices.Repeat([]byte{1}, size),
	}
	for _, fn := range edit {
		fn(&p)
	}
	return p
}

func (f *fixture) ack(n int, s rocev2.Syndrome) rocev2.Packet {
	return f.in(rocev2.Acknowledge, n, 0, func(p *rocev2.Packet) { p.Syndrome = s })
}

func (f *fixture) receive(packets ...rocev2.Packet) { f.Receive(f.now, packets) }

// expire jumps to the QP's deadline, and returns how far that was.
func (f *fixture) expire() time.Duration {
	wait := f.Deadline() - f.now
	f.now += wait
	f.Expire(f.now)
	return wait
}

// out is what a test looks at in a packet of ours.
type out struct {
	op       rocev2.Op
	n        int
	syndrome rocev2.Syndrome // of an Acknowledge
}

func acked(n int, s rocev2.Syndrome) out { return out{rocev2.Acknowledge, n, s} }

// expectSent runs the QP until it rests, and returns the packets without payloads.
func (f *fixture) expectSent(want ...out) (packets []rocev2.Packet) {
	f.t.Helper()
	var got []out
	for more := true; more; {
		more = f.Transmit(f.now, 1000)
		for _, p := range f.batch.Packets {
			o := out{op: p.Opcode.Op(), n: p.PSN.Sub(firstPSN)}
			if o.op == rocev2.Acknowledge {
				o.syndrome = p.Syndrome
			}
			got, packets = append(got, o), append(packets, p)
		}
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("sent %v, want %v", got, want)
	}
	return packets
}

// expect compares the new completions, as "id:STATUS", and then the new events.
func (f *fixture) expect(want string) {
	f.t.Helper()
	var got []string
	for c, ok := f.ring.Take(); ok; c, ok = f.ring.Take() {
		got = append(got, fmt.Sprintf("%d:%v", c.ID, c.Status))
	}
	got, f.events = append(got, f.events...), nil
	if strings.Join(got, " ") != want {
		f.t.Fatalf("the program saw %q, want %q", strings.Join(got, " "), want)
	}
}

func (f *fixture) expectState(want verbs.QPState) {
	f.t.Helper()
	if f.State() != want {
		f.t.Fatalf("the QP is in %v, want %v", f.State(), want)
	}
}
