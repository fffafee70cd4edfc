package uverbs

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"gsiw/internal/profile"
	"gsiw/reset"
	"gsiw/verbs"
)

// The sizes are those of the C structures, less any response address.
func TestStructureSizes(t *testing.T) {
	for name, size := range map[string][2]int{
		"query_device_resp":    {profile.Sizeof[queryDeviceResp](), 176},
		"ex_query_device_resp": {profile.Sizeof[exQueryDeviceResp](), 304},
		"query_port_resp_ex":   {profile.Sizeof[queryPortRespEx](), 48},
		"rereg_mr":             {profile.Sizeof[reregMRReq](), 40},
		"ex_create_cq":         {profile.Sizeof[exCreateCQReq](), 32},
		"ex_create_qp":         {profile.Sizeof[exCreateQPReq](), 64},
		"query_qp_resp":        {profile.Sizeof[queryQPResp](), 128},
		"modify_qp":            {profile.Sizeof[modifyQPReq](), 112},
		"create_ah":            {profile.Sizeof[createAHReq](), 48},
		"create_xsrq":          {profile.Sizeof[createXSRQReq](), 40},
		"ioctl_hdr":            {profile.Sizeof[ioctlHeader](), 24},
	} {
		if size[0] != size[1] {
			t.Errorf("%s has %d bytes, want %d", name, size[0], size[1])
		}
	}
}

func edited(b []byte, offset int, value ...byte) []byte {
	b = slices.Clone(b)
	copy(b[offset:], value)
	return b
}

func encodeExtended[Req any](op opcode, ex exHeader, outWords uint16, req Req) []byte {
	hdr := cmdHeader{Command: extended | op, InWords: uint16(profile.Sizeof[Req]() / 8), OutWords: outWords}
	return slices.Concat(profile.Bytes(&hdr), profile.Bytes(&ex), profile.Bytes(&req))
}

type errnoCase struct {
	request []byte
	want    unix.Errno
}

func commandCases(k kit) map[string]errnoCase {
	const inWords, outWords, queryWords = 4, 6, 38
	alloc := encode[allocPDResp](cmdAllocPD, responseAddr, none{})
	ex := exHeader{Response: responseAddr}
	reg := func(r regMRReq) []byte { return encode[regMRResp](cmdRegMR, responseAddr, r) }
	return map[string]errnoCase{
		"half a header":         {alloc[:4], unix.EINVAL},
		"wrong in_words":        {edited(alloc, inWords, 9), unix.EINVAL},
		"short request":         {edited(alloc[:8], inWords, 2), unix.ENOSPC},
		"no room to respond":    {edited(alloc, outWords, 0), unix.ENOSPC},
		"unknown command":       {edited(alloc, 0, 0x7f), unix.EOPNOTSUPP},
		"unknown flag":          {edited(alloc, 1, 1), unix.EINVAL},
		"unmapped response":     {encode[allocPDResp](cmdAllocPD, memorySize, none{}), unix.EFAULT},
		"second context":        {encode[getContextResp](cmdGetContext, responseAddr, none{}), unix.EINVAL},
		"unknown handle":        {encode[none](cmdDeallocPD, 0, handleReq{99}), unix.ENOENT},
		"handle of a CQ":        {encode[none](cmdDeregMR, 0, handleReq{k.cq}), unix.EINVAL},
		"PD in use":             {encode[none](cmdDeallocPD, 0, handleReq{k.pd}), unix.EBUSY},
		"CQ in use":             {encode[destroyCQResp](cmdDestroyCQ, responseAddr, paddedHandleReq{Handle: k.cq}), unix.EBUSY},
		"async file as channel": {encode[createCQResp](cmdCreateCQ, responseAddr, createCQReq{CQE: 1, CompChannel: int32(k.asyncFD)}), unix.EBADF},
		"unknown access flag":   {reg(regMRReq{PD: k.pd, Length: 1, Access: 1 << 15}), unix.EINVAL},
		"optional access flag":  {reg(regMRReq{PD: k.pd, Length: 1, Access: 1 << 25}), 0},
		"unmapped region":       {reg(regMRReq{PD: k.pd, Length: 2 * memorySize}), unix.EFAULT},
		"rereg of nothing":      {encode[reregMRResp](cmdReregMR, responseAddr, reregMRReq{MR: k.mr}), unix.EINVAL},
		"rereg to pinned":       {encode[reregMRResp](cmdReregMR, responseAddr, reregMRReq{MR: k.mr, Flags: reregAccess}), unix.EFAULT},
		"requests by command":   {encode[postSendResp](cmdPostSend, responseAddr, postSendReq{QP: k.qp, WRCount: 1}), unix.EOPNOTSUPP},

		"extended":                {encodeExtended(cmdQueryDevice, ex, queryWords, [2]uint64{}), 0},
		"moderation":              {encodeExtended(cmdModifyCQ, exHeader{}, 0, modifyCQReq{CQ: k.cq, Mask: cqModerate}), unix.EOPNOTSUPP},
		"extended, unknown field": {encodeExtended(cmdQueryDevice, ex, queryWords, [2]uint64{0, 1}), unix.EOPNOTSUPP},
		"extended, comp_mask":     {encodeExtended(cmdQueryDevice, ex, queryWords, uint64(1)), unix.EINVAL},
		"extended, no request":    {encodeExtended(cmdQueryDevice, ex, queryWords, none{}), unix.ENOSPC},
		"extended, little room":   {encodeExtended(cmdQueryDevice, ex, 1, uint64(0)), unix.ENOSPC},
		"extended, no address":    {encodeExtended(cmdQueryDevice, exHeader{}, queryWords, uint64(0)), unix.EINVAL},
		"extended, reserved":      {encodeExtended(cmdQueryDevice, exHeader{Response: responseAddr, Reserved: 1}, queryWords, uint64(0)), unix.EINVAL},
	}
}

func TestCommandErrnos(t *testing.T) {
	p := newProgram(t)
	if _, errno := try[allocPDResp](p, cmdAllocPD, none{}); errno != unix.EINVAL {
		t.Errorf("without a context: %v, want EINVAL", errno)
	}
	for name, c := range commandCases(p.makeKit()) {
		p.problems = nil
		if got := p.write(c.request); got != c.want || (len(p.problems) == 1) != (c.want != 0) {
			t.Errorf("%s: errno %q with reasons %v, want %q", name, got, p.problems, c.want)
		}
	}
	if n := len(p.file.ctx.PDs()); n != 1 {
		t.Errorf("there are %d PDs, so one that could not be returned was kept", n)
	}
}

const sgeAddr = 0x800 // three SGEs: good, unmapped, and with a wrong key

func ioctlCases(p *program, k kit) map[string]errnoCase {
	const length, driverID, reserved2 = 0, 16, 20
	profile.Store(p.Bytes[sgeAddr:], [...]verbs.SGE{
		{Addr: bufferAddr, Length: 8, LKey: k.key}, {Addr: memorySize, Length: 8, LKey: k.key}, {LKey: k.key + 1},
	})
	advise := func(advice, sge uint64) []byte {
		return encodeIoctl(methodID{objectMR, 2}, ioctlAttr{ID: attrAdvisePD, Data: uint64(k.pd)},
			ioctlAttr{ID: attrAdvice, Len: 8, Data: advice}, ioctlAttr{ID: attrAdviseFlags, Len: 4, Data: adviseFlush},
			ioctlAttr{ID: attrAdviseSGEs, Len: 16, Data: sgeAddr + 16*sge})
	}
	queryPort := methodID{objectDevice, 2}
	port, out := ioctlAttr{ID: attrPortNum, Len: 8, Data: 1}, ioctlAttr{ID: attrPortResp, Len: 48, Data: responseAddr}
	good := encodeIoctl(queryPort, port, out)
	return map[string]errnoCase{
		"good":               {good, 0},
		"the probe":          {encodeIoctl(methodID{}, ioctlAttr{ID: attrWriteCommand, Len: 8, Data: uint64(cmdQueryDevice)}), unix.ENOSPC},
		"wrong length":       {edited(good, length, 24), unix.EINVAL},
		"wrong driver":       {edited(good, driverID, 1), unix.EINVAL},
		"reserved field":     {edited(good, reserved2, 1), unix.EPROTONOSUPPORT},
		"unknown method":     {encodeIoctl(methodID{0x1001, 0x1000}), unix.EPROTONOSUPPORT},
		"dma-buf":            {encodeIoctl(methodID{objectMR, 4}), unix.EOPNOTSUPP},
		"missing attribute":  {encodeIoctl(queryPort, port), unix.EINVAL},
		"repeated attribute": {encodeIoctl(queryPort, port, port, out), unix.EINVAL},
		"short output":       {encodeIoctl(queryPort, port, ioctlAttr{ID: attrPortResp, Len: 8}), unix.EINVAL},
		"unmapped output":    {encodeIoctl(queryPort, port, ioctlAttr{ID: attrPortResp, Len: 48, Data: memorySize}), unix.EFAULT},
		"unknown, optional":  {encodeIoctl(queryPort, port, out, ioctlAttr{ID: 9}), 0},
		"unknown, mandatory": {encodeIoctl(queryPort, port, out, ioctlAttr{ID: 9, Flags: attrMandatory}), unix.EPROTONOSUPPORT},
		"port 257":           {encodeIoctl(queryPort, ioctlAttr{ID: attrPortNum, Len: 8, Data: 257}, out), unix.EINVAL},
		"prefetch":           {advise(0, 0), 0},
		"prefetch to write":  {advise(advisePrefetchWrite, 0), unix.EPERM},
		"prefetch a hole":    {advise(0, 1), unix.EFAULT},
		"a hole, no fault":   {advise(advisePrefetchNoFault, 1), 0},
		"prefetch, bad key":  {advise(0, 2), unix.ENOENT},
	}
}

func TestIoctlErrnos(t *testing.T) {
	p := newProgram(t)
	for name, c := range ioctlCases(p, p.makeKit()) {
		if got := p.ioctl(c.request); got != c.want {
			t.Errorf("%s: errno %q, want %q", name, got, c.want)
		}
	}
}

func TestReregChangesOnlyWhatItNames(t *testing.T) {
	p := newProgram(t)
	k := p.makeKit()
	change := regMRReq{Start: 2 * bufferAddr, IOVA: 0, Length: 64, PD: 99, Access: 1 << 15}
	do[reregMRResp](p, cmdReregMR, reregMRReq{MR: k.mr, Flags: reregTranslation, regMRReq: change})

	out := func(id attrID, size uint16) ioctlAttr {
		return ioctlAttr{ID: id, Len: size, Data: responseAddr + 8*uint64(id)}
	}
	clear(p.Bytes[responseAddr:ioctlAddr])
	errno := p.ioctl(encodeIoctl(methodID{objectMR, 3}, ioctlAttr{ID: attrMR, Data: uint64(k.mr)},
		out(attrMRLKey, 4), out(attrMRRKey, 4), out(attrMRLength, 8), out(attrMRIOVA, 8)))
	got, want := profile.Load[[5]uint64](p.Bytes[responseAddr:]), [5]uint64{0, uint64(k.key), uint64(k.key), 64, 0}
	if errno != 0 || got != want {
		t.Errorf("query_mr gives %#x (%v), want %#x", got, errno, want)
	}
}

func TestFaultRuleSelectsItsQP(t *testing.T) {
	p := newProgram(t)
	k := p.makeKit()
	second := do[createQPResp](p, cmdCreateQP, createQPReq{PD: k.pd, SendCQ: k.cq, RecvCQ: k.cq, Type: verbs.RC}).Handle
	p.locked(func() { must(p.faults.Add("verb-error,verb=modify_qp,errno=ENOMEM,qp=2")) })
	toReset := modifyQPReq{QP: k.qp, Mask: verbs.AttrState}
	do[none](p, cmdModifyQP, toReset)
	toReset.QP = second
	if _, errno := try[none](p, cmdModifyQP, toReset); errno != unix.ENOMEM || !strings.Contains(p.problems[0].Error(), "modify_qp") {
		t.Errorf("errno %q with reasons %v, want ENOMEM for modify_qp", errno, p.problems)
	}
}

func TestOnlyCleaningUpWorksAfterAReset(t *testing.T) {
	p := newProgram(t)
	k := p.makeKit()
	p.locked(func() { p.dev.Reset(reset.Request{}) })
	if got := readEvents(t, k.asyncFD); !slices.Equal(got, []asyncEventDesc{{Type: uint32(verbs.EventDeviceFatal)}}) {
		t.Errorf("events %v, want DEVICE_FATAL", got)
	}
	if _, errno := try[queryPortResp](p, cmdQueryPort, queryPortReq{Port: 1}); errno != unix.EIO {
		t.Errorf("query_port: %v, want EIO", errno)
	}
	do[postSendResp](p, cmdPostSend, postSendReq{QP: k.qp})
	do[none](p, cmdReqNotifyCQ, reqNotifyCQReq{CQ: k.cq})
	do[destroyResp](p, cmdDestroyQP, paddedHandleReq{Handle: k.qp})
	do[destroyCQResp](p, cmdDestroyCQ, paddedHandleReq{Handle: k.cq})
	do[none](p, cmdDeregMR, handleReq{k.mr})
	do[none](p, cmdDeallocPD, handleReq{k.pd})
}

func FuzzWrite(f *testing.F) {
	p := newProgram(f)
	k := p.makeKit()
	for _, c := range commandCases(k) {
		f.Add(c.request, c.request)
	}
	for op, cmd := range commands {
		if op&extended == 0 {
			body := append(profile.Bytes(new(uint64(responseAddr)))[:cmd.addrLen(op)], make([]byte, cmd.reqSize)...)
			hdr := cmdHeader{op, uint16(2 + len(body)/4), uint16(cmd.respSize+driverRoom) / 4}
			f.Add(append(profile.Bytes(&hdr), body...), []byte{})
		}
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		p := newProgram(t)
		p.makeKit()
		p.write(first)
		p.write(second)
		do[allocPDResp](p, cmdAllocPD, none{})
	})
}

func FuzzIoctl(f *testing.F) {
	p := newProgram(f)
	for _, c := range ioctlCases(p, p.makeKit()) {
		f.Add(c.request)
	}
	f.Fuzz(func(t *testing.T, request []byte) {
		p := newProgram(t)
		ioctlCases(p, p.makeKit())
		p.ioctl(request)
		do[allocPDResp](p, cmdAllocPD, none{})
	})
}
