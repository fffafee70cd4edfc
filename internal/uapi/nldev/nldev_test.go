package nldev

import (
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"gsiw/internal/uapi/ibdev"
)

type fakeSource struct{ cmIDs int }

func (fakeSource) Devices() []ibdev.Device {
	return []ibdev.Device{
		{Name: "rxe0", Index: 3, DriverID: 14, ABI: 2, Ports: make([]ibdev.Port, 2)},
		{Name: "siw0", Index: 7, Number: 1, DriverID: 17, ABI: 1, Ports: make([]ibdev.Port, 1)},
	}
}

func (s fakeSource) Resources(uint32) ibdev.Resources {
	r := ibdev.Resources{QPs: []ibdev.QP{{Object: ibdev.Object{ID: 17, PID: 99}}}}
	addr := netip.MustParseAddrPort("[2001:db8::1]:7471")
	for range s.cmIDs {
		r.CMIDs = append(r.CMIDs, ibdev.CMID{Port: 1, Src: addr, Dst: addr, QPN: 17})
	}
	return r
}

func message(cmd command, flags uint16, b body) []byte {
	return request{header: unix.NlMsghdr{Seq: 42}}.reply(clientNLDev<<clientShift|uint16(cmd), unix.NLM_F_REQUEST|flags, b)
}

// ask checks the form of the replies with the standard library's parser.
func ask(t *testing.T, src Source, datagram []byte) (replies []syscall.NetlinkMessage) {
	t.Helper()
	for _, reply := range Answer(src, datagram) {
		messages, err := syscall.ParseNetlinkMessage(reply)
		if err != nil || len(messages) != 1 || len(reply) > 4096 {
			t.Fatalf("a reply of %d bytes holds %d messages: %v", len(reply), len(messages), err)
		}
		replies = append(replies, messages[0])
	}
	return replies
}

func attrsOf(m syscall.NetlinkMessage) request { return request{attrs: parseAttrs(m.Data)} }

func TestDumpEndsWithDone(t *testing.T) {
	replies := ask(t, fakeSource{}, message(cmdGet, unix.NLM_F_DUMP|unix.NLM_F_ACK, nil))
	if len(replies) != 3 || replies[2].Header.Type != unix.NLMSG_DONE {
		t.Fatalf("got %v, want two devices and the end", replies)
	}
	if m := replies[1]; attrsOf(m).text(attrDevName) != "siw0" || m.Header.Seq != 42 || m.Header.Flags != unix.NLM_F_MULTI {
		t.Errorf("the second device is %v", m)
	}
}

func TestChardev(t *testing.T) {
	replies := ask(t, fakeSource{}, message(cmdGetChardev, 0, body{}.u32(attrDevIndex, 7).text(attrChardevType, "uverbs")))
	got := attrsOf(replies[0])
	driver, _ := got.u32(attrDriverID)
	if number := native.Uint64(got.attrs[attrChardev]); number != 231<<8|193 || driver != 17 || got.text(attrChardevName) != "uverbs1" {
		t.Errorf("got %v", got.attrs)
	}
}

func TestLongListIsSplit(t *testing.T) {
	replies := ask(t, fakeSource{cmIDs: 95}, message(cmdResCMIDGet, unix.NLM_F_DUMP, body{}.u32(attrDevIndex, 3)))
	if len(replies) != 11 {
		t.Errorf("got %d messages, want ten and the end", len(replies))
	}
}

func TestRefusals(t *testing.T) {
	rxe := func() body { return body{}.u32(attrDevIndex, 3) }
	newLink := body{}.text(attrDevName, "r1").text(attrLinkType, "rxe").text(attrNetdevName, "eth0")
	for _, c := range []struct {
		cmd    command
		attrs  body
		errno  unix.Errno
		reason string
	}{
		{cmdGet, body{}.u32(attrDevIndex, 4), unix.EINVAL, "no device has index 4"},
		{cmdGet, body{}.u8(attrDevIndex, 3), unix.EINVAL, "no device"},
		{cmdPortGet, rxe().u32(attrPortIndex, 3), unix.EINVAL, "rxe0 has no port 3"},
		{cmdResQPGet, rxe().u32(attrLQPN, 18), unix.ENOENT, ""},
		{cmdGetChardev, rxe().text(attrChardevType, "umad"), unix.ENOENT, "umad"},
		{cmdNewLink, newLink, unix.EPERM, "--device rxe,name=r1,netdev=eth0"},
		{999, nil, unix.EINVAL, ""},
	} {
		m := ask(t, fakeSource{}, message(c.cmd, 0, c.attrs))[0]
		errno := unix.Errno(-int32(native.Uint32(m.Data)))
		if m.Header.Type != unix.NLMSG_ERROR || errno != c.errno || !strings.Contains(string(m.Data), c.reason) {
			t.Errorf("command %d: got %v and %q, want %v and %q", c.cmd, errno, m.Data, c.errno, c.reason)
		}
	}
}

func FuzzAnswer(f *testing.F) {
	for cmd := range cmdDelDev + 1 {
		attrs := body{}.u32(attrDevIndex, 3).u32(attrPortIndex, 1).text(attrChardevType, "uverbs")
		f.Add(append(message(cmd, unix.NLM_F_ACK, attrs), message(cmd, unix.NLM_F_DUMP, attrs)...))
	}
	f.Fuzz(func(t *testing.T, datagram []byte) { ask(t, fakeSource{cmIDs: 2}, datagram) })
}

func (fakeSource) CopyOnFork() bool { return true }
