package mr

import "gsiw/verbs"

// WindowType is 1 for a window that its whole domain can use, and 2 for one
// that is tied to the QP that bound it and can be invalidated.
type WindowType uint8

// The window types.
const (
	Type1 WindowType = 1
	Type2 WindowType = 2
)

// Window is a revocable grant of remote access to part of a region.
type Window struct {
	grant
	kind   WindowType
	parent *Region
	owner  verbs.QPN // of type 2, while bound
}

// NewWindow makes an unbound window in the domain.
func (pd *PD) NewWindow(kind WindowType) (*Window, error) {
	if kind != Type1 && kind != Type2 {
		return nil, invalid("there are no memory windows of type %d", kind)
	}
	w := &Window{kind: kind}
	w.pd, w.window = pd, w
	pd.table.insert(&w.grant)
	return w, nil
}

// Key returns the window's current R_Key.
func (w *Window) Key() verbs.Key { return w.key }

// Free ends the window, bound or not.
func (w *Window) Free() {
	w.unbind()
	w.pd.table.remove(&w.grant)
}

// Disown unbinds the window if it is tied to qp, which is going away.
func (w *Window) Disown(qp verbs.QPN) {
	if w.kind == Type2 && w.owner == qp {
		w.unbind()
	}
}

func (w *Window) unbind() {
	if w.parent != nil {
		w.parent.windows--
	}
	w.parent, w.valid, w.owner = nil, false, 0
}

// Bind carries out a bind request posted to qp, a QP of this domain.
func (pd *PD) Bind(qp verbs.QPN, b *verbs.Binding) *verbs.Failure {
	g := pd.table.at(b.Window)
	if g == nil || g.window == nil {
		return failure(verbs.CauseKey, "key %v names no memory window", b.Window)
	}
	w := g.window
	if f := w.checkBind(pd, b); f != nil {
		return f
	}
	var parent *Region
	var start Span
	if b.Length > 0 {
		var f *verbs.Failure
		if parent, start, f = pd.bindTarget(b); f != nil {
			return f
		}
		parent.windows++
	}
	w.unbind()
	w.key = w.key&^0xff | b.NewKey&0xff
	w.parent, w.valid, w.owner = parent, parent != nil, qp
	w.start, w.iova, w.length, w.access = start, b.Addr, b.Length, b.Access
	if b.Access&verbs.ZeroBased != 0 {
		w.iova = 0
	}
	return nil
}

func (w *Window) checkBind(pd *PD, b *verbs.Binding) *verbs.Failure {
	switch {
	case w.pd != pd:
		return failure(verbs.CausePD, "window %v belongs to another protection domain than the QP", w.key)
	case w.kind == Type1 && b.Access&verbs.ZeroBased != 0:
		return failure(verbs.CauseRights, "window %v is of type 1, which cannot be zero-based", w.key)
	case w.kind == Type2 && w.valid:
		return failure(verbs.CauseKey, "window %v is of type 2 and still bound; invalidate it first", w.key)
	case w.kind == Type2 && b.Length == 0:
		return failure(verbs.CauseLength, "window %v is of type 2, which cannot be bound to no bytes", w.key)
	}
	return nil
}

func (pd *PD) bindTarget(b *verbs.Binding) (*Region, Span, *verbs.Failure) {
	need := verbs.WindowBind
	if b.Access&(verbs.RemoteWrite|verbs.RemoteAtomic) != 0 {
		need |= verbs.LocalWrite
	}
	key := b.Region
	if g := pd.table.at(key); g != nil && g.rkey() == key {
		key = g.key // providers differ in which of the two they send
	}
	g, f := pd.lookupRegion(key)
	if f != nil {
		return nil, Span{}, f
	}
	start, f := g.locate(b.Addr, b.Length, need)
	return g.region, start, f
}

// Invalidate revokes a window of type 2. If the peer of qp asks for it, the
// window must be tied to that QP.
func (pd *PD) Invalidate(qp verbs.QPN, key verbs.Key, byPeer bool) *verbs.Failure {
	g := pd.table.at(key)
	switch {
	case g == nil || g.key != key:
		return failure(verbs.CauseKey, "key %v names nothing to invalidate", key)
	case g.pd != pd:
		return failure(verbs.CausePD, "key %v belongs to another protection domain than the QP", key)
	case g.window != nil && g.access&verbs.LocalKey != 0:
	case g.window == nil || g.window.kind != Type2:
		return failure(verbs.CauseRights, "key %v cannot be invalidated: only windows of type 2 can", key)
	case byPeer && g.valid && g.window.owner != qp:
		return failure(verbs.CausePD, "window %v was bound on QP %d, not on QP %d", key, g.window.owner, qp)
	}
	g.window.unbind()
	return nil
}
