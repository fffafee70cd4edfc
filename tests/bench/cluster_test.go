//go:build bench

package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"gsiw/tests/internal/harness"
)

// perNode returns a trial that runs a command on each node, and takes the milliseconds for one node.
func perNode(nodes int, command func(*testing.T) string) trial {
	return func(t *testing.T) figures {
		s, program := harness.New(t), command(t)
		s.NeedNamespace()
		start := time.Now()
		s.Run(fmt.Sprint("--each --nodes ", nodes), program).OK().Lacks("no namespaces")
		return figures{value: time.Since(start).Seconds() * 1e3 / float64(nodes)}
	}
}

// clusterMemory returns the MiB that the daemon has resident once every node has opened its device.
func clusterMemory(t *testing.T, nodes int) float64 {
	h := harness.New(t).Host(fmt.Sprint("--nodes ", nodes))
	h.Run("sh", "-ec", "for node in $(cat $GSIWD_HOSTFILE); do gsiwd on $node ibv_devinfo; done").OK()
	pid := numbers(t, h.Run("gsiwd", "status", "--json").OK().Stdout, `"daemon": \{\s*"pid": (\d+)`)[0]
	return daemon(fmt.Sprintf("/proc/%.0f", pid)).kiB(t, "VmRSS") / 1024
}

func TestCluster(t *testing.T) {
	nothing := func(*testing.T) string { return "true" }
	ring := func(t *testing.T) string { return harness.C(t, "ring") }
	measure(t, *rounds, []row{
		{name: "cluster/start_64", unit: "s", target: atMost(3), trial: func(t *testing.T) figures {
			return figures{value: perNode(64, nothing)(t).value * 64 / 1e3}
		}},
		{name: "cluster/memory_per_node", unit: "MiB", target: atMost(1), trial: func(t *testing.T) figures {
			return figures{value: (clusterMemory(t, 64) - clusterMemory(t, 1)) / 63}
		}},
		{name: "cluster/ring_128_per_node", unit: "ms", trial: perNode(128, ring), peer: &peer{"ring of 16", perNode(16, ring)}, target: atMost(1.25)},
	})
}

// allreduce has eight nodes share the machine's cores, so a rank that waits must yield.
func allreduce(transport string, bytes, count int) trial {
	const mpirun = "mpirun -H node0,node1,node2,node3,node4,node5,node6,node7 --bind-to none --mca mpi_yield_when_idle 1 "
	return func(t *testing.T) figures {
		s := harness.New(t)
		s.NeedNamespace()
		job := strings.Fields(fmt.Sprint(mpirun+transport, " ", harness.Compile(t, "mpicc", "allreduce.c"), " ", bytes, " ", count))
		return figures{value: numbers(t, s.Run("--nodes 8 --device mlx5", job...).OK().Stdout, "took "+decimal)[0]}
	}
}

func TestAllreduce(t *testing.T) {
	compare := func(name string, bytes, count int) row {
		return row{
			name: name, unit: "µs", trial: allreduce("--mca pml ucx", bytes, count), target: atMost(1),
			peer: &peer{"over TCP", allreduce("--mca pml ob1 --mca btl tcp,self", bytes, count)},
		}
	}
	measure(t, *rounds, []row{compare("allreduce_8B", 8, 500), compare("allreduce_1MiB", 1<<20, 20)})
}
