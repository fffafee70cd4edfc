package host

import (
	"net/netip"
	"testing"

	"gsiw/internal/nic"
	"gsiw/internal/nic/address"
	"gsiw/internal/nic/model"
	"gsiw/internal/rack"
	"gsiw/reset"
	"gsiw/verbs"
)

var ip = netip.MustParseAddr

// newHost has a device at each address, under that name.
func newHost(t *testing.T, r *rack.Rack, addrs ...string) *Host {
	h := New(r.Fabric)
	for _, addr := range addrs {
		link := address.Link{MTU: verbs.MTU1024, Addrs: []netip.Addr{ip(addr)}}
		if _, err := h.AddDevice(nic.Config{Name: addr, Model: model.Full(verbs.RoCE), Ports: []nic.PortConfig{{Link: link}}}); err != nil {
			t.Fatal(err)
		}
	}
	return h
}

func nameOf(e Endpoint, ok bool) string {
	if !ok {
		return "none"
	}
	return e.Port.Device().Name()
}

func TestWhichDeviceAnAddressStandsFor(t *testing.T) {
	r := rack.NewVirtual(0)
	h, other := newHost(t, r, "127.1.0.1", "127.2.0.1"), newHost(t, r, "127.1.0.2", "127.2.0.2")
	for addr, want := range map[string][2]string{
		"127.2.0.1":        {"127.2.0.1", "127.2.0.1"},
		"::ffff:127.2.0.1": {"127.2.0.1", "127.2.0.1"},
		"127.0.0.1":        {"127.1.0.1", "127.1.0.1"},
		"127.1.0.2":        {"none", "127.1.0.1"},
		"127.2.0.2":        {"none", "127.2.0.1"},
		"192.0.2.1":        {"none", "none"},
	} {
		if got := [2]string{nameOf(h.Select(ip(addr))), nameOf(h.Source(ip(addr)))}; got != want {
			t.Errorf("%s is local on %s and reached from %s, want %v", addr, got[0], got[1], want)
		}
	}
	if to, _ := h.Destination(h.Devices()[0].Ports()[0], ip("127.2.0.2")); to != other.Devices()[1].Ports()[0].Net() {
		t.Errorf("the other host's address leads to %v", to)
	}
}

func TestARemovedDeviceKeepsItsAddressAndName(t *testing.T) {
	h := newHost(t, rack.NewVirtual(0), "127.1.0.1", "127.2.0.1")
	var changes []nic.Change
	h.Watch(func(_ *nic.Device, c nic.Change) { changes = append(changes, c) })
	h.Devices()[1].Reset(reset.Request{Remove: true})
	if got := nameOf(h.Select(ip("127.2.0.1"))); got != "none" || len(changes) != 1 || changes[0] != nic.Unregistered {
		t.Errorf("its address selects %s, after changes %v", got, changes)
	}
	if _, err := h.AddDevice(nic.Config{Name: "127.2.0.1"}); err == nil {
		t.Error("a second device took its name")
	}
}
