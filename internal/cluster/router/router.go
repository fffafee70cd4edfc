// Package router gives nodes their namespaces, and is the network between them.
//
// It is a process of its own, in a new network namespace and, unless the user is
// root, a new user namespace, which no Go process can enter once it runs. Like
// the launcher, it is the importing executable and takes over in init.
package router

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"gsiw/internal/cluster/conduit"
	"gsiw/internal/intercept/keeper"
)

const name = "gsiw-router"

// Machine describes one node.
type Machine struct {
	Number int
	Name   string
	NICs   int
	// Shared is a directory that the node must see, even if it is in /dev/shm.
	Shared string
}

// request has one of its fields. Boot comes with the socket for the node's first process.
type request struct {
	Boot, Unplug *Machine
	Cut          *cut
}

// cut lists the nodes that one is to lose.
type cut struct {
	Node  int
	Peers []Machine
}

// Router is the supervisor's handle on the process. Its user serialises its methods.
type Router struct {
	conn conduit.Conn
	// FirstIndex is the interface index of each node's eth0. The others follow.
	FirstIndex int
}

// greeting is the router's first message.
type greeting struct {
	Failure    string
	FirstIndex int
}

// Start fails if this machine does not allow all that a node needs.
func Start() (*Router, error) {
	conn, theirs, err := conduit.Pair()
	if err != nil {
		return nil, err
	}
	attr := syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET, Setpgid: true}
	if !privileged() {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN}
	}
	_, err = conduit.Spawn(name, theirs, attr)
	conduit.CloseAll([]int{theirs})
	var g greeting
	if err != nil {
		err = fmt.Errorf("create namespaces: %w", err)
	} else if _, err = conn.Receive(&g); g.Failure != "" {
		err = errors.New(g.Failure)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return &Router{conn, g.FirstIndex}, nil
}

func privileged() bool {
	const needed = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_NET_ADMIN
	var held [2]unix.CapUserData
	return unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0]) == nil && held[0].Effective&needed == needed
}

// Boot makes a node's namespaces afresh, and starts its first process there with a socket.
func (r *Router) Boot(m Machine, socket int) error { return r.conn.Call(request{Boot: &m}, socket) }

// Unplug takes a node off the network for good. Its namespaces go with its processes.
func (r *Router) Unplug(m Machine) error { return r.conn.Call(request{Unplug: &m}) }

// Cut has all that a node sends to these peers, and no others, get lost.
func (r *Router) Cut(node int, peers []Machine) error {
	return r.conn.Call(request{Cut: &cut{node, peers}})
}

// Close ends the process, and the network with it.
func (r *Router) Close() { _ = r.conn.Close() }

func init() {
	supervisor, ok := conduit.Parent(name)
	if !ok {
		return
	}
	keeper.DropInherited(false)
	keeper.Catch(make(chan os.Signal, 1))
	n, first, err := newNetwork()
	if err != nil {
		_ = supervisor.Send(greeting{Failure: err.Error()})
		os.Exit(1)
	}
	_ = supervisor.Send(greeting{FirstIndex: first})
	for {
		var r request
		fds, err := supervisor.Receive(&r)
		switch {
		case err != nil:
			os.Exit(0)
		case r.Boot != nil && len(fds) == 1:
			err = n.boot(*r.Boot, fds[0])
		case r.Unplug != nil:
			err = n.unplug(*r.Unplug)
		case r.Cut != nil:
			err = n.cut(*r.Cut)
		default:
			err = unix.EMFILE
		}
		conduit.CloseAll(fds)
		supervisor.Reply(err)
	}
}
