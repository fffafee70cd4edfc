package intercept

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"gsiw/internal/intercept/keeper"
	"gsiw/internal/intercept/launcher"
	"gsiw/internal/uapi"
)

// Options say what to run, and how.
type Options struct {
	// Args is the command, which is looked up in the PATH of Env.
	Args []string
	// Env is the command's environment; nil means ours.
	Env []string
	// KeepScheduler leaves the programs' scheduling policy alone. By default
	// they run under SCHED_BATCH, which makes round trips several times faster.
	KeepScheduler bool
	// NoPtrace leaves programs untraced, as if the machine forbade ptrace.
	NoPtrace bool
	// RestartAll adds SA_RESTART to every signal handler of a program that is not
	// traced, not only SIGCHLD's. Path calls then never fail with EINTR, but
	// neither does a blocking read.
	RestartAll bool
	// KernelLost, if not nil, is closed when the kernel has gone for good.
	// Programs that hold a device then have a moment to notice, and are killed:
	// one that polls for a completion would never find out.
	KernelLost <-chan struct{}
	// Changes, if not nil, has the calls that change an address space trapped too.
	Changes uapi.Watcher
	// Log and Watcher may be nil.
	Log     *zap.Logger
	Watcher Watcher
}

// Watcher hears of the processes that use a device. They are traced if they can
// be, since otherwise only a parent learns how one has ended.
type Watcher interface {
	Opened(pid int, name string)
	// Ended is called for other processes and threads too.
	Ended(pid, code int, signal syscall.Signal)
}

// Status is how a process ended.
type Status struct {
	// Code is the exit code or, as a shell has it, 128 plus Signal.
	Code int
	// Signal is the fatal signal, or 0.
	Signal syscall.Signal
}

// StatusOf returns the status that wait has given.
func StatusOf(ws unix.WaitStatus) Status {
	if ws.Signaled() {
		return Status{Code: 128 + int(ws.Signal()), Signal: ws.Signal()}
	}
	return Status{Code: ws.ExitStatus()}
}

// Tree is a running command with all its descendants.
type Tree struct {
	server *common
	tracer *tracer
	// commands are what the front stands for. It stops when the first does.
	commands []*os.Process
	child    int           // the command's pid, if it is our child
	born     chan struct{} // tells reap that there are children again

	ended   chan struct{} // closed once status and orphans are set
	status  Status
	orphans bool          // some descendant outlived the command
	empty   chan struct{} // closed once there is no process left
}

// Start runs a command on the given kernel, with this process's standard files.
// This process adopts the command's orphans and from now on reaps all its own
// children, so it may call Start once, and should start no others.
func Start(kernel uapi.Kernel, opts Options) (*Tree, error) {
	if len(opts.Args) == 0 {
		return nil, errors.New("no command to run")
	}
	if opts.Env == nil {
		opts.Env = os.Environ()
	}
	t, err := newTree(opts)
	if err != nil {
		return nil, err
	}
	if front != nil {
		front.mu.Lock()
		defer front.mu.Unlock()
	}
	started := make(chan error)
	go func() {
		// The command is killed when the thread that forked it ends.
		runtime.LockOSThread()
		err := t.start(kernel, opts)
		if started <- err; err == nil {
			go t.reap()
			t.tracer.run(t.empty)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	if opts.KernelLost != nil {
		go t.killStranded(opts.KernelLost)
	}
	if front != nil {
		front.serve(t)
	}
	return t, nil
}

func newTree(opts Options) (t *Tree, err error) {
	// Under Yama, memory can be reached only as long as we are an ancestor.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("become a subreaper: %w", err)
	}
	t = &Tree{tracer: newTracer(), born: make(chan struct{}, 1), ended: make(chan struct{}), empty: make(chan struct{})}
	t.server, err = newCommon(t.tracer, opts)
	return t, err
}

func (t *Tree) start(kernel uapi.Kernel, opts Options) error {
	command, socket, err := startLauncher(opts)
	if err != nil {
		return err
	}
	defer closeFD(socket)
	t.commands, t.child = []*os.Process{command}, command.Pid
	leaveSession()
	liftLimits()
	if err = t.serve(socket, kernel, opts); err != nil {
		_ = command.Kill()
		_, _ = command.Wait()
	}
	return err
}

// serve takes the listener from the launcher, and sees it execute the command.
func (t *Tree) serve(socket int, kernel uapi.Kernel, opts Options) error {
	l, err := receiveListener(socket)
	if err != nil {
		return err
	}
	if err := checkMemory(t.child); err != nil {
		closeFD(int(l))
		return err
	}
	if err := t.server.serve(l, kernel, Identity{}); err != nil {
		return err
	}
	var errno [1]byte
	if readMessage(socket, errno[:]) {
		t.server.files.close()
		return &launcher.ExecError{Command: opts.Args[0], Errno: unix.Errno(errno[0])}
	}
	return nil
}

// reap collects children until there are none, and hears of the stops of tracees.
func (t *Tree) reap() {
	defer close(t.empty)
	for running := true; ; {
		var ws unix.WaitStatus
		pid, err := unix.Wait4(-1, &ws, unix.WALL|unix.WUNTRACED, nil)
		if err == unix.ECHILD {
			select {
			case <-t.ended:
				return
			case <-t.born:
			}
		}
		if err != nil {
			continue
		}
		if s := StatusOf(ws); t.server.watcher != nil && !ws.Stopped() {
			t.server.watcher.Ended(pid, s.Code, s.Signal)
		}
		// Of a child that is not traced we hear only its job stops, which look like signal stops.
		traced := !ws.Stopped() || ws>>16 != 0 || t.tracer.traces(pid)
		if traced {
			t.tracer.report(pid, ws)
		}
		switch {
		case !running || pid != t.child:
		case ws.Stopped():
			if front != nil && (!traced || isJobStop(ws)) {
				go front.mirrorStop(t, ws.StopSignal())
			}
		default:
			running, t.status = false, StatusOf(ws)
			t.orphans = unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WALL, nil) == nil
			close(t.ended)
		}
	}
}

// killStranded implements Options.KernelLost.
func (t *Tree) killStranded(lost <-chan struct{}) {
	const grace = 2 * time.Second
	select {
	case <-lost:
	case <-t.empty:
		return
	}
	time.Sleep(grace)
	for p := range t.server.files.arenaOpeners() {
		t.server.log.Warn("killing a program that still holds a device of the lost daemon",
			zap.Int("pid", p.PID()), zap.String("name", p.Name()))
		_ = unix.Kill(p.PID(), unix.SIGKILL)
	}
}

// Wait waits for the command itself to end, and for the release of what it held.
func (t *Tree) Wait() Status {
	<-t.ended
	t.server.files.reap(nil)
	return t.status
}

// WaitAll waits until no process is left and every file has been released. The
// kernel is not called after that. It must be called only once.
func (t *Tree) WaitAll() {
	<-t.empty
	t.server.files.close()
}

// Kill kills the command and all its descendants, and waits until they are gone.
func (t *Tree) Kill() {
	for {
		select {
		case <-t.empty:
			return
		case <-time.After(keeper.KillChildren()):
		}
	}
}

// isStopped reports whether the command is stopped, traced or not.
func (t *Tree) isStopped() bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", t.commands[0].Pid))
	return bytes.Contains(status, []byte("\nState:\tT")) || bytes.Contains(status, []byte("\nState:\tt"))
}

// liftLimits frees this process, as far as it may, from the limits that were
// meant for the command. The devices serve all its processes.
func liftLimits() {
	for _, resource := range []int{unix.RLIMIT_AS, unix.RLIMIT_CPU, unix.RLIMIT_DATA, unix.RLIMIT_FSIZE, unix.RLIMIT_NPROC} {
		var limit unix.Rlimit
		if unix.Getrlimit(resource, &limit) == nil && limit.Cur < limit.Max {
			_ = unix.Setrlimit(resource, &unix.Rlimit{Cur: limit.Max, Max: limit.Max})
		}
	}
}
