package sim

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"gsiw/internal/cm"
	machine "gsiw/internal/host"
	"gsiw/internal/observe"
	"gsiw/internal/rack"
	"gsiw/internal/trace"
	"gsiw/verbs"
)

type reporter interface {
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
}

// world is one run: two devices, and connections between them.
type world struct {
	t         reporter
	seed      uint64
	rand      *rand.Rand
	fabric    *rack.Rack
	machine   *machine.Host
	transport verbs.Transport
	hosts     [2]*host
	ends      []*end
	cm        *cm.Manager
	sides     []*side // the ends that it connected
	mistakes  bool    // post requests that are wrong
	flawless  bool    // no fault is fatal
	log       []string
}

func newTracedWorld(t reporter, seed uint64, out *trace.Writer) *world {
	return newWorld(t, seed, observe.Trace(out))
}

func newWorld(t reporter, seed uint64, taps ...rack.Tap) *world {
	w := &world{t: t, seed: seed, rand: rand.New(rand.NewPCG(seed, 0))}
	w.transport = pick(w, verbs.RoCE, verbs.RoCE, verbs.IWARP)
	w.fabric = rack.NewVirtual(seed, taps...)
	w.fabric.Observers = append(w.fabric.Observers, &observe.Reasons{Tell: func(p observe.Problem) { w.logf("%v", p) }})
	w.machine = machine.New(w.fabric.Fabric)
	w.cm = cm.New(w.machine, seed)
	for i := range w.hosts {
		w.hosts[i] = newHost(w, fmt.Sprint("dev", i), netip.AddrFrom4([4]byte{127, 0, 0, byte(2 + i)}))
	}
	return w
}

func (w *world) logf(format string, args ...any) {
	w.log = append(w.log, fmt.Sprintf("%12v ", w.fabric.Now())+fmt.Sprintf(format, args...))
}

func (w *world) failf(format string, args ...any) {
	for _, line := range w.log {
		w.t.Logf("%s", line)
	}
	w.t.Fatalf("seed %d (%v): %s", w.seed, w.transport, fmt.Sprintf(format, args...))
}

func (w *world) check(err error) {
	if err != nil {
		w.failf("%v", err)
	}
}

func (w *world) chance(p float64) bool { return w.rand.Float64() < p }

func pick[T any](w *world, choices ...T) T { return choices[w.rand.IntN(len(choices))] }

func (w *world) inject(text string) {
	w.logf("inject %s", text)
	_, err := w.fabric.Injector.Add(text)
	w.check(err)
}

func (w *world) clearFaults() {
	for _, a := range slices.Clone(w.fabric.Injector.Rules().Rules()) {
		w.fabric.Injector.Clear(a.ID)
	}
}

func (w *world) injectSome(rules []string) {
	for _, rule := range rules {
		if w.chance(0.4) {
			w.inject(rule)
		}
	}
}

func (w *world) survivableFaults() []string {
	after := w.rand.IntN(50)
	rules := []string{
		fmt.Sprintf("drop,prob=%d%%", 1+w.rand.IntN(3)),
		"duplicate,prob=10%",
		"reorder,prob=5%",
		fmt.Sprintf("delay,prob=3%%,by=%dus", 1+w.rand.IntN(3000)),
		fmt.Sprintf("stall,after=%d,for=3ms", after),
		fmt.Sprintf("doorbell-overflow,after=%d,for=2ms", after/2),
		fmt.Sprintf("port-down,dev=dev1,after=%d,for=2ms,settle=1ms", after/3),
	}
	if w.transport == verbs.RoCE {
		rules = append(rules, "corrupt,prob=1%", "rnr,prob=10%", fmt.Sprintf("gid-move,after=%d", after))
	}
	return rules
}

func (w *world) fatalFaults() []string {
	qp := fmt.Sprintf(",qp=%d", 1+w.rand.IntN(len(w.ends)))
	rules := []string{
		"reset,dev=dev0", "reset,after=3", "remove,dev=dev1,for=1s", "qp-fatal" + qp,
		"port-down,for=10s", "drop,for=10s" + qp, "drop,prob=50%", "corrupt", "rnr" + qp,
		"wc-error,status=rem_access_err" + qp, "wc-error,op=recv,status=loc_len_err", "event,type=sq_drained",
		"doorbell-overflow,for=1ms,recover=false", "cq-overrun" + qp,
	}
	if w.transport == verbs.IWARP {
		rules = append(rules, "disconnect"+qp)
	}
	return rules
}

// work takes random steps, and calls between before each.
func (w *world) work(steps int, between func()) {
	for range steps {
		between()
		switch e := pick(w, w.ends...); w.rand.IntN(10) {
		case 0:
			w.fabric.Advance(time.Duration(w.rand.IntN(2000)) * time.Microsecond)
		case 1:
			w.fabric.Advance(0)
		case 2:
			e.host.poll()
		case 3:
			e.postOwedRecvs()
		default:
			e.postSend()
		}
	}
}

// runToRest lets all the work finish that can.
func (w *world) runToRest() {
	for _, e := range w.ends {
		e.postOwedRecvs()
	}
	for step := time.Millisecond; step < time.Minute; step *= 2 {
		w.fabric.Advance(step)
		for w.hosts[0].poll()+w.hosts[1].poll() > 0 {
			w.fabric.Advance(100 * time.Millisecond) // flushes wait for room in the CQ
		}
		if step > time.Second && w.quiet() {
			return
		}
	}
}

func (w *world) quiet() bool {
	for _, e := range w.ends {
		if e.qp.Outstanding() > 0 {
			return false
		}
	}
	return true
}

// finish drains the QPs as a program would, checks memory, and looks for leaks.
func (w *world) finish() {
	w.clearFaults()
	for _, e := range w.ends {
		w.check(e.qp.Modify(&verbs.QPAttr{State: verbs.StateErr}, verbs.AttrState))
	}
	w.runToRest()
	for _, h := range w.hosts {
		h.checkDrained()
		h.checkMemory()
	}
	w.disconnect()
	for _, h := range w.hosts {
		h.ctx.Close()
	}
	w.fabric.Advance(time.Hour)
	for _, h := range w.hosts {
		if n := len(h.dev.Doorbells().Entries()); n > 0 || len(h.dev.Contexts()) > 0 {
			w.failf("%s still has %d doorbells and %d contexts", h.dev.Name(), n, len(h.dev.Contexts()))
		}
	}
	if !w.fabric.Idle() || !w.fabric.Switch.Idle() {
		w.failf("the fabric still has work, timers or streams")
	}
}
