package conduit

import (
	"slices"
	"strings"
	"testing"
)

func TestLongMessagesWithManyDescriptors(t *testing.T) {
	a, fd, err := Pair()
	if err != nil {
		t.Fatal(err)
	}
	b, err := adopt(fd)
	if err != nil {
		t.Fatal(err)
	}
	long := strings.Repeat("\xff", 1<<20)
	go func() {
		_, _, _ = a.Send(long, slices.Repeat([]int{1}, maxRights+1)...), a.Send("short", 1), a.Close()
	}()
	for _, want := range []struct {
		text string
		fds  int
	}{{long, maxRights + 1}, {"short", 1}} {
		var text string
		fds, err := b.Receive(&text)
		if CloseAll(fds); text != want.text || len(fds) != want.fds {
			t.Errorf("got %d bytes and %d descriptors (%v), want %d and %d", len(text), len(fds), err, len(want.text), want.fds)
		}
	}
	if _, err := b.Receive(new(string)); err == nil {
		t.Error("a message came after the end")
	}
}
