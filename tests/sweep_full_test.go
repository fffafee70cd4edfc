//go:build full

package tests

import (
	"testing"

	"gsiw/tests/internal/harness"
)

// The script hides the status of both programs, and leaves the server running.
func TestFullSweepNamesTheProgramAndKeepsToIt(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.Exec("cp", harness.C(t, "sweep_subject", "-DPLANTED"), "server").OK()
	s.Exec("cp", harness.C(t, "sweep_subject"), "client").OK()
	sweep := func(only string) harness.Result {
		script := `./client; (./server; touch done$$) & until test -e done$$ || gsiwd status --json | grep -q '"ERR"'; do sleep 0.05; done`
		return s.Exec("gsiwd", "sweep", "--only", only, "--depth", "1", "--timeout", "8s", "--jobs", "3", "--", "sh", "-c", script)
	}
	sweep("comm=server").Exits(1).Matches(
		`^server \(pid \d+\) crashed \(SIGSEGV\): verb-error,verb=reg_mr,errno=ENOMEM,comm=server,after=0$`,
		`^server \(pid \d+\) hung \(still running after 8s\): reset,comm=server,after=1$`, `, 1 crashed, 1 hung`).
		Lacks("reg_mr,errno=ENOMEM,comm=server,after=1")
	sweep("comm=nobody").Exits(125).Contains("the programs that used a device are client, server")
	sweep("qp=1").Exits(125).Contains(`--only: "qp=1" selects nothing`)
}
