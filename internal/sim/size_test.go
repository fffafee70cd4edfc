package sim

import (
	"testing"

	"gsiw/internal/network"
	"gsiw/internal/nic"
	"gsiw/qp"
	"gsiw/verbs"
	"gsiw/wire/iwarp"
)

// sizeWatch learns each packet's request from the QP itself, and tells of each that leaves.
type sizeWatch struct {
	next  network.Link
	sizes map[qp.Tag]int
	tags  map[[2]int]qp.Tag // by the order of the QP, and the PSN
	saw   func(size int, fate network.Fate)
}

func (s *sizeWatch) Observe(e nic.Event) {
	switch e := e.(type) {
	case nic.Fetched:
		if e.Send != nil && e.Send.Flags&verbs.Inline != 0 {
			s.sizes[e.Tag] = len(e.Send.Data)
		} else if e.Send != nil {
			for _, sge := range e.Send.SGEs {
				s.sizes[e.Tag] += int(sge.Length)
			}
		}
	case nic.Numbered:
		for i := range e.Packets {
			s.tags[[2]int{e.QP.Order(), int(e.First.Add(i))}] = e.Tag
		}
	}
}

func (s *sizeWatch) Carry(b *network.Burst) {
	for _, p := range b.Packets {
		if b.Flow != nil && !p.Opcode.Op().IsResponse() {
			s.saw(s.sizes[s.tags[[2]int{b.Flow.Order, int(p.PSN)}]], b.Fate)
		}
	}
	for _, f := range b.Frames {
		if f.Tag != 0 && f.Opcode != iwarp.ReadResponse && f.Opcode != iwarp.AtomicResponse {
			s.saw(s.sizes[f.Tag], b.Fate)
		}
	}
	s.next.Carry(b)
}

// len= selects every transmission of each packet of a message, and no other.
func TestPacketsAreSelectedByTheSizeOfTheirMessage(t *testing.T) {
	t.Parallel()
	hits := map[verbs.Transport]int{}
	for seed := range uint64(60) {
		watch := &sizeWatch{sizes: map[qp.Tag]int{}, tags: map[[2]int]qp.Tag{}}
		w := newWorld(t, seed, func(f *nic.Fabric, next network.Link) network.Link {
			f.Steps, f.Observers, watch.next = true, append(f.Observers, watch), next
			return watch
		})
		watch.saw = func(size int, fate network.Fate) {
			if selected := size >= 100 && size <= 4096; fate == network.Sent && selected || fate == network.Duplicated && !selected {
				w.failf("a packet of a message of %d bytes has the fate %d", size, fate)
			} else if selected {
				hits[w.transport]++
			}
		}
		w.connect()
		w.inject("duplicate,len=100..4K,prob=1")
		w.inject("drop,prob=2%")
		w.work(100, func() {})
		w.runToRest()
		w.finish()
	}
	if hits[verbs.RoCE] == 0 || hits[verbs.IWARP] == 0 {
		t.Errorf("the packets selected are %v", hits)
	}
}
