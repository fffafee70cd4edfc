package cm

import (
	"errors"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"gsiw/internal/mad"
	"gsiw/internal/nic"
	"gsiw/reset"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

var (
	repeat  = responseTimeout.Duration()
	allSent = (maxRetries + 1) * repeat
)

func roceRig(t testing.TB, rules ...string) *rig {
	return newRig(t, verbs.RoCE, mad.SpaceTCP, rules...)
}

func TestLostAndRepeatedMADsChangeNothing(t *testing.T) {
	for _, action := range []string{"drop,count=2", "duplicate,count=9", "delay,by=1500ms", "corrupt"} {
		for _, op := range []string{"cm_req", "cm_mra", "cm_rep", "cm_rtu", "cm_dreq", "cm_drep"} {
			t.Run(action+"/"+op, func(t *testing.T) {
				r := roceRig(t, action+",op="+op)
				client, server := r.connect(3 * serviceTimeout.Duration())
				r.ok(client.Disconnect())
				server.sees(3*repeat, Disconnected)
				r.ok(server.Disconnect())
				client.sees(5*repeat, Disconnected, TimeWaitExit)
				server.sees(0, TimeWaitExit)
				if fired := r.faults.Rules().Rules()[0].Fired; fired == 0 || len(r.listener.requests) > 0 {
					t.Errorf("the rule fired %d times, and made %d more requests", fired, len(r.listener.requests))
				}
				r.checkAtRest()
			})
		}
	}
}

func TestUnansweredMessagesTimeOut(t *testing.T) {
	timesOut := func(p *party, want EventType) {
		t.Helper()
		p.sees(allSent - time.Millisecond)
		if e := p.sees(time.Millisecond, want); e.Status != -int32(syscall.ETIMEDOUT) {
			t.Errorf("%v has status %d", want, e.Status)
		}
		p.rig.checkAtRest()
	}
	timesOut(roceRig(t, "drop,op=cm_req,prob=1").dial(), Unreachable)
	timesOut(newRig(t, verbs.RoCE, mad.SpaceUDP, "drop,op=cm_sidr_req,prob=1").dial(), Unreachable)

	r := roceRig(t, "drop,op=cm_rep,prob=1")
	r.dial()
	server := r.request(0)
	r.ok(server.Accept(r.params(server.ID)))
	timesOut(server, Unreachable)

	client, _ := roceRig(t).connect(0)
	client.rig.ok(client.Disconnect()) // which the other program never answers
	timesOut(client, Disconnected)
}

func TestTimeWait(t *testing.T) {
	r := roceRig(t)
	client, server := r.connect(0)
	r.ok(client.Disconnect())
	r.ok(server.Disconnect())
	client.sees(0, Disconnected)
	server.sees(0, Disconnected)
	client.sees((packetLifetime + 1).Duration() - 1)
	client.sees(1, TimeWaitExit)
	server.sees(0, TimeWaitExit)
}

func TestLateCopyOfAREQMakesNoRequest(t *testing.T) {
	r := roceRig(t, "delay,op=cm_req,by=1200ms")
	client := r.dial()
	r.request(repeat).Destroy()
	client.sees(repeat, Rejected)
	if n := len(r.listener.requests); n > 0 {
		t.Errorf("%d more requests came", n)
	}
}

func TestLostREJIsRepeated(t *testing.T) {
	r := roceRig(t, "drop,op=cm_rej")
	client := r.dial()
	server := r.request(0)
	r.ok(server.Reject(mad.RejectConsumer, []byte("no")))
	server.Destroy()
	if e := client.sees(repeat, Rejected); e.Status != int32(mad.RejectConsumer) || string(e.Private[:2]) != "no" {
		t.Errorf("got %+v", e)
	}
}

func TestCallerGivesUp(t *testing.T) {
	r := roceRig(t)
	client := r.dial()
	server := r.request(0)
	client.Destroy()
	if e := server.sees(0, Rejected); e.Status != int32(mad.RejectTimeout) {
		t.Errorf("got %+v", e)
	}
	if err := server.Accept(r.params(server.ID)); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("accepting gives %v", err)
	}
	r.checkAtRest()
}

func TestFullBacklogDelaysARequest(t *testing.T) {
	r := roceRig(t)
	r.listener.full = true
	r.dial().sees(3 * repeat)
	r.listener.full = false
	r.request(repeat)
}

func TestNotifyStandsInForTheRTU(t *testing.T) {
	r := roceRig(t, "drop,op=cm_rtu,prob=1")
	client := r.dial()
	server := r.request(0)
	r.ok(server.Accept(r.params(server.ID)))
	client.sees(0, ConnectResponse)
	r.ok(client.Establish())
	r.ok(server.Notify(true))
	server.sees(time.Hour, Established)
}

func TestReusedQPEndsItsStaleConnection(t *testing.T) {
	r := roceRig(t)
	old, server := r.connect(0)
	client := r.resolve()
	r.ok(client.Connect(Params{QPN: old.qpn}))
	if e := client.sees(0, Rejected); e.Status != int32(mad.RejectStale) {
		t.Errorf("got %+v", e)
	}
	old.sees(0, Disconnected)
	r.ok(old.Disconnect())
	server.sees(0, Disconnected)
}

func TestQPAttrsMatchThePeers(t *testing.T) {
	r := roceRig(t)
	client := r.resolve()
	r.ok(client.Connect(Params{QPN: 20, InitiatorDepth: 4, RetryCount: 5, RNRRetry: 9}))
	server := r.request(0)
	r.ok(server.Accept(Params{QPN: 30, ResponderResources: 3, RNRRetry: 1}))
	client.sees(0, ConnectResponse)
	attr := func(p *party, s verbs.QPState) verbs.QPAttr {
		a, _, err := p.QPAttr(s)
		r.ok(err)
		return a
	}
	if out, in := attr(client, verbs.StateRTS), attr(server, verbs.StateRTR); out.SQPSN != in.RQPSN ||
		in.DestQPN != 20 || out.MaxRdAtomic != 3 || in.MaxDestRdAtomic != 3 || out.RNRRetry != 1 || out.RetryCount != 5 {
		t.Errorf("the client sends with %+v to %+v", out, in)
	}
	if out, in := attr(server, verbs.StateRTS), attr(client, verbs.StateRTR); out.SQPSN != in.RQPSN ||
		in.DestQPN != 30 || out.RNRRetry != 7 || out.RetryCount != 5 || in.Addr.DGID.Addr() != serverAddr.Addr() {
		t.Errorf("the server sends with %+v to %+v", out, in)
	}
}

func TestSIDRSurvivesLoss(t *testing.T) {
	r := newRig(t, verbs.RoCE, mad.SpaceUDP, "drop,op=cm_sidr_req", "drop,op=cm_sidr_rep")
	client := r.dial()
	r.ok(r.request(repeat).Accept(Params{QPN: 77}))
	if e := client.sees(repeat, Established); e.QPN != 77 || e.QKey != udpQKey || len(r.listener.requests) > 0 {
		t.Errorf("got %+v, and %d more requests", e, len(r.listener.requests))
	}
	r.listener.Destroy()
	if e := r.dial().sees(0, Unreachable); e.Status != int32(mad.SIDRUnsupported) {
		t.Errorf("with no listener, got %+v", e)
	}
	r.checkAtRest()
}

func TestResetRemovesBoundIDsOnly(t *testing.T) {
	for _, transport := range []verbs.Transport{verbs.RoCE, verbs.IWARP} {
		r := newRig(t, transport, mad.SpaceTCP)
		client, server := r.connect(0)
		dev := server.route.Device
		dev.Reset(reset.Request{})
		server.sees(0, DeviceRemoval)
		r.listener.sees(0, DeviceRemoval)
		if transport == verbs.IWARP {
			client.sees(0, Disconnected)
		}
		if err := server.Disconnect(); !errors.Is(err, syscall.ENXIO) {
			t.Errorf("%v: disconnecting gives %v", transport, err)
		}

		r.listener = r.newParty(mad.SpaceTCP)
		r.ok(r.listener.Bind(netip.AddrPortFrom(netip.IPv4Unspecified(), serverAddr.Port())))
		r.ok(r.listener.Listen())
		for range 2 {
			dev.Restore()
			clear(r.pds)
			r.connect(0)
			dev.Reset(reset.Request{})
			r.listener.sees(0)
		}
		r.checkAtRest()
	}
}

// FuzzMADs sends a MAD, twice, to a device with a connection in each phase.
func FuzzMADs(f *testing.F) {
	scene := func(t testing.TB) (*rig, *nic.Port, rocev2.Route) {
		r := roceRig(t)
		r.connect(0)
		r.dial()
		r.request(0)
		r.dial()
		accepted := r.request(0)
		r.ok(accepted.Accept(r.params(accepted.ID)))
		leaving, _ := r.connect(0)
		r.ok(leaving.Disconnect())
		return r, leaving.route.Port, rocev2.Route{Src: leaving.route.SGID, Dst: leaving.route.DGID}
	}
	r, _, _ := scene(f)
	for _, c := range r.m.conns {
		ids := c.ids.Swap()
		for _, m := range []mad.Message{
			&mad.REQ{Local: ids.Local}, &mad.MRA{IDs: ids}, &mad.REJ{IDs: ids}, &mad.REP{IDs: ids}, &mad.RTU{IDs: ids},
			&mad.DREQ{IDs: ids, RemoteQPN: c.local.QPN}, &mad.DREP{IDs: ids}, &mad.SIDRReq{Request: ids.Local}, &mad.SIDRRep{Request: ids.Remote},
		} {
			f.Add(mad.MAD{Message: m}.Bytes(), c.route.DGID.Addr() == serverAddr.Addr())
		}
	}
	req := &mad.REQ{ServiceID: mad.IPService(mad.SpaceTCP, serverAddr.Port()), MTU: verbs.MTU1024}
	copy(req.Private[:], mad.IPHeader{Src: clientAddr, Dst: serverAddr.Addr()}.Bytes())
	f.Add(mad.MAD{Message: req}.Bytes(), false)

	f.Fuzz(func(t *testing.T, data []byte, toClient bool) {
		r, port, route := scene(t)
		if toClient {
			route.Src, route.Dst = route.Dst, route.Src
		}
		for range 2 {
			port.SendMAD(route, data)
			r.Advance(repeat)
		}
		r.checkAtRest()
	})
}
