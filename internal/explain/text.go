package explain

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// tally counts the events of a story as they go by.
type tally struct {
	start        time.Time
	started      bool
	total, shown int
	troubles     map[Trouble]int
	nodes        map[string]bool
}

// admit counts an event, and reports whether f selects it.
func (t *tally) admit(e *Event, f Filter) bool {
	if t.total++; !t.started && e.Text != "" {
		t.start, t.started = e.Time, true
	}
	if f.Node != "" && e.From.Node != "" {
		if t.nodes == nil {
			t.nodes = map[string]bool{}
		}
		remember(t.nodes, maxMerged, e.From.Node, true)
	}
	if !f.Selects(e) {
		return false
	}
	if t.shown++; e.Trouble != "" {
		if t.troubles == nil {
			t.troubles = map[Trouble]int{}
		}
		t.troubles[e.Trouble]++
	}
	return true
}

// check refuses a filter on a node that the story does not have.
func (t *tally) check(f Filter) error {
	switch {
	case f.Node == "" || t.nodes[f.Node]:
		return nil
	case len(t.nodes) == 0:
		return errors.New("there are no nodes to choose from: a trace has them only under --nodes, or when merged")
	}
	return fmt.Errorf("there is no node %q; the nodes are %s", f.Node, printable(strings.Join(slices.Sorted(maps.Keys(t.nodes)), ", ")))
}

func (t *tally) summary() string {
	if t.total == 0 {
		return "No RoCEv2 or InfiniBand packet, no iWARP stream from its beginning and no record of a trace is in this file."
	}
	events := count(t.total, "event")
	if t.shown != t.total {
		events = fmt.Sprintf("%d of %s", t.shown, events)
	}
	if len(t.troubles) == 0 {
		return events + ", no trouble."
	}
	var kinds []string
	for _, trouble := range slices.Sorted(maps.Keys(t.troubles)) {
		kinds = append(kinds, fmt.Sprintf("%s %d", trouble, t.troubles[trouble]))
	}
	return fmt.Sprintf("%s. Trouble: %s.", events, strings.Join(kinds, ", "))
}

// WriteText prints the events that f selects, a line each, then a summary. With
// fields it adds the structures in their bytes. If the story ends in an error,
// it returns that after printing what came before.
func WriteText(out io.Writer, story Story, f Filter, fields bool) error {
	w := bufio.NewWriter(out)
	var t tally
	for e, err := range story {
		if err != nil {
			return cmp.Or(w.Flush(), err)
		}
		if !t.admit(&e, f) {
			continue
		}
		lines := e.lines(t.start)
		if fields {
			lines = append(lines, e.fieldLines()...)
		}
		for _, line := range lines {
			if _, err := fmt.Fprintln(w, printable(line)); err != nil {
				return err
			}
		}
	}
	_, err := fmt.Fprintln(w, t.summary())
	return cmp.Or(err, w.Flush(), t.check(f))
}

// printable keeps text from a file from commanding the terminal.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, s)
}

func (e *Event) lines(start time.Time) (lines []string) {
	if text := e.Text; text != "" {
		if e.Request != 0 {
			text = fmt.Sprintf("#%d %s", e.Request, text)
		}
		width := 24
		if e.From.Node != "" || e.To.Node != "" {
			width = 39
		}
		lines = append(lines, fmt.Sprintf("%6d %10.6f  %-*s  %s", e.Record, e.Time.Sub(start).Seconds(), width, e.route(), text))
	}
	if e.Trouble != "" {
		lines = append(lines, fmt.Sprintf("%17s  %s: %s", "!!", e.Trouble, e.Note))
	}
	for _, detail := range e.Details {
		lines = append(lines, fmt.Sprintf("%21s%s", "", detail))
	}
	return lines
}

// route says who does something, and to whom.
func (e *Event) route() string {
	from := e.From
	if from.Host == "" && from.PID != 0 {
		from.Host = "rdma_cm"
	}
	program, device := fmt.Sprint("pid ", from.PID), from.String()
	switch way := e.way(); {
	case way == across:
		return fmt.Sprintf("%v > %v", e.From, e.To)
	case way == down && e.From.PID != 0:
		return program + " > " + device
	case way == up && e.From.PID != 0:
		return device + " > " + program
	}
	return device
}

// fieldLines gives each structure its own lines, as many as its fields need.
func (e *Event) fieldLines() (lines []string) {
	const indent, width = 21, 120
	b, parts := e.dissect()
	for _, p := range parts {
		line := fmt.Sprintf("%*s%s:", indent, "", p.Name)
		for _, f := range p.Fields {
			within := b[p.offset:]
			if f.Width == 0 {
				within = p.in(b, parts)
			}
			value, ok := p.Show(f, within)
			if !ok {
				continue
			}
			if field := " " + f.Name + "=" + value; len(line)+len(field) <= width || strings.HasSuffix(line, ":") {
				line += field
			} else {
				lines, line = append(lines, line), fmt.Sprintf("%*s%s", indent+1, "", field)
			}
		}
		lines = append(lines, line)
	}
	return lines
}

func (p Party) String() string {
	switch {
	case p.Node != "":
		return strings.TrimSpace(p.Node + " " + Party{Host: p.Host, QPN: p.QPN, Port: p.Port}.String())
	case p.QPN != 0:
		return fmt.Sprintf("%s QP %d", p.Host, p.QPN)
	case p.Port != 0:
		return net.JoinHostPort(p.Host, strconv.Itoa(int(p.Port)))
	}
	return p.Host
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
