package uapi

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestErrno(t *testing.T) {
	for err, want := range map[error]unix.Errno{
		nil:                                0,
		ErrWouldBlock:                      unix.EAGAIN,
		fmt.Errorf("why: %w", unix.EINVAL): unix.EINVAL,
		errors.New("no errno"):             unix.EIO,
	} {
		if got := Errno(err); got != want {
			t.Errorf("Errno(%v) = %d, want %d", err, got, want)
		}
	}
}

func TestPipe(t *testing.T) {
	p := must(NewPipe())
	defer p.Close()
	r := must(Reopen(p.FD(), unix.O_RDONLY))
	if must(IdentifyFD(r)) != p.ID() {
		t.Error("the two ends differ in identity")
	}
	gone := make(chan struct{})
	p.OnAbandoned(func() { close(gone) })

	for _, ready := range []bool{true, true, false, true, false} {
		p.SetReady(ready)
		if got := must(unix.IoctlGetInt(r, unix.TIOCINQ)) > 0; got != ready {
			t.Errorf("readable = %v after SetReady(%v)", got, ready)
		}
	}
	if err := p.Send([]byte("abcd")); err != nil {
		t.Fatal(err)
	}
	must(unix.Read(r, make([]byte, 2)))
	if got := string(must(p.Drain())); got != "cd" {
		t.Errorf("drained %q, want the unread half", got)
	}

	if p.Abandoned() {
		t.Error("abandoned while it has a reader")
	}
	_ = unix.Close(r)
	select {
	case <-gone:
	case <-time.After(time.Minute):
		t.Error("the last close went unnoticed")
	}
}

func TestPipesAreBounded(t *testing.T) {
	defer sparePipes().Add(sparePipes().Swap(1) - 1)
	only := must(NewPipe())
	if _, err := NewPipe(); !errors.Is(err, unix.ENFILE) {
		t.Errorf("one pipe too many gives %v", err)
	}
	only.Close()
	must(NewPipe()).Close()
}
