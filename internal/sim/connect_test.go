package sim

import (
	"net/netip"

	"gsiw/internal/nic"
	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/iwarp"
)

// connect makes the connections. Some stay on one device.
func (w *world) connect() {
	for i := range 1 + w.rand.IntN(3) {
		a, b := w.hosts[0].newEnd(), w.hosts[1-i/2].newEnd()
		a.peer, b.peer = b, a
		if w.transport == verbs.RoCE {
			w.wire(a, b)
		} else {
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
	var accepted *nic.Stream
	l, err := b.host.dev.Listen(addr, func(s *nic.Stream) nic.StreamHandler { accepted = s; return quietHandler{} })
	w.check(err)
	dialled := a.host.dev.Ports()[0].Dial(netip.AddrPortFrom(a.host.addr, 40000), addr, quietHandler{})
	w.fabric.Advance(0)
	l.Close()
	depth := pick(w, 1, 2, 16)
	p := qp.StreamParams{CRC: true, IRD: depth, ORD: depth, RTR: pick(w, 0, iwarp.RTRSend, iwarp.RTRWrite, iwarp.RTRRead)}
	w.check(b.qp.Attach(accepted, p, nil))
	p.Initiator = true
	w.check(a.qp.Attach(dialled, p, nil))
}

func (w *world) disconnect() {}
