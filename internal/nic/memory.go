package nic

import (
	"math"
	"syscall"

	"gsiw/internal/nic/model"
	"gsiw/mr"
	"gsiw/verbs"
)

// PD is a protection domain.
type PD struct {
	ctx   *Context
	num   uint32
	core  *mr.PD
	users int
}

// AllocPD makes a protection domain.
func (c *Context) AllocPD() (pd *PD, err error) {
	if err = c.usable(); err != nil {
		return nil, err
	}
	pd = &PD{ctx: c, core: c.registry.keys.NewPD()}
	if pd.num, err = c.registry.pds.Add(pd); err != nil {
		return nil, err
	}
	c.pds[pd.num] = pd
	return pd, nil
}

// Num returns the domain's number on its device.
func (pd *PD) Num() uint32 { return pd.num }

// Users returns how many objects are in the domain.
func (pd *PD) Users() int { return pd.users }

// Destroy frees the domain, if it is empty.
func (pd *PD) Destroy() error {
	if pd.users > 0 {
		return busy("PD %d still has %d regions, windows, QPs, SRQs or address handles", pd.num, pd.users)
	}
	delete(pd.ctx.pds, pd.num)
	pd.ctx.registry.pds.Remove(pd.num)
	return nil
}

// MR is a memory region.
type MR struct {
	pd   *PD
	num  uint32
	core *mr.Region
}

// Register makes a memory region. The caller has checked that it is mapped.
func (pd *PD) Register(l mr.Layout) (m *MR, err error) {
	c := pd.ctx
	if err = c.checkLayout(l, 0); err != nil {
		return nil, err
	}
	m = &MR{pd: pd}
	if m.num, err = c.registry.mrs.Add(m); err != nil {
		return nil, err
	}
	pd.skipTags(l)
	if m.core, err = pd.core.Register(l); err != nil {
		c.registry.mrs.Remove(m.num)
		return nil, err
	}
	c.mrs[m.num] = m
	c.dev.fabric.step(Created{Origin: c.Origin(), MR: m})
	m.charge()
	return m, nil
}

// skipTags passes over some keys by using them: those that other nodes start a new
// index with, and those that Scatter asks for.
func (pd *PD) skipTags(l mr.Layout) {
	d, r := pd.ctx.dev, pd.ctx.registry
	skip := d.fabric.scatter(maxSkip)
	if n := r.mrs.Len() + r.mws.Len(); n > r.indices {
		r.indices, skip = n, skip+uint32(d.cfg.Place)
	}
	for range skip {
		if passed, err := pd.core.Register(l); err == nil {
			_ = passed.Deregister() // it has no window
		}
	}
}

// checkLayout refuses a region that the device cannot have, once freed bytes
// have been given back.
func (c *Context) checkLayout(l mr.Layout, freed uint64) error {
	if l.Access&verbs.OnDemand != 0 {
		return c.allow(model.FeatureODP, "on-demand paging")
	}
	if err := c.usable(); err != nil {
		return err
	}
	limit, used := c.dev.cfg.Memlock, c.registry.locked[c.cfg.PID]-freed
	switch {
	case l.Length > c.limits().MaxMRSize:
		return invalid("a region of %d bytes is above the device's max_mr_size of %d", l.Length, c.limits().MaxMRSize)
	case limit > 0 && model.LockedBytes(l) > limit-used:
		return verbs.Errorf(syscall.ENOMEM, "registering %d bytes beside %d would pass the memlock limit of %d", model.LockedBytes(l), used, limit)
	}
	return nil
}

func (m *MR) charge() {
	c := m.pd.ctx
	m.pd.users++
	c.registry.locked[c.cfg.PID] += model.LockedBytes(m.Layout())
}

func (pd *PD) refund(l mr.Layout) {
	locked, pid := pd.ctx.registry.locked, pd.ctx.cfg.PID
	pd.users--
	if locked[pid] -= model.LockedBytes(l); locked[pid] == 0 {
		delete(locked, pid)
	}
}

// Reregister gives the region another domain and layout, or changes nothing.
func (m *MR) Reregister(pd *PD, l mr.Layout) error {
	c, old := m.pd.ctx, m.Layout()
	if err := c.allow(model.FeatureRereg, "ibv_rereg_mr"); err != nil {
		return err
	}
	if err := c.checkLayout(l, model.LockedBytes(old)); err != nil {
		return err
	}
	if err := m.core.Reregister(pd.core, l); err != nil {
		return err
	}
	m.pd.refund(old)
	m.pd = pd
	m.charge()
	return nil
}

// Num returns the region's number on its device.
func (m *MR) Num() uint32 { return m.num }

// Key returns the region's L_Key.
func (m *MR) Key() verbs.Key { return m.core.Key() }

// RKey returns its R_Key.
func (m *MR) RKey() verbs.Key {
	if m.Layout().Access&verbs.TwoKeys != 0 {
		return m.Key().Twin()
	}
	return m.Key()
}

// PD returns the region's domain.
func (m *MR) PD() *PD { return m.pd }

// Layout returns what the region covers and allows.
func (m *MR) Layout() mr.Layout { return m.core.Layout() }

// Destroy deregisters the region, unless a window is bound to it.
func (m *MR) Destroy() error {
	if err := m.core.Deregister(); err != nil {
		return err
	}
	m.pd.refund(m.Layout())
	delete(m.pd.ctx.mrs, m.num)
	m.pd.ctx.registry.mrs.Remove(m.num)
	return nil
}

// MW is a memory window.
type MW struct {
	pd   *PD
	num  uint32
	kind mr.WindowType
	core *mr.Window
	own  *mr.Region // of an indirect key
}

// AllocMW makes an unbound memory window.
func (pd *PD) AllocMW(kind mr.WindowType) (w *MW, err error) {
	c, feature := pd.ctx, model.FeatureWindows
	if kind == mr.Type2 {
		feature = model.FeatureWindows2
	}
	if err = c.allow(feature, "memory windows of this type"); err != nil {
		return nil, err
	}
	w = &MW{pd: pd, kind: kind}
	if w.num, err = c.registry.mws.Add(w); err != nil {
		return nil, err
	}
	if w.core, err = pd.core.NewWindow(kind); err != nil {
		c.registry.mws.Remove(w.num)
		return nil, err
	}
	c.mws[w.num] = w
	pd.users++
	return w, nil
}

// AllocIndirect makes an unbound window onto all the addresses of a Memory, which may
// be made of other keys. Its key is an L_Key too, and any QP can invalidate it.
func (pd *PD) AllocIndirect(m verbs.Memory) (*MW, error) {
	w, err := pd.AllocMW(mr.Type1)
	if err == nil {
		w.own, _ = pd.core.Register(mr.Layout{Memory: m, Length: math.MaxUint64, Access: verbs.LocalWrite | verbs.WindowBind}) // which is sound
	}
	return w, err
}

// Binding returns the request that gives such a window a tag, a range and rights.
func (w *MW) Binding(tag uint8, addr, length uint64, access verbs.Access) verbs.Binding {
	return verbs.Binding{Window: w.Key(), NewKey: verbs.Key(tag), Region: w.own.Key(), Addr: addr, Length: length, Access: access | verbs.LocalKey}
}

// Bind carries out such a request at once. Its range must not wrap around.
func (w *MW) Bind(b verbs.Binding) { w.pd.core.Bind(0, &b) }

// Locate checks an SGE against the domain's keys.
func (pd *PD) Locate(sge verbs.SGE, need verbs.Access) (mr.Span, *verbs.Failure) {
	return pd.core.Local(sge, 0, need)
}

// Key returns the window's current R_Key.
func (w *MW) Key() verbs.Key { return w.core.Key() }

// tiedTo reports whether the window is of type 2, and bound on q.
func (w *MW) tiedTo(q *QP) bool {
	_, f := w.pd.core.Remote(q.num, w.Key(), 0, -1, 0)
	return w.kind == mr.Type2 && f == nil
}

// Destroy frees the window, bound or not.
func (w *MW) Destroy() error {
	if w.core.Free(); w.own != nil {
		_ = w.own.Deregister() // fails only if the program has guessed its key, and bound to it
	}
	w.pd.users--
	delete(w.pd.ctx.mws, w.num)
	w.pd.ctx.registry.mws.Remove(w.num)
	return nil
}
