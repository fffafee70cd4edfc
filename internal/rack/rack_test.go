package rack_test

import (
	"bytes"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"gsiw/internal/host"
	"gsiw/internal/local"
	"gsiw/internal/network"
	"gsiw/internal/nic"
	"gsiw/internal/nic/address"
	"gsiw/internal/nic/model"
	"gsiw/internal/rack"
	"gsiw/qp"
	"gsiw/verbs"
)

const size = 1 << 20

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// end is a host with one connected QP.
type end struct {
	*local.QP
	addr   netip.Addr
	memory []byte
	key    verbs.Key
	cq     *local.CQ
	stream *network.Stream
}

func (*end) Connected()   {}
func (*end) Data([]byte)  {}
func (*end) Closed(error) {}

func newEnd(r *rack.Rack, transport verbs.Transport, n byte) *end {
	e := &end{addr: netip.AddrFrom4([4]byte{192, 0, 2, n}), memory: bytes.Repeat([]byte{n}, size)}
	link := address.Link{MTU: verbs.MTU1024, Addrs: []netip.Addr{e.addr}}
	dev := must(host.New(r.Fabric).AddDevice(nic.Config{Name: fmt.Sprint("dev", n), Model: model.Full(transport), Ports: []nic.PortConfig{{Link: link}}}))
	ctx := must(dev.Open(nic.ContextConfig{}))
	pd := must(ctx.AllocPD())
	e.key = must(local.Register(pd, e.memory, verbs.LocalWrite|verbs.RemoteWrite|verbs.RemoteRead)).Key()
	e.cq = must(local.NewCQ(ctx, nic.CQConfig{Entries: 8}))
	e.QP = must(local.NewQP(pd, nic.QPConfig{Type: verbs.RC, SignalAll: true, SendCQ: e.cq.CQ, RecvCQ: e.cq.CQ, Cap: verbs.QPCap{MaxSendWR: 8}}))
	return e
}

func connect(r *rack.Rack, transport verbs.Transport) (a, b *end) {
	a, b = newEnd(r, transport, 1), newEnd(r, transport, 2)
	if transport == verbs.IWARP {
		to := netip.AddrPortFrom(b.addr, 7)
		must(b.Port().Net().Accept(to, func(s *network.Stream) network.Handler { b.stream = s; return b }))
		a.stream = a.Port().Net().Dial(b.Port().Net(), netip.AddrPortFrom(a.addr, 9), to, a)
		r.Advance(0)
		check(b.Attach(b.stream, qp.StreamParams{IRD: 1, ORD: 1}, nil))
		check(a.Attach(a.stream, qp.StreamParams{IRD: 1, ORD: 1, Initiator: true}, nil))
		return a, b
	}
	for e, peer := range map[*end]*end{a: b, b: a} {
		check(e.Ready(verbs.QPAttr{
			Port: 1, Access: verbs.RemoteWrite | verbs.RemoteRead, PathMTU: verbs.MTU1024, DestQPN: peer.Num(), Timeout: 14, RetryCount: 7,
			Addr: verbs.AHAttr{Port: 1, Global: true, DGID: verbs.GIDOf(peer.addr)}, MaxRdAtomic: 1, MaxDestRdAtomic: 1,
		}))
	}
	return a, b
}

func (e *end) post(op verbs.Opcode, rkey verbs.Key, length uint32) {
	check(e.PostSend(verbs.SendWR{Opcode: op, RKey: rkey, SGEs: []verbs.SGE{{Length: length, LKey: e.key}}}))
}

// wait lets time pass until there is a completion.
func (e *end) wait(r *rack.Rack) (c verbs.Completion) {
	for ok := false; !ok && r.Now() < time.Minute; c, ok = e.cq.Ring.Take() {
		r.Advance(time.Millisecond)
	}
	return c
}

func onEachTransport(t *testing.T, test func(*testing.T, verbs.Transport)) {
	for _, transport := range []verbs.Transport{verbs.RoCE, verbs.IWARP} {
		t.Run(transport.String(), func(t *testing.T) { test(t, transport) })
	}
}

type linkFunc func(*network.Burst)

func (f linkFunc) Carry(b *network.Burst) { f(b) }

func tap(see func(*network.Burst)) rack.Tap {
	return func(_ *nic.Fabric, next network.Link) network.Link {
		return linkFunc(func(b *network.Burst) {
			see(b)
			next.Carry(b)
		})
	}
}

func TestTapsComeInOrderAfterTheFaults(t *testing.T) {
	var seen []string
	named := func(name string) rack.Tap {
		return tap(func(b *network.Burst) { seen = append(seen, fmt.Sprint(name, " ", b.Fate == network.Dropped)) })
	}
	r := rack.NewVirtual(0, named("first"), named("second"))
	a, b := connect(r, verbs.RoCE)
	must(r.Injector.Add("drop"))
	a.post(verbs.Write, b.key, 1)
	if r.Advance(0); strings.Join(seen, ", ") != "first true, second true" {
		t.Errorf("the taps saw %q", seen)
	}
}

func TestFPDUsFitTheMSS(t *testing.T) {
	longest := 0
	r := rack.NewVirtual(0, tap(func(b *network.Burst) {
		for _, f := range b.Frames {
			longest = max(longest, len(f.Data))
		}
	}))
	a, b := connect(r, verbs.IWARP)
	for _, op := range []verbs.Opcode{verbs.Write, verbs.Read} {
		longest = 0
		if a.post(op, b.key, size); a.wait(r).Status != verbs.Success || longest > 1448 || longest < 1440 {
			t.Errorf("the longest FPDU of a %v has %d bytes", op, longest)
		}
	}
}

func TestRequesterGivesTheRespondersReason(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport verbs.Transport) {
		r := rack.NewVirtual(0)
		a, b := connect(r, transport)
		var reasons []string
		r.Observers = append(r.Observers, observerFunc(func(e nic.Event) {
			if m, ok := e.(nic.Moved); ok && m.Failure != nil {
				reasons = append(reasons, m.Failure.Reason)
			}
		}))
		a.post(verbs.Read, b.key+1, 1)
		if a.wait(r); len(reasons) != 2 || !strings.HasSuffix(reasons[1], ": "+reasons[0]) {
			t.Errorf("the reasons are %q", reasons)
		}
	})
}

// The engine lets others in while it writes to a socket, so a program can act between a message and its ACK.
func TestMessageIsAcknowledgedByAQPThatEndsAtOnce(t *testing.T) {
	for name, stop := range map[string]func(*end) error{
		"destroyed": func(e *end) error { return e.Destroy() },
		"closed":    func(e *end) error { e.Context().Close(); return nil },
		"in ERR":    func(e *end) error { return e.Modify(&verbs.QPAttr{State: verbs.StateErr}, verbs.AttrState) },
		"in RESET":  func(e *end) error { return e.Modify(&verbs.QPAttr{State: verbs.StateReset}, verbs.AttrState) },
	} {
		var r *rack.Rack
		var a, b *end
		r = rack.NewVirtual(0, tap(func(sent *network.Burst) {
			if sent.Port == a.Port().Net() && !b.Destroyed() {
				r.Outside(nil, func() { check(stop(b)) })
			}
		}))
		a, b = connect(r, verbs.RoCE)
		if a.post(verbs.Write, b.key, 1); a.wait(r).Status != verbs.Success {
			t.Errorf("a write to a QP that was then %s has failed", name)
		}
	}
}

type observerFunc func(nic.Event)

func (f observerFunc) Observe(e nic.Event) { f(e) }

func TestThrottleSlowsATransferWithoutARetry(t *testing.T) {
	onEachTransport(t, func(t *testing.T, transport verbs.Transport) {
		for _, op := range []verbs.Opcode{verbs.Write, verbs.Read} {
			r := rack.NewVirtual(0)
			a, b := connect(r, transport)
			must(r.Injector.Add("throttle,to=1Mbit"))
			a.post(op, b.key, size)
			const payloadAlone = size * 8 * time.Microsecond
			c, retries := a.wait(r), a.Port().Net().Counters.CompleterRetry
			if c.Status != verbs.Success || !bytes.Equal(a.memory, b.memory) || retries > 0 || r.Now() < payloadAlone || r.Now() > payloadAlone*11/10 {
				t.Errorf("%v: %v after %v and %d retries", op, c.Status, r.Now(), retries)
			}
		}
	})
}

func TestEachOfSeveralStallsLastsItsTime(t *testing.T) {
	r := rack.NewVirtual(0)
	a, b := connect(r, verbs.RoCE)
	rule := must(r.Injector.Add("stall,for=5ms,count=3"))[0]
	for range 4 {
		a.post(verbs.Write, b.key, 1)
		a.wait(r)
	}
	if rule.Fired != 3 || r.Now() != 16*time.Millisecond {
		t.Errorf("it fired %d times in %v", rule.Fired, r.Now())
	}
}
