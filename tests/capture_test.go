package tests

import (
	"slices"
	"testing"

	"gsiw/tests/internal/harness"
)

func TestCaptureOfRoCE(t *testing.T) {
	t.Parallel()
	for _, topology := range harness.Topologies {
		t.Run(string(topology), func(t *testing.T) {
			p := harness.NewPair(t, topology, "rxe", "--pcap", "out.pcapng")
			pingpong(p, "ibv_rc_pingpong -g 1 -e -m 1024 -s 3000")
			pingpong(p, "ibv_ud_pingpong -g 1 -e")
			perftest(p, "ib_read_bw -s 5000 -n 5")
			p.Client.Stop().OK()

			// The second field is empty unless the packet is malformed.
			seen := p.Tshark("out.pcapng", "", "infiniband.bth.opcode", "_ws.malformed")
			slices.Sort(seen)
			// UD send; RC send first, middle and last; read request, first and last response; ACK.
			want := []string{"100\t", "0\t", "1\t", "2\t", "12\t", "13\t", "15\t", "17\t"}
			slices.Sort(want)
			if seen = slices.Compact(seen); !slices.Equal(seen, want) {
				t.Errorf("tshark saw opcodes %q, want %q", seen, want)
			}
		})
	}
}
