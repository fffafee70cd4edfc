package kernel

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"gsiw/internal/netdev"
	"gsiw/internal/nic/address"
	"gsiw/internal/spec"
)

func prefixes(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

func machine() netdev.Host {
	return netdev.Host{Interfaces: []netdev.Interface{
		{Name: "lo", Index: 1, MTU: 65536, Up: true, Loopback: true, Addrs: prefixes("127.0.0.1/8", "::1/128")},
		{
			Name: "eth0", Index: 2, MTU: 1500, Up: true, MAC: [6]byte{0x52, 0x54, 0xc0, 0, 2, 2},
			Addrs: prefixes("2001:db8::2/64", "fe80::2/64", "192.0.2.2/24"),
		},
	}}
}

func bindText(t *testing.T, host netdev.Host, devices string) ([][]binding, error) {
	t.Helper()
	specs, err := spec.ParseAll(strings.Fields(devices))
	if err != nil {
		t.Fatal(err)
	}
	return bind(specs, host)
}

func linkText(l address.Link) string {
	return fmt.Sprint(l.Netdev, " ", l.MTU.Bytes(), " ", l.Addrs[1:])
}

func TestAddresses(t *testing.T) {
	for devices, want := range map[string][]string{
		"rxe":                         {"eth0 4096 [192.0.2.2]"},
		"rxe,ports=2 siw":             {"eth0 4096 [192.0.2.2]", "lo 4096 [127.0.0.2]", "lo 4096 [127.0.0.3]"},
		"rxe rxe rxe,addr=127.0.0.2":  {"eth0 4096 [192.0.2.2]", "lo 4096 [127.0.0.3]", "lo 4096 [127.0.0.2]"},
		"rxe,addr=10.0.0.1,mtu=512":   {"lo 512 [10.0.0.1]"},
		"rxe rxe,netdev=eth0":         {"lo 4096 [127.0.0.2]", "eth0 1024 [192.0.2.2 2001:db8::2]"},
		"rxe,listen=127.0.0.9 rxe":    {"lo 4096 [127.0.0.9]", "eth0 4096 [192.0.2.2]"},
		"rxe,listen=2001:db8::2":      {"eth0 1024 [2001:db8::2]"},
		"rxe,netdev=lo siw,netdev=lo": {"lo 4096 [127.0.0.1 ::1]", "lo 4096 [127.0.0.1 ::1]"},
	} {
		bindings, err := bindText(t, machine(), devices)
		if err != nil {
			t.Errorf("%s: %v", devices, err)
		}
		var got []string
		locals := map[netip.Addr]bool{}
		for _, b := range slices.Concat(bindings...) {
			l := b.link(machine(), nil)
			got, locals[l.Addrs[0]] = append(got, linkText(l)), true
		}
		if !slices.Equal(got, want) || len(locals) != len(want) {
			t.Errorf("%s: got %q with link-local addresses %v, want %q", devices, got, locals, want)
		}
	}
}

func TestAddressRefusals(t *testing.T) {
	for devices, want := range map[string]string{
		"rxe,netdev=eth9":                    "choose from lo, eth0",
		"rxe,listen=192.0.2.3":               "192.0.2.2",
		"rxe,listen=192.0.2.2,netdev=lo":     "an address of eth0",
		"rxe,netdev=eth0 rxe,addr=192.0.2.2": "rxe1: rxe0 has the address 192.0.2.2",
	} {
		if _, err := bindText(t, machine(), devices); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", devices, err, want)
		}
	}
}

func TestGIDsKeepTheirPlaces(t *testing.T) {
	host := machine()
	bindings, err := bindText(t, host, "rxe,netdev=eth0")
	if err != nil {
		t.Fatal(err)
	}
	b, eth := bindings[0][0], &host.Interfaces[1]
	l := b.link(host, nil)
	eth.Addrs, eth.MTU, eth.Up = prefixes("2001:db8::2/64"), 9000, false
	if l = b.link(host, l.Addrs); linkText(l) != "eth0 4096 [invalid IP 2001:db8::2]" || !l.Down {
		t.Errorf("without its IPv4 address the link is %+v", l)
	}
	eth.Addrs = prefixes("192.0.2.7/24", "192.0.2.8/24", "2001:db8::2/64")
	if l = b.link(host, l.Addrs); linkText(l) != "eth0 4096 [192.0.2.7 2001:db8::2 192.0.2.8]" {
		t.Errorf("with new addresses the link is %+v", l)
	}
}
