package network

import (
	"maps"
	"sync"

	"gsiw/verbs"
)

// Trunk joins switches that have an engine each, so that hosts which do not talk to
// each other do not wait for each other. It carries RoCE packets to single ports,
// and no streams or multicast. The zero value has no switches.
type Trunk struct {
	mu    sync.RWMutex
	ports map[verbs.GID]*Port // of these, other engines may read only the PortConfig
}

// Join adds a switch that has no ports yet. No address may be on two switches.
func (t *Trunk) Join(s *Switch) { s.trunk = t }

// list replaces what is known of one switch.
func (t *Trunk) list(s *Switch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ports == nil {
		t.ports = map[verbs.GID]*Port{}
	}
	maps.DeleteFunc(t.ports, func(_ verbs.GID, p *Port) bool { return p.sw == s })
	for gid, ports := range s.byGID {
		t.ports[gid] = ports[0]
	}
}

// port returns the one that has an address, or nil. So does a nil trunk.
func (t *Trunk) port(gid verbs.GID) *Port {
	if t == nil {
		return nil
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.ports[gid]
}

// forward takes over a burst that is all for one QP on another switch.
func (s *Switch) forward(b *Burst, to *Port) {
	var from *Flow
	if b.Flow != nil {
		from = new(*b.Flow) // its QP goes on meanwhile
	}
	s.engine.Visit(to.sw.engine, func() {
		if b.Corrupt {
			to.Counters.Malformed++
		} else {
			to.receive(from, b.Packets)
		}
	}, b.Release)
}
