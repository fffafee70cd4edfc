// Package check finds the bugs that pass on a kind device and bite on a real NIC.
//
// It stands between the engine and what every profile has: the rings of QPs, SRQs
// and CQs, and the memory of regions. There it sees each request as soon as it is
// posted, and reports what is wrong with it. It also keeps some requests, completions
// and data back for a while, as the specification allows, so that what a program
// does too early is either seen or goes wrong: see schedule.go.
//
// An error rests only on what is certain, such as a completion that has not been
// written yet. What a program has polled is never known for sure, because providers
// give entries back late.
//
// It runs inside the engine, unless a method says otherwise, and reads /proc outside.
package check

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"gsiw/internal/engine"
	"gsiw/internal/network"
	"gsiw/internal/nic"
	"gsiw/internal/stack"
	"gsiw/verbs"
)

// maxFindings bounds the findings that are kept apart. Later ones are merged by code.
const maxFindings = 1000

// Options configure a Checker.
type Options struct {
	// Seed decides the choices of the unkind NIC.
	Seed  uint64
	Allow []Allowance
	// NoCopyOnFork makes a fork with unprotected regions a finding.
	NoCopyOnFork bool
	// OnlyFork turns all else off.
	OnlyFork bool
	// Tell hears of each finding once. It is called outside the engine.
	Tell func(Finding)
}

// Checker checks the programs of a fabric, on all its hosts.
type Checker struct {
	fabric *nic.Fabric
	opts   Options
	random *rand.Rand

	devices   map[*network.Port]*nic.Device
	processes map[int][]*process // by pid, which an exec keeps
	contexts  map[*nic.Context]*context
	qps       map[*nic.QP]*queuePair
	cqs       map[*nic.CQ]*completionQueue
	srqs      map[*nic.SRQ]*recvQueue
	regions   map[keyIn]*region
	holding   []*process // those that something is kept back from
	rounds    rounds
	modules   sync.Map // what directAccess has found, by path
	scratch   []byte

	findings []*Finding
	known    map[string]*Finding
	suspects []suspect
}

// Reported is the event of a new finding.
type Reported struct {
	nic.Origin
	Finding Finding
}

// New has a fabric checked. It comes before the first device.
func New(f *nic.Fabric, opts Options) *Checker {
	c := &Checker{
		fabric: f, opts: opts, random: rand.New(rand.NewPCG(opts.Seed, 0)),
		devices: map[*network.Port]*nic.Device{}, processes: map[int][]*process{}, contexts: map[*nic.Context]*context{},
		qps: map[*nic.QP]*queuePair{}, cqs: map[*nic.CQ]*completionQueue{}, srqs: map[*nic.SRQ]*recvQueue{},
		regions: map[keyIn]*region{}, known: map[string]*Finding{},
	}
	c.rounds.timer = f.NewTimer(c.makeRound)
	if f.Observers = append(f.Observers, c); !opts.OnlyFork {
		f.Scatter = c.random.Uint32N
	}
	return c
}

// Of returns the checker of a fabric, or nil.
func Of(f *nic.Fabric) *Checker {
	for _, o := range f.Observers {
		if c, ok := o.(*Checker); ok {
			return c
		}
	}
	return nil
}

// NoCopyOnFork reports whether the kernel is to deny that it copies pinned pages at a fork.
func (c *Checker) NoCopyOnFork() bool { return c != nil && c.opts.NoCopyOnFork }

// Observe implements nic.Observer.
func (c *Checker) Observe(event nic.Event) {
	switch e := event.(type) {
	case nic.Changed:
		for _, p := range e.Device.Ports() {
			c.devices[p.Net()] = e.Device
		}
	case nic.Closing:
		if x := c.contexts[e.Context]; x != nil {
			x.close()
		}
	case nic.Moved:
		if q := c.qps[e.QP]; q != nil {
			q.moved(e)
		}
	case nic.Destroyed:
		if q := c.qps[e.QP]; q != nil {
			q.destroyed()
		}
	case nic.Completed:
		if q := c.qps[e.QP]; q != nil && e.Completion.Failure != nil {
			q.failed(e.Completion)
		}
	}
}

// subject is whom a finding is about.
type subject struct {
	proc    *process
	device  *nic.Device
	qp      *nic.QP            // or nil
	sampler func() stack.Stack // of the thread that made the object
}

// report makes a finding, or counts one that the same code of the same program has made before.
func (s subject) report(code Code, severity Severity, sites []Site, format string, args ...any) {
	c, p := s.proc.Checker, s.proc
	if slices.ContainsFunc(c.opts.Allow, func(a Allowance) bool { return a.Code == code && (a.Comm == "" || a.Comm == p.name) }) {
		return
	}
	p.explained = p.explained || severity == Error || code == OrderAcrossQPs
	unplaced := len(sites) > 0 && sites[0].Role == posted && len(sites[0].Stack) == 0
	sites = slices.DeleteFunc(sites, func(s Site) bool { return len(s.Stack) == 0 })
	key := string(code) + " " + string(severity)
	if own := key + "\x00" + p.name + "\x00" + format + placeOf(sites); len(c.findings) < maxFindings || c.known[own] != nil {
		key = own
	}
	r := c.known[key]
	if r == nil {
		rule, _ := Lookup(string(code))
		r = &Finding{
			Code: code, Severity: severity, Node: s.device.Node(), Device: s.device.Name(), PID: p.PID(), Comm: p.name,
			Message: fmt.Sprintf(format, args...), Advice: rule.Advice, Sites: sites,
		}
		if s.qp != nil {
			r.QPN = s.qp.Num()
		}
		c.known[key], c.findings = r, append(c.findings, r)
		s.announce(r, unplaced)
	}
	const maxPIDs = 256
	if r.Count++; !slices.Contains(r.PIDs, p.PID()) {
		r.PIDs = slices.Concat(r.PIDs[max(0, len(r.PIDs)+1-maxPIDs):], []int{p.PID()})
	}
}

// announce tells of a new finding. If its post was a store, which leaves no stack, it
// says where the thread that made the queue is now: mostly waiting for that request.
func (s subject) announce(f *Finding, unplaced bool) {
	c, now := s.proc.Checker, stack.Stack(nil)
	c.fabric.Outside(func() {
		if unplaced && s.sampler != nil {
			now = s.sampler()
		}
	}, func() {
		if len(now) > 0 {
			f.Sites = slices.Concat([]Site{at("found while the program was", now)}, f.Sites)
		}
		first := *f
		first.Count = 1
		c.fabric.Emit(Reported{nic.Origin{Device: s.device, PID: f.PID, QP: s.qp}, first})
		c.fabric.Outside(func() { c.opts.Tell(first) }, nil)
	})
}

// placeOf tells apart the findings of one code: by the inner frames of the first site.
func placeOf(sites []Site) string {
	var place strings.Builder
	if len(sites) > 0 {
		for _, f := range sites[0].Stack[:min(len(sites[0].Stack), framesShown)] {
			fmt.Fprint(&place, "\x00", f.Module, f.Function, f.File, cmp.Or(uint64(f.Line), f.Offset))
		}
	}
	return place.String()
}

const posted = "posted"

func at(role string, s stack.Stack) Site { return Site{role, s} }

// suspect is a finding that is made only if the run fails.
type suspect struct {
	subject
	code    Code
	sites   []Site
	message string
}

// Found returns the findings, oldest first. A nil Checker has none.
func (c *Checker) Found() (all []Finding) {
	if c != nil {
		for _, f := range c.findings {
			all = append(all, *f)
		}
	}
	return all
}

// Conclude is called from outside when a command has ended, sooner than the device
// learns that its files have closed. If it has failed, whatever the unkind NIC did
// last to a program that then gave up is reported.
func (c *Checker) Conclude(failed bool) {
	if c == nil {
		return
	}
	gone := engine.Get(c.fabric.Engine, func() (all []*process) {
		for _, list := range c.processes {
			all = append(all, list...)
		}
		return all
	})
	gone = slices.DeleteFunc(gone, (*process).alive)
	slices.SortFunc(gone, func(a, b *process) int { return a.PID() - b.PID() })
	c.fabric.Do(func() {
		for _, p := range gone {
			for _, x := range p.contexts {
				x.reportFailures()
			}
			p.keepSuspect()
		}
		for _, s := range c.suspects {
			if s.sampler = nil; failed && !s.proc.explained {
				s.report(s.code, Warning, s.sites, "the run failed just after %s", s.message)
			}
		}
		c.suspects = nil
		c.fabric.Outside(nil, nil) // waits for findings that are being told
	})
}

// now returns the engine's time.
func (c *Checker) now() time.Duration { return c.fabric.Now() }

// qpAt returns the QP that a port reaches under an address and a number, and whether
// the address is one of this fabric's at all.
func (c *Checker) qpAt(from *nic.Port, addr verbs.AHAttr, n verbs.QPN) (q *nic.QP, here bool) {
	to := from.Net().Neighbour(addr.DGID)
	if from.LID() != 0 {
		to = c.fabric.Switch.PortAt(addr.DLID)
	}
	d := c.devices[to]
	if d == nil {
		return nil, false
	}
	return d.QP(n), true
}

func without[T comparable](list []T, item T) []T {
	if i := slices.Index(list, item); i >= 0 {
		return slices.Delete(list, i, i+1)
	}
	return list
}
