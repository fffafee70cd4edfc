package daemon

import (
	"slices"

	"gsiw/control"
	"gsiw/internal/fault"
	"gsiw/internal/host/kernel"
	"gsiw/internal/netdev"
	"gsiw/internal/network"
	"gsiw/internal/spec"
	"gsiw/internal/uapi"
	"gsiw/reset"
)

// Node is one machine of a cluster.
type Node struct {
	Name    string
	Devices []spec.Device
	// Interfaces has one for each port of each device, in order, with one IPv4 address.
	Interfaces []netdev.Interface
}

// NodeStates are what faults have made of the nodes. Each list is by node.
type NodeStates struct {
	Killed, Frozen []bool
	Partitions     [][]bool // each says who is on one side of it
}

// Node returns the kernel that the programs of a node see.
func (d *Daemon) Node(i int) uapi.Kernel { return d.kernels[i] }

// cluster carries out the faults of whole nodes. It implements inject.Nodes.
// The NICs fall silent at once, and Options.Enforce then sees to the rest.
type cluster struct {
	*Daemon
	names   []string
	places  map[string]int
	enforce func(NodeStates)

	breaks []*breakage
	states NodeStates
	off    []bool        // killed, and not yet started again
	latest chan struct{} // closed once the states have been enforced
}

type breakage struct {
	action fault.Action
	nodes  []bool
}

func newCluster(d *Daemon, opts Options) *cluster {
	c := &cluster{Daemon: d, places: map[string]int{}, enforce: opts.Enforce, off: make([]bool, len(opts.Nodes)), latest: make(chan struct{})}
	for i, n := range opts.Nodes {
		c.names, c.places[n.Name] = append(c.names, n.Name), i
	}
	close(c.latest)
	return c
}

func (c *cluster) Names() []string { return c.names }

func (c *cluster) Break(action fault.Action, names []string) (mend func()) {
	b := &breakage{action, make([]bool, len(c.names))}
	for _, name := range names {
		b.nodes[c.places[name]] = true
	}
	c.breaks = append(c.breaks, b)
	c.changed()
	return func() {
		c.breaks = slices.DeleteFunc(c.breaks, func(other *breakage) bool { return other == b })
		c.changed()
	}
}

// changed has each state enforced in turn, so that even a short kill ends processes.
func (c *cluster) changed() {
	s := NodeStates{Killed: make([]bool, len(c.names)), Frozen: make([]bool, len(c.names))}
	for _, b := range c.breaks {
		if b.action == fault.Partition {
			s.Partitions = append(s.Partitions, b.nodes)
		}
		for i, hit := range b.nodes {
			s.Killed[i] = s.Killed[i] || hit && b.action == fault.Kill
			s.Frozen[i] = s.Frozen[i] || hit && b.action == fault.Freeze
			c.off[i] = c.off[i] || s.Killed[i]
		}
	}
	enforce, previous, done := c.enforce, c.latest, make(chan struct{})
	c.states, c.latest, c.rack.Switch.Separated = s, done, c.separated
	go func() {
		defer close(done)
		<-previous
		enforce(s)
		c.rack.Do(func() { c.enforced(s) })
	}()
}

// enforced takes away the devices of a killed node only now, so that its programs never see them go.
func (c *cluster) enforced(s NodeStates) {
	for i, k := range c.kernels {
		if c.off[i] {
			power(k, !s.Killed[i])
			c.off[i] = s.Killed[i] || c.states.Killed[i]
		}
	}
	if len(c.states.Partitions) == 0 && !slices.Contains(c.off, true) {
		c.rack.Switch.Separated = nil
	}
}

func power(k *kernel.Kernel, on bool) {
	for _, dev := range k.Host.Devices() {
		if on {
			dev.Restore()
		} else if dev.Phase() != reset.Removed {
			dev.Reset(reset.Request{Remove: true, Silent: true})
		}
	}
}

func (c *cluster) separated(from, to *network.Port) bool {
	a, b := c.places[from.Node], c.places[to.Node]
	return c.off[a] || c.off[b] || slices.ContainsFunc(c.states.Partitions, func(inside []bool) bool { return inside[a] != inside[b] })
}

func (c *cluster) status() (nodes []control.Node) {
	for i, name := range c.names {
		n := control.Node{Name: name, State: "running"}
		if c.off[i] {
			n.State = "killed"
		} else if c.states.Frozen != nil && c.states.Frozen[i] {
			n.State = "frozen"
		}
		nodes = append(nodes, n)
	}
	return nodes
}

// change calls fn inside the engine, and then waits until the nodes are as the rules say.
func (d *Daemon) change(fn func()) {
	var enforced chan struct{}
	d.rack.Do(func() {
		if fn(); d.cluster != nil {
			enforced = d.cluster.latest
		}
	})
	if enforced != nil {
		<-enforced
	}
}
