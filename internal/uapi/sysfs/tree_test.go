package sysfs

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"gsiw/internal/uapi/ibdev"
	"gsiw/verbs"
)

func softwareDevice() ibdev.Device {
	return ibdev.Device{Name: "rxe0", GUID: 0x5054c0fffe000202, ABI: 2, Description: "rxe", Ports: []ibdev.Port{{
		Up: true, CapFlags: 0x10000, Width: 1, Speed: 1, Netdev: ibdev.Netdev{Name: "eth0", Index: 2},
		GIDs:       []verbs.GID{{}, verbs.GIDOf(netip.MustParseAddr("192.0.2.2"))},
		HWCounters: []ibdev.Counter{{Name: "sent_pkts", Value: 7}},
	}}}
}

func show(t *testing.T, tree *Tree, devices ...ibdev.Device) *Tree {
	t.Helper()
	if tree == nil {
		var err error
		if tree, err = New(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = tree.Close() })
	}
	if err := tree.Show(devices); err != nil {
		t.Fatal(err)
	}
	return tree
}

const absent = "(absent)"

// expect checks files' content, and links' targets.
func expect(t *testing.T, tree *Tree, dir string, want map[string]string) {
	t.Helper()
	for name, value := range want {
		name = filepath.Join(tree.Root(), dir, name)
		got := absent
		if target, err := os.Readlink(name); err == nil {
			got = "-> " + target
		} else if text, err := os.ReadFile(name); err == nil {
			got = strings.TrimSuffix(string(text), "\n")
		}
		if got != value {
			t.Errorf("%s is %q, want %q", name, got, value)
		}
	}
}

// The values are those of Linux 6.12.
func TestSoftwareDevice(t *testing.T) {
	tree := show(t, nil, softwareDevice())
	expect(t, tree, "dev/infiniband", map[string]string{"uverbs0": "231:192", "rdma_cm": "10:260"})
	expect(t, tree, "sys/class", map[string]string{
		"infiniband/rxe0":                      "-> ../../devices/virtual/infiniband/rxe0",
		"infiniband_verbs/abi_version":         "6",
		"infiniband_verbs/uverbs0/abi_version": "2",
		"infiniband_verbs/uverbs0/ibdev":       "rxe0",
		"misc/rdma_cm/abi_version":             "4",
	})
	expect(t, tree, "sys/class/infiniband/rxe0", map[string]string{
		"subsystem":                     "-> ../../../../class/infiniband",
		"node_guid":                     "5054:c0ff:fe00:0202",
		"node_type":                     "1: CA",
		"parent":                        "eth0",
		"device/modalias":               absent,
		"device/net/eth0/ifindex":       "2",
		"ports/1/cap_mask":              "0x00010000",
		"ports/1/gids/1":                "0000:0000:0000:0000:0000:ffff:c000:0202",
		"ports/1/gid_attrs/types/0":     "",
		"ports/1/gid_attrs/types/1":     "RoCE v2",
		"ports/1/hw_counters/sent_pkts": "7",
		"ports/1/rate":                  "2.5 Gb/sec (1X SDR)",
		"ports/1/state":                 "4: ACTIVE",
	})
}

func TestPCIDevice(t *testing.T) {
	d := softwareDevice()
	d.Name, d.Number, d.PCI = "hns_0", 1, &ibdev.PCI{Vendor: 0x19e5, Device: 0xa228, Driver: "hns3"}
	d.Ports[0].Width, d.Ports[0].Speed = 2, 32
	expect(t, show(t, nil, d), "sys/class", map[string]string{
		"infiniband/hns_0":                          "-> ../../devices/pci0e00:00/0e00:00:01.0/infiniband/hns_0",
		"infiniband/hns_0/device":                   "-> ../../../0e00:00:01.0",
		"infiniband/hns_0/device/modalias":          "pci:v000019E5d0000A228sv000019E5sd00000000bc02sc00i00",
		"infiniband/hns_0/device/net/eth0/dev_port": "0",
		"infiniband/hns_0/device/driver":            "-> ../../../bus/pci/drivers/hns3",
		"infiniband/hns_0/ports/1/rate":             "100 Gb/sec (4X EDR)",
		"infiniband_verbs/uverbs1/device/vendor":    "0x19e5",
	})
}

func TestChanges(t *testing.T) {
	d := softwareDevice()
	tree := show(t, nil, d)
	p := &d.Ports[0]
	p.Up, p.GIDs[0], p.GIDs[1] = false, p.GIDs[1], p.GIDs[0]
	expect(t, show(t, tree, d), "sys/class/infiniband/rxe0/ports/1", map[string]string{
		"state": "1: DOWN", "gid_attrs/ndevs/0": "eth0", "gid_attrs/ndevs/1": "",
	})
	expect(t, show(t, tree), ".", map[string]string{
		"sys/class/infiniband/rxe0": absent, "dev/infiniband/uverbs0": absent, "dev/infiniband/rdma_cm": "10:260",
	})
	expect(t, show(t, tree, d), ".", map[string]string{"sys/class/infiniband/rxe0/node_desc": "rxe"})

	if err := tree.Close(); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(tree.Root()); !os.IsNotExist(err) {
		t.Errorf("the tree is there after Close: %v", err)
	}
}

func TestOnlyAbandonedTreesAreRemoved(t *testing.T) {
	parent, past := t.TempDir(), time.Now().Add(-time.Hour)
	for name, c := range map[string]struct{ old, locked, kept bool }{
		rootPrefix + "dead":  {old: true},
		rootPrefix + "live":  {old: true, locked: true, kept: true},
		rootPrefix + "young": {kept: true},
		"unrelated":          {old: true, kept: true},
	} {
		name = filepath.Join(parent, name)
		err := os.Mkdir(name, 0o700)
		if c.old && err == nil {
			err = os.Chtimes(name, past, past)
		}
		var lock *os.File
		if c.locked && err == nil {
			lock, err = lockDir(name)
		}
		if err != nil {
			t.Fatal(err)
		}
		removeAbandoned(parent)
		if _, err := os.Stat(name); (err == nil) != c.kept {
			t.Errorf("%s: kept = %v, want %v", name, err == nil, c.kept)
		}
		_ = lock.Close()
	}
}

func TestCPUSet(t *testing.T) {
	for n, want := range map[int]string{1: "1 0", 2: "3 0-1", 32: "ffffffff 0-31", 72: "ff,ffffffff,ffffffff 0-71"} {
		if mask, list := cpuSet(n); mask+" "+list != want {
			t.Errorf("%d CPUs are %s and %s, want %s", n, mask, list, want)
		}
	}
}
