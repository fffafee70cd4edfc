package rxe

import (
	"reflect"
	"strings"
	"testing"

	"gsiw/internal/arena"
	"gsiw/internal/host"
	"gsiw/internal/nic"
	"gsiw/internal/nic/model"
	"gsiw/internal/profile"
	"gsiw/internal/rack"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newArena(t testing.TB) *arena.Arena {
	arena := must(arena.New("test"))
	t.Cleanup(arena.Close)
	return arena
}

func newSendQueue(t testing.TB) *sendQueue {
	q := &sendQueue{env: &profile.Env{}, room: 2 * sgeSize}
	q.ring = must(newRing(newArena(t), 3, profile.Sizeof[sendWQE]()+int(q.room)))
	t.Cleanup(q.Close)
	return q
}

// post does as the provider does.
func (r *ring) post(wqe []byte) {
	producer := r.header.Producer.Load()
	copy(r.slot(producer), wqe)
	r.header.Producer.Store((producer + 1) & r.mask)
}

func encodeWQE[Tail any](w sendWQE, tail Tail) []byte {
	return append(profile.Bytes(&w), profile.Bytes(&tail)...)
}

var twoSGEs = [2]verbs.SGE{{Addr: 1, Length: 3, LKey: 7}, {Addr: 2, Length: 5, LKey: 7}}

var sendCases = map[string]struct {
	wqe     []byte
	want    verbs.SendWR
	wantErr string
}{
	"a wrong total": {
		wqe:  encodeWQE(sendWQE{ID: 9, Opcode: 3, ImmOrKey: [4]byte{1, 2, 3, 4}, dmaInfo: dmaInfo{Length: 6, NumSGE: 2}}, twoSGEs),
		want: verbs.SendWR{ID: 9, Opcode: verbs.SendImm, Imm: 0x01020304, SGEs: twoSGEs[:]},
	},
	"inline without the flag": {
		wqe:  encodeWQE(sendWQE{Opcode: 2, dmaInfo: dmaInfo{Length: 2}}, [3]byte{'h', 'i', '!'}),
		want: verbs.SendWR{Opcode: verbs.Send, Flags: verbs.Inline, Data: []byte("hi")},
	},
	"too many SGEs":   {wqe: encodeWQE(sendWQE{dmaInfo: dmaInfo{NumSGE: 3}}, twoSGEs), wantErr: "3 SGEs"},
	"too much inline": {wqe: encodeWQE(sendWQE{dmaInfo: dmaInfo{Length: 33}}, twoSGEs), wantErr: "33 bytes"},
	"unknown opcode":  {wqe: encodeWQE(sendWQE{Opcode: 0x102}, twoSGEs), wantErr: "opcode 258"},
}

func TestFetchSend(t *testing.T) {
	q := newSendQueue(t)
	for name, c := range sendCases {
		q.post(c.wqe)
		var wr verbs.SendWR
		ok, err := q.Fetch(&wr)
		switch {
		case !ok:
			t.Fatalf("%s: nothing was fetched: %v", name, err)
		case c.wantErr != "" && (err == nil || !strings.Contains(err.Error(), c.wantErr)):
			t.Errorf("%s: error %v, want one with %q", name, err, c.wantErr)
		case c.wantErr == "" && (err != nil || !reflect.DeepEqual(wr, c.want)):
			t.Errorf("%s: got %+v (%v), want %+v", name, wr, err, c.want)
		}
		q.Retire()
	}
}

func TestImpossibleProducerIndex(t *testing.T) {
	for _, index := range []uint32{0 /* behind a fetched request */, 4} {
		q := newSendQueue(t)
		q.post(nil)
		must(q.Fetch(&verbs.SendWR{}))
		q.header.Producer.Store(index)
		if ok, err := q.Fetch(&verbs.SendWR{}); ok || err == nil {
			t.Errorf("index %d: Fetch gives %v and %v, want an unreadable ring", index, ok, err)
		}
	}
}

func newCQ(t *testing.T, entries uint32) (q *completionQueue, warnings *[]string) {
	fabric := host.New(rack.NewVirtual(0).Fabric)
	dev := must(fabric.AddDevice(nic.Config{Model: model.Full(verbs.RoCE)}))
	warnings = new([]string)
	q = &completionQueue{ctx: &context{env: &profile.Env{
		Context: must(dev.Open(nic.ContextConfig{})), Arena: newArena(t),
		Warn: func(reason string) { *warnings = append(*warnings, reason) },
	}}}
	must(q.Resize(&profile.Call{Out: make([]byte, profile.Sizeof[mmapInfo]())}, entries))
	t.Cleanup(q.Close)
	return q, warnings
}

func TestConsumerOneTooFarLosesNothing(t *testing.T) {
	q, warnings := newCQ(t, 1)
	for id := range uint64(10) {
		if !q.Push(&verbs.Completion{ID: id}) || q.Push(&verbs.Completion{}) {
			t.Fatalf("round %d: the queue does not take exactly one entry", id)
		}
		q.Publish()
		consumer := q.header.Consumer.Load()
		if got := profile.Load[cqe](q.slot(consumer)).ID; got != id || q.header.Producer.Load() != (consumer+1)&q.mask {
			t.Fatalf("round %d: the consumer finds entry %d, or more than one", id, got)
		}
		q.header.Consumer.Store((consumer + 2) & q.mask)
	}
	if len(*warnings) != 1 {
		t.Errorf("warnings %q, want one", *warnings)
	}
}

func FuzzWorkQueues(f *testing.F) {
	for _, c := range sendCases {
		f.Add(c.wqe, uint32(1))
	}
	f.Fuzz(func(t *testing.T, wqe []byte, producer uint32) {
		sq := newSendQueue(t)
		rq := &recvQueue{workRing: sq.workRing, maxSGE: 2}
		sq.post(wqe)
		sq.header.Producer.Store(producer)
		var send verbs.SendWR
		var recv verbs.RecvWR
		if ok, _ := sq.Fetch(&send); ok {
			sq.Dump(new(trace.Entry))
		}
		if ok, _ := rq.Fetch(&recv); ok {
			rq.Dump(new(trace.Entry))
		}
		if len(send.SGEs) > 2 || len(send.Data) > 2*sgeSize || len(recv.SGEs) > 2 {
			t.Errorf("more was read than a WQE holds: %+v, %+v", send, recv)
		}
	})
}
