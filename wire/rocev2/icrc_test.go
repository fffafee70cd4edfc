package rocev2

import (
	"bytes"
	"hash/crc32"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// The captures are all IPv4, so here the annex's rule is applied by hand.
func TestICRCOverIPv6(t *testing.T) {
	p := sample(RC.Opcode(SendOnly), route6)
	datagram := p.Append(nil, 0)
	b := slices.Concat(bytes.Repeat([]byte{0xff}, 8), route6.AppendHeaders(nil, len(datagram), 0), datagram)
	ip := b[8:]
	udp := ip[40:]
	ip[0] |= 0x0f
	ip[1], ip[2], ip[3], ip[7], udp[6], udp[7], udp[8+4] = 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff
	if got, want := le.Uint32(b[len(b)-4:]), crc32.ChecksumIEEE(b[:len(b)-4]); got != want {
		t.Errorf("ICRC %#x, want %#x", got, want)
	}
}

func TestSolveFindsAnyID(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := Packet{Route: route4, Payload: make([]byte, rapid.IntRange(0, 65000).Draw(t, "length"))}
		want := rapid.Uint16().Draw(t, "id")
		if got, ok := route4.SolveICRC(p.Append(nil, want), rapid.Uint16().Draw(t, "expected")); !ok || got != want {
			t.Fatalf("got %d, %v", got, ok)
		}
	})
}

func TestICRCCatchesEveryFlippedBit(t *testing.T) {
	for _, route := range []Route{route4, route6} {
		p := Packet{Route: route, Payload: make([]byte, 4096), Opcode: RC.Opcode(WriteOnlyImm)}
		b := p.Append(nil, 0)
		for bit := range 8 * len(b) {
			b[bit/8] ^= 1 << (bit % 8)
			covered := bit/8 != bthCongestionByte
			if route.CheckICRC(b, 0) == covered {
				t.Errorf("to %v: bit %d is covered: %v", route.Dst, bit, !covered)
			}
			if id, ok := route.SolveICRC(b, 0); ok && covered {
				t.Errorf("to %v: ID %d explains a flip of bit %d", route.Dst, id, bit)
			}
			b[bit/8] ^= 1 << (bit % 8)
		}
	}
}

func TestICRCIgnoresWhatRoutersChange(t *testing.T) {
	for _, route := range []Route{route4, route6} {
		p := sample(RC.Opcode(SendOnly), route)
		b := p.Append(nil, 0)
		route.HopLimit, route.TrafficClass, route.FlowLabel = 1, 3, 5
		if !route.CheckICRC(b, 0) {
			t.Errorf("to %v: bad after a router", route.Dst)
		}
		route.Src[15]++
		if _, ok := route.SolveICRC(b, 0); ok {
			t.Errorf("to %v: good from another address", route.Dst)
		}
	}
}
