//go:build full

package tests

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
)

const cephFSID = "00000000-0000-4000-8000-000000000001"

// cephConfig is for one monitor, and one OSD that keeps its objects in memory. It has
// far fewer buffers than Ceph's default, which is 4 GiB for each process.
const cephConfig = `[global]
fsid = ` + cephFSID + `
mon_host = v2:{server}:3300
public_addr = {server}
auth_cluster_required = none
auth_service_required = none
auth_client_required = none
run_dir = .
crash_dir = .
log_file =
mon_cluster_log_file = cluster.log
mon_data = mon
mon_data_avail_crit = 0
osd_data = osd
osd_objectstore = memstore
osd_pool_default_size = 1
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

// A client on one daemon stores an object in a cluster on another, and reads it back.
func TestFullCephPutAndGet(t *testing.T) {
	const size = 8 << 20
	forEachCapable(t, "roce listen", func(t *testing.T, p provider) {
		root := fetch(t, "unpack-packages", "ceph-mon", "ceph-osd", "ceph-base", "ceph-common")
		usr := root + "/usr"
		classes, _ := filepath.Glob(usr + "/lib/*/rados-classes")
		if len(classes) != 1 {
			t.Fatalf("%s has these directories of Ceph's classes: %q", usr, classes)
		}
		lib := filepath.Dir(classes[0])
		pair := harness.NewPair(t, harness.TwoDaemons, p.spec)
		pair.NeedNamespace()
		cluster, client := pair.Server, pair.Client
		_, noSRQ := p.omissions(t)["srq"]
		config := strings.NewReplacer("{server}", cluster.Addr, "{dev}", cluster.Device, "{gid}", pair.GID(), "{lib}", lib).Replace(cephConfig)
		pair.Env = append(pair.Env, "LD_LIBRARY_PATH="+lib+":"+lib+"/ceph:"+root+"/lib/"+filepath.Base(lib),
			"PYTHONPATH="+usr+"/lib/python3/dist-packages",
			"CEPH_CONF="+pair.WriteFile("ceph.conf", config+fmt.Sprintln("ms_async_rdma_support_srq =", !noSRQ)))
		ceph := func(command string) []string { return strings.Fields(usr + "/bin/" + command) }

		pair.Exec("mkdir", "mon", "osd").OK()
		cluster.Run(ceph("ceph-mon -i a --mkfs")...).OK()
		cluster.Start(ceph("ceph-mon -i a -d --debug_rocksdb 0")...).AwaitListening()
		client.Run(ceph("ceph osd create")...).OK()
		cluster.Run(ceph("ceph-osd -i 0 --mkfs")...).OK()
		cluster.Start(ceph("ceph-osd -i 0 -d")...)
		client.Run(ceph("ceph osd pool create pool 1")...).OK()

		object := noise(size)
		client.Run(ceph("rados -p pool put object " + pair.WriteFile("put", object))...).OK()
		checkSent(t, client, size)
		client.Run(ceph("rados -p pool get object got")...).OK()
		checkSent(t, cluster, size)
		if pair.ReadFile("got") != object {
			t.Error("the object has changed")
		}
	})
}
