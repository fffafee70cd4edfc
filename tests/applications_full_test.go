//go:build full

package tests

import (
	"crypto/rand"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
)

// forEachCapable runs a subtest on each provider that meets the needs. They take turns,
// since each is several busy processes.
func forEachCapable(t *testing.T, needs string, test func(*testing.T, provider)) {
	t.Parallel()
	for _, p := range providers {
		if !p.unpackaged {
			t.Run(p.spec, func(t *testing.T) {
				p.skipIfWithout(t, strings.Fields(needs)...)
				test(t, p)
			})
		}
	}
}

// fetch runs a script that puts programs in a cache directory, and returns its path.
func fetch(t *testing.T, script string, args ...string) string {
	t.Helper()
	var problems strings.Builder
	cmd := exec.Command("../scripts/"+script, args...)
	cmd.Stderr = &problems
	prefix, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &problems)
	}
	return strings.TrimSpace(string(prefix))
}

// noise returns bytes that no program can compress.
func noise(n int) string {
	b := make([]byte, n)
	_, _ = rand.Read(b) // it never fails
	return string(b)
}

func TestFullGlooAllreduce(t *testing.T) {
	const ranks, largest = 4, 250000 * 4 // as in c/gloo.cc
	forEachCapable(t, "roce write_imm", func(t *testing.T, p provider) {
		pair := harness.NewPair(t, harness.TwoDaemons, p.spec)
		program := harness.Compile(t, "c++", "gloo.cc", "-lgloo", "-pthread")
		var running []*harness.Process
		for rank := range ranks {
			e := []harness.Endpoint{pair.Server, pair.Client}[rank%2]
			running = append(running, e.Start(program, e.Device, strconv.Itoa(rank), strconv.Itoa(ranks)))
		}
		for _, rank := range running {
			rank.Wait().OK().Contains("checked")
		}
		checkSent(t, pair.Server, 6*largest)
		checkSent(t, pair.Client, 6*largest)
	})
}
