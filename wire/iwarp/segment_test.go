package iwarp

import (
	"bytes"
	"encoding/hex"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"pgregory.net/rapid"

	"gsiw/internal/wiretest"
)

func unhex(t testing.TB, s string) []byte {
	t.Helper()
	b, err := hex.DecodeString(strings.ReplaceAll(s, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// deframe returns the segments that a chunk completes.
func deframe(d *Deframer, chunk []byte) (segments []Segment, err error) {
	for d.Feed(chunk); ; {
		var s Segment
		if ok, err := d.Next(&s); !ok {
			return segments, err
		}
		segments = append(segments, s)
	}
}

func parse(t *testing.T, stream []byte) (f Frame, segments []Segment) {
	t.Helper()
	n, err := f.Decode(stream)
	if n == 0 {
		t.Fatalf("no frame: %v", err)
	}
	d := Deframer{CRC: f.CRC}
	if segments, err = deframe(&d, stream[n:]); err != nil || d.Partial() {
		t.Fatalf("after %d segments: %v, partial %v", len(segments), err, d.Partial())
	}
	return f, segments
}

func TestLinuxStreamsEncodeBack(t *testing.T) {
	for _, name := range wiretest.Names(t, "siw-*") {
		t.Run(name, func(t *testing.T) {
			client, server := wiretest.Streams(t, name)
			for i, stream := range [][]byte{client, server} {
				f, segments := parse(t, stream)
				if f.Reply != (i == 1) || f.Revision != 2 || !f.Enhanced || f.CRC != strings.Contains(name, "crc") {
					t.Errorf("frame %+v", f)
				}
				got := f.Append(nil)
				for _, s := range segments {
					got = s.Append(got, f.CRC)
				}
				if !bytes.Equal(got, stream) {
					t.Errorf("encoded\n%x, want\n%x", got, stream)
				}
				checkLayers(t, stream, f.CRC, len(segments))
			}
		})
	}
}

func checkLayers(t *testing.T, stream []byte, crc bool, segments int) {
	t.Helper()
	p := gopacket.NewPacket(stream, LayerTypeFrame, gopacket.Default)
	if p.ErrorLayer() != nil || len(p.Layers()) != 1+segments {
		t.Fatalf("layers: %v", p)
	}
	for _, l := range p.Layers()[1:] {
		if l.(*SegmentLayer).GoodCRC() != crc {
			t.Errorf("good CRC: %v", !crc)
		}
	}
	for _, compute := range []bool{false, crc} {
		b := gopacket.NewSerializeBuffer()
		if err := gopacket.SerializePacket(b, gopacket.SerializeOptions{ComputeChecksums: compute}, p); err != nil || !bytes.Equal(b.Bytes(), stream) {
			t.Errorf("serialized %v\n%x, want\n%x", err, b.Bytes(), stream)
		}
	}
	if cut := gopacket.NewPacket(stream[:len(stream)-1], LayerTypeFrame, gopacket.Default); !cut.Metadata().Truncated {
		t.Errorf("a cut stream is not truncated: %v", cut)
	}
}

func TestLinuxTerminate(t *testing.T) {
	client, server := wiretest.Streams(t, "siw-badkey")
	_, requests := parse(t, client)
	_, replies := parse(t, server)
	read, got := requests[len(requests)-1], replies[len(replies)-1]
	want := NewTerminate(RDMAPInvalidSTag, &read)
	const request = lengthLen + UntaggedLen // siw rebuilds the DDP header before it, with a wrong MSN
	if got.Cause != want.Cause || got.Quoted != want.Quoted || !got.Swapped || !bytes.Equal(got.Payload[request:], want.Payload[request:]) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
	if culprit, ok := want.Culprit(); !ok || culprit.Opcode != ReadRequest || culprit.MSN != read.MSN {
		t.Errorf("culprit %+v, %v", culprit, ok)
	}
	if word := want.Append(nil, false)[lengthLen+UntaggedLen:][:TerminateLen]; !bytes.Equal(word, unhex(t, "0100e000")) {
		t.Errorf("we send %x", word)
	}
}

func TestTerminateOrder(t *testing.T) {
	for cause := range causes {
		for _, quoted := range []Quoted{0, QuotedDDP | QuotedLength, quotedMask} {
			rfc := TerminateHeader{byte(cause >> 8), cause.Code(), byte(quoted)}
			words := []TerminateHeader{rfc}
			if quoted != 0 || cause == MPABadCRC {
				words = append(words, rfc.swap())
			}
			for _, h := range words {
				if c, q := h.Fields(); c != cause || q != quoted {
					t.Errorf("%x reads as %v, %#x; want %v, %#x", h, c, q, cause, quoted)
				}
			}
		}
	}
}

var samples = []Segment{
	{Opcode: Write, STag: 1, TO: 1<<60 | 2, Payload: []byte("a")},
	{Opcode: ReadRequest, Last: true, MSN: 1, STag: 2, TO: 3, SinkSTag: 4, SinkTO: 5, ReadSize: 6},
	{Opcode: ReadResponse, Last: true, STag: 4, TO: 5, Payload: []byte("ab")},
	{Opcode: Send, Last: true, MSN: 1},
	{Opcode: SendInv, MSN: 2, MO: 3, Invalidate: 4, Payload: []byte("abc")},
	{Opcode: SendSE, MSN: 3, Payload: bytes.Repeat([]byte("abcd"), 100)},
	{Opcode: SendSEInv, MSN: 4, Invalidate: 5},
	{Opcode: Immediate, Last: true, MSN: 5, Imm: 1<<60 | 6},
	{Opcode: ImmediateSE, Last: true, MSN: 6, Imm: 7},
	{Opcode: AtomicRequest, Last: true, MSN: 2, AtomicOp: CompareSwap, RequestID: 3, STag: 4, TO: 5, SwapAdd: 6, SwapAddMask: 7, Compare: 8, CompareMask: 9},
	{Opcode: AtomicResponse, Last: true, MSN: 1, RequestID: 3, Original: 1<<60 | 4},
	NewTerminate(DDPBounds, &Segment{Opcode: Write, STag: 1, TO: 2}),
}

func sampleStream() (stream []byte) {
	for _, s := range samples {
		stream = s.Append(stream, true)
	}
	return stream
}

// siw has none of RFC 7306, so these are laid out by hand from its figures.
func TestExtensionLayouts(t *testing.T) {
	for i, want := range map[int]string{
		7: "4148 00000000 00000000 00000005 00000000  1000000000000006",
		9: "414a 00000000 00000001 00000002 00000000  00000002 00000003 00000004 0000000000000005" +
			"0000000000000006 0000000000000007 0000000000000008 0000000000000009",
		10: "414b 00000000 00000003 00000001 00000000  00000003 1000000000000004",
	} {
		if got := ulpduOf(samples[i].Append(nil, false)); !bytes.Equal(got, unhex(t, want)) {
			t.Errorf("%v: %x, want %s", samples[i].Opcode, got, want)
		}
	}
}

func TestSplitAnywhere(t *testing.T) {
	stream := sampleStream()
	check := func(t rapid.TB, size func() int) {
		d, want := Deframer{CRC: true}, samples
		for rest := stream; len(rest) > 0; {
			chunk := slices.Clone(rest[:min(size(), len(rest))])
			rest = rest[len(chunk):]
			got, err := deframe(&d, chunk)
			if err != nil || len(got) > 0 && !reflect.DeepEqual(got, want[:len(got)]) {
				t.Fatalf("%v\n got %+v\nwant %+v", err, got, want[:len(got)])
			}
			want = want[len(got):]
			clear(chunk)
		}
		if len(want) > 0 || d.Partial() {
			t.Fatalf("%d segments are missing; partial %v", len(want), d.Partial())
		}
	}
	for size := 1; size <= len(stream); size++ {
		check(t, func() int { return size })
	}
	rapid.Check(t, func(t *rapid.T) { check(t, func() int { return rapid.IntRange(0, 200).Draw(t, "size") }) })
}

func TestHolesAreFilledLater(t *testing.T) {
	b := bytes.Repeat([]byte{0xee}, len(sampleStream()))[:0]
	holes := make([][]byte, len(samples))
	for i, s := range samples {
		b, holes[i] = s.Reserve(b, len(s.Payload))
	}
	for i, s := range samples {
		copy(holes[i], s.Payload)
	}
	if Seal(b, true); !bytes.Equal(b, sampleStream()) {
		t.Errorf("got %x\nwant %x", b, sampleStream())
	}
}

func TestBadSegments(t *testing.T) {
	const untagged = "00000000 00000000 00000001 00000000"
	for ulpdu, want := range map[string]Cause{
		"":                               MPABadLength,
		"c140 00000001":                  MPABadLength,
		"4148" + untagged:                MPABadLength,
		"c040 00000001 0000000000000000": DDPBadTaggedVersion,
		"c143 00000001 0000000000000000": RDMAPBadOpcode,
		"4243" + untagged:                DDPBadUntaggedVersion,
		"4103" + untagged:                RDMAPBadVersion,
		"414c" + untagged:                RDMAPBadOpcode,
		"4140" + untagged:                RDMAPBadOpcode,
		"4147" + untagged + "00000000":   DDPInvalidQueue,
		"4148" + untagged + "0000000000000000 00": DDPTooLong,
	} {
		if err := new(Segment).Decode(unhex(t, ulpdu)); err != want {
			t.Errorf("%s: %v, want %v", ulpdu, err, want)
		}
	}
	stream := sampleStream()
	stream[lengthLen+TaggedLen] ^= 1
	if _, err := deframe(&Deframer{CRC: true}, stream); err != MPABadCRC {
		t.Errorf("a damaged payload: %v", err)
	}
	if _, err := deframe(&Deframer{}, stream); err != nil {
		t.Errorf("a damaged payload, with CRCs off: %v", err)
	}
}

func TestOnlyRDMAPQuotesItsHeader(t *testing.T) {
	for cause, want := range map[Cause]int{RDMAPBounds: UntaggedLen + ReadRequestLen, DDPInvalidMSN: UntaggedLen} {
		s := NewTerminate(cause, &Segment{Opcode: ReadRequest})
		if got := len(s.Payload) - lengthLen; got != want || (s.Quoted&QuotedRDMAP != 0) != (want > UntaggedLen) {
			t.Errorf("%v quotes %d bytes with bits %#x, want %d", cause, got, s.Quoted, want)
		}
	}
}

func TestApply(t *testing.T) {
	const all = ^uint64(0)
	for _, c := range []struct {
		s          Segment
		word, want uint64
	}{
		{Segment{SwapAdd: 2}, all, 1},
		{Segment{SwapAdd: 0x0101, SwapAddMask: 0x8080}, 0x7fff, 0x8000},
		{Segment{AtomicOp: CompareSwap, Compare: 1, CompareMask: all, SwapAdd: 2, SwapAddMask: all}, 1, 2},
		{Segment{AtomicOp: CompareSwap, Compare: 1, CompareMask: all, SwapAdd: 2, SwapAddMask: all}, 3, 3},
		{Segment{AtomicOp: CompareSwap, Compare: 0x01, CompareMask: 0x0f, SwapAdd: 0xaaa, SwapAddMask: 0xf00}, 0x321, 0xa21},
	} {
		if got := c.s.Apply(c.word); got != c.want {
			t.Errorf("%+v makes %#x of %#x, want %#x", c.s, got, c.word, c.want)
		}
	}
}

func TestNoAllocation(t *testing.T) {
	b, d := sampleStream(), Deframer{CRC: true}
	roundTrip := func() {
		b = b[:0]
		for i := range samples {
			b = samples[i].Append(b, true)
		}
		for chunk := range slices.Chunk(b, 100) {
			var s Segment
			d.Feed(chunk)
			for ok := true; ok; {
				ok, _ = d.Next(&s)
			}
		}
	}
	roundTrip() // with AllocsPerRun's own first run, this grows both buffers
	if allocs := testing.AllocsPerRun(10, roundTrip); allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

func FuzzDeframer(f *testing.F) {
	f.Add(sampleStream(), uint8(7))
	f.Fuzz(func(t *testing.T, stream []byte, size uint8) {
		var d Deframer
		for chunk := range slices.Chunk(stream, int(size)+1) {
			segments, err := deframe(&d, chunk)
			for _, s := range segments {
				s.Culprit()
				var back Segment
				err := back.Decode(ulpduOf(s.Append(nil, false)))
				if err != nil || !reflect.DeepEqual(back, s) {
					t.Errorf("%+v came back as %+v, %v", s, back, err)
				}
			}
			if err != nil {
				return
			}
		}
	})
}

func BenchmarkFPDU(b *testing.B) {
	for name, size := range map[string]int{"64B": 64, "32KiB": 32 << 10} {
		s := Segment{Opcode: Write, Payload: make([]byte, size)}
		fpdu := s.Append(nil, true)
		b.Run("append/"+name, func(b *testing.B) {
			b.SetBytes(int64(size))
			for b.Loop() {
				s.Append(fpdu[:0], true)
			}
		})
		b.Run("deframe/"+name, func(b *testing.B) {
			b.SetBytes(int64(size))
			d := Deframer{CRC: true}
			for b.Loop() {
				d.Feed(fpdu)
				if ok, err := d.Next(new(Segment)); !ok {
					b.Fatal(err)
				}
			}
		})
	}
}
