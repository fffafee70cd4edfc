package socket

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"reflect"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

// port is a UDP link that queues what it receives.
type port struct {
	*UDP
	packets   chan rocev2.Packet
	malformed chan struct{}
}

func listen(t testing.TB, addr string, offload bool) *port {
	t.Helper()
	p := &port{packets: make(chan rocev2.Packet, 1024), malformed: make(chan struct{}, 1024)}
	var err error
	p.UDP, err = listenUDP(ip(addr), func(packets []rocev2.Packet, malformed int) {
		for range malformed {
			p.malformed <- struct{}{}
		}
		for _, packet := range packets {
			packet.Payload = slices.Clone(packet.Payload)
			p.packets <- packet
		}
	}, offload)
	must(t, err)
	t.Cleanup(func() { must(t, p.Close()) })
	return p
}

// batch returns packets with the given payload lengths, as they should arrive.
func batch(from, to string, lengths ...int) (packets []rocev2.Packet) {
	route := rocev2.Route{Src: verbs.GIDOf(ip(from)), Dst: verbs.GIDOf(ip(to)), SrcPort: rocev2.Port, TrafficClass: 0x68, HopLimit: 9}
	if ip(to).Is6() {
		route.FlowLabel = 0x12345
	}
	for i, n := range lengths {
		packets = append(packets, rocev2.Packet{
			Route: route, Opcode: rocev2.UD.Opcode(rocev2.SendOnly), PSN: verbs.PSN(i), Payload: bytes.Repeat([]byte{byte(i)}, n),
		})
	}
	return packets
}

func (p *port) send(t testing.TB, packets []rocev2.Packet) {
	t.Helper()
	if n := p.Send(packets); n != len(packets) {
		t.Fatalf("sent %d of %d packets", n, len(packets))
	}
}

// expect takes packets in any order, since each CPU has its own receive queue.
func (p *port) expect(t testing.TB, want []rocev2.Packet) {
	t.Helper()
	for want = slices.Clone(want); len(want) > 0; {
		got := next(t, p.packets)
		i := slices.IndexFunc(want, func(w rocev2.Packet) bool { return reflect.DeepEqual(got, w) })
		if i < 0 {
			t.Fatalf("%v received %+v\nwant %+v", p.addr, got, want[0])
		}
		want = slices.Delete(want, i, i+1)
	}
}

func TestExchange(t *testing.T) {
	lengths := slices.Concat([]int{1, 4096, 4096, 4096, 100, 100, 200}, slices.Repeat([]int{8}, 70))
	for _, pair := range [][2]string{{"127.0.0.2", "127.0.0.3"}, {"fd00::2", "fd00::3"}, {"fe80::2", "fe80::4"}} {
		for _, offload := range [][2]bool{{true, true}, {true, false}, {false, false}} {
			t.Run(fmt.Sprint(pair, offload), func(t *testing.T) {
				a, b := listen(t, pair[0], offload[0]), listen(t, pair[1], offload[1])
				there, back := batch(pair[0], pair[1], lengths...), batch(pair[1], pair[0], lengths...)
				a.send(t, there)
				b.expect(t, there)
				b.send(t, back)
				a.expect(t, back)
			})
		}
	}
}

// A NIC sees the IP ID, and checks the ICRC against it.
func TestICRCFollowsTheIDOnTheWire(t *testing.T) {
	left, err := netlink.LinkByName("left")
	must(t, err)
	right, err := netlink.LinkByName("right")
	must(t, err)
	must(t, netlink.LinkSetGSOMaxSegs(left, 1)) // so that runs are cut before the cable
	must(t, netlink.NeighSet(&netlink.Neigh{
		LinkIndex: left.Attrs().Index, State: netlink.NUD_PERMANENT, IP: net.IP{192, 0, 2, 3}, HardwareAddr: right.Attrs().HardwareAddr,
	}))
	const protocolIPv4 = 0x0008 // in network byte order
	tap, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM, 0)
	must(t, err)
	defer func() { must(t, unix.Close(tap)) }()
	must(t, unix.Bind(tap, &unix.SockaddrLinklayer{Protocol: protocolIPv4, Ifindex: right.Attrs().Index}))
	must(t, unix.SetsockoptTimeval(tap, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: int64(patience.Seconds())}))

	listen(t, "192.0.2.2", true).send(t, batch("192.0.2.2", "192.0.2.3", 256, 256, 100, 256, 256))
	var ids []uint16
	for b := make([]byte, maxDatagram); len(ids) < 5; {
		n, err := unix.Read(tap, b)
		if err == unix.EINTR {
			continue
		}
		must(t, err)
		frame := gopacket.NewPacket(b[:n], layers.LayerTypeIPv4, gopacket.Default)
		if l, ok := frame.Layer(rocev2.LayerType).(*rocev2.Layer); ok {
			udp := frame.TransportLayer().(*layers.UDP)
			l.SetNetworkLayers(frame.NetworkLayer(), udp)
			if ids = append(ids, l.IPID); !l.Route.CheckICRC(udp.Payload, l.IPID) {
				t.Fatalf("bad ICRC in %v", frame)
			}
		}
	}
	if slices.Sort(ids); !slices.Equal(ids, []uint16{0, 0, 1, 1, 2}) {
		t.Errorf("IDs %v", ids)
	}
}

// IPv6 normally forbids a UDP checksum of zero, but that is what rxe and NICs send.
func TestIPv6WithoutUDPChecksum(t *testing.T) {
	a, b := listen(t, "fd00::2", false), listen(t, "fd00::3", true)
	must(t, a.socket.raw.Control(func(fd uintptr) {
		must(t, setOptions(int(fd), option{unix.SOL_UDP, unix.UDP_NO_CHECK6_TX, 1}))
	}))
	packets := batch("fd00::2", "fd00::3", 64)
	a.send(t, packets)
	b.expect(t, packets)
}

func TestMalformedIsCounted(t *testing.T) {
	a, b := listen(t, "127.0.0.2", true), listen(t, "127.0.0.3", true)
	packets := batch("127.0.0.2", "127.0.0.3", 64)
	p := packets[0]
	damaged := p.Append(nil, 0)
	damaged[30] ^= 1
	unknown := rocev2.Packet{Route: p.Route, Opcode: 0xff}
	for _, datagram := range [][]byte{nil, {1, 2, 3}, damaged, unknown.Append(nil, 0), make([]byte, 60000)} {
		a.SendRaw(p.Route, datagram)
		next(t, b.malformed)
	}
	a.SendRaw(p.Route, p.Append(nil, 12345)) // as if from rxe, whose IDs we cannot see
	b.expect(t, packets)
}

func TestRefusedPacketsAreLostAlone(t *testing.T) {
	a, b := listen(t, "127.0.0.2", true), listen(t, "127.0.0.3", true)
	good := batch("127.0.0.2", "127.0.0.3", 8, 8)
	a.send(t, slices.Concat(batch("127.0.0.2", "198.51.100.1", 8, 8), good[:1], batch("127.0.0.2", "fd00::3", 8), good[1:]))
	b.expect(t, good)
}

func TestFullSocket(t *testing.T) {
	a := listen(t, "192.0.2.2", false)
	must(t, control(a.socket.raw, func(fd int) error { return setOptions(fd, option{unix.SOL_SOCKET, unix.SO_SNDBUF, 0}) }))
	// Packets for a neighbour that does not answer stay charged to the socket.
	packets := batch("192.0.2.2", "192.0.2.99", slices.Repeat([]int{4096}, 20)...)
	if n := a.Send(packets); n == 0 || n == len(packets) {
		t.Errorf("sent %d of %d packets", n, len(packets))
	}
}

func TestMulticast(t *testing.T) {
	for _, c := range []struct{ a, b, group string }{
		{"127.0.0.2", "127.0.0.3", "239.1.2.3"},
		{"fe80::2", "fe80::4", "ff0e::123"},
	} {
		t.Run(c.group, func(t *testing.T) {
			a, b := listen(t, c.a, true), listen(t, c.b, true)
			must(t, errors.Join(a.Join(ip(c.group)), b.Join(ip(c.group)), b.Join(ip(c.group)), b.Leave(ip(c.group))))
			for range 3 {
				there, back := batch(c.a, c.group, 64, 64, 64), batch(c.b, c.group, 4096)
				a.send(t, there)
				b.expect(t, there)
				b.send(t, back)
				a.expect(t, back) // and not its own, which came first
			}
			must(t, b.Leave(ip(c.group)))
			if b.Leave(ip(c.group)) == nil || b.Join(ip(c.a)) == nil {
				t.Error("left a group twice, or joined a host")
			}
		})
	}
}

func TestMulticastStaysOnItsInterface(t *testing.T) {
	const group = "239.1.2.3"
	a, b, other := listen(t, "127.0.0.2", true), listen(t, "127.0.0.3", true), listen(t, "192.0.2.2", true)
	must(t, errors.Join(b.Join(ip(group)), other.Join(ip(group))))
	other.send(t, batch("192.0.2.2", group, 8))
	packets := batch("127.0.0.2", group, 8)
	a.send(t, packets)
	b.expect(t, packets)
	if len(other.packets) > 0 {
		t.Errorf("another interface received %+v", <-other.packets)
	}
}

func TestListenErrors(t *testing.T) {
	listen(t, "127.0.0.2", true)
	for addr, want := range map[string]error{"127.0.0.2": unix.EADDRINUSE, "192.0.2.77": unix.EADDRNOTAVAIL} {
		if _, err := ListenUDP(ip(addr), nil); !errors.Is(err, want) {
			t.Errorf("%s: %v, want %v", addr, err, want)
		}
	}
}

func TestCloseDoesNotWaitForACallback(t *testing.T) {
	called, release := make(chan bool), make(chan bool)
	defer close(release)
	u, err := ListenUDP(ip("127.0.0.3"), func([]rocev2.Packet, int) { called <- true; <-release })
	must(t, err)
	listen(t, "127.0.0.2", true).send(t, batch("127.0.0.2", "127.0.0.3", 8))
	next(t, called)
	must(t, u.Close())
	listen(t, "127.0.0.3", true)
}

// exchanger returns a function that sends packets to 127.0.0.3 and waits for them.
func exchanger(t testing.TB, packets []rocev2.Packet, offload bool) func() {
	arrived := make(chan int, len(packets))
	u, err := listenUDP(ip("127.0.0.3"), func(packets []rocev2.Packet, _ int) { arrived <- len(packets) }, offload)
	must(t, err)
	t.Cleanup(func() { must(t, u.Close()) })
	a := listen(t, "127.0.0.2", offload)
	return func() {
		for n := a.Send(packets); n > 0; {
			n -= <-arrived
		}
	}
}

func TestNoAllocation(t *testing.T) {
	if allocs := testing.AllocsPerRun(50, exchanger(t, batch("127.0.0.2", "127.0.0.3", 64, 64, 128), true)); allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

func BenchmarkUDP(b *testing.B) {
	for _, offload := range []bool{true, false} {
		b.Run(fmt.Sprint("64KiB/offload=", offload), func(b *testing.B) {
			exchange := exchanger(b, batch("127.0.0.2", "127.0.0.3", slices.Repeat([]int{4096}, 16)...), offload)
			b.SetBytes(64 << 10)
			for b.Loop() {
				exchange()
			}
		})
	}
}
