package uverbs

import (
	"cmp"
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"gsiw/internal/fault"
	"gsiw/internal/profile"
	"gsiw/internal/uapi"
	"gsiw/verbs"
)

const (
	// addrSize is that of the response address in a plain command.
	addrSize = 8

	modifyQPHandle = unsafe.Offsetof(modifyQPReq{}.QP)
	mcastQPHandle  = unsafe.Offsetof(mcastReq{}.QP)
)

// command is one entry of the write() interface.
type command struct {
	verb fault.Verb // 0 if no rule can fail it
	// reqSize and respSize are the least that the program must supply.
	reqSize, respSize int
	// udata says that what follows the request and response of a plain command
	// belongs to the driver.
	udata bool
	run   func(*call) error
	// target, if not nil, finds the handle in a request that is about a QP,
	// so that fault rules can select it.
	target func(req []byte) handle
}

// define makes a command of a handler with a typed request and response.
func define[Req, Resp any](verb fault.Verb, handler func(*call, *Req) (Resp, error)) *command {
	return &command{
		verb:     verb,
		reqSize:  profile.Sizeof[Req](),
		respSize: profile.Sizeof[Resp](),
		run: func(c *call) error {
			// A shorter or longer request comes from an older or newer library.
			var req Req
			if n := copy(profile.Bytes(&req), c.in); !allZero(c.in[n:]) {
				return verbs.Errorf(unix.EOPNOTSUPP, "the request sets fields beyond the %d bytes that are known", n)
			}
			resp, err := handler(c, &req)
			if err == nil {
				c.reply(c.out, profile.Bytes(&resp))
			}
			return err
		},
	}
}

func (cmd *command) withUData() *command {
	cmd.udata = true
	return cmd
}

// about notes where in the request the handle of its QP is.
func (cmd *command) about(offset uintptr) *command {
	cmd.target = func(req []byte) handle { return profile.Load[handle](req[offset:]) }
	return cmd
}

// invoke runs a command whose request is at least as long as it must be.
func (c *call) invoke(cmd *command) error {
	if cmd.target != nil {
		c.target = cmd.target(c.in)
	}
	return c.execute(cmd.verb, cmd.run)
}

// atLeast sets the sizes of an extended command's oldest form.
func (cmd *command) atLeast(req, resp int) *command {
	cmd.reqSize, cmd.respSize = req, resp
	return cmd
}

var commands = map[opcode]*command{
	cmdGetContext:        define(fault.VerbOpenDevice, (*call).getContext).withUData(),
	cmdQueryDevice:       define(fault.VerbQueryDevice, (*call).queryDevice),
	cmdQueryPort:         define(fault.VerbQueryPort, (*call).queryPort),
	cmdAllocPD:           define(fault.VerbAllocPD, (*call).allocPD).withUData(),
	cmdDeallocPD:         define(fault.VerbDeallocPD, (*call).deallocPD),
	cmdCreateAH:          define(fault.VerbCreateAH, (*call).createAH).withUData(),
	cmdDestroyAH:         define(fault.VerbDestroyAH, (*call).destroyAH),
	cmdRegMR:             define(fault.VerbRegMR, (*call).regMR).withUData(),
	cmdReregMR:           define(fault.VerbReregMR, (*call).reregMR).withUData(),
	cmdDeregMR:           define(fault.VerbDeregMR, (*call).deregMR),
	cmdAllocMW:           define(fault.VerbAllocMW, (*call).allocMW).withUData(),
	cmdDeallocMW:         define(fault.VerbDeallocMW, (*call).deallocMW),
	cmdCreateCompChannel: define(fault.VerbCreateCompChannel, (*call).createCompChannel),
	cmdCreateCQ:          define(fault.VerbCreateCQ, (*call).createCQ).withUData(),
	cmdResizeCQ:          define(fault.VerbResizeCQ, (*call).resizeCQ).withUData(),
	cmdDestroyCQ:         define(fault.VerbDestroyCQ, (*call).destroyCQ),
	cmdReqNotifyCQ:       define(fault.VerbReqNotifyCQ, (*call).reqNotifyCQ),
	cmdCreateQP:          define(fault.VerbCreateQP, (*call).createQP).withUData(),
	cmdQueryQP:           define(fault.VerbQueryQP, (*call).queryQP).about(0),
	cmdModifyQP:          define(fault.VerbModifyQP, (*call).modifyQP).about(modifyQPHandle).withUData(),
	cmdDestroyQP:         define(fault.VerbDestroyQP, (*call).destroyQP).about(0),
	cmdPostSend:          doorbell,
	cmdAttachMcast:       define(fault.VerbAttachMcast, (*call).attachMcast).about(mcastQPHandle),
	cmdDetachMcast:       define(fault.VerbDetachMcast, (*call).detachMcast).about(mcastQPHandle),
	cmdCreateSRQ:         define(fault.VerbCreateSRQ, (*call).createSRQ).withUData(),
	cmdCreateXSRQ:        define(fault.VerbCreateSRQ, (*call).createXSRQ).withUData(),
	cmdOpenXRCD:          define(fault.VerbOpenXRCD, (*call).openXRCD).withUData(),
	cmdCloseXRCD:         define(fault.VerbCloseXRCD, (*call).closeXRCD),
	cmdOpenQP:            define(fault.VerbOpenQP, (*call).openQP).withUData(),
	cmdModifySRQ:         define(fault.VerbModifySRQ, (*call).modifySRQ).withUData(),
	cmdQuerySRQ:          define(fault.VerbQuerySRQ, (*call).querySRQ),
	cmdDestroySRQ:        define(fault.VerbDestroySRQ, (*call).destroySRQ),

	extended | cmdQueryDevice: define(fault.VerbQueryDevice, (*call).exQueryDevice).
		atLeast(profile.Sizeof[exQueryDeviceReq](), profile.Sizeof[queryDeviceResp]()+profile.Sizeof[exResp]()),
	extended | cmdCreateCQ: define(fault.VerbCreateCQ, (*call).exCreateCQ),
	extended | cmdModifyCQ: define(fault.VerbModifyCQ, (*call).modifyCQ),
	extended | cmdCreateQP: define(fault.VerbCreateQP, (*call).exCreateQP).
		atLeast(profile.Sizeof[createQPReq]()+4, profile.Sizeof[exCreateQPResp]()),
	extended | cmdModifyQP: define(fault.VerbModifyQP, (*call).exModifyQP).about(modifyQPHandle).
		atLeast(profile.Sizeof[modifyQPReq](), profile.Sizeof[exResp]()),
}

// missing names the features behind commands that programs try, and no device has.
var missing = map[opcode]string{
	extended | cmdCreateFlow: "flow steering",
	extended | cmdCreateWQ:   "work queue objects",
}

func findCommand(op opcode) (*command, error) {
	if op&^(extended|opcodeMask) != 0 {
		return nil, verbs.Errorf(unix.EINVAL, "command %#x has unknown flags", uint32(op))
	}
	if cmd := commands[op]; cmd != nil {
		return cmd, nil
	}
	feature := cmp.Or(missing[op], fmt.Sprintf("command %#x", uint32(op)))
	return nil, verbs.Errorf(unix.EOPNOTSUPP, "the device does not support %s", feature)
}

// addrLen returns the length of the response address that starts a request.
func (cmd *command) addrLen(op opcode) int {
	if op&extended != 0 || cmd.respSize == 0 {
		return 0
	}
	return addrSize
}

func (cmd *command) checkSizes(req, resp int) error {
	if req < cmd.reqSize || resp < cmd.respSize {
		return verbs.Errorf(unix.ENOSPC, "the command needs %d bytes of request and %d of response", cmd.reqSize, cmd.respSize)
	}
	return nil
}

// Write runs one command.
func (f *File) Write(caller uapi.Caller, data []byte) (int, error) {
	c := &call{File: f, caller: caller}
	cmd, err := c.parseWrite(data)
	if err != nil {
		return 0, c.malformed(err)
	}
	if cmd == doorbell && f.pipelines.ring(f.dev.Fabric(), profile.Load[postSendReq](c.in)) {
		return len(data), nil
	}
	if err := c.invoke(cmd); err != nil {
		return 0, err
	}
	return len(data), nil
}

// parseWrite finds a command's request and its response buffers.
func (c *call) parseWrite(data []byte) (*command, error) {
	hdr, body, ok := cut[cmdHeader](data)
	if !ok {
		return nil, verbs.Errorf(unix.EINVAL, "%d bytes are too few for a command", len(data))
	}
	cmd, err := findCommand(hdr.Command)
	if err != nil {
		return nil, err
	}
	if hdr.Command&extended != 0 {
		return cmd, c.parseExtended(cmd, hdr, body)
	}
	if int(hdr.InWords)*4 != len(data) {
		return nil, verbs.Errorf(unix.EINVAL, "the header counts %d words in a command of %d bytes", hdr.InWords, len(data))
	}
	skip := cmd.addrLen(hdr.Command)
	if err := cmd.checkSizes(len(body)-skip, int(hdr.OutWords)*4); err != nil {
		return nil, err
	}
	c.in = body[skip:]
	if skip > 0 {
		c.out = buffer{profile.Load[uint64](body), int(hdr.OutWords) * 4}
	}
	if cmd.udata {
		c.in, c.private.In = c.in[:cmd.reqSize], c.in[cmd.reqSize:]
		c.out, c.driverOut = c.out.split(cmd.respSize)
	}
	return cmd, nil
}

func (c *call) parseExtended(cmd *command, hdr cmdHeader, data []byte) error {
	ex, body, ok := cut[exHeader](data)
	in, out := int(hdr.InWords)*8, int(hdr.OutWords)*8
	whole := buffer{ex.Response, out + int(ex.ProviderOutWords)*8}
	switch {
	case !ok || in+int(ex.ProviderInWords)*8 != len(body):
		return verbs.Errorf(unix.EINVAL, "the extended header does not match the command's length")
	case in < cmd.reqSize:
		return cmd.checkSizes(in, out)
	case ex.Reserved != 0:
		return verbs.Errorf(unix.EINVAL, "the extended header's reserved field is set")
	case (whole.addr == 0) != (whole.len == 0):
		return verbs.Errorf(unix.EINVAL, "the response has an address or a length, but not both")
	case whole.addr != 0 && out < cmd.respSize:
		return cmd.checkSizes(in, out)
	}
	c.in, c.private.In = body[:in], body[in:]
	c.out, c.driverOut = whole.split(out)
	return nil
}

// cut splits a T off the start of b.
func cut[T any](b []byte) (v T, rest []byte, ok bool) {
	if len(b) < profile.Sizeof[T]() {
		return v, nil, false
	}
	return profile.Load[T](b), b[profile.Sizeof[T]():], true
}

func allZero(b []byte) bool {
	return !slices.ContainsFunc(b, func(x byte) bool { return x != 0 })
}
