package annotate

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"gsiw/internal/check"
)

// The runner reads a command up to the end of its line, and a property up to a comma or "::".
var (
	escapeData     = strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A").Replace
	escapeProperty = strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A", ":", "%3A", ",", "%2C").Replace
)

// GitHub returns the line that makes a finding an annotation, when a step prints it. It
// is placed at the innermost call whose source is in the job's workspace, if there is one.
func GitHub(f check.Finding, workspace string) string {
	properties := "title=" + escapeProperty("gsiwd: "+string(f.Code))
	if frame, ok := sourceOf(f.Sites, func(file string) bool { return within(workspace, file) != "" }); ok {
		properties += fmt.Sprintf(",file=%s,line=%d", escapeProperty(within(workspace, frame.File)), frame.Line)
	}
	return fmt.Sprintf("::%s %s::%s", f.Severity, properties, escapeData(describe(f)))
}

// within returns the path from dir of a file that lies in it, or "".
func within(dir, file string) string {
	if !filepath.IsAbs(file) { // as from -ffile-prefix-map
		file = filepath.Join(dir, file)
	}
	path, _ := filepath.Rel(dir, file)
	if _, err := os.Stat(file); err != nil || !filepath.IsLocal(path) {
		return ""
	}
	return path
}
