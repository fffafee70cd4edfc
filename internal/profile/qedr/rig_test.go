package qedr

import (
	"encoding/binary"
	"testing"

	"gsiw/cq"
	"gsiw/internal/arena"
	"gsiw/internal/engine"
	"gsiw/internal/profile"
	"gsiw/internal/profile/dma"
	"gsiw/internal/profile/dma/dmatest"
	"gsiw/reset"
	"gsiw/verbs"
)

// The tests spell out offsets and values, so as not to trust the fields of abi.go.

var le = binary.LittleEndian

const (
	testQPN    = 17
	testHandle = 0x1122334455667788
	testDepth  = 5 // no ring is a power of two long
	testCQEs   = 6
	sqLen      = testDepth * maxSendElements
	rqLen      = testDepth * maxSGE
)

// rig is one QP and its CQ, with the provider's side of them.
type rig struct {
	t      testing.TB
	mem    dmatest.Process
	table  reset.Table
	window *window
	qp     queuePair
	ring   completionQueue
	cq     *cq.CQ

	sqAddr, rqAddr, cqAddr uint64
	produced               int // elements of the SQ
	posted                 uint16
	prevSize               byte
	warning                string
	events, unread         int
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func newRig(t testing.TB) *rig {
	r := &rig{t: t}
	arena, err := arena.New("test")
	r.must(err)
	t.Cleanup(arena.Close)
	r.window, err = newWindow(engine.NewVirtual(), arena, true)
	r.must(err)
	t.Cleanup(r.window.Close)
	bell := func(kind reset.Kind, rung func(uint64)) *bell {
		d, err := r.window.add(r.table.Add(kind, testQPN, func(value uint64, _ bool) { rung(value) }))
		r.must(err)
		t.Cleanup(d.remove)
		return d
	}
	r.sqAddr, r.rqAddr, r.cqAddr = r.mem.Alloc(sqLen*16), r.mem.Alloc(rqLen*16), r.mem.Alloc(testCQEs*32)

	q := &r.qp
	q.handle, q.sq.depth, q.rq.depth = testHandle, testDepth, testDepth
	env := &profile.Env{Warn: func(reason string) { r.warning = reason }}
	q.rq.env = env
	q.sq.bell, q.rq.bell = bell(reset.SQ, q.sq.Rung), bell(reset.RQ, q.rq.Rung)
	q.sq.chain, err = newChain("sq", &r.mem, extent{r.sqAddr, sqLen * 16}, testDepth, maxSendElements)
	r.must(err)
	q.rq.chain, err = newChain("rq", &r.mem, extent{r.rqAddr, rqLen * 16}, testDepth, maxSGE)
	r.must(err)

	entries, err := newRing("cq", &r.mem, extent{r.cqAddr, testCQEs * 32}, cqeSize, 1)
	r.must(err)
	r.cq = cq.New(cq.Config{Ring: &r.ring, Notify: func() { r.events++; r.unread++ }})
	r.ring = completionQueue{
		writer: dma.Writer{Ring: entries, Valid: cqeToggle}, bell: bell(reset.CQ, r.ring.Rung),
		env: env, qps: map[verbs.QPN]*queuePair{testQPN: q},
		unreadEvents: func() int { return r.unread },
	}
	r.ring.Arming = r.window.NewArming(r.cq.Wake, r.ring.unreadEvents)
	return r
}

// store rings a doorbell as the provider does.
func (r *rig) store(d *bell, value uint64) {
	le.PutUint64(r.window.Region.Bytes[d.Offset:], value|testQPN)
	d.recorded().Store(value | testQPN)
}

func (r *rig) storeCQ(consumed uint32, flags uint64) {
	r.store(r.ring.bell, uint64(consumed)<<32|1<<24|flags<<16)
}

// wqe returns a send WQE of a type, with room for elements after the first two.
func wqe(kind, flags byte, more int) []byte {
	b := make([]byte, (2+more)*16)
	b[12], b[13], b[14] = kind, flags, byte(2+more)
	return b
}

func (r *rig) post(wqe []byte) {
	wqe[15], r.prevSize = r.prevSize, wqe[14]
	for ; len(wqe) > 0; wqe, r.produced = wqe[16:], r.produced+1 {
		copy(r.mem.At(r.sqAddr+uint64(r.produced%sqLen*16), 16), wqe)
	}
	r.posted++
	r.store(r.qp.sq.bell, uint64(r.posted)<<16)
}

func (r *rig) fetch() (wr verbs.SendWR) {
	r.t.Helper()
	if ok, err := r.qp.sq.Fetch(&wr); !ok || err != nil {
		r.t.Fatalf("Fetch reports %v, %v", ok, err)
	}
	r.qp.sq.Retire()
	return wr
}

func (r *rig) complete(completions ...verbs.Completion) {
	r.t.Helper()
	for _, c := range completions {
		if c.QPN = testQPN; !r.cq.Offer(&c) {
			r.t.Fatalf("no room for %+v", c)
		}
	}
	r.cq.Publish()
}

func (r *rig) cqe(i int) []byte { return r.mem.At(r.cqAddr+uint64(i%testCQEs*32), 32) }
