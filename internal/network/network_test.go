package network

import (
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"gsiw/internal/engine"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// card is a NIC that keeps the PSNs of what it receives.
type card struct {
	*Port
	addr netip.Addr
	down bool
	got  []verbs.PSN
}

func (c *card) Carries() bool { return !c.down }

func (c *card) Receive(_ *Flow, packets []rocev2.Packet) {
	for _, p := range packets {
		c.got = append(c.got, p.PSN)
	}
}

func (c *card) sendTo(dst netip.Addr, psn verbs.PSN, bytes int) {
	c.SendPacket(rocev2.Packet{Route: rocev2.Route{Src: verbs.GIDOf(c.addr), Dst: verbs.GIDOf(dst)}, PSN: psn, Payload: make([]byte, bytes)})
}

func (c *card) expect(t *testing.T, want ...verbs.PSN) {
	t.Helper()
	if !slices.Equal(c.got, want) {
		t.Errorf("%v has received %v, not %v", c.addr, c.got, want)
	}
	c.got = nil
}

func newSwitch(t *testing.T, transport verbs.Transport) (s *Switch, a, b *card) {
	s = NewSwitch(engine.NewVirtual())
	a, b = &card{addr: netip.MustParseAddr("192.0.2.1")}, &card{addr: netip.MustParseAddr("192.0.2.2")}
	for _, c := range []*card{a, b} {
		var err error
		if c.Port, err = s.AddPort(PortConfig{Receiver: c, Transport: transport, Link: s}); err != nil {
			t.Fatal(err)
		}
		c.Configure([]netip.Addr{c.addr}, 1500)
	}
	return s, a, b
}

func separateAll(_, _ *Port) bool { return true }

func TestPacketsArriveOnALaterTurnAndInOrder(t *testing.T) {
	s, a, b := newSwitch(t, verbs.RoCE)
	a.sendTo(b.addr, 1, 0)
	a.sendTo(b.addr, 2, 0)
	b.expect(t)
	s.engine.Advance(0)
	b.expect(t, 1, 2)
}

func TestLostPacketsAreCounted(t *testing.T) {
	for name, spoil := range map[string]func(s *Switch, a, b *card){
		"sender down":   func(_ *Switch, a, _ *card) { a.down = true },
		"receiver down": func(_ *Switch, _, b *card) { b.down = true },
		"unplugged":     func(_ *Switch, _, b *card) { b.Close() },
		"separated":     func(s *Switch, _, _ *card) { s.Separated = separateAll },
	} {
		s, a, b := newSwitch(t, verbs.RoCE)
		spoil(s, a, b)
		a.sendTo(b.addr, 1, 0)
		s.engine.Advance(0)
		if lost := a.Counters.Lost + b.Counters.Lost; lost != 1 || b.got != nil {
			t.Errorf("%s: %d lost, and %v received", name, lost, b.got)
		}
	}
}

func TestMulticastReachesOnlyMembers(t *testing.T) {
	s, a, b := newSwitch(t, verbs.RoCE)
	group := netip.MustParseAddr("239.1.1.1")
	if err := b.Join(verbs.GIDOf(group)); err != nil {
		t.Fatal(err)
	}
	a.sendTo(group, 1, 0)
	s.engine.Advance(0)
	b.Leave(verbs.GIDOf(group))
	a.sendTo(group, 2, 0)
	s.engine.Advance(0)
	a.expect(t)
	b.expect(t, 1)
}

func TestThrottleKeepsItsRateAndLosesNothing(t *testing.T) {
	s, a, b := newSwitch(t, verbs.RoCE)
	restore := a.Throttle(8000) // a packet a second
	for psn := range verbs.PSN(4) {
		a.sendTo(b.addr, psn, 1000-framing)
	}
	woken := false
	if !a.Slowed(s.engine.NewTask(engine.Request, func() int { woken = true; return 0 })) {
		t.Error("a sender need not wait")
	}
	s.engine.Advance(2500 * time.Millisecond)
	b.expect(t, 0, 1)
	restore()
	s.engine.Advance(0)
	if b.expect(t, 2, 3); !woken || a.throttle != nil {
		t.Errorf("afterwards: woken %v, throttle %v", woken, a.throttle)
	}
}

// end is a Handler that keeps what it hears.
type end struct {
	*Stream
	got    string
	closed bool
	err    error
}

func (*end) Connected()         {}
func (e *end) Data(b []byte)    { e.got += string(b) }
func (e *end) Closed(err error) { e.closed, e.err = true, err }

func dial(t *testing.T, s *Switch, a, b *card, port uint16) (client, server *end) {
	client, server = new(end), new(end)
	l, err := b.Accept(netip.AddrPortFrom(netip.IPv6Unspecified(), 7), func(s *Stream) Handler { server.Stream = s; return server })
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	client.Stream = a.Dial(b.Port, netip.AddrPortFrom(a.addr, 9), netip.AddrPortFrom(b.addr, port), client)
	s.engine.Advance(0)
	return client, server
}

func TestStreamClosesAfterItsData(t *testing.T) {
	s, a, b := newSwitch(t, verbs.IWARP)
	client, server := dial(t, s, a, b, 7)
	if mss := client.MSS(); mss != 1448 {
		t.Errorf("the MSS at MTU 1500 is %d", mss)
	}
	a.Throttle(1000)
	client.Write([]byte("goodbye"))
	client.Close()
	s.engine.Advance(time.Minute)
	if server.got != "goodbye" || !server.closed || server.err != nil || !client.closed || !s.Idle() {
		t.Errorf("client %+v, server %+v", client, server)
	}
}

func TestDialIsRefusedWhereNothingListens(t *testing.T) {
	s, a, b := newSwitch(t, verbs.IWARP)
	if client, _ := dial(t, s, a, b, 8); !errors.Is(client.err, syscall.ECONNREFUSED) {
		t.Errorf("the stream ended with %v", client.err)
	}
}

func TestPeerLearnsOfALostResetWhenItSends(t *testing.T) {
	s, a, b := newSwitch(t, verbs.IWARP)
	client, server := dial(t, s, a, b, 7)
	s.Separated = separateAll
	b.Reset()
	if s.engine.Advance(time.Minute); client.closed || !server.closed {
		t.Fatalf("client %+v, server %+v", client, server)
	}
	s.Separated = nil
	client.Write([]byte("anybody?"))
	if s.engine.Advance(0); !errors.Is(client.err, syscall.ECONNRESET) {
		t.Errorf("the stream ended with %v", client.err)
	}
}
