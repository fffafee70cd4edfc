package sim

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"gsiw/verbs"
)

var (
	seeds = flag.Uint64("seeds", 400, "how many seeds each simulation runs")
	first = flag.Uint64("first", 1, "the first seed")
)

func eachSeed(t *testing.T, run func(w *world)) {
	t.Parallel()
	for seed := *first; seed < *first+*seeds && !t.Failed(); seed++ {
		run(newWorld(t, seed))
	}
}

// Faults that the transport must hide: every request succeeds.
func TestLossIsInvisible(t *testing.T) {
	eachSeed(t, func(w *world) {
		w.flawless = true
		w.connect()
		w.injectSome(w.survivableFaults())
		w.work(1+w.rand.IntN(200), func() {})
		w.runToRest()
		w.checkAllSucceeded()
		w.finish()
	})
}

// Any fault at any time, and requests that are wrong.
func TestChaos(t *testing.T) { eachSeed(t, chaos) }

func chaos(w *world) {
	w.mistakes = true
	w.connect()
	w.injectSome(w.survivableFaults())
	w.work(1+w.rand.IntN(200), func() {
		if w.chance(0.01) {
			faults := w.fatalFaults()
			w.inject(faults[w.rand.IntN(len(faults))])
		}
	})
	w.runToRest()
	w.finish()
}

// A reset at any point completes each request of that device once, with no help
// from the program.
func TestResetAnywhere(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		w := newWorld(rt, rapid.Uint64().Draw(rt, "seed"))
		w.connect()
		w.injectSome(w.survivableFaults())
		victim := w.hosts[rapid.IntRange(0, 1).Draw(rt, "device")]
		trigger := rapid.OneOf(
			rapid.Map(rapid.IntRange(0, 60), func(n int) string { return fmt.Sprintf("after=%d", n) }),
			rapid.Map(rapid.IntRange(1, 20000), func(n int) string { return fmt.Sprintf("at=%v", time.Duration(n)*time.Microsecond) }),
		).Draw(rt, "trigger")
		w.inject("reset,dev=" + victim.dev.Name() + "," + trigger)
		w.work(rapid.IntRange(1, 150).Draw(rt, "steps"), func() {})
		if victim.dev.Resets() == 0 {
			w.inject("reset,dev=" + victim.dev.Name())
		}
		w.runToRest()
		victim.checkDrained()
		if victim.events[verbs.EventDeviceFatal] != 1 || !victim.dev.Up() {
			w.failf("%d DEVICE_FATAL events, and the device is %v", victim.events[verbs.EventDeviceFatal], victim.dev.Phase())
		}
		w.finish()
	})
}

func TestSeedRepeats(t *testing.T) {
	run := func(seed uint64) string {
		w := newWorld(t, seed)
		w.connect()
		w.injectSome(w.survivableFaults())
		w.work(100, func() {})
		w.runToRest()
		return fmt.Sprint(w.hosts[0].dev.Ports()[0].Net().Counters, w.hosts[1].dev.Ports()[0].Net().Counters)
	}
	for seed := range uint64(20) {
		if a, b := run(seed), run(seed); a != b {
			t.Errorf("seed %d counted\n%s and then\n%s", seed, a, b)
		}
	}
}
