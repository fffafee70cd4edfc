package tests

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"gsiw/tests/internal/harness"
	"gsiw/verbs"
)

// providers is the table that every test "over every profile" runs on. The rows
// of a vendor are in provider_NAME_test.go.
var providers = slices.Concat(
	softwareProviders,
	hnsProviders,
	qedrProviders,
	irdmaProviders,
	zxdhProviders,
	mlx5Providers,
)

// A provider is a device, and what its provider library can do on it.
type provider struct {
	spec    string
	library string // the start of its file's name, such as "librxe"
	iWARP   bool
	xrc     bool
	// unpackaged marks a library that only GSIW_TEST_RDMA_CORE can supply.
	unpackaged bool

	// without says what is left out, and why. A key is the name or a need of one of
	// providerPrograms, of a case of c/verbs.c, or of a fault scenario.
	without map[string]string
	// fixedIn gives the version of rdma-core from which an entry of without lapses.
	fixedIn map[string]int
	// lostIn gives the version before which one does not apply.
	lostIn map[string]int
	// standIns are what the card may report in place of a status that IBTA asks for.
	standIns map[verbs.Status]verbs.Status

	// sendCodes and recvCodes are the provider's status tables: what it makes of
	// each raw code. With vendorErr it also passes the code on.
	sendCodes, recvCodes map[uint32]verbs.Status
	vendorErr            bool
	// statuses are those that it can report with no code.
	statuses []verbs.Status
}

// missing reports whether the library is unpackaged, and was not supplied.
func (p provider) missing() bool {
	return p.unpackaged && (harness.RDMACore() == "" || len(rdmaCoreFiles(p.library+"*.so*")) == 0)
}

// forEachProvider runs a parallel subtest for each row.
func forEachProvider(t *testing.T, test func(*testing.T, provider)) {
	t.Parallel()
	for _, p := range providers {
		t.Run(p.spec, func(t *testing.T) {
			if p.missing() {
				t.Skipf("no distribution has %s; point GSIW_TEST_RDMA_CORE at a build that does", p.library)
			}
			t.Parallel()
			test(t, p)
		})
	}
}

// omissions returns without for the rdma-core under test, and with what the
// transport rules out.
func (p provider) omissions(t *testing.T) map[string]string {
	t.Helper()
	all := map[string]string{"iwarp": "the device speaks RoCE"}
	if p.iWARP {
		all = map[string]string{"roce": "iWARP connects only through rdma_cm", "uc": "iWARP has no UC", "ud": "iWARP has no UD"}
	}
	if p.spec == infiniBand {
		all["ethernet"], all["listen"] = "the device is on InfiniBand", "a subnet ends at its daemon"
	} else {
		all["ib"] = "the device is on Ethernet"
	}
	if !p.xrc {
		all["xrc"] = "the device has no XRC"
	}
	maps.Copy(all, p.without)
	if checkingAll {
		all["send_lat_events"] = "--check shows a bug of perftest's: see docs/compatibility.md"
	}
	for word, version := range p.lostIn {
		if rdmaCoreVersion(t) < version {
			delete(all, word)
		}
	}
	for word, version := range p.fixedIn {
		if rdmaCoreVersion(t) >= version {
			delete(all, word)
		}
	}
	return all
}

// skipIfWithout skips a test whose name or needs the provider leaves out.
func (p provider) skipIfWithout(t *testing.T, words ...string) {
	t.Helper()
	omissions := p.omissions(t)
	for _, word := range words {
		if reason, out := omissions[word]; out {
			t.Skip(reason)
		}
	}
}

// rdmaCoreFiles returns the libraries under test whose names match a pattern.
func rdmaCoreFiles(pattern string) []string {
	dir := "/usr/lib/*"
	if core := harness.RDMACore(); core != "" {
		dir = filepath.Join(core, "lib")
	}
	top, _ := filepath.Glob(filepath.Join(dir, pattern))
	below, _ := filepath.Glob(filepath.Join(dir, "libibverbs", pattern))
	return append(top, below...)
}

// rdmaCoreVersion returns the major version of the rdma-core under test.
func rdmaCoreVersion(t *testing.T) (version int) {
	t.Helper()
	for _, path := range rdmaCoreFiles("libibverbs.so.1.*") {
		if _, err := fmt.Sscanf(filepath.Base(path), "libibverbs.so.1.%d.%d", new(int), &version); err == nil {
			return version
		}
	}
	t.Fatal("found no libibverbs to take the version of rdma-core from")
	return 0
}

// providerPrograms are real programs, each run as a server and its client.
var providerPrograms = []struct {
	name, needs string
	run         func(*harness.Pair, string)
	command     string
}{
	{"rc_pingpong", "roce", pingpong, "ibv_rc_pingpong -g {gid} -s 20000"},
	{"rc_pingpong_events", "roce", pingpong, "ibv_rc_pingpong -g {gid} -e"},
	{"rc_pingpong_wr_api", "roce wr_api", pingpong, "ibv_rc_pingpong -g {gid} -N"},
	{"ud_pingpong", "ud", pingpong, "ibv_ud_pingpong -g {gid} -s 512"},
	{"ud_pingpong_events", "ud", pingpong, "ibv_ud_pingpong -g {gid} -s 512 -e"},
	{"srq_pingpong", "roce srq", pingpong, "ibv_srq_pingpong -g {gid} -q 4"},
	{"srq_pingpong_events", "roce srq", pingpong, "ibv_srq_pingpong -g {gid} -q 4 -e"},
	{"xsrq_pingpong", "xrc", xsrqPingpong, "ibv_xsrq_pingpong -g {gid}"},
	{"xsrq_pingpong_events", "xrc", xsrqPingpong, "ibv_xsrq_pingpong -g {gid} -e"},
	{"xrc_send_bw", "xrc", perftest, "ib_send_bw -c XRC -s 5000 -n 200"},
	{"xrc_read_bw", "xrc", perftest, "ib_read_bw -c XRC -s 5000 -n 200"},
	{"xrc_by_cm", "xrc", xrcByCM, ""},
	{"send_bw", "roce", perftest, "ib_send_bw -s 100 -n 1000"},
	{"send_lat_events", "roce", perftest, "ib_send_lat -s 1 -n 100 -e -I 64"},
	{"write_bw", "roce", perftest, "ib_write_bw -s 65536 -n 200"},
	{"write_lat", "roce", perftest, "ib_write_lat -s 16 -n 10 -I 64"},
	{"read_bw", "roce", perftest, "ib_read_bw -s 5000 -n 200"},
	{"atomic_bw", "roce atomics", perftest, "ib_atomic_bw -n 200"},
	{"send_bw_by_cm", "", perftestByCM, "ib_send_bw -R -s 100 -n 300"},
	{"write_bw_by_cm", "iwarp", perftestByCM, "ib_write_bw -R -s 65536 -n 200"},
	{"read_bw_by_cm", "iwarp", perftestByCM, "ib_read_bw -R -s 5000 -n 200"},
	{"rping", "", validatedPings, "rping -V -v -C 100 -S 1000 -a {server}"},
}

// perftestByCM is perftest with -R, which leaves the choice of a GID to rdma_cm.
func perftestByCM(p *harness.Pair, command string) {
	command += " -d {dev} -F"
	_, client := p.Talk(command, command+" {server}")
	client.Matches(`^ *\d+ +\d+ +\d+\.\d+ +\d+\.\d+`)
}

// validatedPings looks for the last ping, which is printed only if all were right.
func validatedPings(p *harness.Pair, command string) {
	_, client := p.Talk(command+" -s", command+" -c")
	client.Contains("rdma-ping-99:")
}

func TestProviderPrograms(t *testing.T) {
	forEachProvider(t, func(t *testing.T, p provider) {
		for _, program := range providerPrograms {
			t.Run(program.name, func(t *testing.T) {
				p.skipIfWithout(t, append(strings.Fields(program.needs), program.name)...)
				command := program.command
				if strings.Contains(command, " -R ") {
					command = listenFirst(t) + command
				}
				program.run(harness.NewPair(t, harness.OneDevice, p.spec), command)
			})
		}
	})
}

// command returns a command line of c/provider.c.
func (p provider) command(t *testing.T, args ...string) []string {
	t.Helper()
	argv := []string{harness.C(t, "provider", "c/verbs/rig.c", "-lrdmacm", "-libverbs")}
	if p.iWARP {
		argv = append(argv, "-c")
	}
	return append(argv, args...)
}

func (p provider) ask(t *testing.T, args ...string) harness.Result {
	t.Helper()
	return harness.New(t).Run("--device "+p.spec, p.command(t, args...)...).OK()
}

func TestProviderLibrary(t *testing.T) {
	forEachProvider(t, func(t *testing.T, p provider) {
		loaded := strings.TrimSpace(p.ask(t, "library").Stdout)
		intended := rdmaCoreFiles(p.library + `[\-.]*`)
		isLoaded := func(path string) bool {
			resolved, _ := filepath.EvalSymlinks(path)
			return resolved == loaded
		}
		if !slices.ContainsFunc(intended, isLoaded) {
			t.Errorf("requests are posted by %s, want one of %v", loaded, intended)
		}
	})
}

// Each status that the provider can report must reach the program, and a rule for any other must be refused.
func TestProviderStatuses(t *testing.T) {
	forEachProvider(t, func(t *testing.T, p provider) {
		for op, codes := range map[string]map[uint32]verbs.Status{"send": p.sendCodes, "recv": p.recvCodes} {
			args, want := []string{op}, []string{}
			known := slices.AppendSeq(slices.Clone(p.statuses), maps.Values(codes))
			for s := verbs.LocLenErr; s <= verbs.GeneralErr; s++ {
				outcome := "refused"
				if slices.Contains(known, s) {
					outcome = fmt.Sprintf(`%d \d+`, s)
				}
				args, want = append(args, "status="+s.String()), append(want, fmt.Sprintf(`^status=%v %s$`, s, outcome))
			}
			p.ask(t, args...).Matches(want...)
		}
	})
}

func TestProviderVendorCodes(t *testing.T) {
	forEachProvider(t, func(t *testing.T, p provider) {
		p.skipIfWithout(t, "vendor_codes")
		if len(p.sendCodes) == 0 {
			t.Fatal("the row has no status table, and no reason for that")
		}
		for op, codes := range map[string]map[uint32]verbs.Status{"send": p.sendCodes, "recv": p.recvCodes} {
			args, want := []string{op}, []string{}
			for _, code := range slices.Sorted(maps.Keys(codes)) {
				vendorErr := `\d+`
				if p.vendorErr {
					vendorErr = strconv.FormatUint(uint64(code), 10)
				}
				args = append(args, fmt.Sprintf("vendor=%#x", code))
				want = append(want, fmt.Sprintf(`^vendor=%#x %d %s$`, code, codes[code], vendorErr))
			}
			p.ask(t, args...).Matches(want...)
		}
	})
}
