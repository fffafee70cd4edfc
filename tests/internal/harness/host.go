package harness

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
)

// A Host is one `gsiwd run`, in which a test starts programs. Its COMMAND is an
// agent: a copy of the test binary, which takes launches on standard input.
type Host struct {
	// Gsiwd is the `gsiwd run` itself.
	Gsiwd *Process

	sandbox  *Sandbox
	requests *os.File
	mu       sync.Mutex    // one launch at a time
	starting chan *Process // the launch that the agent has yet to answer
	started  chan string   // its answer: an error, or ""
}

// A notice is the agent's word that a program has started, could not, or has ended.
type notice struct {
	PID    int
	Error  string
	Ended  bool
	Status int
}

// Host starts `gsiwd run FLAGS`. Flags are separated by spaces. Unless the test
// calls Stop itself, the run must end well when the test does.
func (s *Sandbox) Host(flags string) *Host {
	s.t.Helper()
	agent := build(s.t, "agent", func(out string) *exec.Cmd {
		return exec.Command("cp", fmt.Sprintf("/proc/%d/exe", os.Getpid()), out)
	})
	agentIn, requests, err := os.Pipe()
	s.check(err)
	notices, agentOut, err := os.Pipe()
	s.check(err)
	h := &Host{sandbox: s, requests: requests, starting: make(chan *Process, 1), started: make(chan string, 1)}
	h.Gsiwd = s.start(runCommand(flags, agent), func(cmd *exec.Cmd) {
		cmd.Env = append(cmd.Env, roleVariable+"="+roleAgent)
		cmd.Stdin, cmd.Stdout = agentIn, agentOut
	})
	_, _ = agentIn.Close(), agentOut.Close()
	go h.follow(notices)
	s.t.Cleanup(func() {
		if h.requests == nil {
			return
		}
		if r := h.Stop(); r.Status != 0 {
			s.t.Errorf("gsiwd run ended with status %d", r.Status)
		}
	})
	return h
}

// follow passes the agent's notices on, until it ends.
func (h *Host) follow(notices io.ReadCloser) {
	running := map[int]*Process{}
	var n notice
	for decoder := json.NewDecoder(notices); decoder.Decode(&n) == nil; {
		if n.Ended {
			running[n.PID].exited(n.Status)
			delete(running, n.PID)
			continue
		}
		if p := <-h.starting; n.Error == "" {
			p.PID, running[n.PID] = n.PID, p
		}
		h.started <- n.Error
	}
	for _, p := range running {
		p.exited(-1)
	}
	close(h.started)
	_ = notices.Close()
}

// Start starts a program that sees the host's devices. `gsiwd inject` and
// `gsiwd status` work from here too.
func (h *Host) Start(argv ...string) *Process {
	t := h.sandbox.t
	t.Helper()
	p := h.sandbox.newProcess(argv)
	p.host = h
	h.mu.Lock()
	defer h.mu.Unlock()
	h.starting <- p
	_ = json.NewEncoder(h.requests).Encode(p.launch) // fails only if the agent is gone, as seen below
	switch problem, alive := <-h.started; {
	case !alive:
		<-h.starting
		t.Fatalf("gsiwd run ended with status %d before %s could start", h.Gsiwd.Wait().Status, argv[0])
	case problem != "":
		t.Fatal(problem)
	}
	return p
}

// Run runs a program to its end.
func (h *Host) Run(argv ...string) Result {
	h.sandbox.t.Helper()
	return h.Start(argv...).Wait()
}

// Stop kills the host's programs and ends the run, which completes its capture
// and prints its report.
func (h *Host) Stop() Result {
	h.sandbox.t.Helper()
	if h.requests != nil {
		_ = h.requests.Close()
		h.requests = nil
	}
	return h.Gsiwd.Wait()
}

// DeviceName returns the name of the host's nth device, counted from 0.
func (h *Host) DeviceName(n int) string {
	h.sandbox.t.Helper()
	return strings.TrimSpace(h.Run("cat", fmt.Sprintf("/sys/class/infiniband_verbs/uverbs%d/ibdev", n)).OK().Stdout)
}

func (h *Host) listensOnCM(pids []int) bool {
	h.sandbox.t.Helper()
	for line := range strings.Lines(h.Run("rdma", "resource", "show", "cm_id").OK().Stdout) {
		owns := func(pid int) bool { return strings.Contains(line, fmt.Sprintf(" pid %d ", pid)) }
		if strings.Contains(line, " state LISTEN ") && slices.ContainsFunc(pids, owns) {
			return true
		}
	}
	return false
}

// serveAgent starts programs on request. They are killed when it returns.
func serveAgent(requests io.Reader, notices io.Writer) int {
	var mu sync.Mutex
	tell := func(n notice) {
		mu.Lock()
		defer mu.Unlock()
		_ = json.NewEncoder(notices).Encode(n) // the test is gone, and our input ends next
	}
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return !strings.HasPrefix(v, "GSIWD_") })
	for decoder := json.NewDecoder(requests); ; {
		var l launch
		if decoder.Decode(&l) != nil {
			return 0
		}
		l.Env = append(l.Env, inherited...)
		cmd, closeFiles, err := l.command()
		if err == nil {
			err = cmd.Start()
		}
		closeFiles()
		if err != nil {
			tell(notice{Error: err.Error()})
			continue
		}
		tell(notice{PID: cmd.Process.Pid})
		go func() { tell(notice{PID: cmd.Process.Pid, Ended: true, Status: exitStatus(cmd.Wait())}) }()
	}
}
