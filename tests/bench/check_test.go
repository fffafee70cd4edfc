//go:build bench

package bench

import (
	"strings"
	"testing"
	"time"

	"gsiw/tests/internal/harness"
)

// TestChecking compares --check with a plain run, on a profile of each kind of doorbell.
func TestChecking(t *testing.T) {
	var rows []row
	for _, profile := range []string{"rxe", "hns"} {
		writes := func(flags string) trial {
			return func(t *testing.T) figures {
				return bandwidth(t, talk(t, harness.NewPair(t, harness.OneDevice, profile, flags), "ib_write_bw"))
			}
		}
		rows = append(rows, row{
			name: "check_bw/" + profile, unit: "GB/s", target: atLeast(0.33),
			trial: writes("--check"), peer: &peer{"unchecked", writes("")},
		}, row{
			name: "check_mpi/" + profile, unit: "s", target: atMost(5),
			trial: collectives(profile, "--check"), peer: &peer{"unchecked", collectives(profile, "")},
		})
	}
	measure(t, *rounds, rows)
}

// collectives times the MPI job of the compatibility tests, over UCX.
func collectives(profile, flags string) trial {
	const mpirun = "mpirun -n 4 --oversubscribe --bind-to none --mca btl self --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any "
	return func(t *testing.T) figures {
		p := harness.NewPair(t, harness.OneDevice, profile+",memlock=unlimited", flags)
		p.NeedNamespace()
		p.Env = append(p.Env, "UCX_TLS=rc_verbs,ud_verbs,self", "UCX_UD_VERBS_ETH_DGID_CHECK=n", "UCX_UD_VERBS_TX_MIN_INLINE=96")
		argv := strings.Fields(mpirun + harness.Compile(t, "mpicc", "../../c/mpi.c"))
		start := time.Now()
		p.Server.Run(argv...).OK().Contains("checked 4 ranks")
		return figures{value: time.Since(start).Seconds()}
	}
}
