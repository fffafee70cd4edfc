package address

import (
	"errors"
	"net/netip"
	"syscall"
	"testing"

	"gsiw/internal/engine"
	"gsiw/internal/infiniband"
	"gsiw/internal/network"
	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

var linkLocal, own = netip.MustParseAddr("fe80::1"), netip.MustParseAddr("192.0.2.1")

func newTable(t *testing.T, transport verbs.Transport, warn func(string)) *Table {
	port, err := network.NewSwitch(engine.NewVirtual()).AddPort(network.PortConfig{Transport: transport, GID: infiniband.GID(1)})
	if err != nil {
		t.Fatal(err)
	}
	return New(port, Link{MTU: verbs.MTU1024, Addrs: []netip.Addr{linkLocal, own}, RoCEv1: transport == verbs.RoCE}, nil, false, warn)
}

func TestMovedAddressLeavesItsEntryEmpty(t *testing.T) {
	p := newTable(t, verbs.RoCE, nil)
	before := p.GIDIndex(verbs.GIDOf(own))
	p.Follow(p.Moved())
	if _, err := p.GID(before); before != 3 || p.GIDIndex(verbs.GIDOf(own)) != 5 || !errors.Is(err, syscall.ENODATA) {
		t.Errorf("it has moved from %d to %d, and left %v", before, p.GIDIndex(verbs.GIDOf(own)), err)
	}
}

func TestRouteHasTheVersionOfItsGID(t *testing.T) {
	p := newTable(t, verbs.RoCE, nil)
	path, err := p.Route(&verbs.AHAttr{Global: true, SGIDIndex: 2, DGID: verbs.GIDOf(own)})
	at := func(index int) string { return p.WrongVersion(&path.Route, func() (int, bool) { return index, true }) }
	if err != nil || !path.Route.V1 || at(2) != "" || at(3) == "" {
		t.Errorf("%+v, %v; at index 2 %q, and at 3 %q", path, err, at(2), at(3))
	}
}

func TestUnknownLIDIsNoErrorButHasAReason(t *testing.T) {
	var reason string
	p := newTable(t, verbs.InfiniBand, func(r string) { reason = r })
	if _, err := p.Route(&verbs.AHAttr{DLID: p.LID() + 1}); err != nil || reason == "" {
		t.Errorf("error %v, reason %q", err, reason)
	}
}

func TestOtherPartitionsAreDropped(t *testing.T) {
	p := newTable(t, verbs.InfiniBand, nil)
	kept, reason := p.Admit(infiniband.DefaultPKey, []rocev2.Packet{{PKey: 0x8001}, {PKey: 0x7fff}})
	if len(kept) != 1 || kept[0].PKey != 0x7fff || reason == "" || p.net.Counters.BadPKey != 1 {
		t.Errorf("kept %v: %s", kept, reason)
	}
}
