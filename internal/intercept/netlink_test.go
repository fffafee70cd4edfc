package intercept

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"
)

func TestSlowNetlinkReadersAreBounded(t *testing.T) {
	for n := 0; ; n++ {
		fd, err := userSocket(0, 0)
		if err != nil {
			t.Fatal(err)
		}
		defer closeFD(fd)
		addr, err := unix.Getsockname(fd)
		if err = errors.Join(err, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 1)); err != nil {
			t.Fatal(err)
		}
		s := &netlinkSocket{port: addr.(*unix.SockaddrNetlink).Pid}
		switch err := s.deliver([][]byte{make([]byte, 32<<10), make([]byte, 32<<10)}); {
		case err == unix.ENOBUFS && n > 0:
			return
		case err != nil || n == maxSlowReaders:
			t.Fatalf("slow reader %d gets %v", n+1, err)
		}
	}
}
