package socket

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// silenceTimeout is how long a peer may leave data, a SYN or keepalive
	// probes unacknowledged.
	silenceTimeout = 30 * time.Second
	// acceptPause is the wait after a failure to accept, such as for want of descriptors.
	acceptPause = 50 * time.Millisecond
)

var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 5 * time.Second, Count: 4}

func setTCPOptions(_, _ string, raw syscall.RawConn) error {
	return control(raw, func(fd int) error {
		return setOptions(fd,
			option{unix.SOL_SOCKET, unix.SO_REUSEADDR, 1},
			option{unix.SOL_TCP, unix.TCP_USER_TIMEOUT, int(silenceTimeout.Milliseconds())})
	})
}

// DialTCP starts to connect from local, whose port may be 0. Either Connected
// or Closed follows.
func DialTCP(local, remote netip.AddrPort, h Handler) *Conn {
	ctx, cancel := context.WithCancel(context.Background())
	c := &Conn{local: local, remote: remote, handler: h, cancelDial: cancel}
	go func() {
		defer cancel()
		dialer := net.Dialer{
			LocalAddr: net.TCPAddrFromAddrPort(scoped(local, local.Addr())),
			Control:   setTCPOptions, KeepAliveConfig: keepAlive,
		}
		conn, err := dialer.DialContext(ctx, "tcp", scoped(remote, local.Addr()).String())
		if err == nil {
			err = c.attach(conn.(*net.TCPConn))
		}
		if err != nil {
			c.fail(err)
			c.notifyClosed(err)
			return
		}
		c.notify(h.Connected)
		c.read()
	}()
	return c
}

// Listener accepts TCP connections.
type Listener struct{ listener *net.TCPListener }

// ListenTCP listens on addr, whose port may be 0. It calls accept with each
// connection, which must then be started, closed or aborted.
func ListenTCP(addr netip.AddrPort, accept func(*Conn)) (*Listener, error) {
	config := net.ListenConfig{Control: setTCPOptions, KeepAliveConfig: keepAlive}
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp", scoped(addr, addr.Addr()).String())
	if err != nil {
		return nil, err
	}
	l := &Listener{listener.(*net.TCPListener)}
	go l.serve(accept)
	return l, nil
}

func (l *Listener) serve(accept func(*Conn)) {
	for {
		conn, err := l.listener.AcceptTCP()
		switch c := new(Conn); {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(acceptPause)
		case c.attach(conn) == nil:
			accept(c)
		}
	}
}

// Addr returns the address and port that l listens on.
func (l *Listener) Addr() netip.AddrPort { return addrPort(l.listener.Addr()) }

// Close stops listening. Accepted connections live on.
func (l *Listener) Close() error { return l.listener.Close() }

// addrPort returns an address in the form that a GID gives it.
func addrPort(a net.Addr) netip.AddrPort {
	ap := a.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(ap.Addr().Unmap().WithZone(""), ap.Port())
}
