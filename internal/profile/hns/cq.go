package hns

import (
	"cmp"
	"errors"
	"slices"
	"syscall"

	"gsiw/cq"
	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/profile/dma"
	"gsiw/internal/profile/doorbell"
	"gsiw/verbs"
)

// completionQueue is a profile.CQ.
type completionQueue struct {
	profile.FixedSize
	ctx      *context
	core     *nic.CQ
	cqes     dma.Writer
	record   dma.Record
	consumed uint32 // the consumer has got at least this far
	warned   bool
	last     []byte // the latest entry, for Dump

	*doorbell.Arming
	request  armRequest
	usualArm cq.Arm // the kind that was last seen
	// The latest poll interval in which entries were published, and the first of those.
	publishedIn   uint64
	publishedFrom uint32
}

func (x *context) CreateCQ(c *profile.Call, spec *profile.CQSpec) (profile.CQ, error) {
	req := profile.Load[createCQReq](c.In)
	if req.CQESize != 32 && req.CQESize != 64 {
		return nil, verbs.Errorf(syscall.EINVAL, "a CQE has 32 or 64 bytes, not %d", req.CQESize)
	}
	ring := dma.Ring{Name: "the completion queue", Mem: c.Process, Addr: req.Buffer, Len: spec.Entries, Size: req.CQESize}
	q := &completionQueue{
		ctx: x, core: spec.CQ,
		cqes:   dma.Writer{Ring: ring, Valid: cqeOwner},
		record: dma.Record{Name: "the CQ's record", Mem: c.Process, Addr: req.Record},
		Arming: x.scanner.NewArming(spec.CQ.Publish, spec.UnreadEvents), usualArm: cq.ArmAny,
	}
	err := cmp.Or(profile.NeedRoom[createCQResp](c),
		checkSize("the CQ's length", ring.Len, uint32(doorbellConsumer.Max()+1)/2),
		ring.Check(), q.record.Check(recordSize))
	if err != nil {
		return nil, err
	}
	if spec.HasChannel {
		x.cqs = append(x.cqs, q)
	}
	spec.Guessing = q.Guessing
	spec.Entries-- // the provider uses the answer as its mask
	profile.Store(c.Out, createCQResp{CQN: uint64(spec.CQ.Num()), Flags: hasRecord})
	return q, nil
}

func (q *completionQueue) Close() {
	q.Arming.Close()
	q.ctx.cqs = slices.DeleteFunc(q.ctx.cqs, func(other *completionQueue) bool { return other == q })
}

func (q *completionQueue) unconsumed() uint32 { return q.cqes.Next - q.consumed }

// catchUp reads the record. One that is behind what is known is stale.
func (q *completionQueue) catchUp() {
	index, err := q.record.Load32()
	if err != nil {
		q.warn(err)
		index = q.cqes.Next - q.cqes.Staged() // nobody is left to overrun
	}
	left := (q.cqes.Next - index) & uint32(doorbellConsumer.Max())
	if left >= q.cqes.Staged() && left < q.unconsumed() {
		q.consumed = q.cqes.Next - left
	}
}

// warn reports, once, memory that a live program has taken away.
func (q *completionQueue) warn(err error) {
	if errors.Is(err, syscall.EFAULT) && !q.warned {
		q.warned = true
		q.ctx.env.Warn(err.Error())
	}
}

func (q *completionQueue) Push(c *verbs.Completion) bool {
	if q.unconsumed() == q.cqes.Len {
		if q.catchUp(); q.unconsumed() == q.cqes.Len {
			return false
		}
	}
	owner := !q.cqes.OddLap()
	q.last = q.cqes.Stage()
	encodeCQE(q.last, c)
	cqeOwner.SetBool(q.last, owner)
	q.Added(q.cqes.Next, c)
	return true
}

func (q *completionQueue) Publish() {
	if polls := q.ctx.scanner.Polls(); q.cqes.Staged() > 0 && polls != q.publishedIn {
		q.publishedIn, q.publishedFrom = polls, q.cqes.Next-q.cqes.Staged()
	}
	q.warn(q.cqes.Flush())
}

func (q *completionQueue) Pending() bool {
	if q.unconsumed() > 0 {
		q.catchUp()
	}
	return q.unconsumed() > 0
}

// discount allows for the entries of a QP that is reset or destroyed, which the
// provider is about to squeeze out of the ring. Before rdma-core 62 it leaves
// the record as it was.
func (q *completionQueue) discount(qpn verbs.QPN) {
	if !q.Pending() {
		return
	}
	ring, end := dma.Reader{Ring: q.cqes.Ring}, q.cqes.Next
	for i := q.consumed; i != end; i++ {
		cqe, err := ring.Entries(i, 1, end-i)
		if err != nil {
			return
		}
		if verbs.QPN(cqeQPN.Get(cqe)) == qpn {
			q.consumed++
		}
	}
}

// sendCodes is sendOpcodes backwards.
var sendCodes = func() (codes [1 << 8]uint8) {
	for code, op := range sendOpcodes {
		codes[op] = uint8(code)
	}
	return codes
}()

func encodeCQE(cqe []byte, c *verbs.Completion) {
	status, subStatus := encodeStatus(c)
	cqeStatus.Set(cqe, status)
	cqeSubStatus.Set(cqe, subStatus)
	cqeIndex.Set(cqe, c.ID)
	cqeQPN.Set(cqe, uint64(c.QPN))
	cqeLength.Set(cqe, uint64(c.Length))
	if !c.Recv {
		cqeOpcode.Set(cqe, uint64(sendCodes[c.Opcode]))
		return
	}
	cqeRecv.SetBool(cqe, true)
	cqeSRQN.Set(cqe, uint64(c.SRQ))
	cqeOpcode.Set(cqe, uint64(slices.Index(recvOpcodes, c.Opcode))&cqeOpcode.Max()) // one that no receive has stays so
	if c.Opcode == verbs.SendInv {
		cqeImmOrKey.Set(cqe, uint64(c.Invalidated))
	} else {
		cqeImmOrKey.Set(cqe, uint64(c.Imm))
	}
	if c.GRH {
		cqeGRH.SetBool(cqe, true)
		cqeSourceQPN.Set(cqe, uint64(c.SrcQPN))
		cqePortType.Set(cqe, portType(c))
	}
}

func portType(c *verbs.Completion) uint64 {
	if c.IPv4 {
		return portTypeIPv4
	}
	return portTypeIPv6
}

func encodeStatus(c *verbs.Completion) (status, subStatus uint64) {
	status, ok := statusCodes[c.Status]
	if !ok {
		status = statusCodes[verbs.GeneralErr]
	}
	if c.Failure == nil {
		return status, 0
	}
	vendor := uint64(c.Failure.Vendor)
	return cmp.Or(vendorStatus.Of(vendor), status), vendorSubStatus.Of(vendor)
}
