package siw

import (
	"unsafe"

	"gsiw/internal/profile"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

var (
	sendLayout = trace.LayoutOf[sqe]("siw send WQE")
	recvLayout = trace.LayoutOf[rqe]("siw receive WQE")
	sgeLayout  = trace.LayoutOf[verbs.SGE]("siw SGE")
	cqeLayout  = trace.LayoutOf[cqe]("siw CQE")
)

func (q *sendQueue) Dump(e *trace.Entry) {
	w := &q.last
	e.Add(sendLayout, profile.Bytes(w)[:unsafe.Offsetof(w.SGEs)])
	if w.Flags&flagInline == 0 {
		e.AddArray(sgeLayout, w.SGEs[:], sgeSize, int(w.NumSGE))
		return
	}
	e.Add(sgeLayout, w.SGEs[:sgeSize])
	e.Add(trace.InlineData, w.SGEs[sgeSize:][:min(profile.Load[verbs.SGE](w.SGEs[:]).Length, maxInline)])
}

func (q *recvQueue) Dump(e *trace.Entry) {
	w := &q.last
	e.Add(recvLayout, profile.Bytes(w)[:unsafe.Offsetof(w.SGEs)])
	e.AddArray(sgeLayout, w.SGEs[:], sgeSize, int(w.NumSGE))
}

func (q *completionQueue) Dump(e *trace.Entry) {
	published := q.slots.last
	published.Flags |= flagValid
	e.Add(cqeLayout, profile.Bytes(&published))
}
