package tests

import (
	"testing"

	"gsiw/tests/internal/harness"
)

// perftest runs one of perftest's programs, and checks for a row of results.
// The figures may be "inf": on a busy machine it can fail to measure the clock.
func perftest(p *harness.Pair, command string) {
	command += " -d {dev} -x {gid} -F"
	_, client := p.Talk(command, command+" {server}")
	client.Matches(`^ *\d+ +\d+ +\S+ +\S+`)
}

func TestPerftest(t *testing.T) {
	forEachPair(t, "rxe", map[string]string{
		"send_bw-1B":    "ib_send_bw -s 1 -n 200 -q 4",
		"send_bw-8MiB":  "ib_send_bw -s 8388608 -n 5",
		"write_bw-1B":   "ib_write_bw -s 1 -n 200 -q 4",
		"write_bw-8MiB": "ib_write_bw -s 8388608 -n 5",
		"read_bw-1B":    "ib_read_bw -s 1 -n 200 -q 4",
		"read_bw-8MiB":  "ib_read_bw -s 8388608 -n 5",
		"atomic_bw":     "ib_atomic_bw -n 200 -q 4",
		"send_lat":      "ib_send_lat -s 1 -n 20",
		"write_lat":     "ib_write_lat -s 10000 -n 20",
		"read_lat":      "ib_read_lat -s 1 -n 20",
		"atomic_lat":    "ib_atomic_lat -n 20 -A CMP_AND_SWAP",
	}, perftest)
}

// Far more is posted at once than a socket buffer holds, yet little is sent twice.
func TestSendersPaceThemselves(t *testing.T) {
	t.Parallel()
	const packets = 16 * 5 * (4 << 20) / 4096
	for _, program := range []string{"ib_write_bw", "ib_read_bw"} {
		t.Run(program, func(t *testing.T) {
			p := harness.NewPair(t, harness.TwoDaemons, "rxe")
			perftest(p, program+" -q 16 -n 5 -s 4194304")
			const sent = "hw_counters/sent_pkts"
			if n := max(portCounter(t, p.Client, sent), portCounter(t, p.Server, sent)); n < packets || n > 2*packets {
				t.Errorf("%d packets of data took %d", packets, n)
			}
		})
	}
}
