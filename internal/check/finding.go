package check

import (
	"fmt"
	"strconv"
	"strings"

	"gsiw/internal/stack"
	"gsiw/verbs"
)

// Severity says how sure a finding is.
type Severity string

// The severities.
const (
	// Error is wrong on every NIC.
	Error Severity = "error"
	// Warning works by luck or by this NIC's generosity, or is a failure that the
	// program hears of and may have meant.
	Warning Severity = "warning"
)

// Finding is one bug, however often it has been met.
type Finding struct {
	Code     Code
	Severity Severity
	Node     string // "" without nodes
	Device   string
	PID      int
	Comm     string
	QPN      verbs.QPN // 0 if it is about no QP
	Message  string
	Advice   string
	Sites    []Site // those that are known, the most telling first
	Count    int
	PIDs     []int // the latest processes that have met it
}

// Site is a place in a program.
type Site struct {
	Role  string // such as "posted" or "region registered"
	Stack stack.Stack
}

// framesShown is how many frames a site has in text. The innermost is often only a wrapper.
const framesShown = 3

func (s Site) String() string {
	var frames []string
	for _, f := range s.Stack[:min(len(s.Stack), framesShown)] {
		frames = append(frames, f.String())
	}
	return s.Role + " at " + strings.Join(frames, ", from ")
}

// Title returns the first line of String.
func (f Finding) Title() string {
	comm := strconv.Quote(f.Comm) // it is the program's, and may hold anything
	return fmt.Sprintf("%s: %s: %s pid %d (%s): %s", f.Severity, f.Code, strings.TrimSpace(f.Node+" "+f.Device), f.PID, comm[1:len(comm)-1], f.Message)
}

// String returns a few lines, with no character that a terminal would act on.
func (f Finding) String() string {
	lines := []string{f.Title()}
	for _, s := range f.Sites {
		lines = append(lines, s.String())
	}
	return strings.Join(append(lines, f.Advice), "\n    ")
}

// Allowance silences a code, for one program or, if Comm is empty, for all.
type Allowance struct {
	Code Code
	Comm string
}

// ParseAllowance reads CODE[,comm=NAME].
func ParseAllowance(text string) (Allowance, error) {
	const commLength = 15 // Linux cuts a name there
	code, rest, more := strings.Cut(text, ",")
	rule, err := Lookup(code)
	if err != nil || !more {
		return Allowance{Code: rule.Code}, err
	}
	key, comm, _ := strings.Cut(rest, "=")
	if comm = strings.TrimSpace(comm); !strings.EqualFold(strings.TrimSpace(key), "comm") || comm == "" || strings.Contains(comm, ",") {
		return Allowance{}, fmt.Errorf("%q is not CODE or CODE,comm=NAME; allow each code by itself", text)
	}
	return Allowance{rule.Code, comm[:min(len(comm), commLength)]}, nil
}
