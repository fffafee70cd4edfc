package sim

import (
	"net/netip"
	"time"

	"gsiw/internal/cm"
	"gsiw/internal/mad"
	"gsiw/internal/network"
	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/iwarp"
)

// connect makes the connections. Some stay on one device.
func (w *world) connect() {
	managed := w.chance(0.5)
	if managed {
		w.injectSome([]string{"drop,op=cm,prob=15%", "duplicate,op=cm,prob=30%", "delay,op=cm,prob=20%,by=2s"})
	}
	for i := range 1 + w.rand.IntN(3) {
		a, b := w.hosts[0].newEnd(), w.hosts[1-i/2].newEnd()
		a.peer, b.peer = b, a
		switch {
		case managed:
			w.connectByAddress(a, b, uint16(7471+i))
		case w.transport == verbs.RoCE:
			w.wire(a, b)
		default:
			w.dial(a, b)
		}
	}
}

// wire connects two RoCE QPs by hand, near the place where PSNs wrap.
func (w *world) wire(a, b *end) {
	psn := verbs.PSN(0).Add(-w.rand.IntN(300))
	mtu, depth := pick(w, verbs.MTU256, verbs.MTU1024, verbs.MTU4096), pick[uint8](w, 1, 2, 3, 16)
	for _, e := range []*end{a, b} {
		w.check(e.qp.Ready(verbs.QPAttr{
			Port: 1, Access: remoteAccess, PathMTU: mtu, DestQPN: e.peer.qp.Num(), SQPSN: psn, RQPSN: psn,
			Addr:        verbs.AHAttr{Port: 1, Global: true, DGID: verbs.GIDOf(e.peer.host.addr)},
			MaxRdAtomic: depth, MaxDestRdAtomic: depth, Timeout: 11, RetryCount: 7, RNRRetry: 7, MinRNRTimer: 16,
		}))
	}
}

type quietHandler struct{}

func (quietHandler) Connected()   {}
func (quietHandler) Data([]byte)  {}
func (quietHandler) Closed(error) {}

func (w *world) dial(a, b *end) {
	addr := netip.AddrPortFrom(b.host.addr, 7471)
	var accepted *network.Stream
	l, err := b.host.dev.Ports()[0].Net().Accept(addr, func(s *network.Stream) network.Handler { accepted = s; return quietHandler{} })
	w.check(err)
	dialled := a.host.dev.Ports()[0].Net().Dial(b.host.dev.Ports()[0].Net(), netip.AddrPortFrom(a.host.addr, 40000), addr, quietHandler{})
	w.fabric.Advance(0)
	l.Close()
	depth := pick(w, 1, 2, 16)
	p := qp.StreamParams{CRC: true, IRD: depth, ORD: depth, RTR: pick(w, 0, iwarp.RTRSend, iwarp.RTRWrite, iwarp.RTRRead)}
	w.check(b.qp.Attach(accepted, p, nil))
	p.Initiator = true
	w.check(a.qp.Attach(dialled, p, nil))
}

// side does for one QP what librdmacm and a program would.
type side struct {
	*end
	id     *cm.ID
	events map[cm.EventType]int
}

func (w *world) newID(h cm.Handler) *cm.ID {
	id, err := w.cm.NewID(cm.Owner{}, mad.SpaceTCP, verbs.RC)
	w.check(err)
	id.SetHandler(h)
	return id
}

// After an MRA, the 16 tries of a REQ, and then those of a REP, are 69 s apart.
const longestHandshake = 2 * 16 * 69 * time.Second

func (w *world) connectByAddress(a, b *end, port uint16) {
	client, server := &side{end: a, events: map[cm.EventType]int{}}, &side{end: b, events: map[cm.EventType]int{}}
	addr, listener := netip.AddrPortFrom(b.host.addr, port), w.newID(server)
	w.check(listener.Bind(addr))
	w.check(listener.Listen())
	client.id = w.newID(client)
	w.check(client.id.ResolveAddr(netip.AddrPortFrom(a.host.addr, 0), addr))
	w.check(client.id.ResolveRoute())
	w.check(client.id.SetAckTimeout(12))
	w.check(client.id.Connect(client.params()))
	w.fabric.Advance(longestHandshake)
	listener.Destroy()
	if a.qp.State() != verbs.StateRTS || server.events[cm.Established] != 1 {
		w.failf("no connection: the client saw %v, and the server %v", client.events, server.events)
	}
	w.sides = append(w.sides, client, server)
}

func (s *side) params() cm.Params {
	return cm.Params{QPN: s.qp.Num(), ResponderResources: 4, InitiatorDepth: 4, RetryCount: 7, RNRRetry: 7}
}

func (s *side) ready() {
	for _, state := range []verbs.QPState{verbs.StateInit, verbs.StateRTR, verbs.StateRTS} {
		attr, mask, err := s.id.QPAttr(state)
		s.host.w.check(err)
		attr.MinRNRTimer = 16
		s.host.w.check(s.qp.Modify(&attr, mask))
	}
}

func (s *side) Request(id *cm.ID, _ cm.Event) bool {
	w := s.host.w
	if s.id != nil {
		w.failf("one connect made two requests")
	}
	s.id = id
	id.SetHandler(s)
	w.fabric.Defer(func() {
		s.ready()
		w.check(id.Accept(s.params()))
	})
	return true
}

func (s *side) Event(e cm.Event) {
	w := s.host.w
	w.logf("%v: %v %s", s.end, e.Type, e.Reason)
	if s.events[e.Type]++; s.events[e.Type] > 1 {
		w.failf("%v had %v twice", s.end, e.Type)
	}
	if e.Type == cm.ConnectResponse {
		w.fabric.Defer(func() {
			s.ready()
			w.check(s.id.Establish())
		})
	}
}

// disconnect closes from one side or both. Each must then hear that the
// connection, or its device, has gone.
func (w *world) disconnect() {
	for i, s := range w.sides {
		if !s.host.ctx.Dead() && (i%2 == 0 || s.peer.host.ctx.Dead() || w.chance(0.5)) {
			w.check(s.id.Disconnect())
		}
	}
	deadline := w.fabric.Now() + time.Hour
	w.fabric.Advance(time.Minute)
	for _, s := range w.sides {
		// Virtual time is not free, as QPs in error are looked at by the clock.
		for s.events[cm.Disconnected]+s.events[cm.DeviceRemoval] == 0 {
			if w.fabric.Now() > deadline {
				w.failf("%v saw only %v", s.end, s.events)
			}
			w.fabric.Advance(time.Minute)
		}
	}
	for _, s := range w.sides {
		s.id.Destroy()
	}
}
