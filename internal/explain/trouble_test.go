package explain

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"gsiw/internal/capture"
	"gsiw/verbs"
	"gsiw/wire/iwarp"
	"gsiw/wire/rocev2"
)

var (
	client = netip.MustParseAddrPort("[fd00::2]:40000")
	server = netip.MustParseAddrPort("[fd00::3]:7174")
	route  = rocev2.Route{Src: verbs.GIDOf(client.Addr()), Dst: verbs.GIDOf(server.Addr())}
)

// record returns the capture that gsiwd makes of what f does.
func record(f func(w *capture.Writer)) []byte {
	var file bytes.Buffer
	f(capture.NewWriter(&file))
	return file.Bytes()
}

func request(op rocev2.Op, psn verbs.PSN) *rocev2.Packet {
	return &rocev2.Packet{Route: route, Opcode: rocev2.RC.Opcode(op), DestQPN: 0x11, PSN: psn}
}

func TestPSNs(t *testing.T) {
	for _, c := range []struct {
		op   rocev2.Op
		psns []verbs.PSN
		want []Trouble
	}{
		{rocev2.SendOnly, []verbs.PSN{0xfffffe, 0xffffff, 0, 1}, nil},
		{rocev2.SendOnly, []verbs.PSN{0xffffff, 1, 0, 1, 2}, []Trouble{Gap, Retransmission, Retransmission}},
		{rocev2.SendOnly, []verbs.PSN{0x500000, 7, 8}, nil},
		{rocev2.ReadRequest, []verbs.PSN{1, 5, 5}, []Trouble{Retransmission}},
		{rocev2.ReadResponseMiddle, []verbs.PSN{1, 3}, []Trouble{Gap}},
		{rocev2.Acknowledge, []verbs.PSN{1, 9, 9}, nil},
	} {
		expectTroubles(t, record(func(w *capture.Writer) {
			for _, psn := range c.psns {
				w.RoCE(start, request(c.op, psn))
			}
		}), c.want...)
	}
}

func TestDamagedPackets(t *testing.T) {
	expectTroubles(t, record(func(w *capture.Writer) {
		damaged := request(rocev2.SendOnly, 1).Append(nil, 0)
		damaged[11] ^= 0x40
		w.RawRoCE(start, route, damaged)
		w.RawRoCE(start, route, []byte("short"))
		w.RoCE(start, &rocev2.Packet{Route: route, Opcode: 0xff})
		w.RoCE(start, request(rocev2.SendOnly, 1)) // which the damaged PSN has not made a repeat
	}), BadCRC, Malformed, Malformed)
}

func TestMergedPacketsAreSplit(t *testing.T) {
	var merged []byte
	ipv4 := rocev2.Route{Src: verbs.GIDOf(netip.MustParseAddr("192.0.2.2")), Dst: verbs.GIDOf(netip.MustParseAddr("192.0.2.3"))}
	for i, n := range []int{1024, 1024, 5} {
		p := request(rocev2.SendOnly, verbs.PSN(i))
		p.Route, p.Payload = ipv4, make([]byte, n)
		merged = p.Append(merged, uint16(i))
	}
	got := text(t, record(func(w *capture.Writer) { w.RawRoCE(start, ipv4, merged) }), Filter{})
	if !strings.HasSuffix(got, "PSN 2, payload 5\n3 events, no trouble.\n") {
		t.Error(got)
	}
}

func TestSnapshotLength(t *testing.T) {
	snap := func(name string) []byte {
		frames := framesOf(t, name)
		for i, f := range frames {
			frames[i] = f[:min(len(f), 128)]
		}
		return ethernet(frames...)
	}
	expectTroubles(t, snap("rxe-write"))
	if got := text(t, snap("rxe-write"), Filter{}); !strings.Contains(got, "write_first, PSN 256, 2501 bytes at") {
		t.Error(got)
	}
	expectTroubles(t, snap("siw-crc-send"), Incomplete)
}

func TestTCPReassembly(t *testing.T) {
	frames := framesOf(t, "siw-crc-send")
	i := slices.IndexFunc(frames, func(f []byte) bool { return len(f) > 1000 })
	j := i + 1 + slices.IndexFunc(frames[i+1:], func(f []byte) bool { return len(f) > 1000 })
	sends := func(file []byte) int { return strings.Count(text(t, file, Filter{}), " send, ") }

	repeated := slices.Insert(slices.Clone(frames), j, frames[i])
	swapped := slices.Clone(frames)
	swapped[i], swapped[j] = frames[j], frames[i]
	expectTroubles(t, ethernet(repeated...), Retransmission)
	expectTroubles(t, ethernet(swapped...), Gap)
	if want := sends(ethernet(frames...)); want < 2 || sends(ethernet(repeated...)) != want || sends(ethernet(swapped...)) != want {
		t.Errorf("the %d sends are not told once each", want)
	}
	expectTroubles(t, ethernet(slices.Delete(slices.Clone(frames), i, i+1)...), Gap, Incomplete)

	frames[i][500] ^= 1
	expectTroubles(t, pcapngFile(binary.BigEndian, 1, frames...), BadCRC)
}

func TestStreams(t *testing.T) {
	frame := func(f iwarp.Frame) []byte { f.Revision = 1; return f.Append(nil) }
	hello, accept := frame(iwarp.Frame{}), frame(iwarp.Frame{Reply: true})
	send := (&iwarp.Segment{Opcode: iwarp.Send, Last: true, MSN: 1}).Append(nil, false)
	for name, c := range map[string]struct {
		request, reply, data []byte
		want                 []Trouble
	}{
		"smooth":          {hello, accept, send, nil},
		"rejected":        {hello, frame(iwarp.Frame{Reply: true, Reject: true}), nil, []Trouble{Rejection}},
		"one side's CRCs": {hello, frame(iwarp.Frame{Reply: true, CRC: true}), send, []Trouble{BadCRC}},
		"markers":         {hello, frame(iwarp.Frame{Reply: true, Markers: true}), send, []Trouble{Incomplete}},
		"half an FPDU":    {hello, accept, send[:9], []Trouble{Malformed}},
		"garbage":         {hello, accept, make([]byte, 100), []Trouble{Malformed, Incomplete}},
		"wrong server":    {hello, []byte("SSH-2.0"), nil, []Trouble{Malformed}},
		"not iWARP":       {[]byte("MAIL"), []byte("OK"), nil, nil},
	} {
		t.Run(name, func(t *testing.T) {
			expectTroubles(t, record(func(w *capture.Writer) {
				s := w.Stream(start, client, server)
				s.Data(start, true, c.request)
				s.Data(start, false, c.reply)
				s.Data(start, true, c.data)
				s.FIN(start, true)
				s.FIN(start, false)
			}), c.want...)
		})
	}
	expectTroubles(t, record(func(w *capture.Writer) {
		s := w.Stream(start, client, server)
		s.Data(start, true, hello)
		s.RST(start, false)
	}), Reset)
}
