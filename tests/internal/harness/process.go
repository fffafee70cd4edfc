package harness

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A launch is all that it takes to start a program, here or in an agent.
type launch struct {
	Path           string
	Argv, Env      []string
	Dir            string
	Stdout, Stderr string // files
}

// command prepares the program in a process group of its own.
func (l launch) command() (cmd *exec.Cmd, closeFiles func(), err error) {
	stdout, outErr := os.OpenFile(l.Stdout, os.O_WRONLY|os.O_APPEND, 0)
	stderr, errErr := os.OpenFile(l.Stderr, os.O_WRONLY|os.O_APPEND, 0)
	cmd = &exec.Cmd{
		Path: l.Path, Args: l.Argv, Env: l.Env, Dir: l.Dir, Stdout: stdout, Stderr: stderr,
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL},
	}
	return cmd, func() { _, _ = stdout.Close(), stderr.Close() }, errors.Join(outErr, errErr)
}

// A Process is a running program. If the test fails, its output is logged.
type Process struct {
	// PID is its process id, and that of its process group.
	PID int

	sandbox *Sandbox
	host    *Host // nil outside a Host
	launch  launch
	done    chan struct{}
	status  int
}

func (s *Sandbox) newProcess(argv []string) *Process {
	s.t.Helper()
	id := s.serial.Add(1)
	p := &Process{sandbox: s, done: make(chan struct{}), launch: launch{
		Path: Tool(s.t, argv[0]), Argv: argv, Env: slices.Clone(s.Env), Dir: s.Dir,
		Stdout: s.WriteFile(fmt.Sprintf(".%d.out", id), ""),
		Stderr: s.WriteFile(fmt.Sprintf(".%d.err", id), ""),
	}}
	s.t.Cleanup(func() {
		if p.PID == 0 {
			return
		}
		if !p.Exited() {
			_ = unix.Kill(-p.PID, unix.SIGKILL) // it may have ended by now
			p.waitFor(s.Timeout)
		}
		p.expectKnownFindings()
		if s.t.Failed() {
			s.t.Log(p.result())
		}
	})
	return p
}

func (p *Process) exited(status int) {
	p.status = status
	close(p.done)
}

// Exited reports whether the program has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *Process) waitFor(limit time.Duration) bool {
	select {
	case <-p.done:
		return true
	case <-time.After(limit):
		return false
	}
}

// Wait waits for the program to end, and fails the test if that takes too long.
func (p *Process) Wait() Result {
	p.sandbox.t.Helper()
	if !p.waitFor(p.sandbox.Timeout) {
		p.sandbox.t.Fatalf("%s still runs after %v", p.launch.Argv[0], p.sandbox.Timeout)
	}
	return p.result()
}

// Signal sends a signal to the program, but not to its children.
func (p *Process) Signal(sig syscall.Signal) {
	p.sandbox.t.Helper()
	p.sandbox.check(unix.Kill(p.PID, sig))
}

// Output returns what the program has printed so far, on both streams.
func (p *Process) Output() string { return p.result().Output() }

// AwaitOutput waits until the program has printed text. C programs must flush,
// or run under `stdbuf -oL`.
func (p *Process) AwaitOutput(text string) *Process {
	p.sandbox.t.Helper()
	return p.await(fmt.Sprintf("print %q", text), func() bool { return strings.Contains(p.Output(), text) })
}

// AwaitListening waits until the program or a child listens on a TCP socket
// or, if a Host started it, on an rdma_cm id.
func (p *Process) AwaitListening() *Process {
	p.sandbox.t.Helper()
	return p.await("listen", func() bool {
		group := slices.DeleteFunc(allProcesses(), func(pid int) bool {
			pgid, err := unix.Getpgid(pid)
			return err != nil || pgid != p.PID
		})
		return slices.ContainsFunc(group, listensOnTCP) ||
			slices.ContainsFunc(group, usesRDMACM) && p.host != nil && p.host.listensOnCM(group)
	})
}

func (p *Process) await(action string, condition func() bool) *Process {
	p.sandbox.t.Helper()
	p.sandbox.Await(p.launch.Argv[0]+" to "+action, func() bool {
		exited := p.Exited()
		if condition() {
			return true
		}
		if exited {
			p.sandbox.t.Fatalf("%s ended with status %d, and did not %s", p.launch.Argv[0], p.status, action)
		}
		return false
	})
	return p
}

func usesRDMACM(pid int) bool {
	maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	return strings.Contains(string(maps), "librdmacm")
}

func allProcesses() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// A Result is how a program ended. Its checks stop the test when they fail.
type Result struct {
	Stdout, Stderr string
	// Status is the exit status, or 128 plus the number of a fatal signal.
	Status int

	t    testing.TB
	argv []string
}

func (p *Process) result() Result {
	r := Result{Status: -1, t: p.sandbox.t, argv: p.launch.Argv}
	if p.Exited() {
		r.Status = p.status
	}
	stdout, _ := os.ReadFile(p.launch.Stdout)
	stderr, _ := os.ReadFile(p.launch.Stderr)
	r.Stdout, r.Stderr = string(stdout), string(stderr)
	return r
}

// Output returns standard output followed by standard error.
func (r Result) Output() string { return r.Stdout + r.Stderr }

func (r Result) String() string {
	const keep = 6000
	text := r.Output()
	if len(text) > 2*keep {
		text = text[:keep] + "\n[...]\n" + text[len(text)-keep:]
	}
	return fmt.Sprintf("$ %s\n%s[status %d]", strings.Join(r.argv, " "), text, r.Status)
}

// OK checks that the program succeeded.
func (r Result) OK() Result {
	r.t.Helper()
	return r.Exits(0)
}

// Exits checks the program's status.
func (r Result) Exits(status int) Result {
	r.t.Helper()
	if r.Status != status {
		r.t.Fatalf("%s ended with status %d, want %d", r.argv[0], r.Status, status)
	}
	return r
}

// Contains checks that the program printed each text.
func (r Result) Contains(texts ...string) Result {
	r.t.Helper()
	for _, text := range texts {
		if !strings.Contains(r.Output(), text) {
			r.t.Fatalf("%s did not print %q", r.argv[0], text)
		}
	}
	return r
}

// Lacks checks that the program printed none of the texts.
func (r Result) Lacks(texts ...string) Result {
	r.t.Helper()
	for _, text := range texts {
		if strings.Contains(r.Output(), text) {
			r.t.Fatalf("%s printed %q", r.argv[0], text)
		}
	}
	return r
}

// Matches checks that the output matches each regular expression, in which ^
// and $ match at every line.
func (r Result) Matches(patterns ...string) Result {
	r.t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(r.Output()) {
			r.t.Fatalf("%s printed nothing that matches %q", r.argv[0], pattern)
		}
	}
	return r
}

// JSON decodes standard output into v.
func (r Result) JSON(v any) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.Stdout), v); err != nil {
		r.t.Fatalf("the output of %s: %v", r.argv[0], err)
	}
}
