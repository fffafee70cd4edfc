package tests

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"gsiw/tests/internal/harness"
)

func TestRdmaShowsDevices(t *testing.T) {
	t.Parallel()
	h := harness.New(t).Host("--device rxe --device siw")
	h.Run("rdma", "dev").OK().Matches(`^\d+: rxe0: node_type ca .*node_guid \w{4}:`, `^\d+: siw0: node_type rnic `)
	h.Run("rdma", "link").OK().Contains("link rxe0/1 state ACTIVE physical_state LINK_UP netdev "+harness.MainInterface, "link siw0/1 state ACTIVE")
	h.Run("rdma", "link", "show", "rxe0/1").OK().Contains("rxe0/1").Lacks("siw0")
	h.Run("rdma", "system").OK().Contains("copy-on-fork on")
	h.Run("rdma", "statistic", "show", "link", "rxe0/1").OK().Contains("sent_pkts 0")
}

func TestGoLibraryListsDevices(t *testing.T) {
	t.Parallel()
	const guid = ` guid (\w\w:){7}\w\w$`
	harness.New(t).Run("--device rxe --device hns", harness.Go(t, "rdmalinks")).OK().Matches(`^rxe0`+guid, `^hns_0`+guid, `^netns shared$`)
}

func TestRdmaShowsResources(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	h := s.Host("")
	show := func(words string) harness.Result { return h.Run(strings.Fields("rdma resource show " + words)...).OK() }

	server := h.Start("ibv_srq_pingpong", "-g", "1", "-q", "40", "-s", "5000").AwaitListening()
	owner := fmt.Sprintf("pid %d comm ibv_srq_pingpon", server.PID)
	show("").Contains("rxe0: pd 1 cq 1 qp 40 cm_id 0 mr 1 ctx 1 srq 1")
	if qps := show("qp").Matches(`^link rxe0/1 lqpn \d+ .*type RC state INIT .*` + owner); strings.Count(qps.Stdout, "\n") != 40 {
		t.Error("40 QPs should take 40 lines")
	}
	show("cq").Matches(`^dev rxe0 cqn \d+ cqe \d+ users 80 .*` + owner)
	show("mr").Matches(`^dev rxe0 mrn \d+ .*mrlen 5000 .*` + owner)
	show("pd").Matches(`^dev rxe0 pdn \d+ users 42 .*` + owner)
	h.Run("rdma", "statistic", "mr").OK().Matches(`^dev rxe0 mrn \d+`)
	h.Run("rdma", "statistic", "mode").OK().Lacks("rror")

	listener := h.Start("rping", "-s", "-a", harness.MainAddr, "-p", "7174").AwaitListening()
	show("cm_id").Matches(fmt.Sprintf(`state LISTEN ps TCP .*pid %d comm rping src-addr %s:7174`, listener.PID, harness.MainAddr))

	server.Signal(syscall.SIGKILL)
	listener.Signal(syscall.SIGKILL)
	s.Await("killed programs to give everything back", func() bool {
		return strings.Contains(show("").Stdout, "pd 0 cq 0 qp 0 cm_id 0 mr 0 ctx 0 srq 0")
	})
}

func TestRdmaLinkAddIsRefusedWithAdvice(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	for command, advice := range map[string]string{
		"rdma link add rxe_0 type rxe netdev lo": "--device rxe,name=rxe_0,netdev=lo",
		"rdma link delete rxe0":                  "--device",
	} {
		if s.Run("", strings.Fields(command)...).Contains(advice).Status == 0 {
			t.Errorf("%s succeeded", command)
		}
	}
}
