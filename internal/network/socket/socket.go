// Package socket carries RoCEv2 packets and iWARP streams over real sockets.
//
// Its callbacks enter the engine, and its methods are called by the engine. So no
// method blocks on the network, makes a callback or waits for one; and a callback
// that was already on its way may arrive after a Close.
package socket

import (
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// interfaceOf returns the interface that has a local address.
func interfaceOf(addr netip.Addr) (*net.Interface, error) {
	if addr.Zone() != "" {
		return net.InterfaceByName(addr.Zone())
	}
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var loopback *net.Interface
	for _, ifc := range interfaces {
		addrs, err := ifc.Addrs()
		if err != nil {
			return nil, err
		}
		for _, a := range addrs {
			subnet, ok := a.(*net.IPNet)
			switch {
			case !ok:
			case subnet.IP.Equal(addr.AsSlice()):
				return &ifc, nil
			case ifc.Flags&net.FlagLoopback != 0 && subnet.Contains(addr.AsSlice()):
				loopback = &ifc // which has every address of its subnets
			}
		}
	}
	if loopback == nil {
		return nil, fmt.Errorf("no interface has the address %v: %w", addr, unix.EADDRNOTAVAIL)
	}
	return loopback, nil
}

// scoped gives an IPv6 link-local address the zone of the interface that has
// the address local. If there is none, using the address will say so.
func scoped(a netip.AddrPort, local netip.Addr) netip.AddrPort {
	if !a.Addr().Is6() || !a.Addr().IsLinkLocalUnicast() {
		return a
	}
	ifc, err := interfaceOf(local)
	if err != nil {
		return a
	}
	return netip.AddrPortFrom(a.Addr().WithZone(ifc.Name), a.Port())
}

// option is a socket option with an integer value.
type option struct{ level, name, value int }

func setOptions(fd int, options ...option) error {
	for _, o := range options {
		if err := unix.SetsockoptInt(fd, o.level, o.name, o.value); err != nil {
			return fmt.Errorf("setting socket option %d of level %d: %w", o.name, o.level, err)
		}
	}
	return nil
}

// control runs f on the descriptor of a socket.
func control(raw syscall.RawConn, f func(fd int) error) (err error) {
	if closed := raw.Control(func(fd uintptr) { err = f(int(fd)) }); closed != nil {
		return closed
	}
	return err
}
