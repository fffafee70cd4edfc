package ucma

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"gsiw/internal/cm"
	"gsiw/internal/host"
	"gsiw/internal/local"
	"gsiw/internal/mad"
	"gsiw/internal/nic"
	"gsiw/internal/nic/address"
	"gsiw/internal/nic/model"
	"gsiw/internal/rack"
	"gsiw/internal/stack"
	"gsiw/internal/uapi"
	"gsiw/verbs"
)

const (
	cmdCreateID     = 0
	cmdDestroyID    = 1
	cmdBindIP       = 2
	cmdResolveIP    = 3
	cmdResolveRoute = 4
	cmdConnect      = 6
	cmdListen       = 7
	cmdAccept       = 8
	cmdGetEvent     = 12
	cmdWriteEvent   = 24
)

// program is a caller whose memory is one buffer.
type program struct {
	dev *nic.Device
	local.Memory
	undo []func()
}

func (p *program) Process() uapi.Process               { return p }
func (*program) PID() int                              { return 1 }
func (*program) Name() string                          { return "test" }
func (*program) CheckRange(uint64, uint64, bool) error { return nil }

func (p *program) Pinned() uapi.Process { return p }

func (p *program) Pin(uint64, uint64, bool) (verbs.Memory, error) { return p, nil }
func (*program) Install(uapi.Backing) (int, error)                { return 0, unix.EMFILE }
func (*program) Identify(fd int) (uapi.FileID, error)             { return uapi.IdentifyFD(fd) }
func (p *program) Stack() stack.Stack                             { return nil }
func (p *program) Sampler() func() stack.Stack                    { return p.Stack }
func (p *program) IfLost(undo func())                             { p.undo = append(p.undo, undo) }

func newServer(t testing.TB) (*Server, *program) {
	f := host.New(rack.NewVirtual(0).Fabric)
	link := address.Link{MTU: verbs.MTU1024, Addrs: []netip.Addr{netip.MustParseAddr("192.0.2.1")}}
	dev, err := f.AddDevice(nic.Config{Name: "rxe0", Model: model.Full(verbs.RoCE), Ports: []nic.PortConfig{{Link: link}}})
	if err != nil {
		t.Fatal(err)
	}
	return New(f, cm.New(f, 1)), &program{dev: dev, Memory: local.Memory{Bytes: make([]byte, 1024)}}
}

func open(t testing.TB, s *Server, p *program) uapi.File {
	file, err := s.Open(p)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func message[T any](cmd uint32, arg T) []byte {
	in := encode(arg)
	return append(encode(header{Cmd: cmd, In: uint16(len(in)), Out: 512}), in...)
}

func sockaddr(s string) (sa sockaddrIn6) {
	putAddr(sa[:], netip.MustParseAddrPort(s))
	return sa
}

// untilRequest leaves ids 0 and 1 with a request between them, for the new id 2.
var untilRequest = [][]byte{
	message(cmdCreateID, createIDCmd{UID: 100, Space: uint16(mad.SpaceTCP)}),
	message(cmdBindIP, bindIPCmd{Addr: sockaddr("0.0.0.0:1")}),
	message(cmdListen, shortCmd{}),
	message(cmdCreateID, createIDCmd{UID: 101, Space: uint16(mad.SpaceTCP)}),
	message(cmdResolveIP, resolveIPCmd{ID: 1, Dst: sockaddr("192.0.2.1:1")}),
	message(cmdGetEvent, uint64(0)),
	message(cmdResolveRoute, shortCmd{ID: 1, Arg: 2000}),
	message(cmdGetEvent, uint64(0)),
	message(cmdConnect, connectCmd{ID: 1, Param: connParam{Valid: true}}),
}

func write(t testing.TB, file uapi.File, p *program, messages ...[]byte) {
	t.Helper()
	for _, m := range messages {
		p.undo = nil
		if _, err := file.Write(p, m); err != nil {
			t.Fatalf("command %d: %v", m[0], err)
		}
	}
}

func TestSizesAreLinuxs(t *testing.T) {
	for _, c := range []struct {
		v    any
		want int
	}{
		{connEvent{}, 336}, {udEvent{}, 336}, {writtenEvent{}, 336}, {routeResp{}, 208}, {addrResp{}, 280}, {pathResp{}, 80}, {qpAttr{}, 144},
		{connectCmd{}, 288}, {acceptCmd{}, 296}, {rejectCmd{}, 264}, {bindCmd{}, 136}, {bindIPCmd{}, 40},
		{resolveAddrCmd{}, 272}, {joinCmd{}, 152}, {joinIPCmd{}, 48}, {nativeIB{}, 48},
	} {
		if got := binary.Size(c.v); got != c.want {
			t.Errorf("%T has %d bytes, not %d", c.v, got, c.want)
		}
	}
}

func TestUndeliveredEventComesAgain(t *testing.T) {
	s, p := newServer(t)
	file := open(t, s, p)
	defer file.Release()
	write(t, file, p, untilRequest...)
	if _, err := file.Write(p, message(cmdGetEvent, uint64(1<<40))); !errors.Is(err, unix.EFAULT) {
		t.Errorf("a bad address gives %v", err)
	}
	write(t, file, p, message(cmdGetEvent, uint64(0)))
	p.undo[0]()
	clear(p.Bytes)
	write(t, file, p, message(cmdGetEvent, uint64(0)))
	if got, want := decode[eventHeader](p.Bytes), (eventHeader{UID: 100, ID: 2, Event: uint32(cm.ConnectRequest)}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	write(t, file, p, message(cmdDestroyID, handleCmd{}))
	if reported := decode[uint32](p.Bytes); reported != 1 {
		t.Errorf("the listener counts %d events, so librdmacm would wait for their acknowledgements", reported)
	}
}

func TestWrittenEventsComeBack(t *testing.T) {
	s, p := newServer(t)
	file := open(t, s, p)
	defer file.Release()
	cmd := message(cmdWriteEvent, writeEventCmd{Event: uint32(cm.User), Status: -7, Arg: 1 << 40})
	write(t, file, p, untilRequest[0], cmd, message(cmdGetEvent, uint64(0)))
	want := writtenEvent{eventHeader: eventHeader{UID: 100, Event: uint32(cm.User), Status: -7}, Arg: 1 << 40}
	if got := decode[writtenEvent](p.Bytes); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	s.queued = maxQueued
	if _, err := file.Write(p, cmd); !errors.Is(err, unix.ENOBUFS) {
		t.Errorf("one event too many gives %v", err)
	}
}

func TestBadCommands(t *testing.T) {
	s, p := newServer(t)
	mine, other := open(t, s, p), open(t, s, p)
	defer mine.Release()
	defer other.Release()
	write(t, other, p, untilRequest...)
	for name, c := range map[string]struct {
		data []byte
		want unix.Errno
	}{
		"empty":          {nil, unix.EINVAL},
		"cut short":      {untilRequest[0][:20], unix.EINVAL},
		"unknown":        {message(99, shortCmd{}), unix.EINVAL},
		"GET_OPTION":     {message(13, shortCmd{}), unix.ENOSYS},
		"no room":        {encode(header{Cmd: cmdGetEvent}), unix.ENOSPC},
		"no event":       {message(cmdGetEvent, uint64(0)), unix.EAGAIN},
		"no such id":     {message(cmdListen, shortCmd{ID: 1 << 31}), unix.ENOENT},
		"another's id":   {message(cmdDestroyID, handleCmd{}), unix.EINVAL},
		"bad port space": {message(cmdCreateID, createIDCmd{Space: 5}), unix.EINVAL},
		"forged event":   {message(cmdWriteEvent, writeEventCmd{Event: uint32(cm.Established)}), unix.EINVAL},
	} {
		if _, err := mine.Write(p, c.data); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

// FuzzWrite makes any commands while a request waits, and checks that closing the channel frees everything.
func FuzzWrite(f *testing.F) {
	for cmd := range uint32(len(commands)) {
		for id := range handle(3) {
			f.Add(slices.Concat(message(cmd, shortCmd{ID: id}), message(cmd, handleCmd{ID: id}), message(cmd, [300]byte{})))
		}
	}
	f.Add(slices.Concat(message(cmdAccept, acceptCmd{UID: 1, connectCmd: connectCmd{ID: 2, Param: connParam{Valid: true}}}),
		message(cmdAccept, acceptCmd{connectCmd: connectCmd{ID: 1}}), message(cmdGetEvent, uint64(0))))
	f.Fuzz(func(t *testing.T, data []byte) {
		s, p := newServer(t)
		file := open(t, s, p)
		write(t, file, p, untilRequest...)
		for len(data) > 0 {
			n := min(len(data), binary.Size(header{})+int(decode[header](data).In))
			if _, err := file.Write(p, data[:n]); err != nil && uapi.Errno(err) == unix.EIO {
				t.Errorf("%v has no errno", err)
			}
			data = data[n:]
		}
		file.Release()
		if left := s.manager.IDs(p.dev); s.ids.len()+s.groups.len()+len(left) > 0 || s.queued != 0 {
			t.Errorf("%d handles, %d joins, %d events and the ids %v are left", s.ids.len(), s.groups.len(), s.queued, left)
		}
	})
}
