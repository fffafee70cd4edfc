package explain

import (
	"bytes"
	"strings"
	"testing"

	"gsiw/internal/wiretest"
)

// Two machines, with the same names and numbers. The server's clock is 2 µs behind.
const (
	clientTrace = `{"gsiwd_trace":1,"start":"2026-01-01T00:00:00Z"}
{"t":10000,"kind":"wqe","op":"send","dev":"rxe0","pid":7,"qpn":16,"req":1}
{"t":11000,"kind":"packet","op":"send_only","dev":"rxe0","pid":7,"qpn":16,"req":1,"src":"10.0.0.1","dst":"10.0.0.2","peer_qpn":16,"bytes":"01"}
{"t":16000,"kind":"packet","op":"acknowledge","dev":"rxe0","pid":7,"qpn":16,"req":1,"inbound":true,"src":"10.0.0.2","dst":"10.0.0.1","peer_qpn":16,"bytes":"02"}
{"t":17000,"kind":"cqe","op":"send","dev":"rxe0","pid":7,"qpn":16,"req":1,"status":"SUCCESS"}
`
	serverTrace = `{"gsiwd_trace":1,"start":"2026-01-01T00:00:00.000005Z"}
{"t":5500,"kind":"packet","op":"send_only","dev":"rxe0","pid":7,"qpn":16,"req":1,"inbound":true,"src":"10.0.0.1","dst":"10.0.0.2","peer_qpn":16,"bytes":"01"}
{"t":7000,"kind":"wqe","op":"recv","dev":"rxe0","pid":7,"qpn":16,"req":2,"cause":1}
{"t":8000,"kind":"packet","op":"acknowledge","dev":"rxe0","pid":7,"qpn":16,"req":1,"src":"10.0.0.2","dst":"10.0.0.1","peer_qpn":16,"bytes":"02"}
{"t":20000,"kind":"packet","op":"write_only","dev":"rxe0","qpn":17,"req":3,"inbound":true,"src":"10.0.0.9","dst":"10.0.0.2","peer_qpn":30,"bytes":"03"}
{"t":21000,"kind":"wq`
)

func merged(f Filter, files ...string) (string, error) {
	var sources []Source
	for i, file := range files {
		node := []string{"client", "server"}[i]
		sources = append(sources, Source{node + ".jsonl", node, strings.NewReader(file)})
	}
	var out strings.Builder
	story, err := Merge(sources)
	if err == nil {
		err = WriteText(&out, story, f, false)
	}
	return out.String(), err
}

func TestMergeFollowsARequestAcrossMachines(t *testing.T) {
	got, err := merged(Filter{Request: 1}, clientTrace, serverTrace)
	if err != nil {
		t.Fatal(err)
	}
	expectText(t, got, "2 0.000000 pid 7 > client rxe0 QP 16 #1 WQE: send of 0 bytes, wr_id 0x0 "+
		"3 0.000001 client rxe0 QP 16 > server rxe0 QP 16 #1 send_only, PSN 0, payload 0 "+
		"3 0.000002 pid 7 > server rxe0 QP 16 #4 WQE: recv of 0 bytes, taken for #1, wr_id 0x0 "+
		"4 0.000003 server rxe0 QP 16 > client rxe0 QP 16 #1 acknowledge, PSN 0, payload 0 "+
		"5 0.000007 client rxe0 QP 16 > pid 7 #1 CQE: send SUCCESS",
		"server.jsonl: the file is cut short in line 6", "6 of 7 events")
}

func TestNodeFilter(t *testing.T) {
	got, _ := merged(Filter{Node: "server"}, clientTrace, serverTrace)
	expectText(t, got, "10.0.0.9 QP 30 > server rxe0 QP 17 #6", "5 of 7 events")
	if _, err := merged(Filter{Node: "nobody"}, clientTrace, serverTrace); err == nil || !strings.Contains(err.Error(), "are client, server") {
		t.Errorf("an unknown node gives %v", err)
	}
}

func TestMergeNamesTheFileThatIsWrong(t *testing.T) {
	for file, want := range map[string]string{
		"":                                  "server.jsonl: the file is empty",
		"{]":                                "server.jsonl: the file is not a trace",
		`{"gsiwd_trace":2}`:                 "server.jsonl: the trace is of version 2",
		string(wiretest.File(t, "rxe-rnr")): "server.jsonl: only traces can be merged",
	} {
		if _, err := merged(Filter{}, clientTrace, file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestMergeKeepsEveryEventOfUnrelatedRuns(t *testing.T) {
	private := string(version1[:bytes.Index(version1, []byte(`"inbound"`))])
	private = private[:strings.LastIndexByte(private, '\n')+1]
	got, err := merged(Filter{}, private, private)
	if want := 2*strings.Count(text(t, []byte(private), Filter{}), "\n") - 1; err != nil || strings.Count(got, "\n") != want {
		t.Errorf("%d lines, want %d: %v", strings.Count(got, "\n"), want, err)
	}
}
