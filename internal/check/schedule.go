package check

import (
	"cmp"
	"math/bits"
	"slices"
	"time"

	"gsiw/internal/engine"
	"gsiw/internal/stack"
	"gsiw/verbs"
)

// The unkind NIC works in episodes. One begins when something is kept back from a
// process: the requests of a QP, their completions, or the data of a message. It is
// let go in steps, and before each the program has had time to do whatever it would do
// too early. A clock cannot tell that, on a busy machine or for a program that sleeps,
// so the steps go by the program's CPU time and by what its threads wait for.
//
// Episodes are paid for out of a process's patience, which bounds the slowdown.
const (
	maxPatience = 100 * time.Millisecond
	minPatience = 20 * time.Millisecond // that an episode starts with
	// One part in patienceShare of the time is earned back, and less among many processes.
	patienceShare = 5
	// maxEpisode is the longest that anything is kept back, from a program that sleeps.
	maxEpisode = 300 * time.Millisecond

	// A process's first chances are all taken, and so is the first of each kind.
	earlyEpisodes = 16
	maxKinds      = 64
	// The very first may take longer than it has patience for, as they do on a busy machine.
	unhurriedEpisodes = 3
	// A program that never stops posting would use up all of that. It has shown what it does by this many steps.
	maxSteps = 16
	// Its first read lasts this long, in case it computes instead of waiting.
	firstRead = 70 * time.Millisecond

	// A step is due when the program has run for between these times,
	minWork, maxWork = 50 * time.Microsecond, 400 * time.Microsecond
	// or has had this many turns, as one does that polls and then sleeps or yields,
	maxWakes = 4
	// or has been blocked this long: perhaps on our event, or else on its peer.
	eventWait, peerWait = time.Millisecond, 20 * time.Millisecond

	minSamplePeriod, maxSamplePeriod = 100 * time.Microsecond, 4 * time.Millisecond
)

// schedule is the part of a process that decides what is kept back, and for how long.
type schedule struct {
	held     []*queuePair // in the order in which they were seen
	withheld []completion
	timer    *engine.Timer

	patience, earnedAt time.Duration
	episodes           int
	kinds              map[kind]bool
	hasRead            bool

	inEpisode      bool
	began, allowed time.Duration
	steps          int
	notBefore      time.Duration
	awaited        *process // it has been sent something, and is to look at that first

	step step
}

// kind tells a request from those that a process has made before.
type kind struct {
	receive bool
	opcode  verbs.Opcode
	flags   verbs.SendFlags
	size    int
	site    *stack.Frame // equal stacks share one slice
}

func sizeClass(length uint64) int { return bits.Len64(length) / 4 }

// step is the program's progress toward the next step.
type step struct {
	serial    uint64
	work      time.Duration // that it needs
	sampled   bool
	cpu, base time.Duration // at the last sample, and when it last began to run
	wakes     int
	blockedAt time.Duration // 0 if it is not blocked
	// Of the awaited process, likewise.
	peerCPU   time.Duration
	peerWakes int
}

func (p *process) startSchedule() {
	p.timer, p.patience, p.earnedAt, p.kinds = p.fabric.NewTimer(p.sample), maxPatience, p.now(), map[kind]bool{}
}

func (p *process) overdrawn() bool { return p.now()-p.began > p.allowed || p.steps > maxSteps }

// wants decides whether to keep back one more thing.
func (p *process) wants(k kind) bool {
	if p.inEpisode {
		return !p.overdrawn()
	}
	share := time.Duration(patienceShare * max(1, len(p.processes)/2))
	earned := (p.now() - p.earnedAt) / share
	p.patience, p.earnedAt = min(p.patience+earned, maxPatience), p.earnedAt+earned*share
	if !p.kinds[k] && len(p.kinds) < maxKinds && p.patience > -maxEpisode {
		p.kinds[k] = true
		return true
	}
	return p.patience >= minPatience && (p.episodes < earlyEpisodes || p.random.IntN(2) == 0)
}

// keepBack follows each thing that is kept back.
func (p *process) keepBack() {
	if !p.inEpisode {
		p.inEpisode, p.began, p.allowed = true, p.now(), max(p.patience, minPatience)
		p.steps = 0
		if p.episodes++; p.episodes <= unhurriedEpisodes {
			p.allowed = maxEpisode
		}
		p.holding = append(p.holding, p)
		p.nextStep()
	}
	p.restartStep()
}

// restartStep gives the program time to see something new.
func (p *process) restartStep() {
	if p.inEpisode && !p.overdrawn() {
		p.nextStep()
	}
}

func (p *process) nextStep() {
	p.step = step{serial: p.step.serial + 1, work: minWork + time.Duration(p.random.Int64N(int64(maxWork-minWork)))}
	p.timer.SetBy(p.now() + minSamplePeriod)
}

func (p *process) endEpisode() {
	if p.inEpisode {
		p.inEpisode, p.awaited, p.patience = false, nil, p.patience-(p.now()-p.began)
		p.holding = without(p.holding, p)
		p.timer.Stop()
	}
}

// consider may hold a QP, of which r is the newest request.
func (p *process) consider(q *queuePair, r *request) {
	if !p.inEpisode {
		p.suspect = nil
	}
	k := kind{opcode: r.Opcode, flags: r.Flags, size: sizeClass(r.length)}
	if len(r.site) > 0 {
		k.site = &r.site[0]
	}
	if !q.held && len(q.waiting) == 1 && p.wants(k) {
		q.held, p.held = true, append(p.held, q)
		p.keepBack()
	}
	if q.held && r.fetches() && !p.hasRead {
		p.hasRead, p.notBefore, p.allowed = true, p.now()+firstRead, p.allowed+firstRead
	}
}

// started follows a request that the engine has fetched.
func (p *process) started(q *queuePair, r *request) {
	if !p.inEpisode || q.peer == nil {
		return
	}
	peer := q.peer.proc
	if target := r.remote.region; r.probed && target != nil && r.Opcode == verbs.Read {
		r.source = target.proc.watch([]piece{r.remote})
	} else if r.probed && target != nil && r.isWrite() && target.relaxed {
		target.proc.veilWrite(r)
	}
	if !r.probed && !r.takesReceive() {
		return
	}
	if peer != p {
		p.awaited = peer
	}
	for _, other := range p.held {
		if w := other.waiting[0]; w.isWrite() && other.peer != nil && other.peer.proc == peer {
			peer.suspect = &suspect{q.subject, OrderAcrossQPs, r.sites(at("write posted", w.site)), r.String() + " had overtaken " + w.String()}
			break
		}
	}
}

// release lets a QP start its requests.
func (p *process) release(q *queuePair) {
	if q.held {
		q.held, p.held = false, without(p.held, q)
		q.core.Resume()
	}
}

// hurry releases the chosen QPs of every process, and reports whether there were any.
func (c *Checker) hurry(chosen func(*queuePair) bool) (released bool) {
	for _, p := range c.holding {
		for _, q := range slices.Clone(p.held) {
			if chosen(q) {
				p.release(q)
				released = true
			}
		}
	}
	return released
}

func (q *queuePair) completesTo(cq *completionQueue) bool {
	return q.sendCQ == cq || q.peer != nil && q.peer.recvCQ == cq
}

func (p *process) withhold(c completion) {
	p.withheld = append(p.withheld, c)
	p.keepBack()
}

func (p *process) withholds(q *completionQueue) bool {
	return slices.ContainsFunc(p.withheld, func(c completion) bool { return c.cq == q })
}

// releaseCompletions places the data that was kept back, and writes every completion.
func (p *process) releaseCompletions() {
	all := p.withheld
	p.withheld = nil
	p.write(all)
}

// releaseMessages is releaseCompletions for receives, and for what is before them in their CQs.
func (p *process) releaseMessages() {
	var due, rest []completion
	for _, c := range slices.Backward(p.withheld) {
		if c.Recv || slices.ContainsFunc(due, func(later completion) bool { return later.cq == c.cq }) {
			due = append(due, c)
		} else {
			rest = append(rest, c)
		}
	}
	slices.Reverse(due)
	slices.Reverse(rest)
	p.withheld = rest
	p.write(due)
}

func (p *process) write(completions []completion) {
	p.unveil()
	for i := range completions {
		c := &completions[i]
		if c.cq.promised--; !c.cq.write(c) {
			c.cq.core.Overrun()
		}
	}
	for _, c := range completions {
		if c.cq.fresh {
			c.cq.publish()
		}
	}
}

// expectsMessage reports whether one has come, and is being kept back.
func (p *process) expectsMessage() bool {
	return p.veil != nil || slices.ContainsFunc(p.withheld, func(c completion) bool { return c.Recv })
}

func (p *process) releaseAll() {
	p.releaseCompletions()
	for len(p.held) > 0 {
		p.release(p.held[0])
	}
}

// takeStep lets go of what a program would most likely take for a sign of the rest:
// messages before the completions of requests, and those before more requests.
func (p *process) takeStep() {
	p.steps++
	p.awaited = nil
	switch {
	case p.overdrawn():
		p.releaseAll()
	case p.expectsMessage():
		p.releaseMessages()
	case len(p.withheld) > 0:
		p.releaseCompletions()
	default:
		order := slices.Clone(p.held)
		if slices.Reverse(order); p.episodes > earlyEpisodes {
			p.random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
		}
		slices.SortStableFunc(order, func(a, b *queuePair) int { return cmp.Compare(a.bulk(), b.bulk()) })
		for _, q := range order[:(len(order)+1)/2] {
			p.release(q)
		}
	}
	p.nextStep()
}

// bulk ranks a held QP by how much its first request looks like data, and how little like news of it.
func (q *queuePair) bulk() int {
	switch r := q.waiting[0]; {
	case r.isWrite() && !r.takesReceive():
		return 2 + sizeClass(r.length)
	case r.Opcode == verbs.Read:
		return 1
	}
	return 0
}

// sample looks at the program, and takes a step if that is due.
func (p *process) sample() {
	if len(p.held)+len(p.withheld) == 0 && p.veil == nil {
		p.endEpisode()
		return
	}
	for _, q := range p.held {
		if q.iWARP() {
			q.look() // siw rings no doorbell behind a request that waits
		}
	}
	serial, peer := p.step.serial, p.awaited
	var own, theirs activity
	p.fabric.Outside(func() {
		if own = activityOf(p.PID()); peer != nil {
			theirs = activityOf(peer.PID())
		}
	}, func() {
		if !p.inEpisode {
			return
		}
		if p.now()-p.began > maxEpisode || own.state == gone {
			p.releaseAll()
		} else if serial == p.step.serial && p.due(own, theirs) {
			p.takeStep()
		}
		period := min(max((p.now()-p.began)/32, minSamplePeriod), maxSamplePeriod)
		p.timer.SetBy(p.now() + period*time.Duration(1+own.threads/4))
	})
}

// due takes a sample of the program and of the awaited peer, and reports whether both
// have had their time. CPU time is counted from a sample at which a program ran, since
// Linux adds it up late.
func (p *process) due(own, theirs activity) bool {
	s, now := &p.step, p.now()
	if !s.sampled {
		s.sampled, s.cpu, s.base, s.peerCPU = true, own.cpu, own.cpu, theirs.cpu
	}
	if own.cpu != s.cpu {
		s.cpu, s.wakes = own.cpu, s.wakes+1
	}
	if theirs.cpu != s.peerCPU {
		s.peerCPU, s.peerWakes = theirs.cpu, s.peerWakes+1
	}
	if own.state != running {
		s.base = own.cpu
	}
	if own.state != blocked {
		s.blockedAt = 0
	} else if s.blockedAt == 0 {
		s.blockedAt = now
	}
	if own.state == sleeping {
		p.noteSleep()
	}
	if peer := p.awaited; peer != nil && !p.expectsMessage() && !p.overdrawn() {
		if peer.expectsMessage() {
			s.peerWakes = 0
			return false
		}
		if theirs.state == running && s.peerWakes < maxWakes/2 {
			return false
		}
	}
	switch own.state {
	case running:
		return (own.cpu-s.base >= s.work || s.wakes >= maxWakes) && now >= p.notBefore
	case blocked:
		return now-s.blockedAt >= p.blockedWait() || s.wakes >= maxWakes
	}
	return s.wakes >= maxWakes
}

func (p *process) blockedWait() time.Duration {
	if slices.ContainsFunc(p.held, func(q *queuePair) bool { return q.sendCQ.hasChannel() || q.recvCQ.hasChannel() }) ||
		slices.ContainsFunc(p.withheld, func(c completion) bool { return c.cq.hasChannel() }) || p.overdrawn() {
		return eventWait
	}
	return peerWait
}

// noteSleep suspects a program that sleeps while data is on its way to it.
func (p *process) noteSleep() {
	var w *work
	if p.veil != nil && p.veil.receive != nil {
		w = &p.veil.receive.work
	}
	for _, q := range p.held {
		if len(q.reads) > 0 {
			w = &q.reads[0].work
		} else if w == nil && q.peer != nil && q.peer.proc == p {
			w = &q.waiting[0].work
		}
	}
	if w != nil && p.suspect == nil {
		p.suspect = &suspect{w.subject(), UsedEarly, w.sites(), "the data of " + w.String() + " had been kept back while the program slept"}
	}
}
