package hns

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/profile/doorbell"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

func TestResetPage(t *testing.T) {
	for _, room := range []int{room44, room65} {
		if newRig(t, room, nil).Halted() {
			t.Errorf("with a response of %d bytes the device leaves the flushes to the provider", room)
		}
	}
	r := newRig(t, roomPR1504, nil)
	page := r.resetPage
	if key := le.Uint64(r.resp[32:]); key == 0 || key != page.Offset || le.Uint32(page.Bytes) != 1 {
		t.Fatalf("the key is %#x, and the page at %#x holds % x", key, page.Offset, page.Bytes[:4])
	}
	if !r.Halted() || le.Uint32(page.Bytes) != 0 {
		t.Errorf("after a reset the page holds % x, or the device goes on writing CQEs", page.Bytes[:4])
	}
}

func TestExtendedRingLength(t *testing.T) {
	for _, c := range []struct {
		sges, inline uint32
		ud, extSGE   bool
		want         uint32
	}{
		{sges: 2, inline: 256}, {sges: 3, want: 256}, {sges: 7, want: 1024}, {sges: 3, ud: true, want: 512}, {ud: true},
		{sges: 2, inline: 32, extSGE: true}, {sges: 1, inline: 256, extSGE: true, want: 2048}, {ud: true, extSGE: true, want: 256},
	} {
		if got := extLen(128, &verbs.QPCap{MaxSendSGE: c.sges, MaxInline: c.inline}, c.ud, c.extSGE); got != c.want {
			t.Errorf("%+v: %d slots", c, got)
		}
	}
}

var sendCases = map[string]struct {
	ud      bool
	wqe     []byte
	want    verbs.SendWR
	wantErr string
}{
	"a write whose SGEs wrap": {
		wqe: []byte{0: 4, 1: 0x0d, 4: 10, 8: 1, 2, 15: 4, 16: 255, 20: 7, 24: 8, 32: 1, 36: 5, 40: 6, 48: 2},
		want: verbs.SendWR{
			Opcode: verbs.WriteImm, Flags: verbs.Signaled | verbs.Fence | verbs.Solicited, Imm: 0x201, RKey: 7, RemoteAddr: 8,
			SGEs: []verbs.SGE{{Length: 1, LKey: 5, Addr: 6}, {Length: 2}, {Length: 3}, {Length: 4}},
		},
	},
	"inline data that wraps": {
		wqe:  []byte{0: 1, 1: 0x10, 4: 17, 8: 9, 15: 2, 16: 255, 19: 0x80},
		want: verbs.SendWR{Opcode: verbs.SendInv, Flags: verbs.Inline, Invalidate: 9, Data: []byte{0: 3, 16: 4}},
	},
	"an atomic ignores the inline flag": {
		wqe:  []byte{0: 6, 1: 0x12, 4: 8, 15: 1, 32: 8, 48: 1, 56: 2},
		want: verbs.SendWR{Opcode: verbs.CompareSwap, Flags: verbs.Fence, SGEs: []verbs.SGE{{Length: 8}}, Swap: 1, CompareAdd: 2},
	},
	"a bind": {
		wqe: []byte{0: 0xc, 8: 1, 2, 12: 3, 16: 1, 20: 4, 24: 5, 32: 0x19},
		want: verbs.SendWR{Opcode: verbs.BindWindow, Bind: verbs.Binding{
			Window: 0x201, NewKey: 0x201, Length: 1<<32 + 3, Region: 4, Addr: 5, Access: verbs.RemoteRead | verbs.RemoteWrite,
		}},
	},
	"a datagram with scattered inline data": {
		ud:  true,
		wqe: []byte{1: 0x10, 4: 8, 6: 'a', 'b', 15: 'c', 'd', 'e', 'f', 20: 'g', 'h', 24: 1, 28: 2, 34: 64, 3, 4, 46: 1, 63: 9},
		want: verbs.SendWR{Opcode: verbs.Send, Flags: verbs.Inline, Data: []byte("abcdefgh"), Dest: verbs.Destination{
			QKey: 1, QPN: 2, Addr: verbs.AHAttr{Global: true, HopLimit: 64, TrafficClass: 12, FlowLabel: 4, SGIDIndex: 1, DGID: verbs.GID{15: 9}},
		}},
	},
	"an unknown opcode": {wqe: []byte{0xa}, wantErr: "opcode 0xa"},
	"too many SGEs":     {wqe: []byte{15: 33}, wantErr: "33 SGEs"},
	"a wrong length":    {wqe: []byte{4: 2, 15: 1, 32: 1}, wantErr: "2 bytes has SGEs for 1"},
	"too much inline":   {wqe: []byte{1: 0x10, 4: 33}, wantErr: "33 bytes inline"},
}

func TestSendWQEs(t *testing.T) {
	for name, c := range sendCases {
		r, kind := newRig(t, room44, noDirectWQE), verbs.RC
		if c.ud {
			kind = verbs.UD
		}
		q := r.newQP(t, kind)
		r.store32(q.sq.wqes.Addr+0x1000+255*16, 3)
		r.store32(q.sq.wqes.Addr+0x1000, 4)
		r.post(q, c.wqe)
		var wr verbs.SendWR
		ok, err := q.sq.Fetch(&wr)
		switch {
		case !ok || (err == nil) != (c.wantErr == "") || err != nil && !strings.Contains(err.Error(), c.wantErr):
			t.Errorf("%s: %v, %v; want the error %q", name, ok, err, c.wantErr)
		case err == nil && fmt.Sprint(wr) != fmt.Sprint(c.want):
			t.Errorf("%s:\n got %+v\nwant %+v", name, wr, c.want)
		}
	}
}

func FuzzSendWQE(f *testing.F) {
	for _, c := range sendCases {
		f.Add(c.ud, c.wqe, []byte{1})
	}
	r := newRig(f, room44, noDirectWQE)
	qps := map[bool]*queuePair{false: r.newQP(f, verbs.RC), true: r.newQP(f, verbs.UD)}
	f.Fuzz(func(t *testing.T, ud bool, wqe, ext []byte) {
		q := qps[ud]
		copy(r.mem.At(q.sq.ext.Addr, 0x1000), ext)
		r.post(q, wqe)
		var wr verbs.SendWR
		if ok, _ := q.sq.Fetch(&wr); !ok || len(wr.SGEs) > 32 || len(wr.Data) > 0x1000 {
			t.Errorf("fetched %v, with %d SGEs and %d bytes", ok, len(wr.SGEs), len(wr.Data))
		}
		q.sq.Dump(&trace.Entry{})
		q.sq.Retire()
	})
}

func TestAListCostsOneReadOfEachRing(t *testing.T) {
	r := newRig(t, room44, noDirectWQE)
	q := r.newQP(t, verbs.UD)
	for i := range byte(50) {
		r.post(q, []byte{15: 1, 16: i})
	}
	r.store32(q.rq.record.Addr, 50)
	r.mem.Reads = 0
	for range 50 {
		if !must(q.sq.Fetch(&verbs.SendWR{})) || !must(q.rq.Fetch(&verbs.RecvWR{})) {
			t.Fatal("a request is missing")
		}
	}
	if r.mem.Reads != 4 {
		t.Errorf("%d reads, want one each of the SQ, its extension, the RQ and its record", r.mem.Reads)
	}
}

func TestImpossibleHeads(t *testing.T) {
	r := newRig(t, room44, noDirectWQE)
	q := r.newQP(t, verbs.RC)
	r.store32(q.sq.record.Addr, 65)
	r.store32(q.rq.record.Addr, 65)
	r.Poll()
	if ok, err := q.sq.Fetch(&verbs.SendWR{}); ok || err == nil {
		t.Errorf("the SQ gives %v, %v", ok, err)
	}
	if ok, err := q.rq.Fetch(&verbs.RecvWR{}); ok || err == nil {
		t.Errorf("the RQ gives %v, %v", ok, err)
	}
}

func TestARecordIsFoundLongAfterItsDoorbell(t *testing.T) {
	r := newRig(t, room44, noDirectWQE)
	q := r.newQP(t, verbs.RC)
	r.ringRegister(uint64(q.core.Num()))
	for range 20 {
		r.Poll()
		r.env.Device().Fabric().Advance(time.Second)
	}
	if r.store32(q.sq.record.Addr, 1); !r.Poll() || q.sq.waiting() != 1 {
		t.Error("the request was not found")
	}
}

func TestDirectWQEPage(t *testing.T) {
	r := newRig(t, room44, map[string]string{"direct_wqe": "on"})
	q := r.newQP(t, verbs.RC)
	for word, head := range map[uint64]uint32{9<<32 | 1<<31 | 1<<15 | 0x7fff: 1, 5<<32 | 0xffffff: 5} {
		le.PutUint64(q.sq.page.Bytes, word)
		if !r.Poll() || q.sq.waiting() != head || r.Poll() || r.mem.Reads > 0 {
			t.Errorf("%#x: %d requests wait after %d reads, want %d after none", word, q.sq.waiting(), r.mem.Reads, head)
		}
	}
	r.store32(q.sq.record.Addr, 5)
	if q.sq.Reset(); le.Uint64(q.sq.page.Bytes) != 0 || must(q.sq.record.Load32()) != 0 {
		t.Error("old requests would be found again after a move to RESET")
	}
}

func TestSRQGoesThroughItsIndexRing(t *testing.T) {
	for _, flags := range []uint64{0, hasRecord} {
		r := newRig(t, room44, nil)
		wqes, record, indices := r.mem.Alloc(4*32), r.mem.Alloc(4), r.mem.Alloc(4*4)
		var q profile.SRQ
		attr := nic.SRQAttr{MaxWR: 3, MaxSGE: 2}
		must(r.pd.CreateSRQ(nic.SRQConfig{SRQAttr: attr, Queue: func(s *nic.SRQ, _ *nic.SRQAttr) (nic.RecvRing, error) {
			q = must(r.CreateSRQ(r.call(wqes, record, indices, flags), &profile.SRQSpec{SRQ: s, SRQAttr: attr}))
			return q, nil
		}}))
		for head, n := range []uint64{0, 3, 1, 0, 2, 0} {
			copy(r.mem.At(wqes+32*n, 32), []byte{0: byte(1 + head), 19: 0x80})
			r.store32(indices+uint64(head%4*4), uint32(n))
			r.store32(record, uint32(head+1)*uint32(flags))
			var wr verbs.RecvWR
			if q.Len() != 1 || !must(q.Fetch(&wr)) || wr.ID != n || !slices.Equal(wr.SGEs, []verbs.SGE{{Length: uint32(1 + head)}}) {
				t.Fatalf("flags %d: receive %d is %+v", flags, head, wr)
			}
			if must(q.Fetch(&wr)) {
				t.Fatalf("flags %d: fetched a receive that was not posted", flags)
			}
		}
	}
}

func TestCQEBytes(t *testing.T) {
	for name, size := range map[string]int{"32": 32, "64": 64} {
		r := newRig(t, room44, map[string]string{"cqe_size": name})
		q := r.newCQ()
		for i, c := range []struct {
			verbs.Completion
			want []byte
		}{
			{verbs.Completion{ID: 0x102, Opcode: verbs.Read, QPN: 7, Length: 9}, []byte{0: 0x85, 2: 2, 1, 12: 7, 16: 9, 63: 0}},
			{verbs.Completion{Recv: true, Opcode: verbs.SendInv, Invalidated: 0x201}, []byte{0: 0xc3, 4: 1, 2, 63: 0}},
			{
				verbs.Completion{Recv: true, Opcode: verbs.SendImm, Imm: 5, GRH: true, IPv4: true, SrcQPN: 6},
				[]byte{0: 0xc2, 4: 5, 26: 1, 28: 6, 31: 0x40, 63: 0},
			},
			{verbs.Completion{Opcode: verbs.Send, Status: verbs.RNRRetryExcErr}, []byte{0: 0x80, 0x16, 63: 0}},
			{verbs.Completion{Opcode: verbs.Send, Failure: &verbs.Failure{Vendor: 0x4224}}, []byte{0: 0x80, 0x24, 15: 0x42, 63: 0}},
		} {
			q.complete(c.Completion)
			if got := r.mem.At(q.cqes.Addr+uint64(i*size), size); !bytes.Equal(got, c.want[:size]) {
				t.Errorf("CQE %d is % x, want % x", i, got, c.want[:size])
			}
		}
	}
}

func TestCQRoomAndOwnerBit(t *testing.T) {
	r := newRig(t, room44, nil)
	q := r.newCQ()
	q.cqes.Next, q.consumed = 1<<24-2*minLen, 1<<24-2*minLen // the record wraps
	for lap := range 4 {
		r.store32(q.record.Addr, q.cqes.Next%(1<<24))
		n := 0
		for ; q.complete(verbs.Completion{QPN: verbs.QPN(n % 2)}); n++ {
		}
		if owner := int(r.mem.At(q.cqes.Addr, 1)[0] >> 7); n != minLen || owner != 1-lap%2 {
			t.Fatalf("lap %d has %d entries, with owner %d", lap, n, owner)
		}
	}
	if q.discount(1); q.unconsumed() != minLen/2 {
		t.Errorf("%d entries are left without those of one QP of two", q.unconsumed())
	}
}

func (r *rig) armCQ(q *testCQ, consumed, solicited uint64) {
	r.ringRegister(solicited<<56 | consumed<<32 | 4<<24 | uint64(q.core.Num()))
}

func TestArming(t *testing.T) {
	var r *rig
	var a, b *testCQ
	entry, solicited := verbs.Completion{}, verbs.Completion{Solicited: true}
	for name, c := range map[string]struct {
		play func()
		a, b int
	}{
		"one event for one arm": {func() { r.armCQ(a, 0, 0); r.Poll(); a.complete(entry); a.complete(entry) }, 1, 0},
		"seen after the entry was polled": {func() {
			r.armCQ(a, 0, 0)
			a.complete(entry)
			r.store32(a.record.Addr, 1)
			r.Poll()
		}, 1, 0},
		"armed again before the poll":     {func() { r.armCQ(a, 0, 0); r.Poll(); a.complete(entry); r.armCQ(a, 0, 0); r.Poll() }, 1, 0},
		"an entry before the arm's index": {func() { a.complete(entry); r.armCQ(a, 1, 0); r.Poll() }, 0, 0},
		"solicited passes over others":    {func() { a.complete(entry); r.armCQ(a, 0, 1); r.Poll(); a.complete(entry) }, 0, 0},
		"solicited, and then a send":      {func() { r.armCQ(a, 0, 1); r.Poll(); r.ringRegister(9); r.Poll(); a.complete(entry) }, 0, 0},
		"solicited as before, and overwritten": {func() {
			r.armCQ(a, 0, 1)
			r.Poll()
			a.complete(solicited)
			a.events = 0
			r.ringRegister(9)
			r.Poll()
			a.complete(entry)
		}, 0, 0},
		"any, under solicited": {func() {
			r.armCQ(a, 0, 0)
			r.armCQ(a, 0, 1)
			a.complete(entry)
			r.env.Device().Fabric().Advance(doorbell.Grace)
		}, 1, 0},
		"solicited, seen late":       {func() { r.armCQ(a, 0, 1); a.complete(solicited); r.Poll() }, 1, 0},
		"overwritten":                {func() { r.armCQ(b, 0, 0); r.armCQ(a, 0, 0); r.Poll(); b.complete(entry) }, 0, 1},
		"overwritten, and seen late": {func() { r.armCQ(b, 0, 0); b.complete(entry); r.armCQ(a, 0, 0); r.Poll() }, 0, 1},
		"guesses leave one event unread": {func() {
			for range 3 {
				r.armCQ(a, 0, 0)
				r.Poll()
				b.complete(entry)
			}
		}, 0, 1},
		"dropped, then replayed once": {func() {
			table := r.env.Device().Doorbells()
			table.Overflow()
			r.armCQ(a, 0, 0)
			r.Poll()
			if a.complete(entry); a.events > 0 {
				t.Error("a dropped arm raised an event")
			}
			table.Resume(true)
			table.Overflow()
			table.Resume(true)
		}, 1, 0},
	} {
		r = newRig(t, room44, nil)
		a, b = r.newCQ(), r.newCQ()
		if c.play(); a.events != c.a || b.events != c.b {
			t.Errorf("%s: %d and %d events, want %d and %d", name, a.events, b.events, c.a, c.b)
		}
	}
}
