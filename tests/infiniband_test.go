package tests

import (
	"slices"
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
)

// The row of this device in providers runs the tests that every profile has.
// Those named TestProvider are run with each release of rdma-core.
const infiniBand = "mlx5,transport=ib"

func TestProviderOnInfiniBandIsSeenByTools(t *testing.T) {
	t.Parallel()
	h := harness.New(t).Host("--device " + infiniBand + ",ports=2,pkeys=0x8001+0x2 --device " + infiniBand)
	h.Run("ibstat", "mlx5_1").OK().Matches(`CA type: MT4119$`, `Firmware version: 16\.35\.4030$`, `State: Active$`, `Physical state: LinkUp$`,
		`Rate: 100$`, `Base lid: 4$`, `LMC: 0$`, `SM lid: 1$`, `Port GUID: 0x\w{16}$`, `Link layer: InfiniBand$`)
	h.Run("ibv_devinfo", "-v", "-d", "mlx5_0", "-i", "2").OK().Matches(`transport:\s+InfiniBand`, `board_id:\s+MT_`, `state:\s+PORT_ACTIVE`,
		`sm_lid:\s+1$`, `port_lid:\s+3$`, `link_layer:\s+InfiniBand$`, `pkey_tbl_len:\s+128$`, `GID\[  0\]:\s+fe80:0000:0000:0000:[\w:]+$`).Lacks("GID[  1]")
	h.Run("rdma", "link", "show", "mlx5_0/1").OK().Contains("subnet_prefix fe80:0000:0000:0000 lid 2 sm_lid 1 lmc 0 state ACTIVE")
	h.Run("sh", "-c", "cd /sys/class/infiniband/mlx5_0/ports/2/pkeys && cat 0 1 2 3").OK().Contains("0xffff\n0x8001\n0x0002\n0x0000\n")
	h.Run("lstopo-no-graphics", "-v").OK().Matches(`class=0207\(InfiniBand\)`, `Port1LID=0x4 .*"mlx5_1"`)
	h.Run("gsiwd", "status").OK().Contains("mlx5_1  mlx5  ib", "LID 4")

	h.Run("gsiwd", "inject", "port-down,dev=mlx5_1").OK()
	h.Run("ibstat", "mlx5_1").OK().Matches(`State: Down$`, `Physical state: Polling$`)
}

func TestProviderOnInfiniBandConnectsByLID(t *testing.T) {
	t.Parallel()
	p := harness.NewPair(t, harness.TwoDevices, infiniBand)
	for _, program := range []string{"ibv_rc_pingpong -s 20000", "ibv_uc_pingpong -s 20000", "ibv_ud_pingpong", "ibv_srq_pingpong -q 4"} {
		for _, flags := range []string{"", " -e", " -e -l 3 -g 0"} {
			pingpong(p, program+flags)
		}
	}
	for _, command := range []string{"ib_write_bw", "ib_read_bw", "ib_atomic_bw", "ib_send_bw -c UD", "ib_send_bw -c UC"} {
		command += " -n 100 -d {dev} -F"
		_, client := p.Talk(command, command+" {server}")
		client.Contains("Link type       : IB", "remote address: LID 0x02").Matches(`^ *\d+ +100 +\S+ +\S+`)
	}
}

func TestProviderOnInfiniBandConnectsByAddress(t *testing.T) {
	t.Parallel()
	p := harness.NewPair(t, harness.TwoDevices, infiniBand)
	for _, c := range []struct{ server, client, want string }{
		{"rping -s -a {self} -C 5 -V", "rping -c -a {server} -I {self} -C 5 -V -v", "rdma-ping-4"},
		{"ucmatose -b {self} -c 4", "ucmatose -b {self} -s {server} -c 4", "return status 0"},
		{"udaddy -b {self}", "udaddy -b {self} -s {server}", "return status 0"},
		{"udaddy -b {self} -p 2", "udaddy -b {self} -s {server} -p 2", "return status 0"}, // RDMA_PS_IPOIB
	} {
		_, client := p.Talk(c.server, c.client)
		client.Contains(c.want)
	}
	// With -M :: the subnet manager makes up a group.
	const mckey = "stdbuf -oL mckey -b {self} "
	mapped := p.Server.Start(p.Expand(p.Server, mckey+"-m 239.1.2.3")...).AwaitOutput("joined dgid: ff12:4001:ffff::f01:203 mlid 0x")
	made := p.Server.Start(p.Expand(p.Server, mckey+"-M ::")...).AwaitOutput("joined dgid: ff12:a01b:fe80::1 mlid 0x")
	sender := p.Client.Start(p.Expand(p.Client, mckey+"-s -m 239.1.2.3")...)
	p.Client.Run(p.Expand(p.Client, mckey+"-s -M ff12:a01b:fe80::1")...).OK()
	for _, program := range []*harness.Process{mapped, made, sender} {
		program.Wait().OK().Contains("data transfers complete")
	}

	p.Client.Run("rping", "-c", "-a", "203.0.113.9", "-C", "1").Contains("RDMA_CM_EVENT_ADDR_ERROR")
}

// Without -cm1 qperf knows only LIDs.
func TestProviderOnInfiniBandRunsQperf(t *testing.T) {
	t.Parallel()
	tests := []string{"rc_bw", "rc_lat", "uc_lat", "ud_lat", "rc_rdma_read_lat", "rc_rdma_write_lat", "ver_rc_fetch_add"}
	qperf := listenFirst(t) + "qperf"
	p := harness.NewPair(t, harness.TwoDevices, infiniBand)
	_, client := p.Talk(qperf, qperf+" {server} -li mlx5_1 -ri mlx5_0 -to 30 -t 1 "+strings.Join(tests, " ")+" quit")
	for _, test := range tests {
		client.Matches(`^` + test + `:\n +(bw|latency|msg_rate) += +\d`)
	}
}

func TestPartitions(t *testing.T) {
	t.Parallel()
	p := harness.NewPair(t, harness.TwoDevices, infiniBand+",pkeys=0x8001+0x0001", "-v")
	const full, limited = " --pkey_index=1", " --pkey_index=2"
	const command = "ib_write_bw -d {dev} -F -n 5 -u 8"
	p.Talk(command+full, command+limited+" {server}")
	for _, sides := range [][2]string{{limited, limited}, {full, ""}} {
		server := p.Server.Start(p.Expand(p.Server, command+sides[0])...).AwaitListening()
		p.Client.Run(p.Expand(p.Client, command+sides[1]+" {server}")...).Exits(1).Contains("Failed status 12")
		server.Wait()
	}
	if n := portCounter(t, p.Server, "counters/port_rcv_constraint_errors"); n == 0 {
		t.Error("the port has counted no bad P_Key")
	}
	p.Client.Stop().Contains("its P_Key is 0xffff and the QP's is 0x8001", "at LID 2 did not answer")
}

func TestFaultsKnowAnInfiniBandPeerByAddress(t *testing.T) {
	t.Parallel()
	p := harness.NewPair(t, harness.TwoDevices, infiniBand, "--strict", "--fault drop,peer=127.0.0.2,op=send,count=1")
	pingpong(p, "ibv_rc_pingpong -e -s 100")
	if n := portCounter(t, p.Client, "hw_counters/local_ack_timeout_err"); n == 0 {
		t.Error("the client should have timed out")
	}
}

func TestInfiniBandSaysWhatCannotWork(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.Run("--device "+infiniBand+",listen=127.0.0.2", "true").Exits(125).Contains("subnet of its own", "transport=roce")
	s.Run("--device "+infiniBand+" --fault gid-move", "true").Exits(125).Contains("on InfiniBand is fixed")
	s.Run("-v --device "+infiniBand, verbsProgram(t), "datagram_to_nowhere_is_lost").OK().
		Contains("no port has LID 0; InfiniBand needs the peer's in dlid", "the port at LID 2 has GID fe80::")
}

func TestCaptureOfInfiniBand(t *testing.T) {
	t.Parallel()
	p := harness.NewPair(t, harness.TwoDevices, infiniBand, "--pcap out.pcapng --trace out.jsonl --fault corrupt,op=send,count=1")
	pingpong(p, "ibv_rc_pingpong -e -l 3 -s 100")
	pingpong(p, "ibv_ud_pingpong -e -g 0")
	p.Talk("rping -s -a {self} -C 2 -V", "rping -c -a {server} -I {self} -C 2 -V")
	p.Client.Stop().OK()

	seen := p.Tshark("out.pcapng", "infiniband.lrh.slid == 3",
		"infiniband.lrh.dlid", "infiniband.lrh.sl", "infiniband.grh.nxthdr", "infiniband.bth.opcode", "infiniband.cm.req.prim_remotelid")
	for _, want := range []string{"2\t3\t\t4\t", "2\t0\t27\t100\t", "2\t0\t\t100\t2"} { // RC send; UD send with a GRH; REQ
		if !slices.Contains(seen, want) {
			t.Errorf("tshark saw %q, and not %q", slices.Compact(slices.Sorted(slices.Values(seen))), want)
		}
	}
	if bad := p.Tshark("out.pcapng", "_ws.malformed || !infiniband.variant.crc"); len(bad) > 0 {
		t.Errorf("tshark finds fault with %q", bad)
	}
	story := p.Exec("gsiwd", "explain", "out.pcapng").OK().Contains("LID 3", "RC send_only", "UD send_only", "CM REQ")
	if n := strings.Count(story.Stdout, "the ICRC is wrong"); n != 1 {
		t.Errorf("%d packets have a wrong ICRC, and one was corrupted", n)
	}
	p.Exec("gsiwd", "explain", "out.jsonl").OK().Contains("RC send_only")
}

func TestConnectXCounters(t *testing.T) {
	t.Parallel()
	p := harness.NewPair(t, harness.TwoDevices, "mlx5", "--fault drop,op=read_response,after=1,count=1")
	perftest(p, "ib_write_bw -s 10000 -n 7")
	perftest(p, "ib_atomic_bw -n 9")
	perftest(p, "ib_read_bw -s 20000 -n 5")
	for name, want := range map[string]int{"rx_write_requests": 7, "rx_atomic_requests": 9, "np_cnp_sent": 0, "req_cqe_error": 0} {
		if n := portCounter(t, p.Server, "hw_counters/"+name); n != want {
			t.Errorf("%s is %d, want %d", name, n, want)
		}
	}
	if n := portCounter(t, p.Client, "hw_counters/implied_nak_seq_err"); n != 1 {
		t.Errorf("one lost read response implied %d NAKs", n)
	}
	p.Server.Run("rdma", "statistic", "show", "link", "mlx5_0/1").OK().Contains("rx_write_requests 7 ").Lacks("sent_pkts")
	p.Server.Run("ibv_devinfo", "-v", "-d", "mlx5_0").OK().Matches(`GID\[  3\]:\s+::ffff:127\.0\.0\.2, RoCE v2$`)
}
