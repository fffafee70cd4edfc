//go:build bench

package bench

import (
	"cmp"
	"fmt"
	"os"
	"testing"

	"gsiw/tests/internal/harness"
	"gsiw/tests/interop/vm"
)

// guestTalk is talk as a script for the guest. Its arguments are the server's.
const guestTalk = `"$@" >/dev/null & until ss -Hltn sport = 18515 | grep -q .; do sleep 0.2; done; "$@" 127.0.0.1; wait $!`

// TestGuest compares the rxe profile with the kernel's own Soft-RoCE.
func TestGuest(t *testing.T) {
	var (
		s     *harness.Sandbox
		guest *vm.Guest
	)
	compare := func(name, unit, command string, read reader, g target) row {
		under := func(launcher ...string) trial {
			return func(t *testing.T) figures {
				script := fmt.Sprintf("set -- %s -d rxe0 -x 1 -F; %s", command, guestTalk)
				return read(t, s.Sub(t).Exec(guest.Command(append(launcher, "sh", "-ec", script)...)...).OK().Stdout)
			}
		}
		return row{name: name, unit: unit, trial: under(harness.Gsiwd(t), "run", "--"), peer: &peer{"kernel rxe", under()}, target: g}
	}
	rows := selected(t, []row{
		compare("vm/write_bw", "GB/s", "ib_write_bw -n 1000", bandwidth, atLeast(3)),
		compare("vm/send_lat", "µs", sendLat, latency, atMost(1)),
	})
	if len(rows) == 0 {
		return
	}
	t.Setenv("REFVM_CPUS", cmp.Or(os.Getenv("REFVM_CPUS"), "2")) // one for each program that spins
	s = harness.New(t)
	guest = vm.Boot(t, s)
	measure(t, min(*rounds, 3), rows) // emulation is slow
}
