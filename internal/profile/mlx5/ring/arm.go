package ring

import (
	"encoding/binary"

	"gsiw/cq"
	"gsiw/internal/profile/doorbell"
	"gsiw/internal/profile/mlx5/prm"
	"gsiw/verbs"
)

// arming is the part of a CQ that decides on events.
//
// The sequence in the arm word counts the events that the program has read. The
// word arms the CQ only if that is all that were raised, so the device never has
// to clear it, and an arm made before the last event was read does nothing.
type arming struct {
	word  counter
	state *doorbell.Arming // nil if the events go nowhere
	watch *doorbell.Watch

	seen   uint32 // the word, when it was last read
	named  bool   // by a doorbell since then
	events uint32
}

// usedWord is one event behind a new CQ. The first arm may store 0, which would
// not show. Programs clear the word before they make the CQ, and never read it.
const usedWord = 3 << 28

func (q *CQ) startArming(unreadEvents func() int) {
	_ = q.word.store(usedWord) // if this fails, so does every read of it
	q.seen = usedWord
	q.state = q.owner.scanner.NewArming(q.core.Publish, unreadEvents)
	q.watch = q.owner.scanner.Watch(q.word.Mem, q)
	q.owner.cqs[q.core.Num()] = q
}

func (q *CQ) stopArming() {
	if q.state != nil {
		q.state.Close()
		q.watch.Remove()
		delete(q.owner.cqs, q.core.Num())
	}
}

func (q *CQ) added(c *verbs.Completion) {
	if q.state != nil {
		q.state.Added(q.cqes.Next, c)
	}
}

// Probe implements doorbell.Queue.
func (q *CQ) Probe() (addr uint64, ok bool) { return q.word.Addr, true }

// Look implements doorbell.Queue. A word that has not changed is rung again only
// if a doorbell named the CQ, since the first may have been dropped.
func (q *CQ) Look(record []byte) (rang bool) {
	if record == nil {
		return false
	}
	word := binary.BigEndian.Uint32(record)
	if rang = word != q.seen || q.named; rang {
		q.seen, q.named = word, false
		q.core.Doorbell().Ring(uint64(word))
	}
	return rang
}

// Rung implements nic.Ring. An entry at or beyond the word's index answers the arm
// at once: UCX sleeps without polling again.
func (q *CQ) Rung(value uint64) {
	word := uint32(value)
	if q.state == nil || prm.ArmSequence.Of(word) != q.events&prm.ArmSequence.Max() {
		return
	}
	kind := doorbell.Kind(prm.ArmSolicited.Of(word) != 0)
	if q.state.Arm(kind); kind == cq.ArmSolicited {
		q.state.Guess(kind) // it may have overwritten an arm for any entry
	}
	q.state.Backdate(q.cqes.Next - prm.ArmConsumed.Of(q.cqes.Next-word))
}

// TakeArm implements cq.ArmingWord.
func (q *CQ) TakeArm(solicited bool) bool {
	if q.state == nil || !q.state.TakeArm(solicited) {
		return false
	}
	q.events++
	return true
}
