package harness

import "regexp"

// checkFlags go to every `gsiwd run` once CheckAll has been called.
var checkFlags string

var (
	deviceFlag = regexp.MustCompile(`--device \S+`)
	finding    = regexp.MustCompile(`(?m)^gsiwd: (error|warning): [a-z-]+: .*\n(    .*\n)+`)
)

// CheckAll has every program run under --check, and any finding fail its test, unless
// one of the values for --allow covers it. It is for TestMain to call.
func CheckAll(allowed []string) {
	checkFlags = "--check "
	for _, a := range allowed {
		checkFlags += "--allow " + a + " "
	}
}

// withChecks also lifts the limit on locked memory, as a cluster does, and as a test could not.
func withChecks(flags string) string {
	if checkFlags == "" {
		return flags
	}
	return checkFlags + deviceFlag.ReplaceAllString(flags, "$0,memlock=unlimited")
}

func (p *Process) expectNoFinding() {
	if checkFlags != "" {
		for _, text := range finding.FindAllString(p.result().Stderr, -1) {
			p.sandbox.t.Errorf("a finding that is not listed:\n%s", text)
		}
	}
}
