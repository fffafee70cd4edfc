package rxe

import (
	"unsafe"

	"gsiw/internal/profile"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

var (
	sendLayout = trace.LayoutOf[sendWQE]("rxe send WQE")
	recvLayout = trace.LayoutOf[recvWQE]("rxe receive WQE")
	sgeLayout  = trace.LayoutOf[verbs.SGE]("rxe SGE")
	cqeLayout  = trace.LayoutOf[cqe]("rxe CQE")

	udLayout     = trace.LayoutOf[udArgs]("rxe datagram arguments")
	rdmaLayout   = trace.LayoutOf[rdmaArgs]("rxe RDMA arguments")
	atomicLayout = trace.LayoutOf[atomicArgs]("rxe atomic arguments")
	argsLayouts  = map[verbs.Opcode]*trace.Layout{
		verbs.Write: rdmaLayout, verbs.WriteImm: rdmaLayout, verbs.Read: rdmaLayout, verbs.AtomicWrite: rdmaLayout,
		verbs.CompareSwap: atomicLayout, verbs.FetchAdd: atomicLayout,
		verbs.Flush:      trace.LayoutOf[flushArgs]("rxe flush arguments"),
		verbs.BindWindow: trace.LayoutOf[bindArgs]("rxe bind arguments"),
	}
)

func (q *sendQueue) Dump(e *trace.Entry) {
	slot := q.lastTaken()
	w, tail := profile.Load[sendWQE](slot), slot[profile.Sizeof[sendWQE]():][:q.room]
	e.Add(sendLayout, profile.Bytes(&w))
	args := argsLayouts[verbs.Opcode(w.Opcode)]
	if q.address != nil {
		args = udLayout
	}
	if args != nil {
		e.Overlay(args, int(unsafe.Offsetof(w.Args)))
	}
	if w.inline() {
		e.Add(trace.InlineData, tail[:min(w.Length, q.room)])
	} else {
		e.AddArray(sgeLayout, tail, sgeSize, int(w.NumSGE))
	}
}

func (q *recvQueue) Dump(e *trace.Entry) {
	slot := q.lastTaken()
	w := profile.Load[recvWQE](slot)
	e.Add(recvLayout, profile.Bytes(&w))
	e.AddArray(sgeLayout, slot[profile.Sizeof[recvWQE]():], sgeSize, int(w.NumSGE))
}

func (q *completionQueue) Dump(e *trace.Entry) {
	e.Add(cqeLayout, q.slot(q.consumer + q.visible + q.staged - 1)[:profile.Sizeof[cqe]()])
}
