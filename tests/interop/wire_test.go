//go:build interop

package interop

import (
	"strconv"
	"strings"

	"gsiw/tests/internal/harness"
	"gsiw/tests/interop/vm"
)

const capture = "wire.pcapng"

// Flags for gsiwd.
const (
	rxe      = "--device rxe"
	lossyRXE = "--seed 1 --fault drop,prob=0.002 " + rxe
	siw      = "--device siw"
)

// A network is the addresses of the two ends, in one version of IP.
type network struct{ ours, linux string }

var (
	ipv4 = network{vm.HostAddr, vm.GuestAddr}
	ipv6 = network{vm.HostAddr6, vm.GuestAddr6}
)

// A meeting is a new gsiwd, and the guest, in the roles of server and client.
type meeting struct {
	rig
	gsiwd      *harness.Host
	weServe    bool
	serverAddr string
	port       string
}

var lastPort = 7000

// newPort returns a port that no earlier test has left in TIME_WAIT.
func newPort() string {
	lastPort++
	return strconv.Itoa(lastPort)
}

// bothWays runs a test with gsiwd as the client, and then as the server. Its
// flags end with the device's SPEC.
func (r rig) bothWays(name, flags string, net network, test func(meeting)) {
	r.run(name, func(r rig) {
		for _, role := range []string{"client", "server"} {
			r.run("gsiwd-"+role, func(r rig) {
				m := meeting{rig: r, weServe: role == "server", serverAddr: net.linux, port: newPort()}
				if m.weServe {
					m.serverAddr = net.ours
				}
				m.gsiwd = r.Host("--pcap " + capture + " " + flags + ",listen=" + net.ours)
				r.t.Cleanup(m.explainFailure)
				test(m)
			})
		}
	})
}

func (m meeting) start(ours bool, command string) *harness.Process {
	m.t.Helper()
	argv := strings.Fields(strings.NewReplacer("{server}", m.serverAddr, "{port}", m.port).Replace(command))
	if ours {
		return m.gsiwd.Start(argv...)
	}
	return m.Start(m.guest.Command(argv...)...)
}

// finish runs the client of a server that listens. Both must succeed.
func (m meeting) finish(server *harness.Process, clientCommand string) (client harness.Result) {
	m.t.Helper()
	client = m.start(!m.weServe, clientCommand).Wait().OK()
	server.Wait().OK()
	return client
}

// talk runs a server that listens through rdma_cm, and its client.
func (m meeting) talk(serverCommand, clientCommand string) (client harness.Result) {
	m.t.Helper()
	server := m.start(m.weServe, serverCommand)
	if m.weServe {
		server.AwaitListening()
	} else {
		m.Await("the guest to listen", func() bool {
			return server.Exited() || strings.Contains(m.inGuest("rdma", "resource", "show", "cm_id").OK().Stdout, "LISTEN")
		})
	}
	return m.finish(server, clientCommand)
}

// peer runs a case of c/peer.c.
func (m meeting) peer(name string) (client harness.Result) {
	m.t.Helper()
	command := m.peerProgram() + " " + name
	server := m.start(m.weServe, command+" server {server} {port}").AwaitOutput("listening")
	return m.finish(server, command+" client {server} {port}").Matches("^ok$")
}

// trouble ends the run, and returns what went wrong on the wire.
func (m meeting) trouble() harness.Result {
	m.t.Helper()
	m.gsiwd.Stop().OK()
	return m.Exec("gsiwd", "explain", "--errors", capture).OK()
}

func (m meeting) explainFailure() {
	if m.t.Failed() {
		m.trouble() // a failed test logs every command's output
	}
}

func peerCase(name string) func(meeting) { return func(m meeting) { m.peer(name) } }

func rping(m meeting) {
	const command = "rping -a {server} -p {port} -C 10 -S 3001 -V"
	m.talk(command+" -s", command+" -c -v").Contains("rdma-ping-9:").Lacks("mismatch")
}

func noListener(m meeting) {
	m.start(!m.weServe, "rping -c -a {server} -p {port}").Wait().Contains("RDMA_CM_EVENT_REJECTED")
}

func testRoCE(r rig) {
	r.guest.Use(r.Sandbox, "rxe")
	r.bothWays("rping", rxe, ipv4, rping)
	for _, name := range []string{
		"send", "write", "read", "empty-read", "send-imm", "write-imm", "atomics",
		"uc-send", "uc-write", "uc-write-imm", "ud-send", "ud-send-imm",
	} {
		r.bothWays(name, rxe, ipv4, peerCase(name))
	}
	r.bothWays("rnr", rxe, ipv4, func(m meeting) {
		m.peer("rnr")
		m.trouble().Contains("RNR NAK")
	})
	r.run("lossy", testLoss)
	r.bothWays("no-listener", rxe, ipv4, noListener)
	for _, name := range []string{"bad-key-read", "bad-key-write"} {
		r.bothWays(name, rxe, ipv4, func(m meeting) {
			m.peer(name).Contains("request: remote access error")
			m.trouble().Contains("NAK (remote access error)")
		})
	}
	r.bothWays("udaddy", rxe, ipv4, func(m meeting) {
		m.talk("udaddy -b {server}", "udaddy -s {server}").Contains("data transfers complete")
	})
	r.bothWays("ipv6-rping", rxe, ipv6, rping)
	r.bothWays("ipv6-write", rxe, ipv6, peerCase("write"))
	r.bothWays("ipv6-ud-send", rxe, ipv6, peerCase("ud-send"))
}

// testLoss loses about one packet in 500, each way.
func testLoss(r rig) {
	r.Admin("nft", "add table ip loss; add chain ip loss in { type filter hook input priority 0; }; "+
		"add rule ip loss in udp dport 4791 numgen inc mod 499 == 498 drop")
	defer r.Admin("nft", "delete table ip loss")
	for _, name := range []string{"send", "write", "read"} {
		r.bothWays(name, lossyRXE, ipv4, func(m meeting) {
			m.peer(name)
			m.trouble().Matches("Trouble:.* gap")
		})
	}
}

func testIWARP(r rig) {
	r.guest.Use(r.Sandbox, "siw")
	r.bothWays("rping", siw, ipv4, rping)
	for _, name := range []string{"send", "write", "read", "empty-read"} {
		r.bothWays(name, siw, ipv4, peerCase(name))
	}
	r.bothWays("bad-key-read", siw, ipv4, func(m meeting) {
		client := m.peer("bad-key-read")
		if m.weServe {
			client.Contains("request: Work Request Flushed Error") // siw's answer to any Terminate
		} else {
			client.Contains("request: remote access error")
		}
		m.checkTerminate("RDMAP: invalid STag")
	})
	r.bothWays("bad-key-write", siw, ipv4, func(m meeting) {
		m.peer("bad-key-write") // it may complete well, since TCP has taken it
		m.checkTerminate("DDP: invalid STag")
	})
	r.bothWays("ipv6-rping", siw, ipv6, rping)
}

// checkTerminate checks the server's Terminate: ours is in the RFC's bit order, and siw's is not.
func (m meeting) checkTerminate(cause string) {
	m.t.Helper()
	const swapped = "in the bit order of Linux's siw"
	if trouble := m.trouble().Contains("terminate: " + cause); m.weServe {
		trouble.Lacks(swapped)
	} else {
		trouble.Contains(swapped)
	}
}
