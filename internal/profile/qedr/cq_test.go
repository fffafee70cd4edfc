package qedr

import (
	"bytes"
	"math"
	"testing"

	"gsiw/internal/profile/doorbell"
	"gsiw/verbs"
)

const (
	storedAny       = 0x10
	storedSolicited = 0x08
)

func TestCQEBytes(t *testing.T) {
	r := newRig(t)
	r.complete(
		verbs.Completion{ID: 0x102, Status: verbs.RetryExcErr},
		verbs.Completion{ID: 3, Recv: true, Opcode: verbs.WriteImm, Imm: 0x0a0b0c0d, Length: 9},
		verbs.Completion{ID: 4, Recv: true, Opcode: verbs.Send, Status: verbs.GeneralErr},
		verbs.Completion{ID: 0x103, Status: verbs.GeneralErr, Failure: &verbs.Failure{Vendor: 0x800f3}})
	r.qp.shared = true
	r.complete(verbs.Completion{ID: 1 << 56, Recv: true, Opcode: verbs.SendInv, Invalidated: 0x201})
	for i, want := range [][]byte{
		{0: 2, 1: 1, 30: 1, 31: 10},
		{16: 0xd, 0xc, 0xb, 0xa, 9, 28: 3, 30: 0x33, 31: 0},
		{28: 4, 30: 3, 31: 3},
		{0: 3, 1: 1, 30: 1, 31: 0xf3},
		{7: 1, 16: 1, 2, 30: 0xd, 31: 0},
	} {
		if le.PutUint64(want[8:], testHandle); !bytes.Equal(r.cqe(i), want) {
			t.Errorf("CQE %d is % x, want % x", i, r.cqe(i), want)
		}
	}
}

func TestToggleFlipsEachLapAndIsWrittenLast(t *testing.T) {
	r := newRig(t)
	const start = math.MaxUint32 - 10
	r.ring.consumed, r.ring.published = start, start
	toggle := func(i int) byte { return byte(1 - i/testCQEs%2) }
	for i := 0; i < 10*testCQEs; i += testCQEs - 1 {
		r.mem.Writes = 0
		r.mem.Wrote = func(s verbs.Segment) {
			if valid := r.cqe(i)[30]&1 == toggle(i); valid != s.Ordered {
				t.Fatalf("CQE %d: valid is %v after a segment whose Ordered is %v", i, valid, s.Ordered)
			}
		}
		r.complete(make([]verbs.Completion, testCQEs-1)...)
		for j := i; j < i+testCQEs-1; j++ {
			if r.cqe(j)[30] != toggle(j) || r.mem.Writes != 1 {
				t.Fatalf("CQE %d has flags %#x after %d writes", j, r.cqe(j)[30], r.mem.Writes)
			}
		}
		if r.cq.Offer(&verbs.Completion{QPN: testQPN}) {
			t.Fatal("a full ring took an entry")
		}
		r.storeCQ(r.ring.published, 0)
	}
}

func TestFlushesAreCumulative(t *testing.T) {
	r := newRig(t)
	var flushes []verbs.Completion
	for _, recv := range []bool{false, true} {
		for id := uint64(3); id <= 40; id++ {
			flushes = append(flushes, verbs.Completion{ID: id, Recv: recv, Status: verbs.WRFlushErr})
		}
	}
	r.complete(flushes...)
	if e := r.cqe(0); e[0] != 2 || e[31] != 0 {
		t.Errorf("the unsignalled successes are covered by % x", e)
	}
	if send, recv := r.cqe(1), r.cqe(2); send[0] != 40 || send[31] != 11 || recv[28] != 40 || recv[31] != 7 || r.cqe(3)[30] != 0 {
		t.Errorf("the flushes are % x and % x", send, recv)
	}
}

func TestArming(t *testing.T) {
	plain, solicited := verbs.Completion{Recv: true}, verbs.Completion{Recv: true, Solicited: true}
	for name, c := range map[string]struct {
		steps  func(*rig)
		events int
	}{
		"before the poller looks": {func(r *rig) { r.storeCQ(0, storedAny); r.complete(plain); r.complete(plain) }, 1},
		"seen late":               {func(r *rig) { r.complete(plain); r.storeCQ(0, storedAny) }, 1},
		"with all consumed":       {func(r *rig) { r.complete(plain); r.storeCQ(1, storedAny) }, 0},
		"solicited, and none is":  {func(r *rig) { r.complete(plain); r.storeCQ(0, storedSolicited); r.complete(plain) }, 0},
		"solicited, seen late":    {func(r *rig) { r.complete(solicited, plain); r.storeCQ(0, storedSolicited) }, 1},
		"solicited, and consumed": {func(r *rig) { r.complete(solicited, plain); r.storeCQ(1, storedSolicited) }, 0},
		"for any, under one for solicited": {func(r *rig) {
			r.storeCQ(0, storedAny)
			r.storeCQ(0, storedSolicited)
			r.complete(plain)
			r.window.engine.Advance(doorbell.Grace)
		}, 1},
		"again before polling": {func(r *rig) {
			r.storeCQ(0, storedAny)
			r.complete(plain)
			r.storeCQ(0, storedAny)
		}, 1},
		"twice with one value": {func(r *rig) {
			for range 2 {
				r.storeCQ(0, storedAny)
				r.complete(plain)
			}
		}, 2},
		"overwritten after an older event was read": {func(r *rig) {
			r.storeCQ(0, storedAny)
			r.complete(plain)
			r.storeCQ(0, storedAny)
			r.unread--
			r.storeCQ(1, 0)
			r.complete(plain)
			r.storeCQ(2, 0)
			r.complete(plain)
		}, 2},
		"dropped and replayed": {func(r *rig) {
			r.table.Overflow()
			r.storeCQ(0, storedAny)
			r.complete(plain)
			r.table.Resume(true)
		}, 1},
	} {
		r := newRig(t)
		c.steps(r)
		if r.window.Poll(); r.events != c.events {
			t.Errorf("an arm %s raised %d events, want %d", name, r.events, c.events)
		}
	}
}

func TestVoidTouchesOnlyUnpolledEntriesOfTheQP(t *testing.T) {
	r := newRig(t)
	r.complete(make([]verbs.Completion, 4)...)
	r.storeCQ(4, 0)
	r.complete(verbs.Completion{}, verbs.Completion{}, verbs.Completion{Recv: true}, verbs.Completion{})
	r.storeCQ(5, 0)
	r.cqe(7)[8]++ // another QP's
	r.ring.void(&r.qp, typeRequester, typeRQ)
	got := []byte{r.cqe(4)[30], r.cqe(5)[30], r.cqe(6)[30], r.cqe(7)[30]}
	if want := []byte{1, 7, 6, 0}; !bytes.Equal(got, want) {
		t.Errorf("the flags are %v, want %v", got, want)
	}
}
