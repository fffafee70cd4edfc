//go:build full

package tests

import (
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
)

func TestFullEfaOnNewLibfabric(t *testing.T) {
	t.Parallel()
	prefix := fetch(t, "install-rdma-core", "65", "mpich=5.0", "libfabric=2.6")
	// fi_pingpong takes the fabric efa-direct, which has single packets only. MPICH takes the whole protocol.
	t.Run("mpich", func(t *testing.T) {
		program := harness.Compile(t, "cc", "mpi.c", "-I"+prefix+"/include", prefix+"/lib/libmpi.so", "-Wl,-rpath,"+prefix+"/lib")
		p := harness.NewPair(t, harness.OneDevice, "efa,memlock=unlimited", "--check")
		p.NeedNamespace()
		p.Server.Run(strings.Fields(efaAlone + "MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=efa MPIR_CVAR_NOLOCAL=1 " + prefix + "/bin/mpiexec -n 4 " + program)...).
			OK().Contains("checked 4 ranks")
		checkSent(t, p.Server, mpiPayload)
	})
	for endpoint, size := range map[string]string{"rdm": "8192", "dgram": "1024"} {
		t.Run(endpoint, func(t *testing.T) {
			p := harness.NewPair(t, harness.OneDevice, "efa,reorder=on")
			p.NeedNamespace()
			efaPingpong(p, "LD_LIBRARY_PATH="+prefix+"/lib", endpoint, size)
			checkSent(t, p.Client, 5000)
		})
	}
}

func TestFullEfaOnUCX(t *testing.T) {
	t.Parallel()
	program := fetch(t, "install-rdma-core", "65", "ucx=1.22") + "/bin/ucx_perftest"
	for _, test := range []string{"am_lat -D bcopy -s 2000", "put_bw -D zcopy -s 65536", "get -D zcopy -s 65536"} {
		t.Run(strings.Fields(test)[0], func(t *testing.T) {
			p := harness.NewPair(t, harness.OneDevice, "efa,reorder=on")
			p.NeedNamespace()
			ucxPerftest(p, program+" -d {dev}:1 -x srd -t "+test)
			checkSent(t, p.Client, 20*2000)
		})
	}
}

func TestFullEfaMPIOnNodes(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string]string{
		"plain":      "--device efa",
		"loss":       "--device efa --fault drop,prob=1%",
		"reordering": "--device efa,reorder=on --fault reorder,prob=5%",
	} {
		t.Run(name, func(t *testing.T) {
			s := clusterSandbox(t)
			s.Run("--nodes 8 "+flags, "sh", "-c", `mpirun -H $GSIWD_NODES --bind-to none --mca mpi_yield_when_idle 1 --mca btl self `+
				`--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include efa `+harness.Compile(t, "mpicc", "mpi.c")+
				` && cat /sys/class/infiniband/efa_0/ports/1/hw_counters/tx_bytes`).OK().Matches(`checked 8 ranks`, `^\d{7,}$`)
		})
	}
}

// Generic tests skip what needs RC.
func TestFullEfaPyverbs(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	runner := s.WriteFile("run.py", readSource(t, "pyverbs/run.py"))
	verdicts := pyverbsVerdicts(s.Run("--device efa", runner, "--dev", "efa_0", "--gid", "0").OK().Stdout)
	for name, verdict := range verdicts {
		if verdict != "pass" && (verdict != "skip" || strings.HasPrefix(name, "test_efa")) {
			t.Errorf("%s: %s", name, verdict)
		}
	}
	if verdicts["test_efa_srd.QPSRDTestCase.test_qp_ex_srd_send"] == "" {
		t.Error("the tests of efa did not run")
	}
}
