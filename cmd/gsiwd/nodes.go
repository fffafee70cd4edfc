package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"gsiw/internal/cluster"
	"gsiw/internal/config"
	"gsiw/internal/daemon"
	"gsiw/internal/intercept"
	"gsiw/internal/spec"
	"gsiw/internal/uapi"
)

// options adds the nodes, which have no interfaces yet, to the daemon's options.
func (f *runFlags) options(command ...string) (daemon.Options, error) {
	opts, err := f.daemonFlags.options(command...)
	if err != nil {
		return opts, err
	}
	nodes := f.file.Nodes
	if f.nodes != "" {
		numbered, err := config.NumberedNodes(f.nodes)
		switch {
		case err != nil:
			return opts, fmt.Errorf("--nodes: %w", err)
		case nodes == nil:
			nodes = numbered
		case len(nodes) != len(numbered):
			return opts, fmt.Errorf("--nodes is %d, but %s has %d", len(numbered), f.configPath, len(nodes))
		}
	}
	if f.each && nodes == nil {
		return opts, errors.New("--each needs --nodes, or nodes in the config file")
	}
	for _, n := range nodes {
		devices := opts.Devices
		if n.Devices != nil {
			if devices, err = spec.ParseAll(slices.Concat(texts(f.file.Devices), f.devices, texts(n.Devices))); err != nil {
				return opts, fmt.Errorf("%s: %w", n.Name, err)
			}
		}
		for _, d := range devices {
			if d.Addr.IsValid() || d.Listen.IsValid() || d.Netdev != "" {
				return opts, fmt.Errorf("%s: a node's devices get their addresses from gsiwd, so leave out addr, listen and netdev", d.Name)
			}
		}
		if lacksCopyOnFork(devices) {
			opts.Check, _ = f.checks.options(&f.file, devices) // it has passed once
		}
		opts.Nodes = append(opts.Nodes, daemon.Node{Name: n.Name, Devices: devices})
	}
	return opts, nil
}

// devicesOf returns a device of each profile that a daemon will have.
func devicesOf(opts daemon.Options) (devices []spec.Device) {
	if opts.Nodes == nil {
		return opts.Devices
	}
	for _, n := range opts.Nodes {
		for _, d := range n.Devices {
			if !slices.ContainsFunc(devices, func(other spec.Device) bool { return other.Card.Name == d.Card.Name }) {
				devices = append(devices, d)
			}
		}
	}
	return devices
}

// superviseCluster is supervise with nodes.
func (f *runFlags) superviseCluster(opts daemon.Options, command intercept.Options) error {
	var nodes []cluster.Node
	for _, n := range opts.Nodes {
		node := cluster.Node{Name: n.Name}
		for _, d := range n.Devices {
			node.Ports += d.Ports
		}
		nodes = append(nodes, node)
	}
	var watcher uapi.Watcher // the daemon's, which is there before any program
	if opts.Check != nil {
		command.Changes = func(c uapi.Caller, change uapi.Change) { watcher(c, change) }
	}
	c, err := cluster.New(nodes, command)
	if err != nil {
		return err
	}
	defer c.Close()
	if c.Degraded != nil {
		say("the nodes have no namespaces (%v), so they share TCP ports and /dev/shm, and no fault cuts TCP", c.Degraded)
	}
	for i := range opts.Nodes {
		opts.Nodes[i].Interfaces = c.Interfaces(i)
	}
	opts.Enforce = func(s daemon.NodeStates) { c.Enforce(cluster.State(s)) }
	return withDaemon(opts, func(d *daemon.Daemon, socket string) error {
		defer c.Close() // the programs go before their devices
		watcher = d.Watcher()
		if err := c.Boot(d.Root(), d.Node); err != nil {
			return err
		}
		return f.follow(d, opts, command.Args[0], func() (*intercept.Tree, error) { return c.Run(withSocket(socket), f.each) })
	})
}

func newOnCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "on NODE -- COMMAND...",
		Short: "Run a command on a node of the cluster",
		Long: "On works inside gsiwd run --nodes. COMMAND gets this process's files, directory and\n" +
			"environment, and its signals. The status is COMMAND's, or 137 if the node is killed.",
		Example: "  gsiwd run --nodes 2 -- gsiwd on node1 -- hostname",
		RunE: func(_ *cobra.Command, args []string) error {
			if len(args) > 1 && args[1] == "--" {
				args = slices.Delete(args, 1, 2)
			}
			if len(args) < 2 {
				return errors.New("on needs a NODE and a COMMAND, as in: gsiwd on node1 -- ibv_devinfo")
			}
			code, err := cluster.On(args[0], args[1:])
			if err != nil && code == 0 {
				return err
			} else if err != nil {
				say("%v", err)
			}
			return exitStatus(code)
		},
	}
	cmd.Flags().SetInterspersed(false)
	return cmd
}

// remoteShell is gsiwd under the name of ssh, whose own failures give 255.
func remoteShell(args []string) int {
	code, err := cluster.RemoteShell(args)
	if err != nil {
		say("ssh: %v", err)
		return 255
	}
	return code
}
