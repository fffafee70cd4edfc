package iwarp

import (
	"encoding/binary"
	"io"

	"github.com/gopacket/gopacket"
)

// The gopacket types of the layers, numbered after their RFCs. iWARP has no
// port of its own, so start decoding a TCP payload with one of them.
var (
	LayerTypeFrame = gopacket.RegisterLayerType(5044, gopacket.LayerTypeMetadata{
		Name: "MPA",
		Decoder: gopacket.DecodeFunc(func(data []byte, p gopacket.PacketBuilder) error {
			return decodeLayer(&FrameLayer{}, data, p)
		}),
	})
	LayerTypeSegment = gopacket.RegisterLayerType(5040, gopacket.LayerTypeMetadata{
		Name: "RDMAP",
		Decoder: gopacket.DecodeFunc(func(data []byte, p gopacket.PacketBuilder) error {
			return decodeLayer(&SegmentLayer{}, data, p)
		}),
	})
)

func decodeLayer(l interface {
	gopacket.Layer
	gopacket.DecodingLayer
}, data []byte, p gopacket.PacketBuilder) error {
	if err := l.DecodeFromBytes(data, p); err != nil {
		return err
	}
	p.AddLayer(l)
	return p.NextDecoder(l.NextLayerType())
}

// record is what both layers share. To gopacket, a record's payload is the rest of the stream.
type record struct{ contents, rest []byte }

// LayerContents implements gopacket.Layer.
func (r *record) LayerContents() []byte { return r.contents }

// LayerPayload implements gopacket.Layer. It returns the FPDUs that follow.
func (r *record) LayerPayload() []byte { return r.rest }

// NextLayerType implements gopacket.DecodingLayer.
func (r *record) NextLayerType() gopacket.LayerType { return LayerTypeSegment }

func (r *record) cut(data []byte, n int, df gopacket.DecodeFeedback) error {
	if n == 0 || n > len(data) {
		df.SetTruncated()
		return io.ErrUnexpectedEOF
	}
	r.contents, r.rest = data[:n], data[n:]
	return nil
}

func prepend(b gopacket.SerializeBuffer, contents []byte) error {
	room, err := b.PrependBytes(len(contents))
	copy(room, contents)
	return err
}

// FrameLayer is an MPA request or reply as a gopacket layer.
type FrameLayer struct {
	Frame
	record
}

// LayerType implements gopacket.Layer.
func (l *FrameLayer) LayerType() gopacket.LayerType { return LayerTypeFrame }

// CanDecode implements gopacket.DecodingLayer.
func (l *FrameLayer) CanDecode() gopacket.LayerClass { return LayerTypeFrame }

// DecodeFromBytes implements gopacket.DecodingLayer.
func (l *FrameLayer) DecodeFromBytes(data []byte, df gopacket.DecodeFeedback) error {
	n, err := l.Decode(data)
	if err != nil {
		return err
	}
	return l.cut(data, n, df)
}

// SerializeTo implements gopacket.SerializableLayer.
func (l *FrameLayer) SerializeTo(b gopacket.SerializeBuffer, _ gopacket.SerializeOptions) error {
	return prepend(b, l.Append(nil))
}

// SegmentLayer is one whole FPDU as a gopacket layer.
type SegmentLayer struct {
	Segment
	CRC uint32
	record
}

// LayerType implements gopacket.Layer.
func (l *SegmentLayer) LayerType() gopacket.LayerType { return LayerTypeSegment }

// CanDecode implements gopacket.DecodingLayer.
func (l *SegmentLayer) CanDecode() gopacket.LayerClass { return LayerTypeSegment }

// DecodeFromBytes implements gopacket.DecodingLayer. It does not check the CRC.
func (l *SegmentLayer) DecodeFromBytes(data []byte, df gopacket.DecodeFeedback) error {
	if err := l.cut(data, FPDULen(data), df); err != nil {
		return err
	}
	l.CRC = binary.LittleEndian.Uint32(l.contents[len(l.contents)-crcLen:])
	return l.Decode(ulpduOf(l.contents))
}

// GoodCRC reports whether the FPDU that was decoded has the right CRC.
func (l *SegmentLayer) GoodCRC() bool { return len(l.contents) > 0 && goodCRC(l.contents) }

// SerializeTo implements gopacket.SerializableLayer.
func (l *SegmentLayer) SerializeTo(b gopacket.SerializeBuffer, opts gopacket.SerializeOptions) error {
	fpdu := l.Append(nil, opts.ComputeChecksums)
	crc := fpdu[len(fpdu)-crcLen:]
	if opts.ComputeChecksums {
		l.CRC = binary.LittleEndian.Uint32(crc)
	}
	binary.LittleEndian.PutUint32(crc, l.CRC)
	return prepend(b, fpdu)
}
