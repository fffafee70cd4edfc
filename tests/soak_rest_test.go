//go:build soak

package tests

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"gsiw/control"
	"gsiw/tests/internal/harness"
)

// usage is what a daemon holds, and has spent.
type usage struct {
	descriptors, goroutines, rings int
	memory                         int // resident, in KiB
	processor                      time.Duration
}

func (u usage) String() string {
	return fmt.Sprintf("%d descriptors, %d goroutines, %d rings, %.1f MiB", u.descriptors, u.goroutines, u.rings, float64(u.memory)/1024)
}

// memorySlack, in KiB, is what Go's runtime and the daemon's tables keep of their greatest size.
const memorySlack = 32 << 10

func (u usage) within(rest usage) bool {
	return u.descriptors <= rest.descriptors && u.goroutines <= rest.goroutines && u.rings == 0 && u.memory <= rest.memory+memorySlack
}

func statusOf(h *harness.Host) (status control.Status) {
	h.Run("gsiwd", "status", "--json").OK().JSON(&status)
	return status
}

func usageOf(t *testing.T, h *harness.Host) usage {
	t.Helper()
	daemon := statusOf(h).Daemon
	read := func(name string) string {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", daemon.PID, name))
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	number := func(text string, field int) int {
		n, err := strconv.Atoi(strings.Fields(text)[field])
		if err != nil {
			t.Fatal(err)
		}
		return n
	}
	const userTime, systemTime, tick = 13, 14, 10 * time.Millisecond // of /proc/PID/stat
	_, anonymous, _ := strings.Cut(read("status"), "RssAnon:")
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", daemon.PID))
	if err != nil {
		t.Fatal(err)
	}
	stat := read("stat")
	return usage{
		descriptors: len(descriptors), goroutines: daemon.Goroutines, rings: strings.Count(read("maps"), "/memfd:"),
		memory: number(anonymous, 0), processor: time.Duration(number(stat, userTime)+number(stat, systemTime)) * tick,
	}
}

// returnsToRest notes what a new daemon holds, and has the test end by waiting
// for it to hold no more than that.
func returnsToRest(t *testing.T, h *harness.Host) {
	t.Helper()
	rest := usageOf(t, h)
	t.Cleanup(func() {
		if t.Failed() {
			return
		}
		now := usageOf(t, h)
		for deadline := time.Now().Add(30 * time.Second); !now.within(rest); now = usageOf(t, h) {
			if time.Now().After(deadline) {
				t.Fatalf("the daemon began with %v, and is left with %v", rest, now)
			}
			time.Sleep(100 * time.Millisecond)
		}
		t.Logf("before: %v; after: %v", rest, now)
	})
}
