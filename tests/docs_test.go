package tests

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
)

var (
	shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")
	codeSpan   = regexp.MustCompile("`([^`]+)`")
	link       = regexp.MustCompile(`\]\(([^)#]+)[^)]*\)`)
)

func readPage(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func pages(t *testing.T, pattern string) []string {
	paths, err := filepath.Glob(pattern)
	if err != nil || len(paths) == 0 {
		t.Fatalf("no page matches %s: %v", pattern, err)
	}
	return paths
}

// The pages give a server one second to start, so these tests do not share the
// machine with the others.

// Each lesson's command prints all that its table says to look for.
func TestLessons(t *testing.T) {
	for _, path := range pages(t, "../docs/lessons/*.md") {
		t.Run(filepath.Base(path), func(t *testing.T) {
			page := readPage(t, path)
			result := harness.New(t).Exec("sh", "-ec", shellBlock.FindStringSubmatch(page)[1]).OK()
			var sights []string
			for line := range strings.Lines(page) {
				if cells := strings.Split(line, "|"); strings.HasPrefix(line, "|") {
					for _, span := range codeSpan.FindAllStringSubmatch(strings.Join(cells[:min(3, len(cells)-2)], ""), -1) {
						sights = append(sights, span[1])
					}
				}
			}
			if len(sights) == 0 {
				t.Fatal("the lesson names nothing to look for")
			}
			result.Contains(sights...)
		})
	}
}

// The README's make targets are run by .ci/run itself. This runs the rest, with
// stand-ins for the reader's own program and Makefile.
func TestREADME(t *testing.T) {
	s := harness.New(t)
	s.WriteFile("app", "#!/bin/sh\nexec ibv_devinfo\n")
	s.WriteFile("Makefile", "test:\n\t./app\n")
	blocks := shellBlock.FindAllStringSubmatch(readPage(t, "../README.md"), -1)
	if len(blocks) == 0 {
		t.Fatal("the README has no commands")
	}
	for _, block := range blocks {
		s.Exec("sh", "-ec", block[1]).OK()
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	t.Parallel()
	for _, pattern := range []string{"../README.md", "../docs/*.md", "../docs/lessons/*.md"} {
		for _, path := range pages(t, pattern) {
			for _, target := range link.FindAllStringSubmatch(readPage(t, path), -1) {
				if _, err := os.Stat(filepath.Join(filepath.Dir(path), target[1])); err != nil && !strings.Contains(target[1], "://") {
					t.Errorf("%s: %v", path, err)
				}
			}
		}
	}
}

func TestDemoNeedsOnlyTheBinary(t *testing.T) {
	t.Parallel()
	harness.New(t).Exec("env", "-i", harness.Gsiwd(t), "demo").OK().Contains(
		`Its buffer holds "hello"`, `Its memory holds "written from afar"`, `The client now has "kept on the server"`,
		"The word was 40, and is 42", "NAK (sequence error)", "All the bytes arrived: true",
		"The client polls RETRY_EXC_ERR. The server polls WR_FLUSH_ERR, WR_FLUSH_ERR.",
		`the receiver has "later"`, "gsiwd: error: buffer-changed: ", "posted at demo.reuseTooSoon, scenes.go:")
}
