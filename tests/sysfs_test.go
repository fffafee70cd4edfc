package tests

import (
	"strconv"
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
)

func TestSysfsWithShellTools(t *testing.T) {
	t.Parallel()
	h := harness.New(t).Host("")
	const class = "/sys/class/infiniband"
	h.Run("realpath", class+"/rxe0").OK().Matches(`^/sys/devices/virtual/infiniband/rxe0$`)
	h.Run("ls", "-l", class).OK().Matches(`^l.* rxe0 -> \.\./\.\./devices/virtual/infiniband/rxe0$`).Lacks("ls:")
	h.Run("ls", "-l", "/dev/infiniband").OK().Matches(`^crw.* 231, +192 .* uverbs0$`, `^crw.* 10, +260 .* rdma_cm$`).Lacks("ls:")
	h.Run("find", class+"/rxe0/", "-type", "f").OK().Contains(class+"/rxe0/ports/1/gids/1\n", class+"/rxe0/node_guid\n")
	h.Run("sh", "-c", "cat "+class+"/*/ports/*/state").OK().Contains("4: ACTIVE")
	h.Run("ls", class+"/rxe0/device/net").OK().Contains(harness.MainInterface)
}

func portCounter(t *testing.T, e harness.Endpoint, name string) int {
	n, err := strconv.Atoi(strings.TrimSpace(e.Run("cat", "/sys/class/infiniband/"+e.Device+"/ports/1/"+name).OK().Stdout))
	if err != nil {
		t.Fatal(err)
	}
	return n
}

func TestSysfsCountersAreFresh(t *testing.T) {
	t.Parallel()
	p := harness.NewPair(t, harness.TwoDevices, "rxe")
	if n := portCounter(t, p.Client, "hw_counters/sent_pkts"); n != 0 {
		t.Errorf("an unused device has sent %d packets", n)
	}
	pingpong(p, "ibv_ud_pingpong -g 1 -e")
	for _, name := range []string{"hw_counters/sent_pkts", "hw_counters/rcvd_pkts", "counters/port_xmit_packets"} {
		if n := portCounter(t, p.Client, name); n != 30 {
			t.Errorf("%s is %d after 30 datagrams each way", name, n)
		}
	}
}
