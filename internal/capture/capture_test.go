package capture

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"gsiw/internal/wiretest"
	"gsiw/verbs"
	"gsiw/wire/iwarp"
	"gsiw/wire/rocev2"
)

var (
	now   = time.Unix(1700000000, 0)
	hosts = [][2]netip.Addr{
		{netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("192.0.2.3")},
		{netip.MustParseAddr("fe80::2"), netip.MustParseAddr("fe80::3")},
	}
)

// record returns a capture of what f does.
func record(t *testing.T, f func(w *Writer)) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "test.pcapng")
	var file bytes.Buffer
	f(NewWriter(&file))
	if err := os.WriteFile(path, file.Bytes(), 0o666); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestTsharkDecodesRoCE(t *testing.T) {
	t.Parallel()
	var want strings.Builder
	path := record(t, func(w *Writer) {
		for _, h := range hosts {
			for o := range rocev2.Opcode(128) {
				p := rocev2.Packet{
					Route:  rocev2.Route{Src: verbs.GIDOf(h[0]), Dst: verbs.GIDOf(h[1]), SrcPort: 0xc000, HopLimit: 64},
					Opcode: o, PKey: 0xffff, DestQPN: 0x11, PSN: 0x100 + verbs.PSN(o),
				}
				if o.Parts() == 0 {
					continue
				}
				if o.Parts()&rocev2.HasPayload != 0 {
					p.Payload = bytes.Repeat([]byte("x"), 61)
				}
				w.RoCE(now, &p)
				w.RawRoCE(now, p.Route, p.Append(nil, 0))
				want.WriteString(strings.Repeat(fmt.Sprintf("%d\t%d\t\n", o, p.PSN), 2))
			}
		}
	})
	got := wiretest.Tshark(t, path, "-Tfields", "-e", "infiniband.bth.opcode", "-e", "infiniband.bth.psn", "-e", "_ws.expert.message")
	if got != want.String() {
		t.Errorf("tshark sees\n%s\nwant\n%s", got, &want)
	}
}

func TestTsharkDecodesIWARP(t *testing.T) {
	t.Parallel()
	var fpdus []byte
	segments := []iwarp.Segment{
		{Opcode: iwarp.Send, Last: true, MSN: 1, Payload: bytes.Repeat([]byte("x"), 61)},
		{Opcode: iwarp.Write, STag: 1, Payload: make([]byte, iwarp.MaxPayload)},
		{Opcode: iwarp.Write, Last: true, STag: 1, Payload: make([]byte, iwarp.MaxPayload)},
		{Opcode: iwarp.ReadRequest, Last: true, MSN: 1, STag: 1, ReadSize: 8},
		{Opcode: iwarp.AtomicRequest, Last: true, MSN: 2, AtomicOp: iwarp.CompareSwap, Compare: 77},
		{Opcode: iwarp.AtomicResponse, Last: true, MSN: 1, Original: 88},
	}
	segments = append(segments, iwarp.NewTerminate(iwarp.RDMAPInvalidSTag, &segments[3]))
	for _, s := range segments {
		fpdus = s.Append(fpdus, true)
	}
	sizes := []int{1, 1000, len(fpdus)}
	path := record(t, func(w *Writer) {
		for _, h := range hosts {
			for i, size := range sizes {
				s := w.Stream(now, netip.AddrPortFrom(h[0], uint16(40000+i)), netip.AddrPortFrom(h[1], 7174))
				send := func(fromClient bool, b []byte) {
					for chunk := range slices.Chunk(b, size) {
						s.Data(now, fromClient, chunk)
					}
				}
				send(true, (&iwarp.Frame{Revision: 2, CRC: true, Enhanced: true}).Append(nil))
				send(false, (&iwarp.Frame{Revision: 2, CRC: true, Enhanced: true, Reply: true}).Append(nil))
				send(true, fpdus)
				s.FIN(now, true)
				s.FIN(now, false)
			}
		}
	})
	streams := len(hosts) * len(sizes)
	if got := wiretest.Tshark(t, path, "-Y", "iwarp_rdma.atomic.original_remote_data_value == 88"); strings.Count(got, "\n") != streams {
		t.Errorf("tshark sees these atomic responses:\n%s", got)
	}
	out := wiretest.Tshark(t, path, "-O", "iwarp_mpa,iwarp_ddp_rdmap,tcp")
	for text, want := range map[string]int{
		"Good CRC32": streams * len(segments), "Compare Data: 77": streams, "Invalid STag": streams,
		"Malformed": 0, "Expert Info (Warning": 0, "Expert Info (Error": 0,
	} {
		if got := strings.Count(out, text); got != want {
			t.Errorf("tshark says %q %d times, want %d", text, got, want)
		}
	}
}

func TestStreamKeepsWhatIsNotAnFPDU(t *testing.T) {
	t.Parallel()
	path := record(t, func(w *Writer) {
		s := w.Stream(now, netip.AddrPortFrom(hosts[0][0], 40000), netip.AddrPortFrom(hosts[0][1], 7174))
		s.Data(now, true, []byte("MPA"))
		s.Data(now, false, []byte("hello"))
		s.RST(now, false)
		s.Data(now, false, []byte("late"))
	})
	got := wiretest.Tshark(t, path, "-Y", "tcp.len > 0 || tcp.flags.reset == 1", "-Tfields", "-e", "tcp.srcport", "-e", "tcp.len")
	if want := "7174\t5\n40000\t3\n7174\t0\n"; got != want {
		t.Errorf("tshark sees\n%s\nwant\n%s", got, want)
	}
}
