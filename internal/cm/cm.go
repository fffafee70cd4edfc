// Package cm sets up connections by IP address, as Linux's rdma_cm does: with
// MADs on RoCE, and with the MPA handshake on iWARP.
//
// It owns no goroutine, socket or clock. Everything here, callbacks included,
// runs inside the engine.
package cm

import (
	"container/list"
	"iter"
	"math/rand/v2"
	"slices"
	"syscall"

	"gsiw/internal/host"
	"gsiw/internal/mad"
	"gsiw/internal/nic"
	"gsiw/verbs"
)

// The most that programs and peers can make a Manager hold.
const (
	maxIDs   = 1 << 17
	maxConns = 1 << 18 // on RoCE, with those in time-wait
)

// Manager is the connection manager of a host's devices.
type Manager struct {
	host   *host.Host
	random *rand.Rand

	ids      list.List // of *ID, oldest first
	numbered uint32
	ports    map[portKey][]*ID
	lastPort uint16 // as an offset in the ephemeral range

	conns    map[mad.CommID]*roceConn
	byPeerID map[peerID]*roceConn
	byPeerQP map[peerQP]*roceConn

	streamPorts map[streamKey]*streamPort
}

// New returns the manager of h, which can have only one. The seed chooses
// ports, PSNs and communication IDs. On a network it should differ from run to
// run, or a peer may take a new request for the repeat of an old one.
func New(h *host.Host, seed uint64) *Manager {
	m := &Manager{
		host:        h,
		random:      rand.New(rand.NewPCG(seed, 0)),
		ports:       map[portKey][]*ID{},
		conns:       map[mad.CommID]*roceConn{},
		byPeerID:    map[peerID]*roceConn{},
		byPeerQP:    map[peerQP]*roceConn{},
		streamPorts: map[streamKey]*streamPort{},
	}
	m.lastPort = uint16(m.random.IntN(numEphemeral))
	for _, dev := range h.Devices() {
		dev.OnMAD(m.receiveMAD)
	}
	h.Watch(m.deviceChanged)
	return m
}

// NewID returns an idle id. The port space decides the type of queue pair,
// except for mad.SpaceIB.
func (m *Manager) NewID(owner Owner, space mad.PortSpace, qpType verbs.QPType) (*ID, error) {
	switch space {
	case mad.SpaceTCP:
		qpType = verbs.RC
	case mad.SpaceUDP, mad.SpaceIPoIB:
		qpType = verbs.UD
	case mad.SpaceIB:
		if !slices.Contains([]verbs.QPType{verbs.RC, verbs.UC, verbs.UD, verbs.XRCSend, verbs.XRCRecv}, qpType) {
			return nil, verbs.Errorf(syscall.EOPNOTSUPP, "no device connects queue pairs of type %v", qpType)
		}
	default:
		return nil, verbs.Errorf(syscall.EINVAL, "there is no port space %v", space)
	}
	if m.ids.Len() >= maxIDs {
		return nil, verbs.Errorf(syscall.ENOMEM, "there are already %d rdma_cm ids", maxIDs)
	}
	m.numbered++
	id := &ID{m: m, number: m.numbered, owner: owner, qpType: qpType, route: Route{Space: space}}
	id.link = m.ids.PushBack(id)
	return id, nil
}

func (m *Manager) all() iter.Seq[*ID] {
	return func(yield func(*ID) bool) {
		for e := m.ids.Front(); e != nil && yield(e.Value.(*ID)); {
			e = e.Next()
		}
	}
}

// Info describes an id, for display.
type Info struct {
	Number uint32
	Owner
	State  State
	QPType verbs.QPType
	QPN    verbs.QPN // 0 until it connects or accepts
	Route
}

// IDs returns the ids of a device, oldest first, including the listeners that
// serve every device.
func (m *Manager) IDs(dev *nic.Device) []Info {
	var infos []Info
	for id := range m.all() {
		if id.route.Device == dev && id.state != StateRemoved || id.route.Device == nil && id.state == StateListen && dev.Up() {
			infos = append(infos, Info{id.number, id.owner, id.state, id.qpType, id.qpn, id.route})
		}
	}
	return infos
}

func (m *Manager) deviceChanged(dev *nic.Device, change nic.Change) {
	switch change {
	case nic.Registered:
		dev.OnMAD(m.receiveMAD)
		for id := range m.all() {
			if id.state == StateListen {
				// As in Linux, a listener that cannot have the new device keeps the others.
				_ = id.listenOn(dev)
			}
		}
	case nic.Unregistered:
		m.removeDevice(dev)
	}
}

// removeDevice says nothing to peers: the device can no longer send.
func (m *Manager) removeDevice(dev *nic.Device) {
	for id := range m.all() {
		id.closeStreamPorts(dev)
		if id.route.Device == dev && id.state != StateRemoved {
			id.release()
			id.state = StateRemoved
			id.raise(Event{Type: DeviceRemoval, Reason: dev.Name() + " was reset or removed"})
		}
	}
	for _, c := range m.conns {
		if c.route.Device == dev {
			c.close()
		}
	}
}

// Close destroys every id, which tells their peers.
func (m *Manager) Close() {
	for m.ids.Len() > 0 {
		m.ids.Front().Value.(*ID).Destroy()
	}
}
