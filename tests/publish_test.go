package tests

import (
	"encoding/json"
	"net/url"
	"strings"
	"syscall"
	"testing"

	"gsiw/tests/internal/harness"
)

// sarifPlaces returns, for each result in a SARIF file, its rule and the line of source that it points at.
func sarifPlaces(t *testing.T, text string) (places []string) {
	t.Helper()
	var log struct {
		Runs [1]struct {
			Results []struct {
				RuleID    string
				Locations [1]struct {
					PhysicalLocation struct {
						ArtifactLocation struct{ URI string }
						Region           struct{ StartLine int }
					}
				}
			}
		}
	}
	if err := json.Unmarshal([]byte(text), &log); err != nil {
		t.Fatal(err)
	}
	for _, r := range log.Runs[0].Results {
		at := r.Locations[0].PhysicalLocation
		uri, err := url.Parse(at.ArtifactLocation.URI)
		if err != nil || at.Region.StartLine == 0 {
			t.Fatalf("%s is at %+v: %v", r.RuleID, at, err)
		}
		places = append(places, r.RuleID+": "+strings.Split(readPage(t, uri.Path), "\n")[at.Region.StartLine-1])
	}
	return places
}

func TestFindingsForOtherTools(t *testing.T) {
	t.Parallel()
	s, program := harness.New(t), harness.C(t, "misuse")
	s.Env = append(s.Env, "GSIWD_ANNOTATE="+s.Dir) // which has none of the source
	serve := s.Start("gsiwd", "serve", "--check", "--socket", "sock", "--sarif", "served").AwaitOutput("ready")
	for _, flags := range []string{"--check", "--check --nodes 1", "--attach sock"} {
		s.Run(flags+" --sarif log", program, "send-buffer-reused").Matches(`^::error title=gsiwd%3A buffer-changed::.*%0Aposted at `)
		if got := sarifPlaces(t, s.ReadFile("log")); len(got) == 0 || !strings.HasPrefix(got[0], "buffer-changed: ") || !strings.Contains(got[0], "ibv_post_send(") {
			t.Errorf("with %s the log has %q", flags, got)
		}
		s.Run(flags+" --sarif log", program, "send-buffer-reused", "fixed").OK().Lacks("::")
		if got := sarifPlaces(t, s.ReadFile("log")); got != nil {
			t.Errorf("with %s the log of a correct program has %q", flags, got)
		}
	}
	serve.Signal(syscall.SIGTERM)
	if serve.Wait().Exits(66); len(sarifPlaces(t, s.ReadFile("served"))) == 0 {
		t.Error("the daemon's own log is empty")
	}

	s.Run("--sarif log", "true").Exits(125).Contains("need --check")
	s.Run("--check --sarif log --report log", "true").Exits(125).Contains("the same file")
	s.Run("--check --sarif missing/log", "echo", "ran").Exits(125).Contains("missing/log").Lacks("ran\n")
}
