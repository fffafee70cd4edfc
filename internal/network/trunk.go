package network

import (
	"maps"
	"sync"
	"sync/atomic"

	"gsiw/verbs"
)

// Trunk joins switches that have an engine each, so that hosts which do not talk to
// each other do not wait for each other. It carries RoCE packets to single ports,
// and no streams or multicast. The zero value has no switches.
type Trunk struct {
	mu sync.Mutex // for changes
	// ports is replaced whole, so that senders share no lock. Of a port, other
	// engines may read only the PortConfig.
	ports atomic.Pointer[directory]
}

type directory map[verbs.GID]*Port

// Join adds a switch that has no ports yet. No address may be on two switches.
func (t *Trunk) Join(s *Switch) {
	s.trunk = t
	t.ports.CompareAndSwap(nil, &directory{})
}

// list replaces what is known of one switch.
func (t *Trunk) list(s *Switch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	ports := maps.Clone(*t.ports.Load())
	maps.DeleteFunc(ports, func(_ verbs.GID, p *Port) bool { return p.sw == s })
	for gid, owners := range s.byGID {
		ports[gid] = owners[0]
	}
	t.ports.Store(&ports)
}

// port returns the one that has an address, or nil. So does a nil trunk.
func (t *Trunk) port(gid verbs.GID) *Port {
	if t == nil {
		return nil
	}
	return (*t.ports.Load())[gid]
}

// crossing is a burst on its way to another switch.
type crossing struct {
	burst *Burst
	to    *Port
	flow  Flow // a copy, since its QP goes on meanwhile

	deliver, release func() // made once, so that forwarding allocates nothing
}

// forward takes over a burst that is all for one QP on another switch.
func (s *Switch) forward(b *Burst, to *Port) {
	c := s.crossings.Pop()
	if c == nil {
		c = &crossing{}
		c.deliver, c.release = c.arrive, func() {
			c.burst.Release()
			c.burst, c.to = nil, nil
			s.crossings.Push(c)
		}
	}
	if c.burst, c.to = b, to; b.Flow != nil {
		c.flow, b.Flow = *b.Flow, &c.flow
	}
	s.engine.Visit(to.sw.engine, c.deliver, c.release)
}

// arrive runs inside the other engine.
func (c *crossing) arrive() {
	if c.burst.Corrupt {
		c.to.Counters.Malformed++
	} else {
		c.to.receive(c.burst.Flow, c.burst.Packets)
	}
}
