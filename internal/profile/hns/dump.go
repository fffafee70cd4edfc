package hns

import (
	"slices"

	"gsiw/internal/profile"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

var (
	commonFields = []trace.Field{
		wqeOpcode.Named("opcode"), wqeSignalled.Named("signalled"), wqeFence.Named("fence"),
		wqeSolicited.Named("solicited"), wqeInline.Named("inline"), wqeLength.Named("msg_len"),
		wqeImmOrKey.Named("imm_or_key"), xrcSRQN.Named("xrc_srqn"), wqeNumSGE.Named("num_sge"), wqeExtStart.Named("ext_start"),
		wqeExtInline.Named("ext_inline"),
	}
	rcLayout = trace.NewLayout("hns RC WQE", append(slices.Clip(commonFields),
		rcRKey.Named("rkey"), rcRemoteAddr.Named("remote_addr"))...)
	udLayout = trace.NewLayout("hns UD WQE", append(slices.Clip(commonFields),
		udQKey.Named("qkey"), udQPN.Named("dest_qpn"), udHopLimit.Named("hop_limit"), udDSCP.Named("dscp"),
		udFlowLabel.Named("flow_label"), udSL.Named("sl"), udGIDIndex.Named("sgid_index"),
		trace.Field{Name: "dgid", Bit: 8 * udGIDOffset, Width: 8 * len(verbs.GID{})})...)
	atomicLayout = trace.NewLayout("hns atomic", atomicSwapOrAdd.Named("swap_or_add"), atomicCompare.Named("compare"))
	bindLayout   = trace.NewLayout("hns bind", bindLength.Named("length"),
		bindAtomic.Named("remote_atomic"), bindRead.Named("remote_read"), bindWrite.Named("remote_write"))
	segmentLayout = trace.LayoutOf[segment]("hns SGE")
	cqeLayout     = trace.NewLayout("hns CQE",
		cqeOpcode.Named("opcode"), cqeRecv.Named("receive"), cqeOwner.Named("owner"), cqeStatus.Named("status"),
		cqeIndex.Named("wqe_index"), cqeImmOrKey.Named("imm_or_key"), cqeSRQN.Named("xrc_srqn"),
		cqeQPN.Named("qpn"),
		cqeSubStatus.Named("sub_status"), cqeLength.Named("byte_count"), cqePortType.Named("port_type"),
		cqeSourceQPN.Named("source_qpn"), cqeGRH.Named("grh"))
)

func (q *sendQueue) Dump(e *trace.Entry) {
	if q.ud {
		e.Add(udLayout, q.last)
	} else {
		e.Add(rcLayout, q.last)
		overlayRC(e, q.last)
	}
	if wqeInline.IsSet(q.last) {
		e.Add(trace.InlineData, q.lastExt)
	} else {
		e.AddArray(segmentLayout, q.lastExt, segmentSize, len(q.lastExt)/segmentSize)
	}
}

// overlayRC describes what the opcode makes of the second half of a WQE.
func overlayRC(e *trace.Entry, wqe []byte) {
	switch op, known := sendOpcodes[wqeOpcode.Get(wqe)]; {
	case !known || op == verbs.LocalInv:
	case op == verbs.BindWindow:
		e.Overlay(bindLayout, 0)
	case op == verbs.CompareSwap || op == verbs.FetchAdd:
		e.Overlay(atomicLayout, 0)
		e.Overlay(segmentLayout, rcRoom)
	case !wqeInline.IsSet(wqe):
		for i := range min(int(wqeNumSGE.Get(wqe)), rcSegments) {
			e.Overlay(segmentLayout, rcRoom+i*segmentSize)
		}
	case !wqeExtInline.IsSet(wqe):
		e.Overlay(trace.InlineData, rcRoom)
	}
}

// lastRecv is the latest WQE of an RQ or an SRQ.
type lastRecv struct{ last []byte }

// Dump stops after the segment that ends the list.
func (r *lastRecv) Dump(e *trace.Entry) {
	for b := range slices.Chunk(r.last, segmentSize) {
		e.Add(segmentLayout, b)
		if s := profile.Load[segment](b); s == endOfList || s.Length == 0 {
			return
		}
	}
}

func (q *completionQueue) Dump(e *trace.Entry) { e.Add(cqeLayout, q.last) }
