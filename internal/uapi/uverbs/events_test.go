package uverbs

import (
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"gsiw/internal/profile"
	"gsiw/verbs"
)

// readEvents returns the asynchronous events that can be read at once.
func readEvents(t *testing.T, fd int) (events []asyncEventDesc) {
	t.Helper()
	for {
		var e asyncEventDesc
		if _, err := unix.Read(fd, profile.Bytes(&e)); err == unix.EAGAIN {
			return events
		} else if err != nil {
			t.Fatal(err)
		}
		events = append(events, e)
	}
}

func newTestQueue(t testing.TB) (*eventQueue, int) {
	q, fd, err := newEventQueue(newProgram(t), profile.Sizeof[asyncEventDesc]())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(q.close)
	return q, fd
}

func TestWithdrawKeepsTheOtherEventsInOrder(t *testing.T) {
	q, fd := newTestQueue(t)
	a, b := &source{element: 1}, &source{element: 2}
	q.push(a, 0)
	readEvents(t, fd)
	for kind := range verbs.Event(4) {
		q.push([]*source{a, b}[kind%2], kind)
	}
	if n := q.unread(a); n != 2 {
		t.Errorf("%d events are unread, want 2", n)
	}
	if n := q.withdraw(a); n != 1 {
		t.Errorf("%d events count as reported, want the one that was read", n)
	}
	if got := readEvents(t, fd); !slices.Equal(got, []asyncEventDesc{{Element: 2, Type: 1}, {Element: 2, Type: 3}}) {
		t.Errorf("the events left are %v", got)
	}
	if n := q.withdraw(b); n != 2 {
		t.Errorf("%d events count as reported, want 2", n)
	}
}

func TestEventsWaitBehindAFullPipeUpToTheBound(t *testing.T) {
	q, fd := newTestQueue(t)
	s := &source{}
	for i := range maxEvents + 10 {
		q.push(s, verbs.Event(i))
	}
	var got []asyncEventDesc
	for deadline := time.Now().Add(time.Minute); len(got) < maxEvents && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		got = append(got, readEvents(t, fd)...)
	}
	if reported := q.withdraw(s); len(got) != maxEvents || reported != maxEvents {
		t.Fatalf("%d events were read and %d reported, want %d", len(got), reported, maxEvents)
	}
	for i, e := range got {
		if e.Type != uint32(uint8(i)) {
			t.Fatalf("event %d is out of order", i)
		}
	}
}

func TestClosedChannelIsGivenBack(t *testing.T) {
	p := newProgram(t)
	p.makeKit()
	do[createCompChannelResp](p, cmdCreateCompChannel, none{})
	last := len(p.fds) - 1
	_ = unix.Close(p.fds[last])
	p.fds = p.fds[:last]
	for deadline, held := time.Now().Add(time.Minute), 2; held > 1; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the closed channel is still held")
		}
		p.locked(func() { held = len(p.file.channels) })
	}
}

// BenchmarkWithdraw destroys objects that each have an unread event, as after a reset.
func BenchmarkWithdraw(b *testing.B) {
	q, _ := newTestQueue(b)
	for b.Loop() {
		sources := make([]source, 2000)
		for i := range sources {
			q.push(&sources[i], verbs.EventQPFatal)
		}
		for i := range sources {
			q.withdraw(&sources[i])
		}
	}
}
