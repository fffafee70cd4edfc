package fault

import (
	"math/rand/v2"
	"net/netip"
	"time"

	"gsiw/verbs"
)

// Subject describes an event, or an object that a device action may apply to.
// What does not apply is left zero.
type Subject struct {
	Node    string
	Device  string
	Port    uint8
	PID     int
	Command string
	Peer    netip.Addr
	QP      int // by order of creation among all devices, from 1
	QPN     verbs.QPN
	Op      Op
	Length  Optional[uint64] // of the request
	PSN     int              // counted from the first PSN of the requester
	Try     int              // which transmission, from 1; 0 is taken as 1
	Verb    Verb
}

// Active is a rule in a Set.
type Active struct {
	Rule
	ID      ID
	Matched uint64 // events that met the selectors
	Fired   uint64
	LastPID int // of the last event that it fired on

	seed    uint64
	from    time.Duration           // nothing happens before this
	until   Optional[time.Duration] // the end of the for= window, once it is known
	passed  uint64                  // events that after= has let by
	started bool                    // after= is behind us
	removed bool
	draws   map[int]*generators // by QP
}

// generators give the random numbers of one rule and QP. How many retransmissions
// and acknowledgements there are depends on timing, so they draw apart.
type generators struct{ first, other rand.PCG }

func newActive(r Rule, id ID, seed uint64, now time.Duration) *Active {
	a := &Active{Rule: r, ID: id, seed: seed, from: now + r.At.Value}
	if a.windowed() && r.At.Set && !r.After.Set {
		a.until = Optional[time.Duration]{a.from + r.For, true}
	}
	return a
}

// Selects reports whether s is on the rule's node, device, port, process, peer and QP.
// A command that sets off a device action need not be about a device, or a port.
func (r *Rule) Selects(s *Subject) bool {
	return (r.QP == 0 || r.QP == s.QP) &&
		(r.QPN == 0 || r.QPN == s.QPN) &&
		(r.Port == 0 || r.Port == s.Port || s.Port == 0 && r.OnVerb()) &&
		(r.PID == 0 || r.PID == s.PID) &&
		r.Node.Selects(s.Node) && r.Command.SelectsCommand(s.Command) &&
		(r.Device.Selects(s.Device) || s.Device == "" && r.OnVerb()) &&
		(!r.Peer.IsValid() || r.Peer.Contains(s.Peer))
}

func (r *Rule) matches(s *Subject) bool {
	return r.Selects(s) && r.Verb == s.Verb && r.matchesOp(s.Op) &&
		(!r.Length.Set || s.Length.Set && r.Length.Value.has(s.Length.Value)) &&
		(!r.PSN.Set || r.PSN.Value == s.PSN) &&
		(r.Try == 0 || r.Try == max(s.Try, 1))
}

func (r *Rule) matchesOp(op Op) bool {
	switch {
	case r.Op != 0:
		return r.Op&op != 0
	case r.Verb != 0:
		return true
	case r.Action == RNR:
		return op == OpRecv
	case r.Action.Level() == LevelPacket && !r.PSN.Set && (r.For != 0 || r.Prob != 0):
		return true // a bad link spares nothing
	}
	return op&OpRequest != 0
}

// repeatable reports whether a matching event happens in every run, whatever
// the timing. A rule that asks for acknowledgements or retries gets them counted.
func (r *Rule) repeatable(s *Subject) bool {
	if r.Action.Level() == LevelPacket && r.Op == 0 && s.Op&OpRequest == 0 {
		return false
	}
	return s.Try <= 1 || r.Try != 0
}

// windowed reports whether for= says how long the rule fires. With a device
// action, or a stall that comes again, it says how long the effect lasts.
func (r *Rule) windowed() bool {
	return r.For != 0 && r.Action.Level() != LevelDevice && (r.Action != Stall || r.Count <= 1 && r.Prob == 0)
}

// limit returns how often the rule may fire, or 0 for no limit.
func (r *Rule) limit() uint64 {
	if r.Count != 0 || r.Prob != 0 || r.windowed() {
		return r.Count
	}
	return 1
}

// lasting reports whether the rule's effect holds until the rule is removed.
func (r *Rule) lasting() bool {
	return r.For == 0 && (r.Action == Stall || r.Action == PortDown || r.Action == Remove || r.Action == Throttle || r.Action.OnNodes())
}

// Until returns when the rule's for= window closes, if it has opened.
func (a *Active) Until() (time.Duration, bool) { return a.until.Value, a.until.Set }

// Removed reports whether the rule has been taken out of its Set.
func (a *Active) Removed() bool { return a.removed }

// Spent reports whether the rule will never fire again.
func (a *Active) Spent(now time.Duration) bool {
	limit := a.limit()
	return a.removed || limit != 0 && a.Fired >= limit || a.until.Set && now >= a.until.Value
}

// observe takes note of an event and reports whether the rule fires on it.
func (a *Active) observe(now time.Duration, s *Subject) bool {
	if now < a.from || !a.matches(s) || a.Spent(now) {
		return false
	}
	a.Matched++
	if !a.started && !a.start(now, s) {
		return false
	}
	if a.Prob != 0 && a.draw(s) >= a.Prob {
		return false
	}
	a.Fired++
	a.LastPID = s.PID
	if a.Action.Level() == LevelDevice {
		a.started, a.passed = false, 0 // the next one comes as many requests later
	}
	return true
}

// start counts an event against after=, and reports whether the wait is over.
func (a *Active) start(now time.Duration, s *Subject) bool {
	exact := a.After.Set || a.For == 0 && a.Prob == 0
	if exact && !a.repeatable(s) {
		return false
	}
	if a.passed < a.After.Value {
		a.passed++
		return false
	}
	a.started = true
	if a.windowed() && !a.until.Set {
		a.until = Optional[time.Duration]{now + a.For, true}
	}
	return true
}

// draw returns the next number in [0, 1) of the generator that s belongs to.
func (a *Active) draw(s *Subject) float64 {
	st := a.draws[s.QP]
	if st == nil {
		// Seeds that differ in a few bits would start out alike, so stir them first.
		stir := rand.NewPCG(a.seed, uint64(a.ID)<<32|uint64(s.QP))
		st = new(generators)
		st.first.Seed(stir.Uint64(), stir.Uint64())
		st.other.Seed(stir.Uint64(), stir.Uint64())
		if a.draws == nil {
			a.draws = map[int]*generators{}
		}
		a.draws[s.QP] = st
	}
	generator := &st.other
	if s.Try <= 1 && (a.Action.Level() != LevelPacket || s.Op&OpRequest != 0) {
		generator = &st.first
	}
	return float64(generator.Uint64()>>11) / (1 << 53)
}
