//go:build soak

package tests

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"gsiw/tests/internal/harness"
)

// soakTimeout bounds each program.
const soakTimeout = 5 * time.Minute

// scaled returns a count times GSIW_SOAK_SCALE.
func scaled(t *testing.T, n int) int {
	t.Helper()
	text, set := os.LookupEnv("GSIW_SOAK_SCALE")
	if !set {
		return n
	}
	scale, err := strconv.ParseFloat(text, 64)
	if err != nil || scale <= 0 {
		t.Fatalf("GSIW_SOAK_SCALE is %q, and must be a number above 0", text)
	}
	return int(math.Ceil(float64(n) * scale))
}

func installedProviders() []provider {
	return slices.DeleteFunc(slices.Clone(providers), provider.missing)
}

// share returns one provider's part of a scaled count.
func share(t *testing.T, total int) int {
	t.Helper()
	n := len(installedProviders())
	return (scaled(t, total) + n - 1) / n
}

// soak runs a subtest for each installed provider in turn, on a daemon that must then return to rest.
func soak(t *testing.T, test func(*testing.T, provider, *harness.Pair)) {
	soakIn(t, harness.OneDevice, test)
}

func soakIn(t *testing.T, topology harness.Topology, test func(*testing.T, provider, *harness.Pair)) {
	for _, p := range installedProviders() {
		t.Run(p.spec, func(t *testing.T) {
			if topology == harness.TwoDaemons {
				p.skipIfWithout(t, "listen")
			}
			pair := harness.NewPair(t, topology, p.spec)
			pair.Timeout = soakTimeout
			returnsToRest(t, pair.Server.Host)
			if pair.Client.Host != pair.Server.Host {
				returnsToRest(t, pair.Client.Host)
			}
			test(t, p, pair)
		})
	}
}

// pingpongs runs n servers at once, each with its client.
func pingpongs(p provider, pair *harness.Pair, n int) {
	server, client, done := "ibv_rc_pingpong -g {gid} -e -c -n 100 -p %d", " {server}", "100 iters in"
	if p.iWARP {
		server, client, done = "rping -V -v -C 100 -a {server} -p %d -s", " -c", "rdma-ping-99:"
	}
	const firstPort = 7000
	var programs []*harness.Process
	for i := range n {
		programs = append(programs, pair.Server.Start(pair.Expand(pair.Server, fmt.Sprintf(server, firstPort+i))...))
	}
	for _, program := range programs {
		program.AwaitListening()
	}
	for i := range n {
		programs = append(programs, pair.Client.Start(pair.Expand(pair.Client, fmt.Sprintf(server, firstPort+i)+client)...))
	}
	for _, program := range programs {
		program.Wait().OK().Contains(done).Lacks("invalid data", "mismatch")
	}
}

func TestSoakPingpongsInARow(t *testing.T) {
	for _, topology := range []harness.Topology{harness.OneDevice, harness.TwoDaemons} {
		t.Run(string(topology), func(t *testing.T) {
			soakIn(t, topology, func(t *testing.T, p provider, pair *harness.Pair) {
				for range share(t, 500) {
					pingpongs(p, pair, 1)
				}
			})
		})
	}
}

func TestSoakPingpongsAtOnceUnderLoad(t *testing.T) {
	soakIn(t, harness.TwoDaemons, func(_ *testing.T, p provider, pair *harness.Pair) {
		for range 2 * runtime.NumCPU() {
			spinner := pair.Start("sh", "-c", "while :; do :; done")
			defer spinner.Signal(syscall.SIGKILL)
		}
		pingpongs(p, pair, 16)
	})
}

func TestSoakConnections(t *testing.T) {
	soak(t, func(t *testing.T, _ provider, pair *harness.Pair) {
		pair.Server.Run("env", fmt.Sprint("CM_COUNT=", share(t, 20_000)), harness.C(t, "cm"), "churn", harness.MainAddr).OK()
	})
}

// Growth that is linear makes ten times the QPs cost ten times as much, and
// quadratic growth a hundred times.
func TestSoakManyQPs(t *testing.T) {
	soak(t, func(t *testing.T, p provider, pair *harness.Pair) {
		cost := func(n int) (memory int, processor time.Duration) {
			before := usageOf(t, pair.Server.Host)
			program := pair.Server.Start(p.load(t, "many_qps", n)...).AwaitOutput("ready")
			after := usageOf(t, pair.Server.Host)
			program.Signal(syscall.SIGUSR1)
			memory, processor = after.memory-before.memory, after.processor-before.processor
			var made int
			_, _ = fmt.Sscan(program.Wait().OK().Stdout, &made)
			t.Logf("%d QPs take %.1f MiB and %v of the daemon's time", made, float64(memory)/1024, processor)
			return memory, processor
		}
		memory, processor := cost(scaled(t, 1000) + 1)
		tenfoldMemory, tenfoldProcessor := cost(scaled(t, 10_000) + 1)
		const allowed = 30
		if tenfoldMemory > allowed*max(memory, 1024) || tenfoldProcessor > allowed*max(processor, 100*time.Millisecond) {
			t.Errorf("ten times the QPs cost over %d times as much", allowed)
		}
	})
}

func TestSoakResets(t *testing.T) {
	soak(t, func(t *testing.T, p provider, pair *harness.Pair) {
		h := pair.Server.Host
		for range share(t, 1000) {
			h.Run("gsiwd", "inject", fmt.Sprintf("reset,for=1ms,after=%d", rand.N(100))).OK()
			h.Run(p.load(t, "until_reset", 200)...).OK()
			pair.Await("the device's return", func() bool { return statusOf(h).Devices[0].Up })
		}
	})
}

// A bystander checks its own traffic all the while. It must be there to be killed at the end.
func TestSoakKills(t *testing.T) {
	soak(t, func(t *testing.T, p provider, pair *harness.Pair) {
		const killed = 128 + int(syscall.SIGKILL)
		command := p.load(t, "rounds", forever)
		began := time.Now()
		bystander := pair.Server.Start(command...).AwaitOutput("ready")
		round := time.Since(began)
		for range share(t, 1000) {
			victim := pair.Server.Start(command...)
			time.Sleep(rand.N(2 * round))
			victim.Signal(syscall.SIGKILL)
			victim.Wait().Exits(killed)
		}
		bystander.Signal(syscall.SIGKILL)
		bystander.Wait().Exits(killed)
	})
}

// Either side may also end by itself, when it finds the other gone.
func TestSoakKilledPeers(t *testing.T) {
	soakIn(t, harness.TwoDaemons, func(t *testing.T, _ provider, pair *harness.Pair) {
		for range share(t, 200) {
			began := time.Now()
			sides := []*harness.Process{
				pair.Server.Start("rping", "-s", "-V", "-a", pair.Server.Addr).AwaitListening(),
				pair.Client.Start("rping", "-c", "-V", "-a", pair.Server.Addr),
			}
			startUp := time.Since(began)
			for _, i := range rand.Perm(len(sides)) {
				time.Sleep(rand.N(startUp))
				if !sides[i].Exited() {
					_ = syscall.Kill(sides[i].PID, syscall.SIGKILL) // it may have ended by now
				}
				sides[i].Wait().Lacks("mismatch")
			}
			// Once the client's daemon has answered, it sends the next server no
			// request of the dead client's.
			if ids := pair.Client.Run("rdma", "resource", "show", "cm_id").OK().Stdout; ids != "" {
				t.Fatalf("the client is gone, but its daemon holds:\n%s", ids)
			}
		}
		pair.Talk("rping -s -V -C 3 -a {server}", "rping -c -V -C 3 -a {server}")
	})
}

func TestSoakHugeMessage(t *testing.T) {
	soak(t, func(t *testing.T, p provider, pair *harness.Pair) {
		pair.Server.Run(p.load(t, "huge", min(scaled(t, 1024), 1024)<<20)...).OK()
	})
}

func TestSoakSignals(t *testing.T) {
	soak(t, func(t *testing.T, p provider, pair *harness.Pair) {
		pair.Server.Run(p.load(t, "signals", share(t, 20_000))...).OK()
	})
}

func TestSoakLimits(t *testing.T) {
	soak(t, func(t *testing.T, p provider, pair *harness.Pair) {
		h := pair.Server.Host
		if p.library == "libmlx5" { // the card's max_qp_wr counts blocks, of which an RC request takes four
			h = pair.Host("--device " + p.spec + ",max_qp_wr=8192")
			returnsToRest(t, h)
		}
		checkLimits(t, p, h)
	})
}
