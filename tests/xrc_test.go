package tests

import (
	"testing"

	"gsiw/tests/internal/harness"
)

func xsrqPingpong(p *harness.Pair, command string) {
	command += " -d {dev} -n 30"
	_, client := p.Talk(command, command+" {server}")
	client.Contains("success")
}

func xrcByCM(p *harness.Pair, _ string) {
	server, client := p.Talk("rdma_xserver -c x", "rdma_xclient -c x -s {server}")
	server.Contains("end 0")
	client.Contains("end 0")
}

// Wireshark and explain both know the XRCETH.
func TestXRCOnTheWire(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.Run("--device hns --pcap x.pcapng --trace x.jsonl --fault drop,prob=5%", verbsProgram(t), "xrc_sends_go_to_the_srq_they_name").OK()
	s.Exec("tshark", "-r", "x.pcapng", "-V", "-c", "1").OK().Contains("XRC")
	for _, file := range []string{"x.pcapng", "x.jsonl"} {
		s.Exec(harness.Gsiwd(t), "explain", file).OK().Matches(`XRC send_first, PSN \d+, to SRQ 16`)
	}
}

func TestXRCBetweenDaemons(t *testing.T) {
	t.Parallel()
	perftest(harness.NewPair(t, harness.TwoDaemons, "hns"), "ib_write_bw -c XRC -s 65536 -n 200")
}

// With several clients the server reaches each one's SRQ through the others' QPs too.
func TestXRCDomainSharedByThreeProcesses(t *testing.T) {
	t.Parallel()
	const command = "ibv_xsrq_pingpong -d {dev} -g {gid} -n 20"
	p := harness.NewPair(t, harness.OneDevice, "mlx5")
	server := p.Server.Start(p.Expand(p.Server, command+" -c 2 -e")...).AwaitListening()
	first := p.Client.Start(p.Expand(p.Client, command+" {server}")...)
	p.Client.Run(p.Expand(p.Client, command+" {server}")...).OK().Contains("success")
	first.Wait().OK().Contains("success")
	server.Wait().OK().Contains("success")
}
