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
