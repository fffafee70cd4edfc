package tests

import (
	"regexp"
	"syscall"
	"testing"

	"gsiw/tests/internal/harness"
)

func TestGIDTableOfACard(t *testing.T) {
	t.Parallel()
	p := harness.NewPair(t, harness.TwoDevices, "rxe,gids=v1+v2")
	p.Server.Run("ibv_devinfo", "-v", "-d", p.Server.Device).OK().Matches(
		`GID\[  0\]:\s+fe80:\S+, RoCE v1$`, `GID\[  1\]:\s+fe80::\S+, RoCE v2$`,
		`GID\[  2\]:\s+\S+:ffff:7f00:0002, RoCE v1$`, `GID\[  3\]:\s+::ffff:`+regexp.QuoteMeta(p.Server.Addr)+`, RoCE v2$`).Lacks("GID[  4]")
	p.Server.Run("sh", "-c", "cd /sys/class/infiniband/rxe0/ports/1/gid_attrs/types && cat 0 1 2 3").OK().
		Contains("IB/RoCE v1\nRoCE v2\nIB/RoCE v1\nRoCE v2\n")
	for _, index := range []string{"0", "1", "2", "3"} {
		pingpong(p, "ibv_rc_pingpong -e -g "+index)
		pingpong(p, "ibv_ud_pingpong -e -g "+index)
	}
	p.Talk("rping -s -V -C 3 -a {self}", "rping -c -V -C 3 -a {server} -I {self}")
}

func TestRoCEv1StaysInItsDaemon(t *testing.T) {
	t.Parallel()
	p := harness.NewPair(t, harness.TwoDaemons, "rxe,gids=v1+v2", "-v")
	pingpong(p, "ibv_rc_pingpong -e -g 3")
	server := p.Server.Start("ibv_rc_pingpong", "-e", "-g", "3").AwaitListening()
	p.Client.Run("ibv_rc_pingpong", "-e", "-g", "2", p.Server.Addr).Exits(1).Contains("Failed to modify QP to RTR")
	server.Signal(syscall.SIGKILL)
	p.Client.Stop().Contains("GID index 2 is of RoCE v1", "twin is index 3")
}

func TestRoCEVersionsMustMatch(t *testing.T) {
	t.Parallel()
	p := harness.NewPair(t, harness.TwoDevices, "rxe,gids=v1+v2", "-v")
	p.Server.Start("ibv_rc_pingpong", "-d", p.Server.Device, "-e", "-g", "3").AwaitListening()
	p.Client.Run("ibv_rc_pingpong", "-d", p.Client.Device, "-e", "-g", "2", p.Server.Addr).Exits(1).Contains("retry counter exceeded")
	p.Client.Stop().Contains("sent it from a RoCE v1 GID, and this QP's GID index 3 is of RoCE v2")
}
