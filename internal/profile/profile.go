// Package profile is the seam between uverbs and one provider library's private
// ABI. A profile has what is particular to a card and its Linux driver: limits
// and refusals, the driver-private part of each command, and the formats of WQEs,
// CQEs and doorbells. Protocols and faults stay in the engine, and so hold for all.
//
// To add a vendor, make a folder beside rxe that exports a [Profile], and list it
// in the package profiles. Its [Card] says what the device is and can do, and
// opens a [Context] for each program, which makes the rings:
//
//   - A ring that the device allocates, and any page of doorbells, is a region
//     of [Env].Arena. The provider maps it at the offset given in a response.
//   - A ring that the provider allocates is reached through [Call].Process.
//     Each access is a system call that can fail, so gather CQEs until Publish,
//     and give a valid bit a verbs.Segment of its own that is Ordered.
//   - A doorbell that is a store to memory is found by a doorbell.Scanner. Pass
//     it to nic.QP.SQDoorbell or nic.CQ.Doorbell, through which overflow and
//     recovery act.
//
// Every method is called inside the engine. All that comes from the
// program is untrusted, and can change at any time: copy, check, then use.
package profile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"gsiw/internal/network"
	"gsiw/internal/nic/model"
	"gsiw/verbs"
)

// Profile is a kernel driver, as its provider library knows it.
type Profile struct {
	Name       string // in a device spec
	DeviceName string // the kernel's pattern, such as "rxe%d"
	Module     string // the kernel module
	DriverID   uint32 // enum rdma_driver_id
	ABIVersion int

	Library string // the provider is lib<Library>-rdmav<N>.so
	Package string // the Debian package that has it, or "" if none does

	Transports []verbs.Transport // the first is the default
	Keys       []Key

	// New describes one card, without setting its Profile. The transport is one
	// of Transports, and options has one of the Choices for each key.
	New func(t verbs.Transport, options map[string]string) *Card
}

// Key is a setting that only this profile's device specs have.
type Key struct {
	Name    string
	Choices []string // the first is the default
	Help    string
}

// Card is a profile with its settings made.
type Card struct {
	*Profile

	// Model is what the card can do. A device spec may change it, so a Context
	// takes its limits from the device.
	Model model.Model
	// Ceiling has the limits that a spec may raise above the driver's, and how far.
	Ceiling model.Limits
	Claims

	// These say which doorbells the provider rings by a command, and not by a store.
	// The first is post_send with no requests, and the second req_notify_cq.
	SendCommand, ArmCommand bool

	Description                 string // of the node
	VendorID, PartID, HWVersion uint32
	FirmwareVersion             uint64
	Firmware                    string            // that version in sysfs
	PCI                         *PCI              // nil for a software device
	Attributes                  map[string]string // the driver's own sysfs files
	Width, Speed                uint8             // of a port, coded as in struct ibv_port_attr
	RoCEv1                      bool              // the GID table has entries of RoCE v1 too, unless a spec says otherwise

	// QueryDevice, if not nil, fills the driver's part of the extended query_device.
	QueryDevice func(*Env, *Call)
	// Methods are the driver's own ioctl methods.
	Methods map[MethodID]*Method
	// HWCounters, if not nil, gives a port's hw_counters in place of those of Linux's rxe.
	HWCounters func(*network.Counters) []Counter

	// Open answers get_context.
	Open func(*Env, *Call) (Context, error)
}

// PCI is the identity of a PCI function.
type PCI struct {
	Vendor, Device uint16
	Subsystem      uint16
	Revision       uint8
	Driver         string // the Ethernet driver that it is bound to, if that is not the device's own
}

// Counter is one of hw_counters.
type Counter struct {
	Name  string
	Value uint64
}

// Configure returns the card for a transport, and for values of the profile's keys.
func (p *Profile) Configure(t verbs.Transport, options map[string]string) (*Card, error) {
	if !slices.Contains(p.Transports, t) {
		return nil, fmt.Errorf("%s has no transport %q, only %v", p.Name, t, p.Transports[0])
	}
	settings := map[string]string{}
	for _, k := range p.Keys {
		value, given := options[k.Name]
		if !given {
			value = k.Choices[0]
		}
		if !slices.Contains(k.Choices, value) {
			return nil, fmt.Errorf("%s cannot be %q; the choices are %s", k.Name, value, strings.Join(k.Choices, ", "))
		}
		settings[k.Name] = value
	}
	for _, name := range slices.Sorted(maps.Keys(options)) {
		if _, known := settings[name]; !known {
			return nil, fmt.Errorf("%s has no key %q", p.Name, name)
		}
	}
	card := p.New(t, settings)
	card.Profile = p
	return card, nil
}
