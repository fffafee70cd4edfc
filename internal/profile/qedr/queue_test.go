package qedr

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"gsiw/internal/profile"
	"gsiw/internal/profile/dma"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

func TestSizesOfTheABI(t *testing.T) {
	got := []int{
		profile.Sizeof[contextResp](), profile.Sizeof[createCQResp](), profile.Sizeof[createQPReq](),
		profile.Sizeof[createQPResp](), profile.Sizeof[createSRQReq](), profile.Sizeof[createSRQResp](),
	}
	if want := []int{56, 16, 40, 48, 24, 8}; !slices.Equal(got, want) {
		t.Errorf("sizes are %v, want %v", got, want)
	}
}

func TestSendWQEs(t *testing.T) {
	remote := func(b []byte) []byte {
		le.PutUint64(b[16:], 0xa0a1a2a3a4)
		le.PutUint32(b[24:], 0x301)
		sge := b[len(b)-16:]
		le.PutUint32(sge, 8)
		le.PutUint64(sge[4:], 0xb0b1b2b3b4)
		le.PutUint32(sge[12:], 0x402)
		return b
	}
	write, swap, add, inline := remote(wqe(4, 1|2|8, 1)), remote(wqe(6, 0, 2)), remote(wqe(7, 0, 2)), wqe(2, 0x10, 1)
	le.PutUint32(write, 0xc0c1c2c3)
	swap[32], swap[40], add[32], add[40] = 5, 6, 5, 6
	inline[0], inline[4] = 9, 11
	copy(inline[32:], "hgfedcba.....kji")
	sges := []verbs.SGE{{Addr: 0xb0b1b2b3b4, Length: 8, LKey: 0x402}}

	r := newRig(t)
	for i, c := range []struct {
		wqe  []byte
		want verbs.SendWR
	}{
		{write, verbs.SendWR{
			Opcode: verbs.WriteImm, Flags: verbs.Signaled | verbs.Fence | verbs.Solicited,
			Imm: 0xc0c1c2c3, RemoteAddr: 0xa0a1a2a3a4, RKey: 0x301, SGEs: sges,
		}},
		{swap, verbs.SendWR{Opcode: verbs.CompareSwap, CompareAdd: 5, Swap: 6, RemoteAddr: 0xa0a1a2a3a4, RKey: 0x301, SGEs: sges}},
		{add, verbs.SendWR{Opcode: verbs.FetchAdd, CompareAdd: 6, RemoteAddr: 0xa0a1a2a3a4, RKey: 0x301, SGEs: sges}},
		{inline, verbs.SendWR{Opcode: verbs.SendInv, Flags: verbs.Inline, Invalidate: 9, Data: []byte("abcdefghijk")}},
		{wqe(0, 0, 0), verbs.SendWR{Opcode: verbs.Send}},
	} {
		r.post(c.wqe)
		c.want.ID = uint64(i + 1)
		if got := r.fetch(); !reflect.DeepEqual(got, c.want) {
			t.Errorf("fetched %+v, want %+v", got, c.want)
		}
	}
}

func TestBatchesAreReadAtOnceAcrossWraps(t *testing.T) {
	r := newRig(t)
	for n := 0; n < 70000; n += testDepth {
		for i := n; i < n+testDepth; i++ {
			b := wqe(1, 0, i%4)
			le.PutUint32(b, uint32(i))
			r.post(b)
		}
		r.mem.Reads = 0
		for i := n; i < n+testDepth; i++ {
			if wr := r.fetch(); wr.Imm != uint32(i) || len(wr.SGEs) != i%4 || wr.ID != uint64(uint16(i+1)) {
				t.Fatalf("request %d is %+v", i, wr)
			}
		}
		if r.mem.Reads > 2 {
			t.Fatalf("a batch took %d reads", r.mem.Reads)
		}
	}
}

func TestMalformedWQEs(t *testing.T) {
	edit := func(b []byte, offset int, value byte) []byte { b[offset] = value; return b }
	for want, b := range map[string][]byte{
		"unknown type 8":           wqe(8, 0, 0),
		"5 SGEs":                   wqe(0, 0, 5),
		"claims 20 elements":       wqe(0, 0, 18),
		"claims 0 elements":        edit(wqe(0, 0, 0), 14, 0),
		"cannot have 1 elements":   edit(wqe(0, 0, 0), 14, 1),
		"cannot have 3 elements":   wqe(7, 0, 1),
		"cannot have inline":       wqe(5, 0x10, 1),
		"17 bytes of inline":       edit(wqe(0, 0x10, 1), 4, 17),
		"before it has 3 elements": wqe(0, 0, 0),
	} {
		r := newRig(t)
		if strings.HasPrefix(want, "before") {
			r.prevSize = 3
		}
		r.post(b)
		var wr verbs.SendWR
		if ok, err := r.qp.sq.Fetch(&wr); !ok || wr.ID != 1 || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Fetch reports %v and %v for request %d, want an error with %q", ok, err, wr.ID, want)
		}
	}
}

func TestADoorbellBeyondTheQueueIsFatal(t *testing.T) {
	r := newRig(t)
	r.store(r.qp.sq.bell, (testDepth+1)<<16)
	if ok, err := r.qp.sq.Fetch(&verbs.SendWR{}); ok || err == nil {
		t.Errorf("Fetch reports %v, %v", ok, err)
	}
}

func TestReceiveWQEs(t *testing.T) {
	r := newRig(t)
	b := r.mem.At(r.rqAddr, 32)
	b[0], b[8], b[16], b[24] = 1, 2, 3, 4
	le.PutUint32(b[12:], 2<<26|0x3ffff01)
	le.PutUint32(b[28:], 0x502)
	r.store(r.qp.rq.bell, 1<<16)
	want := verbs.RecvWR{ID: 1, SGEs: []verbs.SGE{{Addr: 1, Length: 2, LKey: 0x3ffff01}, {Addr: 3, Length: 4, LKey: 0x502}}}
	var got verbs.RecvWR
	if ok, err := r.qp.rq.Fetch(&got); !ok || err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("fetched %+v (%v, %v), want %+v", got, ok, err, want)
	}

	srq := r.sharedQueue()
	clear(b)
	b[0], b[8], b[16], b[24], b[31] = 7, 1, 3, 4, 0xf0
	got, want = verbs.RecvWR{}, verbs.RecvWR{ID: 7, SGEs: []verbs.SGE{{Addr: 3, Length: 4, LKey: 0xf0000000}}}
	if ok, err := srq.Fetch(&got); !ok || err != nil || !reflect.DeepEqual(got, want) || srq.Len() != 2 {
		t.Errorf("fetched %+v (%v, %v) and left %d, want %+v and 2", got, ok, err, srq.Len(), want)
	}
}

func TestTooManyReceivesGetAWarning(t *testing.T) {
	r := newRig(t)
	for n := uint64(1); n <= testDepth+2; n++ {
		r.store(r.qp.rq.bell, n<<16)
		// The provider's table of wr_ids has one entry to spare.
		if r.window.Poll(); (r.warning != "") != (n == testDepth+2) {
			t.Errorf("%d receives give the warning %q", n, r.warning)
		}
	}
}

// sharedQueue returns an SRQ over the memory of the RQ, with three WQEs posted.
func (r *rig) sharedQueue() *sharedQueue {
	ring, err := newChain("srq", &r.mem, extent{r.rqAddr, rqLen * 16}, 3, maxSRQElements)
	r.must(err)
	r.mem.At(r.cqAddr, 8)[4] = 3
	return &sharedQueue{chain: ring, producers: dma.Record{Mem: &r.mem, Addr: r.cqAddr}}
}

func TestReplayTakesTheRecord(t *testing.T) {
	r := newRig(t)
	sq := &r.qp.sq
	r.table.Overflow()
	for range 3 {
		r.post(wqe(0, 0, 0))
	}
	sq.bell.recorded().Store(2<<16 | testQPN) // the provider is between its two stores
	if r.window.Poll(); sq.waiting() != 0 {
		t.Fatal("a doorbell got through an overflow")
	}
	if r.table.Resume(true); sq.waiting() != 2 {
		t.Fatalf("the replay shows %d requests, and the record 2", sq.waiting())
	}
	sq.bell.recorded().Store(3<<16 | testQPN)
	if r.window.engine.Advance(recheckDelay); sq.waiting() != 3 {
		t.Errorf("%d requests wait once the record has caught up, want 3", sq.waiting())
	}
	if sq.Rung(1<<16 | testQPN); sq.waiting() != 3 {
		t.Error("an old value took the queue back")
	}
}

func TestResetForgetsTheDoorbell(t *testing.T) {
	r := newRig(t)
	r.post(wqe(0, 0, 1))
	r.fetch()
	r.post(wqe(0, 0, 1))
	r.qp.sq.Reset()
	r.table.Overflow()
	r.table.Resume(true)
	if ok, err := r.qp.sq.Fetch(&verbs.SendWR{}); ok || err != nil {
		t.Fatalf("Fetch reports %v, %v", ok, err)
	}
	r.produced, r.posted, r.prevSize = 0, 0, 0
	r.post(wqe(3, 0, 0))
	if wr := r.fetch(); wr.ID != 1 || wr.Opcode != verbs.Write {
		t.Errorf("the first request is %+v", wr)
	}
}

func FuzzWorkQueues(f *testing.F) {
	f.Add(wqe(0, 0x10, 16))
	f.Add(wqe(6, 1, 2))
	f.Add([]byte{8: 255, 15: 0xff})
	f.Fuzz(func(t *testing.T, ring []byte) {
		r := newRig(t)
		copy(r.mem.At(r.sqAddr, sqLen*16), ring)
		copy(r.mem.At(r.rqAddr, rqLen*16), ring)
		r.store(r.qp.sq.bell, 3<<16)
		r.store(r.qp.rq.bell, 3<<16)
		srq := r.sharedQueue()
		for i := range 4 {
			var send verbs.SendWR
			var recv, shared verbs.RecvWR
			gotSend, _ := r.qp.sq.Fetch(&send)
			gotRecv, _ := r.qp.rq.Fetch(&recv)
			gotShared, _ := srq.Fetch(&shared)
			if want := i < 3; gotSend != want || gotRecv != want || gotShared != want {
				t.Fatalf("fetch %d of 3 posted: %v, %v, %v", i+1, gotSend, gotRecv, gotShared)
			}
			for _, d := range []trace.Dumper{&r.qp.sq, &r.qp.rq, srq} {
				var e trace.Entry
				if d.Dump(&e); len(e.Bytes) == 0 {
					t.Fatalf("%T shows nothing of its WQE", d)
				}
			}
			if max(len(send.SGEs), len(recv.SGEs), len(shared.SGEs)) > maxSGE || len(send.Data) > maxInline {
				t.Fatalf("more was read than a WQE holds: %+v, %+v, %+v", send, recv, shared)
			}
		}
	})
}
