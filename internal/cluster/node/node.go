// Package node is the first process of a node, and the messages that it takes.
//
// It holds the node's seccomp filter, starts commands for whoever connects to its
// socket, and adopts their orphans. So a node's processes are its descendants,
// and it can stop or kill them all. It does the latter when the supervisor hangs up.
//
// Like the launcher, it is the importing executable and takes over in init.
package node

import (
	"net"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gsiw/internal/cluster/conduit"
	"gsiw/internal/intercept/keeper"
	"gsiw/internal/intercept/launcher"
)

// Name is what the process is called.
const Name = "gsiw-node"

// Config is the supervisor's first message. The answer is a failure or "", with
// the filter's listener. Each later one is a Call with a bool: whether to be frozen.
type Config struct {
	Socket string // the path at which to take commands
	Filter []byte
	Batch  bool // see launcher.Config
}

// Command is a client's first message, with the command's descriptors. Each later
// one is a signal for it. If the client hangs up, the command is killed.
type Command struct {
	Args, Env []string
	Dir       string // "" for the run's
	Umask     int
	Signals   launcher.Inherited
	// Numbers are those that the descriptors are to have.
	Numbers []int
	// Group is a process group to join. With 0 the command leads a new one, and has no terminal.
	Group int
	// From is the socket of the client's node. If that has gone too, the client
	// has lost power rather than hung up, and the command lives on.
	From string
	// Detached has it live on in any case.
	Detached bool
}

// Event is a message to a client. The first has Failure or PID, and the others Status.
// If the node loses power, the connection just ends.
type Event struct {
	Failure string
	PID     int
	Status  unix.WaitStatus
}

type node struct {
	Config
	// forks are run on the thread that has the filter.
	forks chan func()
	born  chan struct{}

	mu      sync.Mutex
	clients map[int]conduit.Conn // by the pid of their command
	frozen  []int                // those that we have stopped; nil unless frozen
	off     bool
}

func init() {
	supervisor, ok := conduit.Parent(Name)
	if !ok {
		return
	}
	keeper.DropInherited(false)
	keeper.Catch(make(chan os.Signal, 1)) // no stray signal may take the node down
	n := &node{forks: make(chan func()), born: make(chan struct{}, 1), clients: map[int]conduit.Conn{}}
	if _, err := supervisor.Receive(&n.Config); err != nil {
		os.Exit(1)
	}
	if err := n.start(supervisor); err != nil {
		supervisor.Reply(err)
		os.Exit(1)
	}
	for {
		var frozen bool
		if _, err := supervisor.Receive(&frozen); err != nil {
			n.powerOff()
			os.Exit(0)
		}
		n.setFrozen(frozen)
		supervisor.Reply(nil)
	}
}

func (n *node) start(supervisor conduit.Conn) error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return err
	}
	socket, err := net.ListenUnix("unix", &net.UnixAddr{Name: n.Socket})
	if err != nil {
		return err
	}
	var listener int
	go func() {
		runtime.LockOSThread()
		for fork := range n.forks {
			fork()
		}
	}()
	var passed atomic.Bool
	defer passed.Store(true)
	installed, nap := make(chan struct{}), unix.NsecToTimespec(int64(100*time.Microsecond))
	n.forks <- func() {
		listener, err = launcher.InstallFilter(n.Filter)
		for close(installed); !passed.Load(); { // to wait on a channel may allocate
			_ = unix.Nanosleep(&nap, nil)
		}
	}
	if <-installed; err != nil {
		return err
	}
	defer conduit.CloseAll([]int{listener})
	go n.reap()
	go func() {
		for {
			client, err := socket.AcceptUnix()
			if err != nil {
				return
			}
			go n.serve(conduit.Conn{UnixConn: client})
		}
	}()
	return supervisor.Send("", listener)
}

func (n *node) onForkThread(f func()) {
	done := make(chan struct{})
	n.forks <- func() { f(); close(done) }
	<-done
}

func (n *node) serve(client conduit.Conn) {
	defer func() { _ = client.Close() }()
	var c Command
	fds, err := client.Receive(&c)
	if err != nil {
		return
	}
	pid, err := n.spawn(client, c, fds)
	if conduit.CloseAll(fds); err != nil {
		_ = client.Send(Event{Failure: err.Error()})
		return
	}
	for err == nil {
		var sig unix.Signal
		if _, err = client.Receive(&sig); err != nil {
			if _, lost := os.Stat(c.From); c.Detached || c.From != "" && lost != nil {
				return
			}
			sig = unix.SIGKILL
		}
		// A terminal would have sent these to the whole job.
		n.signal(pid, sig, c.Group == 0 && slices.Contains([]unix.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGKILL}, sig))
	}
}

func (n *node) signal(pid int, sig unix.Signal, toGroup bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if _, running := n.clients[pid]; running && toGroup {
		_ = unix.Kill(-pid, sig)
	} else if running {
		_ = unix.Kill(pid, sig)
	}
}

func (n *node) spawn(client conduit.Conn, c Command, fds []int) (pid int, err error) {
	if len(fds) != len(c.Numbers) {
		return 0, unix.EMFILE
	}
	const closed = ^uintptr(0)
	files := slices.Repeat([]uintptr{closed}, 1+slices.Max(append(c.Numbers, unix.Stderr)))
	for i, number := range c.Numbers {
		files[number] = uintptr(fds[i])
	}
	args := launcher.Config{Batch: n.Batch, NoTerminal: c.Group == 0, Inherited: c.Signals, Command: c.Args}.Args()
	attr := &syscall.ProcAttr{Dir: c.Dir, Env: c.Env, Files: files, Sys: &syscall.SysProcAttr{Setpgid: true, Pgid: c.Group}}

	n.mu.Lock()
	defer n.mu.Unlock()
	if n.off {
		return 0, unix.EHOSTDOWN
	}
	unix.Umask(c.Umask)
	if n.onForkThread(func() { pid, err = syscall.ForkExec("/proc/self/exe", args, attr) }); err != nil {
		return 0, &os.PathError{Op: "start in", Path: c.Dir, Err: err}
	}
	if n.clients[pid] = client; n.frozen != nil {
		n.freeze()
	}
	select {
	case n.born <- struct{}{}:
	default:
	}
	_ = client.Send(Event{PID: pid}) // if it has gone, serve finds out
	return pid, nil
}

// reap collects children, and tells clients what has become of their commands.
func (n *node) reap() {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WALL|unix.WUNTRACED, nil)
		if err == unix.ECHILD {
			<-n.born
		}
		n.mu.Lock()
		if client, ok := n.clients[pid]; ok && !n.off && (n.frozen == nil || !status.Stopped()) {
			_ = client.Send(Event{Status: status})
		}
		if !status.Stopped() {
			delete(n.clients, pid)
		}
		n.mu.Unlock()
	}
}
