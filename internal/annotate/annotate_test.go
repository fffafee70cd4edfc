package annotate

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gsiw/internal/check"
	"gsiw/internal/stack"
)

// finding has names that mean something to both formats.
func finding(source string) check.Finding {
	return check.Finding{
		Code: check.BufferChanged, Severity: check.Error, Device: "rxe0", PID: 7, Comm: "a\n::b [c](1) {0}",
		Message: "100% changed", Advice: "Wait.", Count: 3,
		Sites: []check.Site{
			{Role: "posted", Stack: stack.Stack{
				{Function: "std::invoke", File: "/usr/include/c++/functional", Line: 9, Module: "/app"},
				{Function: "reply", File: source, Line: 212, Module: "/app"},
			}},
			{Role: "registered", Stack: stack.Stack{{Module: "/lib/libx.so", Offset: 0x10}}},
		},
	}
}

func TestGitHub(t *testing.T) {
	workspace, name := t.TempDir(), "a, b::c.cc"
	if err := os.WriteFile(filepath.Join(workspace, name), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	const text = `::rxe0 pid 7 (a\n::b [c](1) {0}): 100%25 changed%0Aposted at std::invoke, functional:9, from reply, a, b::c.cc:212` +
		`%0Aregistered at libx.so+0x10%0AWait.`
	const placed = ",file=a%2C b%3A%3Ac.cc,line=212"
	for source, place := range map[string]string{workspace + "/" + name: placed, name: placed, "/elsewhere/" + name: "", "gone/" + name: ""} {
		if got, want := GitHub(finding(source), workspace), "::error title=gsiwd%3A buffer-changed"+place+text; got != want {
			t.Errorf("for %s:\n got %s\nwant %s", source, got, want)
		}
	}
}

func TestSARIF(t *testing.T) {
	nowhere := check.Finding{Code: check.CQTooSmall, Severity: check.Warning, Comm: "a:b"}
	for _, c := range []struct {
		findings []check.Finding
		want     []string
	}{
		{nil, []string{`"version":"2.1.0"`, `"name":"gsiwd","version":"1.2"`, `{"id":"buffer-changed"`, `"results":[]`}},
		{[]check.Finding{nowhere}, []string{`"level":"warning"`, `"locations":[{"physicalLocation":{"artifactLocation":{"uri":"./a:b"}}}]}`}},
		{[]check.Finding{finding("/src/ü #1.c")}, []string{
			`"ruleId":"buffer-changed","level":"error"`, `::b \\[c\\](1) {{0}}): 100% changed\nposted at`, `"occurrenceCount":3`,
			`"locations":[{"physicalLocation":{"artifactLocation":{"uri":"file:///src/%C3%BC%20%231.c"},"region":{"startLine":212}},` +
				`"logicalLocations":[{"name":"reply"}]}]`,
			`{"uri":"file:///lib/libx.so"}},"message":{"text":"registered"},"id":2}`,
		}},
	} {
		var written, compact bytes.Buffer
		if err := SARIF(&written, "1.2", c.findings); err != nil || json.Compact(&compact, written.Bytes()) != nil {
			t.Fatalf("%v\n%s", err, &written)
		}
		for _, want := range c.want {
			if !strings.Contains(compact.String(), want) {
				t.Errorf("%s is not in\n%s", want, &compact)
			}
		}
	}
}
