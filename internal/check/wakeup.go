package check

import (
	"cmp"
	"time"

	"gsiw/cq"
	"gsiw/internal/engine"
	"gsiw/internal/stack"
	"gsiw/internal/uapi"
	"gsiw/verbs"
)

const (
	// After settleTime the doorbells are read once more. An arm that is found later was
	// made after the latest entry, so a correct program is about to poll that.
	settleTime = time.Millisecond
	// A program that is found waiting twice, this far apart, has lost its wake-up.
	sleeperPeriod = 150 * time.Millisecond

	armBits = 2
)

// wakeups is the part of a completionQueue that decides on events. It keeps the arm
// that a command has made, or that it has taken from the ring to look at.
type wakeups struct {
	channel      uapi.FileID
	unreadEvents func() int
	timer        *engine.Timer
	closed       bool
	// direct says that the program is written for this card, and may rely on how that is armed.
	direct bool

	armed          cq.Arm
	armedAt        stack.Stack
	arms, armsSeen uint64 // commands
	// unsure says that ArmSolicited was taken from a ring, which may have been guessing.
	unsure bool

	pushed         bool // by the engine, which is about to ask for the arm
	releasing      bool // the checker is asking
	fresh          bool // the ring has new entries,
	freshSolicited bool // and one of them is solicited
	lastSolicited  bool

	// A first event that only a guess calls for would hide a lost wake-up. So it is in
	// doubt until the program waits for it, or until doubtEnd, which is otherwise 0.
	guessing func() bool // nil from then on
	doubtEnd time.Duration

	settled   bool
	owed      bool // an event is being kept back
	paying    bool
	sightings int
	epoch     uint64 // changes with each entry
}

func (q *completionQueue) hasChannel() bool { return q.channel != uapi.FileID{} }

func (q *completionQueue) arm(kind cq.Arm, site stack.Stack) {
	q.arms++
	q.armedAt = site
	q.core.Doorbell().Ring(q.arms<<armBits | uint64(kind))
}

// Rung implements nic.CQRing.
func (q *completionQueue) Rung(value uint64) {
	if q.arms == 0 {
		q.ring.Rung(value)
	} else if value>>armBits != q.armsSeen {
		q.armsSeen, q.armed = value>>armBits, max(q.armed, cq.Arm(value&(1<<armBits-1)))
		if q.dropsDoorbells() && q.ring.Pending() { // this one may be late
			q.pay()
		} else if q.settled {
			q.timer.SetBy(q.proc.now() + sleeperPeriod)
		}
	}
}

func (q *completionQueue) dropsDoorbells() bool { return q.device.Doorbells().Dropped > 0 }

// added notes an entry in the ring.
func (q *completionQueue) added(c *verbs.Completion) {
	q.lastSolicited = c.Solicited || c.Status != verbs.Success
	q.fresh, q.freshSolicited = true, q.freshSolicited || q.lastSolicited
	q.settled, q.sightings = false, 0
	if q.epoch++; q.hasChannel() && !q.direct {
		q.timer.Set(settleTime)
	}
}

// publish shows the program entries that the engine has long since pushed.
func (q *completionQueue) publish() {
	q.releasing = true
	q.core.Publish()
	q.releasing = false
}

// TakeArm implements nic.CQRing.
func (q *completionQueue) TakeArm(solicited bool) bool {
	pushed := q.pushed || q.releasing
	q.pushed = q.pushed && q.releasing
	switch {
	case q.paying:
	case q.fresh:
		solicited, q.fresh, q.freshSolicited = q.freshSolicited, false, false
		if q.guessing != nil && q.guessing() && q.hasChannel() && !q.direct {
			if q.doubtEnd = cmp.Or(q.doubtEnd, q.proc.now()+sleeperPeriod); q.proc.now() < q.doubtEnd {
				return false
			}
		}
	case pushed:
		return false // all of it was withheld
	case q.settled && !q.dropsDoorbells() && q.ring.Pending() && (q.ring.TakeArm(false) || q.armed == cq.ArmAny):
		// The card would answer an arm with an entry that was there before. Others do not.
		q.armed, q.owed = cq.ArmAny, true
		q.timer.SetBy(q.proc.now() + sleeperPeriod)
		return false
	}
	if !q.ring.TakeArm(solicited) && q.armed != cq.ArmAny && (q.armed != cq.ArmSolicited || !solicited) {
		q.owed = q.owed || q.unsure
		return false
	}
	q.armed, q.owed, q.unsure, q.sightings = cq.Unarmed, false, false, 0
	q.guessing, q.doubtEnd = nil, 0
	return true
}

// pay raises the event, if the CQ is armed at all.
func (q *completionQueue) pay() {
	q.paying = true
	q.core.Publish()
	q.paying = false
}

// lookForSleeper runs for as long as the CQ has an entry that the program leaves there.
func (q *completionQueue) lookForSleeper() {
	f := q.proc.fabric
	if !q.settled {
		epoch := q.epoch
		if f.Poll(); epoch == q.epoch {
			q.settled = true
			q.timer.Set(sleeperPeriod)
		}
	}
	if q.doubtEnd != 0 {
		q.settleDoubt()
	}
	if q.doubtEnd != 0 || q.timer.Running() {
		return
	}
	if !q.ring.Pending() || q.core.Users() == 0 {
		q.owed, q.sightings = false, 0
		return
	}
	epoch, waits := q.epoch, false
	f.Outside(func() { waits = q.proc.waitsFor(q.channel) }, func() {
		if q.closed || epoch != q.epoch {
			return
		}
		if q.sightings++; !waits || q.unreadEvents() > 0 || !q.ring.Pending() {
			q.sightings = 0
		}
		if q.sightings == 2 {
			q.reportSleeper()
		}
		if q.owed && q.sightings != 1 && q.ring.Pending() {
			q.pay()
		}
		q.timer.Set(sleeperPeriod << min(q.sightings/2, 3))
	})
}

func (q *completionQueue) settleDoubt() {
	f, waits := q.proc.fabric, false
	f.Outside(func() { waits = q.proc.waitsFor(q.channel) }, func() {
		switch f.Poll(); {
		case q.closed || q.doubtEnd == 0:
		case !q.guessing(): // an arm has been seen
			q.doubtEnd = 0
			q.timer.SetBy(q.proc.now() + sleeperPeriod)
		case waits || q.proc.now() > q.doubtEnd:
			q.pay()
			q.guessing, q.doubtEnd = nil, 0
		default:
			q.timer.SetBy(q.proc.now() + 2*settleTime)
		}
	})
}

func (q *completionQueue) reportSleeper() {
	if q.ring.TakeArm(false) {
		q.armed = cq.ArmAny
	} else if q.ring.TakeArm(true) {
		q.armed, q.unsure = max(q.armed, cq.ArmSolicited), true
	}
	alone := true
	for _, other := range q.proc.cqs {
		alone = alone && (other == q || other.channel != q.channel)
	}
	sites := []Site{at("armed", q.armedAt), q.site()}
	switch {
	case q.dropsDoorbells():
	case q.armed == cq.ArmAny || q.armed == cq.ArmSolicited && q.lastSolicited:
		q.report(WakeupLost, Warning, sites, "the program waits for an event, and has not polled a completion that came to %v before it was armed", q)
	case q.armed == cq.Unarmed && alone:
		q.report(WakeupLost, Warning, sites, "the program waits for an event, but %v is not armed, and holds a completion", q)
	}
}
