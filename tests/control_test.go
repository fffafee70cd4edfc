package tests

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"gsiw/control"
	"gsiw/tests/internal/harness"
)

// probe returns the command that runs c/probe.c between the two devices of probeDevices.
func probe(t *testing.T, script string) []string {
	return append([]string{harness.C(t, "probe"), "127.0.0.2", "127.0.0.3"}, strings.Split(script, "; ")...)
}

const probeDevices = "--device rxe,name=a,addr=127.0.0.2 --device rxe,name=b,addr=127.0.0.3"

func readReport(t *testing.T, s *harness.Sandbox, name string) (status control.Status) {
	t.Helper()
	if err := json.Unmarshal([]byte(s.ReadFile(name)), &status); err != nil {
		t.Fatal(err)
	}
	return status
}

func TestRunAccountsForEachRule(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	flags := probeDevices + " --fault drop,psn=1 --fault reset,after=99 --report report.json"
	command := probe(t, "connect; write 4; poll 4")
	s.Run(flags, command...).OK().Contains("1 (drop,psn=1) fired once", "2 (reset,after=99) never fired").Lacks("seed")
	report := readReport(t, s, "report.json")
	if r := report.Rules; len(r) != 2 || r[0].Fired != 1 || r[1].Fired != 0 || r[1].Matched != 4 {
		t.Errorf("the report's rules are %+v", r)
	}
	if report.Devices[0].Work.Sends != 4 || report.Verbs["create_qp"] != 2 {
		t.Errorf("the report counts %+v and %v", report.Devices[0].Work, report.Verbs)
	}

	s.Run(flags+" --strict", command...).Exits(125).Contains("--strict", "never fired")
	s.Run(probeDevices+" --strict --fault drop", command...).OK()
	s.Run("--strict", "true").Exits(125).Contains("no work request completed")
	s.Run("--strict", "sh", "-c", "exit 3").Exits(3)
	s.Run("--strict", "sh", "-c", "gsiwd inject drop && gsiwd clear").Exits(125).Contains("1 (drop) never fired")
	s.Run("--report no/such/file", "touch", "ran").Exits(125).Contains("no/such/file")
	if _, err := os.Stat(s.Path("ran")); err == nil {
		t.Error("the command ran, though its report could not be saved")
	}
}

func TestThePrintedSeedRepeatsARun(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	flags := probeDevices + " --fault wc-error,prob=0.3"
	command := probe(t, "connect; write 100; poll 100")
	first := s.Run(flags, command...).OK().Contains("GENERAL_ERR")
	seed := regexp.MustCompile(`--seed \d+`).FindString(first.Stderr)
	if seed == "" {
		t.Fatal("no seed was printed")
	}
	for range 3 {
		s.Run(flags+" "+seed, command...).OK().Contains(first.Stdout).Lacks("--seed")
	}
}

func TestRulesThatCannotActAreRefused(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	for flags, want := range map[string]string{
		"--fault rest":                                       `unknown action "rest"; choose from reset,`,
		"--fault verb-error,verb=ibv_post_recv":              "cannot make the call fail",
		"--fault reset,dev=mlx5_0":                           "rxe0",
		"--fault port-down,port=2":                           "port",
		"--fault disconnect":                                 "needs a TCP stream",
		"--fault drop,op=ack --device siw":                   "RoCE",
		"--fault wc-error,status=retry_exc_err --device siw": "(?i)retry_exc_err.*rem_access_err",
		"--fault wc-error,vendor=0x800f3 --device siw":       "no vendor code",
		"--seed -1": "whole number",
	} {
		s.Run(flags, "echo", "it ran").Exits(125).Matches(want).Lacks("it ran")
	}

	h := s.Host("")
	h.Run("gsiwd", "inject", "remove", "drop,dev=x").Exits(125).Contains("rxe0")
	h.Run("gsiwd", "inject", "remove", "drop,qp=x").Exits(125).Contains(`qp: "x"`)
	h.Run("ibv_devices").OK().Contains("rxe0")
	h.Run("gsiwd", "inject", "drop", "stall").OK().Matches(`\A1\n2\n\z`)
	h.Run("gsiwd", "clear", "1", "3").Exits(125).Contains("no rule 3")
	h.Run("gsiwd", "clear", "2").OK()
	h.Run("gsiwd", "status").OK().Contains("drop").Lacks("stall")
	s.Exec("gsiwd", "status").Exits(125).Contains("gsiwd run")
	s.Exec("gsiwd", "status", "--socket", "none").Exits(125).Contains("no daemon at none")
}

func TestConfigFile(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.WriteFile("good.yaml", "\ufeffseed: 5\r\ndevices:\r\n- siw,name=kept\r\n- profile: rxe\r\n  name: gone\r\nfaults:\r\n- remove,dev=gone\r\n")
	s.Run("--config good.yaml --device rxe,name=extra --report r.json", "ibv_devices").OK().Matches(`^\s+kept\s`, `^\s+extra\s`).Lacks(" gone ")
	if seed := readReport(t, s, "r.json").Seed; seed != 5 {
		t.Errorf("the seed is %d", seed)
	}
	for text, want := range map[string]string{
		"devices:\n- profile: rxe\n  mtu: 7\n  name: a": `bad.yaml:3: .*mtu`,
		"faults:\n- drop\n- reset,dev=x":                `bad.yaml:3: .*rxe0`,
		"device: [rxe]":                                 `bad.yaml:1: unknown key "device"`,
	} {
		s.WriteFile("bad.yaml", text)
		s.Run("--config bad.yaml", "true").Exits(125).Matches(want)
	}
}

func TestStatusShowsQueuesAndDoorbells(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.Run(probeDevices, probe(t, "connect; recv 3; gsiwd inject doorbell-overflow,dev=a,for=1h; write 2; gsiwd inject stall; gsiwd clear 1; "+
		"gsiwd status --json >status.json; gsiwd status >status.txt")...).OK()
	a := readReport(t, s, "status.json").Devices[0]
	if len(a.QPs) != 1 || a.QPs[0].State != "RTS" || a.QPs[0].Peer != "127.0.0.3" || a.QPs[0].Send.Outstanding != 2 || a.QPs[0].Recv.Outstanding != 3 {
		t.Fatalf("the QPs are %+v", a.QPs)
	}
	var kinds []string
	for _, d := range a.Doorbells.Table {
		kinds = append(kinds, d.Kind)
	}
	if slices.Sort(kinds); fmt.Sprint(kinds) != "[cq rq sq]" || a.Doorbells.Dropped != 2 || a.Doorbells.Replayed == 0 {
		t.Errorf("the doorbells are %+v", a.Doorbells)
	}
	s.Exec("cat", "status.txt").Matches(`^a +rxe`, `RC +RTS +127.0.0.3`, `2 dropped`, `^ *2 +holding +1 +1 +stall$`)
	watch := s.Host("").Start("gsiwd", "status", "--watch", "--json", "--interval", "10ms")
	s.Await("a second status", func() bool { return strings.Count(watch.Output(), "\n") >= 2 })
}

// serve starts a daemon, and waits as a script would: for its socket.
func serve(s *harness.Sandbox, flags string) *harness.Process {
	daemon := s.Start(strings.Fields("gsiwd serve --socket sock " + flags)...)
	s.Await("the socket", func() bool { _, err := os.Stat(s.Path("sock")); return err == nil || daemon.Exited() })
	return daemon
}

func TestServeSharesItsDevices(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	daemon := serve(s, "--device rxe,addr=127.0.0.2 --log-format json --report report.json")
	host := s.Host("--attach sock")
	server := host.Start("rping", "-s", "-a", "127.0.0.2", "-C", "5", "-V").AwaitListening()
	s.Run("--attach sock --fault drop,after=3 --strict", "rping", "-c", "-a", "127.0.0.2", "-C", "5", "-V").OK().Contains("fired once")
	server.Wait().OK()
	host.Stop().OK()
	s.Exec("gsiwd", "status", "--socket", "sock").OK().Lacks("drop,after") // the rule went with its run
	s.Run("--attach sock --strict", "true").Exits(125).Contains("no work request completed")
	s.Run("--attach sock --device siw", "true").Exits(125).Contains("--device", "gsiwd serve")
	s.Exec("gsiwd", "serve", "--socket", "sock").Exits(125).Contains("another daemon")

	daemon.Signal(syscall.SIGTERM)
	log := daemon.Wait().OK().Contains(`"msg":"ready"`, "drop,after=3").Stderr
	for line := range strings.Lines(log) {
		if !json.Valid([]byte(line)) {
			t.Errorf("the log holds %q", line)
		}
	}
	if work := readReport(t, s, "report.json").Devices[0].Work; work.Succeeded == 0 {
		t.Errorf("the report counts %+v", work)
	}
}

func TestServeRemovesItsDevicesOnSIGTERM(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	daemon := serve(s, probeDevices+" --grace 1m")
	program := s.Start(append(strings.Fields("gsiwd run --attach sock --"), probe(t, "connect; recv 2; state; event; cm; poll 2; close")...)...)
	program.AwaitOutput("QP RTS")
	daemon.Signal(syscall.SIGTERM)
	program.Wait().OK().Contains("local catastrophic error", "DEVICE_REMOVAL", "recv 1-2 WR_FLUSH_ERR", "closed")
	daemon.Wait().OK()
	if _, err := os.Stat(s.Path("sock")); err == nil {
		t.Error("the socket was left behind")
	}
}

func TestServeTellsSystemdAndPrometheus(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	systemd, err := net.ListenPacket("unixgram", s.Path("notify"))
	if err == nil {
		err = os.Chmod(s.Path("notify"), 0o666)
	}
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = systemd.Close() }()
	s.Env = append(s.Env, "NOTIFY_SOCKET="+s.Path("notify"))
	daemon := serve(s, probeDevices+" --metrics 127.0.0.1:0").AwaitOutput("ready")
	message := make([]byte, 64)
	if n, _, err := systemd.ReadFrom(message); string(message[:n]) != "READY=1" {
		t.Errorf("systemd heard %q, %v", message[:n], err)
	}

	s.Run("--attach sock", probe(t, "connect; write 7; poll 7; gsiwd inject remove,dev=b")...).OK()
	url := regexp.MustCompile(`http://(127.0.0.1:\d+)/metrics`).FindStringSubmatch(daemon.Output())
	if url == nil {
		t.Fatal("the log gives no address for the metrics")
	}
	var conn net.Conn
	s.Do(func() (err error) { conn, err = net.Dial("tcp", url[1]); return err })
	dial := func(context.Context, string, string) (net.Conn, error) { return conn, nil }
	client := http.Client{Transport: &http.Transport{DialContext: dial}}
	response, err := client.Get(url[0])
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	metrics, _ := io.ReadAll(response.Body)
	for _, want := range []string{
		`gsiwd_send_requests_total{device="a"} 7`, `gsiwd_device_up{device="b"} 0`,
		`gsiwd_fault_fired_total{id="1",rule="remove,dev=b"} 1`,
	} {
		if !strings.Contains(string(metrics), want) {
			t.Errorf("the metrics lack %s:\n%s", want, metrics)
		}
	}
}

func TestControltestReachesNodes(t *testing.T) {
	t.Parallel()
	clusterSandbox(t).Run("--nodes 2", harness.Go(t, "controltest"), "-test.v").OK().Contains("--- PASS: TestFailover")
}
