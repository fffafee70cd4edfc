// Package capture writes RoCEv2 packets and iWARP streams to a pcapng file, as
// an Ethernet tap would have seen them. InfiniBand packets go on a second
// interface, as a tap of that link would have.
package capture

import (
	"encoding/binary"
	"io"
	"net/netip"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"gsiw/internal/infiniband"
	"gsiw/wire/rocev2"
)

// Writer writes a capture. It is for one goroutine at a time.
type Writer struct {
	pcapng  *pcapgo.NgWriter
	frame   []byte
	segment gopacket.SerializeBuffer
	streams uint32
	node    string // that sends, which becomes the comment on each packet
	subnet  int    // the index of the InfiniBand interface, once there is one
}

// NewWriter starts a capture on out, which must see to its own failures, as a spool does.
func NewWriter(out io.Writer) *Writer {
	pcapng, _ := pcapgo.NewNgWriterInterface(out,
		pcapgo.NgInterface{Name: "gsiwd", LinkType: layers.LinkTypeEthernet, TimestampResolution: 9},
		pcapgo.NgWriterOptions{SectionInfo: pcapgo.NgSectionInfo{Application: "gsiwd"}})
	_ = pcapng.Flush()
	return &Writer{pcapng: pcapng, segment: gopacket.NewSerializeBuffer()}
}

// RoCE records a packet.
func (w *Writer) RoCE(t time.Time, p *rocev2.Packet) {
	w.writeUDP(t, &p.Route, p.Append(w.udpHeaders(&p.Route, p.Len()), 0))
}

// RawRoCE records a UDP payload as it is, with IP ID 0.
func (w *Writer) RawRoCE(t time.Time, route rocev2.Route, datagram []byte) {
	w.writeUDP(t, &route, append(w.udpHeaders(&route, len(datagram)), datagram...))
}

// InfiniBand records a packet that has an LRH. If it is corrupt, one bit flips under its CRCs.
func (w *Writer) InfiniBand(t time.Time, p *rocev2.Packet, corrupt bool) {
	if w.subnet == 0 {
		w.subnet, _ = w.pcapng.AddInterface(pcapgo.NgInterface{Name: "gsiwd-ib", LinkType: infiniband.LinkTypeERF, TimestampResolution: 9})
	}
	frame := infiniband.AppendRecord(w.frame[:0], t, p)
	if corrupt {
		frame[len(frame)-p.Len()/2] ^= 1
	}
	w.writeOn(w.subnet, t, frame)
}

func (w *Writer) udpHeaders(route *rocev2.Route, n int) []byte {
	return route.AppendHeaders(w.ethernetHeader(route.Src.Addr(), route.Dst.Addr()), n, 0)
}

// writeUDP adds the UDP checksum over IPv6, where Wireshark takes zero for an error.
func (w *Writer) writeUDP(t time.Time, route *rocev2.Route, frame []byte) {
	if route.Dst.Addr().Is6() {
		// The sum covers the two addresses, which end the IPv6 header, and all after them.
		const addresses, udp, checksum = 14 + 8, 14 + 40, 14 + 40 + 6
		sum := uint32(len(frame)-udp) + uint32(layers.IPProtocolUDP)
		for i, b := range frame[addresses:] {
			sum += uint32(b) << (8 - i%2*8)
		}
		binary.BigEndian.PutUint16(frame[checksum:], 0xffff-uint16(sum%0xffff))
	}
	w.write(t, frame)
}

// ethernetHeader starts a frame.
func (w *Writer) ethernetHeader(src, dst netip.Addr) []byte {
	kind := layers.EthernetTypeIPv6
	if dst.Is4() {
		kind = layers.EthernetTypeIPv4
	}
	return binary.BigEndian.AppendUint16(appendMAC(appendMAC(w.frame[:0], dst), src), uint16(kind))
}

// appendMAC appends a group's Ethernet address (RFC 1112, 2464), or a locally
// administered one that ends as the IP address does.
func appendMAC(b []byte, addr netip.Addr) []byte {
	ip := addr.As16()
	switch {
	case !addr.IsMulticast():
		return append(append(b, 0x02, 0x00), ip[12:]...)
	case addr.Is4():
		return append(b, 0x01, 0x00, 0x5e, ip[13]&0x7f, ip[14], ip[15])
	}
	return append(append(b, 0x33, 0x33), ip[12:]...)
}

func (w *Writer) write(t time.Time, frame []byte) { w.writeOn(0, t, frame) }

func (w *Writer) writeOn(iface int, t time.Time, frame []byte) {
	w.frame = frame
	var options pcapgo.NgPacketOptions
	if w.node != "" {
		options.Comments = []string{w.node}
	}
	info := gopacket.CaptureInfo{Timestamp: t, CaptureLength: len(frame), Length: len(frame), InterfaceIndex: iface}
	_ = w.pcapng.WritePacketWithOptions(info, frame, options)
	_ = w.pcapng.Flush()
}
