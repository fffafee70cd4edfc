package uverbs

import (
	"math"

	"golang.org/x/sys/unix"

	"gsiw/internal/fault"
	"gsiw/internal/profile"
	"gsiw/verbs"
)

// The objects and attributes of <rdma/ib_user_ioctl_cmds.h>.
const (
	objectDevice     = 0
	objectPD         = 1
	objectCQ         = 3
	objectQP         = 4
	objectSRQ        = 5
	objectAH         = 6
	objectMR         = 7
	objectMW         = 8
	objectXRCD       = 10
	objectAsyncEvent = 16
)

const (
	attrCoreIn, attrCoreOut, attrWriteCommand                   attrID = 0, 1, 2
	attrNumCompVectors, attrCoreSupport                         attrID = 0, 1
	attrPortNum, attrPortResp                                   attrID = 0, 1
	attrTableEntrySize, attrTableFlags, attrTable, attrTableLen attrID = 0, 1, 2, 3
	attrGIDPort, attrGIDIndex, attrGIDFlags, attrGIDEntry       attrID = 0, 1, 2, 3
	attrDestroyed, attrDestroyResp                              attrID = 0, 1
	attrAsyncFD                                                 attrID = 0
	attrAdvisePD, attrAdvice, attrAdviseFlags, attrAdviseSGEs   attrID = 0, 1, 2, 3
	attrMR, attrMRLKey, attrMRRKey, attrMRLength, attrMRIOVA    attrID = 0, 1, 2, 3, 4
)

var (
	driverIn  = optional(input(0, anyLen))
	driverOut = optional(output(0, anyLen))

	invokeWrite = &method{attrs: attrSpecs{
		attrWriteCommand: constant, attrCoreIn: optional(input(4, anyLen)), attrCoreOut: optional(output(0, anyLen)),
		attrDriverIn: driverIn, attrDriverOut: driverOut,
	}}
	destroyQPMethod = destroyMethod(fault.VerbDestroyQP, (*call).destroyQP)
)

// destroyMethod spares libibverbs its fallback to a command, which overwrites errno.
// Libraries clean up between a failure and their return.
func destroyMethod[Req, Resp any](verb fault.Verb, handler func(*call, *Req) (Resp, error)) *method {
	return &method{
		verb:  verb,
		attrs: attrSpecs{attrDestroyed: object, attrDestroyResp: optional(output(profile.Sizeof[Resp](), anyLen))},
		run: func(c *call, args attrs) error {
			var req Req // which starts with the handle
			profile.Store(profile.Bytes(&req), args[attrDestroyed].handle())
			resp, err := handler(c, &req)
			replyValue(c, args[attrDestroyResp], resp)
			return err
		},
	}
}

var methods = map[methodID]*method{
	{objectDevice, 0}: invokeWrite,
	{objectDevice, 2}: {verb: fault.VerbQueryPort, run: (*call).queryPortMethod, attrs: attrSpecs{
		attrPortNum: constant, attrPortResp: output(profile.Sizeof[queryPortRespEx](), anyLen),
	}},
	{objectDevice, 3}: {verb: fault.VerbOpenDevice, run: (*call).getContextMethod, attrs: attrSpecs{
		attrNumCompVectors: optional(output(4, 4)), attrCoreSupport: optional(output(8, 8)),
		attrDriverIn: driverIn, attrDriverOut: driverOut,
	}},
	{objectDevice, 4}: {verb: fault.VerbQueryDevice, run: (*call).queryContext, attrs: attrSpecs{
		attrNumCompVectors: optional(output(4, 4)), attrCoreSupport: optional(output(8, 8)),
	}},
	{objectDevice, 5}: {verb: fault.VerbQueryGID, run: (*call).queryGIDTable, attrs: attrSpecs{
		attrTableEntrySize: constant, attrTableFlags: optional(flagsWord),
		attrTable: output(0, anyLen), attrTableLen: output(8, 8),
	}},
	{objectDevice, 6}: {verb: fault.VerbQueryGID, run: (*call).queryGIDEntry, attrs: attrSpecs{
		attrGIDPort: constant, attrGIDIndex: constant, attrGIDFlags: flagsWord,
		attrGIDEntry: output(profile.Sizeof[gidEntry](), anyLen),
	}},
	{objectAsyncEvent, 0}: {run: (*call).allocAsyncEvent, attrs: attrSpecs{attrAsyncFD: object}},
	{objectPD, 0}:         destroyMethod(fault.VerbDeallocPD, (*call).deallocPD),
	{objectCQ, 1}:         destroyMethod(fault.VerbDestroyCQ, (*call).destroyCQ),
	{objectQP, 1}:         destroyQPMethod,
	{objectSRQ, 1}:        destroyMethod(fault.VerbDestroySRQ, (*call).destroySRQ),
	{objectAH, 0}:         destroyMethod(fault.VerbDestroyAH, (*call).destroyAH),
	{objectMW, 0}:         destroyMethod(fault.VerbDeallocMW, (*call).deallocMW),
	{objectXRCD, 0}:       destroyMethod(fault.VerbCloseXRCD, (*call).closeXRCD),
	{objectMR, 1}:         destroyMethod(fault.VerbDeregMR, (*call).deregMR),
	{objectMR, 2}: {verb: fault.VerbAdviseMR, run: (*call).adviseMR, attrs: attrSpecs{
		attrAdvisePD: object, attrAdvice: constant, attrAdviseFlags: flagsWord,
		attrAdviseSGEs: input(profile.Sizeof[verbs.SGE](), anyLen),
	}},
	{objectMR, 3}: {run: (*call).queryMR, attrs: attrSpecs{
		attrMR: object, attrMRLKey: output(4, 4), attrMRRKey: output(4, 4),
		attrMRLength: output(8, 8), attrMRIOVA: optional(output(8, 8)),
	}},
	{objectMR, 4}: {unsupported: "memory from a dma-buf"},
}

// optionalMRAccess is the core_support bit that lets libibverbs pass access
// flags that a device may ignore.
const optionalMRAccess uint64 = 1 << 0

func (c *call) queryContext(args attrs) error {
	replyValue(c, args[attrNumCompVectors], uint32(numCompVectors))
	replyValue(c, args[attrCoreSupport], optionalMRAccess)
	return nil
}

func (c *call) getContextMethod(args attrs) error {
	if err := c.openContext(); err != nil {
		return err
	}
	return c.queryContext(args)
}

func (c *call) allocAsyncEvent(args attrs) error {
	fd, err := c.newAsyncQueue()
	c.replyObject(args[attrAsyncFD], uint64(fd))
	return err
}

// queryPortRespEx is struct ib_uverbs_query_port_resp_ex.
type queryPortRespEx struct {
	queryPortResp
	_           uint32
	ActiveSpeed uint32
}

func (c *call) queryPortMethod(args attrs) error {
	resp, err := c.portAttr(args[attrPortNum].number())
	replyValue(c, args[attrPortResp], queryPortRespEx{queryPortResp: resp, ActiveSpeed: uint32(resp.ActiveSpeed)})
	return err
}

var errGIDFlags = verbs.Errorf(unix.EINVAL, "a GID query takes no flags")

func (c *call) queryGIDEntry(args attrs) error {
	if args[attrGIDFlags].number() != 0 {
		return errGIDFlags
	}
	p, err := c.port(args[attrGIDPort].number())
	if err != nil {
		return err
	}
	entry, err := c.gidEntry(p, int(min(args[attrGIDIndex].number(), math.MaxUint32)))
	replyValue(c, args[attrGIDEntry], entry)
	return err
}

func (c *call) queryGIDTable(args attrs) error {
	size, out := args[attrTableEntrySize].number(), args[attrTable].buffer()
	switch {
	case args[attrTableFlags].number() != 0:
		return errGIDFlags
	case size == 0 || out.len == 0 || uint64(out.len)%size != 0:
		return verbs.Errorf(unix.EINVAL, "%d bytes are not a table of entries of %d", out.len, size)
	}
	table := make([]byte, out.len)
	var n uint64
	for _, p := range c.dev.Ports() {
		for i := range p.GIDTableLen() {
			entry, err := c.gidEntry(p, i)
			if err != nil {
				continue // an empty slot
			}
			if n*size == uint64(len(table)) {
				return verbs.Errorf(unix.EINVAL, "the device has more than the %d GIDs that there is room for", n)
			}
			profile.Store(table[n*size:][:size], entry)
			n++
		}
	}
	c.replyAttr(args[attrTable], table)
	replyValue(c, args[attrTableLen], n)
	return nil
}

func replyValue[T any](c *call, a attr, v T) { c.replyAttr(a, profile.Bytes(&v)) }
