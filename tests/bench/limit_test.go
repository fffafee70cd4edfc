//go:build bench

package bench

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gsiw/device"
	"gsiw/tests/internal/harness"
	"gsiw/verbs"
)

const decimal = `(\d+\.\d+)`

// copies returns the microseconds in which the kernel moves a message between two other processes.
func copies(t *testing.T, size, count int) float64 {
	return numbers(t, harness.New(t).Exec(harness.C(t, "copies"), fmt.Sprint(size), fmt.Sprint(count)).OK().Stdout, decimal)[0]
}

// polled returns the profiles whose doorbell is a store to memory.
func polled() []string {
	return slices.DeleteFunc(profileNames(), func(name string) bool { return name == "rxe" || name == "siw" })
}

// TestCopyLimits compares with the system calls that no device outside the program can do without.
func TestCopyLimits(t *testing.T) {
	const large = 1 << 20
	four := &peer{"four process_vm calls", func(t *testing.T) figures { return figures{value: 2 * copies(t, 64, 50000)} }}
	two := &peer{"the two copies", func(t *testing.T) figures { return figures{value: large / copies(t, large, 1000) / 1e3} }}
	var rows []row
	for _, profile := range polled() {
		rows = append(rows, row{name: "selfping/" + profile, unit: "µs", peer: four, target: atMost(1.5), tail: atMost(3), trial: func(t *testing.T) figures {
			n := numbers(t, harness.New(t).Run("--device "+profile, harness.C(t, "selfping")).OK().Stdout, decimal+" "+decimal)
			return figures{value: n[0], tail: n[1]}
		}})
	}
	for _, profile := range profileNames() {
		rows = append(rows, row{
			name: "write_1MiB/" + profile, unit: "GB/s", peer: two, target: atLeast(0.85),
			trial: perftest(harness.OneDevice, profile, fmt.Sprint("ib_write_bw -n 1000 -s ", large), func(t *testing.T, output string) figures {
				return figures{value: messageRate(t, output).value * large / 1e3}
			}),
		})
	}
	measure(t, *rounds, rows)
}

// manyQPs returns the milliseconds for making, using and destroying them.
func manyQPs(t *testing.T, profile string, qps, size, writes int) []float64 {
	result := harness.New(t).Run("--device "+profile, harness.C(t, "manyqps"), fmt.Sprint(qps), fmt.Sprint(size), fmt.Sprint(writes)).OK()
	return numbers(t, result.Stdout, decimal+" "+decimal+" "+decimal)
}

func cycling(profile string, qps int) trial {
	return func(t *testing.T) figures {
		const writes = 10000
		return figures{value: writes * bulkSize / manyQPs(t, profile, qps, bulkSize, writes)[1] / 1e6}
	}
}

// TestScaling looks for steps that grow faster than the number of QPs. One run gives all three.
func TestScaling(t *testing.T) {
	var rows []row
	for _, profile := range append([]string{"rxe"}, polled()...) {
		runs := map[int][]float64{}
		step := func(n, qps int) trial {
			return func(t *testing.T) figures {
				if n == 0 || runs[qps] == nil {
					runs[qps] = manyQPs(t, profile, qps, 64, qps)
				}
				return figures{value: runs[qps][n]}
			}
		}
		for n, name := range []string{"make", "use", "destroy"} {
			rows = append(rows, row{name: name + "_8000/" + profile, unit: "ms", trial: step(n, 8000), peer: &peer{"800 QPs", step(n, 800)}, target: atMost(12)})
		}
	}
	measure(t, *rounds, rows)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// pairs has that many pairs of hosts on one switch write to each other, from goroutines that sleep while they wait.
// They go on for a fixed time, so that neither waits for a slower core.
func pairs(n int) trial {
	return func(t *testing.T) figures {
		const window, period = 16, 500 * time.Millisecond
		sw := must(device.NewSwitch())
		defer func() { _ = sw.Close() }()
		var all sync.WaitGroup
		var writes atomic.Int64
		var stop atomic.Bool
		start := time.Now()
		for pair := range byte(n) {
			var qps [2]*device.QP
			var regions [2]*device.Region
			var cqs [2]*device.CQ
			addr := func(side int) netip.Addr { return netip.AddrFrom4([4]byte{127, 1, pair, byte(side + 1)}) }
			for side := range qps {
				dev := must(sw.Open(device.Config{Addr: addr(side), MTU: verbs.MTU4096}))
				cqs[side], regions[side] = must(dev.NewCQ(window)), must(dev.Register(make([]byte, bulkSize), verbs.LocalWrite|verbs.RemoteWrite))
				qps[side] = must(dev.NewQP(device.QPConfig{SendCQ: cqs[side], RecvCQ: cqs[side]}))
			}
			for side, q := range qps {
				must(0, q.Pair(addr(1-side), qps[1-side].Num()))
			}
			write := verbs.SendWR{Opcode: verbs.Write, Flags: verbs.Signaled, SGEs: regions[0].Slice(0, bulkSize), RKey: regions[1].Key()}
			all.Go(func() {
				var posted int64
				for ; !stop.Load(); posted++ {
					if posted >= window && must(cqs[0].Wait(context.Background())).Status != verbs.Success {
						t.Error("a write has failed")
					}
					must(0, qps[0].PostSend(write))
				}
				writes.Add(posted - window)
			})
		}
		time.Sleep(period)
		stop.Store(true)
		all.Wait()
		return figures{value: float64(writes.Load()*bulkSize) / time.Since(start).Seconds() / 1e9}
	}
}

func TestPairsOfHosts(t *testing.T) {
	measure(t, *rounds, []row{{name: "two_pairs_of_hosts", unit: "GB/s", trial: pairs(2), peer: &peer{"one pair", pairs(1)}, target: atLeast(1.7)}})
}
