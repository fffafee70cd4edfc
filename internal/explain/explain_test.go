package explain

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"gsiw/internal/wiretest"
)

var start = time.Unix(1700000000, 0)

// events returns the story in a file, without the bytes, which do not last.
func events(file []byte) (all []Event, err error) {
	story, err := Read(bytes.NewReader(file))
	if err != nil {
		return nil, err
	}
	for e, err := range story {
		if err != nil {
			return all, err
		}
		e.Bytes = nil
		all = append(all, e)
	}
	return all, nil
}

func mustEvents(t *testing.T, file []byte) []Event {
	t.Helper()
	all, err := events(file)
	if err != nil {
		t.Fatal(err)
	}
	return all
}

func text(t *testing.T, file []byte, f Filter) string {
	t.Helper()
	var out strings.Builder
	story, err := Read(bytes.NewReader(file))
	if err == nil {
		err = WriteText(&out, story, f, false)
	}
	if err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func expectTroubles(t *testing.T, file []byte, want ...Trouble) {
	t.Helper()
	var got []Trouble
	for _, e := range mustEvents(t, file) {
		if e.Trouble != "" {
			got = append(got, e.Trouble)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("troubles %q, want %q, in\n%s", got, want, text(t, file, Filter{}))
	}
}

func framesOf(t *testing.T, name string) (frames [][]byte) {
	for _, p := range wiretest.Packets(t, name) {
		frames = append(frames, p.Data())
	}
	return frames
}

func words(order binary.AppendByteOrder, words ...uint32) (b []byte) {
	for _, w := range words {
		b = order.AppendUint32(b, w)
	}
	return b
}

const (
	pcapNanoMagic   = 0xa1b23c4d
	pcapHeaderLen   = 24
	blockFramingLen = 12 // the type, and the length before and after the body

	interfaceBlock, packetBlock    = 1, 6
	resolutionOption, offsetOption = 9, 14
)

// pcapFile and pcapngFile put frames a millisecond apart.
func pcapFile(order binary.AppendByteOrder, linkType uint16, frames ...[]byte) []byte {
	b := order.AppendUint16(order.AppendUint16(words(order, pcapNanoMagic), 2), 4)
	b = append(b, words(order, 0, 0, 1<<18, uint32(linkType))...)
	for i, f := range frames {
		b = append(append(b, words(order, uint32(start.Unix()), uint32(i*1e6), uint32(len(f)), uint32(len(f)))...), f...)
	}
	return b
}

func pcapngFile(order binary.AppendByteOrder, linkType uint16, frames ...[]byte) (b []byte) {
	block := func(kind uint32, parts ...[]byte) {
		body := slices.Concat(parts...)
		body = append(body, make([]byte, -len(body)&3)...)
		length := uint32(blockFramingLen + len(body))
		b = slices.Concat(b, words(order, kind, length), body, words(order, length))
	}
	halves := func(a, b uint16) []byte { return order.AppendUint16(order.AppendUint16(nil, a), b) }
	block(0x0a0d0d0a, words(order, 0x1a2b3c4d), halves(1, 0), words(order, 1<<32-1, 1<<32-1))
	block(interfaceBlock, halves(147, 0), words(order, 0))
	block(interfaceBlock, halves(linkType, 0), words(order, 0), halves(resolutionOption, 1), []byte{3, 0, 0, 0},
		halves(offsetOption, 8), order.AppendUint64(nil, uint64(start.Unix())))
	block(0xbad, []byte("a block of an unknown kind"))
	for i, f := range frames {
		block(packetBlock, words(order, 1, 0, uint32(i), uint32(len(f)), uint32(len(f))), f)
	}
	return b
}

func ethernet(frames ...[]byte) []byte { return pcapFile(binary.LittleEndian, 1, frames...) }

func gzipped(t testing.TB, b []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err := w.Write(b)
	if err = errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestLinuxCaptures(t *testing.T) {
	troubles := map[string][]Trouble{
		"rxe-rnr":    {NotReady, Retransmission, NotReady, Retransmission, NotReady, Retransmission},
		"rxe-badkey": {NAK},
		"siw-badkey": {Termination},
	}
	for _, name := range wiretest.Names(t, "*") {
		t.Run(name, func(t *testing.T) {
			file := wiretest.File(t, name)
			expectTroubles(t, file, troubles[name]...)
			all := mustEvents(t, file)
			if len(all) < 2 || strings.HasPrefix(name, "rxe") && len(all) != len(framesOf(t, name)) {
				t.Errorf("%d events", len(all))
			}
		})
	}
}

func TestText(t *testing.T) {
	want := `     1   0.000000  192.0.2.2 > 192.0.2.3 QP 32  RC read_request, PSN 256, 64 bytes at 0x558f12c20000 with key 0x109a6, ACK requested
     2   0.000783  192.0.2.3 QP 32 > 192.0.2.2 QP 24  RC acknowledge, PSN 256, NAK (remote access error), MSN 0
               !!  NAK: the key, the address range or the rights are wrong; the connection fails
2 events. Trouble: NAK 1.
`
	if got := text(t, wiretest.File(t, "rxe-badkey"), Filter{}); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestFilters(t *testing.T) {
	port := mustEvents(t, wiretest.File(t, "siw-badkey"))[0].To.Port
	for _, c := range []struct {
		name   string
		filter Filter
		want   string
	}{
		{"rxe-rping", Filter{QPN: 1}, "5 of 29 events, no trouble."},
		{"rxe-rping", Filter{QPN: 27}, "24 of 29 events, no trouble."},
		{"rxe-rnr", Filter{Trouble: true}, "6 of 8 events. Trouble: RNR NAK 3, retransmission 3."},
		{"siw-badkey", Filter{Trouble: true, Port: port}, "Trouble: terminate 1."},
		{"siw-badkey", Filter{Port: port + 1}, "0 of "},
	} {
		if got := text(t, wiretest.File(t, c.name), c.filter); !strings.Contains(got, c.want) {
			t.Errorf("%s, %+v: want %q in\n%s", c.name, c.filter, c.want, got)
		}
	}
}

func TestEveryFormatTellsTheSameStory(t *testing.T) {
	const ipv4, mac = "\x08\x00", "abcdef"
	frames := slices.Concat(framesOf(t, "rxe-rnr"), framesOf(t, "siw-crc-send"))
	want := mustEvents(t, ethernet(frames...))
	for _, link := range []struct {
		linkType uint16
		header   string
	}{
		{1, mac + mac + "\x88\xa8\x00\x05\x81\x00\x00\x07" + ipv4},
		{113, "\x00\x00\x00\x01\x00\x06" + mac + "\x00\x00" + ipv4},
		{276, ipv4 + "\x00\x00\x00\x00\x00\x02\x00\x01\x00\x06" + mac + "\x00\x00"},
		{101, ""},
		{0, "\x02\x00\x00\x00"},
	} {
		var wrapped [][]byte
		for _, f := range frames {
			wrapped = append(wrapped, slices.Concat([]byte(link.header), f[14:], []byte("FCS!")))
		}
		for _, order := range []binary.AppendByteOrder{binary.LittleEndian, binary.BigEndian} {
			pcap, pcapng := pcapFile(order, link.linkType, wrapped...), pcapngFile(order, link.linkType, wrapped...)
			for i, file := range [][]byte{pcap, pcapng, gzipped(t, pcap), gzipped(t, pcapng)} {
				if got := mustEvents(t, file); !reflect.DeepEqual(got, want) {
					t.Errorf("link type %d, %v, form %d:\n%s", link.linkType, order, i, text(t, file, Filter{}))
				}
			}
		}
	}
}

func TestCutShort(t *testing.T) {
	frames := framesOf(t, "rxe-atomic")
	whole := mustEvents(t, ethernet(frames...))
	for _, file := range [][]byte{ethernet(frames...), pcapngFile(binary.BigEndian, 1, frames...)} {
		for n := len(pcapngMagic); n < len(file); n++ {
			got := mustEvents(t, file[:n])
			cut := len(got) > 0 && got[len(got)-1].Trouble == Incomplete
			if cut {
				got = got[:len(got)-1]
			}
			if len(got) >= len(whole) || len(got) > 0 && !reflect.DeepEqual(got, whole[:len(got)]) || n == len(file)-1 && !cut {
				t.Fatalf("the first %d bytes give\n%s", n, text(t, file[:n], Filter{}))
			}
		}
	}
	compressed := gzipped(t, ethernet(frames...))
	expectTroubles(t, compressed[:len(compressed)-20], Incomplete)
}

func TestBadFiles(t *testing.T) {
	le := binary.LittleEndian
	for want, file := range map[string][]byte{
		"empty":                       nil,
		"not a trace, pcap or pcapng": []byte("hello"),
		"gzip":                        []byte(gzipMagic + "not really"),
		"after 1 packet: capture length exceeds snap length": append(ethernet(nil), words(le, 0, 0, 4e9, 4e9)...),
		"a record is longer than 16 MiB":                     slices.Concat(pcapngFile(le, 1), words(le, packetBlock, 4e9, 1, 0, 0, 3e9, 3e9), make([]byte, 2*maxRecord)),
		"Interface id 2 not present":                         append(pcapngFile(le, 1), words(le, packetBlock, 32, 2, 0, 0, 0, 0, 32)...),
	} {
		if _, err := events(file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	expectTroubles(t, pcapFile(le, 147, nil, nil), Incomplete)
}

func TestMemoryDoesNotGrowWithTheFile(t *testing.T) {
	const rounds = 10000 // of 3 KB
	file := wiretest.File(t, "siw-crc-rping")
	readers := []io.Reader{bytes.NewReader(file)}
	for range rounds {
		readers = append(readers, bytes.NewReader(file[pcapHeaderLen:]))
	}
	story, err := Read(io.MultiReader(readers...))
	if err != nil {
		t.Fatal(err)
	}
	remaining := rounds * len(mustEvents(t, file))
	for _, err := range story {
		if err != nil {
			t.Fatal(err)
		}
		if remaining--; remaining == 0 {
			var stats runtime.MemStats
			runtime.GC()
			if runtime.ReadMemStats(&stats); stats.HeapAlloc > 10<<20 {
				t.Errorf("%d bytes are in use", stats.HeapAlloc)
			}
			return
		}
	}
	t.Errorf("%d events are missing", remaining)
}

func FuzzRead(f *testing.F) {
	for _, name := range []string{"rxe-atomic", "rxe-rping", "siw-badkey"} {
		f.Add(wiretest.File(f, name))
		f.Add(pcapngFile(binary.BigEndian, 1, wiretest.Packets(f, name)[0].Data()))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		checkRendering(t, file)
	})
}

// checkRendering checks that no file can command the terminal, or add to the page's markup.
func checkRendering(t *testing.T, file []byte) {
	story, err := Read(bytes.NewReader(file))
	if err != nil {
		return
	}
	var text, page strings.Builder
	_ = WriteText(&text, story, Filter{}, true)
	if strings.ContainsFunc(text.String(), func(r rune) bool { return unicode.IsControl(r) && r != '\n' }) {
		t.Errorf("the story prints as %q", &text)
	}
	story, _ = Read(bytes.NewReader(file))
	_, _ = WriteHTML(&page, story, Filter{}, "<title>")
	_, data, _ := strings.Cut(page.String(), `type="application/json">`)
	if data, _, _ = strings.Cut(data, "<"); !json.Valid([]byte(data)) {
		t.Errorf("the page's data end early, or are not JSON: %s", data)
	}
}

// Damage to the headers, which a fuzzer is slow to find among the payloads.
func TestDamagedHeaders(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	frames := slices.Concat(framesOf(t, "siw-badkey"), framesOf(t, "rxe-rping")[:5])
	for range 2000 {
		damaged := slices.Clone(frames)
		for range 4 {
			i := random.IntN(len(frames))
			f := slices.Clone(frames[i])
			for range 3 {
				f[12+random.IntN(min(len(f)-12, 80))] = byte(random.Uint32())
			}
			if random.IntN(4) == 0 {
				f[14] = 0x40 + byte(random.IntN(0x30))
				f = f[:random.IntN(len(f))]
			}
			damaged[i] = slices.Clip(f)
		}
		if _, err := events(ethernet(damaged...)); err != nil {
			t.Fatal(err)
		}
	}
}
