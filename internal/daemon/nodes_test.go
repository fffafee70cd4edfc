package daemon

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"

	"gsiw/internal/netdev"
	"gsiw/internal/spec"
)

func newNodes(t *testing.T, enforce func(NodeStates)) *Daemon {
	devices, err := spec.ParseAll([]string{"rxe"})
	if err != nil {
		t.Fatal(err)
	}
	opts := Options{Enforce: enforce, Log: zap.NewNop()}
	for i := range byte(3) {
		eth := netdev.Interface{Name: "eth0", Index: 2, Addrs: []netip.Prefix{netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, 0, i + 1}), 24)}}
		opts.Nodes = append(opts.Nodes, Node{Name: fmt.Sprint("node", i), Devices: devices, Interfaces: []netdev.Interface{eth}})
	}
	d, err := New(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := d.Close(); err != nil {
			t.Error(err)
		}
	})
	return d
}

func TestFaultsOfNodesAreEnforcedBeforeTheReply(t *testing.T) {
	var enforced NodeStates
	d := newNodes(t, func(s NodeStates) { enforced = s })
	expect := func(want string) {
		t.Helper()
		_, err := os.Stat(filepath.Join(d.Node(1).Root(), "dev/infiniband/uverbs0"))
		if got := fmt.Sprint(enforced, d.Status().Nodes, err == nil); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	if _, err := d.Inject("kill,node=node1", "freeze,node=node2", "partition,nodes=node0+node2"); err != nil {
		t.Fatal(err)
	}
	expect("{[false true false] [false false true] [[true false true]]} [{node0 running} {node1 killed} {node2 frozen}] false")
	d.change(func() { _, _ = d.clear(nil) })
	expect("{[false false false] [false false false] []} [{node0 running} {node1 running} {node2 running}] true")
	if d.rack.Switch.Separated != nil {
		t.Error("a whole cluster still pays for partitions")
	}
}

func TestRulesKeepToTheNodesThatExist(t *testing.T) {
	d := newNodes(t, nil)
	for rule, want := range map[string]string{
		"drop,node=node3":                   `no node "node3"; the nodes are node0, node1, node2`,
		"kill,node=node1+x":                 `no node "x"`,
		"partition,nodes=node0+node1+node2": "every node",
		"reset,dev=siw0":                    "the devices are rxe0\n",
	} {
		if _, err := d.Inject(rule); !strings.Contains(fmt.Sprintln(err), want) {
			t.Errorf("%s: %v", rule, err)
		}
	}
	if _, err := d.Inject("remove,node=node2"); err != nil {
		t.Fatal(err)
	}
	for _, dev := range d.Status().Devices {
		if dev.Up == (dev.Node == "node2") {
			t.Errorf("%s of %s is %s", dev.Name, dev.Node, dev.State)
		}
	}
}
