package sim

import (
	"net/netip"

	"gsiw/cq"
	"gsiw/internal/local"
	"gsiw/internal/nic"
	"gsiw/internal/nic/address"
	"gsiw/internal/nic/model"
	"gsiw/mr"
	"gsiw/verbs"
)

const (
	remoteAccess = verbs.RemoteRead | verbs.RemoteWrite | verbs.RemoteAtomic
	queueDepth   = 256
	maxSend      = 5000 // and so the size of each receive
)

// host is a device, and the one program on it.
type host struct {
	w    *world
	addr netip.Addr
	dev  *nic.Device
	ctx  *nic.Context
	pd   *nic.PD

	cq       *local.CQ
	blocking bool // poll only after a completion event
	notified bool
	overrun  bool
	events   map[verbs.Event]int

	srq       *nic.SRQ // nil unless the QPs share it
	srqRing   local.RecvQueue
	srqPosted []*recv

	arena
	counter *buffer         // the target of every fetch-and-add
	sums    map[uint64]bool // that those have returned
	adds    int             // posted

	ends    map[verbs.QPN]*end
	buffers []*buffer
}

func newHost(w *world, name string, addr netip.Addr) *host {
	h := &host{w: w, addr: addr, blocking: w.chance(0.5), events: map[verbs.Event]int{}, sums: map[uint64]bool{}, ends: map[verbs.QPN]*end{}}
	var err error
	h.dev, err = w.machine.AddDevice(nic.Config{
		Name: name, GUID: uint64(addr.As4()[3]), Model: model.Full(w.transport),
		Ports: []nic.PortConfig{{Link: address.Link{MTU: verbs.MTU4096, Addrs: []netip.Addr{addr}}}},
	})
	w.check(err)
	h.ctx, err = h.dev.Open(nic.ContextConfig{Event: func(e verbs.Event, _ uint8) { h.events[e]++ }})
	w.check(err)
	h.pd, err = h.ctx.AllocPD()
	w.check(err)
	h.cq, err = local.NewCQ(h.ctx, nic.CQConfig{
		Entries: 2 * queueDepth,
		Notify:  func() { h.notified = true },
		Event:   func(verbs.Event) { h.overrun = true },
	})
	w.check(err)
	h.cq.Arm(cq.ArmAny)
	if w.chance(0.3) {
		h.srqRing.Depth = queueDepth
		h.srq, err = h.pd.CreateSRQ(nic.SRQConfig{
			SRQAttr: nic.SRQAttr{MaxWR: queueDepth},
			Queue:   func(*nic.SRQ, *nic.SRQAttr) (nic.RecvRing, error) { return &h.srqRing, nil },
		})
		w.check(err)
	}
	h.newArena()
	return h
}

// poll takes completions as a program would, and returns how many.
func (h *host) poll() (n int) {
	// A lost arm is lost for good without recovery, so such a program must spin.
	if h.blocking && !h.notified && (h.dev.Doorbells().Dropped == 0 || !h.w.mistakes) {
		return 0
	}
	if h.notified {
		h.notified = false
		h.cq.Arm(cq.ArmAny)
	}
	for c, ok := h.cq.Ring.Take(); ok; c, ok = h.cq.Ring.Take() {
		e := h.ends[c.QPN]
		h.w.logf("%v completes %d: %v %v recv=%v", e, c.ID, c.Opcode, c.Status, c.Recv)
		if n++; c.Recv {
			e.checkRecv(&c)
		} else {
			e.checkSend(&c)
		}
	}
	return n
}

// Each host has one region, between guards that no key covers.
const (
	arenaSize = 3 << 19
	guardSize = 64
)

// buffer is a part of a region that one request has to itself.
type buffer struct {
	addr    uint64
	data    []byte
	want    []byte // if nil, the bytes must not change from zero
	settled bool   // all of want must be there; otherwise any part may be
	free    bool   // anything may be there
}

type arena struct {
	memory []byte
	region *nic.MR
	used   int
}

func (h *host) newArena() {
	h.memory = make([]byte, guardSize+arenaSize+guardSize)
	var err error
	h.region, err = h.pd.Register(mr.Layout{
		Memory: &local.Memory{Bytes: h.memory}, Addr: guardSize, Length: arenaSize,
		Access: verbs.LocalWrite | verbs.WindowBind | remoteAccess,
	})
	h.w.check(err)
	h.counter = h.alloc(8)
	h.counter.free = true
}

// alloc returns n bytes of zeros, with a gap after them.
func (h *host) alloc(n int) *buffer {
	b := &buffer{addr: uint64(h.used), data: h.memory[guardSize+h.used:][:n]}
	h.used += (n + 15) &^ 7
	h.buffers = append(h.buffers, b)
	return b
}

func (h *host) hasRoom(n int) bool { return h.used+n+queueDepth*maxSend/2 < arenaSize }

// source returns a buffer of random bytes, none of them zero.
func (h *host) source(n int) *buffer {
	b := h.alloc(n)
	var word uint64
	for i := range b.data {
		if i%8 == 0 {
			word = h.w.rand.Uint64()
		}
		b.data[i], word = byte(word)|1, word>>8
	}
	b.want, b.settled = append([]byte{}, b.data...), true
	return b
}

// sges cuts a buffer at random places.
func (h *host) sges(b *buffer) []verbs.SGE {
	var sges []verbs.SGE
	for at := 0; at < len(b.data); {
		n := len(b.data) - at
		if len(sges) < 3 && h.w.chance(0.4) {
			n = h.w.rand.IntN(n + 1)
		}
		sges = append(sges, verbs.SGE{Addr: b.addr + uint64(at), Length: uint32(n), LKey: h.region.Key()})
		at += n
	}
	return sges
}
