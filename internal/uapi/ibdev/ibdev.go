// Package ibdev describes a registered device at one moment, as the Linux RDMA
// core knows it. The sysfs and nldev packages show the same description in
// their two forms.
package ibdev

import (
	"fmt"
	"net/netip"

	"gsiw/internal/infiniband"
	"gsiw/verbs"
)

// Device is a registered device.
type Device struct {
	Name string
	// Index changes each time that the device is registered.
	Index uint32
	// Number is the N of its node, uverbsN.
	Number    int
	Transport verbs.Transport
	// Unspecified says that its ports are of no link layer, whatever carries their packets.
	Unspecified bool
	GUID        uint64
	CapFlags    uint64

	Driver      string // the kernel module's name
	DriverID    uint32 // enum rdma_driver_id
	ABI         int    // the version of the provider's private ABI
	Description string
	Firmware    string
	// PCI is nil for a software device.
	PCI *PCI
	// Attributes are the driver's own sysfs files, such as board_id.
	Attributes map[string]string

	Ports []Port
}

// PCI is the identity of a PCI function.
type PCI struct {
	Vendor, Device uint16
	Subsystem      uint16
	Revision       uint8
	// Driver is the Ethernet driver that the function is bound to, if that is
	// not the device's own.
	Driver string
}

// Port is one port of a device. The first is number 1.
type Port struct {
	Up       bool
	CapFlags uint32
	// SubnetLID is 0 except on InfiniBand. LID is what sysfs shows, where some Ethernet drivers put 1.
	SubnetLID, LID verbs.LID
	PKeys          []infiniband.PKey
	// Width and Speed are coded as in struct ibv_port_attr.
	Width, Speed uint8
	Netdev       Netdev
	// GIDs is the whole table. An empty slot is zero.
	GIDs []verbs.GID
	// RoCEv1 says that the even slots are of RoCE v1.
	RoCEv1 bool
	// Counters are the InfiniBand specification's, and HWCounters the driver's.
	Counters, HWCounters []Counter
}

// Netdev is the interface that a port belongs to.
type Netdev struct {
	Name  string
	Index int
	MAC   [6]byte
}

// Counter is a counter under the kernel's name for it.
type Counter struct {
	Name  string
	Value uint64
}

// An Enum is a value of one of the kernel's enumerations.
type Enum struct {
	Value uint8
	Name  string
}

// String returns the form that sysfs uses.
func (e Enum) String() string { return fmt.Sprintf("%d: %s", e.Value, e.Name) }

// NodeType returns the device's enum rdma_node_type.
func (d Device) NodeType() Enum {
	if d.Unspecified {
		return Enum{7, "unspecified"}
	}
	if d.Transport == verbs.IWARP {
		return Enum{4, "RNIC"}
	}
	return Enum{1, "CA"}
}

// State returns the port's logical and physical states.
func (p Port) State() (logical, physical Enum) {
	if p.Up {
		return Enum{4, "ACTIVE"}, Enum{5, "LinkUp"}
	}
	if p.SubnetLID != 0 {
		return Enum{1, "DOWN"}, Enum{2, "Polling"}
	}
	return Enum{1, "DOWN"}, Enum{3, "Disabled"}
}

// A Node is a character device in /dev/infiniband.
type Node struct {
	Name         string
	Major, Minor uint32
	ABI          int
}

// CMNode is the connection manager's node.
var CMNode = Node{Name: "rdma_cm", Major: 10, Minor: 260, ABI: 4}

// Node returns the device's uverbs node.
func (d Device) Node() Node {
	return Node{Name: fmt.Sprintf("uverbs%d", d.Number), Major: 231, Minor: 192 + uint32(d.Number), ABI: d.ABI}
}

// Resources lists the objects that programs hold on one device.
type Resources struct {
	Contexts []Object
	PDs      []PD
	CQs      []CQ
	MRs      []MR
	SRQs     []SRQ
	QPs      []QP
	CMIDs    []CMID
}

// Object is what every resource has.
type Object struct {
	// ID is unique among the device's objects of one kind. A QP's is its number.
	ID  uint32
	PID int
}

// PD is a protection domain.
type PD struct {
	Object
	Context uint32
	Users   int
}

// CQ is a completion queue.
type CQ struct {
	Object
	Context        uint32
	Entries, Users int
}

// MR is a memory region.
type MR struct {
	Object
	PD     uint32
	Key    verbs.Key
	Length uint64
}

// SRQ is a shared receive queue.
type SRQ struct {
	Object
	PD uint32
	CQ uint32 // 0 unless it is of XRC
}

// QP is a queue pair.
type QP struct {
	Object
	PD     uint32
	Type   verbs.QPType
	Attr   verbs.QPAttr
	SRQ    uint32
	HasSRQ bool
}

// CMID is an rdma_cm id.
type CMID struct {
	Object
	Port      uint8
	PortSpace uint16
	State     uint8 // enum rdma_cm_state
	Src, Dst  netip.AddrPort
	QPN       verbs.QPN // 0 without a QP
	QPType    verbs.QPType
}
