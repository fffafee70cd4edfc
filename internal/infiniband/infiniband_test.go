package infiniband

import (
	"encoding/hex"
	"net/netip"
	"slices"
	"testing"
	"time"

	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// The specification's example of a local packet (7.8.1.1), with its ICRC and VCRC.
const example = "7012375c000e17d2" + "0a2024870087b1b3000dec2a" + "01710a1c015d400238f27a050000000e" +
	"bb884d85fd5cfba4728bc0690ed40000" + "9625b75a" + "45fa"

func TestCRCsOfTheSpecificationsExample(t *testing.T) {
	b, _ := hex.DecodeString(example)
	f, err := Parse(b)
	if want := (rocev2.LRH{SLID: 0x17d2, DLID: 0x375c, SL: 1}); err != nil || !f.GoodICRC || f.Truncated || f.Route.LRH != want {
		t.Errorf("got %+v, %v", f, err)
	}
	if got := vcrc(b[:len(b)-2]); got != 0xfa45 {
		t.Errorf("the VCRC is %#x", got)
	}
}

func frames() [][]byte {
	p := rocev2.Packet{Opcode: rocev2.RC.Opcode(rocev2.SendOnly), DestQPN: 17, Payload: []byte("hello")}
	p.Route.LRH = rocev2.LRH{SLID: 2, DLID: 3, SL: 5}
	local := Append(nil, &p)
	p.Route.LRH.Global, p.Route.Src, p.Route.Dst, p.Route.FlowLabel, p.Route.TrafficClass = true, GID(1), GID(2), 0x12345, 0x67
	return [][]byte{local, Append(nil, &p)}
}

func TestFramesAreReadBack(t *testing.T) {
	for i, b := range frames() {
		f, err := Parse(b)
		var p rocev2.Packet
		if err != nil || !f.GoodICRC || p.Decode(f.Transport) != nil || string(p.Payload) != "hello" || f.Route.LRH.SL != 5 {
			t.Fatalf("got %+v, %v", f, err)
		}
		if r := f.Route; i == 1 && (r.Src != GID(1) || r.Dst != GID(2) || r.FlowLabel != 0x12345 || r.TrafficClass != 0x67) {
			t.Errorf("the GRH is %+v", r)
		}
		for n := range len(b) - 2 {
			if f, err := Parse(b[:n]); err == nil && !f.Truncated {
				t.Errorf("%d of %d bytes pass for the whole", n, len(b))
			}
		}
		b[len(b)-10] ^= 1
		if f, _ := Parse(b); f.GoodICRC {
			t.Error("a changed payload passes")
		}
	}
}

func TestCaptured(t *testing.T) {
	p := rocev2.Packet{Route: rocev2.Route{LRH: rocev2.LRH{SLID: 2, DLID: 3}}}
	frame, record := Append(nil, &p), AppendRecord(nil, time.Now(), &p)
	extended := slices.Insert(slices.Clone(record), erfHeaderLen, make([]byte, erfExtensionLen)...)
	extended[8] |= erfMore
	for _, c := range []struct {
		linkType uint16
		record   []byte
	}{{LinkTypeRaw, frame}, {LinkTypeERF, record}, {LinkTypeERF, extended}} {
		if got, ok := Captured(c.linkType, c.record); !ok || !slices.Equal(got, frame) {
			t.Errorf("%x holds %x", c.record, got)
		}
	}
	if _, ok := Captured(LinkTypeERF, record[:erfHeaderLen-1]); ok {
		t.Error("part of a header passes for a record")
	}
}

func FuzzParse(f *testing.F) {
	for _, b := range frames() {
		f.Add(b)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		if f, err := Parse(b); err == nil && f.GoodICRC && f.Truncated {
			t.Error("a truncated packet has a good ICRC")
		}
	})
}

func TestGroups(t *testing.T) {
	for ip, want := range map[string]string{
		"239.1.2.3":          "ff12:4001:ffff::f01:203",
		"ff05::1:3":          "ff12:6001:ffff::1:3",
		NewGroup(7).String(): "ff12:a01b:fe80::7",
	} {
		group := IPGroup(netip.MustParseAddr(ip), ByCM)
		if group != verbs.GIDOf(netip.MustParseAddr(want)) || !IsGroup(GroupLID(group)) {
			t.Errorf("%s is group %v, at LID %#x", ip, group, GroupLID(group))
		}
	}
}

func TestPartitions(t *testing.T) {
	for pair, want := range map[[2]PKey]bool{
		{0xffff, 0xffff}: true, {0xffff, 0x7fff}: true, {0x0001, 0x8001}: true,
		{0x7fff, 0x7fff}: false, {0x8001, 0x8002}: false, {0x8000, 0x8000}: false, {0, 0xffff}: false,
	} {
		if pair[0].Admits(pair[1]) != want || pair[1].Admits(pair[0]) != want {
			t.Errorf("%#x should talk: %v", pair, want)
		}
	}
}
