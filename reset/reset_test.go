package reset

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

type steps []string

func (s *steps) Halt()       { *s = append(*s, "halt") }
func (s *steps) Flush()      { *s = append(*s, "flush") }
func (s *steps) Unregister() { *s = append(*s, "unregister") }
func (s *steps) Register()   { *s = append(*s, "register") }

func TestSequence(t *testing.T) {
	for _, c := range []struct {
		requests []Request
		phase    Phase
		back     time.Duration // 0 for never
		steps    string
	}{
		{[]Request{{}}, Resetting, DefaultDuration, "halt flush unregister register"},
		{[]Request{{Silent: true, For: time.Second}}, Resetting, time.Second, "halt unregister register"},
		{[]Request{{Remove: true}}, Removed, 0, "halt flush unregister register"},
		{[]Request{{Remove: true, For: time.Second}, {}}, Removed, time.Second, "halt flush unregister register"},
	} {
		var s Sequence
		var d steps
		for _, r := range c.requests {
			s.Start(&d, 0, r)
		}
		if when, ok := s.Deadline(); s.Phase() != c.phase || ok != (c.back != 0) || ok && when != c.back {
			t.Errorf("%+v: %v until %v (%v)", c.requests, s.Phase(), when, ok)
		}
		s.Finish(&d)
		s.Finish(&d)
		if got := strings.Join(d, " "); got != c.steps || s.Phase() != Back || s.Count() != 1 {
			t.Errorf("%+v: %s, and then %v", c.requests, got, s.Phase())
		}
	}
}

func TestRecoveryReplaysTheLastValues(t *testing.T) {
	var table Table
	var got []string
	add := func(kind Kind, queue uint32) *Doorbell {
		return table.Add(kind, queue, func(v uint64, replay bool) { got = append(got, fmt.Sprint(kind, queue, v, replay)) })
	}
	sq, recorded, gone := add(SQ, 17), add(CQ, 16), add(SQ, 18)
	add(RQ, 17) // never rung
	recorded.Record = func() uint64 { return 99 }
	sq.Ring(1)

	table.Overflow()
	sq.Ring(2)
	table.Resume(false)

	table.Overflow()
	sq.Ring(3)
	recorded.Ring(4)
	gone.Ring(5)
	gone.Remove()
	table.Resume(true)

	want := []string{"sq 17 1 false", "cq 16 99 true", "sq 17 3 true"}
	if !slices.Equal(got, want) || table.Dropped != 4 || table.Replayed != 2 {
		t.Fatalf("delivered %q, dropped %d, replayed %d", got, table.Dropped, table.Replayed)
	}
}
