package tests

import (
	"slices"
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
)

var cmProfiles = []string{"rxe", "siw"}

// listenFirst returns what to put before both commands of perftest -R or qperf.
func listenFirst(t *testing.T) string {
	return "env LD_PRELOAD=" + harness.C(t, "listen_first", "-shared", "-fPIC", "-ldl") + " "
}

func TestCMPrograms(t *testing.T) {
	t.Parallel()
	ordered := listenFirst(t)
	programs := []struct {
		server, client, want string
		datagram             bool
	}{
		{"rping -s -a {self} -C 5 -V", "rping -c -a {server} -C 5 -V -v", "rdma-ping-4", false},
		{"ucmatose -b {self} -c 4", "ucmatose -b {self} -s {server} -c 4", "return status 0", false},
		{"rdma_server", "rdma_client -s {server}", "rdma_client: end 0", false},
		{"rstream -b {self} -T v -T b -S 70000 -C 4 -I 2", "rstream -s {server} -T v -T b -S 70000 -C 4 -I 2", "custom", false},
		{ordered + "ib_write_bw -R -d {dev} -F -n 20", ordered + "ib_write_bw -R -d {dev} -F -n 20 {server}", "65536", false},
		{ordered + "ib_read_lat -R -d {dev} -F -n 20", ordered + "ib_read_lat -R -d {dev} -F -n 20 {server}", "t_typical", false},
		{ordered + "ib_send_bw -R -d {dev} -F -n 20", ordered + "ib_send_bw -R -d {dev} -F -n 20 {server}", "65536", false},
		{"udaddy -b {self}", "udaddy -b {self} -s {server}", "return status 0", true},
	}
	for _, profile := range cmProfiles {
		for _, topology := range []harness.Topology{harness.OneDevice, harness.TwoDaemons} {
			t.Run(profile+"/"+string(topology), func(t *testing.T) {
				t.Parallel()
				pair := harness.NewPair(t, topology, profile)
				for _, p := range programs {
					if !p.datagram || profile == "rxe" {
						_, client := pair.Talk(p.server, p.client)
						client.Contains(p.want)
					}
				}
			})
		}
	}
}

func TestCMOverIPv6(t *testing.T) {
	t.Parallel()
	for _, profile := range cmProfiles {
		t.Run(profile, func(t *testing.T) {
			t.Parallel()
			s := harness.New(t)
			s.Admin("ip", "addr", "add", "2001:db8::2/128", "dev", "lo", "nodad")
			s.Admin("ip", "addr", "add", "2001:db8::3/128", "dev", "lo", "nodad")
			server := s.Host("--device "+profile+",listen=2001:db8::2").Start("rping", "-s", "-a", "::", "-C", "3", "-V").AwaitListening()
			s.Run("--device "+profile+",listen=2001:db8::3", "rping", "-c", "-a", "2001:db8::2", "-C", "3", "-V", "-v").OK().Contains("rdma-ping-2")
			server.Wait().OK()
		})
	}
}

func TestCMMulticast(t *testing.T) {
	t.Parallel()
	for _, topology := range []harness.Topology{harness.TwoDevices, harness.TwoDaemons} {
		t.Run(string(topology), func(t *testing.T) {
			t.Parallel()
			pair := harness.NewPair(t, topology, "rxe")
			const mckey = "stdbuf -oL mckey -m 239.1.2.3 -b {self}"
			receiver := pair.Server.Start(pair.Expand(pair.Server, mckey)...).AwaitOutput("joined dgid")
			pair.Client.Run(pair.Expand(pair.Client, mckey+" -s")...).OK()
			receiver.Wait().OK().Contains("data transfers complete")
		})
	}
}

func TestCMCases(t *testing.T) {
	t.Parallel()
	cases := strings.Fields(`binding addresses private_data rejection unreachable client_disconnects server_disconnects
		both_disconnect own_qp rnr_retry nonblocking backlog migrate options signals cancellation removal churn
		both_families edge_triggered inheritance`)
	for _, profile := range cmProfiles {
		for _, name := range cases {
			if name == "rnr_retry" && profile == "siw" {
				continue // iWARP has no RNR
			}
			t.Run(profile+"/"+name, func(t *testing.T) {
				t.Parallel()
				harness.New(t).Run("--device "+profile, "env", "CM_COUNT=100", harness.C(t, "cm"), name, harness.MainAddr).OK()
			})
		}
	}
}

// TestCMCasesOnCards has the cases in which drivers differ.
func TestCMCasesOnCards(t *testing.T) {
	t.Parallel()
	for _, device := range []string{"hns", "mlx5", "qedr", "irdma", "qedr,transport=iwarp", "irdma,transport=iwarp"} {
		t.Run(device, func(t *testing.T) {
			t.Parallel()
			s := harness.New(t)
			for _, name := range []string{"private_data", "rejection", "options", "both_families", "inheritance"} {
				s.Run("--device "+device, harness.C(t, "cm"), name, harness.MainAddr).OK()
			}
		})
	}
}

// TestProviderWritesCMEvents is named to be run with each release of rdma-core.
func TestProviderWritesCMEvents(t *testing.T) {
	t.Parallel()
	if run := harness.New(t).Run("", harness.C(t, "cm"), "written_events", harness.MainAddr).OK(); strings.Contains(run.Stdout, "too old") {
		t.Skip("this librdmacm has no rdma_resolve_addrinfo; point GSIW_TEST_RDMA_CORE at a newer one")
	}
}

// captureRping returns a sandbox whose cm.pcap holds a short rping.
func captureRping(t *testing.T, topology harness.Topology, profile string) *harness.Sandbox {
	pair := harness.NewPair(t, topology, profile, "--pcap", "cm.pcap")
	pair.Talk("rping -s -a {self} -C 2 -V", "rping -c -a {server} -C 2 -V")
	pair.Client.Stop().OK()
	if bad := pair.Tshark("cm.pcap", "_ws.malformed || tcp.analysis.lost_segment || tcp.analysis.retransmission"); len(bad) > 0 {
		t.Errorf("tshark finds fault with %q", bad)
	}
	return pair.Sandbox
}

func TestCMCaptureOfRoCE(t *testing.T) {
	t.Parallel()
	s := captureRping(t, harness.TwoDevices, "rxe")
	got := slices.Compact(slices.Sorted(slices.Values(s.Tshark("cm.pcap", "infiniband.mad", "infiniband.mad.attributeid"))))
	for _, want := range []string{"0x0010", "0x0013", "0x0014", "0x0015"} { // REQ, REP, RTU, DREQ
		if !slices.Contains(got, want) {
			t.Errorf("the capture has the MADs %v, and not %s", got, want)
		}
	}
	if port := s.Tshark("cm.pcap", "infiniband.cm.req", "infiniband.cm.req.serviceid.dport"); len(port) == 0 || port[0] != "0x1c06" {
		t.Errorf("the REQ is for port %q, not rping's 7174", port)
	}
}

func TestCMCaptureOfIWARP(t *testing.T) {
	t.Parallel()
	for _, topology := range []harness.Topology{harness.TwoDevices, harness.TwoDaemons} {
		t.Run(string(topology), func(t *testing.T) {
			t.Parallel()
			s := captureRping(t, topology, "siw")
			frames := s.Tshark("cm.pcap", "iwarp_mpa.req || iwarp_mpa.rep", "iwarp_mpa.rev", "iwarp_mpa.crc_flag")
			if len(frames) != 2 || frames[0] != frames[1] || frames[0] != "2\t1" && frames[0] != "2\tTrue" {
				t.Errorf("the MPA frames have revisions and CRC flags %q", frames)
			}
			decoded := s.Exec("tshark", "-r", "cm.pcap", "-O", "iwarp_mpa").OK().Lacks("Bad CRC32")
			if good := strings.Count(decoded.Stdout, "Good CRC32"); good < 14 {
				t.Errorf("%d FPDUs have a good CRC, but two pings take 14", good)
			}
		})
	}
}
