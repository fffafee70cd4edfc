//go:build full

package tests

import (
	"os"
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
)

const cable = "veth0"

// twoHosts is two daemons in networks of their own, joined by an Ethernet of
// MTU 1500. The sandbox of the Pair is the server's.
type twoHosts struct {
	*harness.Pair
	clientSandbox *harness.Sandbox
}

func newTwoHosts(t *testing.T, spec string) twoHosts {
	t.Helper()
	const serverAddr, clientAddr = "203.0.113.1", "203.0.113.2"
	server, client := harness.New(t), harness.New(t)
	server.Join(client, cable, serverAddr+"/24", clientAddr+"/24")
	endpoint := func(s *harness.Sandbox, addr string) harness.Endpoint {
		s.Admin("ip", "link", "delete", harness.MainInterface) // it has the same address in both
		s.Admin("ip", "link", "set", cable, "mtu", "1500")
		host := s.Host("--device " + spec + ",listen=" + addr)
		return harness.Endpoint{Host: host, Device: host.DeviceName(0), Addr: addr}
	}
	return twoHosts{&harness.Pair{Sandbox: server, Server: endpoint(server, serverAddr), Client: endpoint(client, clientAddr)}, client}
}

// withLoss runs traffic while each host's firewall drops one in 23 of the packets
// that arrive for the protocol, and checks that some were dropped.
func (h twoHosts) withLoss(t *testing.T, protocol string, traffic func()) {
	t.Helper()
	ends := []*harness.Sandbox{h.Sandbox, h.clientSandbox}
	for _, s := range ends {
		s.Admin("nft", "add table ip loss; add chain ip loss in { type filter hook input priority 0; }; "+
			"add rule ip loss in iifname "+cable+" meta l4proto "+protocol+" numgen inc mod 23 == 22 counter drop")
	}
	traffic()
	for _, s := range ends {
		s.Admin("nft", "list table ip loss").Matches(`counter packets [1-9]`)
	}
}

func TestFullTwoHostsPerftest(t *testing.T) {
	t.Parallel()
	const size, count = 65536, 300
	for _, program := range []string{"ib_send_bw", "ib_write_bw", "ib_read_bw"} {
		command := program + " -s 65536 -n 300"
		sender := func(h twoHosts) harness.Endpoint {
			if program == "ib_read_bw" {
				return h.Server
			}
			return h.Client
		}
		t.Run("rxe/"+program, func(t *testing.T) {
			h := newTwoHosts(t, "rxe")
			h.Client.Run("ibv_devinfo").OK().Matches(`active_mtu:\s+1024`)
			h.withLoss(t, "udp", func() { perftest(h.Pair, command) })
			checkSent(t, sender(h), size*count)
		})
		t.Run("siw/"+program, func(t *testing.T) {
			h := newTwoHosts(t, "siw")
			command := "env -C " + h.Dir + " " + listenFirst(t) + command + " -R"
			h.withLoss(t, "tcp", func() { perftestByCM(h.Pair, command) })
			checkSent(t, sender(h), size*count)
		})
	}
}

func TestFullTwoHostsMPI(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, spec, protocol, transport string }{
		{"rxe/ucx", "rxe", "udp", mpiOverUCX},
		{"rxe/libfabric", "rxe", "udp", mpiOverLibfabric},
		{"siw/libfabric", "siw", "tcp", mpiOverLibfabric},
	} {
		t.Run(c.name, func(t *testing.T) {
			h := newTwoHosts(t, c.spec)
			for _, s := range []*harness.Sandbox{h.Sandbox, h.clientSandbox} {
				s.Env = append(s.Env, frameworkSettings["lib"+c.spec]...)
			}
			h.withLoss(t, c.protocol, func() { h.mpi(t, c.transport) })
			checkSent(t, h.Server, mpiPayload/2)
			checkSent(t, h.Client, mpiPayload/2)
		})
	}
}

// mpi runs two ranks on each host. In place of ssh, mpirun is given a script that
// writes down the remote command, which the test then starts on the other host.
func (h twoHosts) mpi(t *testing.T, transport string) {
	t.Helper()
	ssh := h.WriteFile("remote-shell", "#!/bin/sh\nshift\necho \"$*\" >remote.new && mv remote.new remote.sh\n")
	hosts := " --host " + h.Server.Addr + ":2," + h.Client.Addr + ":2 --mca plm_rsh_agent " + ssh
	job := h.Server.Start(mpirun(t, transport+hosts)...)
	h.Await("mpirun to call the other host", func() bool {
		_, err := os.Stat(h.Path("remote.sh"))
		return err == nil || job.Exited()
	})
	h.Client.Start("sh", h.Path("remote.sh"))
	job.Wait().OK().Contains("checked 4 ranks")
}

func TestFullTwoHostsCableIsPulled(t *testing.T) {
	t.Parallel()
	for _, spec := range []string{"rxe", "siw"} {
		t.Run(spec, func(t *testing.T) {
			h := newTwoHosts(t, spec)
			var watchers []*harness.Process
			for _, e := range []harness.Endpoint{h.Server, h.Client} {
				watchers = append(watchers, e.Start("stdbuf", "-oL", "ibv_asyncwatch").AwaitOutput("async event FD"))
			}
			// One end is switched off, and the other loses its carrier.
			for _, step := range []string{"down IBV_EVENT_PORT_ERR (10), port 1", "up IBV_EVENT_PORT_ACTIVE (9), port 1"} {
				state, event, _ := strings.Cut(step, " ")
				h.Admin("ip", "link", "set", cable, state)
				for _, w := range watchers {
					w.AwaitOutput(event)
				}
			}
			validatedPings(h.Pair, "rping -V -v -C 100 -S 5000 -a {server}")
		})
	}
}

// The machine's TCP has acknowledged the response that the port then loses, so
// only the requester can time it.
func TestFullTwoDaemonsReadFailsWhenThePortGoesDown(t *testing.T) {
	t.Parallel()
	for _, rule := range []string{"port-down,after=100", "port-down"} {
		t.Run(rule, func(t *testing.T) {
			p := harness.NewPair(t, harness.TwoDaemons, "siw")
			command := listenFirst(t) + "ib_read_lat -d {dev} -R -F -D 600"
			p.Server.Start(p.Expand(p.Server, command)...).AwaitListening()
			client := p.Client.Start(p.Expand(p.Client, command+" {server}")...)
			p.Await("reads to arrive", func() bool { return portCounter(t, p.Client, "hw_counters/rcvd_pkts") > 100 })
			p.Client.Run("gsiwd", "inject", rule).OK()
			client.Wait().Contains("Failed status 21") // siw has no status for a time-out
		})
	}
}
