package qedr

import (
	"slices"

	"gsiw/cq"
	"gsiw/internal/profile"
	"gsiw/internal/profile/dma"
	"gsiw/internal/profile/doorbell"
	"gsiw/verbs"
)

// completionQueue is a profile.CQ. The toggle bit of its entries is 1 on the
// first lap, and flips on each. Counts of entries run free.
type completionQueue struct {
	profile.FixedSize
	writer dma.Writer
	bell   *bell
	qps    map[verbs.QPN]*queuePair
	env    *profile.Env
	broken bool // the ring could not be written

	consumed, published uint32
	newest              []byte // the last staged entry, or nil

	*doorbell.Arming
	unreadEvents func() int
	unread       int // events, at the last look
}

// used returns how many slots are not free, as far as the provider has told.
func (q *completionQueue) used() uint32 { return q.published + q.writer.Staged() - q.consumed }

// hasRoom leaves one slot empty, as the firmware does.
func (q *completionQueue) hasRoom(n uint32) bool {
	if q.used()+n >= q.writer.Len {
		q.bell.Take()
	}
	return q.used()+n < q.writer.Len && !q.broken
}

func (q *completionQueue) Push(c *verbs.Completion) bool {
	push := q.pushSend
	if c.Recv {
		push = q.pushRecv
	}
	if !push(q.qps[c.QPN], c) {
		return false
	}
	q.Added(q.published+q.writer.Staged(), c)
	return true
}

// pushSend adds an entry that covers every WQE since the QP's last. The provider
// gives the status of an error to the last of them, but that of a flush to all.
func (q *completionQueue) pushSend(owner *queuePair, c *verbs.Completion) bool {
	code, count := sendStatuses.code(c), wqeCount(c.ID)
	flush := code == sendStatuses.codeOf(verbs.WRFlushErr)
	switch {
	case flush && owner.sq.reported != count-1: // unsignalled requests have succeeded
		if !q.hasRoom(2) {
			return false
		}
		cqeSendWQEs.Set(q.stage(owner, typeRequester, sendStatuses.codeOf(verbs.Success)), uint64(count-1))
		q.stage(owner, typeRequester, code)
	case flush && q.newestIs(owner, typeRequester, code):
	case q.hasRoom(1):
		q.stage(owner, typeRequester, code)
	default:
		return false
	}
	cqeSendWQEs.Set(q.newest, uint64(count))
	owner.sq.reported = count
	return true
}

// pushRecv adds an entry for one WQE. Only the flush of an RQ covers several.
func (q *completionQueue) pushRecv(owner *queuePair, c *verbs.Completion) bool {
	code, kind, id := recvStatuses.code(c), uint64(typeRQ), cqeRecvWQEs
	if owner.shared {
		kind, id = typeSRQ, cqeSRQID
	}
	if code != recvStatuses.codeOf(verbs.WRFlushErr) || !q.newestIs(owner, typeRQ, code) {
		if !q.hasRoom(1) {
			return false
		}
		q.stage(owner, kind, code)
	}
	if int(code) >= len(recvStatuses.byCode) {
		q.env.Met(falseSuccess)
	}
	e := q.newest
	id.Set(e, c.ID)
	cqeLength.Set(e, uint64(c.Length))
	switch c.Opcode {
	case verbs.SendImm, verbs.WriteImm:
		cqeHasImm.SetBool(e, true)
		cqeIsWrite.SetBool(e, c.Opcode == verbs.WriteImm)
		cqeImmediate.Set(e, uint64(c.Imm))
	case verbs.SendInv:
		q.env.Met(lostWithInv)
		cqeInvalidate.SetBool(e, true)
		cqeImmediate.Set(e, uint64(c.Invalidated))
	}
	return true
}

func (q *completionQueue) stage(owner *queuePair, kind uint64, code uint8) []byte {
	toggle := !q.writer.OddLap()
	e := q.writer.Stage()
	cqeToggle.SetBool(e, toggle)
	cqeHandle.Set(e, owner.handle)
	cqeType.Set(e, kind)
	cqeStatus.Set(e, uint64(code))
	q.newest = e
	return e
}

func (q *completionQueue) newestIs(owner *queuePair, kind uint64, code uint8) bool {
	e := q.newest
	return e != nil && cqeHandle.Get(e) == owner.handle && cqeType.Get(e) == kind && cqeStatus.Get(e) == uint64(code)
}

func (q *completionQueue) Publish() {
	w := &q.writer
	q.published += w.Staged()
	if err := w.Flush(); err != nil && !q.broken {
		q.broken = true
		q.env.Warn(err.Error())
	}
	q.newest = nil
	w.Next %= 2 * w.Len // its own wrap would not fall on the end of a lap
}

func (q *completionQueue) Pending() bool { return q.used() > 0 }

// Rung takes a doorbell, which both frees entries and arms.
func (q *completionQueue) Rung(value uint64) {
	if count := uint32(doorbellCQEs.Of(value)); count-q.consumed <= q.published-q.consumed {
		q.consumed = count
	}
	switch flags := doorbellArm.Of(value); {
	case flags&armAny != 0:
		q.Arm(cq.ArmAny)
	case flags&armSolicited != 0:
		q.Arm(cq.ArmSolicited)
		q.Guess(cq.ArmSolicited) // it may have overwritten an arm for any
	case q.eventWasRead():
		// Reading an event clears the flags that the provider repeats in each doorbell.
		// So this one may have overwritten an arm that was made before that.
		q.Guess(cq.ArmAny)
	}
	q.Backdate(q.consumed)
}

func (q *completionQueue) eventWasRead() bool {
	before := q.unread
	if before > 0 {
		q.unread = q.unreadEvents()
	}
	return q.unread < before
}

// TakeArm implements cq.ArmingWord.
func (q *completionQueue) TakeArm(solicited bool) bool {
	q.bell.Take()
	due := q.Arming.TakeArm(solicited)
	if due {
		q.unread++
	}
	return due
}

// void makes the provider skip the unpolled entries of a QP that are of the given
// types. It would follow their handles into freed memory, or their counts around a
// rewound ring. But it passes over an entry for an XRC SRQ that it does not know.
func (q *completionQueue) void(owner *queuePair, kinds ...uint64) {
	q.Publish()
	q.bell.Take()
	ring := dma.Reader{Ring: q.writer.Ring}
	var flags []verbs.Segment
	left := q.used()
	for i := q.writer.Next + ring.Len - left; left > 0; i, left = i+1, left-1 {
		e, err := ring.Entries(i, 1, left)
		if err != nil {
			return // the program has gone
		}
		if cqeHandle.Get(e) == owner.handle && slices.Contains(kinds, cqeType.Get(e)) {
			cqeType.Set(e, typeXRC)
			flags = append(flags, verbs.Segment{Addr: ring.Slot(i) + cqeFlagsOffset, Data: []byte{e[cqeFlagsOffset]}})
		}
	}
	if len(flags) > 0 {
		q.env.Met(deadQPsCQEs)
		_, _ = ring.Mem.Write(flags) // as above
	}
}

func (q *completionQueue) Close() {
	q.Arming.Close()
	q.bell.remove()
}
