package irdma

import (
	"fmt"
	"syscall"

	"gsiw/internal/profile/polarity"
	"gsiw/verbs"
)

// codec is a polarity.Codec.
type codec struct {
	*context
	datagrams bool
	rqShift   uint32
}

func (*codec) Measure(first []byte) (quanta int, padding bool) {
	switch op := wqeOpcode.Get(first); {
	case op == opNOP, op == opBind, op == opLocalInv:
		return 1, op == opNOP
	case wqeInline.IsSet(first):
		rest := max(int(wqeInlineLen.Get(first))-inlineInFirst, 0)
		return 1 + (rest+inlinePerQuantum-1)/inlinePerQuantum, false
	}
	return 1 + (int(wqeExtra.Get(first))+1)/2, false
}

func (c *codec) DecodeSend(wqe []byte, wr *verbs.SendWR) (err error) {
	wr.Flags = polarity.When(wqeSignalled, wqe, verbs.Signaled) | polarity.When(wqeFences, wqe, verbs.Fence)
	op, key := wqeOpcode.Get(wqe), verbs.Key(wqeKey.Get(wqe))
	if op == opSendSolicited || op == opSendSolicitedInv || op == opWriteSolicited {
		wr.Flags |= verbs.Solicited
	}
	switch op {
	case opWrite, opWriteSolicited:
		wr.Opcode, wr.RemoteAddr, wr.RKey = verbs.Write, wqeRemoteAddr.Get(wqe), key
	case opRead:
		wr.Opcode, wr.RemoteAddr, wr.RKey = verbs.Read, wqeRemoteAddr.Get(wqe), key
	case opSend, opSendSolicited:
		wr.Opcode = verbs.Send
	case opSendInv, opSendSolicitedInv:
		wr.Opcode, wr.Invalidate = verbs.SendInv, key
	case opLocalInv:
		wr.Opcode, wr.Invalidate = verbs.LocalInv, verbs.Key(wqeInvalidate.Get(wqe))
		return nil
	case opBind:
		wr.Opcode, wr.Bind = verbs.BindWindow, decodeBind(wqe)
		return nil
	default:
		return fmt.Errorf("a send request has the unknown opcode %#x", op)
	}
	if c.datagrams && wr.Opcode == verbs.Send {
		if wr.Dest, err = c.Destination(wqeAH.Get32(wqe), wqeDestQPN.Get32(wqe), wqeQKey.Get32(wqe)); err != nil {
			return err
		}
	}
	if err = decodeImm(wqe, wr); err != nil {
		return err
	}
	if wqeInline.IsSet(wqe) {
		return decodeInline(wqe, wr)
	}
	if wr.SGEs, err = c.appendFragments(wr.SGEs, wqe, !wqeHasImm.IsSet(wqe)); err != nil {
		return err
	}
	var length uint64
	for _, sge := range wr.SGEs {
		length += uint64(sge.Length)
	}
	if length > maxMessage {
		return verbs.Errorf(syscall.EMSGSIZE, "a message of %d bytes is above max_msg_sz, which is %d", length, maxMessage)
	}
	return nil
}

func decodeImm(wqe []byte, wr *verbs.SendWR) error {
	if !wqeHasImm.IsSet(wqe) {
		return nil
	}
	switch wr.Imm = wqeImm.Get32(wqe); wr.Opcode {
	case verbs.Send:
		wr.Opcode = verbs.SendImm
	case verbs.Write:
		wr.Opcode = verbs.WriteImm
	default:
		return fmt.Errorf("a %v cannot have immediate data", wr.Opcode)
	}
	return nil
}

func decodeInline(wqe []byte, wr *verbs.SendWR) error {
	length := int(wqeInlineLen.Get(wqe))
	if room := min(maxInline, inlineInFirst+(len(wqe)/polarity.Quantum-1)*inlinePerQuantum); length > room {
		return fmt.Errorf("a send request has %d bytes inline, and room for %d", length, room)
	}
	wr.Flags |= verbs.Inline
	wr.Data = append(wr.Data, wqe[inlineOffset:][:inlineInFirst]...)
	for rest := wqe[polarity.Quantum:]; len(rest) > 0; rest = rest[polarity.Quantum:] {
		wr.Data = append(wr.Data, rest[:inlinePerQuantum]...)
	}
	wr.Data = wr.Data[:length]
	return nil
}

// appendFragments reads the list of a WQE, whose first place an immediate may have taken.
func (c *codec) appendFragments(sges []verbs.SGE, wqe []byte, first bool) ([]verbs.SGE, error) {
	extra, rest := int(wqeExtra.Get(wqe)), wqe[polarity.Quantum:]
	if extra > len(rest)/fragmentSize {
		return sges, fmt.Errorf("a request has %d more fragments, and room for %d", extra, len(rest)/fragmentSize)
	}
	if first {
		sges = c.appendFragment(sges, wqe)
	}
	for i := range extra {
		sges = c.appendFragment(sges, rest[i*fragmentSize:])
	}
	return sges, nil
}

func (c *codec) appendFragment(sges []verbs.SGE, b []byte) []verbs.SGE {
	if !fragmentLength.IsSet(b) && c.hugeRegions[verbs.Key(fragmentKey.Get(b))] {
		c.Env.Met(lengthWraps)
	}
	return polarity.AppendSGE(sges, fragmentAddr.Get(b), fragmentLength.Get32(b), fragmentKey.Get32(b))
}

func decodeBind(wqe []byte) verbs.Binding {
	key := verbs.Key(bindWindow.Get(wqe))
	b := verbs.Binding{
		Window: key, NewKey: key, Region: verbs.Key(bindRegion.Get(wqe)), Addr: bindAddr.Get(wqe), Length: bindLength.Get(wqe),
		Access: polarity.When(bindRead, wqe, verbs.RemoteRead) | polarity.When(bindWrite, wqe, verbs.RemoteWrite),
	}
	if !bindByAddress.IsSet(wqe) {
		b.Access |= verbs.ZeroBased
	}
	return b
}

func (c *codec) DecodeRecv(wqe []byte, wr *verbs.RecvWR) (err error) {
	wr.SGEs, err = c.appendFragments(wr.SGEs, wqe, true)
	return err
}
