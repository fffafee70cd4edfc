package tests

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"gsiw/control"
	"gsiw/internal/check"
	"gsiw/tests/internal/harness"
)

// A misuse is a program of c/misuse.c, and what --check must make of it.
type misuse struct {
	name string
	// code is the finding that names its bug. Without one the program must fail.
	code check.Code
	// needs says what the device must be. "software" is rxe or siw, whose doorbell is a
	// command, and whose sizes no provider rounds up, and "hardware" is the rest. A provider
	// that is "copying" hands on the undefined fields of an error completion.
	// Elsewhere the program must fail or, if it is lucky there, nothing is asked of it.
	needs string
	lucky bool
}

var misuses = []misuse{
	{name: "send-buffer-reused", code: check.BufferChanged, needs: "software"},
	{name: "send-buffer-reused-later", code: check.BufferChanged},
	{name: "unsignalled-buffer-reused", code: check.BufferChanged},
	{name: "reused-after-delivery", code: check.BufferChanged},
	{name: "read-target-cleared", code: check.BufferChanged},
	{name: "recv-buffer-cleared", code: check.BufferChanged},
	{name: "read-used-early", code: check.UsedEarly},
	{name: "recv-used-early", code: check.UsedEarly},
	{name: "recvs-overlap", code: check.BuffersOverlap},
	{name: "send-from-posted-recv", code: check.BuffersOverlap},

	{name: "stale-after-munmap", code: check.RegionStale},
	{name: "stale-after-mmap", code: check.RegionStale},
	{name: "stale-after-madvise", code: check.RegionStale},
	{name: "stale-after-mremap", code: check.RegionStale},
	{name: "stale-after-brk", code: check.RegionStale},
	{name: "stale-after-shmdt", code: check.RegionStale},
	{name: "stale-after-ftruncate", code: check.RegionStale},
	{name: "stale-after-hole", code: check.RegionStale},
	{name: "stale-at-peer", code: check.RegionStale},

	{name: "never-signalled", code: check.NeverSignalled},
	{name: "cq-too-small", code: check.CQTooSmall},
	{name: "cq-too-small-for-srq", code: check.CQTooSmall},
	{name: "cq-unpolled", code: check.CQTooSmall, needs: "software", lucky: true},
	{name: "sends-beyond-depth", code: check.OverLimit, needs: "software", lucky: true},
	{name: "recvs-beyond-depth", code: check.OverLimit, needs: "software", lucky: true},
	{name: "inline-unasked", code: check.OverLimit, needs: "software", lucky: true},

	{name: "recv-posted-late", code: check.ReceiveLate},
	{name: "too-many-reads", code: check.TooManyReads},
	{name: "psn-behind", code: check.PSNMismatch},
	{name: "psn-unused", code: check.PSNMismatch},
	{name: "mtu-differs", code: check.MTUMismatch},
	{name: "own-qpn", code: check.WrongPeer},
	{name: "qkey-differs", code: check.WrongPeer},
	{name: "qp-access-missing", code: check.AccessDisabled},
	{name: "no-room-for-grh", code: check.ReceiveTooSmall},
	{name: "xrc-psn-behind", code: check.PSNMismatch},
	{name: "xrc-mtu-differs", code: check.MTUMismatch},
	{name: "xrc-too-many-reads", code: check.TooManyReads},

	{name: "read-then-send", code: check.MissingFence},
	{name: "atomic-then-send", code: check.MissingFence},
	{name: "read-then-overwrite", code: check.MissingFence},
	{name: "read-then-notify", code: check.MissingFence},
	{name: "last-byte-polled", code: check.RelaxedOrder},
	{name: "flag-on-other-qp", code: check.OrderAcrossQPs},
	{name: "flag-between-processes", code: check.OrderAcrossQPs},
	{name: "forward-on-other-qp", code: check.OrderAcrossQPs},
	{name: "read-back-on-other-qp", code: check.OrderAcrossQPs},

	{name: "arm-without-repoll", code: check.WakeupLost},
	{name: "not-rearmed", code: check.WakeupLost, needs: "software", lucky: true},
	{name: "one-poll-for-each-event", code: check.WakeupLost, needs: "software", lucky: true},
	{name: "event-not-acked", code: check.EventNotAcked},
	{name: "async-event-not-acked", code: check.EventNotAcked},
	{name: "cm-event-not-acked", code: check.EventNotAcked},

	{name: "dereg-in-use", code: check.EndedInUse},
	{name: "dereg-before-message", code: check.EndedInUse},
	{name: "dereg-while-sending", code: check.EndedInUse},
	{name: "peer-deregistered", code: check.EndedInUse},
	{name: "window-freed", code: check.EndedInUse},
	{name: "ah-destroyed", code: check.EndedInUse},
	{name: "destroy-ignored", code: check.DestroyIgnored},

	{name: "error-opcode", needs: "copying", lucky: true},
	{name: "error-length", needs: "copying", lucky: true},
	{name: "lkey-as-rkey", code: check.KeyMixup},
	{name: "rkey-as-lkey", code: check.KeyMixup},
	{name: "atomic-misaligned", code: check.AtomicMisaligned, needs: "hardware"},
}

// lacksIt is the status of a program that the device cannot run.
const lacksIt = 77

// checked runs a program of c/misuse.c, and returns its findings too.
func checked(t *testing.T, flags string, args ...string) (harness.Result, []control.Finding) {
	t.Helper()
	s := harness.New(t)
	result := s.Run(flags+" --report report.json", append([]string{harness.C(t, "misuse")}, args...)...)
	var report control.Status
	if err := json.Unmarshal([]byte(s.ReadFile("report.json")), &report); err != nil {
		t.Fatal(err)
	}
	return result, report.Findings
}

// tryMisuses runs each program under some seeds, and its twin under more.
func tryMisuses(t *testing.T, p provider, seeds, twinSeeds int) {
	software := p.spec == "rxe" || p.spec == "siw"
	is := map[string]bool{"": true, "software": software, "hardware": !software, "copying": software || p.library == "libhns"}
	for _, m := range misuses {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			for seed := range twinSeeds {
				t.Run(fmt.Sprint(seed), func(t *testing.T) {
					flags := fmt.Sprintf("--check --seed %d --device %s", seed, p.spec)
					twin, findings := checked(t, flags, m.name, "fixed")
					if twin.Status == lacksIt {
						t.Skip("the device lacks what the program needs")
					}
					if twin.OK(); len(findings) > 0 {
						t.Fatal("the correct twin has a finding")
					}
					if seed < seeds {
						m.try(t, flags, is[m.needs])
					}
				})
			}
		})
	}
}

func (m misuse) try(t *testing.T, flags string, suited bool) {
	if !suited && m.lucky {
		return
	}
	result, findings := checked(t, flags, m.name)
	found := slices.ContainsFunc(findings, func(f control.Finding) bool { return f.Code == string(m.code) })
	switch {
	case suited && m.code != "" && !found:
		t.Fatalf("there is no finding of %s", m.code)
	case !found && result.Status == 0:
		t.Fatal("the program has neither failed nor got a finding")
	}
}

// tryMisusesOn runs each program and its twin once. `make test-seeds` has every provider.
func tryMisusesOn(t *testing.T, specs ...string) {
	t.Parallel()
	for _, spec := range specs {
		p := providers[slices.IndexFunc(providers, func(p provider) bool { return p.spec == spec })]
		t.Run(spec, func(t *testing.T) {
			t.Parallel()
			tryMisuses(t, p, 1, 1)
		})
	}
}

func TestMisuse(t *testing.T) { tryMisusesOn(t, "rxe") }

func TestEveryMisuseIsTried(t *testing.T) {
	t.Parallel()
	for name := range strings.FieldsSeq(harness.New(t).Exec(harness.C(t, "misuse")).OK().Stdout) {
		if !slices.ContainsFunc(misuses, func(m misuse) bool { return m.name == name }) && shownByKeys[name] == "" {
			t.Errorf("no test runs %s", name)
		}
	}
	for _, r := range check.Rules {
		if r.Code != check.ForkUnprotected && r.Code != check.GIDUnroutable && !slices.ContainsFunc(misuses, func(m misuse) bool { return m.code == r.Code }) {
			t.Errorf("no program has the bug %s", r.Code)
		}
	}
}

// shownByKeys are programs that are right on one machine and wrong on another.
var shownByKeys = map[string]string{
	"inline-hard-coded": "rxe,max_inline_data=101",
	"gid-hard-coded":    "rxe,gids=v1+v2",
	"fork-unprotected":  "rxe,without=copy_on_fork",
}

func TestDeviceKeysShowMisuse(t *testing.T) {
	t.Parallel()
	for name, spec := range shownByKeys {
		for _, run := range []struct{ flags, version string }{{"--check", ""}, {"--check --device " + spec, "fixed"}} {
			if result, findings := checked(t, run.flags, strings.Fields(name+" "+run.version)...); result.Status != 0 || len(findings) > 0 {
				t.Errorf("%s %s is not clean with %s", name, run.version, run.flags)
			}
		}
		if result, _ := checked(t, "--check --strict --device "+spec, name); result.Status == 0 {
			t.Errorf("%s passes on %s", name, spec)
		}
	}
	s := harness.New(t)
	s.Run("--device rxe,without=copy_on_fork", harness.C(t, "misuse"), "fork-unprotected").Exits(66).
		Matches(`error: fork-unprotected: `, `forked at fork_unprotected, memory.h:\d+`).Lacks("--seed")
	s.Run("--device rxe,without=copy_on_fork", "rdma", "system").OK().Contains("copy-on-fork off")
}

func TestFindingIsEverywhere(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.Run("--check --trace run.jsonl --report report.json", "sh", "-c", `"$0" read-then-send && "$0" read-then-send`, harness.C(t, "misuse")).Exits(66).Matches(
		`^gsiwd: error: missing-fence: rxe0 pid \d+ \(misuse\): a send of 256 bytes at 0x\w+ on QP \d+ has no fence.*\n`+
			`    posted at post, rig.h:\d+, from read_then_send, ends.h:\d+`,
		`^    region registered at reg, rig.h:\d+`, `^    QP created at create_qp, rig.h:\d+`, `Add IBV_SEND_FENCE`,
		`\(2 times\)$`, `found 1 error and 0 warnings`, `add --seed \d+$`)
	var report control.Status
	if err := json.Unmarshal([]byte(s.ReadFile("report.json")), &report); err != nil {
		t.Fatal(err)
	}
	if f := report.Findings; len(f) != 1 || f[0].Count != 2 || len(f[0].PIDs) != 2 || f[0].Sites[0].Stack[1].Function != "read_then_send" {
		t.Errorf("the report has %+v", f)
	}
	if n := strings.Count(s.ReadFile("run.jsonl"), `"kind":"finding","op":"missing-fence"`); n != 1 {
		t.Errorf("the trace has the finding %d times", n)
	}
}

func TestCheckFlags(t *testing.T) {
	t.Parallel()
	s, program := harness.New(t), harness.C(t, "misuse")
	s.Run("", program, "read-then-send").OK().Lacks("gsiwd:")
	s.Run("--check", program, "recvs-overlap").OK().Contains("warning: buffers-overlap")
	s.Run("--check --strict", program, "recvs-overlap").Exits(66)
	s.Run("--check", "sh", "-c", `"$0" read-then-send; exit 3`, program).Exits(3)
	s.Run("--check --allow missing-fence", program, "read-then-send").OK().Lacks("gsiwd:")
	s.Run("--check --allow missing-fence,comm=other", program, "read-then-send").Exits(66)
	s.Run("--check --allow fence", "true").Exits(125).Contains(`unknown code "fence"; choose from buffer-changed, `)

	s.WriteFile("check.yaml", "check: true\nallow:\n  - {code: missing-fence, comm: misuse}\n")
	s.Run("--config check.yaml", "sh", "-c", `"$0" read-then-send && "$0" recvs-overlap`, program).OK().Contains("buffers-overlap").Lacks("missing-fence")
	s.WriteFile("bad.yaml", "check: true\nallow: [fence]\n")
	s.Run("--config bad.yaml", "true").Exits(125).Contains(`bad.yaml:2: allow: unknown code "fence"`)

	s.Exec("cp", program, "a\x1b[2J\nb").OK()
	s.Run("--check", "./a\x1b[2J\nb", "read-then-send").Exits(66).Contains(`(a\x1b[2J\nb)`).Lacks("\x1b")
}

func TestCheckByServe(t *testing.T) {
	t.Parallel()
	s, program := harness.New(t), harness.C(t, "misuse")
	daemon := s.Start("gsiwd", "serve", "--check", "--socket", "s").AwaitOutput("ready")
	s.Run("--attach s", program, "stale-after-munmap").Exits(66).Matches(`error: region-stale: `, `pages lost at stale_after_munmap, memory.h:\d+`)
	s.Run("--attach s", program, "stale-after-munmap", "fixed").OK().Lacks("gsiwd:")
	daemon.AwaitOutput("error: region-stale").Signal(syscall.SIGTERM)
	daemon.Wait().Exits(66)
}

func TestCheckComparesNodes(t *testing.T) {
	t.Parallel()
	const script = `gsiwd on node1 -- ibv_rc_pingpong -g 1 -s 64 -n 5 -m 512 & until ibv_rc_pingpong -g 1 -s 64 -n 5 -m 1024 node1; do sleep 0.1; done; wait $!`
	harness.New(t).Run("--check --nodes 2", "sh", "-c", script).OK().Matches(`warning: mtu-mismatch: node\d rxe0 pid`)
}

func TestCheckEnforcesMemlock(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	limited := []string{"prlimit", "--memlock=1572864", harness.C(t, "misuse"), "recvs-overlap", "fixed"} // room for one of its two regions
	s.Run("", limited...).OK()
	s.Run("--check", limited...).Exits(1).Contains("reg_mr: ENOMEM", "RLIMIT_MEMLOCK of 1572864")
	s.Run("--check --device rxe,memlock=unlimited", limited...).OK()
	// It registers three regions, but never more than two at once.
	s.Run("--check", "prlimit", "--memlock=2097152", harness.C(t, "misuse"), "stale-after-munmap", "fixed").OK()
}

// The manual's list of codes is what `gsiwd checks` prints. GSIW_TEST_UPDATE=1 rewrites it.
func TestChecksManual(t *testing.T) {
	t.Parallel()
	const path, heading = "../docs/checks.md", "\n## The codes\n"
	s := harness.New(t)
	list := s.Exec("gsiwd", "checks").OK()
	table, sections := "\n| Code | At worst | Meaning |\n|---|---|---|\n", ""
	for _, r := range check.Rules {
		list.Matches(fmt.Sprintf(`^%s +%s +%s$`, r.Code, r.Severity, r.Summary))
		table += fmt.Sprintf("| [`%s`](#%[1]s) | %s | %s |\n", r.Code, r.Severity, r.Summary)
		sections += fmt.Sprintf("\n### %s\n\n%s", r.Code, r.Manual())
	}
	s.Exec("gsiwd", "checks", "key-mixup").OK().Contains("/* wrong */", "mr->rkey")
	s.Exec("gsiwd", "checks", "keys").Exits(125).Contains("choose from")

	page := readPage(t, path)
	prose, _, _ := strings.Cut(page, heading)
	if want := prose + heading + table + sections; page != want && os.Getenv("GSIW_TEST_UPDATE") == "" {
		t.Fatalf("%s is out of date; run this test with GSIW_TEST_UPDATE=1", path)
	} else if page != want {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}

func TestREADMEsFindingIsReal(t *testing.T) {
	t.Parallel()
	const name = "unsignalled-buffer-reused"
	numbers := regexp.MustCompile(`0x\w+|\d+`)
	s, program := harness.New(t), harness.C(t, "misuse")
	s.Run("", program, name).OK()
	finding, _, _ := strings.Cut(s.Run("--check", program, name).Exits(66).Stderr, "\ngsiwd: found")
	shown := strings.ReplaceAll("./misuse "+name+"\n"+finding, "\n", "\n    ")
	if !strings.Contains(numbers.ReplaceAllString(readPage(t, "../README.md"), "N"), numbers.ReplaceAllString(shown, "N")) {
		t.Error("the README shows something else")
	}
}
