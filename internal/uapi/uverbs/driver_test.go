package uverbs

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"gsiw/internal/profile"
	"gsiw/verbs"
)

type testObject struct {
	name   byte
	closed *[]byte
}

func (o testObject) Core() any { return o }

func (testObject) Destroy() error { return nil }
func (o testObject) Close()       { *o.closed = append(*o.closed, o.name) }

func TestADriversObjectsShareTheHandles(t *testing.T) {
	const own, value, answer attrID = 0x1000, 0x1001, 0x1002
	create, destroy, query := methodID{0x1000, 0x1000}, methodID{0x1000, 0x1001}, methodID{0x1000, 0x1002}
	p := newProgram(t)
	k := p.makeKit()
	var closed []byte
	specs := attrSpecs{own: object, value: optional(constant), answer: optional(output(1, 1))}
	p.file.card.Methods = map[profile.MethodID]*profile.Method{
		profile.MethodID(create): {Attrs: specs, Run: func(_ profile.Context, io profile.Ioctl) error {
			io.Add(own, testObject{io.In(value)[0], &closed})
			return nil
		}},
		profile.MethodID(destroy): {Attrs: specs, Run: func(_ profile.Context, io profile.Ioctl) error { return io.Destroy(own) }},
		profile.MethodID(query): {Attrs: specs, Run: func(_ profile.Context, io profile.Ioctl) error {
			if _, err := profile.Lookup[profile.QP](io, own); err != nil {
				return err
			}
			io.Reply(answer, []byte{42})
			io.KeepReplies()
			return verbs.Errorf(unix.EREMOTEIO, "the firmware says no")
		}},
	}
	var made []handle
	for name := range uint64(3) {
		if errno := p.ioctl(encodeIoctl(create, ioctlAttr{ID: own}, ioctlAttr{ID: value, Len: 8, Data: name})); errno != 0 {
			t.Fatal(errno)
		}
		made = append(made, handle(profile.Load[ioctlAttr](p.Bytes[ioctlAddr+profile.Sizeof[ioctlHeader]():]).Data))
	}
	for i, c := range []struct {
		method methodID
		handle handle
		want   unix.Errno
	}{
		{destroy, k.pd, unix.EINVAL}, {destroy, made[1], 0}, {destroy, made[1], unix.ENOENT},
		{query, made[0], unix.EINVAL}, {query, k.qp, unix.EREMOTEIO},
	} {
		request := encodeIoctl(c.method, ioctlAttr{ID: own, Data: uint64(c.handle)}, ioctlAttr{ID: answer, Len: 1, Data: responseAddr})
		if got := p.ioctl(request); got != c.want {
			t.Errorf("call %d: errno %q, want %q", i, got, c.want)
		}
	}
	if p.dev.Fabric().Do(p.file.closeContext); p.Bytes[responseAddr] != 42 || !slices.Equal(closed, []byte{1, 2, 0}) {
		t.Errorf("the answer is %d, and the objects closed in the order %v", p.Bytes[responseAddr], closed)
	}
}
