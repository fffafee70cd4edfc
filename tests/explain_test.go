package tests

import (
	"regexp"
	"testing"

	"gsiw/internal/wiretest"
	"gsiw/tests/internal/harness"
)

func TestExplainCapture(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	rnr := s.WriteFile("rnr.pcap", string(wiretest.File(t, "rxe-rnr")))
	rping := s.WriteFile("rping.pcap", string(wiretest.File(t, "rxe-rping")))
	badKey := s.WriteFile("badkey.pcap", string(wiretest.File(t, "siw-badkey")))

	s.Exec("gsiwd", "explain", rnr, "--errors").OK().Contains("no receive was posted", "6 of 8 events")
	s.Exec("gsiwd", "explain", "--qpn", "0x1b", rping).OK().Contains("RC read_request", "24 of 29 events").Lacks("CM REQ")
	s.Exec("sh", "-c", "gzip < "+badKey+" | gsiwd explain -").OK().Contains("MPA request", "RDMAP: invalid STag")
	s.Exec("gsiwd", "explain", s.WriteFile("notes", "hello")).Exits(125).Contains("notes: the file is not a trace, pcap or pcapng")
	s.Exec("gsiwd", "explain").Exits(125).Contains("one FILE")
}

func TestExplainMergesTwoDaemons(t *testing.T) {
	t.Parallel()
	for profile, send := range map[string]string{"rxe": "RC send_only", "siw": "send"} {
		s := harness.New(t)
		server := s.Host("--trace server.jsonl --device " + profile + ",listen=127.0.0.2")
		client := s.Host("--trace client.jsonl --device " + profile + ",listen=127.0.0.3")
		listener := server.Start("rdma_server").AwaitListening()
		client.Run("rdma_client", "-s", "127.0.0.2").OK()
		listener.Wait().OK()
		client.Stop().OK()
		server.Stop().OK()

		story := s.Exec("gsiwd", "explain", "client.jsonl", "server.jsonl").OK().Lacks("> 127.0.0.2 QP", "127.0.0.3 QP")
		sent := regexp.MustCompile(`client \w+ QP \d+ > server \w+ QP \d+ +#(\d+) `+send+`, .*payload 16\b`).FindAllStringSubmatch(story.Stdout, -1)
		if len(sent) == 0 {
			t.Fatalf("the client's message is missing from\n%s", story.Stdout)
		}
		s.Exec("gsiwd", "explain", "--request", sent[0][1], "client.jsonl", "server.jsonl").OK().
			Matches(`> client .* WQE: send of 16 bytes`, `server .* CQE: recv SUCCESS, 16 bytes`, `client .* CQE: send SUCCESS`)
	}
}

func TestExplainNamesNodes(t *testing.T) {
	t.Parallel()
	s := clusterSandbox(t)
	s.Run("--nodes 3 --trace run.jsonl --fault partition,nodes=node2,after=0", harness.C(t, "sweep_subject")).OK()
	s.Exec("gsiwd", "explain", "run.jsonl").OK().Matches(`node0 rxe0 QP \d+ > node0 rxe0 QP \d+ +#1 RC write_only`)
	s.Exec("gsiwd", "explain", "--node", "node2", "run.jsonl").OK().Matches(`node2 +fault: partition`, `^2 of \d+ events`)
	s.Exec("gsiwd", "explain", "--node", "node3", "run.jsonl").Exits(125).Contains("the nodes are node0, node1, node2")
}
