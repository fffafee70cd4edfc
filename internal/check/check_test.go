package check

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"gsiw/internal/stack"
	"gsiw/internal/uapi"
)

// The checker as a whole is tested with real programs, in tests/check_test.go.

func TestParseAllowance(t *testing.T) {
	for text, want := range map[string]Allowance{
		"key-mixup":                           {KeyMixup, ""},
		" Key_Mixup , comm = Server ":         {KeyMixup, "Server"},
		"key-mixup,comm=qemu-system-x86_64":   {KeyMixup, "qemu-system-x86"},
		"":                                    {},
		"key":                                 {},
		"key-mixup,":                          {},
		"key-mixup,comm=":                     {},
		"key-mixup,over-limit":                {},
		"key-mixup,comm=server,comm=listener": {},
	} {
		if got, err := ParseAllowance(text); got != want || (err == nil) != (want != Allowance{}) {
			t.Errorf("%q gives %v and %v, want %v", text, got, err, want)
		}
	}
}

func TestNamesStayText(t *testing.T) {
	f := Finding{
		Code: KeyMixup, Severity: Error, Device: "rxe0", PID: 7, Comm: "a\n\x1b[1m", Message: "what", Advice: "how",
		Sites: []Site{at("posted", stack.Stack{{Function: "f\r", File: "/src/a.c", Line: 3}, {Function: "main", File: "a.c", Line: 9}})},
	}
	want := `error: key-mixup: rxe0 pid 7 (a\n\x1b[1m): what` + "\n    " + `posted at f\r, a.c:3, from main, a.c:9` + "\n    how"
	if f.String() != want {
		t.Errorf("got\n%s\nwant\n%s", f, want)
	}
}

func TestEveryRuleIsWhole(t *testing.T) {
	for _, r := range Rules {
		if found, _ := Lookup(string(r.Code)); found != r || slices.Contains([]string{string(r.Severity), r.Summary, r.Explanation, r.Advice, r.Wrong, r.Right}, "") {
			t.Errorf("%s is there twice, or lacks a part", r.Code)
		}
	}
}

func TestClaimsFindEveryOverlap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var set claims
		var live []*work
		for range 50 {
			if len(live) > 0 && rapid.Bool().Draw(t, "remove") {
				w := rapid.SampledFrom(live).Draw(t, "which")
				set.remove(w)
				live = without(live, w)
				continue
			}
			start := rapid.Uint64Range(0, 200).Draw(t, "start")
			w := &work{pieces: []piece{{span: span{start, start + rapid.Uint64Range(1, 20).Draw(t, "length")}}}}
			clashes := func(other *work) bool { return touches(other.pieces, w.pieces[0].span) }
			switch other := set.add(w); {
			case other == nil && !slices.ContainsFunc(live, clashes):
				live = append(live, w)
			case other == nil || !clashes(other) || !slices.Contains(live, other):
				t.Fatalf("%v is said to meet %p in %v", w.pieces, other, set)
			}
		}
	})
}

func TestLosses(t *testing.T) {
	page := uint64(os.Getpagesize())
	file := uapi.FileID{Dev: unix.Mkdev(0, 1), Ino: 42}
	mappings := parseMappings(fmt.Sprintf(`%x-%x rw-p 00000000 00:00 0          [heap]
%x-%x rw-p 00000000 00:00 0
VmFlags: rd wr mr dc
%x-%x rw-s %08x 00:01 42         /memfd:a b (deleted)
`, 10*page, 20*page, 30*page, 40*page, 40*page, 50*page, 100*page))
	if len(mappings) != 3 || mappings[0].dontFork || !mappings[1].dontFork || mappings[2].file != file {
		t.Fatalf("the mappings are %+v", mappings)
	}
	for _, c := range []struct {
		name   string
		change uapi.Change
		want   string // pages; * if the same ones may come back
	}{
		{"unmap across two", uapi.Change{Kind: uapi.Unmap, Addr: 35 * page, Length: 10*page - 1}, "35-40 40-45*"},
		{"unmap nothing", uapi.Change{Kind: uapi.Unmap, Addr: 20 * page, Length: 10 * page}, ""},
		{"discard private", uapi.Change{Kind: uapi.Discard, Addr: 35 * page, Length: 10 * page}, "35-40"},
		{"discard shared", uapi.Change{Kind: uapi.Discard, Addr: 35 * page, Length: 10 * page, Shared: true}, "40-45"},
		{"grow in place", uapi.Change{Kind: uapi.Grow, Addr: 10 * page, Length: 10 * page, NewLength: 20 * page}, ""},
		{"grow and move", uapi.Change{Kind: uapi.Grow, Addr: 10 * page, Length: 10 * page, NewLength: 20*page + 1}, "10-20"},
		{"ask for the break", uapi.Change{Kind: uapi.Break}, ""},
		{"raise the break", uapi.Change{Kind: uapi.Break, Addr: 25 * page}, ""},
		{"lower the break", uapi.Change{Kind: uapi.Break, Addr: 15*page + 1}, "16-20"},
		{"detach", uapi.Change{Kind: uapi.Detach, Addr: 40 * page}, "40-50*"},
		{"detach no segment", uapi.Change{Kind: uapi.Detach, Addr: 30 * page}, ""},
		{"truncate", uapi.Change{Kind: uapi.Cut, File: file, Addr: 105*page + 1, Length: math.MaxUint64}, "46-50"},
		{"extend", uapi.Change{Kind: uapi.Cut, File: file, Addr: 200 * page, Length: math.MaxUint64}, ""},
		{"punch within a page", uapi.Change{Kind: uapi.Cut, File: file, Addr: 100*page + 1, Length: 9}, ""},
		{"truncate another", uapi.Change{Kind: uapi.Cut, File: uapi.FileID{Ino: 1}, Length: math.MaxUint64}, ""},
	} {
		var got []string
		for _, s := range losses(c.change, mappings) {
			if got = append(got, fmt.Sprint(s.start/page, "-", s.end/page)); s.was != nil {
				got[len(got)-1] += "*"
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s loses %v, want %q", c.name, got, c.want)
		}
	}
}

func TestThreadStates(t *testing.T) {
	line := func(nr int, first, second uint64) string {
		return fmt.Sprintf("%d %#x %#x 0x0 0x0 0x0 0x0 0x7ffc 0x7f00\n", nr, first, second)
	}
	for text, want := range map[string]state{
		"running\n":                          running,
		"-1 0x7ffc 0x7f00\n":                 running,
		"":                                   running,
		line(unix.SYS_IOCTL, 3, 0):           running,
		line(unix.SYS_CLOCK_NANOSLEEP, 0, 0): sleeping,
		line(unix.SYS_PPOLL, 0, 0):           sleeping,
		line(unix.SYS_PPOLL, 0x1000, 1):      blocked,
		line(unix.SYS_FUTEX, 0x1000, 0):      blocked,
	} {
		if got := parseThread(text).state(); got != want {
			t.Errorf("%q is in state %d, want %d", text, got, want)
		}
	}
	if waiter := parseThread(line(unix.SYS_FUTEX, 0x1050, 0)); !waiter.sleepsOn(span{0x1000, 0x1051}) || waiter.sleepsOn(span{0x1000, 0x1050}) {
		t.Error("the futex is not where the thread waits")
	}
	if a := activityOf(os.Getpid()); a.state == gone || a.cpu == 0 {
		t.Errorf("this process is %+v", a)
	}
}
