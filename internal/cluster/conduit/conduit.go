// Package conduit carries Go values, with descriptors, between gsiwd's own processes.
package conduit

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	maxRights = 253 // SCM_MAX_FD
	childFD   = 3   // where Spawn puts the child's end
)

// Conn is a Unix stream socket. One goroutine may send, and one receive.
//
// A message is any number of zero words, each with some descriptors, and then
// the value's length and the value.
type Conn struct{ *net.UnixConn }

// Send sends a value, and copies of descriptors.
func (c Conn) Send(value any, fds ...int) error {
	for some := range slices.Chunk(fds, maxRights) {
		if _, _, err := c.WriteMsgUnix(make([]byte, 4), unix.UnixRights(some...), nil); err != nil {
			return err
		}
	}
	message := bytes.NewBuffer(make([]byte, 4))
	if err := gob.NewEncoder(message).Encode(value); err != nil {
		return err
	}
	binary.NativeEndian.PutUint32(message.Bytes(), uint32(message.Len()-4))
	_, err := c.Write(message.Bytes())
	return err
}

// Receive decodes a value into a zero one, and returns its descriptors, which are close-on-exec.
func (c Conn) Receive(value any) (fds []int, err error) {
	word, control := make([]byte, 4), make([]byte, unix.CmsgSpace(4*maxRights))
	for binary.NativeEndian.Uint32(word) == 0 {
		n, size, _, _, err := c.ReadMsgUnix(word, control)
		if err != nil || n < len(word) {
			CloseAll(fds)
			return nil, errors.Join(io.EOF, err)
		}
		if messages, _ := unix.ParseSocketControlMessage(control[:size]); len(messages) > 0 {
			some, _ := unix.ParseUnixRights(&messages[0])
			fds = append(fds, some...)
		}
	}
	body := io.LimitReader(c, int64(binary.NativeEndian.Uint32(word)))
	if err := gob.NewDecoder(body).Decode(value); err != nil {
		CloseAll(fds)
		return nil, err
	}
	return fds, nil
}

// Call sends a request, and waits for a Reply. It returns the failure that the other side gave.
func (c Conn) Call(request any, fds ...int) error {
	if err := c.Send(request, fds...); err != nil {
		return err
	}
	var failure string
	if _, err := c.Receive(&failure); err != nil || failure == "" {
		return err
	}
	return errors.New(failure)
}

// Reply answers a Call. It does nothing if the caller has gone.
func (c Conn) Reply(err error) {
	failure := ""
	if err != nil {
		failure = err.Error()
	}
	_ = c.Send(failure)
}

// CloseAll closes descriptors.
func CloseAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}

// Pair returns a connection, and the descriptor of its other end.
func Pair() (ours Conn, theirs int, err error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return ours, 0, fmt.Errorf("create a socket pair: %w", err)
	}
	if ours, err = adopt(ends[0]); err != nil {
		CloseAll(ends[1:])
	}
	return ours, ends[1], err
}

func adopt(fd int) (Conn, error) {
	file := os.NewFile(uintptr(fd), "conduit")
	defer func() { _ = file.Close() }()
	conn, err := net.FileConn(file)
	unixConn, _ := conn.(*net.UnixConn)
	return Conn{unixConn}, err
}

// Spawn starts this executable under another name, and gives it a socket for Parent.
func Spawn(name string, socket int, attr syscall.SysProcAttr) (pid int, err error) {
	return syscall.ForkExec("/proc/self/exe", []string{name}, &syscall.ProcAttr{
		Env: os.Environ(), Files: []uintptr{0, 1, 2, childFD: uintptr(socket)}, Sys: &attr,
	})
}

// Parent returns that socket, if this process was started by Spawn with that name.
func Parent(name string) (Conn, bool) {
	if len(os.Args) != 1 || os.Args[0] != name {
		return Conn{}, false
	}
	_ = os.WriteFile("/proc/self/comm", []byte(name), 0)
	conn, err := adopt(childFD)
	return conn, err == nil
}
