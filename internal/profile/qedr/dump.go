package qedr

import "gsiw/internal/trace"

var (
	sendLayout = trace.NewLayout("qedr send WQE",
		sendImmediate.Named("imm_or_inv_key"), sendLength.Named("length"), sendType.Named("req_type"),
		sendSignaled.Named("comp"), sendFence.Named("rd_fence"), sendSolicited.Named("se"), sendInline.Named("inline"),
		sendSize.Named("wqe_size"), sendPrevSize.Named("prev_wqe_size"), sendRemote.Named("remote_va"), sendRKey.Named("r_key"))
	atomicLayout = trace.NewLayout("qedr atomic operands", atomicCompare.Named("cmp_data"), atomicSwapAdd.Named("swap_data"))
	inlineLayout = trace.NewLayout("qedr inline data, reversed in groups of 8", trace.Field{Name: "data"})
	srqLayout    = trace.NewLayout("qedr SRQ WQE", srqID.Named("wr_id"), srqNumSGE.Named("num_sges"))

	sendSGELayout = sendSGE.layout("qedr send SGE")
	recvSGELayout = recvSGE.layout("qedr receive SGE", recvNumSGE.Named("num_sges"))
	srqSGELayout  = srqSGE.layout("qedr SRQ SGE")

	requesterLayout = cqeLayout("qedr requester CQE", cqeSendWQEs.Named("sq_cons"))
	responderLayout = cqeLayout("qedr responder CQE",
		cqeSRQID.Named("srq_wr_id"), cqeImmediate.Named("imm_or_inv_key"), cqeLength.Named("length"), cqeRecvWQEs.Named("rq_cons"),
		cqeInvalidate.Named("inv"), cqeHasImm.Named("imm"), cqeIsWrite.Named("rdma"))
)

func (f sgeFormat) layout(name string, more ...trace.Field) *trace.Layout {
	return trace.NewLayout(name, append(more, f.addr.Named("addr"), f.length.Named("length"), f.key.Named("l_key"))...)
}

func cqeLayout(name string, own ...trace.Field) *trace.Layout {
	return trace.NewLayout(name, append(own,
		cqeHandle.Named("qp_handle"), cqeToggle.Named("toggle"), cqeType.Named("type"), cqeStatus.Named("status"))...)
}

func (q *sendQueue) Dump(e *trace.Entry) {
	wqe := q.last
	n := min(len(wqe), sendHeaderElements*elementSize)
	atomic := sendType.Get(wqe) < uint64(len(opcodes)) && isAtomic(opcodes[sendType.Get(wqe)])
	if atomic {
		n = min(len(wqe), n+elementSize)
	}
	if e.Add(sendLayout, wqe[:n]); atomic {
		e.Overlay(atomicLayout, 0)
	}
	if sendInline.IsSet(wqe) {
		e.Add(inlineLayout, wqe[n:])
	} else {
		e.AddArray(sendSGELayout, wqe[n:], elementSize, maxSendElements)
	}
}

func (q *recvQueue) Dump(e *trace.Entry) { e.AddArray(recvSGELayout, q.last, elementSize, maxSGE) }

func (q *sharedQueue) Dump(e *trace.Entry) {
	e.Add(srqLayout, q.last[:elementSize])
	e.AddArray(srqSGELayout, q.last[elementSize:], elementSize, maxSGE)
}

func (q *completionQueue) Dump(e *trace.Entry) {
	if cqeType.Get(q.newest) == typeRequester {
		e.Add(requesterLayout, q.newest)
	} else {
		e.Add(responderLayout, q.newest)
	}
}
