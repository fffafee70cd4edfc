package annotate

import (
	"cmp"
	"encoding/json"
	"io"
	"net/url"
	"path"
	"strings"

	"gsiw/internal/check"
	"gsiw/internal/stack"
)

// The objects of SARIF 2.1.0 that are used, under the standard's names.
type (
	sarifLog struct {
		Schema  string `json:"$schema"`
		Version string `json:"version"`
		Runs    []run  `json:"runs"`
	}
	run struct {
		Tool struct {
			Driver toolComponent `json:"driver"`
		} `json:"tool"`
		Results []result `json:"results"`
	}
	toolComponent struct {
		Name    string                `json:"name"`
		Version string                `json:"version"`
		Rules   []reportingDescriptor `json:"rules"`
	}
	reportingDescriptor struct {
		ID       check.Code `json:"id"`
		Short    message    `json:"shortDescription"`
		Full     message    `json:"fullDescription"`
		Help     message    `json:"help"`
		Defaults struct {
			Level check.Severity `json:"level"`
		} `json:"defaultConfiguration"`
	}
	result struct {
		RuleID    check.Code     `json:"ruleId"`
		Level     check.Severity `json:"level"`
		Message   message        `json:"message"`
		Count     int            `json:"occurrenceCount"`
		Locations []location     `json:"locations"`
		Related   []location     `json:"relatedLocations,omitempty"`
		Stacks    []callStack    `json:"stacks,omitempty"`
	}
	message struct {
		Text string `json:"text"`
	}
	location struct {
		Physical struct {
			Artifact struct {
				URI string `json:"uri"`
			} `json:"artifactLocation"`
			Region struct {
				StartLine int `json:"startLine"`
			} `json:"region,omitzero"`
		} `json:"physicalLocation"`
		Logical []logicalLocation `json:"logicalLocations,omitempty"`
		Message message           `json:"message,omitzero"`
		ID      int               `json:"id,omitempty"`
	}
	logicalLocation struct {
		Name string `json:"name"`
	}
	callStack struct {
		Message message      `json:"message"`
		Frames  []stackFrame `json:"frames"`
	}
	stackFrame struct {
		Location location `json:"location"`
		Module   string   `json:"module"`
	}
)

// In a message, braces mark a placeholder and brackets a link (SARIF 3.11.5 and 3.11.6).
var escapeMessage = strings.NewReplacer("{", "{{", "}", "}}", "[", `\[`, "]", `\]`).Replace

func plain(text string) message { return message{escapeMessage(text)} }

// SARIF writes a log with every code, and the findings. Version is gsiwd's.
func SARIF(w io.Writer, version string, findings []check.Finding) error {
	r := run{Results: []result{}} // null would mean that the tool did not run
	r.Tool.Driver = toolComponent{Name: "gsiwd", Version: version}
	for _, rule := range check.Rules {
		d := reportingDescriptor{ID: rule.Code, Short: plain(rule.Summary), Full: plain(rule.Explanation), Help: plain(rule.Advice)}
		d.Defaults.Level = rule.Severity
		r.Tool.Driver.Rules = append(r.Tool.Driver.Rules, d)
	}
	for _, f := range findings {
		r.Results = append(r.Results, resultOf(f))
	}
	out := json.NewEncoder(w)
	out.SetIndent("", "  ")
	return out.Encode(sarifLog{"https://json.schemastore.org/sarif-2.1.0.json", "2.1.0", []run{r}})
}

func resultOf(f check.Finding) result {
	r := result{RuleID: f.Code, Level: f.Severity, Message: plain(describe(f)), Count: max(f.Count, 1)}
	// GitHub refuses a whole log for one result that has no location.
	r.Locations = []location{locationOf(bestFrame(f.Sites, cmp.Or(f.Comm, "unknown")))}
	for i, site := range f.Sites {
		s := callStack{Message: plain(site.Role)}
		for _, frame := range site.Stack {
			s.Frames = append(s.Frames, stackFrame{locationOf(frame), frame.Module})
		}
		related := locationOf(bestFrame(f.Sites[i:i+1], f.Comm))
		related.Message, related.ID = s.Message, i+1
		r.Stacks, r.Related = append(r.Stacks, s), append(r.Related, related)
	}
	return r
}

// bestFrame prefers the user's own source to a header or library of the system's.
func bestFrame(sites []check.Site, program string) stack.Frame {
	if f, ok := sourceOf(sites, func(file string) bool { return !strings.HasPrefix(file, "/usr/include/") }); ok {
		return f
	}
	if len(sites) > 0 && len(sites[0].Stack) > 0 {
		return sites[0].Stack[0]
	}
	return stack.Frame{Module: program}
}

func locationOf(f stack.Frame) (l location) {
	uri := url.URL{Path: cmp.Or(f.File, f.Module)}
	if path.IsAbs(uri.Path) {
		uri.Scheme = "file"
	}
	l.Physical.Artifact.URI, l.Physical.Region.StartLine = uri.String(), f.Line
	if f.Function != "" {
		l.Logical = []logicalLocation{{f.Function}}
	}
	return l
}
