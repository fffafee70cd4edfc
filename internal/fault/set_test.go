package fault

import (
	"net/netip"
	"slices"
	"testing"
	"time"
)

func setOf(t *testing.T, seed uint64, text string) (*Set, *Active) {
	t.Helper()
	r, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	s := NewSet(seed)
	added, err := s.Add(0, r)
	if err != nil {
		t.Fatal(err)
	}
	return s, added[0]
}

func TestTriggers(t *testing.T) {
	// One event each millisecond, from 0.
	events := []Subject{
		{QP: 2, Op: OpAck},
		{QP: 1, Op: OpSend, PSN: 0, Try: 1},
		{QP: 1, Op: OpSend, PSN: 0, Try: 2},
		{QP: 1, Op: OpWrite, PSN: 1, Try: 1},
		{QP: 2, Op: OpAck, PSN: 1},
		{QP: 1, Op: OpWrite, PSN: 1, Try: 2},
		{QP: 1, Op: OpSend, PSN: 2, Try: 1},
		{QP: 1, Op: OpSend, PSN: 3, Try: 1},
	}
	for text, want := range map[string][]int{
		"drop":                  {1},
		"drop,after=1":          {3},
		"drop,after=1,count=3":  {3, 5, 6},
		"drop,psn=1":            {3},
		"drop,psn=1,count=9":    {3, 5},
		"drop,psn=1,for=1s":     {3, 5},
		"drop,try=2,after=1":    {5},
		"drop,op=ack,after=1":   {4},
		"drop,op=write":         {3},
		"drop,qp=2,prob=1":      {0, 4},
		"drop,for=2ms":          {0, 1},
		"drop,at=4ms,for=2ms":   {4, 5},
		"drop,after=1,for=3ms":  {3, 4, 5},
		"drop,at=2ms":           {3},
		"drop,dev=other,prob=1": nil,
		"reset,after=1,count=2": {3, 7},
		"reset,qp=1,for=1s":     {1},
	} {
		s, a := setOf(t, 1, text)
		var got []int
		for i := range events {
			if len(s.Match(a.Action.Level(), time.Duration(i)*time.Millisecond, &events[i])) != 0 {
				got = append(got, i)
			}
		}
		if !slices.Equal(got, want) || a.Fired != uint64(len(want)) {
			t.Errorf("%s fires %d times, on %v; want %v", text, a.Fired, got, want)
		}
	}
}

func TestSelectors(t *testing.T) {
	send := Subject{
		Device: "b", Port: 1, Command: "ibv_srq_pingpon", Peer: netip.MustParseAddr("10.1.2.3"),
		Op: OpSend, Length: Optional[uint64]{4096, true},
	}
	listen := Subject{Command: "g++", Verb: VerbListen}
	for text, want := range map[string][2]bool{
		"reset,dev=a+b,after=0":           {true, false},
		"reset,dev=a+bb,after=0":          {false, false},
		"reset,comm=x+ibv_srq_pingpong":   {true, false},
		"reset,comm=ibv_srq":              {false, false},
		"reset,peer=10.1.0.0/16":          {true, false},
		"reset,peer=10.2.0.0/16":          {false, false},
		"reset,len=4K..":                  {true, false},
		"reset,len=..4K":                  {true, false},
		"reset,len=..4095":                {false, false},
		"reset,on=listen,dev=a,port=2":    {false, true},
		"reset,on=listen,comm=g++":        {false, true},
		"reset,on=listen,comm=g":          {false, false},
		"reset,on=accept":                 {false, false},
		"verb-error,verb=listen,dev=a":    {false, false},
		"verb-error,verb=listen,comm=g++": {false, true},
	} {
		for i, subject := range []Subject{send, listen} {
			s, a := setOf(t, 1, text)
			if got := s.Match(a.Action.Level(), 0, &subject) != nil; got != want[i] {
				t.Errorf("%s fires on %+v: %v", text, subject, got)
			}
		}
	}
}

func TestRandomFaultsIgnoreScheduling(t *testing.T) {
	lost := func(seed uint64, noise []Subject) (psns []int) {
		s, _ := setOf(t, seed, "drop,prob=10%")
		for psn := range 5000 {
			for i := range noise {
				s.Match(LevelPacket, 0, &noise[i])
			}
			if s.Match(LevelPacket, 0, &Subject{QP: 1, Op: OpSend, PSN: psn, Try: 1}) != nil {
				psns = append(psns, psn)
			}
		}
		return psns
	}
	quiet := lost(7, nil)
	if len(quiet) < 400 || len(quiet) > 600 {
		t.Errorf("lost %d of 5000 at 10%%", len(quiet))
	}
	if !slices.Equal(quiet, lost(7, []Subject{{QP: 2, Op: OpSend}, {QP: 1, Op: OpAck}, {QP: 1, Op: OpSend, Try: 2}})) {
		t.Error("other traffic changed which packets are lost")
	}
	if slices.Equal(quiet, lost(8, nil)) {
		t.Error("the seed makes no difference")
	}
}

func TestTimedActionRepeatsAndEnds(t *testing.T) {
	s, a := setOf(t, 1, "reset,at=2s,count=2")
	for _, want := range []time.Duration{2 * time.Second, 4 * time.Second} {
		s.RunDue(want-1, func(*Active) bool { t.Error("acted early"); return true })
		if due, ok := s.NextDue(); !ok || due != want {
			t.Fatalf("due at %v, %v; want %v", due, ok, want)
		}
		s.RunDue(want, func(*Active) bool { return true })
	}
	if _, ok := s.NextDue(); ok || a.Fired != 2 {
		t.Errorf("fired %d times; more due: %v", a.Fired, ok)
	}
}

func TestActionWithoutTargetWaitsForIt(t *testing.T) {
	s, _ := setOf(t, 1, "qp-fatal,qp=2")
	s.RunDue(0, func(*Active) bool { return false })
	if s.Match(LevelDevice, 1, &Subject{QP: 1, Op: OpSend}) != nil || s.Match(LevelDevice, 1, &Subject{QP: 2, Op: OpSend}) == nil {
		t.Error("the rule did not fire on QP 2 alone")
	}
	if s.Armed(LevelDevice) {
		t.Error("a spent rule is still armed")
	}
}

func TestFullSetDropsOnlySpentRules(t *testing.T) {
	s, first := setOf(t, 1, "drop,qp=1")
	waiting := Rule{Action: Drop, QP: 2}
	if _, err := s.Add(0, slices.Repeat([]Rule{waiting}, MaxRules-1)...); err != nil {
		t.Fatal(err)
	}
	s.Match(LevelPacket, 0, &Subject{QP: 1, Op: OpSend})
	if _, err := s.Add(0, waiting, waiting); err == nil || first.Removed() {
		t.Fatalf("two rules took the place of one: %v", err)
	}
	if _, err := s.Add(0, waiting); err != nil || !first.Removed() || len(s.Rules()) != MaxRules {
		t.Fatalf("the spent rule did not make room: %v", err)
	}
	if len(s.Clear()) != MaxRules || s.Armed(LevelPacket) {
		t.Error("Clear left rules behind")
	}
}
