package rocev2

import (
	"bytes"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"gsiw/internal/wiretest"
	"gsiw/verbs"
)

func gid(s string) verbs.GID { return verbs.GIDOf(netip.MustParseAddr(s)) }

var (
	route4 = Route{Src: gid("192.0.2.2"), Dst: gid("192.0.2.3"), SrcPort: 0xc123, TrafficClass: 0x68, HopLimit: 64}
	route6 = Route{Src: gid("fe80::2"), Dst: gid("fe80::3"), SrcPort: 0xc123, TrafficClass: 0x68, HopLimit: 64, FlowLabel: 0xabcde}
)

// layerOf returns the RoCEv2 layer of a frame, with its route.
func layerOf(t testing.TB, frame gopacket.Packet) *Layer {
	t.Helper()
	l, ok := frame.Layer(LayerType).(*Layer)
	if !ok {
		t.Fatalf("no RoCEv2 layer in %v", frame)
	}
	l.SetNetworkLayers(frame.NetworkLayer(), frame.TransportLayer().(*layers.UDP))
	return l
}

func TestLinuxPacketsEncodeBack(t *testing.T) {
	count := 0
	for _, name := range wiretest.Names(t, "rxe-*") {
		for i, frame := range wiretest.Packets(t, name) {
			count++
			l, datagram := layerOf(t, frame), frame.TransportLayer().LayerPayload()
			if id, ok := l.Route.SolveICRC(datagram, 0); !ok || id != l.IPID || !l.Route.CheckICRC(datagram, l.IPID) {
				t.Errorf("%s %d: the ICRC gives ID %d, %v; want %d", name, i, id, ok, l.IPID)
			}
			want := frame.LinkLayer().LayerPayload()
			if got := l.Append(l.Route.AppendHeaders(nil, l.Len(), l.IPID), l.IPID); !bytes.Equal(got, want) {
				t.Errorf("%s %d: encoded\n%x, want\n%x", name, i, got, want)
			}
			for _, compute := range []bool{false, true} {
				b := gopacket.NewSerializeBuffer()
				err := gopacket.SerializeLayers(b, gopacket.SerializeOptions{ComputeChecksums: compute}, l, gopacket.Payload(l.Payload))
				if err != nil || !bytes.Equal(b.Bytes(), datagram) {
					t.Errorf("%s %d: serialized %v\n%x, want\n%x", name, i, err, b.Bytes(), datagram)
				}
			}
		}
	}
	if count != 79 {
		t.Errorf("checked %d packets, want 79", count)
	}
}

func TestLinuxFields(t *testing.T) {
	packet := func(name string, i int) Packet { return layerOf(t, wiretest.Packets(t, name)[i]).Packet }
	if p := packet("rxe-writeimm", 0); p.Opcode != RC.Opcode(WriteFirst) || p.PSN != 0x100 || p.DMALen != 2501 || len(p.Payload) != 1024 {
		t.Errorf("first packet of a write: %+v", p)
	}
	if p := packet("rxe-writeimm", 2); p.Opcode != RC.Opcode(WriteLastImm) || p.Imm != 0x11223344 || len(p.Payload) != 453 || !p.AckReq {
		t.Errorf("last packet of a write: %+v", p)
	}
	if p := packet("rxe-rnr", 1); p.Syndrome != RNRNAK(26) || !p.Syndrome.IsRNR() || p.Syndrome.IsNAK() || p.Syndrome.IsACK() {
		t.Errorf("RNR NAK: %+v", p)
	}
	if p := packet("rxe-badkey", 1); p.Syndrome != NAKRemoteAccess || !p.Syndrome.IsNAK() {
		t.Errorf("NAK: %+v", p)
	}
	request, ack := packet("rxe-send", 0), packet("rxe-send", 3)
	if got := SourcePort(0, ack.DestQPN, request.DestQPN); got != request.Route.SrcPort {
		t.Errorf("source port %d, want %d", got, request.Route.SrcPort)
	}
}

// sample returns a packet with a different value in each field that it carries.
func sample(o Opcode, route Route) Packet {
	p := Packet{Route: route, Opcode: o, Solicited: true, AckReq: true, BECN: true, PKey: 0xffff, DestQPN: 0xabcdef, PSN: 0xfffffe}
	parts := o.Parts()
	if parts&HasDETH != 0 {
		p.QKey, p.SrcQPN = 0x80010000, 0x123456
	}
	if o.Service().HasPETH() {
		p.SrcQPN, p.Contexts = 0x123456, Contexts{1 << 31, 11}
	}
	if parts&HasRETH != 0 {
		p.VA, p.RKey, p.DMALen = 1<<60|1, 2, 3
	}
	if o.HasXRCETH() {
		p.SRQN = 0xabcdef
	}
	if o == rcFlush {
		p.Placement, p.WholeRegion = 2, true
	}
	if parts&HasAtomicETH != 0 {
		p.VA, p.RKey, p.SwapAdd, p.Compare = 1<<60|4, 5, 1<<60|6, 1<<60|7
	}
	if parts&HasAETH != 0 {
		p.Syndrome, p.MSN = NAKSequence, 0x654321
	}
	if parts&HasAtomicAckETH != 0 {
		p.Original = 1<<60 | 8
	}
	if parts&HasImmDt != 0 {
		p.Imm = 9
	}
	if parts&HasIETH != 0 {
		p.Invalidate = 10
	}
	if parts&HasPayload != 0 {
		p.Payload = []byte("hello")
	}
	return p
}

func TestEveryOpcode(t *testing.T) {
	valid := map[Service]int{}
	for o := range 256 {
		want := sample(Opcode(o), route6)
		b := want.Append(nil, 0)
		got := sample(RC.Opcode(CompareSwap), route6) // nothing of which may remain
		if err := got.Decode(b); err == errOpcode {
			continue
		} else if err != nil || !reflect.DeepEqual(got, want) || len(b) != want.Len() {
			t.Errorf("%v: %v\n got %+v\nwant %+v", want.Opcode, err, got, want)
		}
		valid[want.Opcode.Service()]++
	}
	if want := map[Service]int{RC: 25, UC: 12, UD: 2, XRC: 23, DC: 27, SRD: 27}; !reflect.DeepEqual(valid, want) {
		t.Errorf("valid opcodes: %v, want %v", valid, want)
	}
}

func TestMalformed(t *testing.T) {
	bth := func(op Op, flags byte, rest int) []byte {
		return append([]byte{byte(op), flags}, make([]byte, BTHLen-2+rest+ICRCLen)...)
	}
	for name, c := range map[string]struct {
		datagram []byte
		want     error
	}{
		"empty":               {nil, errShort},
		"half a RETH":         {bth(WriteOnly, 0, 8), errShort},
		"pad without payload": {bth(SendOnly, 0x10, 0), errShort},
		"unaligned":           {bth(SendOnly, 0, 3), errAlign},
		"version":             {bth(SendOnly, 1, 0), errVersion},
		"ACK with payload":    {bth(Acknowledge, 0, 8), errPayload},
	} {
		if err := new(Packet).Decode(c.datagram); err != c.want {
			t.Errorf("%s: %v, want %v", name, err, c.want)
		}
	}
}

func TestRNRDelay(t *testing.T) {
	for code, microseconds := range map[uint8]time.Duration{0: 655360, 1: 10, 2: 20, 3: 30, 12: 640, 13: 960, 31: 491520} {
		if got := RNRNAK(code).RNRDelay(); got != microseconds*time.Microsecond {
			t.Errorf("timer %d waits %v, want %d µs", code, got, microseconds)
		}
	}
}

func TestGRH(t *testing.T) {
	grh := [40]byte(bytes.Repeat([]byte{0xee}, 40))
	p := sample(UD.Opcode(SendOnly), route4)
	p.PutGRH(&grh)
	if want := append(make([]byte, 20), route4.AppendHeaders(nil, p.Len(), 0)[:20]...); !bytes.Equal(grh[:], want) {
		t.Errorf("IPv4: %x, want %x", grh, want)
	}
	p.Route = route6
	p.PutGRH(&grh)
	var ip layers.IPv6
	if err := ip.DecodeFromBytes(grh[:], gopacket.NilDecodeFeedback); err != nil {
		t.Fatal(err)
	}
	var l Layer
	l.SetNetworkLayers(&ip, &layers.UDP{SrcPort: layers.UDPPort(route6.SrcPort)})
	if l.Route != route6 || int(ip.Length) != udpLen+p.Len() {
		t.Errorf("IPv6: %+v", ip)
	}
}

func TestNoAllocation(t *testing.T) {
	p := sample(RC.Opcode(WriteOnlyImm), route4)
	b := make([]byte, 0, p.Len())
	var grh [40]byte
	allocs := testing.AllocsPerRun(10, func() {
		b = p.Append(b[:0], 7)
		var q Packet
		if _, ok := p.Route.SolveICRC(b, 0); !ok || q.Decode(b) != nil {
			t.Error("the packet is bad")
		}
		p.PutGRH(&grh)
	})
	if allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

func FuzzDecode(f *testing.F) {
	for o := range 128 {
		p := sample(Opcode(o), route4)
		f.Add(p.Append(nil, 0))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		if id, ok := route4.SolveICRC(b, 0); ok && !route4.CheckICRC(b, id) {
			t.Errorf("ID %d is no solution", id)
		}
		var p, q Packet
		if p.Decode(b) != nil {
			return
		}
		if err := q.Decode(p.Append(nil, 0)); err != nil || !reflect.DeepEqual(p, q) || p.Len() != len(b) {
			t.Errorf("%+v came back as %+v, %v", p, q, err)
		}
	})
}

func BenchmarkPacket(b *testing.B) {
	for name, size := range map[string]int{"64B": 64, "4KiB": 4096} {
		p := Packet{Route: route4, Opcode: RC.Opcode(SendOnly), Payload: make([]byte, size)}
		datagram := p.Append(nil, 0)
		run := func(what string, f func() bool) {
			b.Run(what+"/"+name, func(b *testing.B) {
				b.SetBytes(int64(size))
				for b.Loop() {
					if !f() {
						b.Fatal("failed")
					}
				}
			})
		}
		run("append", func() bool { return len(p.Append(datagram[:0], 0)) > size })
		run("decode", func() bool { return new(Packet).Decode(datagram) == nil })
		run("check", func() bool { return route4.CheckICRC(datagram, 0) })
		run("solve", func() bool { _, ok := route4.SolveICRC(datagram, 1); return ok })
	}
}
