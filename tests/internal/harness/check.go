package harness

import (
	"regexp"
	"slices"
	"strings"
)

// A Warning is one that a program is known to get from --check.
type Warning struct{ Code, Comm string }

// checking is set by CheckAll.
var checking struct {
	on    bool
	known []Warning
}

var (
	deviceFlag = regexp.MustCompile(`--device \S+`)
	finding    = regexp.MustCompile(`(?m)^gsiwd: (error|warning): ([a-z-]+): .*?\((.*?)\): .*\n(?:    .*\n)+`)
)

// CheckAll has every program run under --check, and any finding but the known warnings
// fail its test. It is for TestMain to call.
func CheckAll(known []Warning) { checking.on, checking.known = true, known }

// withChecks also lifts the limit on locked memory, as a cluster does, and as a test could not.
func withChecks(flags string) string {
	if !checking.on || strings.Contains(flags, "--check") {
		return flags
	}
	return "--check " + deviceFlag.ReplaceAllString(flags, "$0,memlock=unlimited")
}

// checkedEnv keeps UCX from a race of its own: see docs/compatibility.md.
func checkedEnv() []string {
	if !checking.on {
		return nil
	}
	return []string{"UCX_UD_VERBS_TX_MIN_INLINE=96", "UCX_WARN_UNUSED_ENV_VARS=n"}
}

func (p *Process) expectKnownFindings() {
	if !checking.on {
		return
	}
	for _, f := range finding.FindAllStringSubmatch(p.result().Stderr, -1) {
		if f[1] != "warning" || !slices.Contains(checking.known, Warning{f[2], f[3]}) {
			p.sandbox.t.Errorf("a finding that is not listed:\n%s", f[0])
		}
	}
}
