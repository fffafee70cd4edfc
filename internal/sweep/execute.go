package sweep

import (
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

	// lingerTime is how long a program may outlive COMMAND in the clean run, and not be taken for a daemon.
	lingerTime = 2 * time.Second
	lookPause  = 20 * time.Millisecond
)

// run is one finished `gsiwd run`.
type run struct {
	status   int           // as a shell gives it
	limit    time.Duration // 0 for none
	timedOut bool
	took     time.Duration // until COMMAND ended
	output   string
	report   *control.Status // nil if gsiwd wrote none

	// The programs, before the rest were killed. Without ptrace one may end unseen.
	ended, running, untraced []life
}

// job is a run to make.
type job struct {
	flags []string
	limit time.Duration
	// awaits says whether to wait for a program that COMMAND has left running. If
	// it is nil, all get a moment to end, and may stay.
	awaits func(life, *run) bool
}

// execute runs the command under gsiwd, and leaves none of its processes behind.
func (s *sweeper) execute(ctx context.Context, j job) (*run, error) {
	dir, err := os.MkdirTemp("", "gsiwd-sweep-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	reportPath, logPath := filepath.Join(dir, "report.json"), filepath.Join(dir, "programs.jsonl")
	mark := markVariable + "=" + dir

	own := []string{"run", "--report", reportPath, "--" + LogFlag, logPath}
	cmd := exec.Command(s.Gsiwd, slices.Concat(own, j.flags, []string{"--"}, s.Command)...)
	cmd.Env = slices.Concat(s.Env, []string{mark})
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}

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

	r := &run{limit: j.limit}
	var timeout <-chan time.Time
	if j.limit != 0 {
		timeout = time.After(j.limit)
	}
	select {
	case <-ended:
		r.took = time.Since(start)
		r.readReport(reportPath)
		r.awaitPrograms(ctx, j, logPath, timeout)
	case <-ctx.Done():
	case <-timeout:
		r.took, r.timedOut = j.limit, true
		r.readPrograms(logPath)
	}
	s.endProcesses(cmd.Process.Pid, mark)
	<-ended
	_ = from.SetReadDeadline(time.Now().Add(grace)) // in case a writer escaped us
	r.output = <-output
	r.status = cmd.ProcessState.ExitCode()
	if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		r.status = 128 + int(status.Signal())
	}
	r.readReport(reportPath)
	return r, context.Cause(ctx)
}

func (r *run) readReport(path string) {
	if data, err := os.ReadFile(path); err == nil && json.Unmarshal(data, &r.report) != nil {
		r.report = nil
	}
}

func (r *run) readPrograms(path string) {
	var unended []life
	r.ended, unended = readLog(path)
	r.running, r.untraced = nil, nil
	for _, p := range unended {
		if procFile(p.PID, "comm") == "" || isZombie(p.PID) {
			r.untraced = append(r.untraced, p)
		} else {
			r.running = append(r.running, p)
		}
	}
}

// awaitPrograms waits for those that have outlived COMMAND.
func (r *run) awaitPrograms(ctx context.Context, j job, logPath string, timeout <-chan time.Time) {
	if j.awaits == nil {
		timeout = time.After(lingerTime)
	}
	for waited := false; ; waited = true {
		if r.readPrograms(logPath); j.awaits != nil {
			r.running = those(r.running, func(p life) bool { return j.awaits(p, r) })
		}
		if len(r.running) == 0 {
			if waited && len(r.untraced) > 0 { // the news of its end may be on the way
				time.Sleep(lookPause)
				r.ended, _ = readLog(logPath)
			}
			return
		}
		select {
		case <-time.After(lookPause):
		case <-ctx.Done():
			return
		case <-timeout:
			r.timedOut = j.awaits != nil
			return
		}
	}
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
		pgid, _ := unix.Getpgid(pid)
		if strings.Contains(procFile(pid, "environ"), mark+"\x00") || pgid == group && !isZombie(pid) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// isZombie is false for a process whose first thread has exited while others run.
func isZombie(pid int) bool {
	status := procFile(pid, "status")
	return strings.Contains(status, "\nState:\tZ") && strings.Contains(status, "\nThreads:\t1\n")
}
