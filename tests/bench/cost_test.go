//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"gsiw/tests/internal/harness"
)

// elapsed returns a trial that runs a script, under `gsiwd run` or not, and
// takes the milliseconds of one of its repeats.
func elapsed(underRun bool, repeats int, script string) trial {
	return func(t *testing.T) figures {
		s := harness.New(t)
		s.WriteFile("unit.c", "#include <infiniband/verbs.h>\n#include <stdio.h>\nvoid f(void) { puts(ibv_wc_status_str(0)); }\n")
		s.WriteFile("Makefile", ".PHONY: all\nall: $(shell seq -f %g.o 20)\n%.o:\n\tcc -O2 -c unit.c -o /dev/null\n")
		argv := []string{"sh", "-c", fmt.Sprintf("set -e; for i in $(seq %d); do %s; done", repeats, script)}
		start := time.Now()
		if underRun {
			s.Run("", argv...).OK()
		} else {
			s.Exec(argv...).OK()
		}
		return figures{value: time.Since(start).Seconds() * 1e3 / float64(repeats)}
	}
}

func TestOverhead(t *testing.T) {
	overhead := func(name string, repeats int, script string) row {
		return row{name: name, unit: "ms", trial: elapsed(true, repeats, script), peer: &peer{"native", elapsed(false, repeats, script)}}
	}
	build := overhead("make_j2", 1, "make -s -j2")
	build.target = atMost(1.25)
	measure(t, *rounds, []row{
		{name: "start", unit: "ms", trial: elapsed(false, 20, "gsiwd run -- true"), target: atMost(30)},
		overhead("find", 5, "find /usr/share /usr/include -size +1M >/dev/null 2>&1 || true"),
		build,
	})
}

// A daemon is the supervisor of a run, by its directory in /proc.
type daemon string

func daemonOf(t *testing.T, h *harness.Host) daemon {
	// It is the last of a line of processes, and the parent of COMMAND.
	agent := strings.TrimSpace(h.Run("sh", "-c", "echo $PPID").OK().Stdout)
	status := readAll(t, "/proc/"+agent+"/status")[0]
	return daemon(fmt.Sprintf("/proc/%.0f", numbers(t, status, `^PPid:\s+(\d+)`)[0]))
}

func readAll(t *testing.T, pattern string) (texts []string) {
	paths, _ := filepath.Glob(pattern)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		texts = append(texts, string(text))
	}
	return texts
}

// kiB returns a line of its status.
func (d daemon) kiB(t *testing.T, key string) float64 {
	return numbers(t, strings.Join(readAll(t, string(d)+"/status"), ""), "^"+key+`:\s+(\d+) kB`)[0]
}

func (d daemon) cpuTime(t *testing.T) (total time.Duration) {
	for _, thread := range readAll(t, string(d)+"/task/*/schedstat") {
		total += time.Duration(numbers(t, thread, `^(\d+)`)[0])
	}
	return total
}

func idleLoad(profile string) trial {
	return func(t *testing.T) figures {
		const settle, period = time.Second, 3 * time.Second
		h := harness.New(t).Host("--device " + profile)
		d := daemonOf(t, h)
		holdIdle(t, h, 1000)
		time.Sleep(settle)
		before := d.cpuTime(t)
		time.Sleep(period)
		return figures{value: 100 * (d.cpuTime(t) - before).Seconds() / period.Seconds()}
	}
}

// memoryPerQP counts private memory, which leaves out the rings.
func memoryPerQP(profile string) trial {
	return func(t *testing.T) figures {
		const qps = 5000
		h := harness.New(t).Host("--device " + profile)
		d := daemonOf(t, h)
		before := d.kiB(t, "RssAnon")
		holdIdle(t, h, qps)
		return figures{value: (d.kiB(t, "RssAnon") - before) / qps}
	}
}

func peakMemory(command string) trial {
	return func(t *testing.T) figures {
		p := harness.NewPair(t, harness.OneDevice, "rxe")
		talk(t, p, command)
		return figures{value: daemonOf(t, p.Server.Host).kiB(t, "VmHWM") / 1024}
	}
}

// TestFootprint needs one round, as its figures hardly vary.
func TestFootprint(t *testing.T) {
	rows := []row{{
		name: "memory/rest", unit: "MiB", target: atMost(30),
		trial: func(t *testing.T) figures {
			return figures{value: daemonOf(t, harness.New(t).Host("")).kiB(t, "VmRSS") / 1024}
		},
	}, {
		name: "memory/256MiB_writes", unit: "MiB", trial: peakMemory("ib_write_bw -s 268435456 -n 5"),
		peer: &peer{"64 B writes", peakMemory("ib_write_bw -s 64")},
	}}
	for _, profile := range profileNames() {
		rows = append(rows, row{name: "memory/qp/" + profile, unit: "KiB", trial: memoryPerQP(profile), target: atMost(16)})
	}
	for _, profile := range profileNames() {
		rows = append(rows, row{name: "idle_cpu/" + profile, unit: "%", trial: idleLoad(profile), target: atMost(1)})
	}
	measure(t, 1, rows)
}
