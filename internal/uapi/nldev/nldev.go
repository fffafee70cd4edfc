// Package nldev answers NETLINK_RDMA, by which libibverbs finds devices and
// iproute2's rdma shows them.
package nldev

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"gsiw/internal/infiniband"
	"gsiw/internal/uapi/ibdev"
	"gsiw/verbs"
)

// maxRequests bounds the answers that one datagram can make us hold. Real
// programs send one request at a time.
const maxRequests = 16

// Source is the state that requests ask about.
type Source interface {
	// Devices returns the registered devices.
	Devices() []ibdev.Device
	// Resources returns what programs hold on the device with the given index.
	Resources(index uint32) ibdev.Resources
	// CopyOnFork reports whether a program may fork without protecting its regions.
	CopyOnFork() bool
}

// Answer returns the datagrams that answer one from a program.
func Answer(src Source, datagram []byte) (replies [][]byte) {
	for range maxRequests {
		header, payload, rest, ok := nextMessage(datagram)
		if !ok {
			break
		}
		datagram = rest
		if header.Flags&unix.NLM_F_REQUEST != 0 && header.Type >= unix.NLMSG_MIN_TYPE {
			replies = append(replies, answer(src, request{header, parseAttrs(payload)})...)
		}
	}
	return replies
}

func answer(src Source, r request) (replies [][]byte) {
	bodies, err := dispatch(src, r)
	if err != nil {
		return [][]byte{r.ack(err)}
	}
	var flags uint16
	if r.isDump() {
		flags = unix.NLM_F_MULTI
	}
	for _, b := range bodies {
		replies = append(replies, r.reply(r.header.Type, flags, b))
	}
	switch {
	case r.isDump():
		replies = append(replies, r.reply(unix.NLMSG_DONE, flags, make([]byte, 4)))
	case r.header.Flags&unix.NLM_F_ACK != 0:
		replies = append(replies, r.ack(nil))
	}
	return replies
}

func dispatch(src Source, r request) ([]body, error) {
	if r.header.Type>>clientShift != clientNLDev {
		return nil, unix.EINVAL
	}
	switch r.command() {
	case cmdGet:
		return eachDevice(src, r, deviceInfo)
	case cmdResGet:
		return eachDevice(src, r, func(d ibdev.Device) body { return summary(d, src.Resources(d.Index)) })
	case cmdPortGet:
		return eachPort(src, r, portInfo)
	case cmdStatGet:
		return statistics(src, r)
	case cmdStatStatus:
		return eachPort(src, r, counterNames)
	case cmdGetChardev:
		return chardev(src, r)
	case cmdSysGet:
		var copies uint8
		if src.CopyOnFork() {
			copies = 1
		}
		return []body{body{}.u8(attrNetnsMode, 1).u8(attrPrivilegedQKey, 0).u8(attrCopyOnFork, copies)}, nil
	case cmdNewLink, cmdDelLink, cmdSet, cmdSysSet, cmdNewDev, cmdDelDev:
		return nil, refuseChange(r)
	case cmdStatSet, cmdStatDel:
		return nil, verbs.Errorf(unix.EPERM, "gsiwd counts by port, and its counters are always on")
	case cmdResQPRaw, cmdResCQRaw, cmdResMRRaw, cmdResSRQRaw:
		return nil, verbs.Errorf(unix.EPERM, "gsiwd has no raw contexts: see `gsiwd status`")
	}
	if table, ok := resourceTables[r.command()]; ok {
		return table.list(src, r)
	}
	return nil, unix.EINVAL
}

func refuseChange(r request) error {
	const fixed = "gsiwd's devices are fixed when it starts"
	switch r.command() {
	case cmdNewLink:
		spec := fmt.Sprintf("%.32s,name=%.64s,netdev=%.16s", r.text(attrLinkType), r.text(attrDevName), r.text(attrNetdevName))
		return verbs.Errorf(unix.EPERM, "%s: give it --device %s", fixed, spec)
	case cmdDelLink:
		return verbs.Errorf(unix.EPERM, "%s: leave this one's --device out, or use `gsiwd inject remove`", fixed)
	}
	return verbs.Errorf(unix.EPERM, "%s: see the keys of --device", fixed)
}

func findDevice(src Source, r request) (ibdev.Device, error) {
	index, given := r.u32(attrDevIndex)
	devices := src.Devices()
	n := slices.IndexFunc(devices, func(d ibdev.Device) bool { return d.Index == index })
	if !given || n < 0 {
		return ibdev.Device{}, verbs.Errorf(unix.EINVAL, "no device has index %d", index)
	}
	return devices[n], nil
}

// findPort returns the request's port number, or 0 if it names none.
func findPort(d ibdev.Device, r request) (uint32, error) {
	port, _ := r.u32(attrPortIndex)
	if r.has(attrPortIndex) && (port == 0 || port > uint32(len(d.Ports))) {
		return 0, verbs.Errorf(unix.EINVAL, "%s has no port %d", d.Name, port)
	}
	return port, nil
}

// eachDevice describes every device for a dump, and otherwise the one named.
func eachDevice(src Source, r request, describe func(ibdev.Device) body) (bodies []body, err error) {
	if !r.isDump() {
		d, err := findDevice(src, r)
		if err != nil {
			return nil, err
		}
		return []body{describe(d)}, nil
	}
	for _, d := range src.Devices() {
		bodies = append(bodies, describe(d))
	}
	return bodies, nil
}

// eachPort describes every port of a device for a dump, and otherwise the one named.
func eachPort(src Source, r request, describe func(body, ibdev.Port) body) (bodies []body, err error) {
	d, err := findDevice(src, r)
	if err != nil {
		return nil, err
	}
	named, _ := r.u32(attrPortIndex)
	for i, p := range d.Ports {
		if number := uint32(i + 1); r.isDump() || number == named {
			bodies = append(bodies, describe(handle(d).u32(attrPortIndex, number), p))
		}
	}
	if bodies == nil {
		return nil, verbs.Errorf(unix.EINVAL, "%s has no port %d", d.Name, named)
	}
	return bodies, nil
}

func handle(d ibdev.Device) body { return body{}.u32(attrDevIndex, d.Index).text(attrDevName, d.Name) }

func deviceInfo(d ibdev.Device) body {
	b := handle(d).u32(attrPortIndex, uint32(len(d.Ports))).u64(attrCapFlags, d.CapFlags)
	if d.Firmware != "" {
		b = b.text(attrFWVersion, d.Firmware)
	}
	protocol := map[verbs.Transport]string{verbs.RoCE: "roce", verbs.IWARP: "iw", verbs.InfiniBand: "ib"}[d.Transport]
	if b = b.u64(attrNodeGUID, d.GUID).u64(attrSysImageGUID, d.GUID).u8(attrNodeType, d.NodeType().Value).u8(attrDIM, 0); d.Unspecified {
		return b
	}
	return b.text(attrProtocol, protocol)
}

func portInfo(b body, p ibdev.Port) body {
	logical, physical := p.State()
	b = b.u8(attrPortState, logical.Value).u8(attrPortPhysState, physical.Value)
	if p.SubnetLID != 0 {
		return b.u64(attrCapFlags, uint64(p.CapFlags)).u64(attrSubnetPrefix, infiniband.SubnetPrefix).
			u32(attrLID, uint32(p.LID)).u32(attrSMLID, uint32(infiniband.ManagerLID)).u8(attrLMC, 0)
	}
	if p.Netdev.Name == "" {
		return b
	}
	return b.u32(attrNetdevIndex, uint32(p.Netdev.Index)).text(attrNetdevName, p.Netdev.Name)
}

func chardev(src Source, r request) ([]body, error) {
	var b body
	node := ibdev.CMNode
	switch kind := r.text(attrChardevType); {
	case kind == "uverbs":
		d, err := findDevice(src, r)
		if err != nil {
			return nil, err
		}
		b, node = b.u32(attrDriverID, d.DriverID), d.Node()
	case !r.has(attrChardevType):
		return nil, unix.EINVAL
	case kind != node.Name:
		return nil, verbs.Errorf(unix.ENOENT, "gsiwd has no %.16q device", kind)
	}
	// For numbers this small, the C library's encoding is the kernel's.
	b = b.u64(attrChardev, unix.Mkdev(node.Major, node.Minor))
	return []body{b.u64(attrChardevABI, uint64(node.ABI)).text(attrChardevName, node.Name)}, nil
}
