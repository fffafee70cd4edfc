//go:build soak

package tests

import (
	"fmt"
	"testing"

	"gsiw/tests/internal/harness"
)

// Each fault strikes a node in mid-traffic. Afterwards the node must serve a new connection.
func TestSoakNodeFaults(t *testing.T) {
	for _, spec := range []string{"mlx5", "siw"} {
		t.Run(spec, func(t *testing.T) {
			h := clusterSandbox(t).Host("--nodes 3 --device " + spec)
			connect := func(port int, flags string) string {
				return fmt.Sprintf(`gsiwd on node1 rping -s -V -p %d %s & server=$!
					await 'gsiwd on node1 rdma resource show cm_id | grep -q "LISTEN.*:%[1]d"'
					gsiwd on node2 rping -c -V -v -a node1 -p %[1]d %[2]s >pings & client=$!
					await grep -q rdma-ping-9: pings
				`, port, flags)
			}
			returnsToRest(t, h)
			for i := range scaled(t, 150) {
				rule := []string{"kill,node=node1", "freeze,node=node1", "partition,nodes=node1"}[i%3]
				h.Run("sh", "-c", prelude+"rm -f pings\n"+connect(7000+2*i, "")+`
					gsiwd clear $(gsiwd inject `+rule+`)
					kill -9 $server $client 2>/dev/null || true; wait; rm pings
					`+connect(7001+2*i, "-C 10")+"wait $server $client").OK()
			}
		})
	}
}

// SRD's hidden contexts come and go with the programs, and none may stay.
func TestSoakSRD(t *testing.T) {
	pair := harness.NewPair(t, harness.TwoDevices, "efa,reorder=on", "--fault drop,prob=1%")
	pair.NeedNamespace()
	returnsToRest(t, pair.Server.Host)
	for range scaled(t, 100) {
		perftest(pair, "ib_send_bw -c SRD -s 4096 -n 200")
	}
}
