package socket

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// closeTimeout bounds an orderly close: the backlog, our FIN and the peer's.
const closeTimeout = 10 * time.Second

// Handler hears what happens to a connection, one call at a time.
type Handler interface {
	// Connected says that DialTCP has succeeded.
	Connected()
	// Data gives the next bytes of the stream, valid only during the call.
	Data([]byte)
	// Writable says that the backlog has drained.
	Writable()
	// Closed is the last call, and comes even after Close or Abort. The error is
	// nil for the peer's FIN. The connection then closes by itself.
	Closed(error)
}

// Conn is a TCP connection.
type Conn struct {
	callbacks sync.Mutex // held during each; no exported method takes it
	notified  bool       // of the end; guarded by callbacks

	mu            sync.Mutex
	handler       Handler
	local, remote netip.AddrPort
	mss           int
	cancelDial    func()
	conn          *net.TCPConn // nil while dialling
	raw           syscall.RawConn
	queued        []byte // the backlog, but for what drain is writing
	writing       int    // how much that is
	draining      bool
	closing       bool  // no more is written or passed on
	readEnded     bool  // nothing more will arrive
	err           error // the first failure

	// The system call of Write, made once so that Write allocates nothing, with
	// what it has yet to send.
	send   func(fd uintptr)
	unsent []byte
}

// attach gives c its socket, or closes that and fails.
func (c *Conn) attach(conn *net.TCPConn) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.raw, err = conn.SyscallConn(); err != nil || c.closing {
		return errors.Join(cmp.Or(err, net.ErrClosed), conn.Close())
	}
	c.conn, c.local, c.remote, c.send = conn, addrPort(conn.LocalAddr()), addrPort(conn.RemoteAddr()), c.sendSome
	_ = control(c.raw, func(fd int) (err error) { // fails only on a connection that has ended
		c.mss, err = unix.GetsockoptInt(fd, unix.SOL_TCP, unix.TCP_MAXSEG)
		return err
	})
	c.startDrain()
	return nil
}

// Start begins to receive on an accepted connection. Connected is not called.
func (c *Conn) Start(h Handler) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.start(h)
}

func (c *Conn) start(h Handler) {
	if c.handler == nil {
		c.handler = h
		go c.read()
	}
}

// Local returns our address. A port that DialTCP chooses is there once connected.
func (c *Conn) Local() netip.AddrPort {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.local
}

// Remote returns the peer's address.
func (c *Conn) Remote() netip.AddrPort {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.remote
}

// MSS returns the most bytes in a segment, as of when the connection was made.
func (c *Conn) MSS() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.mss
}

// Write sends what the socket takes of b at once, and copies the rest to the
// backlog, which it is for the caller to bound. Closed reports any failure.
func (c *Conn) Write(b []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing || c.err != nil {
		return
	}
	if c.conn != nil && !c.draining {
		c.unsent = b
		if err := c.raw.Control(c.send); err != nil {
			c.err = err
		}
		b, c.unsent = c.unsent, nil
	}
	if c.err == nil {
		c.queued = append(c.queued, b...)
		c.startDrain()
	}
}

func (c *Conn) sendSome(fd uintptr) {
	switch n, err := unix.SendmsgN(int(fd), c.unsent, nil, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL); err {
	case nil:
		c.unsent = c.unsent[n:]
	case unix.EAGAIN:
	default:
		c.err = err
	}
}

// Backlog returns how many written bytes are waiting for the socket.
func (c *Conn) Backlog() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.queued) + c.writing
}

func (c *Conn) startDrain() {
	if c.conn != nil && !c.draining && len(c.queued) > 0 {
		c.draining = true
		go c.drain()
	}
}

// drain writes the backlog, until there is none.
func (c *Conn) drain() {
	var batch []byte
	c.mu.Lock()
	for len(c.queued) > 0 && c.err == nil {
		batch, c.queued = c.queued, batch[:0]
		c.writing = len(batch)
		c.mu.Unlock()
		_, err := c.conn.Write(batch)
		c.mu.Lock()
		c.err = cmp.Or(c.err, err)
	}
	c.queued, c.writing, c.draining = nil, 0, false
	c.advanceClose()
	h, writable := c.handler, !c.closing && c.err == nil
	c.mu.Unlock()
	if writable && h != nil {
		c.notify(h.Writable)
	}
}

// Close sends the backlog and a FIN, and discards what arrives until the
// peer's FIN. If that takes too long it resets the connection.
func (c *Conn) Close() { c.closeWithin(closeTimeout) }

func (c *Conn) closeWithin(timeout time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing {
		return
	}
	c.closing = true
	if c.conn == nil {
		c.cancelDial()
		return
	}
	c.err = cmp.Or(c.err, c.conn.SetDeadline(time.Now().Add(timeout)))
	c.start(noHandler{})
	c.advanceClose()
}

// advanceClose takes the next step of an orderly close, if one is due. Its
// calls fail only on a connection that has ended, as the reader finds too.
func (c *Conn) advanceClose() {
	switch {
	case !c.closing || c.draining:
	case !c.readEnded:
		_ = c.conn.CloseWrite()
	case c.err != nil:
		c.reset()
	default:
		_ = c.conn.Close()
	}
}

// Abort drops the backlog and resets the connection.
func (c *Conn) Abort() { c.fail(net.ErrClosed) }

func (c *Conn) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closing, c.queued, c.err = true, nil, cmp.Or(c.err, err)
	if c.conn == nil {
		c.cancelDial()
		return
	}
	c.reset()
}

// reset may find the socket closed already, which is as good.
func (c *Conn) reset() {
	_ = c.conn.SetLinger(0)
	_ = c.conn.Close()
}

func (c *Conn) notify(callback func()) {
	c.callbacks.Lock()
	defer c.callbacks.Unlock()
	if !c.notified {
		callback()
	}
}

func (c *Conn) notifyClosed(err error) {
	c.notify(func() {
		c.notified = true
		c.handler.Closed(err)
	})
}

// noHandler serves a connection that is closed without being started.
type noHandler struct{}

func (noHandler) Connected()   {}
func (noHandler) Data([]byte)  {}
func (noHandler) Writable()    {}
func (noHandler) Closed(error) {}
