package siw

import (
	"testing"

	"gsiw/internal/arena"
	"gsiw/internal/profile"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

func testEntries[E any](t testing.TB, n uint32) entries[E] {
	arena, err := arena.New("test")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(arena.Close)
	e, err := newEntries[E](arena, n, cqControlSize)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Close)
	return e
}

func TestRetireFindsRequestsThatRangNoDoorbell(t *testing.T) {
	q := &sendQueue{}
	q.entries = testEntries[sqe](t, 2)
	post := func(id uint64) { profile.Store(q.at(int(id)), sqe{ID: id, Flags: flagValid, Opcode: opSend}) }
	post(0)
	for id := range uint64(5) {
		var wr verbs.SendWR
		if ok, err := q.Fetch(&wr); !ok || err != nil || wr.ID != id {
			t.Fatalf("fetched %d (%v, %v), want %d", wr.ID, ok, err, id)
		}
		post(id + 1)
		if !q.Retire() {
			t.Fatalf("request %d would wait for ever", id+1)
		}
	}
}

func TestFullSendQueueIsFetchedOnce(t *testing.T) {
	q := &sendQueue{}
	q.entries = testEntries[sqe](t, 1)
	q.SetValid(0, true)
	for _, want := range []bool{true, false} {
		if ok, _ := q.Fetch(&verbs.SendWR{}); ok != want {
			t.Errorf("Fetch reports %v, want %v", ok, want)
		}
	}
	if q.Retire() {
		t.Error("an empty queue asks to be looked at")
	}
}

func TestEveryStatusIsInTheProvidersTable(t *testing.T) {
	slots := &cqSlots{entries: testEntries[cqe](t, 1)}
	for status, want := range map[verbs.Status]uint16{
		verbs.Success: 0, verbs.LocProtErr: 2, verbs.WRFlushErr: 4, verbs.RemInvReqErr: 8, verbs.RemOpErr: 9, verbs.RetryExcErr: 9,
	} {
		slots.Store(0, &verbs.Completion{Status: status})
		if got := profile.Load[cqe](slots.at(0)); got.Status != want || slots.Valid(0) {
			t.Errorf("%v is stored as %+v, want status %d and not yet valid", status, got, want)
		}
	}
}

func FuzzWorkQueues(f *testing.F) {
	f.Add(profile.Bytes(&sqe{Flags: flagValid | flagInline, Opcode: opSend, SGEs: [96]byte{8: maxInline + 1}}))
	f.Add(profile.Bytes(&sqe{Flags: flagValid, NumSGE: maxSGE + 1}))
	f.Fuzz(func(t *testing.T, entry []byte) {
		sq, rq := &sendQueue{}, &recvQueue{}
		sq.entries, rq.entries = testEntries[sqe](t, 1), testEntries[rqe](t, 1)
		copy(sq.at(0), entry)
		copy(rq.at(0), entry)
		var send verbs.SendWR
		var recv verbs.RecvWR
		if ok, _ := sq.Fetch(&send); ok {
			sq.Dump(new(trace.Entry))
		}
		if ok, _ := rq.Fetch(&recv); ok {
			rq.Dump(new(trace.Entry))
		}
		if len(send.SGEs) > maxSGE || len(send.Data) > maxInline || len(recv.SGEs) > maxSGE {
			t.Errorf("more was read than an entry holds: %+v, %+v", send, recv)
		}
	})
}
