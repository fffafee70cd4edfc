package tests

import (
	"strconv"
	"syscall"
	"testing"

	"gsiw/tests/internal/harness"
)

// forever is a count that no run of c/load.c reaches.
const forever = 1 << 40

// load returns the command that runs one mode of c/load.c.
func (p provider) load(t *testing.T, mode string, n int) []string {
	t.Helper()
	argv := []string{harness.C(t, "load", "c/verbs/rig.c", "-lrdmacm", "-libverbs")}
	if p.iWARP {
		argv = append(argv, "-c")
	}
	return append(argv, mode, strconv.Itoa(n))
}

// The neighbours stay as they are until the program beside them has finished.
func TestProviderBesideStuckNeighbours(t *testing.T) {
	forEachProvider(t, func(t *testing.T, p provider) {
		h := harness.New(t).Host("--device " + p.spec)
		h.Start(p.load(t, "overrun", 300)...).AwaitOutput("ready")
		h.Start(p.load(t, "rounds", forever)...).AwaitOutput("ready").Signal(syscall.SIGSTOP)
		h.Run(p.load(t, "rounds", 2)...).OK()
	})
}

func TestUnreadEventsDelayNobodyAndAreKept(t *testing.T) {
	t.Parallel()
	p := softwareProviders[0]
	h := harness.New(t).Host("--device " + p.spec)
	deaf := h.Start(p.load(t, "deaf", syscall.Getpagesize()/4)...).AwaitOutput("ready")
	h.Run(p.load(t, "rounds", 2)...).OK()
	deaf.Signal(syscall.SIGUSR1)
	deaf.Wait().OK()
}

func TestTrafficOutlastsAFullDisk(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--pcap", "--trace"} {
		t.Run(flag, func(t *testing.T) {
			s, load := harness.New(t), softwareProviders[0].load(t, "rounds", 10)
			s.Run(flag+" "+s.SmallDisk()+"/file", append([]string{"sh", "-c", `"$@" && echo finished`, "sh"}, load...)...).
				Exits(125).Contains("finished", "no space left")
		})
	}
}
