package pump

import (
	"testing"
	"time"

	"gsiw/internal/engine"
	"gsiw/internal/network"
	"gsiw/qp"
)

// protocol is a Transport that sends nothing, and counts what it is asked to do.
type protocol struct {
	Transport
	deadline       time.Duration
	watching, held bool
	turns, expired int
}

func (p *protocol) Transmit(time.Duration, int) bool { p.turns++; return false }
func (p *protocol) Expire(time.Duration)             { p.expired, p.deadline = p.expired+1, 0 }
func (p *protocol) Deadline() time.Duration          { return p.deadline }
func (p *protocol) Watching() bool                   { return p.watching }
func (p *protocol) Hold(on bool)                     { p.held = on }
func (*protocol) InFlight() int                      { return 0 }
func (*protocol) Starved() bool                      { return false }
func (*protocol) Answering() bool                    { return false }
func (*protocol) Close()                             {}

func start(t *testing.T, p *protocol) (*Pump, *engine.Engine) {
	q, e := new(Pump), engine.NewVirtual()
	port, err := network.NewSwitch(e).AddPort(network.PortConfig{})
	if err != nil {
		t.Fatal(err)
	}
	q.Start(e, qp.NewBatch(), port, p, nil)
	q.Wake()
	return q, e
}

func TestDeadlineOfATurnIsKept(t *testing.T) {
	p := &protocol{deadline: time.Second}
	_, e := start(t, p)
	if e.Advance(time.Second - 1); p.turns != 1 || p.expired != 0 {
		t.Errorf("before it: %+v", p)
	}
	if e.Advance(1); p.expired != 1 || !e.Idle() {
		t.Errorf("after it: %+v", p)
	}
}

func TestQPInErrorIsWatchedEverLessOftenUntilClosed(t *testing.T) {
	p := &protocol{watching: true}
	q, e := start(t, p)
	e.Advance(time.Second)
	p.turns = 0
	if e.Advance(time.Second); p.turns != int(time.Second/maxWatchPeriod) {
		t.Errorf("%d turns in a second", p.turns)
	}
	if q.Close(); !e.Idle() {
		t.Error("its timer outlives it")
	}
}

func TestHoldsOverlap(t *testing.T) {
	p := new(protocol)
	q, _ := start(t, p)
	first, second := q.Hold(), q.Hold()
	first()
	between := p.held
	if second(); !between || p.held {
		t.Errorf("held after one release: %v; after both: %v", between, p.held)
	}
}
