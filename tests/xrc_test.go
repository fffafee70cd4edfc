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
