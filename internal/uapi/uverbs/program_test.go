package uverbs

import (
	"fmt"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"gsiw/internal/host"
	"gsiw/internal/inject"
	"gsiw/internal/local"
	"gsiw/internal/nic"
	"gsiw/internal/nic/address"
	"gsiw/internal/profile"
	"gsiw/internal/profile/rxe"
	"gsiw/internal/rack"
	"gsiw/internal/stack"
	"gsiw/internal/uapi"
	"gsiw/verbs"
)

// Addresses in a program.
const (
	responseAddr = 0x100
	ioctlAddr    = 0x400
	bufferAddr   = 0x1000
	memorySize   = 0x20000

	driverRoom = 64
)

// program plays libibverbs, and the process that it is in.
type program struct {
	local.Memory
	t        testing.TB
	dev      *nic.Device
	file     *File
	fds      []int // the read ends of its pipes
	faults   *inject.Injector
	problems []error // of refused commands
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// newProgram opens an rxe device, and makes no context.
func (p *program) Observe(e nic.Event) {
	if e, ok := e.(nic.Refused); ok {
		p.problems = append(p.problems, fmt.Errorf("%v: %w", e.Verb, e.Err))
	}
}

func newProgram(t testing.TB) *program {
	p := &program{t: t, Memory: local.Memory{Bytes: make([]byte, memorySize)}}
	r := rack.NewVirtual(0)
	fabric := host.New(r.Fabric)
	p.faults = r.Injector
	fabric.Observers = append(fabric.Observers, p)
	card := must(rxe.Profile.Configure(verbs.RoCE, nil))
	link := address.Link{MTU: verbs.MTU1024, Addrs: []netip.Addr{netip.MustParseAddr("127.0.0.2")}}
	p.dev = must(fabric.AddDevice(nic.Config{Name: "rxe0", Model: card.Model, Ports: []nic.PortConfig{{Link: link}}}))
	p.file = must(Open(p.dev, card))
	t.Cleanup(func() {
		p.file.Release()
		for _, fd := range p.fds {
			_ = unix.Close(fd)
		}
		p.locked(func() {
			if left := len(p.dev.Contexts()) + len(p.dev.Doorbells().Entries()); left > 0 {
				t.Errorf("%d contexts and doorbells outlived the file", left)
			}
		})
	})
	return p
}

func (p *program) locked(f func()) { p.dev.Fabric().Do(f) }

func (p *program) Process() uapi.Process       { return p }
func (p *program) PID() int                    { return 100 }
func (p *program) Name() string                { return "test" }
func (p *program) Stack() stack.Stack          { return nil }
func (p *program) Sampler() func() stack.Stack { return p.Stack }
func (p *program) IfLost(func())               {}

func (p *program) Pinned() uapi.Process { return p }

func (p *program) Pin(addr, length uint64, write bool) (verbs.Memory, error) {
	return p, p.CheckRange(addr, length, write)
}

func (p *program) CheckRange(addr, length uint64, _ bool) error {
	if addr > memorySize || length > memorySize-addr {
		return unix.EFAULT
	}
	return nil
}

func (p *program) Install(pipe uapi.Backing) (int, error) {
	fd, err := uapi.Reopen(pipe.FD(), unix.O_RDONLY|unix.O_NONBLOCK)
	p.fds = append(p.fds, fd)
	return fd, err
}

func (p *program) Identify(fd int) (uapi.FileID, error) { return uapi.IdentifyFD(fd) }

// encode returns a plain command whose response, if it has one, goes to addr.
func encode[Resp, Req any](op opcode, addr uint64, req Req) []byte {
	hdr, body := cmdHeader{Command: op}, profile.Bytes(&req)
	if size := profile.Sizeof[Resp](); size > 0 {
		hdr.OutWords, body = uint16(size+driverRoom)/4, append(profile.Bytes(&addr), body...)
	}
	hdr.InWords = uint16(profile.Sizeof[cmdHeader]()+len(body)) / 4
	return append(profile.Bytes(&hdr), body...)
}

func try[Resp, Req any](p *program, op opcode, req Req) (Resp, unix.Errno) {
	errno := p.write(encode[Resp](op, responseAddr, req))
	return profile.Load[Resp](p.Bytes[responseAddr:]), errno
}

func do[Resp, Req any](p *program, op opcode, req Req) Resp {
	p.t.Helper()
	resp, errno := try[Resp](p, op, req)
	if errno != 0 {
		p.t.Fatalf("command %d: %v: %v", op, errno, p.problems)
	}
	return resp
}

func (p *program) write(command []byte) unix.Errno {
	_, err := p.file.Write(p, command)
	return uapi.Errno(err)
}

func encodeIoctl(id methodID, attrs ...ioctlAttr) []byte {
	hdr := ioctlHeader{Method: id, NumAttrs: uint16(len(attrs)), DriverID: rxe.Profile.DriverID}
	hdr.Length = uint16(profile.Sizeof[ioctlHeader]() + len(attrs)*profile.Sizeof[ioctlAttr]())
	b := profile.Bytes(&hdr)
	for _, a := range attrs {
		b = append(b, profile.Bytes(&a)...)
	}
	return b
}

func (p *program) ioctl(request []byte) unix.Errno {
	copy(p.Bytes[ioctlAddr:], request)
	return uapi.Errno(p.file.Ioctl(p, ioctlAddr))
}

// kit is one object of each kind that has events or users.
type kit struct {
	asyncFD, channelFD int
	pd, mr, cq, qp     handle
	key                verbs.Key
}

const cqUserHandle, qpUserHandle = 0xc0, 0x90

func (p *program) makeKit() (k kit) {
	p.t.Helper()
	k.asyncFD = int(do[getContextResp](p, cmdGetContext, none{}).AsyncFD)
	k.channelFD = int(do[createCompChannelResp](p, cmdCreateCompChannel, none{}).FD)
	k.pd = do[allocPDResp](p, cmdAllocPD, none{}).Handle
	m := do[regMRResp](p, cmdRegMR, regMRReq{Start: bufferAddr, IOVA: bufferAddr, Length: 2 * memorySize, PD: k.pd, Access: verbs.OnDemand})
	k.mr, k.key = m.Handle, m.LKey
	k.cq = do[createCQResp](p, cmdCreateCQ, createCQReq{UserHandle: cqUserHandle, CQE: 4, CompChannel: int32(k.channelFD)}).Handle
	k.qp = do[createQPResp](p, cmdCreateQP, createQPReq{UserHandle: qpUserHandle, PD: k.pd, SendCQ: k.cq, RecvCQ: k.cq, Type: verbs.RC}).Handle
	return k
}
