// Package sysfs holds gsiwd's /sys, /dev and netlink answers against those of
// Linux's rxe and siw. c/walk.c asks the questions. Under the tag interop Linux
// answers in a virtual machine, and -record saves that for the other runs.
package sysfs

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
	"gsiw/tests/interop/vm"
)

func TestMain(m *testing.M) { os.Exit(harness.Main(m)) }

var drivers = []string{"rxe", "siw"}

func recording(driver string) string { return "testdata/" + driver + ".txt" }

func TestRecorded(t *testing.T) {
	met := map[string]bool{}
	for _, driver := range drivers {
		linux, err := os.ReadFile(recording(driver))
		if err != nil {
			t.Fatal(err)
		}
		maps.Copy(met, compare(t, driver, string(linux)))
	}
	for _, d := range departures {
		if !met[d.question] {
			t.Errorf("nothing meets the departure %s", d.question)
		}
	}
}

func walk(t *testing.T, driver string) []string {
	return []string{harness.C(t, "walk"), driver + "0"}
}

// onGsiwd runs the program on an interface that has the guest's addresses.
func onGsiwd(t *testing.T, driver string) string {
	s := harness.New(t)
	s.NeedNamespace()
	s.Admin("sh", "-ec", `ip link set $1 down; ip address flush $1; ip link set $1 address 52:54:c0:00:02:02 up
		ip address add $2/24 dev $1; ip address add $3/64 dev $1`, "sh", harness.MainInterface, vm.GuestAddr, vm.GuestAddr6)
	s.Await("the link", func() bool {
		return strings.Contains(s.Exec("ip", "link", "show", harness.MainInterface).Stdout, "state UP")
	})
	return mask(s.Run("--device "+driver+",netdev="+harness.MainInterface, walk(t, driver)...).OK().Stdout)
}

// chosen matches the numbers that a kernel is free to choose: those of objects,
// rdma_cm's minor, and the index of a device.
var chosen = regexp.MustCompile(`(\b(?:pid|comm|lqpn|pdn|cqn|mrn|ctxn|srqn|cm-idn|netdev_index) |device 10:|"10:|=10\$MINOR=)[\d-]+|(\t)\d+: `)

func mask(output string) string { return chosen.ReplaceAllString(output, "${1}${2}") }

func answers(output string) map[string]string {
	all := map[string]string{}
	for line := range strings.Lines(output) {
		question, answer, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
		all[question] = answer
	}
	return all
}

// compare fails the test for each answer that differs and is no departure. It
// returns the departures that it met.
func compare(t *testing.T, driver, linuxOutput string) (met map[string]bool) {
	t.Helper()
	linux, gsiwd := answers(mask(linuxOutput)), answers(onGsiwd(t, driver))
	questions := maps.Clone(linux)
	maps.Copy(questions, gsiwd)
	met = map[string]bool{}
	for _, q := range slices.Sorted(maps.Keys(questions)) {
		if linux[q] == gsiwd[q] {
			continue
		}
		if n := slices.IndexFunc(departures, func(d departure) bool { return d.covers(q, gsiwd[q]) }); n >= 0 {
			met[departures[n].question] = true
		} else {
			t.Errorf("%s: %s\n\tLinux: %s\n\tgsiwd: %s", driver, q, linux[q], gsiwd[q])
		}
	}
	return met
}
