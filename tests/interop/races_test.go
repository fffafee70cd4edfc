//go:build interop

package interop

import (
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
	"gsiw/tests/interop/vm"
)

// Some tests preload a shim from tests/c to hide a race in a program. This shows that
// each race is the program's own: when it is slow at one point, it fails on
// Linux's rxe, with no gsiwd in sight. With the shim as well, it passes.
func TestShimsHideRacesThatLinuxHasToo(t *testing.T) {
	s := harness.New(t)
	r := rig{s, t, vm.Boot(t, s)}
	r.guest.Use(s, "rxe")
	library := func(name string) string { return harness.C(t, name, "-shared", "-fPIC", "-ldl") }
	for _, race := range []struct {
		name, shim      string
		server, client  string
		result, failure string
	}{
		{"perftest", "listen_first", "LATE=listen ib_write_bw -R -F -n 20", "ib_write_bw -R -F -n 20 HOST",
			"65536", "Failed to connect RDMA CM events"},
		{"qperf", "listen_first", "LATE=listen qperf", "qperf HOST -cm1 -to 30 -t 1 rc_lat quit",
			"latency", "Event rejected"},
		{"libfabric", "close_together", "LATE=last-event fi_pingpong -p verbs -e rdm -I 2 -S 64",
			"LATE=results fi_pingpong -p verbs -e rdm -I 2 -S 64 HOST",
			"=2", "signal 11"},
	} {
		start := func(r rig, shim string) (server, client *harness.Process) {
			env := "env -C " + r.Dir + " FI_UNIVERSE_SIZE=16 LD_PRELOAD=" + shim + ":" + library("late") + " "
			run := func(command string) *harness.Process {
				return r.Start(r.guest.Command(strings.Fields(strings.ReplaceAll(env+command, "HOST", vm.GuestAddr))...)...)
			}
			server = run(race.server)
			r.Await("the server to listen", func() bool {
				return strings.Contains(r.inGuest("sh", "-c", "ss -Hltp; rdma resource show cm_id | grep LISTEN").Stdout, strings.Fields(race.server)[1])
			})
			return server, run(race.client)
		}
		r.run(race.name+"/alone", func(r rig) {
			server, client := start(r, "")
			client.Wait()
			r.Await("the failure", func() bool { return strings.Contains(server.Output()+client.Output(), race.failure) })
		})
		r.run(race.name+"/"+race.shim, func(r rig) {
			server, client := start(r, library("../../c/"+race.shim))
			client.Wait().OK().Contains(race.result)
			server.Wait().OK()
		})
	}
}
