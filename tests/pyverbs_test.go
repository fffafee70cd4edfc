//go:build full

package tests

import (
	"os"
	"slices"
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
)

// pyverbsVerdicts reads lines that start with a test's name and its verdict.
func pyverbsVerdicts(text string) map[string]string {
	verdicts := map[string]string{}
	for line := range strings.Lines(text) {
		if fields := strings.Fields(line); len(fields) >= 2 && fields[0] != "#" {
			verdicts[fields[0]] = fields[1]
		}
	}
	return verdicts
}

// TestFullPyverbs runs rdma-core's Python suite on each provider, whose list is
// pyverbs/SPEC.txt. A test must have the verdict that is listed for it, or one
// of several joined by "|". One that is not listed may pass or skip.
func TestFullPyverbs(t *testing.T) {
	forEachProvider(t, func(t *testing.T, p provider) {
		if p.unpackaged {
			t.Skip("the lists are for Debian's rdma-core")
		}
		want, got := pyverbsVerdicts(readSource(t, "pyverbs/"+p.spec+".txt")), runPyverbs(t, p)
		for name, verdict := range want {
			if !slices.Contains(strings.Split(verdict, "|"), got[name]) {
				t.Errorf("%s: %q, want %s", name, got[name], verdict)
			}
		}
		for name, verdict := range got {
			if want[name] == "" && verdict != "pass" && verdict != "skip" {
				t.Errorf("%s: %s", name, verdict)
			}
		}
	})
}

func runPyverbs(t *testing.T, p provider) map[string]string {
	s := harness.New(t)
	s.Timeout *= 5
	runner := s.WriteFile("run.py", readSource(t, "pyverbs/run.py"))
	host, gid := s.Host("--device "+p.spec), "1"
	if p.iWARP || p.spec == infiniBand {
		gid = "0"
	}
	return pyverbsVerdicts(host.Run(runner, "--dev", host.DeviceName(0), "--gid", gid).OK().Stdout)
}

func readSource(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
