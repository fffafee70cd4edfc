package explain

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"

	"gsiw/internal/trace"
	"gsiw/wire/iwarp"
	"gsiw/wire/rocev2"
)

// version1 is cut from real traces. It must never change: every later gsiwd has to read it.
//
//go:embed testdata/version1.jsonl
var version1 []byte

func expectText(t *testing.T, got string, want ...string) {
	t.Helper()
	for _, w := range want {
		if !strings.Contains(strings.Join(strings.Fields(got), " "), w) {
			t.Errorf("%q is missing from\n%s", w, got)
		}
	}
}

func TestVersion1KeepsItsKeys(t *testing.T) {
	kinds := map[trace.Kind]bool{}
	for line := range bytes.Lines(version1) {
		var header trace.Header
		var record trace.Record
		var value any = &record
		if bytes.Contains(line, []byte("gsiwd_trace")) {
			value = &header
		}
		if err := json.Unmarshal(line, value); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		if again, _ := json.Marshal(value); !bytes.Equal(again, bytes.TrimSpace(line)) {
			t.Errorf("%sis now written as\n%s", line, again)
		}
		kinds[record.Kind] = true
	}
	for kind := range kinds {
		if tellers[kind] == nil && kind != trace.KindLayout && kind != "" {
			t.Errorf("records of kind %s are no longer told", kind)
		}
	}
}

func TestVersion1Story(t *testing.T) {
	expectText(t, text(t, version1, Filter{}),
		"rxe0 is up", "MPA request, revision 2", "#3 read_response", "TCP FIN", "CM event ESTABLISHED", "CM REQ", "RTR to RTS",
		"pid 4747 > rxe0 QP 17 #13 WQE: send of 2000 bytes, wr_id 0x2, signaled",
		"rxe0 QP 17 > rxe0 QP 16 #13 RC send_last, PSN 9289377, payload 976, ACK requested (dropped) !! lost",
		"#13 the ACK timer expires", "#14 WQE: recv of 2000 bytes, taken for #13",
		"rxe0 QP 16 > pid 4604 #14 CQE: recv SUCCESS, 2000 bytes",
		"SQ doorbell replayed", "no receive was posted; this RNR timer waits 655 ms",
		"create_cq fails !! refused: EINVAL: cqe 100000001 is above",
		"CQE: send REM_ACCESS_ERR", "rxe0 is gone", "no CQE: send SUCCESS", "127.0.77.3 QP 16 > rxe0 QP 16 #1 RC send_only",
		"Trouble: RNR NAK 1, error 2, fault 5, lost 2, refused 1, reset 1, retransmission 3, time-out 1, warning 1.")
}

const findings = `{"gsiwd_trace":1}
{"kind":"finding","op":"buffer-changed","status":"error","dev":"rxe0","pid":7,"qpn":17,"command":"server","reason":"it changed","sites":["posted at <h6>, a.c:2"]}
{"kind":"finding","op":"of-a-later-release","status":"warning","dev":"rxe0","pid":7,"reason":"perhaps"}
`

func TestFindingsAreTrouble(t *testing.T) {
	expectText(t, text(t, []byte(findings), Filter{Trouble: true}),
		"rxe0 QP 17 error: buffer-changed, in server !! bug: it changed posted at <h6>, a.c:2 A NIC may",
		"warning: of-a-later-release !! warning: perhaps 2 events. Trouble: bug 1, warning 1.")
}

func TestLifeOfARequestFieldByField(t *testing.T) {
	var out strings.Builder
	story, err := Read(bytes.NewReader(version1))
	if err == nil {
		err = WriteText(&out, story, Filter{Request: 13}, true)
	}
	if err != nil {
		t.Fatal(err)
	}
	expectText(t, out.String(), "rxe send WQE: id=2 opcode=2 flags=2", "rxe SGE: addr=0x55ae7a75c000 length=0x7d0 lkey=0x300",
		"dest_qp=0x10 ack_req=1 psn=0x8dbea1", "AETH: syndrome=0x1f msn=1", "rxe CQE: id=1 status=0 opcode=0x80", "11 of ")
}

func TestTraceFilters(t *testing.T) {
	got := text(t, version1, Filter{QPN: 19, Trouble: true})
	expectText(t, got, "fault: rnr", "RNR NAK", "3 of ")
}

// What a text editor, jq or a later gsiwd may do to a trace.
func TestTraceInOtherForms(t *testing.T) {
	want := mustEvents(t, version1)
	replace := func(old, with string) []byte { return bytes.ReplaceAll(version1, []byte(old), []byte(with)) }
	for name, file := range map[string][]byte{
		"gzip":             gzipped(t, version1),
		"Windows":          append([]byte(byteOrderMark), replace("\n", "\r\n")...),
		"no final newline": bytes.TrimSpace(version1),
		"new keys":         replace(`{"t":`, `{ "later": {"t": [1]}, "t": `),
		"new kinds":        slices.Concat(version1, []byte(`{"t":1,"kind":"later","len":"long","addr":7,"bytes":"?"}`+"\n")),
	} {
		if got := mustEvents(t, file); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %d events that differ from the %d of the original", name, len(got), len(want))
		}
	}
	_, headless, _ := bytes.Cut(version1, []byte("\n"))
	if got := mustEvents(t, headless); len(got) != len(want) {
		t.Errorf("without its header a trace has %d events, not %d", len(got), len(want))
	}
}

const firstLines = `{"gsiwd_trace":1}` + "\n" + `{"kind":"verb","op":"alloc_pd","pid":7}` + "\n"

func TestBadLinesAreNamedAndSkipped(t *testing.T) {
	for line, want := range map[string]string{
		`hello`:                          "invalid character",
		`[1]`:                            "it is not a JSON object",
		`{}`:                             `it has no "kind"`,
		`{"kind":"wqe","qpn":"x"}`:       `"qpn" cannot be this string`,
		`{"kind":"wqe","bytes":"abc"}`:   `"abc" is not pairs of hexadecimal digits`,
		strings.Repeat("x", 2*maxLine+1): "it is longer than",
	} {
		file := firstLines + line + "\n" + `{"kind":"verb","op":"dealloc_pd","pid":7}`
		expectText(t, text(t, []byte(file), Filter{}), "line 3 is left out: "+want, "dealloc_pd", "3 events")
	}
}

func TestTraceCutShort(t *testing.T) {
	packed := gzipped(t, version1)
	for _, file := range [][]byte{version1[:len(version1)-9], packed[:len(packed)/2], packed[:len(packed)-1]} {
		expectText(t, text(t, file, Filter{}), "rxe0 is up", "the file is cut short in line", "incomplete 1")
	}
}

func TestNotATrace(t *testing.T) {
	for file, want := range map[string]string{
		`{"gsiwd_trace":2}`:       "of version 2, and this gsiwd reads version 1",
		"{\n  \"devices\": []\n}": "not a trace, which has a JSON object on each line: line 1",
		`{"devices":[]}`:          `it has no "kind"`,
		"\xff\xfe{\x00":           "UTF-16",
	} {
		if _, err := events([]byte(file)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", file, err, want)
		}
	}
}

// endless repeats a line for ever.
type endless struct {
	line string
	at   int
}

func (r *endless) Read(b []byte) (int, error) {
	n := copy(b, r.line[r.at:])
	r.at = (r.at + n) % len(r.line)
	return n, nil
}

func TestTraceStreams(t *testing.T) {
	story, err := Read(io.MultiReader(strings.NewReader(firstLines), &endless{line: `{"kind":"verb"}` + "\n"}))
	if err != nil {
		t.Fatal(err)
	}
	for e, err := range story {
		if err != nil {
			t.Fatal(err)
		}
		if e.Record == 1000 {
			return
		}
	}
	t.Error("the story has ended")
}

func TestLayoutsAreAsLongAsTheirHeaders(t *testing.T) {
	length := func(kind trace.Kind, b ...byte) (n int) {
		for _, l := range (&Event{Kind: kind, Bytes: append(b, make([]byte, rocev2.BTHLen)...)}).headers() {
			if l != offerLayout { // which is a payload
				n += lengthOf(l)
			}
		}
		return n
	}
	for n := range 256 {
		if op := rocev2.Opcode(n); op.Parts() != 0 && length(trace.KindPacket, byte(op)) != op.HeaderLen() {
			t.Errorf("the layouts of %v do not add up to %d bytes", op, op.HeaderLen())
		}
	}
	for op := range iwarp.AtomicResponse + 1 {
		fpdu := (&iwarp.Segment{Opcode: op}).Append(nil, false)
		if length(trace.KindFPDU, fpdu...) != fpduLengthLen+op.HeaderLen() {
			t.Errorf("the layouts of %v do not add up to %d bytes", op, op.HeaderLen())
		}
	}
}

// hostile has markup and terminal commands wherever a trace has text.
const hostile = `{"gsiwd_trace":1}
{"kind":"layout","layout":{"name":"<img src=x onerror=alert(1)>","fields":[{"name":"</script><h6>","bit":0,"width":8},{"bit":-9,"width":99999999999}]}}
{"kind":"wqe","op":"<h6>{{script}}","dev":"<!--<script>","pid":1,"qpn":16,"req":1,"bytes":"ff","parts":[{"layout":"<img src=x onerror=alert(1)>","at":0}]}
{"kind":"state","dev":"<h6>","pid":1,"qpn":16,"to":"\"><h6>","reason":"\u001b[2J</script><script>alert(1)</script>"}
`

// Bytes of every length, which a fuzzer is slow to find among the JSON.
func TestRecordsWithTooFewBytes(t *testing.T) {
	var file bytes.Buffer
	seen := map[string]bool{}
	for line := range bytes.Lines(version1) {
		var r trace.Record
		if _ = json.Unmarshal(line, &r); r.Layout != nil {
			file.Write(line)
		}
		for key := string(r.Kind) + r.Op; len(r.Bytes) > 0 && !seen[key]; seen[key] = len(r.Bytes) == 0 {
			r.Bytes = r.Bytes[:len(r.Bytes)-1]
			_ = json.NewEncoder(&file).Encode(r)
		}
	}
	checkRendering(t, file.Bytes())
}

func FuzzTrace(f *testing.F) {
	f.Add([]byte(hostile))
	seen := map[string]bool{}
	for line := range bytes.Lines(version1) {
		var r trace.Record
		if _ = json.Unmarshal(line, &r); !seen[string(r.Kind)+r.Op] && r.Kind != trace.KindVerb {
			seen[string(r.Kind)+r.Op] = true
			f.Add(line)
		}
	}
	f.Fuzz(checkRendering)
}
