package check

import (
	"os"
	"slices"
	"syscall"

	"gsiw/internal/fifo"
	"gsiw/internal/nic"
	"gsiw/internal/stack"
	"gsiw/internal/uapi"
	"gsiw/mr"
	"gsiw/verbs"
)

// accessRelaxed is IBV_ACCESS_RELAXED_ORDERING, which the engine knows nothing of.
const accessRelaxed verbs.Access = 1 << 20

// keyIn is an L_Key where it is valid.
type keyIn struct {
	pd  *nic.PD
	key verbs.Key
}

// region is a memory region, and the verbs.Memory through which the engine reaches it.
type region struct {
	uapi.Process
	subject
	keyIn
	ctx *context
	span
	iova    uint64
	paged   bool
	relaxed bool

	made, endedAt stack.Stack
	ended         bool
	stale         []staleSpan
	user          *work // the latest request to start on it
}

// Register calls register with a layout whose memory is checked. access is the command's own.
func (c *Call) Register(ctx *nic.Context, l mr.Layout, access verbs.Access, register func(mr.Layout) (*nic.MR, error)) (*nic.MR, error) {
	if c == nil {
		return register(l)
	}
	r, err := c.newRegion(ctx, &l, nil)
	if err != nil {
		return nil, err
	}
	m, err := register(l)
	if err == nil {
		r.relaxed = access&accessRelaxed != 0
		r.begin(m)
	}
	return m, err
}

// Reregistration is what rereg_mr changes besides the domain.
type Reregistration struct {
	NewPages, NewAccess bool
	Access              verbs.Access // the command's own
}

// Reregister is as Register.
func (c *Call) Reregister(ctx *nic.Context, m *nic.MR, pd *nic.PD, l mr.Layout, change Reregistration) error {
	old, checked := m.Layout().Memory.(*region)
	if c == nil || !checked {
		return m.Reregister(pd, l)
	}
	r, err := c.newRegion(ctx, &l, old)
	if err == nil {
		err = m.Reregister(pd, l)
	}
	if err != nil {
		return err
	}
	if r.relaxed = old.relaxed; change.NewAccess {
		r.relaxed = change.Access&accessRelaxed != 0
	}
	if !change.NewPages {
		r.stale = old.stale
	}
	old.end(c.site)
	r.begin(m)
	return nil
}

// newRegion makes the memory of a layout a region, if the program may pin it in place of old.
func (c *Call) newRegion(ctx *nic.Context, l *mr.Layout, old *region) (*region, error) {
	x, s := c.about(ctx)
	r := &region{
		Process: l.Memory.(uapi.Process), subject: s, ctx: x, made: c.site,
		span: span{l.Addr, l.Addr + l.Length}, paged: l.Access&verbs.OnDemand != 0,
	}
	locked := s.proc.lockedBytes
	if old != nil && old.proc == s.proc {
		locked -= old.lockedBytes()
	}
	if old != nil && l.Memory == verbs.Memory(old) {
		r.Process = old.Process
	}
	if need := r.lockedBytes(); ctx.Device().Memlock() == 0 && need > c.memlock-min(locked, c.memlock) {
		return nil, verbs.Errorf(syscall.ENOMEM, "registering %d bytes beside %d would pass the program's RLIMIT_MEMLOCK of %d; "+
			"raise it with ulimit -l, or give the device memlock=unlimited", need, locked, c.memlock)
	}
	if l.Memory = r; !c.opts.OnlyFork {
		l.Access |= verbs.TwoKeys
	}
	return r, nil
}

func (r *region) begin(m *nic.MR) {
	p := r.proc
	r.keyIn, r.iova = keyIn{m.PD(), m.Key()}, m.Layout().IOVA
	p.regions[r.keyIn] = r
	if p.lockedBytes += r.lockedBytes(); !r.paged {
		p.pinned[r] = struct{}{}
	}
}

// lockedBytes is what Linux would pin: whole pages, however many regions share them.
func (r *region) lockedBytes() uint64 {
	if r.paged {
		return 0
	}
	return pages(r.span).len()
}

// pages widens a span to whole pages.
func pages(s span) span {
	mask := uint64(os.Getpagesize() - 1)
	return span{s.start &^ mask, (s.end + mask) &^ mask}
}

func (r *region) site() Site { return at("region registered", r.made) }

// locate returns the bytes that a request names, if they are all inside.
func (r *region) locate(addr, length uint64) (piece, bool) {
	offset := addr - r.iova
	return piece{span{r.start + offset, r.start + offset + length}, r}, offset <= r.len() && length <= r.len()-offset
}

func (r *region) end(site stack.Stack) {
	p := r.proc
	if p.veil != nil && p.veil.hides(r) {
		p.releaseCompletions()
	}
	r.ended, r.endedAt, r.user = true, site, nil
	p.lockedBytes -= r.lockedBytes()
	delete(p.pinned, r)
	delete(p.regions, r.keyIn)
	r.ctx.graveyard.add(r)
}

// Read implements verbs.Memory.
func (r *region) Read(segs []verbs.Segment) (int, error) {
	r.checkStale(segs)
	if v := r.proc.veil; v != nil && slices.ContainsFunc(segs, func(s verbs.Segment) bool { return touches(v.hidden, spanOf(s)) }) {
		r.proc.unveil()
	}
	return r.Process.Read(segs)
}

// Write implements verbs.Memory.
func (r *region) Write(segs []verbs.Segment) (int, error) {
	p := r.proc
	r.checkStale(segs)
	r.checkShared(segs)
	if p.veil != nil && len(r.stale) == 0 && p.veil.divert(r, segs) {
		return len(segs), nil
	}
	p.unveil()
	return r.write(segs)
}

func (r *region) write(segs []verbs.Segment) (int, error) {
	for i := 0; i < len(segs) && len(r.proc.watches) > 0; {
		run := spanOf(segs[i])
		for i++; i < len(segs) && segs[i].Addr == run.end; i++ {
			run.end = spanOf(segs[i]).end
		}
		r.proc.unwatch(run)
	}
	return r.Process.Write(segs)
}

// checkShared reports a message that lands in a receive which overlapped another. One
// that only takes an immediate is never written, and may well share its buffer.
func (r *region) checkShared(segs []verbs.Segment) {
	w := r.user
	if w == nil || w.send != nil || w.shares == nil || !slices.ContainsFunc(segs, func(s verbs.Segment) bool { return touches(w.pieces, spanOf(s)) }) {
		return
	}
	w.subject().report(BuffersOverlap, Warning, w.sites(), "%v was outstanding together with %v, and they overlap", w, w.shares)
	w.shares = nil
}

// graveyard holds the latest regions of a context to have ended.
type graveyard struct {
	order fifo.Queue[*region]
	byKey map[keyIn]*region
}

func (g *graveyard) add(r *region) {
	const size = 1024
	if g.byKey == nil {
		g.byKey = map[keyIn]*region{}
	}
	if g.order.Len() == size {
		if old := g.order.Pop(); g.byKey[old.keyIn] == old {
			delete(g.byKey, old.keyIn)
		}
	}
	g.order.Push(r)
	g.byKey[r.keyIn] = r
}

func (g *graveyard) find(key keyIn) *region { return g.byKey[key] }
