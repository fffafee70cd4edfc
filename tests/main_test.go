// Package tests runs real programs on gsiwd, through their real providers.
package tests

import (
	"os"
	"testing"

	"gsiw/tests/internal/harness"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

// Every other test counts on this to show that gsiwd needs no privilege.
func TestProgramsRunUnprivileged(t *testing.T) {
	t.Parallel()
	harness.New(t).Run("", "cat", "/proc/self/status").OK().Matches(`^Uid:\s+[1-9]`, `^CapEff:\s+0+$`)
}
