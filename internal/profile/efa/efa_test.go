package efa

import (
	"fmt"
	"strings"
	"testing"

	"gsiw/internal/arena"
	"gsiw/internal/engine"
	"gsiw/internal/profile"
	"gsiw/internal/profile/doorbell"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

// The tests spell out offsets and values, so as not to trust the fields of abi.go.

func newContext(t testing.TB) *context {
	a, err := arena.New("test")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(a.Close)
	w, err := doorbell.NewWindow(engine.NewVirtual(), a, 4)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(w.Close)
	return &context{env: &profile.Env{Arena: a}, doorbells: w}
}

func (x *context) newRing(size uint32, entries []byte) ring {
	r := ring{bytes: make([]byte, 4*size), size: size, word: x.doorbells.Add(func(uint64) {})}
	copy(r.bytes, entries)
	return r
}

func TestSendWQEs(t *testing.T) {
	for want, wqe := range map[string][]byte{
		"send_imm [{9 7 0x030201} {0 1 0x000000}] []": {2: 0x90, 6: 2, 32: 7, 36: 1, 2, 3, 0xff, 9, 48: 1, 63: 0},
		"send [] [1 2 3]":          {2: 0xa0, 6: 3, 32: 1, 2, 3, 4, 63: 0},
		"read [{0 8 0x000005}] []": {2: 0x81, 6: 1, 32: 8, 48: 8, 52: 5, 63: 0},
		"write [] [6]":             {2: 0xa2, 6: 1, 48: 6, 127: 0},
		"unknown op_type 3":        {2: 0x83, 63: 0},
		"33 bytes inline":          {2: 0xa0, 6: 33, 63: 0},
		"2 SGEs, and room for 1":   {2: 0x81, 6: 2, 63: 0},
		"above max_rdma_size":      {2: 0x81, 32: 1, 35: 0x40, 63: 0},
	} {
		var wr verbs.SendWR
		err := decodeWork(wqe, &wr)
		var sges []string
		for _, s := range wr.SGEs {
			sges = append(sges, fmt.Sprintf("{%d %d %#06x}", s.Addr, s.Length, uint32(s.LKey)))
		}
		if got := fmt.Sprintf("%v %v %d %v", wr.Opcode, sges, wr.Data, err); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAReceiveTakesADescriptorForEachSGE(t *testing.T) {
	q := recvQueue{newContext(t).newRing(16, []byte{8: 7, 10: 1, 15: 0x40, 26: 2, 31: 0x80, 40: 8, 47: 0xc0})}
	q.fetched = 1<<16 - 4
	if q.Rung(1<<16 - 1); q.Len() != 2 {
		t.Errorf("%d receives wait, want 2", q.Len())
	}
	for _, want := range []string{"true <nil> 7 2", "true <nil> 8 1", "false <nil> 0 0"} {
		var wr verbs.RecvWR
		if ok, err := q.Fetch(&wr); fmt.Sprintf("%v %v %d %d", ok, err, wr.ID, len(wr.SGEs)) != want {
			t.Errorf("fetched %v, %v, %+v; want %s", ok, err, wr, want)
		}
	}
	q.Rung(4)
	if ok, err := q.Fetch(&verbs.RecvWR{}); ok || err == nil {
		t.Errorf("a doorbell beyond the ring gives %v, %v", ok, err)
	}
}

func TestCQPhaseAndRoom(t *testing.T) {
	x := newContext(t)
	q := &completionQueue{ctx: x, len: 2, size: 32, ring: &arena.Region{Bytes: make([]byte, 64)}, word: x.doorbells.Add(func(uint64) {})}
	q.Arming = x.doorbells.NewArming(func() {}, func() int { return 0 })
	c := verbs.Completion{ID: 0x102, Recv: true, Opcode: verbs.SendImm, QPN: 3, Length: 4, SrcQPN: 5, Imm: 6, SGID: verbs.GID{15: 7}}
	for lap, flags := range []byte{0x0d, 0x0c, 0x0d} {
		before := q.ring.Bytes[3]
		if room := [3]bool{q.Push(&c), q.Push(&c), q.Push(&c)}; room != [3]bool{true, true} || q.ring.Bytes[3] != before {
			t.Fatalf("lap %d has no room for exactly two entries, or shows them too soon", lap)
		}
		q.Publish()
		if got, want := [32]byte(q.ring.Bytes[32:]), [32]byte{2, 1, 0, flags, 3, 0, 4, 0, 0xff, 0xff, 5, 0, 6, 31: 7}; got != want {
			t.Errorf("lap %d has % x, want % x", lap, got, want)
		}
		q.Rung(uint64(2 * (lap + 1)))
	}
}

func FuzzWorkQueues(f *testing.F) {
	f.Add([]byte{2: 0xa2, 6: 0xff, 0xff}, uint16(3))
	f.Fuzz(func(t *testing.T, entries []byte, posted uint16) {
		x := newContext(t)
		sq, rq := sendQueue{x.newRing(64, entries), &queuePair{ctx: x}}, recvQueue{x.newRing(16, entries)}
		sq.posted, rq.posted = posted, posted
		var send verbs.SendWR
		var recv verbs.RecvWR
		if ok, _ := sq.Fetch(&send); ok {
			sq.Dump(&trace.Entry{})
		}
		if ok, _ := rq.Fetch(&recv); ok {
			rq.Dump(&trace.Entry{})
		}
		if len(send.SGEs) > 2 || len(send.Data) > 32 || len(recv.SGEs) > 3 || rq.Len() > 4 {
			t.Errorf("fetched %+v and %+v", send, recv)
		}
	})
}
