package zxdh

import (
	"fmt"

	"gsiw/internal/profile/polarity"
	"gsiw/verbs"
)

// codec is a polarity.Codec.
type codec struct {
	*context
	datagrams bool
}

func (c *codec) shapeOf(wqe []byte) *shape {
	switch op := wqeOpcode.Get(wqe); {
	case op == opWrite, op == opWriteImm, op == opRead:
		return &rdmaShape
	case c.datagrams:
		return &datagramShape
	}
	return &sendShape
}

func (c *codec) Measure(first []byte) (quanta int, padding bool) {
	if op := wqeOpcode.Get(first); op == opNOP || op == opBind || op == opLocalInv {
		return 1, op == opNOP
	}
	s := c.shapeOf(first)
	extra := int(s.extra.Get(first))
	if s.inline.IsSet(first) {
		return 1 + extra, false
	}
	return 1 + (extra+1+int(wqeHasImm.Get(first)))/2, false
}

func (c *codec) DecodeSend(wqe []byte, wr *verbs.SendWR) (err error) {
	wr.Flags = polarity.When(wqeSignalled, wqe, verbs.Signaled) | polarity.When(wqeFences, wqe, verbs.Fence) |
		polarity.When(wqeSolicited, wqe, verbs.Solicited)
	key := verbs.Key(wqeKey.Get(wqe))
	switch op := wqeOpcode.Get(wqe); op {
	case opSend, opDatagram:
		wr.Opcode = verbs.Send
	case opSendImm, opDatagramImm:
		wr.Opcode = verbs.SendImm
	case opSendInv:
		wr.Opcode, wr.Invalidate = verbs.SendInv, key
	case opWrite:
		wr.Opcode, wr.RemoteAddr, wr.RKey = verbs.Write, wqeRemoteAddr.Get(wqe), key
	case opWriteImm:
		wr.Opcode, wr.RemoteAddr, wr.RKey = verbs.WriteImm, wqeRemoteAddr.Get(wqe), key
	case opRead:
		wr.Opcode, wr.RemoteAddr, wr.RKey = verbs.Read, wqeRemoteAddr.Get(wqe), key
	case opLocalInv:
		wr.Opcode, wr.Invalidate = verbs.LocalInv, key
		return nil
	case opBind:
		wr.Opcode, wr.Bind = verbs.BindWindow, c.decodeBind(wqe)
		return nil
	default:
		return fmt.Errorf("a send request has the unknown opcode %#x", op)
	}
	s := c.shapeOf(wqe)
	if s == &datagramShape {
		if wr.Dest, err = c.Destination(wqeAH.Get32(wqe), wqeDestQPN.Get32(wqe), wqeQKey.Get32(wqe)); err != nil {
			return err
		}
	}
	return s.decodePayload(wqe, wr)
}

func (s *shape) decodePayload(wqe []byte, wr *verbs.SendWR) error {
	hasImm := wr.Opcode == verbs.SendImm || wr.Opcode == verbs.WriteImm
	if hasImm != wqeHasImm.IsSet(wqe) || hasImm && len(wqe) == polarity.Quantum {
		return fmt.Errorf("the immediate data of a %v does not match its opcode", wr.Opcode)
	}
	rest := wqe[polarity.Quantum:]
	if hasImm {
		wr.Imm = wqeImm.Get32(rest)
	}
	if s.inline.IsSet(wqe) {
		return decodeInline(rest, int(s.inlineLen.Get(wqe)), hasImm, wr)
	}
	if hasImm {
		rest = rest[fragmentSize:]
	}
	extra := int(s.extra.Get(wqe))
	if room := min(len(rest)/fragmentSize, maxFragments-1); extra > room {
		return fmt.Errorf("a send request has %d more fragments, and room for %d", extra, room)
	}
	wr.SGEs = polarity.AppendSGE(wr.SGEs, wqeAddr.Get(wqe), wqeLength.Get32(wqe)|wqeLongest.Get32(wqe)<<31, wqeLKey.Get32(wqe))
	for i := range extra {
		b := rest[i*fragmentSize:]
		wr.SGEs = polarity.AppendSGE(wr.SGEs, fragmentAddr.Get(b), fragmentLength.Get32(b), fragmentKey.Get32(b))
	}
	return nil
}

func decodeInline(quanta []byte, length int, hasImm bool, wr *verbs.SendWR) error {
	wr.Flags |= verbs.Inline
	for i := 0; i < len(quanta) && len(wr.Data) < min(length, maxInline); i += polarity.Quantum {
		if i > 0 || !hasImm {
			wr.Data = append(wr.Data, quanta[i:i+validByte]...)
		}
		wr.Data = append(wr.Data, quanta[i+validByte+1:i+polarity.Quantum]...)
	}
	if room := min(len(wr.Data), maxInline); length > room {
		return fmt.Errorf("a send request has %d bytes inline, and room for %d", length, room)
	}
	wr.Data = wr.Data[:length]
	return nil
}

// decodeBind relies on the response to reg_mr being all zero. The provider then
// counts pages from the region's first, where it would give a physical address.
func (c *codec) decodeBind(wqe []byte) verbs.Binding {
	key := verbs.Key(wqeKey.Get(wqe))
	b := verbs.Binding{
		Window: key, NewKey: key, Region: verbs.Key(bindRegion.Get(wqe)), Addr: wqeAddr.Get(wqe), Length: bindLength.Get(wqe),
		Access: polarity.When(bindRead, wqe, verbs.RemoteRead) | polarity.When(bindWrite, wqe, verbs.RemoteWrite),
	}
	if bindByAddress.IsSet(wqe) {
		return b
	}
	b.Access |= verbs.ZeroBased
	page := bindPageHigh.Get(wqe)*(bindPageLow.Max()+1) + bindPageLow.Get(wqe)
	for _, m := range c.Env.MRs() {
		if m.Key() == b.Region {
			b.Addr += (m.Layout().Addr/polarity.PageSize + page) * polarity.PageSize
		}
	}
	return b
}

func (*codec) DecodeRecv(wqe []byte, wr *verbs.RecvWR) error { return decodeRecv(wqe, wr) }

func decodeRecv(wqe []byte, wr *verbs.RecvWR) error {
	count, list := int(recvCount.Get(wqe)), wqe[fragmentSize:]
	if room := len(list) / fragmentSize; count > room {
		return fmt.Errorf("a receive has %d SGEs, and room for %d", count, room)
	}
	for i := range count {
		b := list[i*fragmentSize:]
		wr.SGEs = polarity.AppendSGE(wr.SGEs, recvAddr.Get(b), recvLength.Get32(b), recvKey.Get32(b))
	}
	return nil
}
