package check

import (
	"slices"

	"gsiw/verbs"
)

const (
	// maxVeiled bounds the data that is kept back from a process.
	maxVeiled = 4 << 20
	// cacheLine is the least that a relaxed write is split into.
	cacheLine = 64
)

// veil keeps the data of one message from a process: all of a send, or all but the
// end of a relaxed write. Any other access that could tell lifts it first.
type veil struct {
	hidden  []piece
	receive *receive // the message is either for this,
	write   *request // or is this, of which
	tail    span     // these bytes land at once

	kept []keptData
	size int
}

type keptData struct {
	region *region
	verbs.Segment
}

func (v *veil) hides(r *region) bool {
	return slices.ContainsFunc(v.hidden, func(p piece) bool { return p.region == r })
}

// veilReceive reports whether it will keep back the message that is about to land in r.
// It does so only if it can end that before the sender gets its completion, and not if
// an arm could come in between.
func (p *process) veilReceive(r *receive) bool {
	q := r.rq
	if p.veil != nil || len(r.pieces) == 0 || q.srq != nil || q.users[0].peer == nil || q.cq.hasChannel() || !p.wants(kind{receive: true, size: sizeClass(r.length)}) {
		return false
	}
	p.veil = &veil{hidden: r.pieces, receive: r}
	p.keepBack()
	return true
}

// veilWrite has the last cache line of a write land first.
func (p *process) veilWrite(r *request) {
	all := r.remote
	cut := (all.end - 1) &^ (cacheLine - 1)
	if p.veil == nil && cut > all.start && all.len() <= maxVeiled {
		p.veil = &veil{hidden: []piece{{span{all.start, cut}, all.region}}, write: r, tail: span{cut, all.end}}
		p.keepBack()
	}
}

// divert takes over a write, unless some of that belongs to another message.
func (v *veil) divert(r *region, segs []verbs.Segment) bool {
	size := v.size
	for _, seg := range segs {
		s := spanOf(seg)
		inside := func(p piece) bool { return p.start <= s.start && s.end <= max(p.end, v.tail.end) }
		if size += len(seg.Data); !slices.ContainsFunc(v.hidden, inside) {
			return false
		}
	}
	if size > maxVeiled || v.write != nil && uint64(size) > v.write.remote.len() {
		return false
	}
	v.size = size
	var now []verbs.Segment
	for _, seg := range segs {
		if s := spanOf(seg); s.overlaps(v.tail) {
			body := max(s.start, v.tail.start) - s.start
			now = append(now, verbs.Segment{Addr: s.start + body, Data: seg.Data[body:], Ordered: seg.Ordered})
			seg.Data = seg.Data[:body]
		}
		seg.Data = slices.Clone(seg.Data)
		v.kept = append(v.kept, keptData{r, seg})
	}
	if len(now) > 0 {
		_, _ = r.write(now) // a region with no stale pages fails only with its process
		w := &v.write.work
		r.proc.suspect = &suspect{r.subject, RelaxedOrder, []Site{r.site(), at(posted, w.site)}, "the end of " + w.String() + " had landed before the rest"}
	}
	r.proc.restartStep()
	return true
}

// unveil places what was kept back.
func (p *process) unveil() {
	v := p.veil
	if v == nil {
		return
	}
	if p.veil = nil; v.receive != nil {
		v.receive.fill()
	}
	for rest := v.kept; len(rest) > 0; {
		r := rest[0].region
		var segs []verbs.Segment
		for ; len(rest) > 0 && rest[0].region == r; rest = rest[1:] {
			segs = append(segs, rest[0].Segment)
		}
		_, _ = r.write(segs) // as in divert
	}
}
