//go:build full

package tests

import (
	"crypto/rand"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
)

// forEachCapable runs a subtest on each provider that meets the needs. They take turns,
// since each is several busy processes.
func forEachCapable(t *testing.T, needs string, test func(*testing.T, provider)) {
	t.Parallel()
	for _, p := range providers {
		if !p.unpackaged {
			t.Run(p.spec, func(t *testing.T) {
				p.skipIfWithout(t, strings.Fields(needs)...)
				test(t, p)
			})
		}
	}
}

// fetch runs a script that puts programs in a cache directory, and returns its path.
func fetch(t *testing.T, script string, args ...string) string {
	t.Helper()
	var problems strings.Builder
	cmd := exec.Command("../scripts/"+script, args...)
	cmd.Stderr = &problems
	prefix, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, &problems)
	}
	return strings.TrimSpace(string(prefix))
}

// noise returns bytes that no program can compress.
func noise(n int) string {
	b := make([]byte, n)
	_, _ = rand.Read(b) // it never fails
	return string(b)
}

func TestFullGlooAllreduce(t *testing.T) {
	const ranks, largest = 4, 250000 * 4 // as in c/gloo.cc
	forEachCapable(t, "roce write_imm listen", func(t *testing.T, p provider) {
		pair := harness.NewPair(t, harness.TwoDaemons, p.spec)
		pair.NeedNamespace()
		program := harness.Compile(t, "c++", "gloo.cc", "-lgloo", "-pthread")
		var running []*harness.Process
		for rank := range ranks {
			e := []harness.Endpoint{pair.Server, pair.Client}[rank%2]
			running = append(running, e.Start(program, e.Device, strconv.Itoa(rank), strconv.Itoa(ranks), pair.GID()))
		}
		for _, rank := range running {
			rank.Wait().OK().Contains("checked")
		}
		checkSent(t, pair.Server, 6*largest)
		checkSent(t, pair.Client, 6*largest)
	})
}

// conda-forge's MPICH brings its own libfabric and rdma-core. Its hwloc must find
// the card on the PCI bus.
func TestFullMPICH(t *testing.T) {
	forEachCapable(t, "roce", func(t *testing.T, p provider) {
		prefix := fetch(t, "install-rdma-core", "65", "mpich=5.0", "libfabric=2.6")
		program := harness.Compile(t, "cc", "mpi.c", "-I"+prefix+"/include", prefix+"/lib/libmpi.so", "-Wl,-rpath,"+prefix+"/lib")
		pair := harness.NewPair(t, harness.OneDevice, p.spec)
		pair.NeedNamespace()
		pair.Env = append(pair.Env, "MPIR_CVAR_CH4_NETMOD=ofi", "FI_PROVIDER=verbs;ofi_rxm", "MPIR_CVAR_NOLOCAL=1")
		pair.Env = append(pair.Env, frameworkSettings[p.library]...)
		pair.Server.Run(prefix+"/bin/mpiexec", "-n", "4", program).OK().Contains("checked 4 ranks")
		checkSent(t, pair.Server, mpiPayload)
	})
}
