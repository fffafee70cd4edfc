package tests

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
)

// A framework is one use of software that is built on the verbs. Most such
// software can fall back on TCP or shared memory, so the device must also be
// seen to have carried the payload.
type framework struct {
	name, needs string
	quick       bool // part of `make test`, on rxe and siw
	payload     int  // the least that it moves, in bytes; an atomic has none
	run         func(*testing.T, *harness.Pair)
}

var frameworks = []framework{
	{"ucx_rc_send", "roce srq", true, 20 * 2000, ucxTransport("rc_verbs", "am_lat -D bcopy -s 2000")},
	{"ucx_rc_write", "roce srq", false, 20 * 65536, ucxTransport("rc_verbs", "put_bw -D zcopy -s 65536")},
	{"ucx_rc_read", "roce srq", false, 20 * 65536, ucxTransport("rc_verbs", "get -D zcopy -s 65536")},
	{"ucx_rc_atomic", "roce srq atomics", false, 0, ucxTransport("rc_verbs", "fadd -s 8")},
	{"ucx_ud", "ud", true, 20 * 500, ucxTransport("ud_verbs", "am_lat -D bcopy -s 500")},
	{"ucx_tagged", "ud srq", false, 20 * 300000, ucxTagged},

	{"libfabric_msg", "", true, 2 * 5 * 65536, fiPingpong("msg")},
	{"libfabric_rdm", "", true, 2 * 5 * 65536, fiPingpong("rdm")},

	{"mpi_ucx", "ud srq", false, mpiPayload, mpiOnOneHost(mpiOverUCX)},
	{"mpi_libfabric", "", false, mpiPayload, mpiOnOneHost(mpiOverLibfabric)},

	{"fio_send", "", true, fioPayload, fio("--verb=send --do_verify=0 --verify=crc32c", "--verify=crc32c")},
	{"fio_write", "", false, fioPayload, fio("--verb=write", "")},
	{"fio_read", "", false, fioPayload, fio("--verb=read", "")},

	// The passive side of a one-way test has no send queue.
	// rc_bw makes fewer sends than there are receives: qperf has no flow control, and iWARP no RNR.
	{"qperf_bw", "empty_sq", true, 100 * 65536, qperf("-n 100", "rc_bw")},
	{"qperf_read", "empty_sq", false, 65536, qperf("-t 1", "rc_rdma_read_bw", "rc_rdma_read_lat")},
	{"qperf_lat", "", false, 4, qperf("-t 1", "rc_lat")},
	{"qperf_poll_lat", "empty_rq", false, 4, qperf("-t 1", "rc_rdma_write_poll_lat")},
	{"qperf_bi_bw", "roce", false, 65536, qperf("-t 1", "rc_bi_bw")},
	{"qperf_write", "empty_sq roce write_imm", false, 65536, qperf("-t 1", "rc_rdma_write_bw", "rc_rdma_write_lat")},
	{"qperf_atomics", "empty_sq atomics", false, 0, qperf("-t 1", "ver_rc_compare_swap", "ver_rc_fetch_add")},
}

// frameworkSettings is the environment that a provider library calls for.
// docs/compatibility.md gives the reasons.
var frameworkSettings = map[string][]string{
	"librxe":   {"FI_UNIVERSE_SIZE=16"},
	"libqedr":  {"UCX_IB_GID_INDEX=1", "UCX_IB_TX_MIN_SGE=4", "FI_OFI_RXM_USE_SRX=1"},
	"libhns":   {"UCX_IB_GID_INDEX=1", "FI_VERBS_INLINE_SIZE=64", "UCX_UD_VERBS_ETH_DGID_CHECK=n"},
	"libirdma": {"UCX_UD_VERBS_ETH_DGID_CHECK=n"},
}

func TestFrameworks(t *testing.T) { testFrameworks(t, true) }

// testFrameworks runs either the quick cases or all the others.
func testFrameworks(t *testing.T, quick bool) {
	forEachProvider(t, func(t *testing.T, p provider) {
		software := slices.ContainsFunc(softwareProviders, func(s provider) bool { return s.spec == p.spec })
		for _, f := range frameworks {
			if quick != (f.quick && software) {
				continue
			}
			t.Run(f.name, func(t *testing.T) {
				p.skipIfWithout(t, append(strings.Fields(f.needs), f.name)...)
				pair := harness.NewPair(t, harness.OneDevice, p.spec)
				pair.NeedNamespace()
				pair.Env = append(pair.Env, frameworkSettings[p.library]...)
				f.run(t, pair)
				checkSent(t, pair.Server, f.payload)
			})
		}
	})
}

// checkSent checks that a device has sent packets, with at least so many bytes.
func checkSent(t *testing.T, e harness.Endpoint, least int) {
	t.Helper()
	counters := "/sys/class/infiniband/" + e.Device + "/ports/1/counters/"
	text := e.Run("cat", counters+"port_xmit_packets", counters+"port_xmit_data").OK().Stdout
	var packets, words int
	if _, err := fmt.Sscan(text, &packets, &words); err != nil {
		t.Fatal(err)
	}
	if sent := 4 * words; packets == 0 || sent < least {
		t.Errorf("%s sent %d bytes in %d packets, want at least %d bytes", e.Device, sent, packets, least)
	}
}

func ucxPerftest(p *harness.Pair, command string) {
	command += " -n 20 -w 2"
	server, client := p.Talk(command, command+" {server}")
	server.Lacks("UCX  ERROR", "UCX  WARN")
	client.Lacks("UCX  ERROR", "UCX  WARN").Matches(`^Final: +20 `)
}

func ucxTransport(transport, test string) func(*testing.T, *harness.Pair) {
	return func(_ *testing.T, p *harness.Pair) {
		ucxPerftest(p, "ucx_perftest -d {dev}:1 -x "+transport+" -t "+test)
	}
}

// ucxTagged uses UCX's upper layer, which connects over UD and then reads over RC.
func ucxTagged(_ *testing.T, p *harness.Pair) {
	ucxPerftest(p, "env UCX_TLS=rc_verbs,ud_verbs ucx_perftest -t tag_bw -s 300000")
}

func fiPingpong(endpoint string) func(*testing.T, *harness.Pair) {
	return func(t *testing.T, p *harness.Pair) {
		command := "fi_pingpong -p verbs -e " + endpoint + " -I 5 -S 65536 -c" // -c checks the data
		if endpoint == "rdm" {
			command = "env LD_PRELOAD=" + harness.C(t, "close_together", "-shared", "-fPIC", "-ldl") + " " + command
		}
		_, client := p.Talk(command, command+" {server}")
		client.Matches(`^64k +5 +=5 `)
	}
}

// Debian's Open MPI leaves both of these out unless it is asked for them.
const (
	mpiOverUCX       = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS=rc_verbs,ud_verbs,self"
	mpiOverLibfabric = "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include verbs;ofi_rxm"

	mpiBlock   = 70000 * 4        // the largest in c/mpi.c
	mpiPayload = 4 * 3 * mpiBlock // its all-to-all
)

func mpirun(t *testing.T, flags string) []string {
	t.Helper()
	return append(strings.Fields("mpirun -n 4 --oversubscribe --bind-to none --mca btl self "+flags), harness.Compile(t, "mpicc", "mpi.c"))
}

func mpiOnOneHost(transport string) func(*testing.T, *harness.Pair) {
	return func(t *testing.T, p *harness.Pair) {
		p.Server.Run(mpirun(t, transport)...).OK().Contains("checked 4 ranks")
	}
}

const fioPayload = 1 << 20

// fio's server posts all its receives at once, since the client will not retry.
func fio(clientFlags, serverFlags string) func(*testing.T, *harness.Pair) {
	return func(_ *testing.T, p *harness.Pair) {
		const command = "fio --name=rdma --ioengine=rdma --port=8998 --bs=64k --size=1m "
		server, client := p.Talk(
			command+"--thread --rw=read --iodepth=16 "+serverFlags,
			command+"--thread --rw=write --hostname={server} "+clientFlags)
		server.Contains("err= 0")
		client.Contains("err= 0", "io=1024KiB")
		if serverFlags != "" {
			server.Contains("io=1024KiB")
		}
	}
}

// qperf connects by rdma_cm, since it knows no GIDs.
func qperf(length string, tests ...string) func(*testing.T, *harness.Pair) {
	return func(t *testing.T, p *harness.Pair) {
		qperf := listenFirst(t) + "qperf"
		_, client := p.Talk(qperf, qperf+" {server} -cm1 -to 30 "+length+" "+strings.Join(tests, " ")+" quit")
		for _, test := range tests {
			client.Matches(`^` + test + `:\n +(bw|latency|msg_rate) += +\d`)
		}
	}
}
