package ring

import (
	"encoding/binary"
	"encoding/hex"
	"reflect"
	"slices"
	"strings"
	"testing"

	"gsiw/internal/profile/dma/dmatest"
	"gsiw/internal/profile/mlx5/prm"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

func unhex(text string) []byte {
	b, err := hex.DecodeString(strings.Join(strings.Fields(text), ""))
	if err != nil {
		panic(err)
	}
	return b
}

const (
	aPointer = "00000010 00000200 00000000 00001000"
	aRemote  = "00000000 00002000 00000300 00000000"
)

var (
	oneSGE = []verbs.SGE{{Addr: 0x1000, Length: 16, LKey: 0x200}}

	requests = map[string]struct {
		Service
		wqe  string
		want verbs.SendWR
	}{
		"fenced write with immediate": {
			Service{Type: verbs.RC}, "00000009 00001103 0000008a 01020304" + aRemote + aPointer,
			verbs.SendWR{Opcode: verbs.WriteImm, Flags: verbs.Fence | verbs.Signaled | verbs.Solicited, Imm: 0x01020304, RemoteAddr: 0x2000, RKey: 0x300, SGEs: oneSGE},
		},
		"a small fence is none": {Service{Type: verbs.RC}, "00000000 00001101 00000020 00000000", verbs.SendWR{Opcode: verbs.Nop}},
		"two inline segments and a pointer": {
			Service{Type: verbs.RC}, "0000000a 00001104 00000000 00000000 80000002 0102ffff ffffffff ffffffff 80000001 03ffffff ffffffff ffffffff" + aPointer,
			verbs.SendWR{Opcode: verbs.Send, Flags: verbs.Prefixed, Data: []byte{1, 2, 3}, SGEs: oneSGE},
		},
		"compare and swap on DC, with a compact address": {
			Service{Type: verbs.DCI}, "00000011 00001105 00000000 00000000 01000000 00000002 00000033 05000007" + aRemote + "00000000 00000008 00000000 00000009" + aPointer,
			verbs.SendWR{
				Opcode: verbs.CompareSwap, Swap: 8, CompareAdd: 9, RemoteAddr: 0x2000, RKey: 0x300, SGEs: oneSGE,
				Dest: verbs.Destination{QPN: 0x33, DCKey: 1<<56 | 2, Addr: verbs.AHAttr{SL: 5, DLID: 7}},
			},
		},
		"datagram on Ethernet": {
			Service{Type: verbs.UD, Ethernet: true},
			"0000000a 00001104 00000000 00000000 00001111 00000000 80000033 0600c000 00000000 00000000 00002840 00312345 01000000 00000000 00000000 00000000",
			verbs.SendWR{Opcode: verbs.Send, Dest: verbs.Destination{QPN: 0x33, QKey: 0x1111, Addr: verbs.AHAttr{
				Global: true, SL: 3, TrafficClass: 0x28, HopLimit: 0x40, SGIDIndex: 3, FlowLabel: 0x12345, DGID: verbs.GID{1},
			}}},
		},
	}
)

func TestRequests(t *testing.T) {
	for name, c := range requests {
		var got verbs.SendWR
		p := parser{Service: c.Service, rest: unhex(c.wqe)}
		if err := p.request(&got); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: %v\ngot  %+v\nwant %+v", name, err, got, c.want)
		}
	}
}

// Whatever a program posts, its payload lies within the WQE, and so does what the trace shows.
func FuzzWQE(f *testing.F) {
	for _, c := range requests {
		f.Add(uint8(c.Type), unhex(c.wqe))
	}
	f.Fuzz(func(t *testing.T, kind uint8, wqe []byte) {
		var wr verbs.SendWR
		wqe = wqe[:len(wqe)&^(prm.UnitSize-1)]
		p := parser{Service: Service{Type: verbs.QPType(kind)}, rest: wqe, dump: &trace.Entry{}}
		if err := p.request(&wr); err == nil && len(wr.Data)+len(wr.SGEs)*prm.UnitSize >= len(wqe) || len(p.dump.Bytes) > len(wqe) {
			t.Errorf("%d bytes give %+v", len(wqe), wr)
		}
	})
}

func TestAnSRQIsWalkedByItsLinks(t *testing.T) {
	mem := &dmatest.Process{}
	place := Place{Mem: mem, Addr: mem.Alloc(8 * 32), Len: 8, Size: 32, Record: mem.Alloc(8)}
	q, err := NewRQ(place, Linked)
	if err != nil {
		t.Fatal(err)
	}
	var posted uint32
	var at uint16
	post := func(links ...uint16) {
		for _, next := range links {
			binary.BigEndian.PutUint16(mem.At(place.Addr+32*uint64(at)+2, 2), next)
			at = next
			posted++
		}
		binary.BigEndian.PutUint32(mem.At(place.Record, 4), posted)
	}
	fetch := func() (ids []uint64, err error) {
		for {
			var wr verbs.RecvWR
			if ok, err := q.Fetch(&wr); !ok {
				return ids, err
			}
			ids = append(ids, wr.ID)
		}
	}
	post(1, 2, 6, 3)
	if ids, _ := fetch(); !slices.Equal(ids, []uint64{0, 1, 2, 6}) {
		t.Errorf("fetched %v", ids)
	}
	post(1, 7, 0) // entry 1 now has another link than the one that was read ahead
	if n := q.Len(); n != 3 {
		t.Errorf("%d are posted", n)
	}
	if ids, _ := fetch(); !slices.Equal(ids, []uint64{3, 1, 7}) {
		t.Errorf("fetched %v", ids)
	}
	post(8)
	binary.BigEndian.PutUint32(mem.At(place.Record, 4), posted+1)
	if _, err = fetch(); err == nil || !strings.Contains(err.Error(), "names entry 8 of 8") {
		t.Errorf("a link out of the ring gives %v", err)
	}
}

func TestAUMRMustCoverItsKey(t *testing.T) {
	// Three rounds of 8 bytes, from every 32.
	const interleaved = "00000008 00000400 00000003 00000001  00200008 00000200 00000000 00001000"
	for _, c := range []struct {
		entries string
		length  uint64
		pieces  []piece
	}{
		{aPointer, 16, []piece{{0, 16, 0x200, 0x1000, 0}}},
		{aPointer, 17, nil},
		{interleaved, 24, []piece{{0, 8, 0x200, 0x1000, 32}}},
		{interleaved, 1 << 22, nil},
	} {
		k := Key{planned: mapping{length: c.length}}
		got, err := k.plan(make([]byte, 48), make([]byte, 64), unhex(c.entries))
		if (err == nil) != (c.pieces != nil) || err == nil && !slices.Equal(got.to.pieces, c.pieces) {
			t.Errorf("%d bytes of %s: %+v, %v", c.length, c.entries, got.to, err)
		}
	}
}
