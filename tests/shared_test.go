package tests

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"gsiw/control"
	"gsiw/tests/internal/harness"
)

func TestSharedDaemon(t *testing.T) {
	t.Parallel()
	s := clusterSandbox(t)
	rank := func(script string) *harness.Process {
		return s.Start("gsiwd", "run", "--shared", "--device", "rxe,listen="+harness.MainInterface, "--report", "%h.json", "sh", "-c", prelude+script)
	}
	first := rank("echo $GSIWD_SOCKET; sleep 1000").AwaitOutput("\n")
	socket := first.Output()
	server := rank("echo $GSIWD_SOCKET; rping -s -C 1; await test -e go").AwaitOutput(socket)
	if err := syscall.Kill(-first.PID, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	first.Wait()
	rank("await rping -c -C 1 -v -a " + harness.MainAddr).Wait().OK().Contains("rdma-ping-0:")
	s.Run("--shared", "true").Exits(125).Contains("has other flags than this run")
	s.Exec("gsiwd", "inject", "port-down").OK()
	s.WriteFile("go", "")
	server.Wait().OK().Contains("(port-down) fired once")

	host, _ := os.Hostname()
	if !strings.Contains(s.ReadFile(host+".json"), "port-down") {
		t.Error("the report lacks the rule")
	}
	if _, err := os.Stat(strings.TrimSpace(socket)); err == nil {
		t.Error("the daemon has outlived the last run")
	}
}

func TestKilledSharedDaemonLeavesNothing(t *testing.T) {
	t.Parallel()
	s := clusterSandbox(t)
	run := s.Start("gsiwd", "run", "--shared", "sh", "-c", prelude+"echo $GSIWD_SOCKET; await test -e go").AwaitOutput("\n")
	var status control.Status
	s.Exec("gsiwd", "status", "--json").OK().JSON(&status)
	if err := syscall.Kill(status.Daemon.PID, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	s.Await("the daemon's end", func() bool { return s.Exec("gsiwd", "status").Status != 0 })
	s.WriteFile("go", "")
	if _, err := os.Stat(strings.TrimSpace(run.Wait().Stdout)); err == nil {
		t.Error("the daemon's files are still there")
	}
}

func TestSharedRunsStartAndEndAtOnce(t *testing.T) {
	t.Parallel()
	s := clusterSandbox(t)
	together := func(flags, script string) (results []harness.Result) {
		var runs []*harness.Process
		for range 6 {
			runs = append(runs, s.Start(append(strings.Fields("gsiwd run --shared "+flags), "sh", "-c", prelude+script)...))
		}
		for _, run := range runs {
			results = append(results, run.Wait())
		}
		return results
	}
	results := together("--device rxe,listen=lo", `echo $GSIWD_SOCKET | tee -a met; await test '$(wc -l <met)' = 6`)
	for _, r := range results {
		r.OK().Contains(results[0].Stdout)
	}
	for _, r := range together("--device rxe,listen=lo", "ibv_devices") {
		r.OK().Contains("rxe0")
	}
	for _, r := range together("--device rxe,listen=203.0.113.9", "true") {
		r.Exits(125).Contains("not a local address")
	}
}
