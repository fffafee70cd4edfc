package differential

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A departure is a difference from one of Linux's drivers that is meant. Its
// patterns apply to the text of one step, less its number. In them ^ and $
// match at every line.
type departure struct {
	name   string // as in the docs, which give the reason
	driver string
	// Wherever Linux prints what matches linux, gsiwd must print ours, in which
	// ${1} is the first group.
	linux, ours string
	// adds, in place of ours, matches a line that gsiwd may print besides.
	adds string
	// parts says that the two are left in different states. Then ours is a
	// pattern too, and if the step differs and both match, the seed ends there.
	parts bool
}

var (
	seedStart = regexp.MustCompile(`(?m)^seed \d+$`)
	stepStart = regexp.MustCompile(`\n\d+ `)
)

// A comparison holds one driver's departures, and counts what it has seen.
type comparison struct {
	departures      []departure
	patterns        map[string]*regexp.Regexp
	met             map[string]int // by the name of a departure
	steps, compared int
}

func (c *comparison) pattern(text string) *regexp.Regexp {
	if c.patterns[text] == nil {
		c.patterns[text] = regexp.MustCompile("(?m)" + text)
	}
	return c.patterns[text]
}

// expected returns what gsiwd should print for a step of Linux's.
func (c *comparison) expected(step string) string {
	for _, d := range c.departures {
		if d.parts || d.adds != "" {
			continue
		}
		if changed := c.pattern(d.linux).ReplaceAllString(step, d.ours); changed != step {
			step = changed
			c.met[d.name]++
		}
	}
	return step
}

// lessAdded returns gsiwd's step without the lines that it may add to Linux's.
func (c *comparison) lessAdded(linux, ours string) string {
	for _, d := range c.departures {
		if d.adds == "" || !c.pattern(d.linux).MatchString(linux) {
			continue
		}
		if changed := c.pattern(`\n\t`+d.adds+`$`).ReplaceAllString(ours, ""); changed != ours {
			ours = changed
			c.met[d.name]++
		}
	}
	return ours
}

func (c *comparison) part(linux, ours string) bool {
	for _, d := range c.departures {
		if d.parts && c.pattern(d.linux).MatchString(linux) && c.pattern(d.ours).MatchString(ours) {
			c.met[d.name]++
			return true
		}
	}
	return false
}

// difference returns the first step of a seed that differs, or -1.
func (c *comparison) difference(linux, ours []string) int {
	c.steps += len(linux)
	for i := range min(len(linux), len(ours)) {
		switch {
		case strings.Contains(linux[i]+ours[i], "BROKEN"):
			return i
		case c.expected(linux[i]) == c.lessAdded(linux[i], ours[i]):
			c.compared++
		case c.part(linux[i], ours[i]):
			return -1
		default:
			return i
		}
	}
	if len(linux) != len(ours) {
		return min(len(linux), len(ours)) - 1
	}
	return -1
}

// sideBySide shows two steps as one, with a mark on the lines that only one has.
func sideBySide(linux, ours string) string {
	var text strings.Builder
	theirs, mine := strings.Split(linux, "\n"), strings.Split(ours, "\n")
	for _, line := range theirs {
		mark := "-"
		if slices.Contains(mine, line) {
			mark = " "
		}
		fmt.Fprintln(&text, mark, line)
	}
	for _, line := range mine {
		if !slices.Contains(theirs, line) {
			fmt.Fprintln(&text, "+", line)
		}
	}
	return text.String()
}

// split returns the steps of each seed of the batch.
func (b batch) split(t *testing.T, output string) (seeds [][]string) {
	t.Helper()
	for _, text := range seedStart.Split(output, -1)[1:] {
		seeds = append(seeds, stepStart.Split(strings.TrimSuffix(text, "\n"), -1)[1:])
	}
	if want := b.last - b.first + 1; len(seeds) != want {
		t.Fatalf("the output has %d seeds, want %d", len(seeds), want)
	}
	return seeds
}

// compare reports the first difference in each seed, and returns how often
// each departure was met.
func (b batch) compare(t *testing.T, linuxOutput, ourOutput string) map[string]int {
	t.Helper()
	c := comparison{patterns: map[string]*regexp.Regexp{}, met: map[string]int{}}
	for _, d := range departures[b.part] {
		if d.driver == b.driver {
			c.departures = append(c.departures, d)
			c.met[d.name] = 0
		}
	}
	linux, ours := b.split(t, linuxOutput), b.split(t, ourOutput)
	agree := 0
	for i := range linux {
		if at := c.difference(linux[i], ours[i]); at >= 0 {
			want := c.expected(linux[i][at])
			t.Errorf("seed %d differs in step %d, where - is Linux and + is gsiwd:\n%s", b.first+i, at, sideBySide(want, c.lessAdded(want, ours[i][at])))
		} else {
			agree++
		}
	}
	t.Logf("%d of %d seeds agree, in %d of %d steps; departures met: %v", agree, len(linux), c.compared, c.steps, c.met)
	return c.met
}
