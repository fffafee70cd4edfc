package harness

import (
	"strings"
	"testing"
)

// A Topology is where the devices of a server and its client are.
type Topology string

// The topologies.
const (
	OneDevice  Topology = "one-device"  // both use one private device
	TwoDevices Topology = "two-devices" // two private devices of one daemon
	TwoDaemons Topology = "two-daemons" // on the network at 127.0.0.2 and 127.0.0.3
)

// Topologies lists every topology.
var Topologies = []Topology{OneDevice, TwoDevices, TwoDaemons}

// An Endpoint is a device, and the host to run its programs on.
type Endpoint struct {
	*Host
	Device string // such as rxe0
	Addr   string // selects the device, and also reaches TCP servers
}

// A Pair is the place for a server and its client.
type Pair struct {
	*Sandbox
	Server, Client Endpoint
	spec           string
}

// GID returns the index of the GID that has each device's address, or on InfiniBand its GUID.
func (p *Pair) GID() string {
	switch {
	case strings.Contains(p.spec, "transport=ib"), strings.HasPrefix(p.spec, "efa"):
		return "0"
	case strings.Contains(p.spec, "gids=v1+v2"), strings.HasPrefix(p.spec, "mlx5") && !strings.Contains(p.spec, "gids="):
		return "3"
	}
	return "1"
}

// NewPair makes a sandbox, and devices of the given SPEC in it. Flags go to the
// client's `gsiwd run`, which in two of the topologies is also the server's.
func NewPair(t testing.TB, topology Topology, spec string, flags ...string) *Pair {
	t.Helper()
	p := &Pair{Sandbox: New(t), spec: spec}
	device := strings.Join(flags, " ") + " --device " + spec
	switch topology {
	case OneDevice:
		addr := MainAddr
		if !haveNamespaces {
			addr = "127.0.0.1"
		}
		p.Server = endpoint(p.Host(device), 0, addr)
		p.Client = p.Server
	case TwoDevices:
		host := p.Host(device + ",addr=127.0.0.2 --device " + spec + ",addr=127.0.0.3")
		p.Server, p.Client = endpoint(host, 0, "127.0.0.2"), endpoint(host, 1, "127.0.0.3")
	case TwoDaemons:
		p.Server = endpoint(p.Host("--device "+spec+",listen=127.0.0.2"), 0, "127.0.0.2")
		p.Client = endpoint(p.Host(device+",listen=127.0.0.3"), 0, "127.0.0.3")
	default:
		t.Fatalf("unknown topology %q", topology)
	}
	return p
}

func endpoint(h *Host, n int, addr string) Endpoint {
	h.sandbox.t.Helper()
	return Endpoint{Host: h, Device: h.DeviceName(n), Addr: addr}
}

// Talk starts a server, runs its client once it listens, and checks that both
// succeed. Each command is split at spaces, after these replacements:
//
//	{dev}     the device of the side that runs the command
//	{self}    that device's address
//	{server}  the address of the server's device
//	{gid}     the pair's GID
func (p *Pair) Talk(serverCommand, clientCommand string) (server, client Result) {
	p.t.Helper()
	running := p.Server.Start(p.Expand(p.Server, serverCommand)...).AwaitListening()
	client = p.Client.Run(p.Expand(p.Client, clientCommand)...).OK()
	return running.Wait().OK(), client
}

// Expand returns the arguments of a command for one side, as Talk would run it.
func (p *Pair) Expand(side Endpoint, command string) []string {
	return strings.Fields(strings.NewReplacer("{dev}", side.Device, "{self}", side.Addr, "{server}", p.Server.Addr, "{gid}", p.GID()).Replace(command))
}
