// Package polarity is the queue machinery that irdma and its descendant zxdh
// share. Their bit layouts differ, and are left to a [Codec].
//
//   - The provider allocates every ring. An entry is ready when its valid bit is
//     1 on the first lap, 0 on the second, and so on.
//   - All the send queues of a context ring one doorbell word. Receive queues
//     ring none.
//   - One flush CQE completes all that is outstanding on a queue.
//
// Positions count entries from the start of the first lap, and never wrap.
package polarity

import (
	"sync/atomic"

	"gsiw/internal/arena"
	"gsiw/internal/nic"
	"gsiw/internal/profile"
	"gsiw/internal/profile/dma"
	"gsiw/internal/profile/doorbell"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

const (
	// Quantum is the unit of a send queue, in bytes.
	Quantum = 32
	// PageSize is the unit in which providers lay out their buffers.
	PageSize = 4096
)

// Layout is what the shared code must know of a vendor's formats.
type Layout struct {
	SendDoorbell, ArmDoorbell int // offsets of 32-bit words in the doorbell page

	SendValid, RecvValid dma.Field // of a WQE
	// Of a CQE: its valid bit, its WQE's slot, and the provider's pointer to its QP.
	CQEValid, CQEIndex, CQEHandle dma.Field
	// CQESlots describes each slot of a CQE, for a trace.
	CQESlots []*trace.Layout

	// Rewinds says that the provider goes back to slot 0: on both queues at a
	// move to RESET, and on the send queue when it has finished with a flush CQE.
	Rewinds bool
}

// Context is the shared part of a profile.Context.
type Context struct {
	profile.Base
	Env *profile.Env
	// Page holds the doorbells.
	Page *arena.Region

	layout *Layout
	qps    map[verbs.QPN]*QP

	scanner     *doorbell.Scanner
	arm         *doorbell.Word
	sends, arms uint64 // how often each doorbell has been found rung

	scratch [windowBytes]byte
	segs    []verbs.Segment
}

// NewContext allocates the doorbell page.
func NewContext(env *profile.Env, l *Layout) (*Context, error) {
	page, err := env.Arena.Alloc(PageSize)
	if err != nil {
		return nil, err
	}
	x := &Context{Env: env, Page: page, layout: l, qps: map[verbs.QPN]*QP{}, scanner: doorbell.NewScanner(env.Device().Fabric().Engine)}
	x.addDoorbell(l.SendDoorbell, x.sendRung)
	x.arm = x.addDoorbell(l.ArmDoorbell, func(uint32) { x.arms++ })
	return x, nil
}

// addDoorbell scans the word of 64 bits that has a doorbell in it.
func (x *Context) addDoorbell(offset int, rung func(uint32)) *doorbell.Word {
	word := profile.Shared[atomic.Uint64](x.Page.Bytes, offset&^7)
	return x.scanner.AddWord(word, func(value uint64) { rung(uint32(value >> (offset & 7 * 8))) })
}

// Lenient lets through any depth that fits a ring, as the drivers do: a card's
// max_qp_wr allows for the longest WQEs. A limit that the user has lowered holds.
func (x *Context) Lenient(c verbs.QPCap, cardLimit uint32) verbs.QPCap {
	if x.Env.Limits().MaxQPWR == cardLimit {
		c.MaxSendWR, c.MaxRecvWR = min(c.MaxSendWR, cardLimit), min(c.MaxRecvWR, cardLimit)
	}
	return c
}

func (x *Context) sendRung(qpn uint32) {
	x.sends++
	if q := x.qps[verbs.QPN(qpn)]; q != nil {
		q.sq.ringDoorbell()
		q.watch.Hint()
	}
	x.scanner.Search()
}

// numberResp is the response to alloc_pd and to create_ah.
type numberResp struct{ Number, _ uint32 }

// AllocPD implements profile.Context.
func (x *Context) AllocPD(c *profile.Call, pd *nic.PD) error {
	profile.Store(c.Out, numberResp{Number: pd.Num()})
	return nil
}

// CreateAH implements profile.Context.
func (x *Context) CreateAH(c *profile.Call, ah *nic.AH) error {
	profile.Store(c.Out, numberResp{Number: ah.Num()})
	return profile.NeedRoom[numberResp](c)
}

// Close implements profile.Context.
func (x *Context) Close() {
	x.scanner.Close()
	x.Page.Free()
}

// WholePages returns the bytes that a provider sets aside for a ring.
func WholePages(r *dma.Ring) uint64 {
	return (uint64(r.Len)*uint64(r.Size) + PageSize - 1) &^ (PageSize - 1)
}
