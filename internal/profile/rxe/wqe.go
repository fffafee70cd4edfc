package rxe

import (
	"encoding/binary"
	"fmt"

	"gsiw/internal/profile"
	"gsiw/verbs"
)

const knownFlags = verbs.Fence | verbs.Signaled | verbs.Solicited | verbs.Inline

var emptyInlineList = &profile.Bug{
	Effect: "ibv_wr_set_inline_data_list records no length, so the message is sent empty", FixedIn: 64,
}

// sendQueue is a qp.SendQueue.
type sendQueue struct {
	workRing
	env     *profile.Env
	room    uint32                                 // bytes for SGEs or inline data in each WQE
	address func(num uint32) (verbs.AHAttr, error) // on a UD queue pair
}

func (q *sendQueue) Fetch(wr *verbs.SendWR) (bool, error) {
	slot, err := q.take()
	if slot == nil {
		return false, err
	}
	w := profile.Load[sendWQE](slot)
	wr.ID, wr.Flags = w.ID, verbs.SendFlags(w.Flags)&knownFlags
	if w.Opcode > uint32(verbs.AtomicWrite) {
		return true, fmt.Errorf("a send request has the unknown opcode %d", w.Opcode)
	}
	wr.Opcode = verbs.Opcode(w.Opcode)
	decodeArgs(&w, wr)
	if q.address != nil {
		if err := q.decodeDestination(&w, wr); err != nil {
			return true, err
		}
	}
	tail := slot[profile.Sizeof[sendWQE]():][:q.room]
	if w.Length == 0 && w.NumSGE == 0 && profile.Load[uint64](tail) != 0 {
		q.env.Met(emptyInlineList)
	}
	return true, decodePayload(&w, tail, wr)
}

func (q *sendQueue) Unfetched() int {
	n, _ := q.waiting() // the next Fetch reports the error
	return int(n)
}

// Retire reports false because the provider rings after every post.
func (q *sendQueue) Retire() bool {
	if q.env.Has(emptyInlineList) { // so that data which has no length stands out
		profile.Store(q.slot(q.consumer)[profile.Sizeof[sendWQE]():], uint64(0))
	}
	q.release()
	return false
}

func decodeArgs(w *sendWQE, wr *verbs.SendWR) {
	switch wr.Opcode {
	case verbs.SendImm, verbs.WriteImm:
		wr.Imm = binary.BigEndian.Uint32(w.ImmOrKey[:])
	case verbs.SendInv, verbs.LocalInv:
		wr.Invalidate = profile.Load[verbs.Key](w.ImmOrKey[:])
	}
	switch wr.Opcode {
	case verbs.Write, verbs.WriteImm, verbs.Read, verbs.AtomicWrite:
		a := profile.Load[rdmaArgs](w.Args[:])
		wr.RemoteAddr, wr.RKey = a.RemoteAddr, a.RKey
	case verbs.CompareSwap, verbs.FetchAdd:
		a := profile.Load[atomicArgs](w.Args[:])
		wr.RemoteAddr, wr.RKey, wr.CompareAdd, wr.Swap = a.RemoteAddr, a.RKey, a.CompareAdd, a.Swap
	case verbs.Flush:
		a := profile.Load[flushArgs](w.Args[:])
		wr.RemoteAddr, wr.RKey = a.RemoteAddr, a.RKey
		wr.Flush = verbs.FlushRange{Length: w.Length, Type: verbs.Placement(a.Type), Region: a.Level == flushRegion}
	case verbs.BindWindow:
		a := profile.Load[bindArgs](w.Args[:])
		wr.Bind = verbs.Binding{Window: a.Window, NewKey: a.NewKey, Region: a.Region, Addr: a.Addr, Length: a.Length, Access: a.Access}
	}
}

func (q *sendQueue) decodeDestination(w *sendWQE, wr *verbs.SendWR) error {
	a := profile.Load[udArgs](w.Args[:])
	addr, err := q.address(a.AH)
	wr.Dest = verbs.Destination{Addr: addr, QPN: a.QPN, QKey: a.QKey}
	return err
}

// inline looks beyond the flag, which ibv_wr_set_inline_data and ibv_wr_atomic_write do not set.
func (w *sendWQE) inline() bool {
	return w.Opcode != uint32(verbs.Flush) && (w.Flags&uint32(verbs.Inline) != 0 || w.NumSGE == 0 && w.Length > 0)
}

// decodePayload trusts the total length only for inline data, since before
// rdma-core 64 ibv_wr_set_sge_list adds it up wrongly.
func decodePayload(w *sendWQE, tail []byte, wr *verbs.SendWR) (err error) {
	if w.inline() {
		wr.Flags |= verbs.Inline
	}
	switch {
	case wr.Flags&verbs.Inline == 0:
		wr.SGEs, err = profile.AppendSGEs(wr.SGEs, tail, w.NumSGE)
	case int(w.Length) > len(tail):
		err = fmt.Errorf("a send request has %d bytes inline, and room for %d", w.Length, len(tail))
	default:
		wr.Data = append(wr.Data, tail[:w.Length]...)
	}
	return err
}

// recvQueue is a qp.SharedQueue.
type recvQueue struct {
	workRing
	maxSGE uint32
	kept   bool
}

// keep is a profile.Keeper.
func (q *recvQueue) keep() func() {
	q.kept = true
	return q.release
}

func (q *recvQueue) Fetch(wr *verbs.RecvWR) (bool, error) {
	slot, err := q.take()
	if slot == nil {
		return false, err
	}
	w := profile.Load[recvWQE](slot)
	wr.ID = w.ID
	wr.SGEs, err = profile.AppendSGEs(wr.SGEs, slot[profile.Sizeof[recvWQE]():][:q.maxSGE*sgeSize], w.NumSGE)
	if !q.kept {
		q.release()
	}
	return true, err
}

func (q *recvQueue) Len() int {
	n, _ := q.waiting() // the next Fetch reports the error
	return int(n)
}
