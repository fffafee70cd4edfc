package zxdh

import (
	"maps"
	"syscall"

	"gsiw/internal/profile"
	"gsiw/internal/profile/polarity"
	"gsiw/verbs"
)

// completionQueue is a profile.CQ, a profile.Resizer and a cq.ArmingWord.
type completionQueue struct {
	*polarity.CQ
	x            *context
	unreadEvents func() int

	polled  uint64 // in all, over every buffer
	counted uint64 // the shadow word from which that was last brought up to date

	armed    uint64 // the shadow word, as last read for arming
	answered uint64 // its count of arms at the last event
}

// AskedEntries returns the least that the provider would have rounded up to a ring.
func (x *context) AskedEntries(slots uint32) uint32 {
	if slots <= polarity.MinCQ {
		return 1
	}
	return slots/2 + 1
}

func (x *context) CreateCQ(c *profile.Call, spec *profile.CQSpec) (_ profile.CQ, err error) {
	q := &completionQueue{x: x, unreadEvents: spec.UnreadEvents}
	if q.CQ, err = x.NewCQ(c, polarity.CQConfig{Spec: spec, SlotSize: cqeSize, Taken: q.taken}); err != nil {
		return nil, err
	}
	return q, nil
}

// maxRetiring bounds the old buffers of a context. The provider frees them at its
// next completion, and cannot itself count as many for one CQ.
const maxRetiring = 1 << 16

func (q *completionQueue) Resize(c *profile.Call, slots uint32) (uint32, error) {
	if len(q.x.retiring) == maxRetiring {
		return 0, verbs.Errorf(syscall.ENOMEM, "%d buffers of resized CQs have yet to be freed", maxRetiring)
	}
	old := q.Buffer()
	if err := q.Move(c, slots); err != nil {
		return 0, err
	}
	q.x.retiring[old] = q
	return slots, nil
}

// taken follows the provider's count, which goes back to zero when it has freed
// the buffer that a resize left.
func (q *completionQueue) taken() uint64 {
	word, err := q.Shadow.Load64()
	if err != nil {
		return q.polled
	}
	if shadowResizes.Of(word) != shadowResizes.Of(q.counted) {
		q.counted = 0
	}
	q.polled += shadowPolled.Of(word - q.counted)
	q.counted = word
	return q.polled
}

// TakeArm cannot write the shadow word, which every poll rewrites. So the queue is
// armed when its count of arms has moved. That has two bits, and the provider
// steps it up to twice for each event that it reads, so no event may queue behind
// another. The program polls after reading the first in any case.
func (q *completionQueue) TakeArm(solicited bool) bool {
	if q.MayBeRearmed() {
		if word, err := q.Shadow.Load64(); err == nil {
			q.armed = word
		}
	}
	arms := shadowArms.Of(q.armed)
	if arms == q.answered || !solicited && shadowSolicited.Of(q.armed) != 0 || q.unreadEvents() > 0 {
		return false
	}
	q.answered = arms
	return true
}

func (q *completionQueue) Close() {
	maps.DeleteFunc(q.x.retiring, func(_ uint64, owner *completionQueue) bool { return owner == q })
}

var sendOpcodes = [...]uint64{
	verbs.Write: opWrite, verbs.WriteImm: opWriteImm, verbs.Read: opRead,
	verbs.Send: opSend, verbs.SendImm: opSendImm, verbs.SendInv: opSendInv,
	verbs.BindWindow: opBind, verbs.LocalInv: opLocalInv,
}

func (c *codec) Encode(b []byte, wc *verbs.Completion, slot uint32, f polarity.Fault) int {
	cqeQPN.Set(b, uint64(wc.QPN))
	cqeIndex.Set(b, uint64(slot))
	cqeCode.Set(b, uint64(f.Code))
	cqeError.SetBool(b, wc.Status != verbs.Success)
	switch {
	case !wc.Recv:
		cqeSend.SetBool(b, true)
		cqeOpcode.Set(b, sendOpcodes[wc.Opcode])
	case wc.Status == verbs.Success:
		c.encodeMessage(b, wc)
	}
	return 1
}

func (c *codec) encodeMessage(b []byte, wc *verbs.Completion) {
	cqeLength.Set(b, uint64(wc.Length))
	cqeSolicited.SetBool(b, wc.Solicited)
	if c.datagrams {
		cqeSrcQPN.Set(b, uint64(wc.SrcQPN))
		cqeIPv4.SetBool(b, wc.IPv4)
	}
	switch wc.Opcode {
	case verbs.SendInv:
		cqeHasKey.SetBool(b, true)
		cqeKey.Set(b, uint64(wc.Invalidated))
	case verbs.SendImm, verbs.WriteImm:
		cqeHasImm.SetBool(b, true)
		cqeImm.Set(b, uint64(wc.Imm))
	}
}
