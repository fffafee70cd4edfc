package attach

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"gsiw/internal/uapi"
	"gsiw/verbs"
)

var errLost = verbs.Errorf(unix.EIO, "the daemon has gone")

// sharedProcess is a uapi.Process that another process can be given.
type sharedProcess interface {
	uapi.Process
	Share(send func(mem, maps int) error) error
	Closed() bool
}

// Client is the kernel at the other end of a connection. Once that is lost,
// every call fails with EIO.
type Client struct {
	conn    *net.UnixConn
	root    string
	watched bool
	lost    chan struct{}
	busy    chan struct{} // holds a token for each lane in use

	mu    sync.Mutex
	idle  []*lane
	files map[*file]bool

	processMu   sync.Mutex // held until the server knows of a new process
	processes   map[sharedProcess]processID
	lastProcess processID
	pids        map[int]bool // of all that there have been, if the server checks them
}

// NewClient takes over a connection whose other end has been given to Serve.
// The client speaks first, so an earlier exchange cannot have read too far.
func NewClient(conn *net.UnixConn) (*Client, error) {
	c := &Client{
		conn: conn, lost: make(chan struct{}), busy: make(chan struct{}, maxLanes),
		files: map[*file]bool{}, processes: map[sharedProcess]processID{}, pids: map[int]bool{},
	}
	go c.watch()
	reply, err := c.call(nil, message{kind: kindHello, value: version})
	if err != nil {
		c.Close()
		if errors.Is(err, unix.EPROTO) {
			return nil, errors.New("the daemon is another version of gsiwd")
		}
		return nil, fmt.Errorf("attach: %w", err)
	}
	c.root, c.watched = string(reply.data), reply.value != 0
	return c, nil
}

// Lost is closed when the connection has ended.
func (c *Client) Lost() <-chan struct{} { return c.lost }

// Close ends the connection, upon which the server releases every file.
func (c *Client) Close() {
	_ = c.conn.Close()
	<-c.lost
}

// watch waits for the end of the connection, on which the server never writes.
func (c *Client) watch() {
	_, _ = c.conn.Read(make([]byte, 1))
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.lost)
	for _, l := range c.idle {
		_ = unix.Close(l.fd)
	}
	c.idle = nil
	for f := range c.files {
		// Whoever waits for an event must wake up and ask.
		var st unix.Stat_t
		if unix.Fstat(f.backing.FD(), &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFIFO {
			_, _ = unix.Write(f.backing.FD(), []byte{0})
		}
	}
}

func (c *Client) isLost() bool {
	select {
	case <-c.lost:
		return true
	default:
		return false
	}
}

// takeLane returns the lane that was used last, or a new one.
func (c *Client) takeLane() (*lane, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if last := len(c.idle) - 1; last >= 0 {
		l := c.idle[last]
		c.idle = c.idle[:last]
		return l, nil
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer closeAll(ends[1:])
	if _, _, err := c.conn.WriteMsgUnix([]byte{0}, unix.UnixRights(ends[1]), nil); err != nil {
		closeAll(ends[:1])
		return nil, errLost
	}
	return newLane(ends[0], maxReply), nil
}

func (c *Client) returnLane(l *lane) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isLost() {
		_ = unix.Close(l.fd)
	} else {
		c.idle = append(c.idle, l)
	}
}

// call sends a request, on behalf of a caller or of none, and returns the reply.
func (c *Client) call(caller uapi.Caller, request message) (reply message, err error) {
	if caller != nil {
		if request.process, err = c.introduce(caller.Process()); err != nil {
			return reply, err
		}
	}
	c.busy <- struct{}{}
	defer func() { <-c.busy }()
	l, err := c.takeLane()
	if err != nil {
		return reply, err
	}
	if reply, err = exchange(l, caller, request); err != nil {
		// The two sides may no longer agree on what is open.
		_ = unix.Close(l.fd)
		_ = c.conn.Close()
		return reply, errLost
	}
	reply.data = slices.Clone(reply.data)
	c.returnLane(l)
	return reply, reply.err()
}

// exchange answers the server's questions until it has replied.
func exchange(l *lane, caller uapi.Caller, out message) (message, error) {
	for {
		if err := l.send(out); err != nil {
			return message{}, err
		}
		in, err := l.receive()
		switch {
		case err != nil || in.kind == kindReply:
			return in, err
		case in.kind == kindInstall && caller != nil && len(in.fds) == 1:
			fd, err := caller.Install(backing(in.fds[0]))
			out = replyWith(uint64(fd), err)
		case in.kind == kindIdentify && caller != nil:
			id, err := caller.Identify(int(in.value))
			out = replyWith(id.Dev, err)
			out.extra = id.Ino
		case in.kind == kindStack && caller != nil:
			out = message{}
			out.data, _ = json.Marshal(caller.Stack()) // it holds only text and numbers
		default:
			out = replyWith(0, unix.EPROTO)
		}
		closeAll(in.fds)
	}
}

// introduce returns the server's name for a process, passing it over if it is
// new. That is also the time to tell of those that have gone.
func (c *Client) introduce(process uapi.Process) (processID, error) {
	p, ok := process.(sharedProcess)
	if !ok {
		return 0, errors.New("this kind of process cannot be shared with a daemon")
	}
	c.processMu.Lock()
	defer c.processMu.Unlock()
	if id, ok := c.processes[p]; ok {
		return id, nil
	}
	for old, id := range c.processes {
		if old.Closed() {
			delete(c.processes, old)
			c.tell(message{kind: kindEndProcess, process: id})
		}
	}
	c.lastProcess++
	err := p.Share(func(mem, maps int) error {
		_, err := c.call(nil, message{
			kind: kindAddProcess, process: c.lastProcess, value: uint64(p.PID()), data: []byte(p.Name()), fds: []int{mem, maps},
		})
		return err
	})
	if err == nil {
		c.processes[p] = c.lastProcess
	}
	if c.watched {
		c.pids[p.PID()] = true
	}
	return c.lastProcess, err
}

// tell makes a call that can fail only with the connection.
func (c *Client) tell(request message) { _, _ = c.call(nil, request) }

// Root implements uapi.Kernel.
func (c *Client) Root() string { return c.root }

// Refresh implements uapi.Kernel.
func (c *Client) Refresh(path string) { c.tell(message{kind: kindRefresh, data: []byte(path)}) }

// Watcher returns the server's, or nil if it checks nothing.
func (c *Client) Watcher() uapi.Watcher {
	if !c.watched {
		return nil
	}
	return func(caller uapi.Caller, change uapi.Change) {
		data, _ := json.Marshal(change)                              // it has only plain fields
		_, _ = c.call(caller, message{kind: kindChange, data: data}) // the program's call goes on in any case
	}
}

// Checked reports whether the server has checked a process for this client.
func (c *Client) Checked(pid int) bool {
	c.processMu.Lock()
	defer c.processMu.Unlock()
	return c.pids[pid]
}

// Netlink implements uapi.Kernel.
func (c *Client) Netlink(caller uapi.Caller, request []byte) [][]byte {
	reply, err := c.call(caller, message{kind: kindNetlink, data: request})
	if err != nil {
		return netlinkError(request, uapi.Errno(err))
	}
	var datagrams [][]byte
	for rest := reply.data; len(rest) >= 4; {
		size := min(int(binary.NativeEndian.Uint32(rest)), len(rest)-4)
		datagrams, rest = append(datagrams, rest[4:4+size]), rest[4+size:]
	}
	return datagrams
}

// netlinkError refuses a request, whose sender would otherwise wait for ever.
func netlinkError(request []byte, errno unix.Errno) [][]byte {
	var reply struct {
		Header unix.NlMsghdr
		Body   unix.NlMsgerr
	}
	if _, err := binary.Decode(request, binary.NativeEndian, &reply.Body.Msg); err != nil {
		return nil
	}
	reply.Header = unix.NlMsghdr{
		Len: uint32(binary.Size(reply)), Type: unix.NLMSG_ERROR, Flags: unix.NLM_F_CAPPED, Seq: reply.Body.Msg.Seq,
	}
	reply.Body.Error = -int32(errno)
	datagram, _ := binary.Append(nil, binary.NativeEndian, reply)
	return [][]byte{datagram}
}

// Open implements uapi.Kernel.
func (c *Client) Open(caller uapi.Caller, name string) (uapi.File, error) {
	reply, err := c.call(caller, message{kind: kindOpen, data: []byte(name)})
	if err != nil {
		return nil, err
	}
	if len(reply.fds) != 1 { // Linux drops those that we have no room for
		closeAll(reply.fds)
		c.tell(message{kind: kindRelease, file: reply.file})
		return nil, unix.ENFILE
	}
	f := &file{client: c, id: reply.file, backing: backing(reply.fds[0])}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.files[f] = true
	return f, nil
}

// file is a uapi.File of the server's.
type file struct {
	client  *Client
	id      fileID
	backing backing
}

func (f *file) Backing() uapi.Backing { return f.backing }

func (f *file) Write(caller uapi.Caller, data []byte) (int, error) {
	return f.command(caller, message{kind: kindWrite, file: f.id, data: data})
}

func (f *file) Ioctl(caller uapi.Caller, addr uint64) error {
	_, err := f.command(caller, message{kind: kindIoctl, file: f.id, value: addr})
	return err
}

func (f *file) command(caller uapi.Caller, request message) (int, error) {
	reply, err := f.client.call(caller, request)
	if token := reply.extra; token != 0 {
		caller.IfLost(func() { f.client.tell(message{kind: kindUndo, file: f.id, value: token}) })
	}
	return int(reply.value), err
}

func (f *file) Release() {
	f.client.tell(message{kind: kindRelease, file: f.id})
	f.client.mu.Lock()
	defer f.client.mu.Unlock()
	delete(f.client.files, f)
	_ = unix.Close(f.backing.FD())
}
