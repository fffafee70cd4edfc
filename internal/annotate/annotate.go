// Package annotate writes the findings of the checking mode for tools that show them beside
// a program's source: a SARIF file, and the workflow commands of GitHub Actions.
package annotate

import (
	"strings"

	"gsiw/internal/check"
	"gsiw/internal/stack"
)

// sourceOf returns the first frame of the sites whose source file suits.
func sourceOf(sites []check.Site, suits func(file string) bool) (stack.Frame, bool) {
	for _, site := range sites {
		for _, f := range site.Stack {
			if f.File != "" && suits(f.File) {
				return f, true
			}
		}
	}
	return stack.Frame{}, false
}

// describe is a finding's text without its severity and code, which both formats keep apart.
func describe(f check.Finding) string {
	text := strings.TrimPrefix(f.String(), string(f.Severity)+": "+string(f.Code)+": ")
	return strings.ReplaceAll(text, "\n    ", "\n")
}
