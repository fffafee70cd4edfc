package irdma

import (
	"gsiw/internal/profile/dma"
	"gsiw/internal/profile/polarity"
	"gsiw/internal/trace"
)

func headerLayout(name string, fields ...trace.Field) *trace.Layout {
	return trace.NewLayout(name, append(fields,
		wqeOpcode.Named("opcode"), wqeFences.Named("fences"), wqeSignalled.Named("signalled"), wqeValid.Named("valid"))...)
}

func transferLayout(name string, fields ...trace.Field) *trace.Layout {
	return headerLayout(name, append(fields, wqeExtra.Named("extra_fragments"), wqeHasImm.Named("has_imm"),
		wqeInlineLen.Named("inline_length"), wqeInline.Named("inline"))...)
}

var (
	sendLayout     = transferLayout("irdma send WQE", wqeRemoteAddr.Named("remote_addr"), wqeKey.Named("key"))
	datagramLayout = transferLayout("irdma UD WQE", wqeQKey.Named("qkey"), wqeDestQPN.Named("dest_qpn"), wqeAH.Named("ah"))
	localInvLayout = headerLayout("irdma invalidate WQE", wqeInvalidate.Named("key"))
	bindLayout     = headerLayout("irdma bind WQE", bindAddr.Named("addr"), bindWindow.Named("window"), bindRegion.Named("region"),
		bindLength.Named("length"), bindRead.Named("remote_read"), bindWrite.Named("remote_write"), bindByAddress.Named("by_address"))
	recvLayout = trace.NewLayout("irdma receive WQE", wqeExtra.Named("extra_fragments"), wqeValid.Named("valid"))

	immLayout      = trace.NewLayout("irdma immediate", wqeImm.Named("imm"))
	inlineLayout   = trace.NewLayout("irdma inline start", dma.Bytes(inlineOffset, inlineInFirst).Named("data"))
	fragmentLayout = trace.NewLayout("irdma fragment", fragmentAddr.Named("addr"), fragmentKey.Named("lkey"), fragmentLength.Named("length"))

	cqeLayouts = []*trace.Layout{
		trace.NewLayout("irdma CQE", cqeLength.Named("length"), cqeHandle.Named("qp_handle"), cqeKey.Named("key_or_src_qpn"),
			cqeQPN.Named("qpn"), cqeCode.Named("major_minor"), cqeIndex.Named("wqe_index"), cqeExtended.Named("extended"),
			cqeHasKey.Named("has_key_or_ipv4"), cqeSolicited.Named("solicited"), cqeError.Named("error"),
			cqeOpcode.Named("opcode"), cqeSend.Named("send"), cqeValid.Named("valid")),
		trace.NewLayout("irdma CQE extension", cqeImm.Named("imm"), cqeHasImm.Named("has_imm"), cqeValid.Named("valid")),
	}
)

func (c *codec) DumpSend(wqe []byte, e *trace.Entry) {
	first, rest := wqe[:polarity.Quantum], wqe[polarity.Quantum:]
	switch op := wqeOpcode.Get(wqe); {
	case op == opBind:
		e.Add(bindLayout, first)
		return
	case op == opLocalInv:
		e.Add(localInvLayout, first)
		return
	case c.datagrams:
		e.Add(datagramLayout, first)
	default:
		e.Add(sendLayout, first)
	}
	if wqeHasImm.IsSet(wqe) {
		e.Overlay(immLayout, 0)
	} else if !wqeInline.IsSet(wqe) {
		e.Overlay(fragmentLayout, 0)
	}
	if wqeInline.IsSet(wqe) {
		e.Overlay(inlineLayout, 0)
		e.Add(trace.InlineData, rest)
		return
	}
	e.AddArray(fragmentLayout, rest, fragmentSize, int(wqeExtra.Get(wqe)))
}

func (*codec) DumpRecv(wqe []byte, e *trace.Entry) {
	e.Add(recvLayout, wqe[:polarity.Quantum])
	e.Overlay(fragmentLayout, 0)
	e.AddArray(fragmentLayout, wqe[polarity.Quantum:], fragmentSize, int(wqeExtra.Get(wqe)))
}
