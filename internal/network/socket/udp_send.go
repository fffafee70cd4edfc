package socket

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"gsiw/verbs"
	"gsiw/wire/rocev2"
)

const (
	sendBatch      = 64        // messages in one system call
	sendBufferSize = 256 << 10 // and their bytes, give or take one message

	// The limits of a message that Linux is to cut into packets.
	maxSegments = 64
	maxMessage  = 1<<16 - 1 - 40 - 8

	flowLabelMask = 1<<20 - 1
)

// Send transmits packets from the local address and port 4791, whatever their
// routes say. It sends fewer than all only if the socket is full. A packet
// that Linux refuses, for want of a route say, counts as sent and is lost.
func (u *UDP) Send(packets []rocev2.Packet) (sent int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	s := &u.sender
	for sent < len(packets) {
		s.fill(packets[sent:])
		done, full := s.flush()
		sent += done
		if full {
			break
		}
	}
	return sent
}

// SendRaw transmits a UDP payload as it is, or loses it if the socket is full.
// Its ICRC is right if it was made for IP ID 0, from port 4791.
func (u *UDP) SendRaw(route rocev2.Route, datagram []byte) {
	u.mu.Lock()
	defer u.mu.Unlock()
	s := &u.sender
	s.n = 0
	s.add(&route, datagram, 1, len(datagram))
	s.flush()
}

// sender holds a batch of messages, each a run of packets.
type sender struct {
	udp     *UDP
	offload bool // whether Linux cuts messages into packets
	buffer  []byte

	n         int
	messages  [sendBatch]mmsghdr
	envelopes [sendBatch]envelope
	counts    [sendBatch]int // of packets

	// The system call, made once so that sending allocates nothing, with its
	// argument and results.
	sendmmsg func(fd uintptr)
	pending  []mmsghdr
	accepted int
	errno    unix.Errno
}

func (s *sender) init(u *UDP, offload bool) {
	s.udp, s.offload, s.buffer = u, offload, make([]byte, 0, sendBufferSize+maxMessage)
	s.sendmmsg = func(fd uintptr) { s.accepted, s.errno = mmsg(unix.SYS_SENDMMSG, fd, s.pending) }
}

// fill makes a batch of as many packets as fit.
func (s *sender) fill(packets []rocev2.Packet) {
	b := s.buffer
	for s.n = 0; len(packets) > 0 && s.n < sendBatch && len(b) < sendBufferSize; {
		count, start := 1, len(b)
		if s.offload {
			count = runLength(packets)
		}
		for i, p := range packets[:count] {
			p.Route.Src, p.Route.SrcPort = verbs.GIDOf(s.udp.addr), rocev2.Port
			b = p.Append(b, uint16(i)) // Linux numbers the packets of a message from 0
		}
		s.add(&packets[0].Route, b[start:], count, packets[0].Len())
		packets = packets[count:]
	}
}

// runLength returns how many packets, from the first, can share a message:
// they have one route and one size, except that the last may be shorter.
func runLength(packets []rocev2.Packet) int {
	size := packets[0].Len()
	limit := min(len(packets), maxSegments, maxMessage/size)
	for i := 1; i < limit; i++ {
		switch p := &packets[i]; {
		case p.Len() > size || !sameHeaders(p.Route, packets[0].Route):
			return i
		case p.Len() < size:
			return i + 1
		}
	}
	return max(limit, 1)
}

func sameHeaders(a, b rocev2.Route) bool {
	a.Src, a.SrcPort = b.Src, b.SrcPort // the socket decides these
	return a == b
}

// add appends a message of count packets.
func (s *sender) add(route *rocev2.Route, data []byte, count, segmentSize int) {
	e := &s.envelopes[s.n]
	e.setPeer(route.Dst.Addr(), rocev2.Port, s.udp.ifindex)

	var level, class, hops int32 = unix.SOL_IPV6, unix.IPV6_TCLASS, unix.IPV6_HOPLIMIT
	if s.udp.addr.Is4() {
		level, class, hops = unix.SOL_IP, unix.IP_TOS, unix.IP_TTL
	}
	run := addIntControl(e.control[:0], level, class, route.TrafficClass)
	if route.HopLimit != 0 {
		run = addIntControl(run, level, hops, route.HopLimit)
	}
	var value []byte
	if route.FlowLabel != 0 && level == unix.SOL_IPV6 {
		run, value = addControl(run, level, ipv6FlowInfo, 4)
		binary.BigEndian.PutUint32(value, route.FlowLabel&flowLabelMask)
	}
	if count > 1 {
		run, value = addControl(run, unix.SOL_UDP, unix.UDP_SEGMENT, 2)
		binary.NativeEndian.PutUint16(value, uint16(segmentSize))
	}
	s.messages[s.n], s.counts[s.n] = e.header(data, len(run)), count
	s.n++
}

// flush sends the batch, and returns how many packets it is done with.
func (s *sender) flush() (done int, full bool) {
	for i := 0; i < s.n; {
		s.pending = s.messages[i:s.n]
		if s.udp.socket.raw.Control(s.sendmmsg) != nil {
			s.errno = unix.EBADF
		}
		switch {
		case s.errno == unix.EAGAIN:
			return done, true
		case s.errno == unix.EIO && s.counts[i] > 1:
			s.offload = false // the interface cannot checksum the packets of a run
			return done, false
		case s.errno != 0:
			s.accepted = 1
		}
		for range s.accepted {
			done += s.counts[i]
			i++
		}
	}
	return done, false
}
