package zxdh

import (
	"gsiw/internal/profile/polarity"
	"gsiw/internal/trace"
)

func headerLayout(name string, fields ...trace.Field) *trace.Layout {
	return trace.NewLayout(name, append(fields,
		wqeFences.Named("fences"), wqeSignalled.Named("signalled"), wqeOpcode.Named("opcode"), wqeValid.Named("valid"))...)
}

func (s *shape) layout(name string, fields ...trace.Field) *trace.Layout {
	return headerLayout(name, append(fields, wqeHasImm.Named("has_imm"), wqeSolicited.Named("solicited"),
		s.extra.Named("extra"), s.inline.Named("inline"), s.inlineLen.Named("inline_length"),
		wqeAddr.Named("addr"), wqeLongest.Named("longest"), wqeLength.Named("length"), wqeLKey.Named("lkey"))...)
}

var (
	sendLayouts = map[*shape]*trace.Layout{
		&sendShape:     sendShape.layout("zxdh send WQE", wqeKey.Named("invalidate")),
		&rdmaShape:     rdmaShape.layout("zxdh RDMA WQE", wqeKey.Named("rkey"), wqeRemoteAddr.Named("remote_addr")),
		&datagramShape: datagramShape.layout("zxdh UD WQE", wqeAH.Named("ah"), wqeQKey.Named("qkey"), wqeDestQPN.Named("dest_qpn")),
	}
	localInvLayout = headerLayout("zxdh invalidate WQE", wqeKey.Named("key"))
	bindLayout     = headerLayout("zxdh bind WQE", wqeKey.Named("window"), bindRead.Named("remote_read"), bindWrite.Named("remote_write"),
		bindByAddress.Named("by_address"), wqeAddr.Named("addr"), bindRegion.Named("region"), bindPageHigh.Named("page_high"),
		bindLength.Named("length"), bindPageLow.Named("page_low"))
	immLayout      = trace.NewLayout("zxdh immediate", wqeImm.Named("imm"))
	fragmentLayout = trace.NewLayout("zxdh fragment", fragmentKey.Named("lkey"), fragmentLength.Named("length"), fragmentAddr.Named("addr"))

	recvLayout    = trace.NewLayout("zxdh receive WQE", recvCount.Named("num_sge"), recvValid.Named("valid"))
	recvSGELayout = trace.NewLayout("zxdh receive SGE", recvAddr.Named("addr"), recvKey.Named("lkey"), recvLength.Named("length"))

	cqeLayouts = []*trace.Layout{trace.NewLayout("zxdh CQE",
		cqeSend.Named("send"), cqeValid.Named("valid"), cqeSolicited.Named("solicited"), cqeCode.Named("major_minor"),
		cqeError.Named("error"), cqeIndex.Named("wqe_index"), cqeOpcode.Named("opcode"), cqeHandle.Named("qp_handle"),
		cqeHasImm.Named("has_imm"), cqeSrcQPN.Named("ud_src_qpn"), cqeIPv4.Named("ud_ipv4"), cqeKey.Named("rc_key"),
		cqeHasKey.Named("rc_has_key"), cqeQPN.Named("qpn"), cqeImm.Named("imm"), cqeLength.Named("length"))}
)

func (c *codec) DumpSend(wqe []byte, e *trace.Entry) {
	switch wqeOpcode.Get(wqe) {
	case opBind:
		e.Add(bindLayout, wqe)
		return
	case opLocalInv:
		e.Add(localInvLayout, wqe)
		return
	}
	s, rest := c.shapeOf(wqe), wqe[polarity.Quantum:]
	e.Add(sendLayouts[s], wqe[:polarity.Quantum])
	immSize := fragmentSize
	if s.inline.IsSet(wqe) {
		immSize = validByte + 1
	}
	if wqeHasImm.IsSet(wqe) && len(rest) > 0 {
		e.Add(immLayout, rest[:immSize])
		rest = rest[immSize:]
	}
	if s.inline.IsSet(wqe) {
		e.Add(trace.InlineData, rest)
		return
	}
	e.AddArray(fragmentLayout, rest, fragmentSize, int(s.extra.Get(wqe)))
}

func (*codec) DumpRecv(wqe []byte, e *trace.Entry) { dumpRecv(wqe, e) }

func (s *sharedQueue) Dump(e *trace.Entry) { dumpRecv(s.last, e) }

func dumpRecv(wqe []byte, e *trace.Entry) {
	e.Add(recvLayout, wqe[:fragmentSize])
	e.AddArray(recvSGELayout, wqe[fragmentSize:], fragmentSize, int(recvCount.Get(wqe)))
}
