package socket

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// end is one end of a connection, which queues its callbacks.
type end struct {
	*Conn
	connected, writable chan bool
	data                chan []byte
	closed              chan error
}

func newEnd() *end {
	return &end{connected: make(chan bool, 1), writable: make(chan bool, 16), data: make(chan []byte, 1), closed: make(chan error, 1)}
}

func (e *end) Connected()       { e.connected <- true }
func (e *end) Data(b []byte)    { e.data <- slices.Clone(b) }
func (e *end) Writable()        { e.writable <- true }
func (e *end) Closed(err error) { e.closed <- err }

func (e *end) expect(t *testing.T, want []byte) {
	t.Helper()
	var got []byte
	for len(got) < len(want) {
		got = append(got, next(t, e.data)...)
	}
	if !bytes.Equal(got, want) {
		t.Fatalf("the %d bytes received are not the %d sent", len(got), len(want))
	}
}

func (e *end) expectClosed(t *testing.T, want error) {
	t.Helper()
	if err := next(t, e.closed); !errors.Is(err, want) {
		t.Fatalf("closed with %v, want %v", err, want)
	}
}

// connect returns a connection whose server has not been started.
func connect(t *testing.T, from, to string) (client, server *end) {
	t.Helper()
	accepted := make(chan *Conn, 1)
	l, err := ListenTCP(netip.AddrPortFrom(ip(to), 0), func(c *Conn) { accepted <- c })
	must(t, err)
	client, server = newEnd(), newEnd()
	client.Conn = DialTCP(netip.AddrPortFrom(ip(from), 0), l.Addr(), client)
	server.Conn = next(t, accepted)
	next(t, client.connected)
	must(t, l.Close())
	if client.Local() != server.Remote() || client.Remote() != l.Addr() || client.Local().Addr() != ip(from) {
		t.Fatalf("%v to %v was accepted from %v", client.Local(), client.Remote(), server.Remote())
	}
	t.Cleanup(client.Abort)
	t.Cleanup(server.Abort)
	return client, server
}

// fill writes until there is a backlog, and returns what it wrote.
func fill(c *Conn) (written []byte) {
	random := rand.NewChaCha8([32]byte{})
	for b := make([]byte, 1<<20); c.Backlog() < 8*len(b); {
		_, _ = random.Read(b) // which never fails
		c.Write(b)
		written = append(written, b...)
	}
	return written
}

func TestConversation(t *testing.T) {
	for _, pair := range [][2]string{{"127.0.0.2", "127.0.0.3"}, {"fd00::2", "fd00::3"}, {"fe80::2", "fe80::4"}} {
		client, server := connect(t, pair[0], pair[1])
		client.Write([]byte("request"))
		server.Start(server)
		server.expect(t, []byte("request"))
		server.Write([]byte("reply"))
		server.Close()
		client.expect(t, []byte("reply"))
		client.expectClosed(t, nil)
		server.expectClosed(t, nil)
	}
}

func TestBacklogDrains(t *testing.T) {
	client, server := connect(t, "127.0.0.2", "127.0.0.3")
	written := fill(client.Conn)
	server.Start(server)
	server.expect(t, written)
	for next(t, client.writable); client.Backlog() > 0; {
		next(t, client.writable)
	}
}

func TestCloseSendsTheBacklog(t *testing.T) {
	client, server := connect(t, "127.0.0.2", "127.0.0.3")
	written := fill(client.Conn)
	client.Close()
	server.Write([]byte("to be discarded, without a reset"))
	server.Start(server)
	server.expect(t, written)
	server.expectClosed(t, nil)
	client.expectClosed(t, nil)
	if len(client.data) > 0 {
		t.Error("data came after Close")
	}
}

func TestCloseIsBounded(t *testing.T) {
	client, _ := connect(t, "127.0.0.2", "127.0.0.3")
	fill(client.Conn)
	client.closeWithin(time.Millisecond)
	client.expectClosed(t, os.ErrDeadlineExceeded)
}

func TestCloseWithoutStart(t *testing.T) {
	client, server := connect(t, "127.0.0.2", "127.0.0.3")
	client.Write([]byte("unread"))
	server.Close()
	client.expectClosed(t, nil)
}

func TestAbort(t *testing.T) {
	client, server := connect(t, "127.0.0.2", "127.0.0.3")
	server.Start(server)
	client.Abort()
	server.expectClosed(t, unix.ECONNRESET)
	client.expectClosed(t, net.ErrClosed)
}

func TestResetIsNotMistakenForFIN(t *testing.T) {
	client, server := connect(t, "127.0.0.2", "127.0.0.3")
	client.Abort()
	server.Write([]byte("this takes the socket's error"))
	server.Start(server)
	server.expectClosed(t, unix.ECONNRESET)
}

func TestDialRefused(t *testing.T) {
	e := newEnd()
	DialTCP(netip.MustParseAddrPort("127.0.0.2:0"), netip.MustParseAddrPort("127.0.0.3:1"), e).Write([]byte("early"))
	e.expectClosed(t, unix.ECONNREFUSED)
}

func TestAbortWhileDialling(t *testing.T) {
	e := newEnd()
	DialTCP(netip.MustParseAddrPort("192.0.2.2:0"), netip.MustParseAddrPort("192.0.2.98:1"), e).Abort()
	if err := next(t, e.closed); err == nil || len(e.connected) > 0 {
		t.Errorf("closed with %v, connected %d times", err, len(e.connected))
	}
}

// Connections whose callbacks are stuck hold all the large buffers.
func TestStuckHandlersStallNobodyElse(t *testing.T) {
	for range largeBuffers + 1 {
		client, server := connect(t, "127.0.0.2", "127.0.0.3")
		h := stuck{entered: make(chan bool), release: t.Context().Done()}
		server.Start(h)
		client.Write([]byte("x"))
		next(t, h.entered)
		server.Abort()
	}
}

type stuck struct {
	noHandler
	entered chan bool
	release <-chan struct{}
}

func (h stuck) Data([]byte) { h.entered <- true; <-h.release }
