package netdev

import (
	"errors"
	"net/netip"
	"os"
	"testing"
)

func iface(name string, index int, up bool, addrs ...string) Interface {
	i := Interface{Name: name, Index: index, Up: up, Loopback: name == "lo"}
	for _, a := range addrs {
		i.Addrs = append(i.Addrs, netip.MustParsePrefix(a))
	}
	return i
}

var (
	lo     = iface("lo", 1, true, "127.0.0.1/8")
	down   = iface("down", 2, false, "192.0.2.1/24")
	bridge = iface("bridge", 3, true, "198.51.100.1/24")
	eth    = iface("eth", 4, true, "fe80::1/64", "203.0.113.1/24")
	v6only = iface("v6only", 5, true, "2001:db8::1/64")
)

func TestMainInterface(t *testing.T) {
	for want, h := range map[string]Host{
		"eth":    {[]Interface{lo, down, bridge, eth}, eth.Index},
		"bridge": {[]Interface{lo, down, bridge, eth}, 0},
		"lo":     {[]Interface{lo, down, v6only}, down.Index},
	} {
		if got := h.Main().Name; got != want {
			t.Errorf("the main interface of %v is %q, want %q", h.Names(), got, want)
		}
	}
}

func TestOwner(t *testing.T) {
	h := Host{Interfaces: []Interface{lo, eth}}
	for addr, want := range map[string]string{
		"127.9.9.9": "lo", "::1": "lo", "203.0.113.1": "eth", "::ffff:203.0.113.1": "eth", "fe80::1%eth": "eth", "203.0.113.2": "",
	} {
		if got, ok := h.Owner(netip.MustParseAddr(addr)); got.Name != want || ok != (want != "") {
			t.Errorf("%s belongs to %q (%v), want %q", addr, got.Name, ok, want)
		}
	}
}

func TestReadFindsLoopback(t *testing.T) {
	h, err := Read()
	if err != nil {
		t.Fatal(err)
	}
	if lo := h.Loopback(); lo.Index != 1 || lo.MTU == 0 {
		t.Errorf("the loopback interface is %+v", lo)
	}
}

func TestCloseEndsWatch(t *testing.T) {
	w, err := Watch()
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = w.Close() }()
	for err == nil {
		_, err = w.Next()
	}
	if !errors.Is(err, os.ErrClosed) {
		t.Errorf("Next after Close: %v", err)
	}
}
