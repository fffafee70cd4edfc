package tests

import (
	"encoding/xml"
	"fmt"
	"strings"
	"testing"

	"gsiw/internal/sweep"
	"gsiw/tests/internal/harness"
)

func TestSweepFindsAPlantedCrashAndHang(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	var report sweep.Report
	s.Exec("gsiwd", "sweep", "--depth", "1", "--timeout", "8s", "--jobs", "2", "--json", "--junit", "junit.xml",
		"--", harness.C(t, "sweep_subject", "-DPLANTED")).Exits(1).JSON(&report)
	findings := report.Findings()
	var got []string
	for _, f := range findings {
		got = append(got, fmt.Sprint(f.Outcome, " ", f.Fault, " ", f.Reproduced))
	}
	if want := "hung reset,after=1 true; crashed verb-error,verb=reg_mr,errno=ENOMEM,after=0 true"; strings.Join(got, "; ") != want {
		t.Fatalf("found %q, want %q", got, want)
	}
	s.Exec("sh", "-c", findings[1].Command).Exits(128 + 11)

	var junit struct {
		Cases []struct {
			Failure string `xml:"failure"`
		} `xml:"testsuite>testcase"`
	}
	if err := xml.Unmarshal([]byte(s.ReadFile("junit.xml")), &junit); err != nil || len(junit.Cases) != len(report.Results) {
		t.Fatalf("the JUnit file has %d cases of %d: %v", len(junit.Cases), len(report.Results), err)
	}
	for i, c := range junit.Cases {
		if r := report.Results[i]; strings.Contains(c.Failure, r.Command) != r.Reproduced {
			t.Errorf("%s %s, and JUnit says %q", r.Fault, r.Outcome, c.Failure)
		}
	}
}

// The script hides the status of both programs, and leaves the server running.
func TestSweepNamesTheProgramAndKeepsToIt(t *testing.T) {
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

func TestSweepPassesTheRepairedTwin(t *testing.T) {
	t.Parallel()
	harness.New(t).Exec("gsiwd", "sweep", "--timeout", "1m", "--outage", "1m", "--", harness.C(t, "sweep_subject")).OK().
		Matches(`^\d+ tried: [1-9]\d* survived, [1-9]\d* failed cleanly, 0 crashed, 0 hung$`,
			`survived +verb-error,verb=destroy_qp`, `failed cleanly +port-down,after=2`, `failed cleanly +wc-error`,
			`survived +drop,after=2$`, `failed cleanly +port-down,after=0,for=1m`)
}

func TestSweepIsBounded(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.Exec("gsiwd", "sweep", "--max-runs", "2", "--timeout", "1m", "--", harness.C(t, "sweep_subject")).OK().Matches(`^2 tried`, `^\d+ more were not tried`)
	s.Exec("gsiwd", "sweep", "--", "sh", "-c", "echo broken; exit 3").Exits(125).Contains("status 3", "broken")
	s.Exec("gsiwd", "sweep", "--", "true").Exits(125).Contains("nothing to sweep")
	s.Exec("gsiwd", "sweep", "--device", "rxe,listen=127.0.0.2", "--", "true").Exits(125).Contains("private")
}

func TestSweepBreaksANodeAndNamesIt(t *testing.T) {
	t.Parallel()
	s := clusterSandbox(t)
	s.Exec("cp", harness.C(t, "sweep_subject", "-DPLANTED"), "server").OK()
	// No depth is reached, which leaves the commands of node1 alone.
	s.Exec("gsiwd", "sweep", "--nodes", "3", "--only", "node=node1", "--depth", "9", "--max-runs", "4", "--timeout", "1m",
		"--", "sh", "-c", "./server && ssh node1 ./server; :").Exits(1).
		Matches(`^server \(pid \d+\) on node1 crashed \(SIGSEGV\): verb-error,verb=reg_mr,errno=ENOMEM,node=node1,after=0$`)

	s.Exec("cp", harness.C(t, "sweep_subject"), "server").OK()
	s.Exec("gsiwd", "sweep", "--nodes", "3", "--only", "comm=server", "--depth", "1", "--max-runs", "10", "--timeout", "1m", "--outage", "100ms",
		"--", "gsiwd", "on", "node2", "./server").OK().
		Matches(`survived +partition,nodes=node2,after=1,for=100ms$`, `failed cleanly +kill,node=node2,after=1$`, `survived +freeze,node=node2,`).
		Lacks("node0", "node1")
}
