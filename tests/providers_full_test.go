//go:build full

package tests

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"gsiw/tests/internal/harness"
)

// processorTime returns how long the threads of a process have run.
func processorTime(t *testing.T, pid string) (total time.Duration) {
	t.Helper()
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%s/task/*/schedstat", pid))
	for _, path := range threads {
		var ran time.Duration
		text, _ := os.ReadFile(path) // the thread may have ended
		_, _ = fmt.Sscan(string(text), &ran)
		total += ran
	}
	if total == 0 {
		t.Fatalf("cannot tell the processor time of process %s", pid)
	}
	return total
}

func TestFullProviderIdlesCheaply(t *testing.T) {
	forEachProvider(t, func(t *testing.T, p provider) {
		const period = 2 * time.Second
		s := harness.New(t)
		host := s.Host("--device " + p.spec)
		host.Start(p.command(t, "idle")...).AwaitOutput("idle")
		// The daemon is a child of `gsiwd run`, and the parent of the host's agent.
		daemon := strings.TrimSpace(host.Run("sh", "-c", "cut -d' ' -f4 /proc/$PPID/stat").OK().Stdout)
		s.Await("the daemon to use under 1% of a core", func() bool {
			before := processorTime(t, daemon)
			time.Sleep(period)
			used := processorTime(t, daemon) - before
			t.Logf("%v in %v", used, period)
			return used < period/100
		})
	})
}
