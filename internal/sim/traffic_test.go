package sim

import (
	"encoding/binary"
	"fmt"

	"gsiw/internal/local"
	"gsiw/internal/nic"
	"gsiw/mr"
	"gsiw/verbs"
)

// end is one QP, and what the model expects of it.
type end struct {
	host *host
	peer *end
	qp   *local.QP

	sends    []*request // posted and not complete
	recvs    []*recv
	messages []*request // the peer's, that are yet to take a receive
	owed     int        // receives to post for those
	failed   bool       // a send has completed in error
	errors   int
	lastID   uint64
}

// request is a send work request.
type request struct {
	verbs.SendWR
	payload []byte
	target  *buffer // what it changes
	wrong   bool    // it must not succeed
}

type recv struct {
	id     uint64
	buffer *buffer
}

func (h *host) newEnd() *end {
	q, err := local.NewQP(h.pd, nic.QPConfig{
		Type: verbs.RC, SendCQ: h.cq.CQ, RecvCQ: h.cq.CQ, SRQ: h.srq,
		Cap: verbs.QPCap{MaxSendWR: queueDepth, MaxRecvWR: queueDepth},
	})
	h.w.check(err)
	return h.addEnd(q)
}

func (h *host) addEnd(q *local.QP) *end {
	e := &end{host: h, qp: q}
	h.ends[e.qp.Num()] = e
	h.w.ends = append(h.w.ends, e)
	return e
}

func (e *end) String() string { return fmt.Sprintf("%s/%d", e.host.dev.Name(), e.qp.Num()) }

func (e *end) postOwedRecvs() {
	h := e.host
	for ; e.owed > 0; e.owed-- {
		r := &recv{buffer: h.alloc(maxSend)}
		r.id, r.buffer.free = r.buffer.addr, true
		wr := verbs.RecvWR{ID: r.id, SGEs: h.sges(r.buffer)}
		if h.srq != nil {
			h.w.check(h.srqRing.Post(wr))
			h.srqPosted = append(h.srqPosted, r)
		} else {
			h.w.check(e.qp.PostRecv(wr))
			e.recvs = append(e.recvs, r)
		}
	}
}

func (e *end) postSend() {
	if e.qp.Config().Type == verbs.XRCRecv {
		e = e.peer
	}
	xrc := e.qp.Config().Type == verbs.XRCSend
	w, here, there := e.host.w, e.host, e.peer.host
	op := pick(w, verbs.Send, verbs.SendImm, verbs.Write, verbs.WriteImm, verbs.Read, verbs.Read,
		verbs.FetchAdd, verbs.CompareSwap, verbs.AtomicWrite, verbs.BindWindow)
	size := pick(w, 0, 1, 256, 1024, w.rand.IntN(100), w.rand.IntN(maxSend+1))
	if (op == verbs.Write || op == verbs.Read) && w.chance(0.02) {
		size = w.rand.IntN(300_000)
	}
	if xrc && op == verbs.AtomicWrite || !here.hasRoom(2*size) || !there.hasRoom(2*size) || w.transport == verbs.IWARP && (op == verbs.SendImm || op == verbs.AtomicWrite) {
		return
	}
	e.lastID++
	r := &request{SendWR: verbs.SendWR{ID: e.lastID, Opcode: op, RKey: there.region.Key(), Imm: w.rand.Uint32()}}
	r.Flags = pick(w, 0, verbs.Signaled, verbs.Signaled, verbs.Signaled|verbs.Fence, verbs.Signaled|verbs.Solicited)
	if xrc {
		r.RemoteSRQ = there.srq.Num()
	}
	if !e.describe(r, size) {
		return
	}
	if w.mistakes && w.chance(0.01) {
		e.spoil(r)
	}
	if op == verbs.Send || op == verbs.SendImm || op == verbs.WriteImm {
		e.peer.messages = append(e.peer.messages, r)
		if e.peer.owed++; w.transport == verbs.IWARP || w.chance(0.8) {
			e.peer.postOwedRecvs()
		}
	}
	w.logf("%v posts %d: %v of %d, flags %#x, wrong=%v", e, r.ID, op, size, r.Flags, r.wrong)
	w.check(e.qp.PostSend(r.SendWR))
	e.sends = append(e.sends, r)
}

// describe gives a request its buffers, and reports whether it can be posted.
func (e *end) describe(r *request, size int) bool {
	here, there := e.host, e.peer.host
	switch r.Opcode {
	case verbs.Read:
		source := there.source(size)
		r.target = here.alloc(size)
		r.target.want, r.RemoteAddr, r.SGEs = source.want, source.addr, here.sges(r.target)
	case verbs.FetchAdd:
		r.target = here.alloc(8)
		r.target.free, r.RemoteAddr, r.CompareAdd, r.SGEs = true, there.counter.addr, 1, here.sges(r.target)
		r.Flags |= verbs.Signaled
		there.adds++
	case verbs.CompareSwap: // a second execution would return the swapped value
		r.target, r.Swap = there.alloc(8), here.w.rand.Uint64()
		r.target.want = binary.NativeEndian.AppendUint64(nil, r.Swap)
		r.RemoteAddr, r.SGEs = r.target.addr, here.sges(here.alloc(8))
	case verbs.AtomicWrite:
		r.target, r.Data = there.alloc(8), here.source(8).want
		r.target.want, r.RemoteAddr = r.Data, r.target.addr
	case verbs.BindWindow:
		window, err := here.pd.AllocMW(pick(here.w, mr.Type1, mr.Type2))
		if err != nil {
			return false // the device has been reset
		}
		r.Bind = verbs.Binding{Window: window.Key(), NewKey: window.Key() + 1, Region: here.region.Key(), Length: 8, Access: verbs.RemoteRead}
	default:
		source := here.source(size)
		if r.payload = source.want; size <= 256 && here.w.chance(0.3) {
			r.Data, r.Flags = source.want, r.Flags|verbs.Inline
		} else {
			r.SGEs = here.sges(source)
		}
		if r.Opcode == verbs.Write || r.Opcode == verbs.WriteImm {
			r.target = there.alloc(size)
			r.target.want, r.RemoteAddr = source.want, r.target.addr
		}
	}
	return true
}

// spoil makes a request with a target one that must fail.
func (e *end) spoil(r *request) {
	if r.target == nil || len(r.target.data) == 0 {
		return
	}
	want := r.target.want
	r.wrong, r.target.want = true, nil
	switch mistake := e.host.w.rand.IntN(3); {
	case mistake == 0 && len(r.SGEs) > 0:
		r.SGEs[len(r.SGEs)-1].LKey++
		if r.Opcode == verbs.Read || r.Opcode == verbs.CompareSwap {
			r.target.want = want // the key is first used by the response
		}
	case mistake == 1 && len(r.target.data) < maxSend:
		r.RemoteAddr = uint64(arenaSize-len(r.target.data))&^7 + 8
	default:
		r.RKey ^= 0x80
	}
}
