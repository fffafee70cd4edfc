package ctlproto

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// What a client can make the daemon hold.
const (
	maxRequest     = 256 << 10
	maxConnections = 1024
	replyTimeout   = 30 * time.Second
)

// acceptPause is the rest after a failed accept, as when descriptors run out.
const acceptPause = 50 * time.Millisecond

// Handler is the daemon behind a socket. Its methods are called concurrently.
type Handler interface {
	// Handle carries out any request but Attach.
	Handle(Request) (Reply, error)
	// Attach serves the programs of a `run --attach` until the connection ends.
	Attach(*net.UnixConn)
}

// Server is a control socket.
type Server struct {
	path     string
	listener *net.UnixListener
	handler  Handler
	owner    int
	served   sync.WaitGroup

	mu    sync.Mutex
	conns map[*net.UnixConn]struct{} // nil once closed
}

// Listen serves a socket at path until Close. It replaces a socket that a dead
// daemon left there, and nothing else.
func Listen(path string, handler Handler) (*Server, error) {
	if err := removeStale(path); err != nil {
		return nil, err
	}
	listener, err := listenReady(path)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w", path, cause(err))
	}
	s := &Server{path: path, listener: listener, handler: handler, owner: os.Geteuid(), conns: map[*net.UnixConn]struct{}{}}
	s.served.Go(s.accept)
	return s, nil
}

// listenReady gives the socket its name only when it listens and has its mode,
// so that a script can take the name as the sign of readiness.
func listenReady(path string) (listener *net.UnixListener, err error) {
	draft := fmt.Sprintf("%s.%d", path, os.Getpid())
	err = withAddress(draft, func(address string) (err error) {
		listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: address})
		return err
	})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	defer func() { _ = os.Remove(draft) }()
	if err = os.Chmod(draft, 0o600); err == nil {
		err = os.Link(draft, path) // unlike a rename, it fails if another daemon came first
	}
	if err != nil {
		_ = listener.Close()
		return nil, err
	}
	return listener, nil
}

func removeStale(path string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return nil // listening reports anything worse than absence
	}
	if info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s exists and is not a socket", path)
	}
	conn, err := Dial(context.Background(), path)
	switch {
	case err == nil:
		_ = conn.Close()
		return fmt.Errorf("another daemon is listening on %s", path)
	case errors.Is(err, unix.ECONNREFUSED):
		return os.Remove(path)
	}
	return err
}

// Close removes the socket, ends each connection, and waits for the handler to return.
func (s *Server) Close() error {
	err := os.Remove(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	err = errors.Join(err, s.listener.Close())
	s.mu.Lock()
	for conn := range s.conns {
		_ = conn.Close()
	}
	s.conns = nil
	s.mu.Unlock()
	s.served.Wait()
	return err
}

func (s *Server) accept() {
	for {
		conn, err := s.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(acceptPause)
			continue
		}
		if err := s.admit(conn); err != nil {
			_ = answer(conn, Reply{}, err)
			_ = conn.Close()
			continue
		}
		s.served.Go(func() {
			s.serve(conn)
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.conns, conn)
			_ = conn.Close()
		})
	}
}

func (s *Server) admit(conn *net.UnixConn) error {
	uid, err := peerUID(conn)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case uid != s.owner:
		return fmt.Errorf("this daemon admits only user %d, not user %d", s.owner, uid)
	case s.conns == nil:
		return errors.New("the daemon is shutting down")
	case len(s.conns) >= maxConnections:
		return fmt.Errorf("the daemon already has %d connections", maxConnections)
	}
	s.conns[conn] = struct{}{}
	return nil
}

func peerUID(conn *net.UnixConn) (int, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var cred *unix.Ucred
	var credErr error
	err = raw.Control(func(fd uintptr) { cred, credErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := errors.Join(err, credErr); err != nil {
		return 0, err
	}
	return int(cred.Uid), nil
}

func (s *Server) serve(conn *net.UnixConn) {
	lines := bufio.NewScanner(conn)
	lines.Buffer(nil, maxRequest)
	for lines.Scan() {
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		var reply Reply
		request, err := ParseRequest(lines.Bytes())
		if err == nil && request.Op == Attach {
			// The client waits for this reply, so the scanner has read nothing more.
			if answer(conn, reply, nil) == nil {
				s.handler.Attach(conn)
			}
			return
		}
		if err == nil {
			reply, err = s.handler.Handle(request)
		}
		if answer(conn, reply, err) != nil {
			return
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		_ = answer(conn, Reply{}, fmt.Errorf("a request has at most %d bytes", maxRequest))
	}
}

func answer(conn net.Conn, reply Reply, refusal error) error {
	reply.OK = true
	if refusal != nil {
		reply = Reply{Error: refusal.Error()}
	}
	if err := conn.SetWriteDeadline(time.Now().Add(replyTimeout)); err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(conn).Encode(reply), conn.SetWriteDeadline(time.Time{}))
}
