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

func TestSweepPassesTheRepairedTwin(t *testing.T) {
	t.Parallel()
	harness.New(t).Exec("gsiwd", "sweep", "--timeout", "1m", "--outage", "1m", "--", harness.C(t, "sweep_subject")).OK().
		Matches(`^\d+ tried: [1-9]\d* survived, [1-9]\d* failed cleanly, 0 crashed, 0 hung$`,
			`survived +verb-error,verb=destroy_qp`, `failed cleanly +port-down,after=2`, `failed cleanly +wc-error`,
			`survived +drop,after=2$`, `failed cleanly +port-down,after=0,for=1m`)
}

func TestSweepChecksTheCodeThatHandlesFailure(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	subject := harness.C(t, "sweep_subject", "-DMIXUP")
	const failedReg = "verb-error,verb=reg_mr,errno=ENOMEM,after=0"
	s.Exec("gsiwd", "sweep", "--check", "--seed", "7", "--seeds", "2", "--depth", "9", "--sarif", "out.sarif", "--timeout", "1m", "--", subject).Exits(1).Matches(
		`survived +no fault, seed 8$`, `survived +no fault, seed 9$`, `^misbehaved \(key-mixup\): `+failedReg+`$`,
		`^  error: key-mixup: `, `sweep_subject\.c:\d+`, `reproduced by: gsiwd run --check\S* --seed 7 --fault `+failedReg, `, 1 misbehaved$`)
	if sarif := s.ReadFile("out.sarif"); strings.Count(sarif, `"ruleId": "key-mixup"`) != 1 {
		t.Errorf("the error is not once in\n%s", sarif)
	}

	// An error that needs no fault of the sweep's ends it, and is on the clean run's timeline.
	s.Exec("gsiwd", "sweep", "--check", "--fault", failedReg, "--trace", "run.jsonl", "--timeout", "1m", "--", subject).Exits(1).
		Matches(`^misbehaved \(key-mixup\): no fault, seed \d+$`, `^1 tried`)
	s.Exec("gsiwd", "explain", "--errors", "run.jsonl").OK().Matches(`error: key-mixup`, `!! +bug: `, `sweep_subject\.c:\d+`)
	s.Exec("gsiwd", "sweep", "--seeds", "2", "--", subject).Exits(125).Contains("needs --check")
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
