package tests

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
)

// verbsProgram builds tests/c/verbs.c with all its cases.
func verbsProgram(t *testing.T) string {
	t.Helper()
	cases, err := filepath.Glob("c/verbs/*.c")
	if err != nil {
		t.Fatal(err)
	}
	return harness.C(t, "verbs", append(cases, "-lrdmacm", "-libverbs")...)
}

func TestVerbs(t *testing.T) {
	forEachProvider(t, func(t *testing.T, p provider) {
		p.runCases(t, verbsProgram(t)).Matches(`^ok send$`)
	})
}

// runCases runs a build of c/verbs.c, less what the provider leaves out.
func (p provider) runCases(t *testing.T, program string) harness.Result {
	t.Helper()
	argv := []string{program}
	if p.iWARP {
		argv = append(argv, "-c")
	}
	for _, word := range slices.Sorted(maps.Keys(p.omissions(t))) {
		argv = append(argv, "-w", word)
	}
	for want, got := range p.standIns {
		argv = append(argv, "-s", fmt.Sprintf("%d:%d", want, got))
	}
	result := harness.New(t).Run("--device "+p.spec, argv...)
	for line := range strings.Lines(result.Stdout) {
		if strings.HasPrefix(line, "FAIL ") {
			t.Error(strings.TrimSpace(line))
		}
	}
	return result.OK()
}

func TestVerbsWithoutTheIoctlInterface(t *testing.T) {
	t.Parallel()
	cases := []string{"send", "ud_and_its_reply", "arming_gives_one_event", "srq_resize", "srq_limit",
		"overrun_cannot_be_ignored", "window_bounds", "on_demand_paging", "query_qp"}
	result := harness.New(t).Run("", append([]string{verbsProgram(t), "-n"}, cases...)...).OK()
	for _, name := range cases {
		result.Contains("ok " + name + "\n")
	}
}

func TestVerbsReadersOfEvents(t *testing.T) {
	forEachProvider(t, func(t *testing.T, p provider) {
		for _, end := range []string{"close", "remove"} {
			harness.New(t).Run("--device "+p.spec, "env", "GSIWD="+harness.Gsiwd(t), harness.C(t, "readers"), end).OK()
		}
	})
}
