//go:build full

package tests

import "testing"

// With -a, perftest takes every power of two up to 8 MiB.
func TestFullPerftestSizes(t *testing.T) {
	forEachPair(t, "rxe", map[string]string{
		"send_bw":    "ib_send_bw -a -n 5 -q 2",
		"write_bw":   "ib_write_bw -a -n 5 -q 2 -b",
		"read_bw":    "ib_read_bw -a -n 5 -q 2",
		"send_lat":   "ib_send_lat -a -n 5",
		"write_lat":  "ib_write_lat -a -n 5",
		"read_lat":   "ib_read_lat -a -n 5",
		"send_ud_bw": "ib_send_bw -c UD -s 1024 -n 100",
	}, perftest)
}
