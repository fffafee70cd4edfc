// Package tests runs real programs on gsiwd, through their real providers.
package tests

import (
	"os"
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
)

// checkingAll runs every program under --check.
var checkingAll = os.Getenv("GSIW_TEST_CHECK") != ""

func TestMain(m *testing.M) {
	if checkingAll {
		harness.CheckAll(listedFindings())
	}
	os.Exit(harness.Main(m))
}

// listedFindings returns the warnings that the manual has confirmed.
func listedFindings() (known []harness.Warning) {
	page, _ := os.ReadFile("../docs/compatibility.md") // without it, none is known
	_, section, _ := strings.Cut(string(page), "## What `--check` finds in them\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for line := range strings.Lines(section) {
		if cells := strings.Split(line, "|"); len(cells) > 3 {
			for _, comm := range codeSpan.FindAllStringSubmatch(cells[1], -1) {
				for _, code := range codeSpan.FindAllStringSubmatch(cells[2], -1) {
					known = append(known, harness.Warning{Code: code[1], Comm: comm[1]})
				}
			}
		}
	}
	return known
}

// Every other test counts on this to show that gsiwd needs no privilege.
func TestProgramsRunUnprivileged(t *testing.T) {
	t.Parallel()
	harness.New(t).Run("", "cat", "/proc/self/status").OK().Matches(`^Uid:\s+[1-9]`, `^CapEff:\s+0+$`)
}
