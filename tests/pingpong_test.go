package tests

import (
	"testing"

	"gsiw/tests/internal/harness"
)

// forEachPair runs each named command in each topology, on devices of one SPEC.
func forEachPair(t *testing.T, spec string, commands map[string]string, run func(*harness.Pair, string)) {
	t.Parallel()
	for _, topology := range harness.Topologies {
		for name, command := range commands {
			t.Run(string(topology)+"/"+name, func(t *testing.T) { run(harness.NewPair(t, topology, spec), command) })
		}
	}
}

// pingpong runs one of libibverbs' examples. With -c the server checks what it
// received, but says so only in its output.
func pingpong(p *harness.Pair, command string) {
	command += " -d {dev} -c -n 30"
	server, client := p.Talk(command, command+" {server}")
	server.Contains("30 iters in").Lacks("invalid data")
	client.Contains("30 iters in")
}

func TestPingpong(t *testing.T) {
	forEachPair(t, "rxe", map[string]string{
		"rc":         "ibv_rc_pingpong -g 1 -s 20000",
		"rc-events":  "ibv_rc_pingpong -g 1 -e",
		"rc-wr-api":  "ibv_rc_pingpong -g 1 -N",
		"uc":         "ibv_uc_pingpong -g 1 -s 20000",
		"uc-events":  "ibv_uc_pingpong -g 1 -e",
		"ud":         "ibv_ud_pingpong -g 1",
		"ud-events":  "ibv_ud_pingpong -g 1 -e",
		"srq":        "ibv_srq_pingpong -g 1 -q 4",
		"srq-events": "ibv_srq_pingpong -g 1 -q 4 -e",
	}, pingpong)
}

func TestLinkLocalGID(t *testing.T) {
	t.Parallel()
	for _, topology := range []harness.Topology{harness.OneDevice, harness.TwoDevices} {
		t.Run(string(topology), func(t *testing.T) { pingpong(harness.NewPair(t, topology, "rxe"), "ibv_rc_pingpong -g 0") })
	}
}

// Both runs have a device with the same name, address and QP numbers.
func TestTwoRunsAtOnce(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	var hosts []*harness.Host
	var commands [][]string
	var programs []*harness.Process
	for _, size := range []string{"1000", "9000"} {
		h := s.Host("")
		command := []string{"ibv_rc_pingpong", "-g", "1", "-c", "-e", "-n", "300", "-s", size, "-p", s.FreePort()}
		programs = append(programs, h.Start(command...).AwaitListening())
		hosts, commands = append(hosts, h), append(commands, command)
	}
	for i, h := range hosts {
		programs = append(programs, h.Start(append(commands[i], "127.0.0.1")...))
	}
	for _, p := range programs {
		p.Wait().OK().Contains("300 iters in").Lacks("invalid data")
	}
}

// A private device has no way to another daemon, and says so at once.
func TestPrivateDeviceReachesNobodyElse(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	server := s.Host("--device rxe,addr=127.0.0.2").Start("ibv_rc_pingpong", "-g", "1").AwaitListening()
	s.Run("--device rxe,addr=127.0.0.3", "ibv_rc_pingpong", "-g", "1", "127.0.0.1").Exits(1)
	server.Wait().Exits(1).Contains("Failed to modify QP to RTR")
}

func TestSecondPort(t *testing.T) {
	t.Parallel()
	p := harness.NewPair(t, harness.OneDevice, "rxe,ports=2")
	server, client := p.Talk("ibv_rc_pingpong -g 1 -e -c -n 30 -i 2", "ibv_rc_pingpong -g 1 -e -c -n 30 -i 1 {server}")
	server.Matches(`local address: .* GID ::ffff:127\.0\.0\.2$`).Lacks("invalid data")
	client.Contains("30 iters in")
}

// Each daemon has a network of its own, and the link is an ordinary Ethernet.
func TestPingpongOverIPv6(t *testing.T) {
	t.Parallel()
	a, b := harness.New(t), harness.New(t)
	a.Join(b, "link0", "2001:db8::1/64", "2001:db8::2/64")
	command := []string{"ibv_rc_pingpong", "-g", "1", "-e", "-c", "-n", "30", "-s", "20000"}
	hostA, hostB := a.Host("--device rxe,listen=2001:db8::1"), b.Host("--device rxe,listen=2001:db8::2")
	hostA.Run("ibv_devinfo").OK().Matches(`active_mtu:\s+1024`)

	// The programs meet by TCP, and this one listens for that on IPv4 only.
	a.Admin("ip", "address", "add", "203.0.113.1/24", "dev", "link0")
	b.Admin("ip", "address", "add", "203.0.113.2/24", "dev", "link0")
	server := hostA.Start(command...).AwaitListening()
	hostB.Run(append(command, "203.0.113.1")...).OK().Contains("GID 2001:db8::1", "30 iters in")
	server.Wait().OK().Lacks("invalid data")
}
