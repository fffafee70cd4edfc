//go:build full

package tests

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"gsiw/control"
	"gsiw/tests/internal/harness"
)

// checkEachSent checks that a report has so many devices, and that each sent at least so many bytes.
func checkEachSent(t *testing.T, report string, devices int, least uint64) {
	t.Helper()
	var status control.Status
	if err := json.Unmarshal([]byte(report), &status); err != nil || len(status.Devices) != devices {
		t.Fatalf("the report has %d devices, want %d: %v", len(status.Devices), devices, err)
	}
	for _, d := range status.Devices {
		if sent := 4 * d.Ports[0].Counters["port_xmit_data"]; sent < least {
			t.Errorf("%s %s sent %d bytes, want at least %d", d.Node, d.Name, sent, least)
		}
	}
}

// The launchers get a host list and no more, but for the flags that undo Debian's ban on UCX and libfabric.
func TestFullClusterMPI(t *testing.T) {
	const hosts = "node0,node1,node2,node3"
	const least = 6 * mpiBlock // three blocks in the alltoall, and as many in the allgather
	inBothModes(t, func(t *testing.T, s *harness.Sandbox, mode clusterMode) {
		prefix := fetch(t, "install-rdma-core", "65", "mpich=5.0", "libfabric=2.6")
		mpich := harness.Compile(t, "cc", "mpi.c", "-I"+prefix+"/include", prefix+"/lib/libmpi.so", "-Wl,-rpath,"+prefix+"/lib")
		for _, job := range [][]string{
			{"mpirun", "-H", hosts, "--mca", "pml", "ucx", harness.Compile(t, "mpicc", "mpi.c")},
			{"mpirun", "-H", hosts, "--mca", "pml", "cm", "--mca", "mtl", "ofi", harness.Compile(t, "mpicc", "mpi.c")},
			{prefix + "/bin/mpirun", "-hosts", hosts, mpich},
		} {
			s.Exec(mode.command("--nodes 4 --device mlx5 --report report", job...)...).OK().Contains("checked 4 ranks")
			checkEachSent(t, s.ReadFile("report"), 4, least)
		}
	})
}

func TestFullClusterGloo(t *testing.T) {
	t.Parallel()
	const largest = 250000 * 4 // as in c/gloo.cc
	s := clusterSandbox(t)
	s.Run("--nodes 8 --each --report report", "sh", "-c", "exec $0 rxe0 ${GSIWD_NODE#node} 8 1",
		harness.Compile(t, "c++", "gloo.cc", "-lgloo", "-pthread")).OK().Contains("checked")
	checkEachSent(t, s.ReadFile("report"), 8, 3*largest)
}

// slurmConfig runs all of Slurm as one unprivileged user, with no cgroups and no munge.
const slurmConfig = `ClusterName=test
SlurmctldHost=a(203.0.113.1)
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
ReturnToService=2
MailProg=/bin/true
PluginDir={plugins}
StateSaveLocation={dir}
SlurmdSpoolDir={dir}/spool-%n
TmpFS={dir}/spool-%n
SlurmctldPidFile={dir}/slurmctld.pid
SlurmdPidFile={dir}/%n.pid
NodeName=a NodeAddr=203.0.113.1 CPUs=2
NodeName=b NodeAddr=203.0.113.2 CPUs=2
PartitionName=all Nodes=a,b Default=YES
`

// startSlurm makes the hosts a and b, and returns the first, on which Slurm's commands work.
func startSlurm(t *testing.T) *harness.Sandbox {
	root := fetch(t, "unpack-packages", "slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins")
	plugins, _ := filepath.Glob(root + "/usr/lib/*/slurm-wlm")
	if len(plugins) != 1 {
		t.Fatalf("%s has these directories of plugins: %q", root, plugins)
	}
	a, b := clusterSandbox(t), clusterSandbox(t)
	a.Join(b, cable, "203.0.113.1/24", "203.0.113.2/24")
	user := strings.TrimSpace(a.Exec("id", "-un").OK().Stdout)
	config := a.WriteFile("slurm.conf", strings.NewReplacer("{user}", user, "{plugins}", plugins[0], "{dir}", a.Dir).Replace(slurmConfig))
	a.Exec("mkdir", "spool-a", "spool-b").OK()
	a.WriteFile("cgroup.conf", "CgroupPlugin=cgroup/v1\n") // slurmd loads one in any case, and that of v2 calls systemd
	for name, s := range map[string]*harness.Sandbox{"a": a, "b": b} {
		s.Admin("ip", "link", "delete", harness.MainInterface)
		s.Do(func() error { return unix.Unshare(unix.CLONE_NEWUTS) })
		s.Do(func() error { return unix.Sethostname([]byte(name)) })
		s.Env = append(s.Env, "SLURM_CONF="+config, "LD_LIBRARY_PATH="+plugins[0],
			"PATH="+root+"/usr/bin:"+filepath.Dir(harness.Gsiwd(t))+":/usr/bin:/bin")
	}
	a.Start(root+"/usr/sbin/slurmctld-wlm", "-D").AwaitListening()
	for _, s := range []*harness.Sandbox{a, b} {
		s.Start(root+"/usr/sbin/slurmd-wlm", "-D", "-d", root+"/usr/sbin/slurmstepd-wlm").AwaitListening()
	}
	return a
}

func TestFullSlurm(t *testing.T) {
	t.Parallel()
	s, program := startSlurm(t), harness.Compile(t, "mpicc", "mpi.c")
	// These two hosts have one boot id, so UCX must be told not to share memory.
	s.Env = append(s.Env, "OMPI_MCA_pml=ucx", "UCX_TLS=rc,self")
	for name, launcher := range map[string]string{"srun": "srun -N2 -n4 --mpi=pmix", "mpirun": "salloc -N2 -n4 mpirun --bind-to none"} {
		s.Exec("sh", "-c", fmt.Sprintf("%s gsiwd run --shared --device mlx5,listen=%s --report %s-%%h -- %s", launcher, cable, name, program)).
			OK().Contains("checked 4 ranks")
		for _, host := range []string{"a", "b"} {
			checkEachSent(t, s.ReadFile(name+"-"+host), 1, 12*mpiBlock) // which takes both its ranks
		}
	}

	s.Exec("sh", "-c", prelude+`
		srun -N2 -n4 gsiwd run --shared sh -c 'touch up.$SLURM_PROCID; until ibv_devinfo | grep -q PORT_DOWN; do sleep 0.1; done' &
		await test -e up.0 -a -e up.1 -a -e up.2 -a -e up.3
		srun --jobid $(squeue -ho %i -t running) --overlap -N2 --ntasks-per-node=1 gsiwd inject port-down
		wait $!`).OK().Contains("(port-down) fired")
}
