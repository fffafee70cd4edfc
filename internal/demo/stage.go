package demo

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	"gsiw/internal/host"
	"gsiw/internal/local"
	"gsiw/internal/nic"
	"gsiw/internal/nic/address"
	"gsiw/internal/nic/model"
	"gsiw/internal/rack"
	"gsiw/verbs"
)

const (
	memorySize = 8 << 10
	depth      = 16
	rights     = verbs.LocalWrite | verbs.RemoteRead | verbs.RemoteWrite | verbs.RemoteAtomic
)

// stage is two machines with a connection between them.
type stage struct {
	fabric         *rack.Rack
	client, server *machine
	sender         *checked // and its receiver, for the last scene
	receiver       *machine
	err            error // the first, which ends the tour
}

// machine is a device, and a program that has one of everything.
type machine struct {
	addr   netip.Addr
	memory []byte
	key    verbs.Key
	ctx    *nic.Context
	cq     *local.CQ
	qp     *local.QP
}

func newStage(f *rack.Rack) (s *stage, err error) {
	s = &stage{fabric: f}
	if s.client, err = newMachine(f, "client", 1); err != nil {
		return nil, err
	}
	if s.server, err = newMachine(f, "server", 2); err != nil {
		return nil, err
	}
	return s, s.join(s.client, s.server)
}

func (s *stage) join(a, b *machine) error {
	defer s.fabric.Advance(sceneLength)
	return cmp.Or(a.connect(b), b.connect(a))
}

// open gives the machine its memory and its device, and returns a domain on that.
func (m *machine) open(f *rack.Rack, name string, n byte) (*nic.PD, error) {
	m.addr, m.memory = netip.AddrFrom4([4]byte{127, 0, 0, n}), make([]byte, memorySize)
	dev, err := host.New(f.Fabric).AddDevice(nic.Config{
		Name: name, Profile: "demo", GUID: uint64(n), Model: model.Full(verbs.RoCE),
		Ports: []nic.PortConfig{{Link: address.Link{MTU: verbs.MTU1024, Addrs: []netip.Addr{m.addr}}}},
	})
	if err != nil {
		return nil, err
	}
	if m.ctx, err = dev.Open(nic.ContextConfig{}); err != nil {
		return nil, err
	}
	return m.ctx.AllocPD()
}

func newMachine(f *rack.Rack, name string, n byte) (*machine, error) {
	m := &machine{}
	pd, err := m.open(f, name, n)
	if err != nil {
		return nil, err
	}
	region, err := local.Register(pd, m.memory, rights)
	if err != nil {
		return nil, err
	}
	if m.cq, err = local.NewCQ(m.ctx, nic.CQConfig{Entries: 2 * depth}); err != nil {
		return nil, err
	}
	m.key = region.Key()
	m.qp, err = local.NewQP(pd, nic.QPConfig{
		Type: verbs.RC, SignalAll: true, SendCQ: m.cq.CQ, RecvCQ: m.cq.CQ, Cap: verbs.QPCap{MaxSendWR: depth, MaxRecvWR: depth},
	})
	return m, err
}

func (m *machine) connect(peer *machine) error {
	return m.qp.Ready(verbs.QPAttr{
		Port: 1, Access: rights, PathMTU: verbs.MTU1024, DestQPN: peer.qp.Num(), MaxRdAtomic: 1, MaxDestRdAtomic: 1,
		Addr: verbs.AHAttr{Port: 1, Global: true, DGID: verbs.GIDOf(peer.addr)}, Timeout: 14, RetryCount: 1,
	})
}

func (m *machine) buffer(addr, length int) []verbs.SGE {
	return []verbs.SGE{{Addr: uint64(addr), Length: uint32(length), LKey: m.key}}
}

// completions reaps the CQ, and says what was in it.
func (m *machine) completions() string {
	var found []string
	for c, ok := m.cq.Ring.Take(); ok; c, ok = m.cq.Ring.Take() {
		found = append(found, c.Status.String())
	}
	return cmp.Or(strings.Join(found, ", "), "nothing")
}

func (s *stage) polled() string {
	return fmt.Sprintf("The client polls %s. The server polls %s.", s.client.completions(), s.server.completions())
}

func (s *stage) check(err error) { s.err = cmp.Or(s.err, err) }

// post has the client post a request that may name the server's memory.
func (s *stage) post(wr verbs.SendWR) {
	wr.RKey = s.server.key
	s.check(s.client.qp.PostSend(wr))
}

func (s *stage) inject(text string) {
	_, err := s.fabric.Injector.Add(text)
	s.check(err)
}
