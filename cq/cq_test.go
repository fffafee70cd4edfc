package cq_test

import (
	"testing"

	"gsiw/cq"
	"gsiw/internal/local"
	"gsiw/verbs"
)

type fixture struct {
	*cq.CQ
	ring             *local.Ring
	events, overruns int
}

func newFixture(ignoreOverrun bool) *fixture {
	f := &fixture{ring: local.NewRing(3)}
	f.CQ = cq.New(cq.Config{Ring: f.ring, IgnoreOverrun: ignoreOverrun, Notify: func() { f.events++ }, Overrun: func() { f.overruns++ }})
	return f
}

func (f *fixture) complete(c verbs.Completion) {
	f.Post(&c)
	f.Publish()
}

func TestArming(t *testing.T) {
	plain, solicited, failed := verbs.Completion{}, verbs.Completion{Solicited: true}, verbs.Completion{Status: verbs.WRFlushErr}
	for i, c := range []struct {
		arms       []cq.Arm
		completion verbs.Completion
		events     int
	}{
		{nil, failed, 0},
		{[]cq.Arm{cq.ArmAny}, plain, 1},
		{[]cq.Arm{cq.ArmSolicited}, plain, 0},
		{[]cq.Arm{cq.ArmSolicited}, solicited, 1},
		{[]cq.Arm{cq.ArmSolicited}, failed, 1},
		{[]cq.Arm{cq.ArmAny, cq.ArmSolicited}, plain, 1},
	} {
		f := newFixture(false)
		for _, a := range c.arms {
			f.Arm(a)
		}
		f.complete(c.completion)
		f.complete(c.completion)
		if f.events != c.events {
			t.Errorf("case %d raised %d events, want %d", i, f.events, c.events)
		}
	}
}

func TestOnlyALateArmSeesWaitingEntries(t *testing.T) {
	f := newFixture(false)
	f.complete(verbs.Completion{})
	if f.Arm(cq.ArmAny); f.events != 0 {
		t.Fatal("an old entry raised an event")
	}
	if f.ArmLate(cq.ArmAny); f.events != 1 {
		t.Fatal("a late arm missed a waiting entry")
	}
}

func TestRingWrapsAndHidesUnpublishedEntries(t *testing.T) {
	f := newFixture(false)
	for id := range uint64(10) {
		f.Post(&verbs.Completion{ID: id})
		if _, ok := f.ring.Take(); ok {
			t.Fatal("an entry was visible before Publish")
		}
		f.Publish()
		if c, ok := f.ring.Take(); !ok || c.ID != id || f.ring.Pending() {
			t.Fatalf("entry %d came out as %+v", id, c)
		}
	}
}

func TestOverrunKeepsWhatIsThere(t *testing.T) {
	for ignore, want := range map[bool]struct{ overruns, left int }{false: {1, 2}, true: {0, 3}} {
		f := newFixture(ignore)
		for range 5 {
			f.complete(verbs.Completion{})
		}
		f.ring.Take()
		f.complete(verbs.Completion{})
		if left := f.ring.Reap(); f.overruns != want.overruns || left != want.left || f.ring.Pending() {
			t.Errorf("ignore=%v: %d overruns and %d entries left, want %+v", ignore, f.overruns, left, want)
		}
	}
}
