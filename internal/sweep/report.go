package sweep

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"gsiw/control"
	"gsiw/internal/check"
	"gsiw/internal/daemon"
)

// How much of a run's output the text report quotes, and how many of its programs it names.
const shownLines, shownPrograms = 5, 4

// Report is the result of a sweep.
type Report struct {
	Version int      `json:"version"`
	Command string   `json:"command"`
	Results []Result `json:"results"`
	LeftOut uint64   `json:"left_out"` // fault points that were not tried

	Clean *control.Status `json:"-"` // at the end of the clean run

	checked bool
}

// Findings returns the crashes, the hangs and what --check has brought out.
func (r *Report) Findings() []Result {
	return slices.DeleteFunc(slices.Clone(r.Results), func(r Result) bool { return !r.Outcome.bad() })
}

// Checked returns the findings of the clean run and the errors of the others, each once.
func (r *Report) Checked() (all []check.Finding) {
	seen := map[string]bool{}
	for _, result := range slices.Concat([]Result{{Errors: r.Clean.Findings}}, r.Results) {
		for _, f := range result.Errors {
			found := daemon.FindingOf(f)
			if key := fmt.Sprint(found.Code, found.Severity, found.Comm, found.Sites); !seen[key] {
				seen[key], all = true, append(all, found)
			}
		}
	}
	return all
}

func (r *Report) count(o Outcome) (n int) {
	for _, result := range r.Results {
		if result.Outcome == o {
			n++
		}
	}
	return n
}

// headline says what happened, and to whom.
func (r Result) headline() string {
	var names []string
	for _, p := range r.Programs[:min(len(r.Programs), shownPrograms)] {
		names = append(names, p.String())
	}
	if more := len(r.Programs) - len(names); more > 0 {
		names = append(names, fmt.Sprint(more, " more"))
	}
	return strings.TrimSpace(fmt.Sprintf("%s %s (%s)", strings.Join(names, ", "), r.Outcome, r.Detail))
}

// ownLines are gsiwd's part of a run's output. A finding has indented lines too.
var ownLines = regexp.MustCompile(`(?m)^gsiwd: (?:(?:error|warning): .*(?:\n    .*)*|.*)$`)

// errorText returns the errors of --check as a run prints them, but indented.
func (r Result) errorText() (text string) {
	for _, f := range r.Errors {
		text += "  " + strings.ReplaceAll(daemon.FindingOf(f).String(), "\n", "\n  ") + "\n"
	}
	return text
}

func (r Result) howToRepeat() string {
	if r.Reproduced {
		return "reproduced by: " + r.Command
	}
	return fmt.Sprintf("depends on timing; seen in 1 of %d runs of: %s", 1+confirmations, r.Command)
}

// WriteText writes each finding, and then the totals.
func (r *Report) WriteText(w io.Writer) error {
	var b strings.Builder
	for _, f := range r.Findings() {
		fmt.Fprintf(&b, "%s: %s\n", f.headline(), f.Fault)
		b.WriteString(f.errorText())
		lines := strings.FieldsFunc(ownLines.ReplaceAllString(f.Output, ""), func(r rune) bool { return r == '\n' })
		for _, line := range lines[max(0, len(lines)-shownLines):] {
			fmt.Fprintf(&b, "  | %s\n", line)
		}
		fmt.Fprintf(&b, "  %s\n\n", f.howToRepeat())
	}
	var totals []string
	for _, o := range outcomes {
		if n := r.count(o); n != 0 || o != NotReached && (o != Misbehaved || r.checked) {
			totals = append(totals, fmt.Sprint(n, " ", o))
		}
	}
	fmt.Fprintf(&b, "%d tried: %s\n", len(r.Results), strings.Join(totals, ", "))
	if r.LeftOut != 0 {
		fmt.Fprintf(&b, "%d more were not tried; --max-runs sets the bound\n", r.LeftOut)
	}
	_, err := io.WriteString(w, b.String())
	return err
}

// WriteJSON writes every result.
func (r *Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(r)
}

type junitSuite struct {
	XMLName  xml.Name    `xml:"testsuite"`
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string     `xml:"name,attr"`
	Class   string     `xml:"classname,attr"`
	Seconds float64    `xml:"time,attr"`
	Failure *junitNote `xml:"failure"`
	Skipped *junitNote `xml:"skipped"`
	Output  string     `xml:"system-out,omitempty"`
}

type junitNote struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// WriteJUnit writes one test case for each fault, in the XML that CI systems read.
func (r *Report) WriteJUnit(w io.Writer) error {
	suite := junitSuite{
		Name: "gsiwd sweep -- " + r.Command, Tests: len(r.Results),
		Failures: len(r.Findings()), Skipped: r.count(NotReached),
	}
	for _, result := range r.Results {
		c := junitCase{Name: result.Fault, Class: "gsiwd.sweep", Seconds: result.Seconds, Output: result.Output}
		message := result.headline()
		if result.Outcome.bad() {
			c.Failure = &junitNote{message, result.errorText() + result.howToRepeat()}
		} else if result.Outcome == NotReached {
			c.Skipped = &junitNote{Message: message}
		}
		suite.Cases = append(suite.Cases, c)
	}
	text, err := xml.MarshalIndent(struct {
		XMLName xml.Name `xml:"testsuites"`
		Suite   junitSuite
	}{Suite: suite}, "", "  ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, text)
	}
	return err
}
