package tests

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
)

// verbsDevices are the devices that tests/c/verbs.c runs on.
var verbsDevices = []struct {
	spec  string
	iWARP bool
	// without names the cases, or the needs of cases, that are left out, and why.
	without map[string]string
}{
	{spec: "rxe", without: map[string]string{
		"rereg": "the provider has no rereg_mr",
	}},
	{spec: "siw", iWARP: true, without: map[string]string{
		"send_imm":    "the provider cannot post it",
		"write_imm":   "the provider cannot post it",
		"atomics":     "the provider cannot post them",
		"window_1":    "the provider has no windows",
		"window_2":    "the provider has no windows",
		"rereg":       "the provider has no rereg_mr",
		"odp":         "Linux's siw has no on-demand paging",
		"wr_api":      "the provider has no ibv_wr_* interface",
		"extended_cq": "the provider has no extended CQs",
		"resize_cq":   "the provider has no resize_cq",
		"resize_srq":  "the provider cannot map a new ring",
		"reset_check": "the provider does not check the state",
	}},
}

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
	t.Parallel()
	for _, device := range verbsDevices {
		t.Run(device.spec, func(t *testing.T) {
			t.Parallel()
			argv := []string{verbsProgram(t), "-w", "iwarp"}
			if device.iWARP {
				argv = []string{argv[0], "-c", "-w", "roce", "-w", "uc", "-w", "ud"}
			}
			for _, word := range slices.Sorted(maps.Keys(device.without)) {
				argv = append(argv, "-w", word)
			}
			result := harness.New(t).Run("--device "+device.spec, argv...)
			for line := range strings.Lines(result.Stdout) {
				if strings.HasPrefix(line, "FAIL ") {
					t.Error(strings.TrimSpace(line))
				}
			}
			result.OK().Matches(`^ok send$`)
			for word := range device.without {
				result.Matches(`^skip \w+ ` + word + `$`) // or the table is out of date
			}
		})
	}
}

func TestVerbsWithoutTheIoctlInterface(t *testing.T) {
	t.Parallel()
	cases := []string{"send", "ud_and_its_reply", "arming_gives_one_event", "srq_resize", "srq_limit",
		"overrun_ignored", "window_bounds", "on_demand_paging", "query_qp"}
	result := harness.New(t).Run("", append([]string{verbsProgram(t), "-n"}, cases...)...).OK()
	for _, name := range cases {
		result.Contains("ok " + name + "\n")
	}
}
