package attach

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"gsiw/internal/procmem"
	"gsiw/internal/stack"
	"gsiw/internal/uapi"
)

const (
	// Bounds on what one client can make the server hold.
	maxProcesses = 4096
	maxFiles     = 65536
	// undoDepth is how many of a file's latest results can still be undone. A
	// client does not say when one has been delivered, only when it has not.
	undoDepth = maxLanes
)

// session is what one client holds.
type session struct {
	kernel  uapi.Kernel
	watcher uapi.Watcher // or nil

	mu        sync.Mutex
	lanes     map[*lane]bool
	processes map[processID]*procmem.Process
	files     map[fileID]*servedFile
	lastFile  fileID
}

type servedFile struct {
	mu   sync.RWMutex // held for reading during each method but Release
	file uapi.File    // nil once released

	undoMu    sync.Mutex
	undo      map[uint64]func()
	lastToken uint64
}

// Serve lets the client at the other end of conn use the kernel, until that
// client leaves or ctx is done. It then releases all that the client held, and
// closes conn. The client must be trusted as the daemon's own user is.
func Serve(ctx context.Context, conn *net.UnixConn, kernel uapi.Kernel, watcher uapi.Watcher) error {
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	s := newSession(kernel)
	s.watcher = watcher
	var running sync.WaitGroup
	defer s.end(&running)
	for {
		l, err := s.accept(conn)
		if errors.Is(err, io.EOF) || errors.Is(err, net.ErrClosed) {
			return nil
		} else if err != nil {
			return err
		}
		running.Go(func() {
			s.serve(l)
			_ = conn.Close() // a client gives up a lane only with all the rest
		})
	}
}

func newSession(kernel uapi.Kernel) *session {
	return &session{
		kernel: kernel, lanes: map[*lane]bool{},
		processes: map[processID]*procmem.Process{}, files: map[fileID]*servedFile{},
	}
}

func (s *session) accept(conn *net.UnixConn) (*lane, error) {
	control := make([]byte, unix.CmsgSpace(4))
	n, size, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	} else if n == 0 {
		return nil, io.EOF
	}
	fds := parseFDs(control[:size])
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(fds) != 1 || len(s.lanes) == maxLanes {
		closeAll(fds)
		return nil, errors.New("an attached client sent something other than a lane, or too many")
	}
	l := newLane(fds[0], maxRequest)
	s.lanes[l] = true
	return l, nil
}

// end stops the lanes, and then lets go of everything.
func (s *session) end(running *sync.WaitGroup) {
	for l := range s.lanes {
		_ = unix.Shutdown(l.fd, unix.SHUT_RDWR)
	}
	running.Wait()
	for l := range s.lanes {
		_ = unix.Close(l.fd)
	}
	for id := range s.files {
		s.release(id)
	}
	for _, p := range s.processes {
		p.Close()
	}
}

func (s *session) serve(l *lane) {
	c := &caller{lane: l}
	for {
		request, err := l.receive()
		if err != nil || l.send(s.answer(c, request)) != nil {
			return
		}
	}
}

func (s *session) answer(c *caller, m message) message {
	if m.kind == kindAddProcess {
		return replyWith(0, s.addProcess(m))
	}
	closeAll(m.fds)
	s.mu.Lock()
	c.process, c.undo = s.processes[m.process], nil
	f := s.files[m.file]
	s.mu.Unlock()
	switch {
	case m.kind == kindHello && m.value == version:
		reply := message{data: []byte(s.kernel.Root())}
		if s.watcher != nil {
			reply.value = 1
		}
		return reply
	case m.kind == kindRefresh:
		s.kernel.Refresh(string(m.data))
	case m.kind == kindRelease:
		s.release(m.file)
	case m.kind == kindUndo && f != nil:
		f.runUndo(m.value)
	case c.process == nil:
		return replyWith(0, unix.EPROTO)
	case m.kind == kindEndProcess:
		s.endProcess(m.process, c.process)
	case m.kind == kindChange && s.watcher != nil:
		var change uapi.Change
		if json.Unmarshal(m.data, &change) != nil {
			return replyWith(0, unix.EPROTO)
		}
		s.watcher(c, change)
	case m.kind == kindNetlink:
		return s.netlink(c, m.data)
	case m.kind == kindOpen:
		return s.open(c, string(m.data))
	case (m.kind == kindWrite || m.kind == kindIoctl) && f != nil:
		return f.command(c, m)
	default:
		return replyWith(0, unix.EPROTO)
	}
	return message{}
}

func (s *session) addProcess(m message) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Linux drops the descriptors that we have no room for.
	if len(m.fds) != 2 || len(s.processes) == maxProcesses || s.processes[m.process] != nil {
		closeAll(m.fds)
		return unix.ENFILE
	}
	mem, maps := os.NewFile(uintptr(m.fds[0]), "mem"), os.NewFile(uintptr(m.fds[1]), "maps")
	s.processes[m.process] = procmem.FromFiles(int(m.value), string(m.data[:min(len(m.data), unix.NAME_MAX)]), mem, maps)
	return nil
}

func (s *session) endProcess(id processID, p *procmem.Process) {
	p.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.processes, id)
}

func (s *session) netlink(c *caller, request []byte) (reply message) {
	for _, datagram := range s.kernel.Netlink(c, request) {
		reply.data = append(binary.NativeEndian.AppendUint32(reply.data, uint32(len(datagram))), datagram...)
	}
	return reply
}

func (s *session) open(c *caller, name string) message {
	s.mu.Lock()
	full := len(s.files) >= maxFiles
	s.mu.Unlock()
	if full {
		return replyWith(0, unix.ENFILE)
	}
	file, err := s.kernel.Open(c, name)
	if err != nil {
		return replyWith(0, err)
	}
	fd := file.Backing().FD()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastFile++
	s.files[s.lastFile] = &servedFile{file: file, undo: map[uint64]func(){}}
	return message{file: s.lastFile, fds: []int{fd}}
}

func (s *session) release(id fileID) {
	s.mu.Lock()
	f := s.files[id]
	delete(s.files, id)
	s.mu.Unlock()
	if f != nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.file.Release()
		f.file = nil
	}
}

func (f *servedFile) command(c *caller, m message) (reply message) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	switch {
	case f.file == nil:
		return replyWith(0, unix.EBADF)
	case m.kind == kindIoctl:
		reply = replyWith(0, f.file.Ioctl(c, m.value))
	default:
		n, err := f.file.Write(c, m.data)
		reply = replyWith(uint64(n), err)
	}
	if c.undo != nil {
		f.undoMu.Lock()
		defer f.undoMu.Unlock()
		f.lastToken++
		f.undo[f.lastToken], reply.extra = c.undo, f.lastToken
		delete(f.undo, f.lastToken-undoDepth)
	}
	return reply
}

func (f *servedFile) runUndo(token uint64) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	f.undoMu.Lock()
	undo := f.undo[token]
	delete(f.undo, token)
	f.undoMu.Unlock()
	if undo != nil && f.file != nil {
		undo()
	}
}

// caller is a thread on the client's side.
type caller struct {
	lane    *lane
	process *procmem.Process
	undo    func()
}

func (c *caller) Process() uapi.Process { return c.process }

func (c *caller) IfLost(undo func()) { c.undo = undo }

func (c *caller) Install(pipe uapi.Backing) (int, error) {
	reply, err := c.ask(message{kind: kindInstall, fds: []int{pipe.FD()}})
	return int(reply.value), err
}

func (c *caller) Identify(fd int) (uapi.FileID, error) {
	reply, err := c.ask(message{kind: kindIdentify, value: uint64(fd)})
	return uapi.FileID{Dev: reply.value, Ino: reply.extra}, err
}

func (c *caller) Stack() (s stack.Stack) {
	if reply, err := c.ask(message{kind: kindStack}); err != nil || json.Unmarshal(reply.data, &s) != nil {
		return nil
	}
	return s
}

// Sampler finds nothing, since the client can be asked only during a call.
func (c *caller) Sampler() func() stack.Stack { return func() stack.Stack { return nil } }

func (c *caller) ask(question message) (message, error) {
	if err := c.lane.send(question); err != nil {
		return message{}, err
	}
	// The request that is being served still lies in the lane's buffer.
	request := c.lane.in
	defer func() { c.lane.in = request }()
	c.lane.in = make([]byte, headerSize)
	reply, err := c.lane.receive()
	if err != nil {
		return message{}, err
	}
	closeAll(reply.fds)
	return reply, reply.err()
}
