package tests

import (
	"regexp"
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
)

func TestDefaultDevice(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.Run("", "ibv_devices").OK().Matches(`^\s+rxe0\s+[0-9a-f]{16}$`).Lacks("0000000000000000")
	s.Run("", "ibv_devinfo", "-v").OK().Matches(
		`^hca_id:\s+rxe0$`, `state:\s+PORT_ACTIVE`, `active_mtu:\s+4096`, `link_layer:\s+Ethernet`,
		`GID\[  0\]:\s+fe80::\S+, RoCE v2`, `GID\[  1\]:\s+::ffff:`+regexp.QuoteMeta(harness.MainAddr)+`, RoCE v2`)
	if r := s.Run("", "true").OK(); r.Output() != "" {
		t.Errorf("a quiet command printed %q", r.Output())
	}
}

func TestDeviceKeys(t *testing.T) {
	t.Parallel()
	h := harness.New(t).Host("--device rxe --device rxe " +
		"--device rxe,name=small,mtu=1024,ports=2,addr=192.0.2.7,max_qp=8,max_sge=2,max_cqe=100,without=srq+atomics")
	h.Run("ibv_devinfo", "-v", "-d", "rxe1").OK().Contains("::ffff:127.0.0.2,")
	h.Run("ibv_devinfo", "-v", "-d", "small").OK().Matches(`phys_port_cnt:\s+2$`, `active_mtu:\s+1024`, `::ffff:192\.0\.2\.7,`,
		`max_qp:\s+8$`, `max_sge:\s+2$`, `max_cqe:\s+100$`, `max_srq:\s+0$`, `atomic_cap:\s+ATOMIC_NONE`)
	h.Run("ibv_srq_pingpong", "-d", "small", "-g", "1", "-q", "1", "-r", "10").Exits(1).Contains("Couldn't create SRQ")
	h.Run("ibv_rc_pingpong", "-d", "small", "-g", "1", "-r", "500").Exits(1).Contains("Couldn't create CQ")
}

func TestMemlock(t *testing.T) {
	t.Parallel()
	p := harness.NewPair(t, harness.OneDevice, "rxe,memlock=1MiB")
	pingpong(p, "ibv_rc_pingpong -g 1 -e -s 65536")
	p.Server.Run("ibv_rc_pingpong", "-g", "1", "-s", "2000000").Exits(1).Contains("Couldn't register MR")
}

func TestNoNetworkAtAll(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.Admin("ip", "link", "delete", harness.MainInterface)
	s.Admin("ip", "address", "flush", "lo")
	s.Admin("ip", "link", "set", "lo", "down")
	s.Run("", "ibv_devinfo", "-v").OK().Contains("PORT_ACTIVE", "fe80::", "::ffff:127.0.0.1,")
}

func TestDeviceFollowsItsInterface(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	h := s.Host("--device rxe,netdev=" + harness.MainInterface)
	awaitFile := func(name, want string) {
		t.Helper()
		s.Await(name+" to hold "+want, func() bool {
			return strings.Contains(h.Run("cat", "/sys/class/infiniband/rxe0/ports/1/"+name).Stdout, want)
		})
	}
	h.Run("ibv_devinfo").OK().Matches(`active_mtu:\s+1024`)
	events := h.Start("stdbuf", "-oL", "ibv_asyncwatch").AwaitOutput("async event FD")

	s.Admin("ip", "link", "set", harness.MainInterface, "mtu", "9000")
	s.Admin("ip", "address", "add", "203.0.113.9/24", "dev", harness.MainInterface)
	awaitFile("gids/2", "ffff:cb00:7109")
	events.AwaitOutput("IBV_EVENT_GID_CHANGE")
	h.Run("ibv_devinfo").OK().Matches(`active_mtu:\s+4096`)

	s.Admin("ip", "link", "set", harness.MainInterface, "down")
	awaitFile("state", "DOWN")
	events.AwaitOutput("IBV_EVENT_PORT_ERR")
	s.Admin("ip", "link", "set", harness.MainInterface, "up")
	awaitFile("state", "ACTIVE")
	events.AwaitOutput("IBV_EVENT_PORT_ACTIVE")
}

func TestBadCommandLine(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	for flags, words := range map[string][]string{
		"--devise rxe":                            {"--devise", "--device", "--pcap"},
		"--device mlx4":                           {`"mlx4"`, "rxe", "siw"},
		"--device rxe,mut=1024":                   {`"mut"`, "mtu", "max_qp"},
		"--device rxe,mtu=1500":                   {"1500", "1024", "4096"},
		"--device rxe,without=sqr":                {`"sqr"`, "srq", "atomics"},
		"--device rxe,transport=iwarp":            {"iwarp", "roce"},
		"--device rxe,netdev=eth9":                {"eth9", "lo"},
		"--device rxe,listen=203.0.113.77":        {"203.0.113.77", "127.0.0.1"},
		"--device rxe,name=a --device rxe,name=a": {`"a"`, "name"},
		"--pcap missing/out.pcapng":               {"missing/out.pcapng", "no such file"},
	} {
		if r := s.Run(flags, "echo", "started").Exits(125).Contains(words...); r.Stdout != "" {
			t.Errorf("with %s, standard output has %q", flags, r.Stdout)
		}
	}
	s.Exec("gsiwd", "run").Exits(125).Contains("COMMAND")
	s.Exec("gsiwd", "rnu").Exits(125).Contains(`"rnu"`, "run")
}

func TestAddressInUse(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.Host("--device rxe,listen=127.0.0.2").Run("true").OK()
	s.Run("--device rxe,listen=127.0.0.2", "true").Exits(125).Contains("127.0.0.2", "in use")
}

func TestFailedRunGivesReasons(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	const refused = "ibv_rc_pingpong -g 1 -r 500"
	s.Run("--device rxe,max_cqe=10", "sh", "-c", refused+"; "+refused).Exits(1).Matches(`^gsiwd: rxe0 .*create_cq: EINVAL: .*max_cqe.*\(2 times\)$`)
	s.Run("--device rxe,max_cqe=10", "sh", "-c", "! "+refused).OK().Lacks("gsiwd:")
	s.Run("--device rxe,max_cqe=10 -v", "sh", "-c", "! "+refused).OK().Contains("max_cqe")
}

// gsiwd cannot know of a provider that the program names by itself.
func TestMissingProviderIsNamedOnlyIfNoProgramFindsIt(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.NeedNamespace()
	const hide = `mount -t tmpfs none /etc/libibverbs.d; gsiwd run -- `
	s.Exec("unshare", "-rm", "sh", "-c", hide+"ibv_devinfo").Exits(255).Contains("set RDMAV_DRIVERS=rxe")
	s.Exec("unshare", "-rm", "sh", "-c", hide+"env RDMAV_DRIVERS=rxe ibv_devinfo").OK().Lacks("gsiwd:")
}

func TestCaptureThatCannotBeWrittenFailsTheRun(t *testing.T) {
	t.Parallel()
	harness.New(t).Run("--pcap /dev/full", "true").Exits(125).Contains("/dev/full", "no space left")
}
