package check

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"gsiw/internal/stack"
	"gsiw/internal/uapi"
	"gsiw/verbs"
)

// maxStale bounds the spans that a region remembers to have lost.
const maxStale = 64

// staleSpan is part of a region whose pages are no longer those that were pinned.
type staleSpan struct {
	span
	what string // such as "unmapped by munmap"
	site stack.Stack
	// was is the shared mapping that was there, if that may come back with the same pages.
	was *mapping
}

// Changing hears of a call that may change a program's address space, before it runs.
// Call it from outside.
func (c *Checker) Changing(caller uapi.Caller, change uapi.Change) {
	if change.Kind == uapi.Fork && !c.opts.NoCopyOnFork || change.Kind != uapi.Fork && c.opts.OnlyFork {
		return
	}
	var p *process
	var near []*region
	c.fabric.Do(func() {
		if p = c.find(caller.Process()); p != nil {
			near = p.pinnedIn(reachOf(change))
		}
	})
	if len(near) == 0 {
		return
	}
	if change.Kind == uapi.Fork {
		c.checkFork(caller, near)
		return
	}
	lost := losses(change, mappingsOf(p.PID(), "maps"))
	if len(lost) == 0 {
		return
	}
	site := caller.Stack()
	c.fabric.Do(func() {
		p.releaseCompletions()
		for _, s := range lost {
			p.unwatch(s.span)
			for _, r := range near {
				if s := s; r.overlaps(s.span) && len(r.stale) < maxStale {
					s.span, s.site = s.within(r.span), site
					r.stale = append(r.stale, s)
				}
			}
		}
	})
}

func (p *process) pinnedIn(s span) (list []*region) {
	for r := range maps.Keys(p.pinned) {
		if r.overlaps(s) {
			list = append(list, r)
		}
	}
	slices.SortFunc(list, func(a, b *region) int { return cmp.Compare(a.start, b.start) })
	return list
}

// reachOf returns the most that a change can touch, before its process's mappings are known.
func reachOf(change uapi.Change) span {
	const maxHeap = 1 << 40
	switch change.Kind {
	case uapi.Unmap, uapi.Discard, uapi.Grow:
		return pages(span{change.Addr, change.Addr + change.Length})
	case uapi.Break, uapi.Detach:
		return span{change.Addr, change.Addr + maxHeap}
	}
	return span{0, math.MaxUint64}
}

// losses returns the addresses that will no longer lead to their pages after a change.
func losses(change uapi.Change, mappings []mapping) (lost []staleSpan) {
	s, what := reachOf(change), "unmapped or replaced"
	switch change.Kind {
	case uapi.Discard, uapi.Cut:
		what = "discarded"
	case uapi.Break:
		s.start = pages(span{end: change.Addr}).end
	case uapi.Grow:
		room := span{s.end, pages(span{end: change.Addr + change.NewLength}).end}
		if what = "moved"; !slices.ContainsFunc(mappings, func(m mapping) bool { return m.overlaps(room) }) {
			return nil // it grows in place
		}
	}
	var segment uapi.FileID
	for _, m := range mappings {
		part := s
		if m.start == change.Addr {
			segment = m.file
		}
		switch change.Kind {
		case uapi.Break:
			if !m.heap || change.Addr == 0 {
				continue
			}
		case uapi.Detach:
			if !m.shared || m.file != segment {
				continue
			}
		case uapi.Discard:
			if m.shared != change.Shared { // each kind of advice takes the pages of one kind of mapping
				continue
			}
		case uapi.Cut:
			end := m.offset + m.len()
			cut := span{change.Addr, change.Addr + min(change.Length, math.MaxUint64-change.Addr)}.within(span{m.offset, end})
			if !m.shared || m.file != change.File || cut.start >= cut.end {
				continue
			}
			part = wholePages(span{m.start + cut.start - m.offset, m.start + cut.end - m.offset})
		}
		if part = part.within(m.span); part.start < part.end {
			loss := staleSpan{span: part, what: what + " by " + change.Call}
			if m.shared && what != "discarded" {
				loss.was = &m
			}
			lost = append(lost, loss)
		}
	}
	return lost
}

// wholePages narrows a span to the pages that it covers.
func wholePages(s span) span {
	return span{pages(span{end: s.start}).end, pages(span{start: s.end}).start}
}

// checkStale reports an access to pages that have gone, once for each loss.
func (r *region) checkStale(segs []verbs.Segment) {
	r.stale = slices.DeleteFunc(r.stale, func(s staleSpan) bool {
		i := slices.IndexFunc(segs, func(seg verbs.Segment) bool { return s.overlaps(spanOf(seg)) })
		if i < 0 {
			return false
		}
		used, sites := s.within(spanOf(segs[i])), []Site{at("pages lost", s.site), r.site()}
		if w := r.user; w != nil && (touches(w.pieces, used) || w.send != nil && w.send.remote.overlaps(used)) {
			sites = append(sites, at("used", w.site))
		}
		report := func() {
			r.report(RegionStale, Error, sites, "region %v was used at %#x after its pages there had been %s", r.key, used.start, s.what)
		}
		if s.was == nil {
			report()
			return true
		}
		back := false
		r.proc.fabric.Outside(func() {
			back = slices.ContainsFunc(mappingsOf(r.PID(), "maps"), func(m mapping) bool {
				return m.overlaps(used) && m.shared && m.file == s.was.file && m.offset-m.start == s.was.offset-s.was.start
			})
		}, func() {
			if !back {
				report()
			}
		})
		return true
	})
}

// checkFork reports a region that a child is about to get a copy of.
func (c *Checker) checkFork(caller uapi.Caller, regions []*region) {
	mappings := mappingsOf(caller.Process().PID(), "smaps")
	for _, r := range regions {
		if slices.ContainsFunc(mappings, func(m mapping) bool { return m.overlaps(r.span) && !m.shared && !m.dontFork }) {
			sites := []Site{at("forked", caller.Stack()), r.site()}
			c.fabric.Do(func() {
				r.report(ForkUnprotected, Error, sites, "the program forked with region %v, of %d bytes at %#x, not marked MADV_DONTFORK", r.key, r.len(), r.start)
			})
			return
		}
	}
}
