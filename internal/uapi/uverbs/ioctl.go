package uverbs

import (
	"cmp"
	"math"
	"unsafe"

	"golang.org/x/sys/unix"

	"gsiw/internal/fault"
	"gsiw/internal/profile"
	"gsiw/internal/uapi"
	"gsiw/verbs"
)

// The structures of <rdma/rdma_user_ioctl_cmds.h>.
type (
	ioctlHeader struct {
		Length    uint16
		Method    methodID
		NumAttrs  uint16
		Reserved1 uint64
		DriverID  uint32
		Reserved2 uint32
	}
	methodID struct{ Object, Method uint16 }

	ioctlAttr struct {
		ID                   attrID
		Len, Flags, Reserved uint16
		Data                 uint64 // the value if it fits, else its address
	}
	attrID = profile.AttrID
)

const (
	maxIoctlLength = 4096

	attrMandatory   = 1 << 0
	attrValidOutput = 1 << 1

	// Any method may carry the driver's private request and response.
	attrDriverIn  attrID = 0x1000
	attrDriverOut attrID = 0x1001
)

const anyLen = profile.AnyLen

var (
	input, output, optional = profile.Input, profile.Output, profile.Optional
	constant, object        = profile.Constant, profile.Handle
	flagsWord               = input(4, 8)
)

// method is one entry of the ioctl interface.
type method struct {
	verb  fault.Verb
	attrs attrSpecs
	run   func(*call, attrs) error
	// unsupported names what a method is for that Linux has, and no device here.
	unsupported string
	private     bool // the driver's own
}

type attrSpecs = profile.AttrSpecs

// attr is an attribute that has passed its AttrSpec.
type attr struct {
	ioctlAttr
	addr uint64 // of the ioctlAttr in the program
	in   []byte // the value of an input
}

// attrs are those of one call. An absent one reads as empty.
type attrs map[attrID]attr

func (a attr) number() uint64 { return profile.Load[uint64](a.in) }

// handle returns one that no object has if the attribute's is too large.
func (a attr) handle() handle { return handle(min(a.Data, math.MaxUint32)) }

func (a attr) buffer() buffer { return buffer{a.Data, int(a.Len)} }

// Ioctl runs one method. libibverbs answers EPROTONOSUPPORT by making the same
// request as a command, so most methods that a command equals are left out.
func (f *File) Ioctl(caller uapi.Caller, addr uint64) error {
	c := &call{File: f, caller: caller}
	m, args, err := c.parseIoctl(addr)
	if uapi.Errno(err) == unix.EPROTONOSUPPORT {
		return err
	} else if err != nil {
		return c.malformed(err)
	}
	if !m.private { // a driver's own methods use these numbers for other things
		c.private.In, c.driverOut = args[attrDriverIn].in, args[attrDriverOut].buffer()
		c.markWritten(args[attrDriverOut])
	}
	switch m {
	case invokeWrite:
		return c.invokeWrite(args)
	case destroyQPMethod:
		c.target = args[attrDestroyed].handle()
	}
	return c.execute(m.verb, func(c *call) error { return m.run(c, args) })
}

func (c *call) parseIoctl(addr uint64) (*method, attrs, error) {
	var hdr ioctlHeader
	if err := c.read(addr, profile.Bytes(&hdr)); err != nil {
		return nil, nil, err
	}
	m, err := c.findMethod(hdr)
	if err != nil {
		return nil, nil, err
	}
	args, err := c.readAttrs(m, addr+uint64(unsafe.Sizeof(hdr)), int(hdr.NumAttrs))
	return m, args, err
}

func (f *File) findMethod(hdr ioctlHeader) (*method, error) {
	length := profile.Sizeof[ioctlHeader]() + int(hdr.NumAttrs)*profile.Sizeof[ioctlAttr]()
	m := cmp.Or(methods[hdr.Method], f.findDriverMethod(hdr.Method))
	switch {
	case length > maxIoctlLength || length != int(hdr.Length):
		return nil, verbs.Errorf(unix.EINVAL, "an ioctl of %d bytes cannot hold %d attributes", hdr.Length, hdr.NumAttrs)
	case hdr.Reserved1 != 0 || hdr.Reserved2 != 0:
		return nil, verbs.Errorf(unix.EPROTONOSUPPORT, "the ioctl header's reserved fields are set")
	case hdr.DriverID != f.card.DriverID:
		return nil, verbs.Errorf(unix.EINVAL, "the ioctl is for driver %d, not %d", hdr.DriverID, f.card.DriverID)
	case m == nil:
		return nil, verbs.Errorf(unix.EPROTONOSUPPORT, "object %d has no method %d", hdr.Method.Object, hdr.Method.Method)
	case m.unsupported != "":
		return nil, verbs.Errorf(unix.EOPNOTSUPP, "%s does not support %s", f.dev.Name(), m.unsupported)
	}
	return m, nil
}

// readAttrs copies and checks n attributes, and the values of the inputs.
func (c *call) readAttrs(m *method, addr uint64, n int) (attrs, error) {
	size := profile.Sizeof[ioctlAttr]()
	raw := make([]byte, n*size)
	if err := c.read(addr, raw); err != nil {
		return nil, err
	}
	args := make(attrs, n)
	for off := 0; off < len(raw); off += size {
		a := attr{ioctlAttr: profile.Load[ioctlAttr](raw[off:]), addr: addr + uint64(off)}
		spec, known := m.attrs[a.ID]
		_, repeated := args[a.ID]
		switch {
		case !known && a.Flags&attrMandatory != 0:
			return nil, verbs.Errorf(unix.EPROTONOSUPPORT, "the method has no attribute %#x", a.ID)
		case !known:
			continue
		case repeated || a.Reserved != 0 || int(a.Len) < spec.Min || int(a.Len) > spec.Max:
			return nil, verbs.Errorf(unix.EINVAL, "attribute %#x is repeated or malformed", a.ID)
		}
		if spec.In {
			if err := c.readValue(&a); err != nil {
				return nil, err
			}
		}
		args[a.ID] = a
	}
	for id, spec := range m.attrs {
		if _, present := args[id]; !present && !spec.Optional {
			return nil, verbs.Errorf(unix.EINVAL, "attribute %#x is missing", id)
		}
	}
	return args, nil
}

func (c *call) readValue(a *attr) error {
	a.in = make([]byte, a.Len)
	if inline := profile.Bytes(&a.Data); len(a.in) <= len(inline) {
		copy(a.in, inline)
		return nil
	}
	return c.read(a.Data, a.in)
}

// invokeWrite runs a write() command that came wrapped in an ioctl.
func (c *call) invokeWrite(args attrs) error {
	number := args[attrWriteCommand].number()
	if number > math.MaxUint32 {
		return verbs.Errorf(unix.EINVAL, "command %#x is out of range", number)
	}
	op := opcode(number)
	cmd, err := findCommand(op)
	if err != nil {
		return c.malformed(err)
	}
	in, out, skip := args[attrCoreIn].in, args[attrCoreOut], cmd.addrLen(op)
	// libibverbs probes for this method with an empty command, and expects
	// ENOSPC. That is no refusal to report.
	if err := cmd.checkSizes(len(in)-skip, int(out.Len)); err != nil {
		return err
	}
	c.in, c.out = in[skip:], out.buffer()
	c.markWritten(out)
	return c.invoke(cmd)
}

// replyAttr fills an output attribute, if the program passed it.
func (c *call) replyAttr(a attr, value []byte) {
	c.reply(a.buffer(), value)
	c.markWritten(a)
}

// markWritten sets the flag by which libibverbs tells valgrind that an output
// is initialised.
func (c *call) markWritten(a attr) {
	if a.Len > 0 {
		flags := a.Flags | attrValidOutput
		c.reply(buffer{a.addr + uint64(unsafe.Offsetof(a.Flags)), 2}, profile.Bytes(&flags))
	}
}

// replyObject returns a new handle or descriptor in an attribute.
func (c *call) replyObject(a attr, id uint64) {
	c.reply(buffer{a.addr + uint64(unsafe.Offsetof(a.Data)), 8}, profile.Bytes(&id))
}
