package hns

import (
	"encoding/binary"
	"net/netip"
	"testing"

	"gsiw/internal/arena"
	"gsiw/internal/host"
	"gsiw/internal/nic"
	"gsiw/internal/nic/address"
	"gsiw/internal/profile"
	"gsiw/internal/profile/dma/dmatest"
	"gsiw/internal/rack"
	"gsiw/verbs"
)

var le = binary.LittleEndian

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// rig plays the provider. Its offsets are written out, not taken from abi.go.
type rig struct {
	*context
	mem  dmatest.Process
	pd   *nic.PD
	resp []byte // to get_context
}

// The room that a provider leaves for the response to get_context.
const (
	room44     = 24
	room65     = 32
	roomPR1504 = 40
)

func newRig(t testing.TB, room int, options map[string]string) *rig {
	card := must(Profile.Configure(verbs.RoCE, options))
	fabric := host.New(rack.NewVirtual(0).Fabric)
	link := address.Link{MTU: verbs.MTU1024, Addrs: []netip.Addr{netip.MustParseAddr("127.0.0.2")}}
	device := must(fabric.AddDevice(nic.Config{Name: "hns_0", Model: card.Model, Ports: []nic.PortConfig{{Link: link}}}))
	env := &profile.Env{Context: must(device.Open(nic.ContextConfig{})), Arena: must(arena.New("test")), Warn: func(reason string) { t.Log(reason) }}
	t.Cleanup(env.Arena.Close)
	r := &rig{pd: must(env.AllocPD()), resp: make([]byte, room)}
	r.context = must(card.Open(env, &profile.Call{Process: &r.mem, Out: r.resp})).(*context)
	t.Cleanup(r.Close)
	return r
}

func (r *rig) call(words ...uint64) *profile.Call {
	return &profile.Call{Process: &r.mem, In: must(binary.Append(nil, le, words)), Out: make([]byte, 16)}
}

func (r *rig) Poll() bool { return r.scanner.Poll() }

func (r *rig) store32(addr uint64, v uint32) { le.PutUint32(r.mem.At(addr, 4), v) }

func (r *rig) ringRegister(doorbell uint64) { le.PutUint64(r.page.Bytes[0x230:], doorbell) }

type testCQ struct {
	*completionQueue
	events int
}

func (r *rig) newCQ() *testCQ {
	q := &testCQ{}
	must(r.env.CreateCQ(nic.CQConfig{
		Entries: minLen, Notify: func() { q.events++ },
		Ring: func(core *nic.CQ) (nic.CQRing, uint32, error) {
			spec := profile.CQSpec{CQ: core, Entries: minLen, HasChannel: true, UnreadEvents: func() int { return q.events }}
			call := r.call(r.mem.Alloc(minLen*64), r.mem.Alloc(4), uint64(le.Uint32(r.resp[4:])))
			q.completionQueue = must(r.CreateCQ(call, &spec)).(*completionQueue)
			return q.completionQueue, spec.Entries, nil
		},
	}))
	return q
}

// complete does as cq.CQ does, and reports whether c had room.
func (q *testCQ) complete(c verbs.Completion) bool {
	if !q.Push(&c) {
		return false
	}
	if q.Publish(); q.TakeArm(c.Solicited) {
		q.events++
	}
	return true
}

// newQP makes a QP of 64 WQEs each way, with 256 extended slots at 0x1000 in its buffer.
func (r *rig) newQP(t testing.TB, kind verbs.QPType) (q *queuePair) {
	size, c := verbs.QPCap{MaxSendWR: 64, MaxRecvWR: 64, MaxSendSGE: 4, MaxRecvSGE: 2}, r.newCQ()
	must(r.pd.CreateQP(nic.QPConfig{
		Type: kind, Cap: size, SendCQ: c.core, RecvCQ: c.core,
		Queues: func(core *nic.QP, _ *verbs.QPCap) (nic.SendRing, nic.RecvRing, error) {
			records := r.mem.Alloc(8)
			spec := profile.QPSpec{QP: core, Cap: size, SendCQ: c.completionQueue, RecvCQ: c.completionQueue}
			q = must(r.CreateQP(r.call(r.mem.Alloc(0x3000), records, 6<<8|6, records+4), &spec)).(*queuePair)
			return &q.sq, &q.rq, nil
		},
	}))
	t.Cleanup(q.Close)
	return q
}

// post posts one WQE, and lets the device find it.
func (r *rig) post(q *queuePair, wqe []byte) {
	copy(r.mem.At(q.sq.wqes.Addr+uint64(q.sq.rung%64)*64, 64), wqe)
	r.store32(q.sq.record.Addr, uint32(q.sq.rung+1))
	r.ringRegister(uint64(q.core.Num()))
	r.Poll()
}

var noDirectWQE = map[string]string{"direct_wqe": "off"}
