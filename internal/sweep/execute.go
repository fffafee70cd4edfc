package sweep

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gsiw/control"
)

const (
	// markVariable marks the processes of one run, even those that leave its process group.
	markVariable = "GSIWD_SWEEP_RUN"

	keptOutput = 16 << 10

	// grace is how long gsiwd gets to tidy up once its programs are gone.
	grace     = 5 * time.Second
	killPause = 5 * time.Millisecond
)

// run is one finished `gsiwd run`.
type run struct {
	status   int // as a shell gives it
	timedOut bool
	took     time.Duration
	output   string
	report   *control.Status // nil if gsiwd wrote none
}

// execute runs the command under gsiwd, and leaves none of its processes behind.
func (s *sweeper) execute(ctx context.Context, flags []string) (*run, error) {
	dir, err := os.MkdirTemp("", "gsiwd-sweep-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	reportPath := filepath.Join(dir, "report.json")
	mark := markVariable + "=" + dir

	cmd := exec.Command(s.Gsiwd, slices.Concat([]string{"run", "--report", reportPath}, flags, []string{"--"}, s.Command)...)
	cmd.Env = append(os.Environ(), mark)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	r, err := s.supervise(ctx, cmd, mark)
	if err != nil {
		return nil, err
	}
	if data, err := os.ReadFile(reportPath); err == nil && json.Unmarshal(data, &r.report) != nil {
		r.report = nil
	}
	return r, nil
}

func (s *sweeper) supervise(ctx context.Context, cmd *exec.Cmd, mark string) (*run, error) {
	// With a pipe of our own, Wait does not wait for programs left in the background.
	from, to, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = from.Close() }()
	cmd.Stdout, cmd.Stderr = to, to
	start := time.Now()
	if err := errors.Join(cmd.Start(), to.Close()); err != nil {
		return nil, err
	}
	output, ended := make(chan string, 1), make(chan struct{})
	go func() { output <- tail(from) }()
	go func() { _ = cmd.Wait(); close(ended) }() // ProcessState tells the rest

	r := new(run)
	var timeout <-chan time.Time
	if s.Timeout != 0 {
		timeout = time.After(s.Timeout)
	}
	select {
	case <-ended:
	case <-ctx.Done():
	case <-timeout:
		r.timedOut = true
	}
	r.took = time.Since(start)
	s.endProcesses(cmd.Process.Pid, mark)
	<-ended
	_ = from.SetReadDeadline(time.Now().Add(grace)) // in case a writer escaped us
	r.output = <-output
	r.status = cmd.ProcessState.ExitCode()
	if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		r.status = 128 + int(status.Signal())
	}
	return r, context.Cause(ctx)
}

// tail reads to the end and returns the last of what it read.
func tail(from *os.File) string {
	var kept []byte
	chunk := make([]byte, keptOutput)
	for {
		n, err := from.Read(chunk)
		kept = append(kept, chunk[:n]...)
		kept = slices.Delete(kept, 0, max(0, len(kept)-keptOutput))
		if err != nil {
			return strings.ToValidUTF8(string(kept), "?")
		}
	}
}

// endProcesses kills what is left of a run. It spares gsiwd at first, which
// then writes its report and removes its files.
func (s *sweeper) endProcesses(group int, mark string) {
	gsiwd, _ := os.Stat(s.Gsiwd)
	for start := time.Now(); time.Since(start) < 2*grace; time.Sleep(killPause) {
		pids := members(group, mark)
		if len(pids) == 0 {
			return
		}
		for _, pid := range pids {
			exe, _ := os.Stat(fmt.Sprintf("/proc/%d/exe", pid))
			if !os.SameFile(exe, gsiwd) || time.Since(start) > grace {
				_ = unix.Kill(pid, unix.SIGKILL) // it may have ended by now
			}
		}
	}
}

// members lists the live processes that are in the group or bear the mark.
func members(group int, mark string) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
		pgid, _ := unix.Getpgid(pid)
		if bytes.Contains(environ, []byte(mark+"\x00")) || pgid == group && !isZombie(pid) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// isZombie is false for a process whose first thread has exited while others run.
func isZombie(pid int) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return bytes.Contains(status, []byte("\nState:\tZ")) && bytes.Contains(status, []byte("\nThreads:\t1\n"))
}
