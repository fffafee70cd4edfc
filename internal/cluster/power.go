package cluster

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"gsiw/internal/cluster/conduit"
	"gsiw/internal/cluster/node"
	"gsiw/internal/intercept"
)

// powerOn starts the nodes' first processes, and then waits for them all.
func (c *Cluster) powerOn(nodes []*machine) error {
	identities := make([]intercept.Identity, len(nodes))
	for i, m := range nodes {
		var err error
		if identities[i], err = c.identify(m); err == nil {
			err = c.spawn(m, identities[i])
		}
		if err != nil {
			return fmt.Errorf("start %s: %w", m.Name, err)
		}
	}
	for i, m := range nodes {
		var failure string
		listener, err := m.first.Receive(&failure)
		switch {
		case err != nil:
		case len(listener) != 1:
			err = errors.New(failure)
		default:
			err = c.machines.Serve(listener[0], m.kernel, identities[i])
		}
		if err != nil {
			return fmt.Errorf("start %s: %w", m.Name, err)
		}
	}
	return nil
}

func (c *Cluster) spawn(m *machine, id intercept.Identity) error {
	filter, err := c.machines.Filter(id)
	if err != nil {
		return err
	}
	conn, theirs, err := conduit.Pair()
	if err != nil {
		return err
	}
	defer conduit.CloseAll([]int{theirs})
	if c.router != nil {
		err = c.router.Boot(m.Machine, theirs)
	} else {
		_, err = conduit.Spawn(node.Name, theirs, syscall.SysProcAttr{Setpgid: true})
	}
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	m.first, m.frozen, m.lost = &conn, false, nil
	return conn.Send(node.Config{Socket: c.dir.socket(m.Name), Filter: filter, Batch: !c.opts.KeepScheduler})
}

// unplug comes before a power cut, so that no FIN or RST gets out.
func (c *Cluster) unplug(nodes []*machine) (err error) {
	for _, m := range nodes {
		if c.router != nil {
			err = errors.Join(err, c.router.Unplug(m.Machine))
		}
	}
	return err
}

// powerOff returns when the nodes' processes have gone, and what they held is released.
func (c *Cluster) powerOff(nodes []*machine) {
	for _, m := range nodes {
		_ = os.Remove(c.dir.socket(m.Name)) // all before any ends: see node.Command.From
	}
	for _, m := range nodes {
		if m.first != nil {
			_ = m.first.CloseWrite()
		}
	}
	for _, m := range nodes {
		if m.first != nil {
			_, _ = io.Copy(io.Discard, m.first)
			_ = m.first.Close()
			m.first = nil
		}
	}
	c.machines.Release()
}

func (m *machine) setFrozen(frozen bool) error {
	if frozen == m.frozen {
		return nil
	}
	m.frozen = frozen
	return m.first.Call(frozen)
}
