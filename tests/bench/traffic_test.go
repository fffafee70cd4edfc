//go:build bench

package bench

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"gsiw/internal/profile/profiles"
	"gsiw/tests/internal/harness"
)

const (
	bulkSize = 64 << 10 // perftest's default for bandwidth
	sendLat  = "ib_send_lat -s 64"
)

// profileNames leaves out zxdh unless its provider is there: no distribution has it.
// It leaves out efa, which has no RC.
func profileNames() (names []string) {
	zxdh, _ := filepath.Glob(filepath.Join(harness.RDMACore(), "lib", "libzrdma*"))
	for _, p := range profiles.All {
		if p.Name != "efa" && (p.Name != "zxdh" || len(zxdh) > 0) {
			names = append(names, p.Name)
		}
	}
	return names
}

// A reader takes the figures from what a perftest client has printed.
type reader func(t *testing.T, output string) figures

// messageRate is in millions a second.
func messageRate(t *testing.T, output string) figures {
	return figures{value: numbers(t, output, `^ *\d+ +\d+(?:\s+\S+){2}\s+([\d.]+)`)[0]}
}

// bandwidth is in GB/s. It goes by the message rate, as perftest's MB differs among versions.
func bandwidth(t *testing.T, output string) figures {
	return figures{value: messageRate(t, output).value * bulkSize / 1e3}
}

// latency is half a round trip, in microseconds.
func latency(t *testing.T, output string) figures {
	n := numbers(t, output, `^ *\d+ +\d+(?:\s+\S+){2}\s+([\d.]+)(?:\s+\S+){2}\s+([\d.]+)`)
	return figures{value: n[0], tail: n[1]}
}

// talk runs a perftest program as a server and as its client.
func talk(t *testing.T, p *harness.Pair, command string) (output string) {
	command += " -d {dev} -F"
	if strings.Contains(p.Server.Run("ibv_devinfo").OK().Stdout, "iWARP") {
		// iWARP connects only through rdma_cm, where perftest has a race of its own.
		command = "env LD_PRELOAD=" + harness.C(t, "../../c/listen_first", "-shared", "-fPIC", "-ldl") + " " + command + " -R"
	} else {
		command += " -x {gid}"
	}
	_, client := p.Talk(command, command+" {server}")
	return client.Stdout
}

func perftest(topology harness.Topology, profile, command string, read reader) trial {
	return func(t *testing.T) figures {
		return read(t, talk(t, harness.NewPair(t, topology, profile), command))
	}
}

// qperf runs one test on loopback, and divides its result by scale.
func qperf(test string, size int, scale float64) *peer {
	return &peer{"qperf " + test, func(t *testing.T) figures {
		s := harness.New(t)
		s.Start("qperf").AwaitListening()
		client := s.Exec("qperf", "127.0.0.1", "--time", "1", "--unify_units", "--msg_size", fmt.Sprint(size), test).OK()
		return figures{value: numbers(t, client.Stdout, `= +(\d+)`)[0] / scale}
	}}
}

func TestBandwidth(t *testing.T) {
	tcp := qperf("tcp_bw", bulkSize, 1e9)
	var rows []row
	for _, profile := range profileNames() {
		for _, op := range []string{"write", "send", "read"} {
			rows = append(rows, row{
				name: op + "_bw/" + profile, unit: "GB/s", peer: tcp, target: atLeast(1.25),
				trial: perftest(harness.OneDevice, profile, "ib_"+op+"_bw", bandwidth),
			})
		}
	}
	for _, link := range [][2]string{{"udp", "rxe"}, {"tcp", "siw"}} {
		rows = append(rows, row{
			name: "two_daemons/" + link[0], unit: "GB/s", peer: tcp, target: atLeast(0.7),
			trial: perftest(harness.TwoDaemons, link[1], "ib_write_bw", bandwidth),
		})
	}
	rows = append(rows, row{
		name: "rule_never_matches", unit: "GB/s", target: atLeast(0.8),
		trial: perftest(harness.OneDevice, "rxe --fault drop,qpn=999", "ib_write_bw", bandwidth),
		peer:  &peer{"no rule", perftest(harness.OneDevice, "rxe", "ib_write_bw", bandwidth)},
	})
	measure(t, *rounds, rows)
}

func TestLatency(t *testing.T) {
	tcp := qperf("tcp_lat", 64, 1e3)
	var rows []row
	for _, profile := range profileNames() {
		command := sendLat
		if profile == "irdma" {
			command += " -I 101" // perftest's default is more inline data than the provider allows
		}
		rows = append(rows, row{
			name: "send_lat/" + profile, unit: "µs", peer: tcp, target: atMost(1), tail: atMost(10),
			trial: perftest(harness.OneDevice, profile, command, latency),
		})
	}
	rows = append(rows, row{
		name: "send_lat/efa", unit: "µs", peer: tcp, target: atMost(1), tail: atMost(10),
		trial: perftest(harness.OneDevice, "efa", sendLat+" -c SRD", latency),
	})
	measure(t, *rounds, rows)
}

func TestMessageRate(t *testing.T) {
	ucx := &peer{"UCX put on TCP", func(t *testing.T) figures {
		s := harness.New(t)
		s.NeedNamespace()
		s.Env = append(s.Env, "UCX_TLS=tcp", "UCX_NET_DEVICES=lo")
		s.Start("ucx_perftest").AwaitListening()
		client := s.Exec(strings.Fields("ucx_perftest 127.0.0.1 -t ucp_put_bw -s 64 -n 100000 -f -v")...).OK()
		return figures{value: numbers(t, client.Stdout, `^\d.*,(\d+)$`)[0] / 1e6}
	}}
	var rows []row
	for _, profile := range profileNames() {
		rows = append(rows, row{
			name: "rate/" + profile, unit: "M/s", peer: ucx, target: atLeast(10),
			trial: perftest(harness.OneDevice, profile, "ib_write_bw -s 64 -l 32 -n 320000", messageRate),
		})
	}
	measure(t, *rounds, rows)
}

// TestManyQPs takes a profile of each kind of doorbell.
func TestManyQPs(t *testing.T) {
	var rows []row
	for _, profile := range []string{"rxe", "hns", "mlx5"} {
		alone := &peer{"one QP", perftest(harness.OneDevice, profile, "ib_write_bw", bandwidth)}
		rows = append(rows, row{
			name: "1000_busy/" + profile, unit: "GB/s", peer: &peer{"one QP, as much memory", cycling(profile, 1)}, target: atLeast(0.8),
			trial: cycling(profile, 1000),
		}, row{
			name: "10000_idle/" + profile, unit: "GB/s", peer: alone, target: atLeast(0.7),
			trial: func(t *testing.T) figures {
				p := harness.NewPair(t, harness.OneDevice, profile)
				holdIdle(t, p.Server.Host, 10000)
				return bandwidth(t, talk(t, p, "ib_write_bw"))
			},
		})
	}
	measure(t, *rounds, rows)
}

// holdIdle starts a program that makes QPs, and does nothing with them.
func holdIdle(t *testing.T, h *harness.Host, qps int) {
	h.Start(harness.C(t, "idle"), fmt.Sprint(qps)).AwaitOutput("ready")
}
