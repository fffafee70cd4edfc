// Package shared lets the runs of one user on one machine find a common daemon,
// which the first of them starts and which ends with the last.
//
// They meet at an abstract socket. Only one process can bind that, it leaves no
// file behind, and each network namespace has its own. A run is a member for as
// long as it is connected there.
package shared

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"gsiw/internal/cluster/conduit"
)

func address() *net.UnixAddr {
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprint("@gsiwd-shared-", os.Geteuid())}
}

// hello opens a connection, and comes with the member's standard error. Without
// that it only asks for the socket. A member's next message says whether it failed.
type hello struct{ Terms string }

type welcome struct{ Socket, Failure string }

// Member is one process's hold on the daemon.
type Member struct {
	// Socket is the daemon's control socket.
	Socket string
	conn   conduit.Conn
}

// Join joins the daemon, which must have been started on the same terms. If there
// is none, it starts this program again with the same arguments, to find a Lobby.
// The caller must not be a subreaper then, or it would adopt the daemon.
func Join(terms string) (*Member, error) {
	const maxStarts, pause = 5, 5 * time.Millisecond
	for starts, deadline := 0, time.Now().Add(time.Minute); starts < maxStarts && time.Now().Before(deadline); {
		listener, taken := net.ListenUnix("unix", address())
		if taken != nil && !errors.Is(taken, unix.EADDRINUSE) {
			return nil, taken
		}
		// Connecting first gives the daemon a member to wait for.
		conn, err := net.DialUnix("unix", nil, address())
		if taken == nil {
			starts++
			if err := errors.Join(startDaemon(listener), listener.Close()); err != nil {
				return nil, fmt.Errorf("start the shared daemon: %w", err)
			}
		}
		if err == nil {
			m := &Member{conn: conduit.Conn{UnixConn: conn}}
			if m.Socket, err = greet(m.conn, hello{terms}, unix.Stderr); err == nil {
				return m, nil
			}
			if _ = conn.Close(); err != errGone {
				return nil, err
			}
		}
		time.Sleep(pause) // one that is ending must let go of its ports first
	}
	return nil, errors.New("the shared daemon does not answer")
}

var errGone = errors.New("the shared daemon has ended")

func greet(conn conduit.Conn, h hello, fds ...int) (socket string, err error) {
	if !isOurs(conn) {
		return "", fmt.Errorf("another user has taken %v, where shared runs meet", address())
	}
	_ = conn.Send(h, fds...) // a daemon that refuses may not wait for this
	var w welcome
	if _, err := conn.Receive(&w); err != nil {
		return "", errGone
	} else if w.Failure != "" {
		return "", errors.New(w.Failure)
	}
	return w.Socket, nil
}

// isOurs stands in for the permissions that an abstract socket lacks.
func isOurs(conn conduit.Conn) (ours bool) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
			ours = err == nil && int(peer.Uid) == os.Geteuid()
		})
	}
	return ours
}

// Find returns the control socket of the daemon, or "" if there is none.
func Find() string {
	conn, err := net.DialUnix("unix", nil, address())
	if err != nil {
		return ""
	}
	defer func() { _ = conn.Close() }()
	socket, _ := greet(conduit.Conn{UnixConn: conn}, hello{})
	return socket
}

// Leave returns 0, unless this was the last member. It then waits until the daemon
// has completed its files, and returns its exit code.
func (m *Member) Leave(failed bool) (code int) {
	defer func() { _ = m.conn.Close() }()
	if m.conn.Send(failed) == nil {
		_, _ = m.conn.Receive(&code)
	}
	return code
}

// startDaemon goes by way of a child that exits at once. A launcher that kills a
// rank with all its descendants thus spares the daemon.
func startDaemon(listener *net.UnixListener) error {
	raw, err := listener.SyscallConn()
	if err != nil {
		return err
	}
	var pid int
	if _ = raw.Control(func(fd uintptr) { pid, err = again(stageChild, fd) }); err == nil {
		_, err = unix.Wait4(pid, nil, 0, nil)
	}
	return err
}

func again(stage string, listener uintptr) (pid int, err error) {
	return syscall.ForkExec("/proc/self/exe", os.Args, &syscall.ProcAttr{
		Env:   append([]string{stageVariable + "=" + stage}, os.Environ()...),
		Files: []uintptr{0, 1, 2, listenerFD: listener},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
}
