package sim

import (
	"bytes"
	"encoding/binary"
	"slices"

	"gsiw/verbs"
)

// checkSend matches a completion with the oldest requests: any before it must
// be unsignalled successes.
func (e *end) checkSend(c *verbs.Completion) {
	w := e.host.w
	i := slices.IndexFunc(e.sends, func(r *request) bool { return r.ID == c.ID })
	if i < 0 {
		w.failf("%v completed request %d, which is not outstanding", e, c.ID)
	}
	for _, r := range e.sends[:i] {
		if r.Flags&verbs.Signaled != 0 || e.failed {
			w.failf("%v skipped the completion of request %d", e, r.ID)
		}
		e.succeeded(r)
	}
	r := e.sends[i]
	e.sends = e.sends[i+1:]
	switch {
	case e.failed && c.Status != verbs.WRFlushErr:
		w.failf("%v: request %d ended with %v after an error", e, r.ID, c.Status)
	case c.Status != verbs.Success:
		e.failed = true
		e.errors++
	case r.Flags&verbs.Signaled == 0 || c.Opcode != r.Opcode:
		w.failf("%v: request %d, a %v with flags %#x, completed as a %v", e, r.ID, r.Opcode, r.Flags, c.Opcode)
	default:
		e.succeeded(r)
	}
}

func (e *end) succeeded(r *request) {
	w := e.host.w
	// On iWARP a write succeeds when TCP has it, whatever the peer makes of it.
	unconfirmed := w.transport == verbs.IWARP && (r.Opcode == verbs.Write || r.Opcode == verbs.WriteImm)
	switch {
	case r.target == nil || unconfirmed && !w.flawless:
	case r.wrong:
		w.failf("%v: request %d is wrong, and succeeded", e, r.ID)
	case r.Opcode == verbs.FetchAdd:
		sum, sums := binary.NativeEndian.Uint64(r.target.data), e.peer.host.sums
		if sums[sum] {
			w.failf("%v: fetch-and-add %d returned %d, as another has", e, r.ID, sum)
		}
		sums[sum] = true
	default:
		r.target.settled = true
		e.host.checkBuffer(r.target)
	}
}

// checkRecv matches a completion with the oldest receive, and the peer's oldest message.
func (e *end) checkRecv(c *verbs.Completion) {
	w, posted := e.host.w, &e.recvs
	if e.host.srq != nil {
		posted = &e.host.srqPosted
	}
	i := slices.IndexFunc(*posted, func(r *recv) bool { return r.id == c.ID })
	if i < 0 || i > 0 && e.host.srq == nil {
		w.failf("%v completed receive %d twice or out of order", e, c.ID)
	}
	b := (*posted)[i].buffer
	*posted = slices.Delete(*posted, i, i+1)
	if c.Status != verbs.Success {
		e.errors++
		e.messages = nil
		return
	}
	if len(e.messages) == 0 {
		w.failf("%v received a message that was not sent, or after an error", e)
	}
	m := e.messages[0]
	e.messages = e.messages[1:]
	if c.Opcode != m.Opcode || int(c.Length) != len(m.payload) || m.wrong ||
		m.Opcode != verbs.Send && c.Imm != m.Imm || c.Solicited != (m.Flags&verbs.Solicited != 0) {
		w.failf("%v received %+v for request %d", e, c, m.ID)
	}
	if b.free = false; m.Opcode == verbs.WriteImm {
		b = m.target
	}
	b.want, b.settled = m.payload, true
	e.host.checkBuffer(b)
}

func (h *host) checkBuffer(b *buffer) {
	if b.free || bytes.Equal(b.data[:len(b.want)], b.want) && allZero(b.data[len(b.want):]) {
		return
	}
	for i, got := range b.data {
		if i < len(b.want) && got != b.want[i] && b.settled || got != 0 && (i >= len(b.want) || got != b.want[i]) {
			h.w.failf("byte %d of the %d at %#x is wrong", i, len(b.data), b.addr)
		}
	}
}

func allZero(b []byte) bool { return bytes.Count(b, []byte{0}) == len(b) }

// checkMemory looks at every byte: those of no buffer must still be zero.
func (h *host) checkMemory() {
	if sum := binary.NativeEndian.Uint64(h.counter.data); sum < uint64(len(h.sums)) || sum > uint64(h.adds) {
		h.w.failf("the counter is %d after %d fetch-and-adds, of which %d succeeded", sum, h.adds, len(h.sums))
	}
	at := 0
	for _, b := range h.buffers {
		start := guardSize + int(b.addr)
		if !allZero(h.memory[at:start]) {
			h.w.failf("memory before %#x was written", b.addr)
		}
		h.checkBuffer(b)
		at = start + len(b.data)
	}
	if !allZero(h.memory[at:]) {
		h.w.failf("memory after the last buffer was written")
	}
}

// checkDrained wants a completion for every request of QPs that are in error.
func (h *host) checkDrained() {
	if h.overrun {
		return // the CQ has said that it lost some
	}
	for _, e := range h.ends {
		for _, r := range e.sends {
			if r.Flags&verbs.Signaled != 0 || e.failed {
				h.w.failf("%v never completed request %d", e, r.ID)
			}
		}
		if len(e.recvs) > 0 {
			h.w.failf("%v never completed %d receives", e, len(e.recvs))
		}
	}
	if h.ctx.Dead() && len(h.ends) > 0 && len(h.srqPosted) > 0 {
		h.w.failf("the reset of %s left %d receives in its SRQ", h.dev.Name(), len(h.srqPosted))
	}
	if !h.ctx.Dead() && len(h.srqPosted) != h.srqRing.Len() {
		h.w.failf("%s took %d receives from its SRQ that never completed", h.dev.Name(), len(h.srqPosted)-h.srqRing.Len())
	}
}

func (w *world) checkAllSucceeded() {
	for _, e := range w.ends {
		if e.errors > 0 || e.qp.State() != verbs.StateRTS || len(e.messages) > 0 {
			w.failf("%v is in %v after %d errors, with %d messages yet to arrive", e, e.qp.State(), e.errors, len(e.messages))
		}
		for _, r := range e.sends {
			if r.Flags&verbs.Signaled != 0 {
				w.failf("%v never completed request %d", e, r.ID)
			}
			e.succeeded(r)
		}
		e.sends = nil
	}
}
