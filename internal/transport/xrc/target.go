package xrc

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"gsiw/cq"
	"gsiw/internal/fifo"
	"gsiw/internal/transport"
	"gsiw/mr"
	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// SRQ is a shared receive queue that requests name by its number.
type SRQ struct {
	Num   uint32
	Queue qp.SharedQueue
	PD    *mr.PD
	CQ    *cq.CQ
	// Taken is called when a message has taken a receive.
	Taken func()
}

// Domain is the SRQs that a set of targets may reach, by number.
type Domain map[uint32]*SRQ

// Target is a QP of type XRCRecv.
type Target struct {
	half
	domain  Domain
	host    qp.Host
	flushes func(srq uint32) bool

	named    *SRQ             // by the request that is being carried out
	message  uint32           // the SRQ that the latest message began with
	latest   *SRQ             // where the latest receive came from
	owners   fifo.Queue[*SRQ] // of the receives that are taken and not complete
	touched  []*cq.CQ         // those with entries to publish
	lastWQE  bool
	flushing bool
}

// NewTarget returns a target in the RESET state. It does not use the queues, CQs
// or PD of cfg. After a device reset it flushes the SRQs for which flushes is true.
func NewTarget(cfg qp.Config, options transport.Options, domain Domain, flushes func(srq uint32) bool) *Target {
	t := &Target{domain: domain, host: cfg.Host, flushes: flushes}
	cfg.SQ, cfg.RQ = noSends{}, receives{t}
	cfg.RecvCQ = cq.New(cq.Config{Ring: completions{t}, IgnoreOverrun: true})
	cfg.SendCQ, options.Admit = cfg.RecvCQ, t.admit
	t.half = newHalf(cfg, options)
	return t
}

// LatestSRQ returns the number of the SRQ from which the latest receive came, or 0.
func (t *Target) LatestSRQ() uint32 {
	if t.latest == nil || !t.has(t.latest) {
		return 0
	}
	return t.latest.Num
}

func (t *Target) has(s *SRQ) bool { return t.domain[s.Num] == s }

// Receive takes requests.
func (t *Target) Receive(now time.Duration, packets []rocev2.Packet) {
	t.QP.Receive(now, packets)
	t.named = nil
}

// Flush makes a halted target flush its share of the SRQs.
func (t *Target) Flush() {
	t.flushing = true
	t.QP.Flush()
}

func (t *Target) admit(p *rocev2.Packet) (*mr.PD, *verbs.Failure) {
	switch p.Opcode.Op() {
	case rocev2.SendFirst, rocev2.WriteFirst:
		t.message = p.SRQN
	case rocev2.SendMiddle, rocev2.SendLast, rocev2.SendLastImm, rocev2.SendLastInv,
		rocev2.WriteMiddle, rocev2.WriteLast, rocev2.WriteLastImm:
		if p.SRQN != t.message {
			return nil, refusal("%v names SRQ %d, and its message began with SRQ %d", p.Opcode, p.SRQN, t.message)
		}
	}
	if t.named = t.domain[p.SRQN]; t.named == nil {
		return nil, refusal("a request names SRQ %d, which is not in the XRC domain of its QP", p.SRQN)
	}
	return t.named.PD, nil
}

func refusal(format string, args ...any) *verbs.Failure {
	return &verbs.Failure{Cause: verbs.CauseMalformed, Reason: fmt.Sprintf(format, args...)}
}

// receives is the receive queue of a target's RC QP.
type receives struct{ *Target }

func (r receives) Fetch(wr *verbs.RecvWR) (bool, error) {
	if r.State() == verbs.StateErr {
		return r.fetchForFlush(wr)
	}
	ok, err := r.take(r.named, wr)
	if ok {
		r.named.Taken()
	}
	return ok, err
}

func (r receives) take(s *SRQ, wr *verbs.RecvWR) (bool, error) {
	ok, err := s.Queue.Fetch(wr)
	if ok {
		r.latest = s
		r.owners.Push(s)
	}
	return ok, err
}

// fetchForFlush leaves the SRQs to other QPs, unless the whole device is gone.
func (r receives) fetchForFlush(wr *verbs.RecvWR) (bool, error) {
	if !r.lastWQE {
		r.lastWQE = true
		completions(r).Publish()
		r.host.Event(verbs.EventLastWQEReached)
	}
	if !r.flushing {
		return false, nil
	}
	for _, n := range slices.Sorted(maps.Keys(r.domain)) {
		if !r.flushes(n) {
			continue
		}
		if ok, err := r.take(r.domain[n], wr); ok {
			return true, err
		}
	}
	return false, nil
}

func (r receives) Reset() { r.owners, r.lastWQE = fifo.Queue[*SRQ]{}, false }

// completions is the CQ of a target's RC QP. Receives complete in the order in
// which they were taken, and each goes to the CQ of its SRQ.
type completions struct{ *Target }

func (r completions) Push(c *verbs.Completion) bool {
	s := *r.owners.Front()
	switch c.SRQ = s.Num; {
	case !r.has(s): // it was destroyed in the middle of a message
	case c.Status != verbs.WRFlushErr:
		s.CQ.Post(c)
	case !s.CQ.Offer(c) && r.State() == verbs.StateErr:
		return false
	}
	r.owners.Pop()
	if r.has(s) && !slices.Contains(r.touched, s.CQ) {
		r.touched = append(r.touched, s.CQ)
	}
	return true
}

func (r completions) Publish() {
	for _, q := range r.touched {
		q.Publish()
	}
	clear(r.touched)
	r.touched = r.touched[:0]
}

func (completions) Pending() bool { return false }
