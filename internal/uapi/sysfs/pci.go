package sysfs

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"gsiw/internal/uapi/ibdev"
	"gsiw/verbs"
)

const (
	// pciBus is in a domain that no machine has, so that it hides nothing.
	pciBus  = "0e00:00"
	pciRoot = "sys/devices/pci" + pciBus

	ethernetClass, infiniBandClass = 0x020000, 0x020700
	// Tools take the least of the port's rate and the link's, and this is above every port's.
	linkSpeed, linkWidth = "16.0 GT/s PCIe", "16"

	// Each function has one 64-bit prefetchable region. Scripts tell functions apart by its address.
	barBase, barSize = 0xe00 << 32, 32 << 20
	barType          = 0xc
	barFlags         = 0x14220c // as struct resource has them
	resources        = 13       // six regions, a ROM, and six for virtual functions
)

// configHeader is the part of a function's configuration space that Linux shows
// to any user: the type 0 header (PCI Local Bus Specification 3.0, 6.1).
type configHeader struct {
	Vendor, Device, Command, Status uint16
	ClassAndRevision                uint32
	_                               [4]byte
	BARs                            [3]uint64
	_                               [4]byte
	SubsystemVendor, Subsystem      uint16
	_                               [16]byte
}

// pciFunction makes the card behind a device, and returns its directory.
func (l layout) pciFunction(d ibdev.Device) string {
	id, slot := d.PCI, fmt.Sprintf("%s:%02x.0", pciBus, d.Number)
	dir, driver := path.Join(pciRoot, slot), cmp.Or(id.Driver, d.Driver)
	class := uint32(ethernetClass)
	if d.Transport == verbs.InfiniBand {
		class = infiniBandClass
	}
	alias := fmt.Sprintf("pci:v%08Xd%08Xsv%08Xsd%08Xbc02sc%02Xi00", id.Vendor, id.Device, id.Vendor, id.Subsystem, uint8(class>>8))
	bar := barBase + uint64(d.Number)*barSize
	const region = "0x%016x 0x%016x 0x%016x"
	mask, list := cpuSet(cpus())
	l.files(dir, map[string]string{
		"class":              fmt.Sprintf("0x%06x", class),
		"current_link_speed": linkSpeed,
		"current_link_width": linkWidth,
		"device":             fmt.Sprintf("0x%04x", id.Device),
		"enable":             "1",
		"irq":                "0",
		"local_cpulist":      list,
		"local_cpus":         mask,
		"max_link_speed":     linkSpeed,
		"max_link_width":     linkWidth,
		"modalias":           alias,
		"numa_node":          "-1",
		"power_state":        "D0",
		"resource":           fmt.Sprintf(region, bar, bar+barSize-1, barFlags) + strings.Repeat(fmt.Sprintf("\n"+region, 0, 0, 0), resources-1),
		"revision":           fmt.Sprintf("0x%02x", id.Revision),
		"subsystem_device":   fmt.Sprintf("0x%04x", id.Subsystem),
		"subsystem_vendor":   fmt.Sprintf("0x%04x", id.Vendor),
		"vendor":             fmt.Sprintf("0x%04x", id.Vendor),
		"uevent": fmt.Sprintf("DRIVER=%s\nPCI_CLASS=%X\nPCI_ID=%04X:%04X\nPCI_SUBSYS_ID=%04[3]X:%04[5]X\nPCI_SLOT_NAME=%s\nMODALIAS=%s",
			driver, class, id.Vendor, id.Device, id.Subsystem, slot, alias),
	})
	const memoryAndBusMaster = 0x6
	config, _ := binary.Append(nil, binary.LittleEndian, configHeader{ // cannot fail on a fixed-size struct
		Vendor: id.Vendor, Device: id.Device, Command: memoryAndBusMaster, ClassAndRevision: class<<8 | uint32(id.Revision),
		BARs: [3]uint64{bar | barType}, SubsystemVendor: id.Vendor, Subsystem: id.Subsystem,
	})
	l.add(dir+"/config", entry{file, string(config)})
	l.add(pciRoot+"/uevent", entry{file, "\n"})
	l.files(l.member(pciRoot, "pci_bus", pciBus), map[string]string{"cpuaffinity": mask, "cpulistaffinity": list})

	driverDir := "sys/bus/pci/drivers/" + driver
	l.link(link, dir+"/subsystem", "sys/bus/pci")
	l.link(link, dir+"/driver", driverDir)
	l.link(link, driverDir+"/"+slot, dir)
	l.link(link, driverDir+"/module", "sys/module/"+driver)
	l.add("sys/module/"+driver, entry{kind: directory})
	l.link(classLink, "sys/bus/pci/devices/"+slot, dir)
	return dir
}

// hostInterface lets scripts get from an interface of the host's to the card on
// it, by /sys/class/net/NAME/device/infiniband. If the interface has a device of
// its own, that stays.
func (l layout) hostInterface(name, card string) {
	dir, err := filepath.EvalSymlinks("/sys/class/net/" + name)
	if err != nil || name == "" || name == "lo" {
		return
	}
	l.add("sys/class/net", entry{kind: directory})
	l.add(dir[1:], entry{kind: directory})
	if own, err := filepath.EvalSymlinks(dir + "/device"); err != nil {
		l.link(link, dir[1:]+"/device", card)
	} else {
		l.link(link, own[1:]+"/infiniband", card+"/infiniband")
		l.link(link, own[1:]+"/infiniband_verbs", card+"/infiniband_verbs")
	}
}

// cpus returns one more than the number of the host's last CPU.
var cpus = sync.OnceValue(func() int {
	online, _ := os.ReadFile("/sys/devices/system/cpu/online")
	text := strings.TrimSpace(string(online))
	last, _ := strconv.Atoi(text[strings.LastIndexAny(text, ",-")+1:])
	return last + 1
})

// cpuSet returns the set of the first n CPUs in the two forms that sysfs uses.
func cpuSet(n int) (mask, list string) {
	const word = 32
	mask = fmt.Sprintf("%x", uint64(1)<<((n-1)%word+1)-1) + strings.Repeat(",ffffffff", (n-1)/word)
	if n == 1 {
		return mask, "0"
	}
	return mask, fmt.Sprintf("0-%d", n-1)
}
