package explain

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"gsiw/internal/trace"
	"gsiw/verbs"
)

var (
	//go:embed page/page.html
	pageHTML string
	//go:embed page/page.css
	pageCSS string
	//go:embed page/story.js
	storyJS string
	//go:embed page/detail.js
	detailJS string
	//go:embed page/page.js
	pageJS string
)

// maxPageEvents keeps the diagram below the height that browsers can scroll.
const maxPageEvents = 500_000

// pageEvent is an Event for the page's script. Its keys are short, as there are many.
type pageEvent struct {
	Record  int        `json:"n"`
	Micros  int64      `json:"t"`
	Kind    trace.Kind `json:"k,omitempty"`
	Way     way        `json:"w"`
	From    int        `json:"f"` // in pageTables.Parties
	To      int        `json:"o"`
	Text    string     `json:"x"`
	Trouble Trouble    `json:"e,omitempty"`
	Note    string     `json:"y,omitempty"`
	Request trace.ID   `json:"r,omitempty"`
	Cause   trace.ID   `json:"c,omitempty"`
	State   string     `json:"s,omitempty"`
	Details []string   `json:"d,omitempty"`
	Bytes   []byte     `json:"b,omitempty"`
	Parts   [][2]int   `json:"p,omitempty"` // the place in pageTables.Layouts, and the offset
}

type pageParty struct {
	Name string    `json:"name"`
	Node string    `json:"node"`
	Host string    `json:"host"`
	QPN  verbs.QPN `json:"qpn"`
	Port uint16    `json:"port"`
	PID  int       `json:"pid"`
}

// pageTables is what the events share. It follows them, so that they can stream.
type pageTables struct {
	Title   string          `json:"title"`
	Summary string          `json:"summary"`
	Parties []pageParty     `json:"parties"`
	Layouts []*trace.Layout `json:"layouts"`

	parties map[Party]int
	layouts map[*trace.Layout]int
}

// intern returns the place of a key's value in a list, adding it if need be.
func intern[K comparable, V any](places map[K]int, list *[]V, key K, value func() V) int {
	n, ok := places[key]
	if !ok {
		n, *list = len(*list), append(*list, value())
		places[key] = n
	}
	return n
}

func (t *pageTables) party(p Party) int {
	return intern(t.parties, &t.Parties, p, func() pageParty { return pageParty{p.String(), p.Node, p.Host, p.QPN, p.Port, p.PID} })
}

func (t *pageTables) event(e *Event, counts *tally) pageEvent {
	out := pageEvent{
		Record: e.Record, Kind: e.Kind, Way: e.way(), From: t.party(e.From), To: t.party(e.To),
		Text: e.Text, Trouble: e.Trouble, Note: e.Note, Request: e.Request, Cause: e.Cause, State: e.State, Details: e.Details,
	}
	if e.Text != "" {
		out.Micros = e.Time.Sub(counts.start).Microseconds()
	}
	var parts []part
	out.Bytes, parts = e.dissect()
	for _, p := range parts {
		out.Parts = append(out.Parts, [2]int{intern(t.layouts, &t.Layouts, p.Layout, func() *trace.Layout { return p.Layout }), p.offset})
	}
	return out
}

// WriteHTML writes the events that f selects as one self-contained page, and
// returns a summary. If the story ends in an error, the page has what came before.
//
// Text from the file reaches the page only inside JSON, in which encoding/json
// escapes '<', and the script gives it to the document only as text.
func WriteHTML(out io.Writer, story Story, f Filter, title string) (summary string, err error) {
	script := storyJS + detailJS + pageJS
	fill := strings.NewReplacer("{{style}}", pageCSS, "{{style hash}}", hashOf(pageCSS), "{{script}}", script, "{{script hash}}", hashOf(script))
	before, after, _ := strings.Cut(pageHTML, "{{data}}")

	w := bufio.NewWriter(out) // which keeps its first error for Flush
	_, _ = w.WriteString(fill.Replace(before) + `{"events":[`)
	tables := &pageTables{Title: title, parties: map[Party]int{}, layouts: map[*trace.Layout]int{}}
	err = tables.writeEvents(w, story, f)
	_, _ = w.WriteString(`],"tables":`)
	err = cmp.Or(err, json.NewEncoder(w).Encode(tables))
	_, _ = w.WriteString("}" + fill.Replace(after))
	return tables.Summary, cmp.Or(err, w.Flush())
}

func (t *pageTables) writeEvents(w *bufio.Writer, story Story, f Filter) error {
	var counts tally
	defer func() { t.Summary = counts.summary() + t.Summary }()
	encoder := json.NewEncoder(w)
	for e, err := range story {
		switch {
		case err != nil:
			t.Summary = fmt.Sprintf(" The rest cannot be read: %v.", err)
			return err
		case !counts.admit(&e, f):
			continue
		case counts.shown > maxPageEvents:
			t.Summary = fmt.Sprintf(" The page has the first %d; choose others with a filter.", maxPageEvents)
			continue
		case counts.shown > 1:
			_ = w.WriteByte(',')
		}
		if err := encoder.Encode(t.event(&e, &counts)); err != nil {
			return err
		}
	}
	return counts.check(f)
}

// hashOf names inline code in the page's content security policy.
func hashOf(code string) string {
	sum := sha256.Sum256([]byte(code))
	return "sha256-" + base64.StdEncoding.EncodeToString(sum[:])
}
