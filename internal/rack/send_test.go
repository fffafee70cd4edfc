package rack_test

import (
	"net/netip"
	"testing"

	"gsiw/internal/host"
	"gsiw/internal/local"
	"gsiw/internal/nic"
	"gsiw/internal/nic/address"
	"gsiw/internal/nic/model"
	"gsiw/internal/rack"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

// echo is the queues of a QP that sends one buffer to itself. They allocate nothing.
type echo struct {
	nic.SelfIndexed
	sge               verbs.SGE
	posted, completed int
}

type (
	echoSQ struct{ *echo }
	echoRQ struct{ *echo }
)

func (q echoSQ) Fetch(wr *verbs.SendWR) (bool, error) {
	if q.posted == 0 {
		return false, nil
	}
	q.posted--
	wr.Opcode, wr.SGEs = verbs.Send, append(wr.SGEs, q.sge)
	return true, nil
}

func (q echoRQ) Fetch(wr *verbs.RecvWR) (bool, error) {
	wr.SGEs = append(wr.SGEs, q.sge)
	return true, nil
}

func (e *echo) Push(c *verbs.Completion) bool {
	if c.Status == verbs.Success {
		e.completed++
	}
	return true
}

func (*echo) Retire() bool      { return false }
func (*echo) Reset()            {}
func (*echo) Len() int          { return 1 }
func (*echo) Unfetched() int    { return 0 }
func (*echo) TakeArm(bool) bool { return false }
func (*echo) Dump(*trace.Entry) {}
func (*echo) Publish()          {}
func (*echo) Pending() bool     { return false }

func TestSendAllocatesNothingWithoutATrace(t *testing.T) {
	addr, e := netip.MustParseAddr("127.0.0.2"), new(echo)
	f := host.New(rack.NewVirtual(0).Fabric)
	dev, err := f.AddDevice(nic.Config{
		Name: "dev0", Model: model.Full(verbs.RoCE),
		Ports: []nic.PortConfig{{Link: address.Link{MTU: verbs.MTU1024, Addrs: []netip.Addr{addr}}}},
	})
	check(err)
	ctx, err := dev.Open(nic.ContextConfig{})
	check(err)
	pd, err := ctx.AllocPD()
	check(err)
	region, err := local.Register(pd, make([]byte, 3000), verbs.LocalWrite)
	check(err)
	e.sge = verbs.SGE{Addr: region.Layout().Addr, Length: 3000, LKey: region.Key()}
	completions, err := ctx.CreateCQ(nic.CQConfig{Entries: 2, Ring: func(*nic.CQ) (nic.CQRing, uint32, error) { return e, 2, nil }})
	check(err)
	q, err := pd.CreateQP(nic.QPConfig{
		Type: verbs.RC, SignalAll: true, SendCQ: completions, RecvCQ: completions,
		Queues: func(*nic.QP, *verbs.QPCap) (nic.SendRing, nic.RecvRing, error) { return echoSQ{e}, echoRQ{e}, nil },
	})
	check(err)
	check((&local.QP{QP: q}).Ready(verbs.QPAttr{
		Port: 1, PathMTU: verbs.MTU1024, DestQPN: q.Num(), Timeout: 14,
		Addr: verbs.AHAttr{Global: true, Port: 1, DGID: verbs.GIDOf(addr)},
	}))

	const runs = 100
	allocs := testing.AllocsPerRun(runs, func() {
		f.Do(func() {
			e.posted++
			q.SQDoorbell().Ring(0)
		})
	})
	if allocs != 0 || e.completed < 2*runs {
		t.Errorf("%v allocations for each send, and %d completions", allocs, e.completed)
	}
}
