//go:build full

package tests

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
)

const cephFSID = "00000000-0000-4000-8000-000000000001"

// cephConfig is for one monitor. It has far fewer buffers than Ceph's default, which is
// 4 GiB for each process.
const cephConfig = `[global]
fsid = ` + cephFSID + `
mon_host = v2:{server}:3300
auth_cluster_required = none
auth_service_required = none
auth_client_required = none
run_dir = .
crash_dir = .
log_file =
mon_cluster_log_file = cluster.log
mon_data = mon
mon_data_avail_crit = 0
osd_data = osd$id
debug_rocksdb = 0
osd_class_dir = {lib}/rados-classes
erasure_code_dir = {lib}/ceph/erasure-code
plugin_dir = {lib}/ceph

ms_type = async+rdma
ms_async_rdma_device_name = {dev}
ms_async_rdma_gid_idx = {gid}
ms_async_rdma_buffer_size = 32768
ms_async_rdma_send_buffers = 256
ms_async_rdma_receive_buffers = 4096
ms_async_rdma_receive_queue_len = 256
`

// cephAlone adds one OSD, which keeps its objects in memory.
const cephAlone = `public_addr = %s
ms_async_rdma_support_srq = %v
osd_objectstore = memstore
osd_pool_default_size = 1
`

// cephReplicated adds OSDs that keep three copies in files, and soon miss each other.
const cephReplicated = `public_network = 198.18.0.0/23
bluestore_block_size = 1073741824
osd_heartbeat_interval = 1
osd_heartbeat_grace = 4
osd_mon_report_interval = 1
osd_max_markdown_count = 1000
mon_osd_adjust_heartbeat_grace = false
paxos_propose_interval = 0.1
`

// installCeph gives a sandbox's programs a configuration: cephConfig for a monitor at server,
// with more lines. It returns a function that makes the arguments of one of Ceph's commands.
func installCeph(t *testing.T, s *harness.Sandbox, server, device, gid, more string) func(format string, args ...any) []string {
	s.NeedNamespace()
	root := fetch(t, "unpack-packages", "ceph-mon", "ceph-osd", "ceph-base", "ceph-common")
	usr := root + "/usr"
	classes, _ := filepath.Glob(usr + "/lib/*/rados-classes")
	if len(classes) != 1 {
		t.Fatalf("%s has these directories of Ceph's classes: %q", usr, classes)
	}
	lib := filepath.Dir(classes[0])
	config := strings.NewReplacer("{server}", server, "{dev}", device, "{gid}", gid, "{lib}", lib).Replace(cephConfig)
	s.Env = append(s.Env, "LD_LIBRARY_PATH="+lib+":"+lib+"/ceph:"+root+"/lib/"+filepath.Base(lib),
		"PYTHONPATH="+usr+"/lib/python3/dist-packages", "CEPH_CONF="+s.WriteFile("ceph.conf", config+more))
	return func(format string, args ...any) []string {
		return strings.Fields(usr + "/bin/" + fmt.Sprintf(format, args...))
	}
}

// A client on one daemon stores an object in a cluster on another, and reads it back.
func TestFullCephPutAndGet(t *testing.T) {
	const size = 8 << 20
	forEachCapable(t, "roce listen", func(t *testing.T, p provider) {
		pair := harness.NewPair(t, harness.TwoDaemons, p.spec)
		cluster, client := pair.Server, pair.Client
		_, noSRQ := p.omissions(t)["srq"]
		ceph := installCeph(t, pair.Sandbox, cluster.Addr, cluster.Device, pair.GID(), fmt.Sprintf(cephAlone, cluster.Addr, !noSRQ))

		pair.Exec("mkdir", "mon", "osd0").OK()
		cluster.Run(ceph("ceph-mon -i a --mkfs")...).OK()
		cluster.Start(ceph("ceph-mon -i a -d")...).AwaitListening()
		client.Run(ceph("ceph osd create")...).OK()
		cluster.Run(ceph("ceph-osd -i 0 --mkfs")...).OK()
		cluster.Start(ceph("ceph-osd -i 0 -d")...)
		client.Run(ceph("ceph osd pool create pool 1")...).OK()

		object := noise(size)
		client.Run(ceph("rados -p pool put object %s", pair.WriteFile("put", object))...).OK()
		checkSent(t, client, size)
		client.Run(ceph("rados -p pool get object got")...).OK()
		checkSent(t, cluster, size)
		if pair.ReadFile("got") != object {
			t.Error("the object has changed")
		}
	})
}

// The monitor and the client are on node0, and OSD n is on node n+1. Each fault strikes the
// OSD that leads the pool. The other two must take over, and later bring it up to date.
func TestFullCephSurvivesNodeFaults(t *testing.T) {
	const osds, size = 3, 1 << 20
	t.Parallel()
	s := harness.New(t)
	ceph := installCeph(t, s, "198.18.0.1", "mlx5_0", "3", cephReplicated)
	h := s.Host("--nodes 4 --device mlx5")
	node := func(osd int) string { return fmt.Sprint("node", osd+1) }
	startOSD := func(osd int, flag string) *harness.Process {
		return h.Start(append([]string{"gsiwd", "on", node(osd), "--"}, ceph("ceph-osd -i %d %s", osd, flag)...)...)
	}
	// awaitActing returns the OSD that leads the pool's one placement group, once n serve it.
	awaitActing := func(n int) int {
		var group struct {
			Acting  []int
			Primary int `json:"acting_primary"`
		}
		s.Await(fmt.Sprint(n, " OSDs to serve the pool"), func() bool {
			h.Run(ceph("ceph osd map pool object -f json")...).OK().JSON(&group)
			return len(group.Acting) == n
		})
		return group.Primary
	}
	objects := map[string]string{}
	putOneAndGetAll := func(name string) {
		objects[name] = noise(size)
		h.Run(ceph("rados -p pool put %s %s", name, s.WriteFile("put", objects[name]))...).OK()
		for name, want := range objects {
			if h.Run(ceph("rados -p pool get %s got", name)...).OK(); s.ReadFile("got") != want {
				t.Fatalf("the object %q has changed", name)
			}
		}
	}

	s.Exec("mkdir", "mon", "osd0", "osd1", "osd2").OK()
	h.Run(ceph("ceph-mon -i a --mkfs")...).OK()
	h.Start(ceph("ceph-mon -i a -d")...).AwaitListening()
	for osd := range osds {
		h.Run(ceph("ceph osd create")...).OK()
		startOSD(osd, "--mkfs").Wait().OK()
		startOSD(osd, "-d")
	}
	h.Run(ceph("ceph osd pool create pool 1")...).OK()
	leader := awaitActing(osds)
	putOneAndGetAll("first")

	for _, fault := range []string{"partition,nodes=", "kill,node=", "freeze,node="} {
		h.Run("gsiwd", "inject", fault+node(leader)).OK()
		putOneAndGetAll(fault)
		if awaitActing(osds-1) == leader {
			t.Fatalf("OSD %d still leads after %s", leader, fault)
		}
		h.Run("gsiwd", "clear").OK()
		if strings.HasPrefix(fault, "kill") {
			startOSD(leader, "-d")
		}
		leader = awaitActing(osds)
		putOneAndGetAll("after-" + fault)
	}
	for osd := range osds {
		counter := h.Run("gsiwd", "on", node(osd), "cat", "/sys/class/infiniband/mlx5_0/ports/1/counters/port_rcv_data").OK().Stdout
		if words, _ := strconv.Atoi(strings.TrimSpace(counter)); 4*words < size {
			t.Errorf("%s received only %d bytes by RDMA", node(osd), 4*words)
		}
	}
}
