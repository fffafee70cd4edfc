//go:build full

package tests

import (
	"os"
	"path/filepath"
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

// TestFullPyverbs runs rdma-core's Python suite on each device that has a list
// in pyverbs/, whose name is the device's SPEC. A test must have the verdict that
// is listed for it. One that is not listed may pass or skip.
func TestFullPyverbs(t *testing.T) {
	t.Parallel()
	lists, err := filepath.Glob("pyverbs/*.txt")
	if err != nil || len(lists) == 0 {
		t.Fatalf("no lists of verdicts: %v", err)
	}
	for _, list := range lists {
		spec := strings.TrimSuffix(filepath.Base(list), ".txt")
		t.Run(spec, func(t *testing.T) {
			t.Parallel()
			want, got := pyverbsVerdicts(readSource(t, list)), runPyverbs(t, spec)
			for name, verdict := range want {
				if got[name] != verdict {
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
}

func runPyverbs(t *testing.T, spec string) map[string]string {
	s := harness.New(t)
	s.Timeout *= 5
	runner := s.WriteFile("run.py", readSource(t, "pyverbs/run.py"))
	host := s.Host("--device " + spec)
	device, gid := host.DeviceName(0), "1"
	if strings.Contains(host.Run("cat", "/sys/class/infiniband/"+device+"/node_type").OK().Stdout, "RNIC") {
		gid = "0"
	}
	return pyverbsVerdicts(host.Run(runner, "--dev", device, "--gid", gid).OK().Stdout)
}

func readSource(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
