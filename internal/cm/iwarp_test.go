package cm

import (
	"bytes"
	"errors"
	"fmt"
	"syscall"
	"testing"

	"gsiw/internal/mad"
	"gsiw/internal/network"
	"gsiw/internal/nic"
	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/iwarp"
)

// rawPeer is one end of a stream with no connection manager behind it.
type rawPeer struct {
	*network.Stream
	got    []byte
	closed bool
}

func (*rawPeer) Connected()      {}
func (p *rawPeer) Data(b []byte) { p.got = append(p.got, b...) }
func (p *rawPeer) Closed(error)  { p.closed = true }

func (r *rig) dialRaw() *rawPeer {
	p := new(rawPeer)
	p.Stream = r.Devices()[0].Ports()[0].Net().Dial(r.Devices()[1].Ports()[0].Net(), clientAddr, serverAddr, p)
	r.Advance(0)
	return p
}

// serveRaw has a client send its request to a rawPeer, in place of the listener.
func (r *rig) serveRaw() (client *party, q *nic.QP, server *rawPeer) {
	r.listener.Destroy()
	server = new(rawPeer)
	_, err := r.Devices()[1].Ports()[0].Net().Accept(serverAddr, func(s *network.Stream) network.Handler {
		server.Stream = s
		return server
	})
	r.ok(err)
	client = r.resolve()
	params := r.params(client.ID)
	r.ok(client.Connect(params))
	r.Advance(0)
	server.got = nil
	return client, client.route.Device.QP(params.QPN), server
}

func TestLocalErrorAfterTheReplyTerminates(t *testing.T) {
	r := newRig(t, verbs.IWARP, mad.SpaceTCP)
	client, q, server := r.serveRaw()
	r.ok(q.Destroy())
	server.Write((&iwarp.Frame{Reply: true, Revision: 2, Enhanced: true}).Append(nil))
	client.sees(0, ConnectError)
	if want := iwarp.NewTerminate(iwarp.MPACatastrophic, nil); !bytes.Equal(server.got, want.Append(nil, true)) || !server.closed {
		t.Errorf("the peer got %x; closed %v", server.got, server.closed)
	}
}

func TestRefusalKeepsTheRequestsMode(t *testing.T) {
	req := mpaRequest(Params{})
	req.ORD = iwarp.MaxReadDepth
	if rep := mpaRefusal(&req, nil); !rep.PeerToPeer || rep.RTR != iwarp.RTRWrite || rep.IRD != iwarp.MaxReadDepth || rep.ORD != 0 {
		t.Errorf("refused with %+v", rep)
	}
}

func TestStalledStreamsKeepNobodyOut(t *testing.T) {
	r := newRig(t, verbs.IWARP, mad.SpaceTCP)
	var stalled []*rawPeer
	for range maxHalfOpen {
		stalled = append(stalled, r.dialRaw())
	}
	client, _ := r.connect(0)
	if !stalled[0].closed || stalled[1].closed {
		t.Error("a new connection should end the oldest stalled one, and no other")
	}
	client.sees(requestTimeout)
	if !stalled[maxHalfOpen-1].closed {
		t.Error("a stalled stream outlived the time-out")
	}
	r.checkAtRest()
}

// The delay keeps each refused stream open, as a peer that sends no FIN would.
func TestRefusedStreamsAreBounded(t *testing.T) {
	r := newRig(t, verbs.IWARP, mad.SpaceTCP, "delay,op=cm_rej,by=1s,prob=1")
	request := (&iwarp.Frame{Revision: 1, Markers: true}).Append(nil)
	var refused []*rawPeer
	for range maxHalfOpen + 1 {
		peer := r.dialRaw()
		peer.Write(request)
		r.Advance(0)
		refused = append(refused, peer)
	}
	if !refused[0].closed || refused[1].closed {
		t.Error("one stream too many should end the oldest refused one, and no other")
	}
	r.checkAtRest()
}

func TestMPAReplyDeclinesToNegotiateInKind(t *testing.T) {
	const manual = iwarp.MaxReadDepth
	for _, c := range []struct{ ird, ord, wantIRD, wantORD uint16 }{
		{manual, manual, manual, manual}, {manual, 5, 5, manual}, {3, manual, manual, 3},
	} {
		rep, _ := mpaReply(&iwarp.Frame{Enhanced: true, IRD: c.ird, ORD: c.ord}, Params{ResponderResources: 2, InitiatorDepth: 4}, depths{8, 8})
		if rep.IRD != c.wantIRD || rep.ORD != c.wantORD {
			t.Errorf("IRD %#x and ORD %#x are answered with %#x and %#x", c.ird, c.ord, rep.IRD, rep.ORD)
		}
	}
}

func TestUnansweredMPARequestTimesOut(t *testing.T) {
	r := newRig(t, verbs.IWARP, mad.SpaceTCP)
	client := r.dial()
	server := r.request(0)
	client.sees(replyTimeout - 1)
	client.sees(1, Unreachable)
	if err := server.Accept(r.params(server.ID)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("a late accept gives %v", err)
	}
	r.checkAtRest()
}

func TestMPATerms(t *testing.T) {
	limit := depths{8, 8}
	ours := Params{ResponderResources: 2, InitiatorDepth: 4}
	for _, c := range []struct {
		peer     iwarp.Frame
		ird, ord int
		err      error
	}{
		{iwarp.Frame{}, 2, 4, nil},
		{iwarp.Frame{Enhanced: true, IRD: 3, ORD: 1}, 2, 3, nil},
		{iwarp.Frame{Enhanced: true, IRD: 9, ORD: 8}, 8, 4, nil},
		{iwarp.Frame{Enhanced: true, IRD: iwarp.MaxReadDepth, ORD: iwarp.MaxReadDepth}, 2, 4, nil},
		{iwarp.Frame{Enhanced: true, IRD: 4, ORD: 9}, 8, 4, iwarp.MPAInsufficientIRD},
		{iwarp.Frame{Enhanced: true, IRD: 4, PeerToPeer: true}, 2, 4, iwarp.MPANoMatchingRTR},
	} {
		got, err := mpaAgree(ours, &c.peer, limit)
		if want := (qp.StreamParams{CRC: true, IRD: c.ird, ORD: c.ord}); got != want || err != c.err {
			t.Errorf("%+v gives %+v, %v", c.peer, got, err)
		}
	}
}

// FuzzHandshake writes two pieces to a listener, which accepts what it can.
func FuzzHandshake(f *testing.F) {
	request := mpaRequest(Params{InitiatorDepth: 1})
	b := request.Append(nil)
	f.Add(b[:5], b[5:])
	f.Add(b, (&iwarp.Segment{Opcode: iwarp.Write, Last: true}).Append(nil, true))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		r := newRig(t, verbs.IWARP, mad.SpaceTCP)
		peer := r.dialRaw()
		for _, piece := range [][]byte{first, second} {
			peer.Write(piece)
			r.Advance(0)
			for _, p := range r.listener.requests {
				_ = p.Accept(r.params(p.ID)) // the peer may have spoilt it
			}
			r.listener.requests = nil
		}
		r.connect(0)
		r.checkAtRest()
	})
}

// BenchmarkConnections holds many connections at once. The time for each should not grow with their number.
func BenchmarkConnections(b *testing.B) {
	for _, transport := range []verbs.Transport{verbs.RoCE, verbs.IWARP} {
		for _, n := range []int{2000, 20000} {
			b.Run(fmt.Sprint(transport, "/", n), func(b *testing.B) {
				for b.Loop() {
					r := newRig(b, transport, mad.SpaceTCP)
					for range n {
						r.connect(0)
					}
					r.checkAtRest()
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/connection")
			})
		}
	}
}
