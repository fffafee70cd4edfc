package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"gsiw/internal/local"
	"gsiw/internal/nic"
	"gsiw/verbs"
)

const meshKey = 0x1234

// mesh is QPs of DC or SRD on both hosts, any of which sends to any.
type mesh struct {
	*world
	srd              bool
	senders, targets []*member
	requests         []*meshRequest // by ID, which is also a message's immediate
	recvs            map[uint64]*buffer
	overtaken        int
}

type member struct {
	*local.QP
	host        *host
	post        func(verbs.RecvWR) error
	outstanding []*meshRequest
	failed      bool
	owed        int
}

type meshRequest struct {
	request
	from, to        *member
	done, delivered bool
	status          verbs.Status
}

func newMesh(w *world) *mesh {
	m := &mesh{world: w, srd: w.chance(0.6), recvs: map[uint64]*buffer{}}
	shuffles := w.chance(0.5)
	for _, h := range slices.Concat(w.hosts[:], w.hosts[:]) {
		h.dev.Model().Quirks.MaxDatagram = maxSend
		if h.dev.Model().Quirks.Shuffles = shuffles; m.srd {
			q := m.add(h, nic.QPConfig{Type: verbs.SRD})
			q.post, m.senders, m.targets = q.PostRecv, append(m.senders, q), append(m.targets, q)
			continue
		}
		ring := &local.RecvQueue{Depth: queueDepth}
		srq, err := h.pd.CreateSRQ(nic.SRQConfig{
			SRQAttr: nic.SRQAttr{MaxWR: queueDepth}, Queue: func(*nic.SRQ, *nic.SRQAttr) (nic.RecvRing, error) { return ring, nil },
		})
		w.check(err)
		target := m.add(h, nic.QPConfig{Type: verbs.DCT, SRQ: srq, DCKey: meshKey})
		target.post, m.senders, m.targets = ring.Post, append(m.senders, m.add(h, nic.QPConfig{Type: verbs.DCI})), append(m.targets, target)
	}
	for _, q := range slices.Concat(m.senders, m.targets) {
		w.ends = append(w.ends, &end{host: q.host, qp: q.QP})
	}
	return m
}

func (m *mesh) add(h *host, cfg nic.QPConfig) *member {
	cfg.SendCQ, cfg.RecvCQ, cfg.SignalAll, cfg.Cap = h.cq.CQ, h.cq.CQ, true, verbs.QPCap{MaxSendWR: queueDepth, MaxRecvWR: queueDepth}
	q, err := local.NewQP(h.pd, cfg)
	m.check(err)
	attr := verbs.QPAttr{
		Port: 1, QKey: meshKey, Access: remoteAccess, PathMTU: pick(m.world, verbs.MTU256, verbs.MTU4096), SQPSN: verbs.PSN(m.rand.Uint32() >> 8),
		Timeout: 12, RetryCount: 7, RNRRetry: 7, MinRNRTimer: 10, MaxRdAtomic: 4,
	}
	if m.srd {
		attr.RNRRetry = pick[uint8](m.world, 0, 2, 7, 7)
	}
	m.check(q.Ready(attr))
	return &member{QP: q, host: h}
}

func (m *mesh) postSend() {
	from, to := pick(m.world, m.senders...), pick(m.world, m.targets...)
	op := pick(m.world, verbs.SendImm, verbs.SendImm, verbs.Write, verbs.WriteImm, verbs.Read)
	if !m.srd && m.chance(0.3) {
		op = pick(m.world, verbs.FetchAdd, verbs.CompareSwap, verbs.BindWindow)
	}
	size := pick(m.world, 0, 1, 256, m.rand.IntN(maxSend+1))
	if op != verbs.SendImm && m.chance(0.05) {
		size = m.rand.IntN(50_000)
	}
	id := uint32(len(m.requests))
	r := &meshRequest{from: from, to: to, request: request{SendWR: verbs.SendWR{
		ID: uint64(id), Imm: id, Opcode: op, RKey: to.host.region.Key(),
		Dest: verbs.Destination{Addr: verbs.AHAttr{Global: true, DGID: verbs.GIDOf(to.host.addr)}, QPN: to.Num(), QKey: meshKey, DCKey: meshKey},
	}}}
	e := &end{host: from.host, peer: &end{host: to.host}}
	if !from.host.hasRoom(2*size) || !to.host.hasRoom(2*size) || !e.describe(&r.request, size) {
		return
	}
	if m.mistakes && m.chance(0.03) {
		if e.spoil(&r.request); !r.wrong && op == verbs.SendImm {
			r.wrong, r.Dest.QKey, r.Dest.DCKey, r.Dest.QPN = true, 1, 1, pick(m.world, to.Num(), 9999)
		}
	}
	if op == verbs.SendImm || op == verbs.WriteImm {
		to.owed++
	}
	if m.chance(0.7) {
		m.postRecvs(to)
	}
	m.logf("QP %d of %v posts %d: %v of %d to QP %d of %v, wrong=%v", from.Num(), from.host.addr, id, op, size, to.Num(), to.host.addr, r.wrong)
	m.check(from.PostSend(r.SendWR))
	m.requests, from.outstanding = append(m.requests, r), append(from.outstanding, r)
}

func (m *mesh) postRecvs(q *member) {
	for ; q.owed > 0; q.owed-- {
		b, id := q.host.alloc(maxSend), uint64(len(m.recvs))
		b.free, m.recvs[id] = true, b
		m.check(q.post(verbs.RecvWR{ID: id, SGEs: q.host.sges(b)}))
	}
}

func (m *mesh) poll() {
	for _, h := range m.hosts {
		for c, ok := h.cq.Ring.Take(); ok; c, ok = h.cq.Ring.Take() {
			if m.logf("QP %d of %v completes %d: %v recv=%v", c.QPN, h.addr, c.ID, c.Status, c.Recv); c.Recv {
				m.checkRecv(h, &c)
			} else {
				m.checkSend(&c)
			}
		}
	}
}

func (m *mesh) checkSend(c *verbs.Completion) {
	r := m.requests[c.ID]
	i := slices.Index(r.from.outstanding, r)
	if i < 0 || !m.srd && (i > 0 || r.from.failed && c.Status != verbs.WRFlushErr) {
		m.failf("request %d completed twice, out of order or after an error", c.ID)
	}
	if slices.ContainsFunc(r.from.outstanding[:i], func(earlier *meshRequest) bool { return earlier.to == r.to }) {
		m.overtaken++
	}
	r.from.outstanding, r.done, r.status = slices.Delete(r.from.outstanding, i, i+1), true, c.Status
	if c.Status == verbs.Success {
		(&end{host: r.from.host, peer: &end{host: r.to.host}}).succeeded(&r.request)
	} else {
		r.from.failed = true
	}
}

func (m *mesh) checkRecv(h *host, c *verbs.Completion) {
	b := m.recvs[c.ID]
	if m.recvs[c.ID] = nil; b == nil {
		m.failf("receive %d completed twice", c.ID)
	}
	if c.Status != verbs.Success {
		for _, q := range m.targets { // a message that had to start again needs another
			if q.host == h && q.Num() == c.QPN && c.Status != verbs.WRFlushErr {
				q.owed++
			}
		}
		return
	}
	r := m.requests[c.Imm]
	if r.delivered || r.wrong || int(c.Length) != len(r.payload) || c.QPN != r.to.Num() || c.SrcQPN != r.from.Num() || c.SGID.Addr() != r.from.host.addr {
		m.failf("request %d arrived twice, or as %+v", r.ID, c)
	}
	if r.delivered, b.free = true, false; r.Opcode == verbs.WriteImm {
		b = r.target
	}
	b.want, b.settled = r.payload, true
	h.checkBuffer(b)
}

func (m *mesh) work(steps int, between func()) {
	for range steps {
		switch between(); m.rand.IntN(40) {
		case 0: // long enough for contexts to be closed
			m.fabric.Advance(time.Duration(m.rand.IntN(1500)) * time.Millisecond)
		case 1, 2, 3, 4, 5, 6, 7, 8:
			m.fabric.Advance(time.Duration(m.rand.IntN(2000)) * time.Microsecond)
			m.poll()
		default:
			m.postSend()
		}
	}
}

func (m *mesh) rest() {
	for step := time.Millisecond; step < 2*time.Minute; step *= 2 {
		for _, q := range m.targets {
			m.postRecvs(q)
		}
		m.fabric.Advance(step)
		m.poll()
	}
}

// finish wants each request complete, and each message that succeeded delivered.
func (m *mesh) finish() {
	m.clearFaults()
	for _, e := range m.ends {
		m.check(e.qp.Modify(&verbs.QPAttr{State: verbs.StateErr}, verbs.AttrState))
	}
	m.fabric.Advance(time.Second)
	m.poll()
	lossless := !m.hosts[0].overrun && !m.hosts[1].overrun
	for _, r := range m.requests {
		message := r.Opcode == verbs.SendImm || r.Opcode == verbs.WriteImm
		if lossless && (!r.done || message && r.status == verbs.Success && !r.delivered) || m.srd && r.status == verbs.RNRRetryExcErr && r.delivered {
			m.failf("request %d: complete %v with %v, delivered %v", r.ID, r.done, r.status, r.delivered)
		}
	}
	for id, b := range m.recvs {
		if b != nil && m.srd && lossless {
			m.failf("receive %d never completed", id)
		}
	}
	for _, h := range m.hosts {
		h.checkMemory()
		h.ctx.Close()
	}
}

func eachMesh(t *testing.T, run func(*mesh)) {
	eachSeed(t, func(w *world) {
		if w.transport == verbs.RoCE {
			run(newMesh(w))
		}
	})
}

// On SRD a wrong request, or one that finds no receive, fails alone.
func TestLossIsInvisibleToDCAndSRD(t *testing.T) {
	eachMesh(t, func(m *mesh) {
		m.flawless, m.mistakes = true, m.srd
		m.injectSome(slices.DeleteFunc(m.survivableFaults(), func(rule string) bool { return rule[:3] == "gid" }))
		m.work(1+m.rand.IntN(200), func() {})
		m.rest()
		for _, r := range m.requests {
			if impatient := r.status == verbs.RNRRetryExcErr && r.from.Query().RNRRetry < 7; !r.done || (r.status != verbs.Success) != r.wrong && !impatient {
				m.failf("request %d: complete %v with %v", r.ID, r.done, r.status)
			}
		}
		if !m.fabric.Idle() {
			m.failf("idle contexts still have timers")
		}
		m.finish()
	})
}

func TestChaosOnDCAndSRD(t *testing.T) {
	eachMesh(t, func(m *mesh) {
		m.mistakes = true
		m.injectSome(m.survivableFaults())
		m.work(1+m.rand.IntN(200), func() {
			if m.chance(0.01) {
				m.inject(pick(m.world, m.fatalFaults()...))
			}
		})
		m.clearFaults()
		m.rest()
		m.finish()
	})
}

func TestSRDIsShuffledByItsSeed(t *testing.T) {
	run := func(seed uint64) (m *mesh, history string) {
		if w := newWorld(t, seed); w.transport == verbs.RoCE {
			m = newMesh(w)
			m.work(100, func() {})
			m.rest()
			history = fmt.Sprint(m.log)
		}
		return m, history
	}
	shuffled := 0
	for seed := range uint64(20) {
		m, history := run(seed)
		if _, again := run(seed); history != again {
			t.Errorf("seed %d went two ways", seed)
		}
		if m != nil && m.hosts[0].dev.Model().Quirks.Shuffles && m.overtaken > 5 {
			shuffled++
		}
	}
	if shuffled == 0 {
		t.Error("no request overtook another")
	}
}
