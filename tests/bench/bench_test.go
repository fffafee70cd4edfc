//go:build bench

// Package bench is `make bench`. Each case runs beside its peer, turn and turn
// about, and the medians are printed with their ratio. It is written as a test
// for the sake of the harness: it fails if a program does, but never on a figure.
package bench

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"gsiw/tests/internal/harness"
)

var (
	cases  = flag.String("cases", "", "run only the cases whose names match this `regexp`")
	rounds = flag.Int("rounds", 5, "how many times to measure each case")
)

func TestMain(m *testing.M) {
	status := harness.Main(m)
	if *chartFile != "" {
		if err := drawChart(); err != nil {
			log.Fatal(err)
		}
	}
	os.Exit(status)
}

// A trial measures something once. What it starts ends with t.
type trial func(t *testing.T) figures

// figures are the results of a trial. Only those of latency have a tail.
type figures struct {
	value float64
	tail  float64 // the 99th percentile
}

// A row is one case, and one line of the report.
type row struct {
	name  string
	unit  string
	trial trial
	// peer is shared among rows, and then measured once for them all.
	peer *peer
	// target is for the ratio to the peer, or without one for the value.
	target target
	// tail, if set, is for the ratio of the tail to the value.
	tail target
}

// A peer is what a row is compared with.
type peer struct {
	name  string
	trial trial
}

// A target is a bound. The zero value is none.
type target struct {
	sign  string
	bound float64
}

func atLeast(bound float64) target { return target{">=", bound} }
func atMost(bound float64) target  { return target{"<=", bound} }

func (g target) judge(x float64) string {
	switch {
	case g == target{}:
		return ""
	case g.sign == ">=" && x >= g.bound, g.sign == "<=" && x <= g.bound:
		return fmt.Sprintf("%s %v  met", g.sign, g.bound)
	}
	return fmt.Sprintf("%s %v  MISSED", g.sign, g.bound)
}

// selected returns the rows that -cases asks for.
func selected(t *testing.T, rows []row) []row {
	t.Helper()
	pattern, err := regexp.Compile(*cases)
	if err != nil {
		t.Fatalf("-cases: %v", err)
	}
	return slices.DeleteFunc(rows, func(r row) bool { return !pattern.MatchString(r.name) })
}

// samples are the results of one trial, a round each.
type samples []figures

func (s *samples) add(t *testing.T, name string, measure trial) {
	t.Helper()
	t.Run(name, func(t *testing.T) { *s = append(*s, measure(t)) })
}

// measure runs the selected rows and their peers in rounds, so that a change
// in the machine's speed falls on them all, and then reports them.
func measure(t *testing.T, rounds int, rows []row) {
	t.Helper()
	rows = selected(t, rows)
	ours, theirs := make([]samples, len(rows)), map[*peer]samples{}
	for round := range rounds {
		for i, r := range rows {
			if s := theirs[r.peer]; r.peer != nil && len(s) <= round {
				s.add(t, r.peer.name, r.peer.trial)
				theirs[r.peer] = s
			}
			ours[i].add(t, r.name, r.trial)
		}
	}
	for i, r := range rows {
		r.report(ours[i], theirs[r.peer])
	}
}

func (r row) report(ours, theirs samples) {
	if len(ours) == 0 || r.peer != nil && len(theirs) == 0 {
		return // the test has failed, and says why
	}
	values, tails := ours.sorted()
	judged, comparison := median(values), ""
	if r.peer != nil {
		peerValues, _ := theirs.sorted()
		judged /= median(peerValues)
		comparison = fmt.Sprintf("%5.2fx %s (%s)", judged, r.peer.name, short(median(peerValues)))
		if r.target != (target{}) {
			points = append(points, point{r.name, r.target.score(judged)})
		}
	}
	printLine(r.name, values, r.unit, comparison, r.target.judge(judged))
	if tail := median(tails); tail > 0 {
		ratio := tail / median(values)
		printLine("  99th percentile", tails, r.unit, fmt.Sprintf("%5.2fx the median", ratio), r.tail.judge(ratio))
	}
}

func printLine(name string, sorted []float64, unit, comparison, verdict string) {
	spread := fmt.Sprintf("[%s, %s]", short(sorted[0]), short(sorted[len(sorted)-1]))
	fmt.Printf("%-24s %6s %-6s %-16s %-34s %s\n", name, short(median(sorted)), unit, spread, comparison, verdict)
}

func (s samples) sorted() (values, tails []float64) {
	for _, f := range s {
		values, tails = append(values, f.value), append(tails, f.tail)
	}
	slices.Sort(values)
	slices.Sort(tails)
	return values, tails
}

func median(sorted []float64) float64 { return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2 }

// short gives three digits, and no exponent.
func short(x float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

// numbers returns what the groups of a pattern match in a text.
func numbers(t *testing.T, text, pattern string) (values []float64) {
	t.Helper()
	match := regexp.MustCompile("(?m)" + pattern).FindStringSubmatch(text)
	if match == nil {
		t.Fatalf("nothing matches %q in:\n%s", pattern, text)
	}
	for _, group := range match[1:] {
		x, err := strconv.ParseFloat(group, 64)
		if err != nil {
			t.Fatal(err)
		}
		values = append(values, x)
	}
	return values
}
