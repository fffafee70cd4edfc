package explain

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
)

// WriteText prints the events that f selects, a line each, then a summary. If
// the story ends in an error, it returns that after printing what came before.
func WriteText(out io.Writer, story Story, f Filter) error {
	w := bufio.NewWriter(out)
	var (
		start        time.Time
		total, shown int
		troubles     = map[Trouble]int{}
	)
	for e, err := range story {
		if err != nil {
			return cmp.Or(w.Flush(), err)
		}
		if total++; total == 1 {
			start = e.Time
		}
		if !f.Selects(&e) {
			continue
		}
		if shown++; e.Trouble != "" {
			troubles[e.Trouble]++
		}
		if _, err := w.WriteString(e.lines(start)); err != nil {
			return err
		}
	}
	fmt.Fprintln(w, summary(total, shown, troubles))
	return w.Flush()
}

func (e *Event) lines(start time.Time) (s string) {
	if e.Text != "" {
		s = fmt.Sprintf("%6d %10.6f  %v > %v  %s\n", e.Record, e.Time.Sub(start).Seconds(), e.From, e.To, e.Text)
	}
	if e.Trouble != "" {
		s += fmt.Sprintf("%17s  %s: %s\n", "!!", e.Trouble, e.Note)
	}
	return s
}

func (p Party) String() string {
	switch {
	case p.Port != 0:
		return net.JoinHostPort(p.Host, strconv.Itoa(int(p.Port)))
	case p.QPN != 0:
		return fmt.Sprintf("%s QP %d", p.Host, p.QPN)
	}
	return p.Host
}

func summary(total, shown int, troubles map[Trouble]int) string {
	if total == 0 {
		return "No RoCEv2 packet, and no iWARP stream from its beginning, is in this file."
	}
	events := count(total, "event")
	if shown != total {
		events = fmt.Sprintf("%d of %s", shown, events)
	}
	if len(troubles) == 0 {
		return events + ", no trouble."
	}
	var kinds []string
	for _, t := range slices.Sorted(maps.Keys(troubles)) {
		kinds = append(kinds, fmt.Sprintf("%s %d", t, troubles[t]))
	}
	return fmt.Sprintf("%s. Trouble: %s.", events, strings.Join(kinds, ", "))
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
