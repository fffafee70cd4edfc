// Package polaritytest runs a profile on the real engine, on virtual time, for
// tests that play the provider's part byte by byte.
package polaritytest

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gsiw/internal/arena"
	"gsiw/internal/host"
	"gsiw/internal/local"
	"gsiw/internal/nic"
	"gsiw/internal/nic/address"
	"gsiw/internal/profile"
	"gsiw/internal/profile/dma/dmatest"
	"gsiw/internal/rack"
	"gsiw/mr"
	"gsiw/verbs"
)

// Handle is the provider's pointer to each of its QPs.
const Handle = 0x1122334455667788

const (
	dataSize  = 1 << 16
	queueSize = 1 << 15 // of any buffer of rings
	pageSize  = 4096
)

var ownAddr = netip.MustParseAddr("127.0.0.2")

// Rig is one context with one CQ.
type Rig struct {
	T      testing.TB
	Mem    dmatest.Process
	Fabric *rack.Rack
	Device *nic.Device
	Driver profile.Context

	Response  []byte // to the last command
	Doorbells []byte
	Data      uint64 // the address of a region with every right
	Key       uint64 // its key

	CQ             profile.CQ
	CQAddr, Shadow uint64
	Notified       int
	Unread         int // of those
	Events         []verbs.Event

	pd *nic.PD
	cq *nic.CQ
}

// Words returns little-endian words as bytes.
func Words(words ...uint64) (b []byte) {
	for _, w := range words {
		b = binary.LittleEndian.AppendUint64(b, w)
	}
	return b
}

// New opens a context with a request, and maps the doorbell page whose offset is
// at byte 24 of the response. The CQ has so many slots.
func New(t testing.TB, card *profile.Card, request []byte, slots uint32) *Rig {
	r := &Rig{T: t, Fabric: rack.NewVirtual(0)}
	var err error
	r.Device, err = host.New(r.Fabric.Fabric).AddDevice(nic.Config{
		Name: "test0", Model: card.Model,
		Ports: []nic.PortConfig{{Link: address.Link{MTU: verbs.MTU1024, Addrs: []netip.Addr{ownAddr}}}},
	})
	r.Must(err)
	env := &profile.Env{Warn: func(reason string) { t.Log(reason) }}
	env.Context, err = r.Device.Open(nic.ContextConfig{})
	r.Must(err)
	env.Arena, err = arena.New("test")
	r.Must(err)
	t.Cleanup(env.Arena.Close)
	r.Driver, err = card.Open(env, r.Call(request))
	r.Must(err)
	t.Cleanup(r.Driver.Close)
	offset := int64(binary.LittleEndian.Uint64(r.Response[24:]))
	r.Doorbells, err = unix.Mmap(env.Arena.FD(), offset, pageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	r.Must(err)
	t.Cleanup(func() { r.Must(unix.Munmap(r.Doorbells)) })

	r.pd, err = env.AllocPD()
	r.Must(err)
	r.Data = r.Mem.Alloc(dataSize)
	region, err := r.pd.Register(mr.Layout{
		Memory: &r.Mem, Addr: r.Data, IOVA: r.Data, Length: dataSize,
		Access: verbs.LocalWrite | verbs.RemoteRead | verbs.RemoteWrite,
	})
	r.Must(err)
	r.Key = uint64(region.Key())
	r.newCQ(env.Context, slots)
	return r
}

func (r *Rig) newCQ(ctx *nic.Context, slots uint32) {
	r.CQAddr, r.Shadow = r.Mem.Alloc(queueSize), r.Mem.Alloc(pageSize)
	var err error
	r.cq, err = ctx.CreateCQ(nic.CQConfig{
		Entries: r.Driver.AskedEntries(slots), Event: r.event,
		Notify: func() { r.Notified++; r.Unread++ },
		Ring: func(core *nic.CQ) (_ nic.CQRing, _ uint32, err error) {
			spec := profile.CQSpec{CQ: core, Entries: slots, UnreadEvents: func() int { return r.Unread }}
			r.CQ, err = r.Driver.CreateCQ(r.Call(Words(r.CQAddr, r.Shadow)), &spec)
			return r.CQ, spec.Entries, err
		},
	})
	r.Must(err)
}

func (r *Rig) event(e verbs.Event) { r.Events = append(r.Events, e) }

// Must ends the test on an error.
func (r *Rig) Must(err error) {
	r.T.Helper()
	if err != nil {
		r.T.Fatal(err)
	}
}

// Call returns a command with a request, whose response will be in Response.
func (r *Rig) Call(request []byte) *profile.Call {
	r.Response = make([]byte, 96)
	return &profile.Call{Process: &r.Mem, In: request, Out: r.Response}
}

// Store writes words to the program's memory.
func (r *Rig) Store(addr uint64, words ...uint64) {
	copy(r.Mem.At(addr, 8*len(words)), Words(words...))
}

// Expect checks words of the program's memory.
func (r *Rig) Expect(addr uint64, want ...uint64) {
	r.T.Helper()
	for i := range want {
		if got := binary.LittleEndian.Uint64(r.Mem.At(addr+8*uint64(i), 8)); got != want[i] {
			r.T.Errorf("word %d is %#x, want %#x", i, got, want[i])
		}
	}
}

// Ring stores a doorbell, and runs the device.
func (r *Rig) Ring(offset int, value uint32) {
	binary.LittleEndian.PutUint32(r.Doorbells[offset:], value)
	r.Run()
}

// Run gives the device time for a few retries, and a look at QPs in error.
func (r *Rig) Run() { r.Fabric.Advance(100 * time.Millisecond) }

// Inject adds a fault rule.
func (r *Rig) Inject(text string) {
	r.T.Helper()
	_, err := r.Fabric.Injector.Add(text)
	r.Must(err)
}

// QP is a queue pair, and the address of its rings.
type QP struct {
	*nic.QP
	Rings profile.QP
	Addr  uint64
}

// NewQP makes an RC QP with the sizes that a provider would send, and connects it to itself.
func (r *Rig) NewQP(sent verbs.QPCap) *QP {
	r.T.Helper()
	q := &QP{Addr: r.Mem.Alloc(queueSize)}
	var err error
	q.QP, err = r.pd.CreateQP(nic.QPConfig{
		Type: verbs.RC, Cap: r.Driver.AskedCap(sent), SendCQ: r.cq, RecvCQ: r.cq, Event: r.event,
		Queues: func(core *nic.QP, _ *verbs.QPCap) (sq nic.SendRing, rq nic.RecvRing, err error) {
			spec := profile.QPSpec{QP: core, Cap: sent, SendCQ: r.CQ, RecvCQ: r.CQ}
			if q.Rings, err = r.Driver.CreateQP(r.Call(Words(q.Addr, Handle)), &spec); err == nil {
				sq, rq = q.Rings.Queues()
			}
			return sq, rq, err
		},
	})
	r.Must(err)
	r.Connect(q)
	return q
}

// Connect takes a QP from RESET to RTS. It retries once, and never after an RNR.
func (r *Rig) Connect(q *QP) {
	r.T.Helper()
	r.Must((&local.QP{QP: q.QP}).Ready(verbs.QPAttr{
		Port: 1, Access: verbs.RemoteRead | verbs.RemoteWrite, PathMTU: verbs.MTU1024, DestQPN: q.Num(),
		Timeout: 8, RetryCount: 1, MaxRdAtomic: 4, MaxDestRdAtomic: 4,
		Addr: verbs.AHAttr{Port: 1, Global: true, HopLimit: 1, DGID: ownAddr.As16()},
	}))
}

// Move changes a QP's state, and runs the device.
func (r *Rig) Move(q *QP, to verbs.QPState) {
	r.T.Helper()
	r.Must(q.Modify(&verbs.QPAttr{State: to}, verbs.AttrState))
	r.Run()
}

// Fuzz fills a QP's rings with bytes, and checks that the device comes to rest
// without writing to them, or anywhere but the CQ and the region.
func (r *Rig) Fuzz(q *QP, doorbell int, rqOffset uint64, sq, rq []byte) {
	copy(r.Mem.At(q.Addr, int(rqOffset)), sq)
	copy(r.Mem.At(q.Addr+rqOffset, pageSize), rq)
	r.Mem.Wrote = func(s verbs.Segment) {
		end := s.Addr + uint64(len(s.Data))
		if (s.Addr < r.Data || end > r.Data+dataSize) && (s.Addr < r.CQAddr || end > r.CQAddr+queueSize) {
			r.T.Errorf("the device wrote %d bytes at %#x", len(s.Data), s.Addr)
		}
	}
	r.Ring(doorbell, uint32(q.Num()))
	r.Move(q, verbs.StateErr)
	if q.Outstanding() > 0 && !slices.Contains(r.Events, verbs.EventCQErr) && !r.CQ.Pending() {
		r.T.Errorf("%d requests were neither done nor flushed", q.Outstanding())
	}
}
