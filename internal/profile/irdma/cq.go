package irdma

import (
	"encoding/binary"

	"gsiw/internal/profile"
	"gsiw/internal/profile/dma"
	"gsiw/internal/profile/doorbell"
	"gsiw/internal/profile/polarity"
	"gsiw/verbs"
)

// completionQueue is a profile.CQ.
type completionQueue struct {
	*polarity.CQ
	armWord dma.Record
	armed   uint64 // that word, as last read

	resizes  uint8
	resizing bool // the provider may still be polling an old buffer
}

// AskedEntries undoes the provider's doubling, which is for immediates, and its spare entry.
func (x *context) AskedEntries(slots uint32) uint32 { return max(slots/2, 1) - 1 }

func (x *context) CreateCQ(c *profile.Call, spec *profile.CQSpec) (_ profile.CQ, err error) {
	q := &completionQueue{}
	if q.CQ, err = x.NewCQ(c, polarity.CQConfig{Spec: spec, SlotSize: cqeSize, Spare: 1, Taken: q.taken}); err != nil {
		return nil, err
	}
	q.armWord = q.Shadow
	q.armWord.Addr += armWordOffset
	spec.Entries = x.AskedEntries(spec.Entries)
	return q, nil
}

func (q *completionQueue) Resize(c *profile.Call, slots uint32) (uint32, error) {
	if err := q.Move(c, slots); err != nil {
		return 0, err
	}
	q.resizes++
	q.resizing = true
	return slots/2 - 1, nil
}

func (q *completionQueue) taken() uint64 {
	if q.resizing {
		if word, err := q.armWord.Load64(); err != nil || armResizes.Of(word) != uint64(q.resizes) {
			return 0
		}
		q.resizing = false
	}
	slot, err := q.Shadow.Load64()
	if err != nil {
		return 0
	}
	return q.Position(slot)
}

// TakeArm ignores the sequence number, which has two bits and steps at every arm,
// and clears the flags instead. The provider sets them anew and never tests them.
func (q *completionQueue) TakeArm(solicited bool) bool {
	if q.MayBeRearmed() {
		q.armed, _ = q.armWord.Load64() // if it has gone, nobody is waiting
		if armSet.Of(q.armed) != 0 {
			q.Arm(doorbell.Kind(armAny.Of(q.armed) == 0))
		}
	}
	if !q.CQ.TakeArm(solicited) {
		return false
	}
	// An arm that this overwrites is answered by the event that follows.
	q.armed &^= armSet.Word(1) | armAny.Word(1)
	word, flags := binary.LittleEndian.AppendUint64(nil, q.armed), armSet.Offset()
	_, _ = q.armWord.Mem.Write([]verbs.Segment{{Addr: q.armWord.Addr + uint64(flags), Data: word[flags:][:1]}})
	return true
}

var sendOpcodes = [...]uint64{
	verbs.Write: opWrite, verbs.WriteImm: opWrite, verbs.Read: opRead,
	verbs.Send: opSend, verbs.SendImm: opSend, verbs.SendInv: opSendInv,
	verbs.BindWindow: opBind, verbs.LocalInv: opLocalInv,
}

func (c *codec) Encode(b []byte, wc *verbs.Completion, slot uint32, f polarity.Fault) int {
	cqeQPN.Set(b, uint64(wc.QPN))
	cqeCode.Set(b, uint64(f.Code))
	cqeError.SetBool(b, wc.Status != verbs.Success)
	if !wc.Recv {
		cqeSend.SetBool(b, true)
		cqeIndex.Set(b, uint64(slot))
		cqeOpcode.Set(b, sendOpcodes[wc.Opcode])
		return 1
	}
	cqeIndex.Set(b, uint64(slot<<c.rqShift))
	cqeOpcode.Set(b, opReceived)
	if wc.Status != verbs.Success {
		return 1
	}
	return c.encodeMessage(b, wc)
}

func (c *codec) encodeMessage(b []byte, wc *verbs.Completion) (slots int) {
	cqeLength.Set(b, uint64(wc.Length))
	cqeSolicited.SetBool(b, wc.Solicited)
	if c.datagrams {
		cqeKey.Set(b, uint64(wc.SrcQPN))
		cqeHasKey.SetBool(b, wc.IPv4)
	}
	switch wc.Opcode {
	case verbs.SendInv:
		cqeKey.Set(b, uint64(wc.Invalidated))
		cqeHasKey.SetBool(b, true)
	case verbs.WriteImm:
		cqeOpcode.Set(b, opReceivedWriteImm)
		if !c.iWARP {
			c.Env.Met(plainWriteImm)
		}
		fallthrough
	case verbs.SendImm:
		cqeExtended.SetBool(b, true)
		cqeHasImm.SetBool(b[cqeSize:], true)
		cqeImm.Set(b[cqeSize:], uint64(wc.Imm))
		return 2
	}
	return 1
}
