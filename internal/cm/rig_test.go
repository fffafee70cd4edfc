package cm

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"gsiw/internal/host"
	"gsiw/internal/inject"
	"gsiw/internal/local"
	"gsiw/internal/mad"
	"gsiw/internal/nic"
	"gsiw/internal/nic/address"
	"gsiw/internal/nic/model"
	"gsiw/internal/nic/numbers"
	"gsiw/internal/rack"
	"gsiw/verbs"
)

var (
	clientAddr = netip.MustParseAddrPort("192.0.2.1:0")
	serverAddr = netip.MustParseAddrPort("192.0.2.2:7471")
)

// rig is two devices on virtual time, and a listener on the second.
type rig struct {
	testing.TB
	*host.Host
	faults   *inject.Injector
	m        *Manager
	listener *party
	lastQPN  verbs.QPN
	cqs      map[*nic.Device]*local.CQ
	pds      map[*nic.Device]*nic.PD
}

func newRig(t testing.TB, transport verbs.Transport, space mad.PortSpace, rules ...string) *rig {
	rack := rack.NewVirtual(1)
	f := host.New(rack.Fabric)
	r := &rig{TB: t, Host: f, faults: rack.Injector, cqs: map[*nic.Device]*local.CQ{}, pds: map[*nic.Device]*nic.PD{}}
	for i, addr := range []netip.AddrPort{clientAddr, serverAddr} {
		_, err := f.AddDevice(nic.Config{
			Name: fmt.Sprint("dev", i), GUID: uint64(i + 1), Model: model.Full(transport),
			Ports: []nic.PortConfig{{Link: address.Link{MTU: verbs.MTU1024, Addrs: []netip.Addr{addr.Addr()}}}},
		})
		r.ok(err)
	}
	r.m = New(f, 1)
	r.listener = r.newParty(space)
	r.ok(r.listener.Bind(serverAddr))
	r.ok(r.listener.Listen())
	r.inject(rules...)
	return r
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) inject(texts ...string) {
	r.Helper()
	_, err := r.faults.Add(texts...)
	r.ok(err)
}

// params names a new queue pair. On RoCE its number is enough.
func (r *rig) params(id *ID) Params {
	dev := id.route.Device
	if !isIWARP(dev) {
		r.lastQPN++
		return Params{QPN: numbers.First + r.lastQPN}
	}
	if r.pds[dev] == nil {
		ctx, err := dev.Open(nic.ContextConfig{})
		r.ok(err)
		r.cqs[dev], err = local.NewCQ(ctx, nic.CQConfig{Entries: 1})
		r.ok(err)
		r.pds[dev], err = ctx.AllocPD()
		r.ok(err)
	}
	q, err := local.NewQP(r.pds[dev], nic.QPConfig{Type: verbs.RC, SendCQ: r.cqs[dev].CQ, RecvCQ: r.cqs[dev].CQ})
	r.ok(err)
	return Params{QPN: q.Num()}
}

// party is an id and what has happened to it.
type party struct {
	*ID
	rig      *rig
	events   []Event
	requests []*party
	full     bool
}

func (r *rig) newParty(space mad.PortSpace) *party {
	id, err := r.m.NewID(Owner{}, space, 0)
	r.ok(err)
	p := &party{ID: id, rig: r}
	id.SetHandler(p)
	return p
}

func (p *party) Event(e Event) { p.events = append(p.events, e) }

func (p *party) Request(id *ID, _ Event) bool {
	if !p.full {
		child := &party{ID: id, rig: p.rig}
		id.SetHandler(child)
		p.requests = append(p.requests, child)
	}
	return !p.full
}

// sees lets time pass, and checks that exactly the given events came. It returns the last.
func (p *party) sees(after time.Duration, want ...EventType) (last Event) {
	p.rig.Helper()
	p.rig.Advance(after)
	var got []EventType
	for _, last = range p.events {
		got = append(got, last.Type)
	}
	if !slices.Equal(got, want) {
		p.rig.Fatalf("at %v the events are %v, not %v (%s)", p.rig.Now(), got, want, last.Reason)
	}
	p.events = nil
	return last
}

func (r *rig) resolve() *party {
	r.Helper()
	p := r.newParty(r.listener.route.Space)
	r.ok(p.ResolveAddr(clientAddr, serverAddr))
	r.ok(p.ResolveRoute())
	p.sees(0, AddrResolved, RouteResolved)
	return p
}

func (r *rig) dial() *party {
	r.Helper()
	p := r.resolve()
	r.ok(p.Connect(r.params(p.ID)))
	return p
}

// request lets time pass, and returns the one request that came.
func (r *rig) request(after time.Duration) *party {
	r.Helper()
	r.Advance(after)
	requests := r.listener.requests
	if r.listener.requests = nil; len(requests) != 1 {
		r.Fatalf("at %v there are %d requests", r.Now(), len(requests))
	}
	return requests[0]
}

// connect makes a connection, allowing each step the given time.
func (r *rig) connect(step time.Duration) (client, server *party) {
	r.Helper()
	client = r.dial()
	server = r.request(step)
	r.ok(server.Accept(r.params(server.ID)))
	if isIWARP(client.route.Device) {
		client.sees(step, Established)
	} else {
		client.sees(step, ConnectResponse)
		r.ok(client.Establish())
	}
	server.sees(step, Established)
	return client, server
}

// checkAtRest destroys every id and QP, and checks that nothing is left in the end.
func (r *rig) checkAtRest() {
	r.Helper()
	r.m.Close()
	for _, dev := range r.Devices() {
		for _, ctx := range dev.Contexts() {
			ctx.Close()
		}
	}
	r.Advance(time.Hour)
	m := r.m
	if left := []int{len(m.ports), len(m.conns), len(m.byPeerID), len(m.byPeerQP), len(m.streamPorts)}; slices.Max(left) > 0 {
		r.Errorf("the tables of ports, connections, peer IDs, peer QPs and stream ports still hold %v", left)
	}
}
