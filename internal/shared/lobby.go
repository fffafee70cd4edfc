package shared

import (
	"fmt"
	"net"
	"os"
	"os/signal"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"gsiw/internal/cluster/conduit"
	"gsiw/internal/intercept/keeper"
)

const (
	stageVariable           = "GSIWD_SHARED"
	stageChild, stageDaemon = "child", "daemon"
	listenerFD              = 3
)

// Lobby is the daemon's side. The daemon's standard error is always that of a
// member, so that its warnings are seen, and no pipe is held open after its run.
type Lobby struct {
	listener *net.UnixListener
	empty    chan struct{}

	mu      sync.Mutex
	stderrs []int         // of the members, oldest first
	last    *conduit.Conn // set when the last member has left
}

// Open returns the lobby, if Join has started this process to be the daemon.
func Open() (*Lobby, bool) {
	stage := os.Getenv(stageVariable)
	if stage == stageChild {
		_ = os.Unsetenv(stageVariable)
		_, _ = again(stageDaemon, listenerFD) // if this fails, Join says so
		os.Exit(0)
	} else if stage != stageDaemon {
		return nil, false
	}
	file := os.NewFile(listenerFD, "lobby")
	listener, err := net.FileListener(file)
	if _ = file.Close(); err != nil {
		return nil, false
	}
	keeper.DropInherited(false)
	_ = os.WriteFile("/proc/self/comm", []byte("gsiwd"), 0)
	// A launcher may signal all the processes of a job. The ranks still need us to clean up.
	signal.Ignore(unix.SIGHUP, unix.SIGINT, unix.SIGTERM, unix.SIGPIPE, unix.SIGUSR1, unix.SIGUSR2)
	return &Lobby{listener: listener.(*net.UnixListener), empty: make(chan struct{})}, true
}

// Serve admits those who come on the same terms, until the last has left. It calls
// explain, with that member's standard error, for each one that fails or dies.
func (l *Lobby) Serve(socket, terms string, explain func()) {
	go func() {
		for {
			conn, err := l.listener.AcceptUnix()
			if err != nil {
				return
			}
			go l.host(conduit.Conn{UnixConn: conn}, socket, terms, explain)
		}
	}()
	<-l.empty
}

func (l *Lobby) host(conn conduit.Conn, socket, terms string, explain func()) {
	var h hello
	var fds []int
	if isOurs(conn) {
		fds, _ = conn.Receive(&h)
	}
	defer conduit.CloseAll(fds)
	stderr, failed := -1, true
	switch {
	case len(fds) == 0:
		_ = conn.Send(welcome{Socket: socket})
	case h.Terms != terms:
		_ = conn.Send(welcome{Failure: fmt.Sprintf("the shared daemon on this machine has other flags than this run (%s); give each the same", terms)})
	case !l.enter(fds[0]):
		return // it tries again when this process has gone
	default:
		stderr = fds[0]
		if conn.Send(welcome{Socket: socket}) == nil {
			_, _ = conn.Receive(&failed)
		}
	}
	l.leave(conn, stderr, failed, explain)
}

func (l *Lobby) enter(stderr int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.last == nil {
		l.stderrs = append(l.stderrs, stderr)
		_ = unix.Dup3(l.stderrs[0], unix.Stderr, 0)
	}
	return l.last == nil
}

// leave also serves a connection that was never a member, whose stderr is -1: if
// the run that started us has died, there may never be one.
func (l *Lobby) leave(conn conduit.Conn, stderr int, failed bool, explain func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stderrs = slices.DeleteFunc(l.stderrs, func(fd int) bool { return fd == stderr })
	if unix.Dup3(stderr, unix.Stderr, 0) == nil && failed {
		explain()
	}
	if len(l.stderrs) == 0 && l.last == nil {
		l.last = &conn
		close(l.empty)
		return
	}
	if len(l.stderrs) > 0 {
		_ = unix.Dup3(l.stderrs[0], unix.Stderr, 0)
	}
	_ = conn.Close()
}

// Refuse, in place of Serve, tells the first member why the daemon cannot start.
// Each of the others then tries for itself.
func (l *Lobby) Refuse(reason error) {
	if conn, err := l.listener.AcceptUnix(); err == nil {
		_ = conduit.Conn{UnixConn: conn}.Send(welcome{Failure: reason.Error()})
	}
}

// Close, after Serve, gives the last member the daemon's exit code.
func (l *Lobby) Close(code int) {
	_ = l.listener.Close()
	_ = l.last.Send(code)
}
