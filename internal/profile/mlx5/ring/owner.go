package ring

import (
	"math/bits"
	"sync/atomic"

	"gsiw/internal/arena"
	"gsiw/internal/profile"
	"gsiw/internal/profile/doorbell"
	"gsiw/internal/profile/mlx5/prm"
	"gsiw/verbs"
)

// Owner is what the rings of one context share.
type Owner struct {
	env     *profile.Env
	scanner *doorbell.Scanner
	clock   *clock
	sqs     map[verbs.QPN]*SQ
	cqs     map[uint32]*CQ // those that can be armed
	keys    map[uint32]*Key

	// XRCUsers has, for each SRQ of XRC, the index by which the program finds it from a CQE.
	XRCUsers map[uint32]uint32
}

// NewOwner starts to look for a context's doorbells, and to run its clock.
func NewOwner(env *profile.Env) (*Owner, error) {
	clock, err := newClock(env)
	if err != nil {
		return nil, err
	}
	return &Owner{
		env: env, scanner: doorbell.NewScanner(env.Device().Fabric().Engine), clock: clock,
		sqs: map[verbs.QPN]*SQ{}, cqs: map[uint32]*CQ{}, keys: map[uint32]*Key{}, XRCUsers: map[uint32]uint32{},
	}, nil
}

// Close follows that of every ring and UAR.
func (o *Owner) Close() {
	o.scanner.Close()
	o.clock.close()
}

// The doorbells of a UAR. Sends have two BlueFlame registers, whose halves take turns.
const (
	UARSize       = 4096
	BlueFlameSize = 512

	armDoorbell  = 0x20
	sendDoorbell = 0x800
	sendHalves   = 4
)

// UAR is a page of doorbells, for any of the context's queues.
type UAR struct {
	*arena.Region
	words []*doorbell.Word
}

// NewUAR returns a page for the program to map.
func (o *Owner) NewUAR() (*UAR, error) {
	page, err := o.env.Arena.Alloc(UARSize)
	if err != nil {
		return nil, err
	}
	u := &UAR{Region: page}
	watch := func(offset int, rung func(uint64)) {
		u.words = append(u.words, o.scanner.AddWord(profile.Shared[atomic.Uint64](page.Bytes, offset), rung))
	}
	watch(armDoorbell, o.armed)
	for i := range sendHalves {
		watch(sendDoorbell+i*BlueFlameSize/2, o.sent)
	}
	return u, nil
}

// Close frees the page.
func (u *UAR) Close() {
	for _, w := range u.words {
		w.Remove()
	}
	u.Free()
}

// halves returns the two big-endian words of a doorbell.
func halves(doorbell uint64) (first, second uint32) {
	return bits.ReverseBytes32(uint32(doorbell)), bits.ReverseBytes32(uint32(doorbell >> 32))
}

// sent takes the start of a control segment. If BlueFlame has copied the whole
// WQE there, the ring has it too.
func (o *Owner) sent(doorbell uint64) {
	_, second := halves(doorbell)
	if q := o.sqs[verbs.QPN(prm.ControlQPN.Of(second))]; q != nil && q.watch != nil {
		q.watch.Hint()
	}
	o.scanner.Search()
}

func (o *Owner) armed(doorbell uint64) {
	_, second := halves(doorbell)
	if q := o.cqs[prm.ArmCQN.Of(second)]; q != nil {
		q.named = true
		q.watch.Hint()
	}
	o.scanner.Search()
}
