package zxdh

import (
	"gsiw/internal/profile"
	"gsiw/internal/profile/doorbell"
	"gsiw/internal/profile/polarity"
	"gsiw/verbs"
)

// completionQueue is a profile.CQ.
type completionQueue struct {
	*polarity.CQ
	x            *context
	unreadEvents func() int

	retiring uint64 // the buffer that the last resize left, until the provider frees it

	polled  uint64 // in all, over every buffer
	counted uint64 // the shadow word from which that was last brought up to date

	arms     uint64 // the count of arms in the shadow word, as last read
	answered uint64 // and at the last event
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

func (q *completionQueue) Resize(c *profile.Call, slots uint32) (uint32, error) {
	old := q.Buffer()
	if err := q.Move(c, slots); err != nil {
		return 0, err
	}
	delete(q.x.retiring, q.retiring)
	q.x.retiring[old], q.retiring, q.polled = q, old, q.Published()
	return slots, nil
}

// retired is called as the provider frees the last of the old buffers, having polled
// the new one. It is about to zero its count.
func (q *completionQueue) retired() {
	delete(q.x.retiring, q.retiring)
	q.retiring = 0
	q.taken()
}

// taken follows the provider's count. After a resize the old and the new buffer
// each count on from the same value, in the same word, so that tells nothing.
func (q *completionQueue) taken() uint64 {
	if q.retiring != 0 {
		return q.polled
	}
	word, err := q.Shadow.Load64()
	if err != nil {
		return q.polled
	}
	if shadowResizes.Of(word) != shadowResizes.Of(q.counted) {
		q.counted = 0
	}
	q.polled = min(q.polled+shadowPolled.Of(word-q.counted), q.Published())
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
			if q.arms = shadowArms.Of(word); q.arms != q.answered {
				q.Arm(doorbell.Kind(shadowSolicited.Of(word) != 0))
			}
		}
	}
	if q.arms == q.answered || q.unreadEvents() > 0 || !q.CQ.TakeArm(solicited) {
		return false
	}
	q.answered = q.arms
	return true
}

func (q *completionQueue) Close() { delete(q.x.retiring, q.retiring) }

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
	case verbs.SendImm:
		c.Env.Met(sendAsWrite)
		fallthrough
	case verbs.WriteImm:
		cqeHasImm.SetBool(b, true)
		cqeImm.Set(b, uint64(wc.Imm))
	}
}
