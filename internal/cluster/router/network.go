package router

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Each NIC of a node is a veth to the router, and NICs of the same number share a
// subnet. Packets are routed rather than bridged: Linux has room for 1,024
// neighbours in all namespaces together, and this way a NIC needs none but its gateway.
//
// A cut is a route by another gateway, whose MAC address nobody has. It is silent,
// so TCP retransmits, and goes on once the route has been removed.

// MaxNICs is the most that a node can have.
const MaxNICs = 64

const (
	// MTU has room for RoCE's largest packet.
	MTU = 9000

	subnetBits = 23
	// Places in a subnet. The nodes come first.
	trialNode, deadGateway, gateway = 507, 508, 509
	// firstCable is the index of the router's first veth. Linux takes a second to
	// notice the carrier of one that has the same index as its peer.
	firstCable = 1000
)

// Addr returns the address of a node's NIC, in 198.18.0.0/15 (RFC 2544).
func Addr(node, nic int) netip.Prefix {
	offset := nic<<(32-subnetBits) + node + 1
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{198, 18, byte(offset >> 8), byte(offset)}), subnetBits)
}

// MAC returns the MAC address of a node's NIC.
func MAC(node, nic int) [6]byte {
	a := Addr(node, nic).Addr().As4()
	return [6]byte{0x02, 0, a[0], a[1], a[2], a[3]}
}

func hardwareAddr(node, nic int) net.HardwareAddr { mac := MAC(node, nic); return mac[:] }
func ip(node, nic int) net.IP                     { return Addr(node, nic).Addr().AsSlice() }
func only(node, nic int) *net.IPNet               { return netlink.NewIPNet(ip(node, nic)) }

func neighbour(link, node, nic int) *netlink.Neigh {
	return &netlink.Neigh{LinkIndex: link, State: netlink.NUD_PERMANENT, IP: ip(node, nic), HardwareAddr: hardwareAddr(node, nic)}
}

func cable(node, nic int) netlink.LinkAttrs {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.Index = fmt.Sprintf("n%d-%d", node, nic), firstCable+node*MaxNICs+nic
	attrs.MTU, attrs.HardwareAddr, attrs.Flags = MTU, hardwareAddr(gateway, nic), net.FlagUp
	return attrs
}

type network struct {
	router *netlink.Handle
	nodes  map[int]*plugged
}

// plugged is a node on the network.
type plugged struct {
	*netlink.Handle
	links []int           // the indexes of its NICs
	lost  map[int]Machine // the peers that are cut
}

// newNetwork sets up the router, and tries a node. It returns the index of that node's first NIC.
func newNetwork() (n *network, first int, err error) {
	n = &network{nodes: map[int]*plugged{}}
	if n.router, err = configure("1"); err != nil {
		return nil, 0, err
	}
	// Packets for a node that is off must bring no ICMP error.
	nowhere := &netlink.Route{Type: unix.RTN_BLACKHOLE, Dst: &net.IPNet{IP: net.IPv4zero, Mask: net.CIDRMask(0, 32)}}
	if err := n.router.RouteAdd(nowhere); err != nil {
		return nil, 0, fmt.Errorf("add a route: %w", err)
	}
	trial := Machine{Number: trialNode, Name: "trial", NICs: 1}
	if err := n.boot(trial, noProcess); err != nil {
		return nil, 0, err
	}
	return n, n.nodes[trial.Number].links[0], nil
}

// configure prepares this thread's new network, and returns a handle on it.
func configure(forward string) (*netlink.Handle, error) {
	// Otherwise each NIC would offer programs a link-local address that leads nowhere.
	_ = os.WriteFile("/proc/sys/net/ipv6/conf/default/disable_ipv6", []byte("1"), 0) // fails without IPv6
	for setting, value := range map[string]string{"ip_forward": forward, "conf/all/rp_filter": "0", "conf/default/rp_filter": "0"} {
		if err := os.WriteFile("/proc/sys/net/ipv4/"+setting, []byte(value), 0); err != nil {
			return nil, err
		}
	}
	return netlink.NewHandle(unix.NETLINK_ROUTE)
}

// plug connects this thread's new network to the router's.
func (n *network) plug(m Machine) (err error) {
	const loopback = 1
	p := &plugged{}
	if p.Handle, err = configure("0"); err != nil {
		return err
	}
	n.nodes[m.Number] = p
	err = p.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopback}})
	for nic := 0; nic < m.NICs && err == nil; nic++ {
		err = n.addNIC(p, m.Number, nic)
	}
	if err != nil {
		return fmt.Errorf("set up a network: %w", err)
	}
	return nil
}

func (n *network) addNIC(p *plugged, node, nic int) error {
	veth := netlink.NewVeth(cable(node, nic))
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = fmt.Sprint("eth", nic), hardwareAddr(node, nic), netlink.NsPid(unix.Gettid())
	if err := n.router.LinkAdd(veth); err != nil {
		return fmt.Errorf("add a veth: %w", err)
	}
	eth, err := p.LinkByName(veth.PeerName)
	if err != nil {
		return err
	}
	index, mask := eth.Attrs().Index, net.CIDRMask(subnetBits, 32)
	p.links = append(p.links, index)
	subnet := &net.IPNet{IP: ip(node, nic).Mask(mask), Mask: mask}
	return errors.Join(
		p.AddrAdd(eth, &netlink.Addr{IPNet: &net.IPNet{IP: ip(node, nic), Mask: mask}, Flags: unix.IFA_F_NOPREFIXROUTE}),
		p.LinkSetUp(eth),
		p.NeighSet(neighbour(index, gateway, nic)),
		p.NeighSet(neighbour(index, deadGateway, nic)),
		p.RouteAdd(p.route(subnet, gateway, nic)),
		n.router.NeighSet(neighbour(veth.Index, node, nic)),
		n.router.RouteAdd(&netlink.Route{LinkIndex: veth.Index, Dst: only(node, nic), Scope: netlink.SCOPE_LINK}),
		awaitCarrier(p.Handle, index), awaitCarrier(n.router, veth.Index),
	)
}

// awaitCarrier waits until a link carries packets, which is a moment after it is up.
func awaitCarrier(h *netlink.Handle, index int) error {
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(200 * time.Microsecond) {
		if link, err := h.LinkByIndex(index); err != nil || link.Attrs().OperState == netlink.OperUp {
			return err
		}
	}
	return errors.New("a veth has no carrier")
}

func (p *plugged) route(to *net.IPNet, via, nic int) *netlink.Route {
	return &netlink.Route{LinkIndex: p.links[nic], Dst: to, Gw: ip(via, nic), Flags: unix.RTNH_F_ONLINK}
}

func (n *network) unplug(m Machine) (err error) {
	n.nodes[m.Number].Close()
	delete(n.nodes, m.Number)
	for nic := range m.NICs {
		err = errors.Join(err, n.router.LinkDel(&netlink.Veth{LinkAttrs: cable(m.Number, nic)}))
	}
	return err
}

func (n *network) cut(c cut) (err error) {
	p, lost := n.nodes[c.Node], map[int]Machine{}
	for _, peer := range c.Peers {
		lost[peer.Number] = peer
	}
	change := func(these, except map[int]Machine, how func(*netlink.Route) error) {
		for number, peer := range these {
			for nic := 0; except[number].Name == "" && nic < min(peer.NICs, len(p.links)); nic++ {
				err = errors.Join(err, how(p.route(only(number, nic), deadGateway, nic)))
			}
		}
	}
	change(lost, p.lost, p.RouteAdd)
	change(p.lost, lost, p.RouteDel)
	p.lost = lost
	return err
}
