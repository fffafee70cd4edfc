package ring

import (
	"cmp"
	"errors"
	"syscall"

	"gsiw/internal/nic"
	"gsiw/internal/profile/dma"
	"gsiw/internal/profile/mlx5/prm"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

// CQConfig describes a completion queue.
type CQConfig struct {
	Place
	// IgnoreOverrun writes on without a look at the consumer's record, which UCX then never updates.
	IgnoreOverrun bool
	// Resizable keeps a slot free, for the entry that Resize adds.
	Resizable bool
	// UnreadEvents is as in profile.CQSpec, or nil if the queue's events go nowhere.
	UnreadEvents func() int
}

// CQ is a nic.CQRing.
type CQ struct {
	owner         *Owner
	core          *nic.CQ
	cqes          dma.Writer
	record        counter
	ignoreOverrun bool
	spare         uint32 // slots that are kept free

	consumed uint32 // the consumer has got at least this far
	warned   bool
	last     []byte // for Dump
	arming
}

const cqName = "the completion queue"

// NewCQ returns the ring of a completion queue.
func (o *Owner) NewCQ(core *nic.CQ, cfg CQConfig) (q *CQ, err error) {
	q = &CQ{owner: o, core: core, record: cfg.counter(cqName, prm.Consumed), ignoreOverrun: cfg.IgnoreOverrun}
	if cfg.Resizable {
		q.spare = 1
	}
	q.word = cfg.counter(cqName, prm.ArmWord)
	q.cqes, err = cqWriter(cfg.Place)
	if err = cmp.Or(err, q.record.check(), q.word.check()); err != nil {
		return nil, err
	}
	if cfg.UnreadEvents != nil {
		q.startArming(cfg.UnreadEvents)
	}
	return q, nil
}

func cqWriter(p Place) (dma.Writer, error) {
	if size := int(p.Size); size != prm.CQE.Size && size != 2*prm.CQE.Size {
		return dma.Writer{}, verbs.Errorf(syscall.EINVAL, "a CQE has 64 or 128 bytes, not %d", size)
	}
	w := dma.Writer{Ring: p.ring(cqName), Valid: dma.Bit(8 * uint(p.Size-1))} // prm.CQEOwner
	return w, checkRing(&w.Ring, prm.LogMaxCQ)
}

// Close stops looking for the queue's doorbells.
func (q *CQ) Close() { q.stopArming() }

func (q *CQ) unconsumed() uint32 { return q.cqes.Next - q.consumed }

// catchUp reads the record. One that is behind what is known is stale.
func (q *CQ) catchUp() {
	index, err := q.record.load()
	if err != nil {
		q.warn(err)
		index = q.cqes.Next - q.cqes.Staged() // nobody is left to overrun
	}
	if left := prm.ArmConsumed.Of(q.cqes.Next - index); left >= q.cqes.Staged() && left < q.unconsumed() {
		q.consumed = q.cqes.Next - left
	}
}

// warn reports, once, memory that a live program has taken away.
func (q *CQ) warn(err error) {
	if errors.Is(err, syscall.EFAULT) && !q.warned {
		q.warned = true
		q.owner.env.Warn(err.Error())
	}
}

// holds reports whether at most n entries wait for the consumer.
func (q *CQ) holds(n uint32) bool {
	if q.unconsumed() > n {
		q.catchUp()
	}
	return q.unconsumed() <= n
}

// Pending implements cq.Ring.
func (q *CQ) Pending() bool { return !q.holds(0) }

// Push implements cq.Ring.
func (q *CQ) Push(c *verbs.Completion) bool {
	if room := q.cqes.Len - q.spare; !q.ignoreOverrun && (room == 0 || !q.holds(room-1)) {
		return false
	}
	q.last = q.stage()
	q.encode(q.last, c)
	q.added(c)
	return true
}

// stage returns the next CQE, which has only its owner bit.
func (q *CQ) stage() []byte {
	if q.cqes.Staged() == q.cqes.Len {
		q.Publish()
	}
	owner := q.cqes.OddLap()
	cqe := q.cqes.Stage()[int(q.cqes.Size)-prm.CQE.Size:]
	prm.CQEOwner.SetBool(cqe, owner)
	return cqe
}

// Publish implements cq.Ring.
func (q *CQ) Publish() {
	if q.cqes.Staged() > 0 {
		q.owner.clock.Poll() // no entry is stamped later than the counter reads
		q.warn(q.cqes.Flush())
	}
}

// Resize goes on in another ring. A last entry in the old one tells the program
// how many to move there, each to one index later than it had.
func (q *CQ) Resize(p Place) error {
	next, err := cqWriter(p)
	if err != nil {
		return err
	}
	if !q.holds(min(next.Len, q.cqes.Len) - 1) {
		return verbs.Errorf(syscall.EINVAL, "CQ %d holds %d completions, which do not fit in %d", q.core.Num(), q.unconsumed(), next.Len-1)
	}
	prm.CQEKind.Set(q.stage(), prm.KindResize)
	q.added(&verbs.Completion{})
	q.Publish()
	q.consumed++
	next.Next = q.cqes.Next
	q.cqes = next
	return nil
}

// opcodes is prm.Opcodes without the cost of a map.
var opcodes = func() (table [1 << 8]uint8) {
	for op, code := range prm.Opcodes {
		table[op] = uint8(code)
	}
	return table
}()

func (q *CQ) encode(cqe []byte, c *verbs.Completion) {
	if c.SRQ != 0 {
		prm.CQEUser.Set(cqe, q.owner.XRCUsers[c.SRQ])
	} else if sq := q.owner.sqs[c.QPN]; sq != nil {
		prm.CQEUser.Set(cqe, sq.user)
	}
	prm.CQEQPN.Set(cqe, uint32(c.QPN))
	prm.CQECounter.Set(cqe, uint32(c.ID))
	if !c.Recv {
		prm.CQEOpcode.Set(cqe, uint32(opcodes[c.Opcode]))
	}
	if c.Status != verbs.Success {
		encodeError(cqe, c)
		return
	}
	prm.CQELength.Set(cqe, c.Length)
	prm.CQETime.Set(cqe, q.owner.clock.cycles())
	if c.Recv {
		encodeReceive(cqe, c)
	}
}

func encodeReceive(cqe []byte, c *verbs.Completion) {
	prm.CQEKind.Set(cqe, uint32(prm.RecvKinds[c.Opcode]))
	prm.CQESolicited.SetBool(cqe, c.Solicited)
	prm.CQESource.Set(cqe, uint32(c.SrcQPN))
	switch c.Opcode {
	case verbs.SendImm, verbs.WriteImm:
		prm.CQEImmOrKey.Set(cqe, c.Imm)
	case verbs.SendInv:
		prm.CQEImmOrKey.Set(cqe, uint32(c.Invalidated))
	}
	switch prm.CQEGRH.SetBool(cqe, c.GRH); {
	case c.SLID != 0:
		prm.CQESLID.Set(cqe, uint32(c.SLID))
		prm.CQESL.Set(cqe, uint32(c.SL))
	case c.IPv4:
		prm.CQESL.Set(cqe, prm.PacketIPv4)
	case c.GRH:
		prm.CQESL.Set(cqe, prm.PacketIPv6)
	}
}

func encodeError(cqe []byte, c *verbs.Completion) {
	if prm.CQEKind.Set(cqe, prm.KindSendError); c.Recv {
		prm.CQEKind.Set(cqe, prm.KindRecvError)
	}
	s := cmp.Or(prm.Syndromes[c.Status], prm.Syndromes[verbs.GeneralErr])
	if c.Failure != nil { // a fault rule's code is the two bytes, as the CQE has them
		s.Code = cmp.Or(uint8(prm.CQESyndrome.Of(c.Failure.Vendor)), s.Code)
		s.Vendor = cmp.Or(uint8(prm.CQEVendorSyndrome.Of(c.Failure.Vendor)), s.Vendor)
	}
	prm.CQESyndrome.Set(cqe, uint32(s.Code))
	prm.CQEVendorSyndrome.Set(cqe, uint32(s.Vendor))
}

// Dump implements trace.Dumper.
func (q *CQ) Dump(e *trace.Entry) {
	layout := prm.CQE
	if prm.CQEKind.Get(q.last) >= prm.KindSendError {
		layout = prm.ErrorCQE
	}
	e.Add(&layout.Layout, q.last)
	e.Overlay(&prm.CQEEnd.Layout, 0)
}
