package attach

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"gsiw/internal/procmem"
	"gsiw/internal/uapi"
)

// The tests of package intercept run real programs through a Client. These
// cover what a program cannot bring about at will.

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// tally is a kernel that counts.
type tally struct{ open, undone atomic.Int32 }

func (k *tally) Root() string                         { return "/root/of/tree" }
func (k *tally) Refresh(string)                       {}
func (k *tally) Netlink(uapi.Caller, []byte) [][]byte { return nil }
func (k *tally) Open(uapi.Caller, string) (uapi.File, error) {
	k.open.Add(1)
	return &tallyFile{k, must(uapi.NewPipe())}, nil
}

type tallyFile struct {
	*tally
	pipe *uapi.Pipe
}

func (f *tallyFile) Backing() uapi.Backing           { return f.pipe }
func (f *tallyFile) Ioctl(uapi.Caller, uint64) error { return unix.ENOTTY }
func (f *tallyFile) Write(c uapi.Caller, data []byte) (int, error) {
	c.IfLost(func() { f.undone.Add(1) })
	return len(data), nil
}

func (f *tallyFile) Release() {
	f.pipe.Close()
	f.open.Add(-1)
}

// self is a caller in this process.
type self struct {
	uapi.Caller
	process *procmem.Process
	undo    func()
}

func (s *self) Process() uapi.Process { return s.process }
func (s *self) IfLost(undo func())    { s.undo = undo }

// connect returns a client, a caller, and a function that stops the server.
func connect(t *testing.T, k uapi.Kernel) (*Client, *self, func()) {
	var conns [2]*net.UnixConn
	for i, fd := range must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)) {
		f := os.NewFile(uintptr(fd), "socket")
		conns[i] = must(net.FileConn(f)).(*net.UnixConn)
		_ = f.Close()
	}
	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error, 1)
	go func() { served <- Serve(ctx, conns[0], k, nil) }()
	client, process := must(NewClient(conns[1])), must(procmem.Open(os.Getpid(), os.Getpid()))
	t.Cleanup(client.Close)
	t.Cleanup(process.Close)
	return client, &self{process: process}, func() {
		cancel()
		if err := <-served; err != nil {
			t.Error(err)
		}
	}
}

func TestUndo(t *testing.T) {
	var k tally
	client, caller, stop := connect(t, &k)
	defer stop()
	f := must(client.Open(caller, "node"))
	defer f.Release()
	if n := must(f.Write(caller, make([]byte, 1<<20))); n != 1<<20 {
		t.Errorf("wrote %d bytes of 1 MiB", n)
	}
	caller.undo()
	caller.undo()
	if n := k.undone.Load(); n != 1 {
		t.Errorf("undone %d times, want once", n)
	}
}

func TestDaemonGoes(t *testing.T) {
	var k tally
	client, caller, stop := connect(t, &k)
	f := must(client.Open(caller, "node"))
	defer f.Release()
	reader := must(uapi.Reopen(f.Backing().FD(), unix.O_RDONLY))
	defer closeAll([]int{reader})

	stop()
	if n := k.open.Load(); n != 0 {
		t.Errorf("the server kept %d files", n)
	}
	<-client.Lost()
	must(unix.Read(reader, make([]byte, 1))) // a waiter wakes up
	if _, err := f.Write(caller, nil); !errors.Is(err, unix.EIO) {
		t.Errorf("write: %v, want EIO", err)
	}
	replies := client.Netlink(caller, make([]byte, unix.SizeofNlMsghdr))
	if len(replies) != 1 || int32(binary.NativeEndian.Uint32(replies[0][unix.SizeofNlMsghdr:])) != -int32(unix.EIO) {
		t.Errorf("netlink: %x, want EIO", replies)
	}
}

// FuzzLane gives a session arbitrary bytes, after a process and a file.
func FuzzLane(f *testing.F) {
	for k := range kindIdentify + 1 {
		f.Add((&message{kind: k, process: 1, file: 1, value: 1, data: []byte("node")}).append(nil))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var k tally
		client, caller, stop := connect(t, &k)
		defer must(client.Open(caller, "node")).Release()
		l := must(client.takeLane())
		_ = unix.Send(l.fd, data, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
		_ = unix.Shutdown(l.fd, unix.SHUT_WR)
		<-client.Lost()
		closeAll([]int{l.fd})
		stop()
		if n := k.open.Load(); n != 0 {
			t.Errorf("%d files are left open", n)
		}
	})
}
