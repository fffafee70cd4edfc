package check

import (
	"fmt"
	"hash/maphash"
	"slices"
	"sort"

	"gsiw/internal/nic"
	"gsiw/internal/stack"
	"gsiw/verbs"
)

// span is a range of addresses in a process.
type span struct{ start, end uint64 }

func (s span) len() uint64 { return s.end - s.start }

func (s span) overlaps(t span) bool { return s.start < t.end && t.start < s.end }

func (s span) within(t span) span { return span{max(s.start, t.start), min(s.end, t.end)} }

func spanOf(seg verbs.Segment) span { return span{seg.Addr, seg.Addr + uint64(len(seg.Data))} }

// piece is part of a buffer.
type piece struct {
	span
	region *region
}

func touches(pieces []piece, s span) bool {
	return slices.ContainsFunc(pieces, func(p piece) bool { return p.overlaps(s) })
}

// work is what a send request and a receive have in common.
type work struct {
	send *request // with qp; nil for a receive, which has rq
	qp   *queuePair
	rq   *recvQueue

	site   stack.Stack // known only where the doorbell is a command
	length uint64
	pieces []piece // its local buffer, as far as that is valid
	dead   *region // one of its regions that had ended before the post
	watch  *watch
	shares *work // another that was outstanding with some of a receive's bytes
}

// String names a request by its buffer, since most providers keep wr_id to themselves.
func (w *work) String() string {
	what, queue := "receive", fmt.Stringer(w.rq)
	if w.send != nil {
		what, queue = w.send.Opcode.String(), w.qp
	}
	if len(w.pieces) == 0 {
		return fmt.Sprintf("a %s of %d bytes on %v", what, w.length, queue)
	}
	return fmt.Sprintf("a %s of %d bytes at %#x on %v", what, w.length, w.pieces[0].start, queue)
}

func (w *work) subject() subject {
	if w.send != nil {
		return w.qp.subject
	}
	return w.rq.subject
}

func (w *work) queueSite() Site {
	if w.send != nil {
		return at("QP created", w.qp.made)
	}
	return w.rq.site()
}

// sites returns where the request was posted, then more, then where its objects were made.
func (w *work) sites(more ...Site) []Site {
	sites := append([]Site{at(posted, w.site)}, more...)
	if len(w.pieces) > 0 {
		sites = append(sites, w.pieces[0].region.site())
	}
	return append(sites, w.queueSite())
}

// resolve finds a request's buffer in the memory of the process that owns its queue.
func (w *work) resolve(x *context, pd *nic.PD, sges []verbs.SGE, s subject) {
	var mixed *region
	for _, sge := range sges {
		w.length += uint64(sge.Length)
		r := x.regions[keyIn{pd, sge.LKey}]
		switch {
		case sge.Length == 0:
		case r != nil:
			if p, ok := r.locate(sge.Addr, uint64(sge.Length)); ok && r.proc == s.proc {
				w.pieces = append(w.pieces, p)
			}
		case x.regions[keyIn{pd, sge.LKey.Twin()}] != nil:
			mixed = x.regions[keyIn{pd, sge.LKey.Twin()}]
		case w.dead == nil:
			w.dead = x.graveyard.find(keyIn{pd, sge.LKey})
		}
	}
	if mixed != nil {
		s.report(KeyMixup, Error, w.sites(mixed.site()), "%v has the rkey of region %v in an SGE", w, mixed.key)
	}
}

// use tells the request's regions who is about to touch them.
func (w *work) use() {
	for _, p := range w.pieces {
		p.region.user = w
	}
}

// claims is a set of disjoint spans in order, each of a request.
type claims []claim

type claim struct {
	span
	owner *work
}

// maxClaims keeps a change to the set quick. Requests beyond it go unchecked.
const maxClaims = 1 << 14

// after returns the place of the first claim that ends after addr.
func (c claims) after(addr uint64) int {
	return sort.Search(len(c), func(i int) bool { return c[i].end > addr })
}

// find returns a request other than w that has some of w's bytes, or nil.
func (c claims) find(w *work) *work {
	for _, p := range w.pieces {
		if i := c.after(p.start); i < len(c) && c[i].overlaps(p.span) && c[i].owner != w {
			return c[i].owner
		}
	}
	return nil
}

// add claims the bytes of w, unless it returns another request that has some.
func (c *claims) add(w *work) *work {
	if other := c.find(w); other != nil || len(*c) >= maxClaims {
		return other
	}
	for _, p := range w.pieces {
		if i := c.after(p.start); i == len(*c) || !(*c)[i].overlaps(p.span) {
			*c = slices.Insert(*c, i, claim{p.span, w})
		}
	}
	return nil
}

func (c *claims) remove(w *work) {
	for _, p := range w.pieces {
		if i := c.after(p.start); i < len(*c) && (*c)[i].owner == w {
			*c = slices.Delete(*c, i, i+1)
		}
	}
}

// These bound what is watched in one process. Half of it is kept from receives, which stay long.
const (
	maxWatches      = 128
	maxWatchedBytes = 8 << 20
	// Of a buffer that does not fit, this much of each end is watched.
	watchedEnd = 16 << 10
)

// watch is the hash of a buffer, by which a store to it is found. A nil watch finds none.
type watch struct {
	proc   *process // nil once it has ended
	pieces []piece
	sum    uint64
}

var hashSeed = maphash.MakeSeed()

func (p *process) watch(pieces []piece) *watch {
	return p.watchWithin(pieces, maxWatches, maxWatchedBytes)
}

func (p *process) watchReceive(pieces []piece) *watch {
	return p.watchWithin(pieces, maxWatches/2, maxWatchedBytes/8)
}

func (p *process) watchWithin(pieces []piece, watches int, bytes uint64) *watch {
	if len(pieces) == 0 || len(p.watches) >= watches {
		return nil
	}
	total := bytesIn(pieces)
	for _, w := range p.watches {
		total += bytesIn(w.pieces)
	}
	if first, last := pieces[0], pieces[len(pieces)-1]; total > bytes {
		first.end, last.start = first.start+min(first.len(), watchedEnd), last.end-min(last.len(), watchedEnd)
		pieces = []piece{first, last}
	}
	w, ok := &watch{proc: p, pieces: pieces}, false
	if w.sum, ok = w.hash(); !ok {
		return nil
	}
	p.watches = append(p.watches, w)
	return w
}

func bytesIn(pieces []piece) (n uint64) {
	for _, p := range pieces {
		n += p.len()
	}
	return n
}

func (w *watch) hash() (uint64, bool) {
	c := w.proc.Checker
	n := int(bytesIn(w.pieces))
	c.scratch = slices.Grow(c.scratch[:0], n)[:n]
	segs, rest := make([]verbs.Segment, len(w.pieces)), c.scratch
	for i, p := range w.pieces {
		segs[i], rest = verbs.Segment{Addr: p.start, Data: rest[:p.len()]}, rest[p.len():]
	}
	_, err := w.proc.Read(segs)
	return maphash.Bytes(hashSeed, c.scratch), err == nil
}

// changed reports whether the program has stored to the buffer, and if so ends the watch.
func (w *watch) changed() bool {
	if w == nil || w.proc == nil {
		return false
	}
	sum, ok := w.hash()
	if ok && sum == w.sum {
		return false
	}
	w.end()
	return ok
}

func (w *watch) end() {
	if w != nil && w.proc != nil {
		w.proc.watches, w.proc = without(w.proc.watches, w), nil
	}
}

// unwatch ends the watches over bytes that change through no store of the program's.
func (p *process) unwatch(s span) {
	for i := len(p.watches) - 1; i >= 0; i-- {
		if touches(p.watches[i].pieces, s) {
			p.watches[i].end()
		}
	}
}
