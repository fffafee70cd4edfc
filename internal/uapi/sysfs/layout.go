package sysfs

import (
	"fmt"
	"net"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"gsiw/internal/infiniband"
	"gsiw/internal/uapi/ibdev"
	"gsiw/verbs"
)

const verbsABI = 6 // IB_USER_VERBS_ABI_VERSION

// kind is the type of an entry, in the order in which entries are made. A
// device thus appears in its class only when all its files are there.
type kind uint8

const (
	directory kind = iota
	file
	link
	classLink
)

type entry struct {
	kind kind
	text string // a file's content, or a link's target
}

// unreadable is an attribute with no value. Reading it fails with EINVAL.
var unreadable = entry{kind: file}

// A layout is a whole tree, by paths relative to its root.
type layout map[string]entry

func (l layout) add(name string, e entry) {
	l[name] = e
	if parent := path.Dir(name); parent != "." {
		if _, made := l[parent]; !made {
			l.add(parent, entry{kind: directory})
		}
	}
}

func (l layout) files(dir string, values map[string]string) {
	for name, value := range values {
		l.add(path.Join(dir, name), entry{file, value + "\n"})
	}
}

func (l layout) link(k kind, name, target string) {
	// Going by way of the target's parent keeps its name last, as the kernel does.
	up, _ := filepath.Rel(path.Dir(name), path.Dir(target)) // cannot fail on two relative paths
	l.add(name, entry{k, path.Join(up, path.Base(target))})
}

// member makes the directory of a class's member, below its parent device.
func (l layout) member(parent, class, name string) string {
	dir := path.Join(parent, class, name)
	l.link(link, dir+"/subsystem", "sys/class/"+class)
	l.link(classLink, path.Join("sys/class", class, name), dir)
	return dir
}

const virtual = "sys/devices/virtual"

func layOut(devices []ibdev.Device) layout {
	l := layout{}
	l.add("sys/class/infiniband", entry{kind: directory})
	l.files("sys/class/infiniband_verbs", map[string]string{"abi_version": strconv.Itoa(verbsABI)})
	l.node(virtual, "misc", ibdev.CMNode)
	for _, d := range devices {
		l.device(d)
	}
	return l
}

func (l layout) node(parent, class string, n ibdev.Node) string {
	dir, number := l.member(parent, class, n.Name), fmt.Sprintf("%d:%d", n.Major, n.Minor)
	l.files("dev/infiniband", map[string]string{n.Name: number})
	l.link(classLink, "sys/dev/char/"+number, dir)
	l.files(dir, map[string]string{
		"abi_version": strconv.Itoa(n.ABI),
		"dev":         number,
		"uevent":      fmt.Sprintf("MAJOR=%d\nMINOR=%d\nDEVNAME=infiniband/%s\nDEVMODE=0666", n.Major, n.Minor, n.Name),
	})
	return dir
}

func (l layout) device(d ibdev.Device) {
	parent := virtual
	if d.PCI != nil {
		parent = l.pciFunction(d)
	}
	dir, nodeDir := l.member(parent, "infiniband", d.Name), l.node(parent, "infiniband_verbs", d.Node())
	l.files(nodeDir, map[string]string{"ibdev": d.Name})
	l.files(dir, d.Attributes)
	l.files(dir, map[string]string{
		"fw_ver":         d.Firmware,
		"node_desc":      d.Description,
		"node_guid":      guidText(d.GUID),
		"node_type":      d.NodeType().String(),
		"sys_image_guid": guidText(d.GUID),
		"uevent":         "NAME=" + d.Name,
	})
	if d.PCI != nil {
		l.link(link, dir+"/device", parent)
		l.link(link, nodeDir+"/device", parent)
		for _, p := range d.Ports {
			l.hostInterface(p.Netdev.Name, parent)
		}
	} else {
		// Linux gives a software device no "device". Ours has one that holds only
		// net/, where scripts written for hardware look for the interface.
		parent = dir + "/device"
		if d.Transport == verbs.RoCE {
			l.files(dir, map[string]string{"parent": d.Ports[0].Netdev.Name})
		}
	}
	for i, p := range d.Ports {
		l.port(fmt.Sprintf("%s/ports/%d", dir, i+1), d, p)
		l.netdev(parent, i, p.Netdev)
	}
}

func (l layout) netdev(parent string, portIndex int, n ibdev.Netdev) {
	dir := path.Join(parent, "net", n.Name)
	if _, shared := l[dir]; shared || n.Name == "" {
		return
	}
	l.files(dir, map[string]string{
		"address":  net.HardwareAddr(n.MAC[:]).String(),
		"dev_id":   "0x0",
		"dev_port": strconv.Itoa(portIndex),
		"ifindex":  strconv.Itoa(n.Index),
	})
}

func (l layout) port(dir string, d ibdev.Device, p ibdev.Port) {
	logical, physical := p.State()
	transport := d.Transport
	l.files(dir, map[string]string{
		"cap_mask":       fmt.Sprintf("0x%08x", p.CapFlags),
		"lid":            fmt.Sprintf("0x%x", p.LID),
		"lid_mask_count": "0",
		"link_layer":     "Ethernet",
		"phys_state":     physical.String(),
		"rate":           rateText(p.Width, p.Speed),
		"sm_lid":         "0x0",
		"sm_sl":          "0",
		"state":          logical.String(),
	})
	if transport == verbs.InfiniBand {
		l.files(dir, map[string]string{"link_layer": "InfiniBand", "sm_lid": fmt.Sprintf("0x%x", infiniband.ManagerLID)})
	}
	if d.Unspecified {
		l.files(dir, map[string]string{"link_layer": "Unknown", "lid_mask_count": "1"})
	}
	for i := 0; transport != verbs.IWARP && i < len(p.PKeys); i++ {
		l.files(dir+"/pkeys", map[string]string{strconv.Itoa(i): fmt.Sprintf("0x%04x", p.PKeys[i])})
	}
	for i, gid := range p.GIDs {
		slot, gidType := strconv.Itoa(i), "RoCE v2"
		if transport != verbs.RoCE || d.Unspecified || p.RoCEv1 && i%2 == 0 {
			gidType = "IB/RoCE v1"
		}
		l.files(dir+"/gids", map[string]string{slot: hexGroups(gid[:])})
		l.files(dir+"/gid_attrs", map[string]string{"ndevs/" + slot: p.Netdev.Name, "types/" + slot: gidType})
		if gid == (verbs.GID{}) || transport == verbs.InfiniBand || d.Unspecified {
			l.add(dir+"/gid_attrs/ndevs/"+slot, unreadable)
		}
		if gid == (verbs.GID{}) {
			l.add(dir+"/gid_attrs/types/"+slot, unreadable)
		}
	}
	for group, counters := range map[string][]ibdev.Counter{"counters": p.Counters, "hw_counters": p.HWCounters} {
		for _, c := range counters {
			l.files(path.Join(dir, group), map[string]string{c.Name: strconv.FormatUint(c.Value, 10)})
		}
	}
	// How many milliseconds old a counter may be.
	l.files(dir, map[string]string{"hw_counters/lifespan": "0"})
}

func guidText(guid uint64) string {
	return fmt.Sprintf("%04x:%04x:%04x:%04x", uint16(guid>>48), uint16(guid>>32), uint16(guid>>16), uint16(guid))
}

func hexGroups(b []byte) string {
	var groups []string
	for ; len(b) >= 2; b = b[2:] {
		groups = append(groups, fmt.Sprintf("%x", b[:2]))
	}
	return strings.Join(groups, ":")
}

// rateText returns a port's rate, such as "100 Gb/sec (4X EDR)".
func rateText(width, speed uint8) string {
	lanes := map[uint8]float64{1: 1, 2: 4, 4: 8, 8: 12, 16: 2}[width]
	lane := map[uint8]struct {
		gbps float64
		name string
	}{
		1: {2.5, "SDR"}, 2: {5, "DDR"}, 4: {10, "QDR"}, 8: {10, "FDR10"},
		16: {14, "FDR"}, 32: {25, "EDR"}, 64: {50, "HDR"}, 128: {100, "NDR"},
	}[speed]
	return fmt.Sprintf("%g Gb/sec (%gX %s)", lanes*lane.gbps, lanes, lane.name)
}
