package sim

import (
	"fmt"
	"testing"

	"gsiw/internal/local"
	"gsiw/internal/nic"
	"gsiw/internal/nic/model"
	"gsiw/verbs"
)

// connectXRC is connect for XRC, on which only one end of a pair sends.
func (w *world) connectXRC() {
	domains := map[*host]*nic.XRCD{}
	for _, h := range w.hosts {
		h.dev.Model().Features |= model.FeatureXRC
		d, err := h.ctx.OpenXRCD(nic.XRCFile{}, 0)
		w.check(err)
		h.srqRing = local.RecvQueue{Depth: queueDepth}
		h.srq, err = h.pd.CreateSRQ(nic.SRQConfig{
			SRQAttr: nic.SRQAttr{MaxWR: queueDepth}, XRCD: d, CQ: h.cq.CQ,
			Queue: func(*nic.SRQ, *nic.SRQAttr) (nic.RecvRing, error) { return &h.srqRing, nil },
		})
		w.check(err)
		domains[h] = d
	}
	for range 1 + w.rand.IntN(3) {
		from, to := pick(w, w.hosts[:]...), pick(w, w.hosts[:]...)
		sender, err := local.NewQP(from.pd, nic.QPConfig{
			Type: verbs.XRCSend, SendCQ: from.cq.CQ, RecvCQ: from.cq.CQ, Cap: verbs.QPCap{MaxSendWR: queueDepth},
		})
		w.check(err)
		target, err := domains[to].CreateQP(func(verbs.Event) {})
		w.check(err)
		a, b := from.addEnd(sender), to.addEnd(&local.QP{QP: target.QP})
		a.peer, b.peer = b, a
		w.wire(a, b)
	}
}

func eachXRCSeed(t *testing.T, run func(w *world)) {
	eachSeed(t, func(w *world) {
		if w.transport == verbs.RoCE {
			w.connectXRC()
			w.injectSome(w.survivableFaults())
			run(w)
			w.finish()
		}
	})
}

func TestXRCLossIsInvisible(t *testing.T) {
	eachXRCSeed(t, func(w *world) {
		w.flawless = true
		w.work(1+w.rand.IntN(100), func() {})
		w.runToRest()
		w.checkAllSucceeded()
	})
}

func TestXRCChaos(t *testing.T) {
	eachXRCSeed(t, func(w *world) {
		w.mistakes = true
		w.work(1+w.rand.IntN(100), func() {
			if w.chance(0.02) {
				w.inject(pick(w, w.fatalFaults()...))
			}
		})
		w.runToRest()
	})
}

func TestXRCResetAnywhere(t *testing.T) {
	eachXRCSeed(t, func(w *world) {
		victim := pick(w, w.hosts[:]...)
		w.inject(fmt.Sprintf("reset,dev=%s,at=%dus", victim.dev.Name(), 1+w.rand.IntN(5000)))
		w.work(1+w.rand.IntN(60), func() {})
		w.runToRest()
		if victim.checkDrained(); victim.events[verbs.EventDeviceFatal] != 1 {
			w.failf("%d DEVICE_FATAL events", victim.events[verbs.EventDeviceFatal])
		}
	})
}
