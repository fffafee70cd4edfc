package socket

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"

	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

const (
	// The number of datagrams that one system call receives.
	unicastBatch   = 32
	multicastBatch = 8

	maxDatagram = 1 << 16    // of packets that Linux has merged
	maxPacket   = 4096 + 256 // the largest MTU, with room for any headers
)

// read passes on what a socket bound to dst receives, until it is closed.
func (u *UDP) read(s *socket, dst netip.Addr, batch, size int) {
	var (
		buffer    = make([]byte, batch*size)
		envelopes = make([]envelope, batch)
		messages  = make([]mmsghdr, batch)
		arrived   arrivals
		n         = batch
	)
	recvmmsg := func(fd uintptr) bool {
		var errno unix.Errno
		n, errno = mmsg(unix.SYS_RECVMMSG, fd, messages)
		return errno != unix.EAGAIN
	}
	for {
		for i := range n {
			messages[i] = envelopes[i].header(buffer[i*size:][:size], len(envelopes[i].control))
		}
		if s.raw.Read(recvmmsg) != nil {
			return
		}
		arrived = arrivals{packets: arrived.packets[:0]}
		for i := range n {
			m, e := &messages[i], &envelopes[i]
			route := rocev2.Route{Dst: verbs.GIDOf(dst)}
			route.Src, route.SrcPort = e.peer()
			if dst.IsMulticast() && route.Src == verbs.GIDOf(u.addr) {
				continue // looped back for the other members on this machine
			}
			segmentSize := parseControl(e.control[:m.Controllen], &route)
			arrived.add(&route, buffer[i*size:][:m.n], segmentSize)
		}
		if len(arrived.packets) > 0 || arrived.malformed > 0 {
			u.receive(arrived.packets, arrived.malformed)
		}
	}
}

// parseControl completes route, and returns the size of the packets that Linux
// has merged into the datagram.
func parseControl(run []byte, route *rocev2.Route) (segmentSize int) {
	segmentSize = maxDatagram
	for len(run) >= unix.SizeofCmsghdr {
		h, data, rest := nextControl(run)
		switch run = rest; [2]int32{h.Level, h.Type} {
		case [2]int32{unix.SOL_UDP, unix.UDP_GRO}:
			segmentSize = int(binary.NativeEndian.Uint32(data))
		case [2]int32{unix.SOL_IP, unix.IP_TOS}:
			route.TrafficClass = data[0]
		case [2]int32{unix.SOL_IPV6, unix.IPV6_TCLASS}:
			route.TrafficClass = uint8(binary.NativeEndian.Uint32(data))
		case [2]int32{unix.SOL_IP, unix.IP_TTL}, [2]int32{unix.SOL_IPV6, unix.IPV6_HOPLIMIT}:
			route.HopLimit = uint8(binary.NativeEndian.Uint32(data))
		case [2]int32{unix.SOL_IPV6, ipv6FlowInfo}:
			route.FlowLabel = binary.BigEndian.Uint32(data) & flowLabelMask
		}
	}
	return segmentSize
}

// arrivals is what one system call has received.
type arrivals struct {
	packets   []rocev2.Packet
	malformed int
}

// add checks and decodes the packets of one datagram.
func (a *arrivals) add(route *rocev2.Route, datagram []byte, segmentSize int) {
	if len(datagram) == 0 {
		a.malformed++
	}
	for expectedID := uint16(0); len(datagram) > 0; expectedID++ {
		segment := datagram[:min(segmentSize, len(datagram))]
		datagram = datagram[len(segment):]
		p := rocev2.Packet{Route: *route}
		id, ok := route.SolveICRC(segment, expectedID)
		if !ok || p.Decode(segment) != nil {
			a.malformed++
			continue
		}
		a.packets, expectedID = append(a.packets, p), id
	}
}
