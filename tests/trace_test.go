package tests

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"gsiw/internal/trace"
	"gsiw/tests/internal/harness"
)

func readTrace(t *testing.T, s *harness.Sandbox, name string) (records []trace.Record) {
	t.Helper()
	for line := range strings.Lines(s.ReadFile(name)) {
		var r trace.Record
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		records = append(records, r)
	}
	return records
}

// Every vendor's WQEs and CQEs are in a trace, with layouts that fit them.
func TestProviderTrace(t *testing.T) {
	forEachProvider(t, func(t *testing.T, p provider) {
		s := harness.New(t)
		argv := []string{verbsProgram(t), "send"}
		if p.iWARP {
			argv = slices.Insert(argv, 1, "-c")
		}
		s.Run("--trace t.jsonl --device "+p.spec, argv...).OK()
		var recv trace.Record
		for _, r := range readTrace(t, s, "t.jsonl") {
			if (r.Kind == trace.KindWQE || r.Kind == trace.KindCQE) && len(r.Parts) == 0 {
				t.Fatalf("%+v lacks its bytes", r)
			}
			if r.Kind == trace.KindCQE && r.Cause != 0 && r.Length > 9 {
				recv = r
			}
		}
		if recv.Cause == 0 {
			t.Fatal("no receive names its message")
		}
		life := s.Exec("gsiwd", "explain", "t.jsonl", "--fields", "--request", trace.Hex(recv.Cause).String()).OK().
			Contains("WQE: send", "WQE: recv", "CQE: send SUCCESS", "CQE: recv SUCCESS", "payload", "no trouble")
		// The length shows in some field of the sender's WQE, and of the receiver's CQE.
		for _, entry := range []string{"WQE: send", "CQE: recv"} {
			life.Matches(entry + `.*(\n {21}.*)+=` + regexp.QuoteMeta(trace.Hex(recv.Length).String()) + `\b`)
		}
	})
}

// A daemon ties what comes from another machine to its own requests and receives.
func TestTraceBetweenDaemons(t *testing.T) {
	t.Parallel()
	for _, spec := range []string{"rxe", "siw"} {
		t.Run(spec, func(t *testing.T) {
			t.Parallel()
			p := harness.NewPair(t, harness.TwoDaemons, spec, "--trace t.jsonl")
			p.Talk("rping -s -a {self} -C 2 -S 5000", "rping -c -I {self} -a {server} -C 2 -S 5000")
			p.Client.Stop().OK()
			asked, answered, received := map[trace.ID]string{}, 0, 0
			for _, r := range readTrace(t, p.Sandbox, "t.jsonl") {
				switch {
				case r.Inbound && (strings.HasPrefix(r.Op, "send") || r.Op == "read_request"):
					asked[r.Request] = r.Op
				case strings.HasPrefix(r.Op, "read_response") && asked[r.Request] == "read_request" && r.Request != 0:
					answered += int(r.Length)
				case r.Kind == trace.KindCQE && r.Cause != 0 && strings.HasPrefix(asked[r.Cause], "send"):
					received++
				}
			}
			if answered < 2*5000 || received != 4 {
				t.Errorf("%d bytes are tied to the peer's reads, and %d receives to its sends", answered, received)
			}
			p.Exec("gsiwd", "explain", "t.jsonl").OK().Matches(`127.0.0.2\S*( QP \d+)? > ` + spec + `0 QP \d+ +#\d+ (RC )?read_request`)
		})
	}
}

func TestTraceOfAFault(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.WriteFile("run.yaml", "trace: t.jsonl\nfaults: drop,op=send\n")
	s.Run("--config run.yaml", verbsProgram(t), "send").OK()
	s.Exec("sh", "-c", "gzip <t.jsonl | gsiwd explain --errors -").OK().Contains("fault: drop,op=send", "(dropped)", "retransmission").Lacks("create_qp")
	s.Exec("gsiwd", "explain", "t.jsonl", "--html", "t.html").OK().Contains("Trouble: ")
	if page := s.ReadFile("t.html"); !strings.Contains(page, "rxe send WQE") {
		t.Errorf("the page lacks the layouts: %.200s", page)
	}
	s.Exec("gsiwd", "explain", "t.jsonl", "--html", "./t.jsonl").Exits(125).Contains("would overwrite")
}

func TestTraceOnAFullDisk(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	result := s.Run("--trace /dev/full", verbsProgram(t), "send", "read").Exits(125).Contains("ok read", "the trace is incomplete")
	if n := strings.Count(result.Stderr, "the trace has stopped"); n != 1 {
		t.Errorf("it is reported %d times: %v", n, result)
	}
	s.Run("--trace none/t.jsonl", "true").Exits(125).Contains("none/t.jsonl")
}

// Every refusal and error that the verbs suite provokes has its sentence.
func TestEveryErrorHasAReason(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	result := s.Run("-v --trace t.jsonl", verbsProgram(t),
		"objects_in_use", "beyond_the_limits", "gid_table", "bad_registrations", "bad_transitions", "handles_of_another_context",
		"local_dead_key", "local_key_of_another_pd", "local_bounds", "read_into_a_read_only_region", "unmapped_source", "unmapped_target",
		"remote_dead_key", "remote_write_bounds", "remote_read_rights", "qp_without_the_right", "receive_too_short",
		"window_bounds", "overrun", "rnr_without_retries", "retries_run_out", "empty_gid_entry").OK().Contains("is empty")
	errors := 0
	for _, r := range readTrace(t, s, "t.jsonl") {
		if r.Errno == "" && (r.Status == "" || r.Status == "SUCCESS" || r.Status == "WR_FLUSH_ERR") {
			continue
		}
		// More words than any bare strerror that a verb can give.
		if errors++; len(strings.Fields(r.Reason)) < 4 || strings.Contains(r.Reason, "%!") || !strings.Contains(result.Stderr, r.Reason) {
			t.Errorf("%s %s%s has the reason %q", r.Op, r.Errno, r.Status, r.Reason)
		}
	}
	if errors < 25 {
		t.Errorf("only %d errors were provoked", errors)
	}
}

func TestRepeatsAreFolded(t *testing.T) {
	t.Parallel()
	const thrice = "for n in 1 2 3; do ibv_rc_pingpong -g 1; done"
	s := harness.New(t)
	for flags, want := range map[string]int{"": 1, "-v": 2} { // -v also says it at once
		result := s.Run(flags+" --device rxe,max_cqe=10", "sh", "-c", thrice).Exits(1).Contains("max_cqe of 10 (3 times)")
		if n := strings.Count(result.Stderr, "max_cqe"); n != want {
			t.Errorf("the reason is given %d times: %v", n, result)
		}
	}
}

func TestLeaks(t *testing.T) {
	t.Parallel()
	p := harness.NewPair(t, harness.OneDevice, "rxe", "--leaks")
	p.Talk("ibv_rc_pingpong -g 1 -n 1", "ibv_rc_pingpong -g 1 -n 1 {server}")
	p.Client.Stop().OK().Lacks("undestroyed")

	s := harness.New(t)
	const failing = "--fault verb-error,verb=query_gid"
	s.Run(failing, "ibv_rc_pingpong", "-g", "1").Exits(1).Lacks("undestroyed")
	s.Run(failing+" --leaks", "ibv_rc_pingpong", "-g", "1").Exits(1).
		Matches(`rxe0 pid \d+: ibv_rc_pingpong left undestroyed: QP 16 \(RC, INIT\); CQ 16; MR 0x\w+ \(4096 bytes at 0x\w+\); PD 16$`)

	h := s.Host("--leaks")
	server := h.Start("rping", "-s", "-a", "127.0.0.1").AwaitListening()
	server.Signal(syscall.SIGKILL)
	server.Wait()
	h.Stop().Contains("rping left undestroyed: 1 rdma_cm id")
}
