// Package netdev reads the machine's network interfaces, and follows them as
// they change.
package netdev

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Interface is a network interface at one moment.
type Interface struct {
	Name     string
	Index    int
	MAC      [6]byte // zero if it has none
	MTU      int
	Up       bool // running, and with a carrier
	Loopback bool
	Addrs    []netip.Prefix // in the kernel's order, primary first
}

// IPv4 returns the interface's primary IPv4 address, if it has one.
func (i Interface) IPv4() (netip.Addr, bool) {
	for _, p := range i.Addrs {
		if p.Addr().Is4() {
			return p.Addr(), true
		}
	}
	return netip.Addr{}, false
}

// Has reports whether addr is one of the interface's own addresses.
func (i Interface) Has(addr netip.Addr) bool {
	addr = addr.Unmap().WithZone("")
	return slices.ContainsFunc(i.Addrs, func(p netip.Prefix) bool { return p.Addr() == addr })
}

// Host is the network of a machine, or of a namespace, at one moment.
type Host struct {
	Interfaces []Interface
	// DefaultRoute is the index of the interface that IPv4 leaves by, or 0.
	DefaultRoute int
}

// Find returns the first interface that matches.
func (h Host) Find(match func(Interface) bool) (Interface, bool) {
	if n := slices.IndexFunc(h.Interfaces, match); n >= 0 {
		return h.Interfaces[n], true
	}
	return Interface{}, false
}

// Named returns the interface with the given name.
func (h Host) Named(name string) (Interface, bool) {
	return h.Find(func(i Interface) bool { return i.Name == name })
}

// Names returns the name of every interface.
func (h Host) Names() []string {
	names := make([]string, len(h.Interfaces))
	for n, i := range h.Interfaces {
		names[n] = i.Name
	}
	return names
}

// Loopback returns the loopback interface, which every namespace has, if only down.
func (h Host) Loopback() Interface {
	lo, _ := h.Find(func(i Interface) bool { return i.Loopback })
	return lo
}

// Main returns the interface that the machine is known by: that of the default
// route, else the first that is up with an IPv4 address, else the loopback.
func (h Host) Main() Interface {
	usable := func(i Interface) bool {
		_, ok := i.IPv4()
		return ok && i.Up && !i.Loopback
	}
	if i, ok := h.Find(func(i Interface) bool { return usable(i) && i.Index == h.DefaultRoute }); ok {
		return i
	}
	if i, ok := h.Find(usable); ok {
		return i
	}
	return h.Loopback()
}

// Owner returns the interface that makes addr a local address. The loopback
// interface owns all of 127.0.0.0/8, and ::1.
func (h Host) Owner(addr netip.Addr) (Interface, bool) {
	if i, ok := h.Find(func(i Interface) bool { return i.Has(addr) }); ok {
		return i, true
	}
	if addr.Unmap().IsLoopback() {
		return h.Loopback(), true
	}
	return Interface{}, false
}

// Read returns the network of the calling thread.
func Read() (Host, error) {
	// The kernel interrupts a listing when its subject changes half way.
	for attempts := 20; ; attempts-- {
		h, err := read()
		if err == nil {
			return h, nil
		}
		if attempts == 0 || !errors.Is(err, netlink.ErrDumpInterrupted) {
			return Host{}, fmt.Errorf("list the network interfaces: %w", err)
		}
	}
}

func read() (Host, error) {
	links, err := netlink.LinkList()
	if err != nil {
		return Host{}, err
	}
	addrs, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return Host{}, err
	}
	var h Host
	for _, link := range links {
		h.Interfaces = append(h.Interfaces, describe(link.Attrs(), addrs))
	}
	// Asking for one route sends nothing, and is quick where the table is huge.
	// No network uses this address, so only the default route leads to it.
	if routes, err := netlink.RouteGet([]byte{240, 0, 0, 1}); err == nil && len(routes) > 0 {
		h.DefaultRoute = routes[0].LinkIndex
	}
	return h, nil
}

func describe(link *netlink.LinkAttrs, addrs []netlink.Addr) Interface {
	const up = unix.IFF_UP | unix.IFF_LOWER_UP
	i := Interface{
		Name: link.Name, Index: link.Index, MTU: link.MTU,
		Up:       link.RawFlags&up == up,
		Loopback: link.RawFlags&unix.IFF_LOOPBACK != 0,
	}
	if len(link.HardwareAddr) == len(i.MAC) {
		i.MAC = [6]byte(link.HardwareAddr)
	}
	for _, a := range addrs {
		if a.LinkIndex != link.Index || a.IPNet == nil {
			continue
		}
		if ip, ok := netip.AddrFromSlice(a.IP); ok {
			bits, _ := a.Mask.Size()
			i.Addrs = append(i.Addrs, netip.PrefixFrom(ip.Unmap(), bits))
		}
	}
	return i
}
