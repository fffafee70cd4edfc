//go:build full

package tests

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
)

// mlx5Frameworks use the transports in which UCX writes WQEs and reads CQEs itself.
var mlx5Frameworks = []framework{
	{name: "ucx_rc_send", payload: 20 * 2000, run: ucxTransport("rc_mlx5", "am_bw -D zcopy -s 2000")},
	{name: "ucx_rc_write", payload: 20 * 65536, run: ucxTransport("rc_mlx5", "put_bw -D zcopy -s 65536")},
	{name: "ucx_rc_read", payload: 20 * 65536, run: ucxTransport("rc_mlx5", "get -D zcopy -s 65536")},
	{name: "ucx_rc_atomic", run: ucxTransport("rc_mlx5", "fadd -s 8")},
	{name: "ucx_ud", payload: 20 * 500, run: ucxTransport("ud_mlx5", "am_bw -D zcopy -s 500")},
	{name: "ucx_dc_send", payload: 20 * 2000, run: ucxTransport("dc_mlx5", "am_bw -D zcopy -s 2000")},
	{name: "ucx_dc_write", needs: "devx", payload: 20 * 65536, run: ucxTransport("dc_mlx5", "put_bw -D zcopy -s 65536")},
	{name: "ucx_dc_read", needs: "devx", payload: 20 * 65536, run: ucxTransport("dc_mlx5", "get -D zcopy -s 65536")},
	{name: "ucx_dc_atomic", needs: "devx", run: ucxTransport("dc_mlx5", "fadd -s 8")},
	{name: "ucx_sleep", payload: 20 * 8, run: ucxUpperLayer("rc_x", "tag_lat -E sleep")},
	{name: "ucx_put", needs: "devx", payload: 20 * 65536, run: ucxUpperLayer("rc_x", "ucp_put_bw -s 65536")},
	{name: "ucx_under_mpi", payload: mpiPayload, run: mpiOnOneHost(mpiOver("rc_mlx5,ud_mlx5"))},
}

func ucxUpperLayer(transports, test string) func(*testing.T, *harness.Pair) {
	return func(_ *testing.T, p *harness.Pair) {
		ucxPerftest(p, "env UCX_TLS="+transports+" ucx_perftest -t "+test)
	}
}

func mpiOver(transports string) string {
	return strings.Replace(mpiOverUCX, "rc_verbs,ud_verbs", transports, 1)
}

func TestFullMlx5Frameworks(t *testing.T) {
	t.Parallel()
	for _, p := range mlx5Providers {
		for _, devx := range []bool{true, false} {
			spec, setting := p.spec, "UCX_IB_MLX5_DEVX=y"
			if !devx {
				spec, setting = spec+",without=devx", "UCX_IB_INDIRECT_ATOMIC=n" // see docs/compatibility.md
			}
			t.Run(spec, func(t *testing.T) {
				t.Parallel()
				for _, f := range slices.DeleteFunc(slices.Clone(mlx5Frameworks), func(f framework) bool { return f.needs == "devx" && !devx }) {
					t.Run(f.name, func(t *testing.T) {
						pair := harness.NewPair(t, harness.OneDevice, spec)
						pair.NeedNamespace()
						pair.Env = append(pair.Env, setting)
						f.run(t, pair)
						checkSent(t, pair.Server, f.payload)
					})
				}
			})
		}
	}
}

func TestFullMlx5MPIOnNodesOverDC(t *testing.T) {
	t.Parallel()
	const nodes = 8
	for name, flags := range map[string]string{
		"plain":      "--device " + infiniBand,
		"loss":       "--device mlx5 --fault drop,prob=1%",
		"reordering": "--device mlx5 --fault reorder,prob=5%",
	} {
		t.Run(name, func(t *testing.T) {
			s := clusterSandbox(t)
			s.Run(fmt.Sprintf("--nodes %d --report report %s", nodes, flags), "sh", "-c",
				"mpirun -H $GSIWD_NODES --bind-to none --mca mpi_yield_when_idle 1 --mca btl self "+mpiOver("dc_mlx5")+" $0",
				harness.Compile(t, "mpicc", "mpi.c")).OK().Contains(fmt.Sprintf("checked %d ranks", nodes))
			checkEachSent(t, s.ReadFile("report"), nodes, (nodes-1)*mpiBlock)
		})
	}
}
