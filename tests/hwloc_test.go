package tests

import (
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
)

// cardIDs gives the PCI identity of each hardware profile.
var cardIDs = map[string]string{
	"hns": "19e5:a226", "irdma": "8086:1592", "irdma,transport=iwarp": "8086:1592", "mlx5": "15b3:1017",
	"efa": "1d0f:efa2", "qedr": "1077:8070", "qedr,transport=iwarp": "1077:8070", "zxdh": "1cf2:8049",
}

func TestToolsFindTheCard(t *testing.T) {
	t.Parallel()
	for spec, id := range cardIDs {
		t.Run(spec, func(t *testing.T) {
			t.Parallel()
			h := harness.New(t).Host("--device " + spec + ",name=card")
			h.Run("lstopo-no-graphics", "-v").OK().Matches(`PCI .*busid=0e00:00:00\.0 id=` + id + ` class=0200.* link=31\.51GB/s.*\n(.*Net.*\n)?.*OpenFabrics .*NodeGUID=.*"card"`)
			h.Run("lspci", "-nvD", "-s", "0e00::").OK().Matches(`^0e00:00:00\.0 0200: `+id, `Memory at \w+ \(64-bit, prefetchable\) \[size=32M\]`, `Kernel driver in use: \w+`)
		})
	}
}

func TestHostsEntriesStayBesideOurs(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	h := s.Host("--device hns")
	for dir, ours := range map[string]string{
		"/dev": "infiniband", "/sys/class": "infiniband_verbs", "/sys/class/misc": "rdma_cm", "/sys/devices": "pci0e00:00",
		"/sys/dev/char": "231:192", "/sys/bus/pci/devices": "0e00:00:00.0",
	} {
		listing := h.Run("ls", "-l", dir).OK().Matches(` ` + ours + `( ->|$)`).Lacks("ls:")
		for name := range strings.FieldsSeq(s.Exec("ls", dir).Stdout) {
			if !strings.Contains(name, "infiniband") && !strings.HasPrefix(name, "231:") {
				listing.Contains(" " + name)
			}
		}
	}
	h.Run("find", "/dev", "-path", "/dev/shm", "-prune", "-o", "-type", "c", "-print").Contains("/dev/infiniband/uverbs0\n", "/dev/null\n")
	h.Run("find", "/sys/devices", "-name", "node_guid").Contains("/sys/devices/pci0e00:00/0e00:00:00.0/infiniband/hns_0/node_guid\n")
	h.Run("sh", "-c", "cd /sys/class && echo infini*").OK().Contains("infiniband infiniband_verbs\n")
	h.Run("ls", "/sys/class/net/"+harness.MainInterface+"/device/infiniband").OK().Contains("hns_0")
}
