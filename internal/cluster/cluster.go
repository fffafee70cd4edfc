// Package cluster is the processes of `gsiwd run --nodes`: which node each is on,
// what it sees of that node apart from the devices, and what faults do to it.
//
//	supervisor      this package
//	└─ gsiw-router  the namespaces and the TCP/IP network, if the machine allows them
//	   └─ gsiw-node one for each node; its descendants are the node's processes
//
// The devices are the daemon's, which gives each node a uapi.Kernel.
package cluster

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"go.uber.org/zap"

	"gsiw/internal/cluster/conduit"
	"gsiw/internal/cluster/router"
	"gsiw/internal/intercept"
	"gsiw/internal/netdev"
	"gsiw/internal/uapi"
)

// Node describes one machine.
type Node struct {
	Name string
	// Ports counts those of all its devices. Each gets an interface.
	Ports int
}

// Cluster is a group of nodes.
type Cluster struct {
	// Degraded says why the nodes have no namespaces, or is nil.
	Degraded error

	opts     intercept.Options
	dir      directory
	machines *intercept.Machines

	mu     sync.Mutex
	router *router.Router // nil without namespaces
	nodes  []*machine
	closed bool
}

// machine is a node and its state.
type machine struct {
	router.Machine
	kernel uapi.Kernel
	first  *conduit.Conn // to its first process; nil while it is off
	frozen bool
	lost   []router.Machine // the peers that it is cut off from
}

// New chooses the better mode that this machine allows. Opts are for Boot and Run.
func New(nodes []Node, opts intercept.Options) (*Cluster, error) {
	c := &Cluster{opts: opts}
	for i, n := range nodes {
		if n.Ports > router.MaxNICs {
			return nil, fmt.Errorf("%s has %d ports, and a node has at most %d", n.Name, n.Ports, router.MaxNICs)
		}
		c.nodes = append(c.nodes, &machine{Machine: router.Machine{Number: i, Name: n.Name, NICs: n.Ports}})
	}
	var err error
	if c.machines, err = intercept.NewMachines(len(nodes), opts); err != nil {
		return nil, err
	}
	c.router, c.Degraded = router.Start()
	return c, nil
}

// Interfaces returns the interface of each of a node's ports.
func (c *Cluster) Interfaces(node int) (all []netdev.Interface) {
	for nic := range c.nodes[node].NICs {
		i := netdev.Interface{Name: "lo", Index: 1, MTU: 1 << 16, Up: true, Loopback: true, Addrs: []netip.Prefix{c.addr(node, nic)}}
		if c.router != nil {
			i.Name, i.Index, i.MAC, i.MTU, i.Loopback = fmt.Sprint("eth", nic), c.router.FirstIndex+nic, router.MAC(node, nic), router.MTU, false
		}
		all = append(all, i)
	}
	return all
}

func (c *Cluster) addr(node, nic int) netip.Prefix {
	addr := router.Addr(node, nic)
	if c.router == nil {
		octets := addr.Addr().As4()
		octets[0] = 127
		return netip.PrefixFrom(netip.AddrFrom4(octets), 8)
	}
	return addr
}

// Boot starts every node, with no command. Root is the directory that holds the
// roots of their kernels, and now gets the cluster's files too.
func (c *Cluster) Boot(root string, kernel func(node int) uapi.Kernel) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.writeFiles(root); err != nil {
		return fmt.Errorf("write the cluster's files: %w", err)
	}
	for i, m := range c.nodes {
		m.Shared, m.kernel = root, kernel(i)
	}
	return c.powerOn(c.nodes)
}

// State is what fault rules ask of the nodes. Each slice has an element for each.
type State struct {
	Killed, Frozen []bool
	// Partitions each tell the nodes of one side from those of the other.
	Partitions [][]bool
}

// Enforce returns when the processes and the network are in that state.
func (c *Cluster) Enforce(s State) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return
	}
	var dying, returning []*machine
	for i, m := range c.nodes {
		if s.Killed[i] && m.first != nil {
			dying = append(dying, m)
		} else if !s.Killed[i] && m.first == nil {
			returning = append(returning, m)
		}
	}
	errs := []error{c.unplug(dying), c.powerOn(returning)}
	c.powerOff(dying)
	for i, m := range c.nodes {
		if m.first != nil {
			errs = append(errs, c.cut(m, s.Partitions), m.setFrozen(s.Frozen[i]))
		}
	}
	if err := errors.Join(errs...); err != nil {
		c.opts.Log.Warn("a fault has not reached every process", zap.Error(err))
	}
}

func (c *Cluster) cut(m *machine, partitions [][]bool) error {
	var lost []router.Machine
	for _, peer := range c.nodes {
		if slices.ContainsFunc(partitions, func(inside []bool) bool { return inside[m.Number] != inside[peer.Number] }) {
			lost = append(lost, peer.Machine)
		}
	}
	if c.router == nil || slices.Equal(lost, m.lost) {
		return nil
	}
	m.lost = lost
	return c.router.Cut(m.Number, lost)
}

// Close ends every process, and returns when they have gone. It may be called again.
func (c *Cluster) Close() { c.end(intercept.Status{}) }

func (c *Cluster) end(status intercept.Status) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return
	}
	c.closed = true
	c.powerOff(c.nodes)
	if c.router != nil {
		c.router.Close()
	}
	c.machines.End(status)
}
