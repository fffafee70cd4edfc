package nic_test

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"gsiw/internal/local"
	"gsiw/internal/nic"
	"gsiw/internal/nic/model"
	"gsiw/internal/rack"
	"gsiw/reset"
	"gsiw/verbs"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// program has one QP, and keeps the events of its context.
type program struct {
	*nic.Context
	pd     *nic.PD
	cq     *local.CQ
	qp     *local.QP
	events []verbs.Event
}

func start(r *rack.Rack, place int) *program {
	p, dev := new(program), must(r.NewDevice(nic.Config{Place: place, Model: model.Full(verbs.RoCE), Ports: make([]nic.PortConfig, 1)}))
	dev.Start()
	p.Context = must(dev.Open(nic.ContextConfig{Event: func(e verbs.Event, _ uint8) { p.events = append(p.events, e) }}))
	p.pd, p.cq = must(p.AllocPD()), must(local.NewCQ(p.Context, nic.CQConfig{Entries: 1}))
	p.qp = must(local.NewQP(p.pd, nic.QPConfig{Type: verbs.RC, SendCQ: p.cq.CQ, RecvCQ: p.cq.CQ}))
	return p
}

func TestObjectsInUseStay(t *testing.T) {
	p := start(rack.NewVirtual(0), 0)
	if pd, cq := p.pd.Destroy(), p.cq.Destroy(); !errors.Is(pd, syscall.EBUSY) || !errors.Is(cq, syscall.EBUSY) {
		t.Errorf("the PD: %v; the CQ: %v", pd, cq)
	}
	if err := errors.Join(p.qp.Destroy(), p.pd.Destroy(), p.cq.Destroy()); err != nil {
		t.Error(err)
	}
}

func TestOverlappingOutagesAreOne(t *testing.T) {
	r := rack.NewVirtual(0)
	p := start(r, 0)
	port := p.Device().Ports()[0]
	first, second := port.ForceDown(), port.ForceDown()
	first(0)
	second(0)
	if r.Advance(0); !slices.Equal(p.events, []verbs.Event{verbs.EventPortErr, verbs.EventPortActive}) {
		t.Errorf("the events are %v", p.events)
	}
}

func TestOldContextStaysDeadAfterAReset(t *testing.T) {
	r := rack.NewVirtual(0)
	p := start(r, 0)
	p.Device().Reset(reset.Request{})
	r.Advance(time.Second)
	if _, err := p.AllocPD(); !p.Device().Up() || !errors.Is(err, syscall.EIO) || p.Device().QP(p.qp.Num()) != nil || p.events[0] != verbs.EventDeviceFatal {
		t.Errorf("it gives %v, after the events %v", err, p.events)
	}
}

func TestNodesHaveOtherNumbersAndKeys(t *testing.T) {
	r, seen := rack.NewVirtual(0), map[string]bool{}
	for place := range 256 {
		p := start(r, place)
		seen[fmt.Sprint("QP ", p.qp.Num())], seen[must(local.Register(p.pd, make([]byte, 1), 0)).Key().String()] = true, true
	}
	if len(seen) != 2*256 {
		t.Errorf("256 nodes have %d first numbers and keys", len(seen))
	}
}
