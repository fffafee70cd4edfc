package rocev2

import (
	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

// LayerType is the gopacket type of Layer. Importing this package makes
// gopacket decode UDP port 4791 with it.
var LayerType = gopacket.RegisterLayerType(Port, gopacket.LayerTypeMetadata{
	Name:    "RoCEv2",
	Decoder: gopacket.DecodeFunc(decodeLayer),
})

func init() { layers.RegisterUDPPortLayerType(Port, LayerType) }

// Layer is the BTH, the extended headers and the ICRC as a gopacket layer.
//
// Serializing wraps the layers that follow, and ignores Payload. To compute
// the ICRC it needs Route and IPID, which SetNetworkLayers fills in.
type Layer struct {
	Packet
	ICRC uint32
	IPID uint16

	headers []byte
}

// LayerType implements gopacket.Layer.
func (l *Layer) LayerType() gopacket.LayerType { return LayerType }

// LayerContents implements gopacket.Layer.
func (l *Layer) LayerContents() []byte { return l.headers }

// LayerPayload implements gopacket.Layer.
func (l *Layer) LayerPayload() []byte { return l.Payload }

// CanDecode implements gopacket.DecodingLayer.
func (l *Layer) CanDecode() gopacket.LayerClass { return LayerType }

// NextLayerType implements gopacket.DecodingLayer.
func (l *Layer) NextLayerType() gopacket.LayerType { return gopacket.LayerTypePayload }

// DecodeFromBytes implements gopacket.DecodingLayer.
func (l *Layer) DecodeFromBytes(data []byte, df gopacket.DecodeFeedback) error {
	if err := l.Decode(data); err != nil {
		if err == errShort {
			df.SetTruncated()
		}
		return err
	}
	l.headers = data[:l.Opcode.HeaderLen()]
	l.ICRC = le.Uint32(data[len(data)-ICRCLen:])
	return nil
}

// SetNetworkLayers sets Route and IPID from the layers that carry the packet.
func (l *Layer) SetNetworkLayers(ip gopacket.NetworkLayer, udp *layers.UDP) {
	l.Route, l.IPID = Route{SrcPort: uint16(udp.SrcPort)}, 0
	switch ip := ip.(type) {
	case *layers.IPv4:
		copy(l.Route.Src[:], ip.SrcIP.To16())
		copy(l.Route.Dst[:], ip.DstIP.To16())
		l.Route.TrafficClass, l.Route.HopLimit, l.IPID = ip.TOS, ip.TTL, ip.Id
	case *layers.IPv6:
		copy(l.Route.Src[:], ip.SrcIP)
		copy(l.Route.Dst[:], ip.DstIP)
		l.Route.TrafficClass, l.Route.HopLimit, l.Route.FlowLabel = ip.TrafficClass, ip.HopLimit, ip.FlowLabel
	}
}

// SerializeTo implements gopacket.SerializableLayer.
func (l *Layer) SerializeTo(b gopacket.SerializeBuffer, opts gopacket.SerializeOptions) error {
	p := l.Packet
	p.Payload = b.Bytes()
	header, err := b.PrependBytes(p.Opcode.HeaderLen())
	if err != nil {
		return err
	}
	p.appendHeaders(header[:0])
	trailer, err := b.AppendBytes(p.padCount() + ICRCLen)
	if err != nil {
		return err
	}
	clear(trailer)
	if opts.ComputeChecksums {
		l.ICRC = l.Route.icrc(b.Bytes(), l.IPID)
	}
	le.PutUint32(trailer[p.padCount():], l.ICRC)
	return nil
}

func decodeLayer(data []byte, p gopacket.PacketBuilder) error {
	l := &Layer{}
	if err := l.DecodeFromBytes(data, p); err != nil {
		return err
	}
	p.AddLayer(l)
	return p.NextDecoder(l.NextLayerType())
}
